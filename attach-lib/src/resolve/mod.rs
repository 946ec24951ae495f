//! From a process, a library and a symbol to a checked address, and whether a further library
//! would load there. Nothing here traces.

mod bias;
mod library;
mod loader;
mod loader_cache;
mod runtime;
mod search_path;

pub use bias::{Candidate, Mismatch, candidates, unique};
pub use library::{Layout, Library, ResolveError, copies_of};
pub use loader::{LoadError, Loader, Opened};
pub use loader_cache::LoaderCache;
pub use runtime::Libc;
pub use search_path::Via;
