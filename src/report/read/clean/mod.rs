//! Removes the job's environment and arguments from a file of the tool's, in place.
//!
//! A kill leaves the file readable, and a second run finishes the work.

pub mod database;
pub mod json;
pub mod perfetto;
