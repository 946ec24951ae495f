//! From a process, a library and a symbol to a checked address, and whether a further library
//! would load there. Nothing here traces.

mod bias;
mod binding;
mod facts;
mod host;
mod library;
mod load_error;
mod loader;
mod loader_cache;
mod room;
mod runtime;
mod search_path;

#[cfg(any(test, feature = "fuzzing"))]
pub use bias::Mismatch;
pub use bias::{Candidate, candidates, unique};
pub use library::{Layout, Library, ResolveError, copies_of};
pub use load_error::LoadError;
pub use loader::{Added, Loader, Opened, preloads};
pub use loader_cache::LoaderCache;
pub use room::check_room;
pub use runtime::Libc;
pub use search_path::{Via, start_environment};
