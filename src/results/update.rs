//! The stream of updates from a run on one machine, and where it goes.

use std::time::SystemTime;

use attach_lib::internal::WindowPlan;
use attach_lib::{Error, Event, Identity, Preview, Problem};
use serde::{Deserialize, Serialize};

use crate::report::Contents;

/// Something that has happened on one machine. Its problems are in the words of the front end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    /// What the engine says of a process, or of the selection.
    Event(Option<Identity>, Event),
    /// What an attach would do in a process.
    Planned(Identity, Preview),
    /// What the traces in a capture's directory hold.
    Counted(Identity, String, Contents),
    /// The window of this cycle is open.
    WindowBegan(u64),
    /// This cycle is over.
    WindowEnded(u64),
    /// `--keep` has removed these captures.
    Removed(Vec<String>),
}

impl Update {
    /// A warning that concerns no one process.
    pub fn warning(problem: Problem) -> Self {
        Self::Event(None, Event::Warning(problem))
    }

    /// Something that could not be reached at all.
    pub fn error(problem: Problem) -> Self {
        Self::Event(None, Event::Failed(problem.into()))
    }

    /// A failure of a process that has been touched.
    pub fn failure(process: &Identity, problem: Problem) -> Self {
        Self::Event(Some(process.clone()), Event::Failed(Error::failed(problem, "")))
    }
}

/// When every machine attaches, and what their first window is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub time: SystemTime,
    pub window: WindowPlan,
}

/// Where the updates go: to the terminal, or from a node or a pod to the leading rocattach.
pub trait Sink {
    /// Takes the updates of one step. While a window is open, it does not wait for whoever reads them.
    fn send(&mut self, updates: Vec<Update>);

    /// Takes the word that the checks are done, and that the next window here would have this number.
    /// Gives the start, if there is one to wait for.
    fn ready(&mut self, has_work: bool, next_window: u32) -> Option<Start>;
}
