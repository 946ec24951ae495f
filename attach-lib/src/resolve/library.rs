//! A library as it is loaded in a process, read from that process's memory.
//!
//! Memory needs no second copy of the file, and stays right when the file is deleted or replaced.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::{Candidate, candidates, unique};
use crate::elf::{Buffered, ElfError, Headers, Image, Source};
use crate::process::{MappedFile, Mapping, Maps, Object, Process, ProcessError, View};

/// Why a library or a symbol in it could not be pinned down.
#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    /// The process could not be read.
    #[error(transparent)]
    Process(#[from] ProcessError),
    /// The loaded image is not a usable ELF object.
    #[error(transparent)]
    Elf(#[from] ElfError),
    /// No bias, or more than one, fits the mappings.
    #[error("{}", if .0.iter().all(|c| c.mismatch.is_some()) { "no load bias fits its mappings" } else { "several load biases fit its mappings" })]
    Bias(Vec<Candidate>),
    /// The library does not export the symbol.
    #[error("it does not export {0}")]
    Undefined(String),
    /// The symbol is data or an indirect function, or lies outside the library's code.
    #[error("its {0} is not a plain function")]
    NotAFunction(String),
}

/// A process's memory, by address.
pub struct Loaded(Arc<Process>);

impl Source for Loaded {
    fn read_at(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.0.read_memory(address, buffer).is_ok()
    }
}

/// A file's bytes, by offset, as far as a process has them mapped.
struct ThroughMappings<'a>(&'a Process, &'a [Mapping]);

impl Source for ThroughMappings<'_> {
    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> bool {
        while !buffer.is_empty() {
            // A writable mapping may have been written to, so it comes last.
            let by_trust = [false, true]
                .into_iter()
                .flat_map(|writable| self.1.iter().filter(move |m| m.readable && m.writable == writable));
            let addresses =
                by_trust.filter_map(|m| Some((m.start.checked_add(offset.checked_sub(m.offset)?)?, m.end)));
            let mut lengths =
                addresses.filter(|(address, end)| address < end).take(64).map(|(address, end)| {
                    let length = (end - address).min(buffer.len() as u64) as usize;
                    self.0.read_some_memory(address, &mut buffer[..length]).unwrap_or(0)
                });
            let Some(length) = lengths.find(|length| *length > 0) else { return false };
            offset = offset.saturating_add(length as u64);
            buffer = &mut buffer[length..];
        }
        true
    }
}

/// How an object's segments meet its file's mappings.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The object's headers.
    pub headers: Headers,
    /// The mappings that were considered.
    pub mappings: Vec<Mapping>,
    /// Every bias that they propose.
    pub candidates: Vec<Candidate>,
}

impl Layout {
    /// The layout over every mapping of the object's file.
    pub fn whole(maps: &Maps, object: &Object) -> Result<Self, ResolveError> {
        Self::over(maps.process(), maps.all_of(object)?)
    }

    /// The layout over the mappings around the object's code, or over all if those settle nothing.
    fn sufficient(maps: &Maps, object: &Object) -> Result<Self, ResolveError> {
        match Self::over(maps.process(), maps.around(object)?) {
            Ok(layout) if layout.candidates.iter().any(|candidate| candidate.mismatch.is_none()) => {
                Ok(layout)
            }
            _ => Self::whole(maps, object),
        }
    }

    fn over(process: &Process, mappings: Vec<Mapping>) -> Result<Self, ResolveError> {
        match Headers::read(&ThroughMappings(process, &mappings)) {
            Ok(headers) => Ok(Self { candidates: candidates(&headers, &mappings), headers, mappings }),
            Err(error) => {
                // A process that may not be read looks like one that has no header.
                process.read_some_memory(mappings.first().map_or(0, |mapping| mapping.start), &mut [0])?;
                Err(error.into())
            }
        }
    }
}

/// A loaded object whose bias is known.
pub struct Library {
    /// Its file.
    pub file: Arc<MappedFile>,
    /// What was added to its addresses when it was loaded.
    pub bias: i64,
    /// Its dynamic tables.
    pub image: Image<Buffered<Loaded>>,
}

impl Library {
    /// Reads an object that is loaded once.
    pub fn of(maps: &Maps, object: &Object) -> Result<Self, ResolveError> {
        Self::from_layout(maps, object, Layout::sufficient(maps, object)?)
    }

