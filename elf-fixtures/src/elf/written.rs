//! A loadable shared object written with the `object` crate, with symbols that mislead.

use object::write::StringId;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Verdef, Writer};
use object::{Endianness, elf};

use super::edits::zero_section_headers;
use super::{ATTACH, DETACH};

/// Which hash tables a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashTables {
    /// `DT_GNU_HASH`.
    Gnu,
    /// `DT_HASH`.
    Sysv,
    /// Both.
    Both,
}

/// A library whose addresses equal its file offsets.
///
/// Besides the entry points it has `fixture_data` (a variable), `fixture_ifunc`, `fixture_weak` (a
/// weak function), `fixture_absolute` (an absolute function) and `fixture_undefined`.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    /// What attach returns.
    pub number: i32,
    /// Its hash tables. They have few buckets, so that chains are long.
    pub hash_tables: HashTables,
    /// Adds hidden older versions of attach and detach, on either side of the default ones in the
    /// table, and `fixture_retired`, which has a hidden version only. They all return 0.
    pub versions: bool,
    /// Whether it has section headers.
    pub section_headers: bool,
}

const PAGE: u64 = 0x1000;
const TEXT: u64 = PAGE;
const DATA: u64 = 2 * PAGE;
const DYNAMIC: u64 = DATA + 16;
const DYNAMIC_SLOTS: usize = 12;
const DATA_SIZE: u64 = 16 + 16 * DYNAMIC_SLOTS as u64;
const SLOT: u64 = 16;
const RETURNS_ZERO: u64 = TEXT;
const IFUNC_RESOLVER: u64 = TEXT + 3 * SLOT;
const TEXT_SIZE: u64 = 4 * SLOT;

const BUCKETS: u32 = 3;
const VERSION_NAMES: [&str; 3] = ["fixture", "FIXTURE_1", "FIXTURE_2"];
const OLD_VERSION: elf::VersymIndex = elf::VersymIndex(2 | elf::VERSYM_HIDDEN.0);
const NEW_VERSION: elf::VersymIndex = elf::VersymIndex(3);

/// The sections that symbols refer to come first.
const TEXT_SECTION: elf::SymbolSection = elf::SymbolSection(1);
const DATA_SECTION: elf::SymbolSection = elf::SymbolSection(2);

/// The null symbol and the undefined one are in no GNU hash chain.
const FIRST_DEFINED: u32 = 2;

struct Symbol {
    name: &'static str,
    info: elf::SymbolInfo,
    section: elf::SymbolSection,
    value: u64,
    version: elf::VersymIndex,
}

/// Where the tables in the first segment are.
struct Tables {
    sysv_hash: Option<u64>,
    gnu_hash: Option<u64>,
    symbols: u64,
    strings: u64,
    /// `DT_VERSYM` and `DT_VERDEF`.
    versions: Option<(u64, u64)>,
}

impl Written {
    /// The address of attach, before the bias.
    pub const ATTACH_ADDRESS: u64 = TEXT + SLOT;
    /// The address of detach, before the bias.
    pub const DETACH_ADDRESS: u64 = TEXT + 2 * SLOT;

    /// The file's contents.
    pub fn bytes(&self) -> Vec<u8> {
        let symbols = self.symbols();
        let mut bytes = Vec::new();
        let mut out = Writer::new(Endianness::Little, true, &mut bytes);

        out.reserve_file_header();
        out.reserve_program_headers(5);
        let names: Vec<_> =
            symbols.iter().map(|symbol| out.add_dynamic_string(symbol.name.as_bytes())).collect();
        let version_names = VERSION_NAMES.map(|name| out.add_dynamic_string(name.as_bytes()));
        let tables = self.reserve_tables(&mut out, symbols.len());
        let tables_end = out.reserved_len();
        out.reserve_until(DYNAMIC);
        out.reserve_dynamic(DYNAMIC_SLOTS);
        // The writer needs a section for each table, even if the sections are cut off afterwards.
        let section_names = reserve_sections(&mut out, &tables);

        write_headers(&mut out, tables_end);
        write_hash_tables(&mut out, &tables, &symbols);
        write_symbols(&mut out, &symbols, &names);
        if self.versions {
            write_versions(&mut out, &symbols, version_names);
        }
        out.pad_until(TEXT);
        out.write(&self.code());
        out.pad_until(DATA);
        out.write(&self.number.to_le_bytes());
        out.pad_until(DYNAMIC);
        write_dynamic(&mut out, &tables);
        write_sections(&mut out, &tables, section_names);
        if !self.section_headers {
            bytes.truncate((DATA + DATA_SIZE) as usize);
            zero_section_headers(&mut bytes);
        }
        bytes
    }

