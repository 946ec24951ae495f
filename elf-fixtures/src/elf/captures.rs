//! Real loads, kept as text under `captures/`.
//!
//! `cargo run -p elf-fixtures --example capture` writes them anew. It needs every tool that a
//! [`Variant`] names, and AMD's register library.

use std::fmt;

use super::layout::{Layout, Mapping, Permissions, Segment, hex, maps_text};
use super::loader::{Loader, mappings_of};
use super::variants::Variant;
use crate::cc::Libc;
use crate::files;

const FILES: [(Libc, &str); 2] = [
    (Libc::Glibc, include_str!("../../captures/glibc.txt")),
    (Libc::Musl, include_str!("../../captures/musl.txt")),
];

/// One library as a real loader mapped it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capture {
    /// A [`Variant`]'s name, or `amd` for AMD's register library.
    pub name: String,
    /// Whose loader it was.
    pub loader: Libc,
    /// The true bias.
    pub bias: u64,
    /// The file's segments.
    pub layout: Layout,
    /// The file's mappings.
    pub mappings: Vec<Mapping>,
}

impl Capture {
    /// The kept captures. Reading them needs no tool.
    pub fn all() -> Vec<Self> {
        let records = FILES.iter().flat_map(|&(loader, text)| {
            let records = text.split("\n\n").filter(|record| record.starts_with("name "));
            records.map(move |record| Self::parse(loader, record).expect("a sound capture"))
        });
        records.collect()
    }

    /// Loads a variant now.
    pub fn take(variant: Variant, loader: Libc) -> Self {
        let dir = files::scratch_dir();
        let path = variant.build_into(&dir);
        let process = Loader::spawn(loader);
        Self {
            name: variant.name.to_owned(),
            loader,
            bias: process.dlopen(&path).bias,
            layout: Layout::of(&variant.bytes()),
            mappings: mappings_of(&process, &path),
        }
    }

    /// The neutral path in its maps.
    pub fn path(&self) -> String {
        format!("/lib/librocprofiler-register.so.{}", self.name)
    }

    /// Its lines of `/proc/PID/maps`.
    pub fn maps(&self) -> Vec<u8> {
        maps_text(&self.mappings, 100, self.path().as_bytes())
    }

    fn parse(loader: Libc, record: &str) -> Option<Self> {
        let mut lines = record.lines();
        let name = lines.next()?.strip_prefix("name ")?.to_owned();
        let bias = hex(lines.next()?.strip_prefix("bias ")?)?;
        let mut capture = Self { name, loader, bias, layout: Layout::default(), mappings: Vec::new() };
        for line in lines {
            match *line.split(' ').collect::<Vec<_>>() {
                ["load", permissions, offset, vaddr, filesz, memsz] => {
                    capture.layout.segments.push(Segment {
                        offset: hex(offset)?,
                        vaddr: hex(vaddr)?,
                        filesz: hex(filesz)?,
                        memsz: hex(memsz)?,
                        permissions: Permissions::parse(permissions),
                    })
                }
                ["relro", start, end] => capture.layout.relro = Some(hex(start)?..hex(end)?),
                _ => capture.mappings.push(Mapping::parse(line)?),
            }
        }
        Some(capture)
    }
}

/// The record as it is kept.
impl fmt::Display for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "name {}\nbias {:x}", self.name, self.bias)?;
        for Segment { offset, vaddr, filesz, memsz, permissions } in &self.layout.segments {
            writeln!(f, "load {permissions} {offset:x} {vaddr:x} {filesz:x} {memsz:x}")?;
        }
        if let Some(relro) = &self.layout.relro {
            writeln!(f, "relro {:x} {:x}", relro.start, relro.end)?;
        }
        f.write_str(&String::from_utf8_lossy(&self.maps()))
    }
}