    /// Reads the one load of an object that holds `address`, even if its file is loaded twice.
    pub fn holding(maps: &Maps, object: &Object, address: u64) -> Result<Self, ResolveError> {
        let mut layout = Layout::sufficient(maps, object)?;
        let unbiased = |bias: i64| address.checked_add_signed(bias.checked_neg()?);
        layout.candidates.retain(|candidate| {
            unbiased(candidate.bias).and_then(|own| layout.headers.segment_at(own)).is_some()
        });
        Self::from_layout(maps, object, layout)
    }

    /// Reads the lowest load of an object, for what all of its loads have in common.
    fn any_load(maps: &Maps, object: &Object) -> Result<Self, ResolveError> {
        let mut layout = Layout::sufficient(maps, object)?;
        layout.candidates.retain(|candidate| candidate.mismatch.is_none());
        layout.candidates.truncate(1);
        Self::from_layout(maps, object, layout)
    }

    fn from_layout(maps: &Maps, object: &Object, layout: Layout) -> Result<Self, ResolveError> {
        let bias = unique(&layout.candidates).ok_or(ResolveError::Bias(layout.candidates))?;
        let image = Image::from_memory(Buffered::new(Loaded(maps.process().clone())), layout.headers, bias)?;
        Ok(Self { file: object.file.clone(), bias, image })
    }

    /// The address of an exported function: what `dlsym` gives in the process.
    pub fn function(&self, name: &str) -> Result<u64, ResolveError> {
        let symbol = self.image.symbol(name)?.ok_or_else(|| ResolveError::Undefined(name.into()))?;
        // The bias search has put every executable segment inside executable mappings.
        let is_code =
            self.image.headers().segment_at(symbol.address).is_some_and(|segment| segment.executable);
        match symbol.address.checked_add_signed(self.bias) {
            Some(address) if symbol.function && is_code => Ok(address),
            _ => Err(ResolveError::NotAFunction(name.into())),
        }
    }

    /// The address to which the loader bound this library's own reference to `name`, if it has one.
    pub fn binding(&self, name: &str) -> Result<Option<u64>, ResolveError> {
        let Some(slot) = self.image.slot(name)? else { return Ok(None) };
        self.word_at(slot)
    }

    /// What a slot for the undefined function `name` holds. Until its first call, that may be a stub
    /// in this library.
    pub fn imported(&self, name: &str) -> Result<Option<u64>, ResolveError> {
        let imports = self.image.references()?.imports;
        let Some(import) = imports.iter().find(|import| import.name == name) else { return Ok(None) };
        self.word_at(import.slot)
    }

    /// What an exported variable of one word holds, unless that is 0.
    pub fn variable(&self, name: &str) -> Result<Option<u64>, ResolveError> {
        self.image.symbol(name)?.map_or(Ok(None), |symbol| self.word_at(symbol.address))
    }

    fn word_at(&self, slot: u64) -> Result<Option<u64>, ResolveError> {
        let mut word = [0; 8];
        self.image.read(slot, &mut word, "global offset table")?;
        Ok(Some(u64::from_le_bytes(word)).filter(|address| *address != 0))
    }
}

/// The loaded objects that `name` means.
///
/// A name with a slash is a whole path, in any spelling that works for us or for the process. Any
/// other is the start of a file name, up to a dot; failing that, of a `DT_SONAME`, which finds a
/// library whose file has been renamed.
pub fn copies_of<'a>(maps: &'a Maps, name: &OsStr) -> Vec<&'a Object> {
    let such_that = |test: &dyn Fn(&Object) -> bool| {
        maps.objects().iter().filter(|object| test(object)).collect::<Vec<_>>()
    };
    let is_path = name.as_bytes().contains(&b'/');
    let plain = such_that(&|object| {
        if is_path { object.file.path == Path::new(name) } else { object.file.is_called(name) }
    });
    if !plain.is_empty() {
        return plain;
    }
    if !is_path {
        let soname = |object: &Object| Library::any_load(maps, object).ok()?.image.soname().ok()?;
        return such_that(&|object| {
            soname(object).is_some_and(|soname| MappedFile::name_matches(&soname, name))
        });
    }
    let view = View::of(maps.process()).ok();
    let theirs =
        view.as_ref().map(|view| (view, view.find(name).map_or_else(|_| name.into(), |entry| entry.path)));
    let ours = std::fs::canonicalize(name).ok();
    such_that(&|object| {
        ours.as_ref() == Some(&object.file.path)
            || theirs
                .as_ref()
                .is_some_and(|(view, path)| view.inside(&object.file.path).as_ref() == Some(path))
    })
}
