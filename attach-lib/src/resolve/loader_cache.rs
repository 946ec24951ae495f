//! glibc's `/etc/ld.so.cache`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// Before glibc 2.32 a table in an older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const HEADER: usize = 48;
const ENTRY: usize = 24;
/// An ELF library for glibc on x86-64.
const X86_64: usize = 0x0303;
const LONGEST_PATH: usize = 4096;

/// A loader cache whose table is known to lie within its bytes.
#[derive(Clone, Copy, Debug)]
pub struct LoaderCache<'a> {
    /// The file from its current-format header on. String offsets count from here.
    bytes: &'a [u8],
    table: &'a [u8],
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

impl<'a> LoaderCache<'a> {
    /// The longest file that is read. A desktop's has 100 KB.
    pub const LONGEST: u64 = 32 << 20;

    /// Parses a cache, or gives nothing if it is not one.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let start =
            if file.starts_with(OLD_MAGIC) { (16 + number(file, 12)? * 12).next_multiple_of(8) } else { 0 };
        let bytes = file.get(start..).filter(|bytes| bytes.starts_with(MAGIC))?;
        Some(Self { bytes, table: bytes.get(HEADER..HEADER + number(bytes, MAGIC.len())? * ENTRY)? })
    }

    /// The paths that the cache gives for the x86-64 library `name`, best first.
    pub fn paths(self, name: &OsStr) -> impl Iterator<Item = &'a Path> {
        let is_name = move |at| {
            self.bytes.get(at..).and_then(|text: &[u8]| text.strip_prefix(name.as_bytes())?.first())
                == Some(&0)
        };
        let wanted =
            move |entry: &&[u8]| number(entry, 0) == Some(X86_64) && number(entry, 4).is_some_and(is_name);
        self.table.chunks_exact(ENTRY).filter(wanted).take(16).filter_map(move |entry| {
            let text = self.bytes.get(number(entry, 8)?..)?;
            let length = memchr::memchr(0, &text[..text.len().min(LONGEST_PATH)])?;
            Some(Path::new(OsStr::from_bytes(&text[..length])))
        })
    }
}