    /// In the order that a GNU hash table needs.
    fn symbols(&self) -> Vec<Symbol> {
        let symbol = |name, binding, kind, section, value| Symbol {
            name,
            info: elf::SymbolInfo::new(binding, kind),
            section,
            value,
            version: if section == elf::SHN_UNDEF { elf::VER_NDX_GLOBAL.into() } else { NEW_VERSION },
        };
        let function = |name, value| symbol(name, elf::STB_GLOBAL, elf::STT_FUNC, TEXT_SECTION, value);
        let old = |name| Symbol { version: OLD_VERSION, ..function(name, RETURNS_ZERO) };
        let mut symbols = vec![
            symbol("fixture_undefined", elf::STB_WEAK, elf::STT_FUNC, elf::SHN_UNDEF, 0),
            old(ATTACH),
            function(ATTACH, Self::ATTACH_ADDRESS),
            function(DETACH, Self::DETACH_ADDRESS),
            old(DETACH),
            old("fixture_retired"),
            symbol("fixture_data", elf::STB_GLOBAL, elf::STT_OBJECT, DATA_SECTION, DATA),
            symbol("fixture_ifunc", elf::STB_GLOBAL, elf::STT_GNU_IFUNC, TEXT_SECTION, IFUNC_RESOLVER),
            symbol("fixture_weak", elf::STB_WEAK, elf::STT_FUNC, TEXT_SECTION, RETURNS_ZERO),
            symbol("fixture_absolute", elf::STB_GLOBAL, elf::STT_FUNC, elf::SHN_ABS, RETURNS_ZERO),
        ];
        symbols.retain(|symbol| self.versions || symbol.version != OLD_VERSION);
        symbols[1..].sort_by_key(|symbol| elf::gnu_hash(symbol.name.as_bytes()) % BUCKETS);
        symbols
    }

    fn code(&self) -> Vec<u8> {
        const MOV_EAX: &[u8] = &[0xb8];
        const LEA_RAX_FROM_RIP: &[u8] = &[0x48, 0x8d, 0x05];
        const RET: u8 = 0xc3;
        const TRAP: u8 = 0xcc;
        let back_to_zero = RETURNS_ZERO as i32 - (IFUNC_RESOLVER + 7) as i32;
        let functions =
            [(MOV_EAX, 0), (MOV_EAX, self.number), (MOV_EAX, -self.number), (LEA_RAX_FROM_RIP, back_to_zero)];
        let slots = functions.map(|(opcode, operand)| {
            let mut slot = [opcode, &operand.to_le_bytes(), &[RET]].concat();
            slot.resize(SLOT as usize, TRAP);
            slot
        });
        slots.concat()
    }

    fn reserve_tables(&self, out: &mut Writer, symbols: usize) -> Tables {
        out.reserve_null_dynamic_symbol_index();
        for _ in 0..symbols {
            out.reserve_dynamic_symbol_index();
        }
        let (count, versions) = (symbols as u32 + 1, VERSION_NAMES.len());
        Tables {
            sysv_hash: (self.hash_tables != HashTables::Gnu).then(|| out.reserve_hash(BUCKETS, count)),
            gnu_hash: (self.hash_tables != HashTables::Sysv)
                .then(|| out.reserve_gnu_hash(1, BUCKETS, count - FIRST_DEFINED)),
            symbols: out.reserve_dynsym(),
            strings: out.reserve_dynstr().expect("a string table"),
            versions: self
                .versions
                .then(|| (out.reserve_gnu_versym(), out.reserve_gnu_verdef(versions as u16, versions))),
        }
    }
}

/// Gives the names of the text and data sections.
fn reserve_sections(out: &mut Writer, tables: &Tables) -> [StringId; 2] {
    out.reserve_null_section_index();
    let names = [".text", ".data"].map(|name| {
        out.reserve_section_index();
        out.add_section_name(name.as_bytes())
    });
    if tables.sysv_hash.is_some() {
        out.reserve_hash_section_index();
    }
    if tables.gnu_hash.is_some() {
        out.reserve_gnu_hash_section_index();
    }
    out.reserve_dynsym_section_index();
    out.reserve_dynstr_section_index();
    if tables.versions.is_some() {
        out.reserve_gnu_versym_section_index();
        out.reserve_gnu_verdef_section_index();
    }
    out.reserve_dynamic_section_index();
    out.reserve_shstrtab_section_index();
    out.reserve_shstrtab().expect("a string table");
    out.reserve_section_headers();
    names
}

fn write_headers(out: &mut Writer, tables_end: u64) {
    let header = FileHeader {
        os_abi: elf::ELFOSABI_GNU,
        abi_version: 0,
        e_type: elf::ET_DYN,
        e_machine: elf::EM_X86_64,
        e_entry: 0,
        e_flags: elf::FileFlags(0),
    };
    out.write_file_header(&header).expect("a header");
    out.write_align_program_headers();
    for (p_type, flags, at, size, p_align) in [
        (elf::PT_LOAD, elf::PF_R, 0, tables_end, PAGE),
        (elf::PT_LOAD, elf::PF_X, TEXT, TEXT_SIZE, PAGE),
        (elf::PT_LOAD, elf::PF_W, DATA, DATA_SIZE, PAGE),
        (elf::PT_DYNAMIC, elf::PF_W, DYNAMIC, DATA + DATA_SIZE - DYNAMIC, 8),
        (elf::PT_GNU_STACK, elf::PF_W, 0, 0, 16),
    ] {
        out.write_program_header(&ProgramHeader {
            p_type,
            p_flags: elf::PF_R | flags,
            p_offset: at,
            p_vaddr: at,
            p_paddr: at,
            p_filesz: size,
            p_memsz: size,
            p_align,
        });
    }
}

