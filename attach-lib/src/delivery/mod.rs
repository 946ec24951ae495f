//! Gets a capture's files from wherever the job can write them to the directory that the user named.
//!
//! Each capture has a directory of its own there, made before the attach, with a `claim` in it until
//! its files are complete. The job writes into a `working` directory whose name is never used again,
//! and `transfer` takes the files from the one to the other. A later `stop` learns both paths from the
//! job, which may lie, so `trust` decides what of that to believe. `docs/results.md` has the whole.

mod buffers;
mod capture;
mod claim;
mod copy;
mod destination;
mod in_place;
mod inbox;
mod label;
mod landing;
mod leftover;
mod names;
mod output;
mod outside;
mod owner;
mod pending;
mod places;
mod receipt;
mod room;
mod stranded;
mod temporary;
mod transfer;
mod tree;
mod trust;
mod verify;
mod watch;
mod window;
mod working;
mod writer;

pub use capture::{Capture, CapturedFile};
pub use destination::Destination;
pub use inbox::{Arrival, Inbox};
pub use landing::{Delivered, Ending};
pub use leftover::{Leftover, deliver_leftover};
pub use output::{Output, Route};
pub use pending::Pending;
pub use room::{limit_room, size};
pub use stranded::Stranded;
pub use watch::{Overrun, Usage, overruns};
pub use window::{Window, Windows};

/// The check of a delivered file, for its fuzz target.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use super::verify::{Circumstances, flaw};
}
