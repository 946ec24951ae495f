//! Segments and mappings as plain values.

use std::fmt;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

/// What may be done with a segment or a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permissions {
    /// `r`.
    pub read: bool,
    /// `w`.
    pub write: bool,
    /// `x`.
    pub execute: bool,
}

impl Permissions {
    /// `---`.
    pub const NONE: Self = Self::from_flags(0);
    /// `r--`.
    pub const R: Self = Self::from_flags(elf::PF_R.0);
    /// `rw-`.
    pub const RW: Self = Self::from_flags(elf::PF_R.0 | elf::PF_W.0);
    /// `r-x`.
    pub const RX: Self = Self::from_flags(elf::PF_R.0 | elf::PF_X.0);

    /// From a program header's `p_flags`.
    pub const fn from_flags(flags: u32) -> Self {
        Self {
            read: flags & elf::PF_R.0 != 0,
            write: flags & elf::PF_W.0 != 0,
            execute: flags & elf::PF_X.0 != 0,
        }
    }

    pub(super) fn parse(text: &str) -> Self {
        Self { read: text.contains('r'), write: text.contains('w'), execute: text.contains('x') }
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |set, letter| if set { letter } else { '-' };
        write!(f, "{}{}{}", letter(self.read, 'r'), letter(self.write, 'w'), letter(self.execute, 'x'))
    }
}

/// A `PT_LOAD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// `p_offset`.
    pub offset: u64,
    /// `p_vaddr`.
    pub vaddr: u64,
    /// `p_filesz`.
    pub filesz: u64,
    /// `p_memsz`.
    pub memsz: u64,
    /// `p_flags`.
    pub permissions: Permissions,
}

/// What a loader reads from the program headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The `PT_LOAD`s, in the file's order.
    pub segments: Vec<Segment>,
    /// The addresses of `PT_GNU_RELRO`, before the bias.
    pub relro: Option<Range<u64>>,
}

impl Layout {
    /// Reads it from a sound ELF file, with the `object` crate.
    pub fn of(file: &[u8]) -> Self {
        let header = FileHeader64::<LE>::parse(file).expect("an ELF file");
        let mut layout = Self::default();
        for entry in header.program_headers(LE, file).expect("program headers") {
            let (vaddr, memsz) = (entry.p_vaddr(LE), entry.p_memsz(LE));
            match entry.p_type(LE) {
                elf::PT_LOAD => layout.segments.push(Segment {
                    offset: entry.p_offset(LE),
                    vaddr,
                    filesz: entry.p_filesz(LE),
                    memsz,
                    permissions: Permissions::from_flags(entry.p_flags(LE).0),
                }),
                elf::PT_GNU_RELRO => layout.relro = Some(vaddr..vaddr + memsz),
                _ => {}
            }
        }
        layout
    }
}

/// A private mapping of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The file offset of `start`.
    pub offset: u64,
    /// Its protection.
    pub permissions: Permissions,
}

impl Mapping {
    /// Reads the first three fields of a maps line.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let permissions = Permissions::parse(fields.next()?);
        Some(Self { start: hex(start)?, end: hex(end)?, offset: hex(fields.next()?)?, permissions })
    }

    /// The part of it that lies in `range`, if any.
    pub(super) fn within(self, range: Range<u64>) -> Option<Self> {
        let (start, end) = (self.start.max(range.start), self.end.min(range.end));
        (start < end).then(|| Self { start, end, offset: self.offset + (start - self.start), ..self })
    }
}

pub(super) fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// The mappings of one file as the kernel prints them, on device `08:01`.
pub fn maps_text(mappings: &[Mapping], inode: u64, path: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    for Mapping { start, end, offset, permissions } in mappings {
        let fields = format!("{start:08x}-{end:08x} {permissions}p {offset:08x} 08:01 {inode} ");
        text.extend(format!("{fields:72} ").bytes());
        for &byte in path {
            match byte {
                b'\n' => text.extend(br"\012"),
                _ => text.push(byte),
            }
        }
        text.push(b'\n');
    }
    text
}
