//! A dynamic loader and the kernel under it, as a pure function.

use std::ops::Range;

use super::layout::{Layout, Mapping, Permissions};

/// What becomes of the space between segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holes {
    /// Nothing is mapped there, as when the kernel loads a program.
    Unmapped,
    /// It stays file-backed as `---p`, as with glibc.
    NoAccess,
    /// It stays file-backed with the first segment's protection, as with musl.
    LikeFirstSegment,
}

/// How a file is loaded. The default is glibc with 4 KiB pages.
#[derive(Clone, Debug)]
pub struct Model {
    /// A power of two.
    pub page_size: u64,
    /// What lies between the segments.
    pub holes: Holes,
    /// Whether neighbours that continue each other become one mapping.
    pub merge: bool,
    /// Addresses, before the bias, at whose page a mapping is cut in two, as by `madvise`.
    pub splits: Vec<u64>,
    /// Further mappings of the same file. One that overlaps what is there already is left out.
    pub shadows: Vec<Mapping>,
}

impl Default for Model {
    fn default() -> Self {
        Self { page_size: 4096, holes: Holes::NoAccess, merge: true, splits: Vec::new(), shadows: Vec::new() }
    }
}

impl Model {
    /// The file's mappings, by address, after it is loaded with `bias`. Segments must ascend, and
    /// each one's offset must equal its address modulo the page size.
    pub fn load(&self, layout: &Layout, bias: u64) -> Vec<Mapping> {
        let down = |vaddr: u64| bias + (vaddr & !(self.page_size - 1));
        let up = |vaddr: u64| down(vaddr + self.page_size - 1);
        let segments = layout.segments.iter().map(|segment| {
            let mapping = Mapping {
                start: down(segment.vaddr),
                end: up(segment.vaddr + segment.filesz),
                offset: segment.offset & !(self.page_size - 1),
                permissions: segment.permissions,
            };
            (mapping, up(segment.vaddr + segment.memsz))
        });

        // A loader first maps the whole span from the file, and then each segment over that.
        let mut space = Space::default();
        let mut ends = segments.clone();
        if let (Some((first, _)), Some((_, end))) = (ends.next(), ends.next_back()) {
            match self.holes {
                Holes::Unmapped => {}
                Holes::NoAccess => space.map(Mapping { end, permissions: Permissions::NONE, ..first }),
                Holes::LikeFirstSegment => space.map(Mapping { end, ..first }),
            }
        }
        for (mapping, end_of_zeroes) in segments {
            space.map(mapping);
            space.unmap(mapping.end..end_of_zeroes);
        }
        if let Some(relro) = &layout.relro {
            for mapping in space.unmap(down(relro.start)..down(relro.end)) {
                space.map(Mapping { permissions: Permissions::R, ..mapping });
            }
        }

        self.shadows.iter().for_each(|&shadow| space.map_if_free(shadow));
        if self.merge {
            space.0 = merge(&space.0);
        }
        self.splits.iter().for_each(|&vaddr| space.split(down(vaddr)));
        space.0
    }
}

/// Joins each pair of neighbours that the kernel may join. It does not always, so compare real
/// mappings with modelled ones after merging both.
pub fn merge(mappings: &[Mapping]) -> Vec<Mapping> {
    let continues = |low: &Mapping, high: &Mapping| {
        low.end == high.start
            && low.permissions == high.permissions
            && low.offset + (low.end - low.start) == high.offset
    };
    mappings.chunk_by(continues).map(|run| Mapping { end: run[run.len() - 1].end, ..run[0] }).collect()
}

/// Disjoint mappings, by address.
#[derive(Default)]
struct Space(Vec<Mapping>);

impl Space {
    fn map(&mut self, mapping: Mapping) {
        self.unmap(mapping.start..mapping.end);
        self.map_if_free(mapping);
    }

    fn map_if_free(&mut self, mapping: Mapping) {
        let index = self.first_ending_after(mapping.start);
        if mapping.start < mapping.end && self.0.get(index).is_none_or(|next| mapping.end <= next.start) {
            self.0.insert(index, mapping);
        }
    }

    /// Gives what was there.
    fn unmap(&mut self, range: Range<u64>) -> Vec<Mapping> {
        if range.is_empty() {
            return Vec::new();
        }
        self.split(range.start);
        self.split(range.end);
        let indices = self.first_ending_after(range.start)..self.first_ending_after(range.end);
        self.0.drain(indices).collect()
    }

    fn split(&mut self, address: u64) {
        let index = self.first_ending_after(address);
        if let Some(&whole) = self.0.get(index) {
            let halves = [whole.within(0..address), whole.within(address..u64::MAX)];
            self.0.splice(index..=index, halves.into_iter().flatten());
        }
    }

    fn first_ending_after(&self, address: u64) -> usize {
        self.0.partition_point(|mapping| mapping.end <= address)
    }
}
