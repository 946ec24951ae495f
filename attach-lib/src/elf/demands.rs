//! What an object's headers and notes ask of the process and the machine that load it.

use goblin::elf64::header::{EI_ABIVERSION, EI_OSABI, EI_VERSION, ELFOSABI_GNU, ELFOSABI_NONE, Header};
use goblin::elf64::program_header::{self as phdr, ProgramHeader};
use object::LittleEndian as LE;
use object::elf::{ELF_NOTE_GNU, FileHeader64, GNU_PROPERTY_X86_ISA_1_NEEDED, NT_GNU_ABI_TAG};
use object::read::elf::NoteIterator;

use super::headers::read_tables;
use super::{ElfError, Source};

const PAGE: u64 = 4096;
/// Real notes have a few dozen bytes.
const LONGEST_NOTES: u64 = 4096;

/// What loading one object takes.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// The part of its headers that glibc rejects, if there is one.
    pub flaw: Option<&'static str>,
    /// The bytes of address space that it takes.
    pub span: u64,
    /// The mappings that it takes, at least.
    pub mappings: u64,
    /// Whether it asks for an executable stack, as it does by saying nothing.
    pub executable_stack: bool,
    /// The bytes of its thread-local variables.
    pub thread_local: u64,
    /// The x86-64 level that it needs, from 1 up, or 0 if it does not say.
    pub level: u32,
    /// The oldest Linux that it runs on, or zeros if it does not say.
    pub linux: [u32; 3],
}

impl Demands {
    /// Reads them from a source whose positions are file offsets.
    pub fn read(file: &impl Source) -> Result<Self, ElfError> {
        let (header, entries) = read_tables(file)?;
        let mut demands = Self { flaw: flaw_of(&header), executable_stack: true, ..Self::default() };
        let (mut lowest, mut highest) = (u64::MAX, 0);
        for entry in &entries {
            match entry.p_type {
                phdr::PT_LOAD => {
                    if entry.p_vaddr.wrapping_sub(entry.p_offset) % PAGE != 0 {
                        demands.flaw = Some("a segment that is not aligned to a page");
                    }
                    lowest = lowest.min(entry.p_vaddr);
                    highest = highest.max(entry.p_vaddr.saturating_add(entry.p_memsz));
                    demands.mappings += 1;
                }
                phdr::PT_GNU_STACK => demands.executable_stack = entry.p_flags & phdr::PF_X != 0,
                phdr::PT_TLS => demands.thread_local = entry.p_memsz,
                phdr::PT_NOTE => demands.read_notes(file, entry),
                _ => {}
            }
        }
        demands.span = highest.saturating_sub(lowest);
        Ok(demands)
    }

    /// As for the loader, notes that cannot be read ask nothing.
    fn read_notes(&mut self, file: &impl Source, entry: &ProgramHeader) {
        let mut bytes = vec![0; entry.p_filesz.min(LONGEST_NOTES) as usize];
        if !file.read_at(entry.p_offset, &mut bytes) {
            return;
        }
        let notes = NoteIterator::<FileHeader64<LE>>::new(LE, entry.p_align, &bytes);
        for note in notes.into_iter().flatten().map_while(Result::ok) {
            if (note.name(), note.n_type(LE)) == (ELF_NOTE_GNU, NT_GNU_ABI_TAG)
                && let &[[0, 0, 0, 0], major, minor, patch] = note.desc().as_chunks().0
            {
                self.linux = [major, minor, patch].map(u32::from_le_bytes);
            }
            for property in note.gnu_properties(LE).into_iter().flatten().map_while(Result::ok) {
                if let (GNU_PROPERTY_X86_ISA_1_NEEDED, Ok(levels)) =
                    (property.pr_type(), property.data_u32(LE))
                {
                    self.level = u32::BITS - levels.leading_zeros();
                }
            }
        }
    }
}

fn flaw_of(header: &Header) -> Option<&'static str> {
    let identity = &header.e_ident;
    if identity[EI_VERSION] != 1 || header.e_version != 1 {
        return Some("an unknown ELF version");
    }
    match (identity[EI_OSABI], identity[EI_ABIVERSION]) {
        (ELFOSABI_NONE, 0) | (ELFOSABI_GNU, 0..=3) => {}
        _ => return Some("the ABI of another system"),
    }
    identity[EI_ABIVERSION + 1..].iter().any(|b| *b != 0).then_some("a damaged ELF header")
}
