//! The ELF reader gives only what the file holds, and the same from memory as from the file. The
//! bias search keeps the true bias, and none that is wrong.
#![no_main]

use std::cell::Cell;
use std::ffi::OsString;

use attach_lib::fuzzing::Mapping;
use attach_lib::fuzzing::{Demands, ElfError, Headers, Image, Segment, Source, Symbol, VersionNeed};
use attach_lib::fuzzing::{Mismatch, candidates};

const NAMES: [&str; 3] = ["rocprofiler_register_attach", "fixture_data", "__cxa_finalize"];
/// Above every address of a modest object, so that a pointer has one reading.
const BIAS: u64 = 1 << 46;
const PAGE: u64 = 4096;
/// `DT_HASH`, `DT_STRTAB`, `DT_SYMTAB`, `DT_RELA`, `DT_GNU_HASH` and `DT_VERSYM`.
const RELOCATED_BY_GLIBC: [u64; 6] = [4, 5, 6, 7, 0x6fff_fef5, 0x6fff_fff0];

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(headers) = Headers::read(&file) else { return };
    assert!(!headers.segments.is_empty());
    for segment in &headers.segments {
        assert!(segment.size > 0 && segment.address.checked_add(segment.size).is_some());
        assert!(segment.offset + segment.size <= headers.file_size());
    }
    let modest = headers.segments.iter().all(|s| s.addresses().end < 1 << 40 && s.offset < 1 << 40);
    check_bias(file, &headers, modest);

    assert!(Demands::read(&file).map_or(true, |demands| demands.level <= u32::BITS));

    let Ok(image) = Image::from_file(file) else { return };
    for import in image.references().unwrap_or_default().imports {
        assert!(memchr::memmem::find(file, import.name.as_bytes()).is_some() || !import.name.is_ascii());
    }
    let expected = answers(&image);
    check_contents(file, &expected);

    let bias = if modest { BIAS } else { word(&file[file.len() - 8..]) };
    let memory = Memory { file, headers: &headers, bias, relocate: Cell::new(file.len().is_multiple_of(2)) };
    let found = Image::from_memory(memory, headers.clone(), bias as i64).map(|image| answers(&image));
    if modest {
        for (expected, found) in expected.iter().zip(found.unwrap()) {
            assert!(expected.is_err() || *expected == found, "{expected:?} != {found:?}");
        }
    }
});

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().unwrap())
}

#[derive(Debug, PartialEq)]
enum Answer {
    Symbol(&'static str, Option<Symbol>),
    Slot(&'static str, Option<u64>),
    Strings(Vec<OsString>),
}

fn answers(image: &Image<impl Source>) -> Vec<Result<Answer, ElfError>> {
    let pair = |need: VersionNeed| [need.library, need.version];
    let strings = [
        image.soname().map(Vec::from_iter),
        image.needs().map(|needs| {
            assert!(needs.rpath.is_none() || needs.runpath.is_none());
            needs.libraries.into_iter().chain(needs.rpath).chain(needs.runpath).collect()
        }),
        image.versions_defined(),
        image.versions_needed().map(|needs| needs.into_iter().flat_map(pair).collect()),
    ];
    let symbols = NAMES.map(|name| image.symbol(name).map(|symbol| Answer::Symbol(name, symbol)));
    let slot = image.slot(NAMES[2]).map(|slot| Answer::Slot(NAMES[2], slot));
    strings.into_iter().map(|strings| strings.map(Answer::Strings)).chain(symbols).chain([slot]).collect()
}

fn check_contents(file: &[u8], answers: &[Result<Answer, ElfError>]) {
    let holds = |bytes: &[u8]| memchr::memmem::find(file, bytes).is_some();
    let holds_name = |name| holds(format!("{name}\0").as_bytes());
    for answer in answers.iter().flatten() {
        match answer {
            Answer::Symbol(name, Some(symbol)) => {
                assert!(symbol.address != 0 && holds_name(name) && holds(&symbol.address.to_le_bytes()));
            }
            // `r_offset` is followed by the type, and `R_X86_64_GLOB_DAT` is 6.
            Answer::Slot(name, Some(slot)) => {
                assert!(holds_name(name) && holds(&[&slot.to_le_bytes()[..], &[6, 0, 0, 0]].concat()));
            }
            Answer::Strings(strings) => assert!(strings.iter().all(|s| !s.as_encoded_bytes().contains(&0))),
            _ => {}
        }
    }
}

/// The file as loaded. Any read outside its segments is a finding.
struct Memory<'a> {
    file: &'a [u8],
    headers: &'a Headers,
    bias: u64,
    /// Whether the first read, which is of the dynamic table, shows glibc's changes.
    relocate: Cell<bool>,
}

impl Source for Memory<'_> {
    fn read_at(&self, address: u64, buffer: &mut [u8]) -> bool {
        let address = address.wrapping_sub(self.bias);
        let segment = self.headers.segment_at(address).expect("a read inside a segment");
        assert!(buffer.len() as u64 <= segment.addresses().end - address);
        let read = self.file.read_at(segment.offset + (address - segment.address), buffer);
        if self.relocate.take() {
            for entry in buffer.chunks_exact_mut(16).filter(|entry| RELOCATED_BY_GLIBC.contains(&word(entry)))
            {
                let pointer = word(&entry[8..]).wrapping_add(self.bias);
                entry[8..].copy_from_slice(&pointer.to_le_bytes());
            }
        }
        read
    }
}

