//! From a process, a library and a symbol to a checked address, and whether a further library
//! would load there. Nothing here traces.

mod bias;
mod library;
mod loader;
mod loader_cache;
mod runtime;
mod search_path;

#[cfg(any(test, feature = "fuzzing"))]
pub use bias::Mismatch;
pub use bias::{Candidate, candidates, unique};
pub use library::{Layout, Library, ResolveError, copies_of};
pub use loader::{LoadError, Loader, Opened};
pub use loader_cache::LoaderCache;
pub use runtime::Libc;
pub use search_path::Via;
