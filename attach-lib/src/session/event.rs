//! What a group tells its caller.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::error::Error;
use crate::delivery::Capture;
use crate::problem::{Diagnostics, Problem, Spelling};
use crate::text::for_json;

/// Something that a step has to say, about one process or about the selection.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
        #[serde(serialize_with = "as_text")]
        directory: Option<PathBuf>,
    },
    /// Its files have been handed over. They are complete if `Detached` follows.
    Delivered(Capture),
    /// Its session has ended well.
    Detached,
    /// It has dropped out. Without a process: something that was selected holds none.
    Failed(Error),
}

fn as_text<S: serde::Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(for_json).serialize(to)
}

impl Event {
    /// The event in one front end's words, as it must be to be serialised.
    #[must_use]
    pub fn worded(self, spelling: Spelling) -> Self {
        match self {
            Self::Warning(problem) => Self::Warning(problem.worded(spelling)),
            Self::LeftOut(problem) => Self::LeftOut(problem.worded(spelling)),
            Self::Failed(error) => Self::Failed(error.in_words(spelling)),
            event => event,
        }
    }
}

pub fn events_of(diagnostics: Diagnostics) -> impl Iterator<Item = Event> {
    diagnostics.notes.into_iter().map(Event::Note).chain(diagnostics.warnings.into_iter().map(Event::Warning))
}
