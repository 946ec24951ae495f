//! Gets a capture's files from wherever the job can write them to the directory that the user named.
//!
//! Each capture has a directory of its own there, created before the attach. Until its files are
//! complete it holds a claim: an empty file named after the attach's token. A later `stop` learns
//! the directory's path from the job, which may lie, so `trust` decides what of that to believe.

mod capture;
mod claim;
mod destination;
mod leftover;
mod output;
mod owner;
mod pending;
mod staging;
mod transfer;
mod tree;
mod trust;

pub use capture::{Capture, CapturedFile};
pub use destination::Destination;
pub use leftover::{Leftover, deliver_leftover};
pub use output::{Output, Route};
pub use pending::Pending;
