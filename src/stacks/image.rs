//! A program or a library, from the bytes of its file: its unwind tables and the names of its functions.

use cpp_demangle::DemangleOptions;
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian, UnwindSection,
};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64, Sym64};
use object::read::StringTable;
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader, Sym};

/// No longer name is demangled, and no more of one is kept.
const LONGEST_SYMBOL: usize = 4096;
const LONGEST_NAME: usize = 300;
const MOST_DYNAMIC_ENTRIES: usize = 4096;

type Header = FileHeader64<LE>;
pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An ELF file. Its addresses are those that it was linked for.
pub struct Image<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    segments: &'a [ProgramHeader64<LE>],
}

/// How to leave one function.
pub struct Unwinding<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    pub entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl<'a> Image<'a> {
    /// The image of these bytes, if they start like one.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = Header::parse(bytes).ok()?;
        Some(Self {
            bytes,
            header,
            segments: header.program_headers(LE, bytes).ok().filter(|all| all.len() <= 256)?,
        })
    }

    fn of_type(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'a ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    /// The address of the code at an offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment =
            self.of_type(elf::PT_LOAD).find(|it| offset.wrapping_sub(it.p_offset(LE)) < it.p_filesz(LE))?;
        Some(segment.p_vaddr(LE).wrapping_add(offset.wrapping_sub(segment.p_offset(LE))))
    }

    /// The bytes from an address on.
    pub fn at(&self, address: u64) -> Option<&'a [u8]> {
        let segment =
            self.of_type(elf::PT_LOAD).find(|it| address.wrapping_sub(it.p_vaddr(LE)) < it.p_filesz(LE))?;
        self.bytes
            .get(segment.p_offset(LE).checked_add(address.wrapping_sub(segment.p_vaddr(LE)))? as usize..)
    }

    /// The entry of `.eh_frame` for the code at an address.
    pub fn unwinding(&self, address: u64) -> Option<Unwinding<'a>> {
        let index = self.of_type(elf::PT_GNU_EH_FRAME).next()?.p_vaddr(LE);
        let bases = BaseAddresses::default().set_eh_frame_hdr(index);
        let index = EhFrameHdr::new(self.at(index)?, LittleEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let (section, bases) = (EhFrame::new(self.at(start)?, LittleEndian), bases.set_eh_frame(start));
        let entry =
            index.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(Unwinding { section, bases, entry })
    }

    fn dynamic_value(&self, tag: elf::DynamicTag) -> Option<u64> {
        let dynamic = self.of_type(elf::PT_DYNAMIC).next()?.dynamic(LE, self.bytes).ok()??;
        Some(dynamic.iter().take(MOST_DYNAMIC_ENTRIES).find(|entry| entry.d_tag(LE) == tag)?.d_val(LE))
    }

    /// The bytes from one of the dynamic tables on. In a copy from the job's memory the loader has added `bias` to its address.
    fn table(&self, tag: elf::DynamicTag, bias: u64) -> Option<&'a [u8]> {
        let address = self.dynamic_value(tag)?;
        self.at(address).or_else(|| self.at(address.wrapping_sub(bias)))
    }

    /// `.symtab`, or else the dynamic symbols.
    fn symbols(&self, bias: u64) -> Option<(&'a [Sym64<LE>], StringTable<'a>)> {
        let table =
            self.header.sections(LE, self.bytes).and_then(|it| it.symbols(LE, self.bytes, elf::SHT_SYMTAB));
        if let Some(table) = table.ok().filter(|table| !table.is_empty()) {
            return Some((table.symbols(), table.strings()));
        }
        let table = |tag| self.table(tag, bias);
        let by_gnu_hash =
            || GnuHashTable::<Header>::parse(LE, table(elf::DT_GNU_HASH)?).ok()?.symbol_table_length(LE);
        let by_hash =
            || Some(HashTable::<Header>::parse(LE, table(elf::DT_HASH)?).ok()?.symbol_table_length());
        let (symbols, _) =
            object::slice_from_bytes(table(elf::DT_SYMTAB)?, by_hash().or_else(by_gnu_hash)? as usize)
                .ok()?;
        Some((symbols, StringTable::new(table(elf::DT_STRTAB)?)))
    }

    /// The address to which the instruction that ends at `end` refers, by its last four bytes.
    pub fn target_before(&self, end: u64) -> Option<u64> {
        Some(
            end.wrapping_add_signed(i32::from_le_bytes(*self.at(end.checked_sub(4)?)?.first_chunk()?).into()),
        )
    }

    /// The slot through which the code at an address jumps to another file, if it is such a stub.
    pub fn stubs_slot(&self, address: u64) -> Option<u64> {
        let jump = self.at(address)?.windows(2).take(11).position(|code| code == [0xff, 0x25])?;
        self.target_before(address.wrapping_add(jump as u64 + 6))
    }

    /// The function of another file that the instruction before `address` calls.
    ///
    /// ROCm's functions jump on through a table, and so leave no frame with their name.
    pub fn import_called_before(&self, address: u64, bias: u64) -> Option<String> {
        let slot = match self.at(address.checked_sub(6)?)? {
            [0xff, 0x15, ..] => self.target_before(address)?,
            [_, 0xe8, ..] => self.stubs_slot(self.target_before(address)?)?,
            _ => return None,
        };
        let relocations = |(start, size)| {
            let count = self.dynamic_value(size)? as usize / size_of::<Rela64<LE>>();
            Some(object::slice_from_bytes::<Rela64<LE>>(self.table(start, bias)?, count).ok()?.0)
        };
        let mut all = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)]
            .into_iter()
            .filter_map(relocations)
            .flatten();
        let index = all.find(|it| it.r_offset.get(LE) == slot)?.r_sym(LE, false) as usize;
        let symbol = object::slice_from_bytes::<Sym64<LE>>(self.table(elf::DT_SYMTAB, bias)?, index + 1)
            .ok()?
            .0
            .last()?;
        let name = symbol.name(LE, <StringTable<'_>>::new(self.table(elf::DT_STRTAB, bias)?)).ok()?;
        (!name.is_empty()).then(|| demangled(name))
    }

    /// The start and the name of the function at each of some addresses, which ascend. It reads the symbols once.
    pub fn functions(&self, addresses: &[u64], bias: u64) -> Vec<Option<(u64, String)>> {
        let mut best = vec![None; addresses.len()];
        let (symbols, strings) = self.symbols(bias).unwrap_or_default();
        let is_function = |it: &&Sym64<LE>| {
            matches!(it.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC) && !it.is_undefined(LE)
        };
        for symbol in symbols.iter().filter(is_function) {
            let (start, size) = (symbol.st_value(LE), symbol.st_size(LE));
            let first = addresses.partition_point(|address| *address < start);
            for (_, best) in addresses[first..]
                .iter()
                .zip(&mut best[first..])
                .take_while(|(address, _)| **address - start < size)
            {
                let Ok(name) = symbol.name(LE, strings) else { continue };
                // Of `read` and `__read`, people know the first.
                let underscores = name.iter().take_while(|byte| **byte == b'_').count();
                let rank = (size, underscores, symbol.is_local(), name.len(), name, start);
                *best = Some(best.map_or(rank, |best| rank.min(best)));
            }
        }
        best.into_iter().map(|best| best.map(|(.., name, start)| (start, demangled(name)))).collect()
    }
}

/// A writer that fails when it is full, since a short mangled name can stand for a vast one.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_SYMBOL { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangled(name: &[u8]) -> String {
    // `.symtab` may give a version after the name.
    let name = name[..name.len().min(LONGEST_SYMBOL)].split(|byte| *byte == b'@').next().unwrap_or_default();
    let mut text = Bounded(String::new());
    if let Some(symbol) = name.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten() {
        let _ = symbol.structured_demangle(&mut text, &DemangleOptions::new().no_params().no_return_type());
    }
    let text = if text.0.is_empty() { String::from_utf8_lossy(name) } else { text.0.into() };
    attach_lib::internal::text::clipped(&text, LONGEST_NAME)
}
