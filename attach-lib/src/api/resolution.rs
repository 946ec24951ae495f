//! The addresses of functions in a process, which is only read and never traced.

use std::path::Path;

use serde::Serialize;

use crate::discover::maps_of;
use crate::problem::Problem;
use crate::rocm::{choose_register, explain, load, names};
use crate::session::Error;
use crate::text::for_json;

/// The address of a function in a running process, which is only read and never traced.
///
/// `library` is the path of a loaded library, its file name, or the start of that up to a dot.
///
/// ```
/// let address = attach_lib::resolve(std::process::id(), "libc.so", "getpid")?;
/// assert_ne!(address, 0);
/// # Ok::<(), attach_lib::Error>(())
/// ```
pub fn resolve(pid: u32, library: impl AsRef<Path>, function: &str) -> Result<u64, Error> {
    let maps = maps_of(pid)?;
    let object = choose_register(&maps, Some(library.as_ref()))?;
    let address = load(&maps, object)?.function(function);
    Ok(address.map_err(|error| explain(maps.process(), &object.file.path, error))?)
}

/// Several look-ups in one library, as far as they got, as text for a person. Numbers are
/// hexadecimal strings, because many readers of JSON round those above 2^53.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Resolution {
    /// The process.
    pub pid: u32,
    /// The library's path.
    pub library: Option<String>,
    /// What was added to its addresses when it was loaded.
    pub bias: Option<String>,
    /// The functions that were found.
    pub symbols: Vec<Symbol>,
    /// Why the library or a function was not.
    pub errors: Vec<Problem>,
    /// How the bias was found, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

/// A function that was found.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Symbol {
    /// Its name.
    pub name: String,
    /// Its address.
    pub address: String,
}

/// How a library lies in memory, a line for each item.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Layout {
    /// The segments of its file.
    pub segments: Vec<String>,
    /// The mappings of that file.
    pub mappings: Vec<String>,
    /// Each bias that those propose, and whether it fits.
    pub candidates: Vec<String>,
}

impl Resolution {
    /// Looks up `functions` in `library`: by default, attach and detach in ROCm's register library.
    pub fn of(pid: u32, library: Option<&Path>, functions: &[String], with_layout: bool) -> Self {
        let mut this = Self { pid, ..Self::default() };
        let defaults = [names::ATTACH, names::DETACH].map(String::from);
        let functions = if functions.is_empty() { &defaults } else { functions };
        if let Err(problem) = this.fill(library, functions, with_layout) {
            this.errors.push(problem);
        }
        this
    }

    fn fill(
        &mut self,
        library: Option<&Path>,
        functions: &[String],
        with_layout: bool,
    ) -> Result<(), Problem> {
        let maps = maps_of(self.pid)?;
        let object = choose_register(&maps, library)?;
        self.library = Some(for_json(&object.file.path));
        if with_layout {
            self.layout = crate::resolve::Layout::whole(&maps, object).ok().as_ref().map(lines);
        }
        let library = load(&maps, object)?;
        let sign = if library.bias < 0 { "-" } else { "" };
        self.bias = Some(format!("{sign}{:#x}", library.bias.unsigned_abs()));
        for name in functions {
            match library.function(name) {
                Ok(address) => {
                    self.symbols.push(Symbol { name: name.clone(), address: format!("{address:#x}") })
                }
                Err(error) => self.errors.push(explain(maps.process(), &object.file.path, error)),
            }
        }
        Ok(())
    }
}

fn lines(layout: &crate::resolve::Layout) -> Layout {
    let segments = layout.headers.segments.iter().enumerate().map(|(n, segment)| {
        let write = if segment.writable { 'w' } else { '-' };
        let execute = if segment.executable { 'x' } else { '-' };
        format!(
            "{n}: address {:#x} r{write}{execute} offset {:#x} size {:#x}",
            segment.address, segment.offset, segment.size
        )
    });
    Layout {
        segments: segments.collect(),
        mappings: layout.mappings.iter().map(ToString::to_string).collect(),
        candidates: layout.candidates.iter().map(ToString::to_string).collect(),
    }
}