fn write_hash_tables(out: &mut Writer, tables: &Tables, symbols: &[Symbol]) {
    let count = symbols.len() as u32 + 1;
    let name = |index: u32| symbols[index as usize - 1].name.as_bytes();
    if tables.sysv_hash.is_some() {
        out.write_hash(BUCKETS, count, |index| (index > 0).then(|| elf::hash(name(index))));
    }
    if tables.gnu_hash.is_some() {
        let hash = |index| elf::gnu_hash(name(FIRST_DEFINED + index));
        out.write_gnu_hash(FIRST_DEFINED, 6, 1, BUCKETS, count - FIRST_DEFINED, hash);
    }
}

fn write_symbols(out: &mut Writer, symbols: &[Symbol], names: &[StringId]) {
    out.write_null_dynamic_symbol();
    for (symbol, &name) in symbols.iter().zip(names) {
        let in_section = matches!(symbol.section, TEXT_SECTION | DATA_SECTION);
        out.write_dynamic_symbol(&Sym {
            st_name: out.dynamic_string_offset(Some(name)),
            section: in_section.then_some(symbol.section.0.into()),
            st_info: symbol.info,
            st_other: elf::STV_DEFAULT.into(),
            st_shndx: symbol.section,
            st_value: symbol.value,
            st_size: if in_section { SLOT } else { 0 },
        });
    }
    out.write_dynstr();
}

fn write_versions(out: &mut Writer, symbols: &[Symbol], names: [StringId; 3]) {
    out.write_null_gnu_versym();
    for symbol in symbols {
        out.write_gnu_versym(symbol.version);
    }
    out.write_align_gnu_verdef();
    for ((name, text), index) in names.into_iter().zip(VERSION_NAMES).zip(1..) {
        let flags = if index == 1 { elf::VER_FLG_BASE } else { elf::VersionFlags(0) };
        out.write_gnu_verdef(&Verdef {
            version: elf::VER_DEF_CURRENT,
            flags,
            index: elf::VersionIndex(index),
            aux_count: 1,
            name: out.dynamic_string_offset(Some(name)),
            hash: elf::hash(text.as_bytes()),
        });
    }
}

fn write_dynamic(out: &mut Writer, tables: &Tables) {
    let mut entries = vec![
        (elf::DT_SYMTAB, tables.symbols),
        (elf::DT_SYMENT, size_of::<elf::Sym64<Endianness>>() as u64),
        (elf::DT_STRTAB, tables.strings),
        (elf::DT_STRSZ, out.dynstr_len() as u64),
    ];
    entries.extend(tables.sysv_hash.map(|at| (elf::DT_HASH, at)));
    entries.extend(tables.gnu_hash.map(|at| (elf::DT_GNU_HASH, at)));
    if let Some((versym, verdef)) = tables.versions {
        let count = VERSION_NAMES.len() as u64;
        entries.extend([(elf::DT_VERSYM, versym), (elf::DT_VERDEF, verdef), (elf::DT_VERDEFNUM, count)]);
    }
    entries.resize(DYNAMIC_SLOTS, (elf::DT_NULL, 0));
    for (tag, value) in entries {
        out.write_dynamic(tag, value).expect("a dynamic entry");
    }
}

fn write_sections(out: &mut Writer, tables: &Tables, [text, data]: [StringId; 2]) {
    out.write_shstrtab();
    out.write_null_section_header();
    for (name, flags, at, sh_size) in
        [(text, elf::SHF_EXECINSTR, TEXT, TEXT_SIZE), (data, elf::SHF_WRITE, DATA, DYNAMIC - DATA)]
    {
        out.write_section_header(&SectionHeader {
            sh_name: out.section_name_offset(Some(name)),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC | flags,
            sh_addr: at,
            sh_offset: at,
            sh_size,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 16,
            sh_entsize: 0,
        });
    }
    if let Some(at) = tables.sysv_hash {
        out.write_hash_section_header(at);
    }
    if let Some(at) = tables.gnu_hash {
        out.write_gnu_hash_section_header(at);
    }
    out.write_dynsym_section_header(tables.symbols, 1);
    out.write_dynstr_section_header(tables.strings);
    if let Some((versym, verdef)) = tables.versions {
        out.write_gnu_versym_section_header(versym);
        out.write_gnu_verdef_section_header(verdef);
    }
    out.write_dynamic_section_header(DYNAMIC);
    out.write_shstrtab_section_header();
}
