//! An object addressed as the loader addresses it, and its dynamic table.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use goblin::elf64::dynamic::{self as tag, Dyn, SIZEOF_DYN};

use super::{ElfError, Headers, Source, decode};

/// Real tables have a few dozen entries, and one more for each dependency.
const MOST_DYNAMIC_ENTRIES: u64 = 4096;
/// Spack's search paths reach tens of kilobytes.
const LONGEST_STRING: u64 = 256 << 10;
/// The longest name of a library or a version.
pub(super) const LONGEST_NAME: u64 = 4096;

/// A dynamically linked object, on disk or loaded.
pub struct Image<S> {
    source: S,
    headers: Headers,
    /// The load bias if the source is memory, nothing if it is the file.
    bias: Option<i64>,
    table: Vec<Dyn>,
}

/// What an object asks of the loader.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The libraries that it depends on.
    pub libraries: Vec<OsString>,
    /// Its `DT_RPATH`, unless a `DT_RUNPATH` overrides that.
    pub rpath: Option<OsString>,
    /// Its `DT_RUNPATH`.
    pub runpath: Option<OsString>,
    /// Whether it forbids the loader's default directories.
    pub no_defaults: bool,
}

impl<S: Source> Image<S> {
    /// Reads an object from its file's bytes.
    pub fn from_file(file: S) -> Result<Self, ElfError> {
        let headers = Headers::read(&file)?;
        Self { source: file, headers, bias: None, table: Vec::new() }.with_table()
    }

    /// Reads an object from the memory into which it was loaded at `bias`.
    pub fn from_memory(memory: S, headers: Headers, bias: i64) -> Result<Self, ElfError> {
        Self { source: memory, headers, bias: Some(bias), table: Vec::new() }.with_table()
    }

    fn with_table(mut self) -> Result<Self, ElfError> {
        const TABLE: &str = "dynamic table";
        let span = self.headers.dynamic.clone().ok_or(ElfError::Damaged(TABLE))?;
        let count = span.end.saturating_sub(span.start) / SIZEOF_DYN as u64;
        if count > MOST_DYNAMIC_ENTRIES {
            return Err(ElfError::TooMany { what: "dynamic entries", limit: MOST_DYNAMIC_ENTRIES });
        }
        let mut bytes = vec![0; count as usize * SIZEOF_DYN];
        self.read(span.start, &mut bytes, TABLE)?;
        for bytes in bytes.chunks_exact(SIZEOF_DYN) {
            match decode(bytes, TABLE)? {
                Dyn { d_tag: tag::DT_NULL, .. } => break,
                entry => self.table.push(entry),
            }
        }
        Ok(self)
    }

    /// The object's headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// The object's `DT_SONAME`.
    pub fn soname(&self) -> Result<Option<OsString>, ElfError> {
        self.value(tag::DT_SONAME).map(|offset| self.string(offset, LONGEST_NAME)).transpose()
    }

    /// Whether `dlopen` takes it: a shared object that is neither a program nor marked against it.
    pub fn can_be_opened(&self) -> bool {
        self.headers.shared
            && self.value(tag::DT_FLAGS_1).unwrap_or(0) & (tag::DF_1_PIE | tag::DF_1_NOOPEN) == 0
    }

    /// The object's dependencies and search paths.
    pub fn needs(&self) -> Result<Needs, ElfError> {
        let path = |tag| self.value(tag).map(|offset| self.string(offset, LONGEST_STRING)).transpose();
        let needed = self.table.iter().filter(|entry| entry.d_tag == tag::DT_NEEDED);
        let runpath = path(tag::DT_RUNPATH)?;
        Ok(Needs {
            libraries: needed
                .map(|entry| self.string(entry.d_val, LONGEST_NAME))
                .collect::<Result<_, _>>()?,
            rpath: if runpath.is_some() { None } else { path(tag::DT_RPATH)? },
            runpath,
            no_defaults: self.value(tag::DT_FLAGS_1).unwrap_or(0) & tag::DF_1_NODEFLIB != 0,
        })
    }

