//! The file header and the program headers.

use std::ops::Range;

use goblin::elf64::header::{self, SIZEOF_EHDR};
use goblin::elf64::program_header::{self as phdr, ProgramHeader, SIZEOF_PHDR};

use super::{ElfError, Source, decode};

/// Real files have about a dozen; patchelf adds one per edit.
const MOST_PROGRAM_HEADERS: u64 = 256;
const TABLE: &str = "program header table";

/// A `PT_LOAD` segment with bytes in the file. Neither of its ends overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts in the file.
    pub offset: u64,
    /// Where it starts in memory, before the load bias is added.
    pub address: u64,
    /// How many of its bytes come from the file.
    pub size: u64,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether it is writable when first mapped.
    pub writable: bool,
}

impl Segment {
    /// Its unbiased addresses.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// What the headers say about how an object is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers {
    /// Whether it is position-independent (`ET_DYN`).
    pub shared: bool,
    /// The file-backed segments, never none.
    pub segments: Vec<Segment>,
    /// The unbiased addresses of the dynamic table.
    pub dynamic: Option<Range<u64>>,
    /// The unbiased addresses that become read-only after relocation.
    pub relro: Range<u64>,
}

impl Headers {
    /// Reads the headers from a source whose positions are file offsets.
    pub fn read(file: &impl Source) -> Result<Self, ElfError> {
        let (head, entries) = read_tables(file)?;
        let mut headers =
            Self { shared: head.e_type == header::ET_DYN, segments: Vec::new(), dynamic: None, relro: 0..0 };
        for entry in entries {
            let span = |start: u64, size| {
                start.checked_add(size).map(|end| start..end).ok_or(ElfError::Damaged(TABLE))
            };
            match entry.p_type {
                phdr::PT_LOAD if entry.p_filesz > 0 => {
                    span(entry.p_offset, entry.p_filesz)?;
                    span(entry.p_vaddr, entry.p_filesz)?;
                    headers.segments.push(Segment {
                        offset: entry.p_offset,
                        address: entry.p_vaddr,
                        size: entry.p_filesz,
                        executable: entry.p_flags & phdr::PF_X != 0,
                        writable: entry.p_flags & phdr::PF_W != 0,
                    });
                }
                phdr::PT_DYNAMIC => headers.dynamic = Some(span(entry.p_vaddr, entry.p_filesz)?),
                phdr::PT_GNU_RELRO => headers.relro = span(entry.p_vaddr, entry.p_memsz)?,
                _ => {}
            }
        }
        if headers.segments.is_empty() {
            return Err(ElfError::Damaged("list of loadable segments"));
        }
        Ok(headers)
    }

    /// The segment that holds an unbiased address.
    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses().contains(&address))
    }

    /// How long the file must be to hold every segment.
    pub fn file_size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.offset.saturating_add(segment.size)).max().unwrap_or(0)
    }
}

/// The file header and the program headers, as they are.
pub(super) fn read_tables(file: &impl Source) -> Result<(header::Header, Vec<ProgramHeader>), ElfError> {
    let mut bytes = [0; SIZEOF_EHDR];
    if !file.read_at(0, &mut bytes) || !bytes.starts_with(header::ELFMAG) {
        return Err(ElfError::NotElf);
    }
    let head = header::Header::parse(&bytes).map_err(|_| ElfError::WrongMachine)?;
    if (bytes[header::EI_CLASS], bytes[header::EI_DATA], head.e_machine)
        != (header::ELFCLASS64, header::ELFDATA2LSB, header::EM_X86_64)
    {
        return Err(ElfError::WrongMachine);
    }
    if usize::from(head.e_phentsize) != SIZEOF_PHDR {
        return Err(ElfError::Damaged(TABLE));
    }
    if u64::from(head.e_phnum) > MOST_PROGRAM_HEADERS {
        return Err(ElfError::TooMany { what: "program headers", limit: MOST_PROGRAM_HEADERS });
    }
    let mut table = vec![0; usize::from(head.e_phnum) * SIZEOF_PHDR];
    if !file.read_at(head.e_phoff, &mut table) {
        return Err(ElfError::Unreadable(TABLE));
    }
    let entries = table.chunks_exact(SIZEOF_PHDR).map(|bytes| decode(bytes, TABLE));
    Ok((head, entries.collect::<Result<_, _>>()?))
}
