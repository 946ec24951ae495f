//! Hardware counters: what a GPU has, and which of them fit one pass.
//!
//! The tool takes any set at the attach. One that exceeds a pass aborts the job at its next kernel, and a
//! name that is not defined collects nothing for the job's life.

mod catalog;
mod check;
mod limits;
mod packing;
mod source;

pub use catalog::Catalog;
pub(super) use check::fit;
#[cfg(feature = "fuzzing")]
pub use source::Definitions;
pub use source::Sources;
