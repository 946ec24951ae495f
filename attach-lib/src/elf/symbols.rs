//! Looks a symbol up by name, as `dlsym` does, and finds the slot that a relocation fills with it.

use goblin::elf::section_header::{SHN_ABS, SHN_UNDEF};
use goblin::elf::symver::VERSYM_HIDDEN;
use goblin::elf64::dynamic as tag;
use goblin::elf64::reloc::{R_X86_64_GLOB_DAT, r_sym, r_type};
use goblin::elf64::sym::{self, SIZEOF_SYM, Sym};

use super::{ElfError, Image, Source, decode};

const HASH: &str = "symbol hash table";
const SYMBOLS: &str = "symbol table";
/// Linkers size their tables for chains of a few entries.
const LONGEST_CHAIN: u64 = 1 << 16;

/// Gives the symbol with a number, if it is the one that is looked for.
type Accept<'a> = &'a dyn Fn(u64) -> Result<Option<Symbol>, ElfError>;

/// A symbol that an object defines and exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its unbiased address.
    pub address: u64,
    /// Whether it is a plain function, rather than data or an indirect function.
    pub function: bool,
    /// Its number in the symbol table.
    index: u64,
}

impl<S: Source> Image<S> {
    /// The default version of the exported symbol `name`.
    pub fn symbol(&self, name: &str) -> Result<Option<Symbol>, ElfError> {
        self.look_up(name, &|index| self.exported(index, name))
    }

    /// Whether a reference to `name` could be bound to the object: in any version, and of any kind.
    pub fn defines(&self, name: &str) -> Result<bool, ElfError> {
        let definition = |index| {
            let symbol = self.named(index, name)?.filter(|symbol| u32::from(symbol.st_shndx) != SHN_UNDEF);
            Ok(symbol.map(|symbol| Symbol { address: symbol.st_value, function: false, index }))
        };
        Ok(self.look_up(name, &definition)?.is_some())
    }

    fn look_up(&self, name: &str, accept: Accept<'_>) -> Result<Option<Symbol>, ElfError> {
        match self.pointer(tag::DT_GNU_HASH, HASH)? {
            Some(table) => self.through_gnu_hash(table, name, accept),
            None => self.through_sysv_hash(self.required(tag::DT_HASH, HASH)?, name, accept),
        }
    }

    /// The unbiased address of the `GLOB_DAT` slot in which the loader put the address of `name`.
    pub fn slot(&self, name: &str) -> Result<Option<u64>, ElfError> {
        let relocations = self.relocations(tag::DT_RELA, tag::DT_RELASZ, self.value(tag::DT_RELACOUNT))?;
        if relocations.is_empty() {
            return Ok(None);
        }
        // A symbol that is defined here is tried first, since the hash table gives its number.
        let defined = self.symbol(name)?.map(|symbol| symbol.index);
        let mut slots = Vec::new();
        for entry in relocations {
            if r_type(entry.r_info) == R_X86_64_GLOB_DAT {
                slots.push((u64::from(r_sym(entry.r_info)), entry.r_offset));
            }
        }
        // Linkers put undefined symbols first, and their names close together.
        slots.sort_by_key(|(index, _)| (Some(*index) != defined, *index));
        for (index, slot) in slots {
            if self.named(index, name)?.is_some() {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    fn word(&self, base: u64, index: u64) -> Result<u64, ElfError> {
        Ok(u32::from_le_bytes(self.entry(base, index, HASH)?).into())
    }

    fn through_gnu_hash(
        &self,
        table: u64,
        name: &str,
        accept: Accept<'_>,
    ) -> Result<Option<Symbol>, ElfError> {
        let hash = u64::from(object::elf::gnu_hash(name.as_bytes()));
        let (buckets, first, filter) = (self.word(table, 0)?, self.word(table, 1)?, self.word(table, 2)?);
        let Some(bucket) = hash.checked_rem(buckets) else { return Ok(None) };
        let bucket_base = 4 + 2 * filter;
        let start = self.word(table, bucket_base + bucket)?;
        if start == 0 {
            return Ok(None);
        }
        let chain = bucket_base + buckets + start.checked_sub(first).ok_or(ElfError::Damaged(HASH))?;
        for step in 0..LONGEST_CHAIN {
            let link = self.word(table, chain + step)?;
            if link | 1 == hash | 1
                && let Some(symbol) = accept(start + step)?
            {
                return Ok(Some(symbol));
            }
            if link & 1 == 1 {
                return Ok(None);
            }
        }
        Err(ElfError::TooMany { what: "symbols in one hash chain", limit: LONGEST_CHAIN })
    }

    fn through_sysv_hash(
        &self,
        table: u64,
        name: &str,
        accept: Accept<'_>,
    ) -> Result<Option<Symbol>, ElfError> {
        let hash = object::elf::hash(name.as_bytes());
        let buckets = self.word(table, 0)?;
        let Some(bucket) = u64::from(hash).checked_rem(buckets) else { return Ok(None) };
        let mut index = self.word(table, 2 + bucket)?;
        let symbols = self.word(table, 1)?;
        for step in 0..LONGEST_CHAIN {
            if index == 0 {
                return Ok(None);
            }
            // A chain with more links than there are symbols runs in a circle.
            if step == symbols {
                return Err(ElfError::Damaged(HASH));
            }
            if let Some(symbol) = accept(index)? {
                return Ok(Some(symbol));
            }
            index = self.word(table, 2 + buckets + index)?;
        }
        Err(ElfError::TooMany { what: "symbols in one hash chain", limit: LONGEST_CHAIN })
    }

    /// Symbol number `index`, if its name is `name`.
    fn named(&self, index: u64, name: &str) -> Result<Option<Sym>, ElfError> {
        let bytes: [u8; SIZEOF_SYM] = self.entry(self.required(tag::DT_SYMTAB, SYMBOLS)?, index, SYMBOLS)?;
        let symbol: Sym = decode(&bytes, SYMBOLS)?;
        let mut text = vec![1; name.len() + 1];
        self.read_some(self.string_address(symbol.st_name.into())?, &mut text, "string table")?;
        Ok((text.strip_suffix(&[0]) == Some(name.as_bytes())).then_some(symbol))
    }

    /// Symbol number `index`, if it is the definition of `name` that other objects get.
    fn exported(&self, index: u64, name: &str) -> Result<Option<Symbol>, ElfError> {
        const VERSIONS: &str = "symbol version table";
        let Some(symbol) = self.named(index, name)? else { return Ok(None) };
        let defined = !matches!(symbol.st_shndx.into(), SHN_UNDEF | SHN_ABS) && symbol.st_value != 0;
        let visible =
            matches!(sym::st_bind(symbol.st_info), sym::STB_GLOBAL | sym::STB_WEAK | sym::STB_GNU_UNIQUE)
                && matches!(symbol.st_other & 3, sym::STV_DEFAULT | sym::STV_PROTECTED);
        let superseded = match self.pointer(tag::DT_VERSYM, VERSIONS)? {
            Some(table) => u16::from_le_bytes(self.entry(table, index, VERSIONS)?) & VERSYM_HIDDEN != 0,
            None => false,
        };
        let function = sym::st_type(symbol.st_info) == sym::STT_FUNC;
        Ok((defined && visible && !superseded).then_some(Symbol {
            address: symbol.st_value,
            function,
            index,
        }))
    }
}