    /// The value of a dynamic entry. As for the loader, the last one counts.
    pub(super) fn value(&self, tag: u64) -> Option<u64> {
        self.table.iter().rfind(|entry| entry.d_tag == tag).map(|entry| entry.d_val)
    }

    /// The unbiased address in a dynamic entry.
    ///
    /// glibc adds the bias to some entries in place and musl to none, so both readings are tried,
    /// and exactly one must point into the object.
    pub(super) fn pointer(&self, tag: u64, part: &'static str) -> Result<Option<u64>, ElfError> {
        let Some(value) = self.value(tag) else { return Ok(None) };
        let inside = |address: &u64| self.headers.segment_at(*address).is_some();
        let relocated = self
            .bias
            .filter(|bias| *bias != 0)
            .and_then(|bias| value.checked_add_signed(bias.checked_neg()?));
        match (Some(value).filter(inside), relocated.filter(inside)) {
            (Some(address), None) | (None, Some(address)) => Ok(Some(address)),
            _ => Err(ElfError::Damaged(part)),
        }
    }

    /// Like [`Self::pointer`], for an entry that must be there.
    pub(super) fn required(&self, tag: u64, part: &'static str) -> Result<u64, ElfError> {
        self.pointer(tag, part)?.ok_or(ElfError::Damaged(part))
    }

    /// Reads at an unbiased address as much of `buffer` as its segment holds, and says how much.
    pub fn read_some(&self, address: u64, buffer: &mut [u8], part: &'static str) -> Result<usize, ElfError> {
        let segment = self.headers.segment_at(address).ok_or(ElfError::Unreadable(part))?;
        let length = (segment.addresses().end - address).min(buffer.len() as u64) as usize;
        let position = match self.bias {
            Some(bias) => address.checked_add_signed(bias),
            None => segment.offset.checked_add(address - segment.address),
        };
        match position {
            Some(position) if self.source.read_at(position, &mut buffer[..length]) => Ok(length),
            _ => Err(ElfError::Unreadable(part)),
        }
    }

    /// Fills `buffer` from an unbiased address.
    pub fn read(&self, address: u64, buffer: &mut [u8], part: &'static str) -> Result<(), ElfError> {
        if self.read_some(address, buffer, part)? == buffer.len() {
            Ok(())
        } else {
            Err(ElfError::Unreadable(part))
        }
    }

    /// Reads entry `index` of an array of `N`-byte entries that starts at `base`.
    pub(super) fn entry<const N: usize>(
        &self,
        base: u64,
        index: u64,
        part: &'static str,
    ) -> Result<[u8; N], ElfError> {
        let address = index.checked_mul(N as u64).and_then(|offset| base.checked_add(offset));
        let mut bytes = [0; N];
        self.read(address.ok_or(ElfError::Damaged(part))?, &mut bytes, part)?;
        Ok(bytes)
    }

    /// The address of a string in the dynamic string table.
    pub(super) fn string_address(&self, offset: u64) -> Result<u64, ElfError> {
        const TABLE: &str = "string table";
        self.required(tag::DT_STRTAB, TABLE)?.checked_add(offset).ok_or(ElfError::Damaged(TABLE))
    }

    /// A string of the dynamic string table, of at most `longest` bytes.
    pub(super) fn string(&self, offset: u64, longest: u64) -> Result<OsString, ElfError> {
        let start = self.string_address(offset)?;
        let mut text = Vec::new();
        let mut piece = [0; 256];
        while text.len() as u64 <= longest {
            let length =
                self.read_some(start.saturating_add(text.len() as u64), &mut piece, "string table")?;
            let end = memchr::memchr(0, &piece[..length]);
            text.extend_from_slice(&piece[..end.unwrap_or(length)]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(ElfError::TooMany { what: "bytes in one string", limit: longest })
    }
}
