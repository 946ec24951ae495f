//! What an object's relocations ask of other objects.

use std::collections::BTreeMap;

use goblin::elf::section_header::SHN_UNDEF;
use goblin::elf64::dynamic as tag;
use goblin::elf64::reloc::{R_X86_64_JUMP_SLOT, R_X86_64_TPOFF64, Rela, SIZEOF_RELA, r_sym, r_type};
use goblin::elf64::sym::{self, SIZEOF_SYM, Sym};

use super::{ElfError, Image, Source, decode};

const RELOCATIONS: &str = "relocation table";
const SYMBOLS: &str = "symbol table";
/// Relocations that are not relative. PyTorch's largest library has about a hundred thousand.
const MOST_RELOCATIONS: u64 = 1 << 20;
/// The names of all the symbols that one object imports.
const MOST_NAME_BYTES: u64 = 8 << 20;

/// A symbol that an object uses and does not define.
#[derive(Clone, Debug)]
pub struct Import {
    /// Its name.
    pub name: String,
    /// The unbiased address of a word that the loader fills from it.
    pub slot: u64,
    /// Whether it may stay undefined.
    pub weak: bool,
    /// Whether the object lets it be looked up at its first call.
    pub lazy: bool,
}

/// An object's references to symbols.
#[derive(Clone, Debug, Default)]
pub struct References {
    /// Those that other objects must satisfy.
    pub imports: Vec<Import>,
    /// Whether it reaches its own thread-local variables at a fixed offset from the thread pointer.
    pub static_tls: bool,
}

impl<S: Source> Image<S> {
    /// The object's references.
    pub fn references(&self) -> Result<References, ElfError> {
        let binds_now = self.value(tag::DT_BIND_NOW).is_some()
            || self.value(tag::DT_FLAGS).unwrap_or(0) & tag::DF_BIND_NOW != 0
            || self.value(tag::DT_FLAGS_1).unwrap_or(0) & tag::DF_1_NOW != 0;
        let mut relocations =
            self.relocations(tag::DT_RELA, tag::DT_RELASZ, self.value(tag::DT_RELACOUNT))?;
        relocations.extend(self.relocations(tag::DT_JMPREL, tag::DT_PLTRELSZ, None)?);
        // The first relocation of a symbol stands for all: those that can wait come last.
        let mut by_symbol = BTreeMap::new();
        for relocation in &relocations {
            by_symbol.entry(r_sym(relocation.r_info)).or_insert(relocation);
        }

        let (mut references, mut room) = (References::default(), MOST_NAME_BYTES);
        let is_static_tls = |relocation: &Rela| r_type(relocation.r_info) == R_X86_64_TPOFF64;
        references.static_tls =
            relocations.iter().any(|entry| is_static_tls(entry) && r_sym(entry.r_info) == 0);
        by_symbol.remove(&0);
        for (index, relocation) in by_symbol {
            let table = self.required(tag::DT_SYMTAB, SYMBOLS)?;
            let symbol: Sym = decode(&self.entry::<SIZEOF_SYM>(table, index.into(), SYMBOLS)?, SYMBOLS)?;
            if u32::from(symbol.st_shndx) != SHN_UNDEF {
                references.static_tls |= is_static_tls(relocation);
                continue;
            }
            let name = self.string(symbol.st_name.into(), MOST_NAME_BYTES)?;
            room = room
                .checked_sub(name.len() as u64)
                .ok_or(ElfError::TooMany { what: "bytes of imported names", limit: MOST_NAME_BYTES })?;
            references.imports.push(Import {
                name: name.to_string_lossy().into_owned(),
                slot: relocation.r_offset,
                weak: sym::st_bind(symbol.st_info) == sym::STB_WEAK,
                lazy: !binds_now && r_type(relocation.r_info) == R_X86_64_JUMP_SLOT,
            });
        }
        Ok(references)
    }

    /// The table that the dynamic entries `start` and `size` describe, less the `relative` ones that lead it.
    pub(super) fn relocations(
        &self,
        start: u64,
        size: u64,
        relative: Option<u64>,
    ) -> Result<Vec<Rela>, ElfError> {
        let total = self.value(size).unwrap_or(0) / SIZEOF_RELA as u64;
        let skipped = relative.unwrap_or(0).min(total);
        // The pointer to an empty table may lie outside every segment.
        if total == skipped {
            return Ok(Vec::new());
        }
        let Some(table) = self.pointer(start, RELOCATIONS)? else { return Ok(Vec::new()) };
        if total - skipped > MOST_RELOCATIONS {
            return Err(ElfError::TooMany { what: "relocations", limit: MOST_RELOCATIONS });
        }
        let mut bytes = vec![0; (total - skipped) as usize * SIZEOF_RELA];
        self.read(table.saturating_add(skipped * SIZEOF_RELA as u64), &mut bytes, RELOCATIONS)?;
        bytes.chunks_exact(SIZEOF_RELA).map(|bytes| decode(bytes, RELOCATIONS)).collect()
    }
}
