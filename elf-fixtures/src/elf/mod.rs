//! Material for testing a symbol resolver.
//!
//! - [`Variant`] lists small libraries in the shapes that real tools give them.
//! - [`Loader`] is a process that loads and maps them, and whose `dlsym` is the truth.
//! - [`Environ`] is a process that changes its environment, and whose `getenv` is the truth.
//! - [`Capture`] is a real load, kept as text.
//! - [`Model`] is a loader as a pure function.

mod captures;
mod edits;
mod environ;
mod layout;
mod loader;
mod model;
mod variants;
mod written;

pub use captures::Capture;
pub use edits::{flip_build_id, zero_section_headers};
pub use environ::Environ;
pub use layout::{Layout, Mapping, Permissions, Segment, maps_text};
pub use loader::{Address, Loaded, Loader, mappings_of};
pub use model::{Holes, Model, merge};
pub use variants::Variant;
pub use written::{HashTables, Written};

/// The function that returns a library's number.
pub const ATTACH: &str = "rocprofiler_register_attach";

/// The function that returns minus a library's number.
pub const DETACH: &str = "rocprofiler_register_detach";