/// Maps each segment exactly, adds stray mappings made from the file's last bytes, and searches.
fn check_bias(file: &[u8], headers: &Headers, modest: bool) {
    let mapping = |start: u64, size: u64, offset, executable, writable| Mapping {
        start,
        end: start.saturating_add(size),
        offset,
        readable: true,
        writable,
        executable,
        file: None,
    };
    let segments = headers.segments.iter().take(16);
    let own =
        segments.map(|s| mapping(s.address.wrapping_add(BIAS), s.size, s.offset, s.executable, s.writable));
    let strays = file.rchunks_exact(4).take(8).map(|bytes| {
        let [page, size, offset, flags] = [0, 1, 2, 3].map(|at| u64::from(bytes[at]));
        mapping(
            BIAS - 128 * PAGE + page * PAGE,
            (size % 8 + 1) * PAGE,
            offset % 8 * PAGE,
            flags & 1 != 0,
            flags & 2 != 0,
        )
    });
    let mut mappings: Vec<Mapping> = Vec::new();
    let mut add = |new: Mapping| {
        let free =
            new.start < new.end && mappings.iter().all(|old| old.end <= new.start || new.end <= old.start);
        free.then(|| mappings.push(new)).is_some()
    };
    let loaded = own.map(&mut add).filter(|added| *added).count() == headers.segments.len();
    strays.for_each(|stray| _ = add(stray));

    let found = candidates(headers, &mappings);
    assert!(found.is_sorted_by(|a, b| a.bias < b.bias));
    if loaded && modest {
        assert!(found.iter().any(|candidate| (candidate.bias, candidate.mismatch) == (BIAS as i64, None)));
    }
    for candidate in found {
        let fits = headers.segments.iter().all(|segment| covered(segment, candidate.bias, &mappings));
        assert_eq!(fits, matches!(candidate.mismatch, None | Some(Mismatch::NotWritable(_))), "{candidate}");
    }
}

/// Whether every byte of the segment is mapped where `bias` puts it, found the slow way.
fn covered(segment: &Segment, bias: i64, mappings: &[Mapping]) -> bool {
    let start = i128::from(segment.address) + i128::from(bias);
    let mut at = start;
    while at < start + i128::from(segment.size) {
        let Some(mapping) = mappings.iter().find(|m| u64::try_from(at).is_ok_and(|at| m.contains(at))) else {
            return false;
        };
        let offset = i128::from(mapping.offset) + at - i128::from(mapping.start);
        if offset != i128::from(segment.offset) + at - start || segment.executable && !mapping.executable {
            return false;
        }
        at = mapping.end.into();
    }
    true
}
