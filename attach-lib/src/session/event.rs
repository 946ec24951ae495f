//! What a group tells its caller.

use std::path::PathBuf;
use std::time::SystemTime;

use super::error::Error;
use crate::delivery::Capture;
use crate::problem::{Diagnostics, Problem};

/// Something that a step has to say, about one process or about the selection.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something may go wrong.
    Warning(Problem),
    /// A choice was made on the caller's behalf.
    Note(String),
    /// The process uses ROCm and is not taken, for this reason.
    LeftOut(Problem),
    /// The process has passed the checks.
    Checked,
    /// Its session is open.
    #[non_exhaustive]
    Attached {
        /// When the attach returned.
        at: SystemTime,
        /// Where the results will be, unless they stay where the job writes them.
        directory: Option<PathBuf>,
    },
    /// Its files have been handed over. They are complete if `Detached` follows.
    Delivered(Capture),
    /// Its session has ended well.
    Detached,
    /// It has dropped out. Without a process: something that was selected holds none.
    Failed(Error),
}

pub fn events_of(diagnostics: Diagnostics) -> impl Iterator<Item = Event> {
    diagnostics.notes.into_iter().map(Event::Note).chain(diagnostics.warnings.into_iter().map(Event::Warning))
}
