//! What a command that calls into jobs has to say: one stream of updates, and the results that it folds into.
//!
//! The fields of the results are a promise: `--json` prints them.

mod fold;
mod peers;
mod update;

use std::collections::HashMap;

use attach_lib::{Capture, ErrorKind, Identity, Preview, Problem};
use serde::Serialize;

use crate::exit::Exit;
use crate::report::Contents;

pub use peers::Peers;
pub use update::{Sink, Start, Update};

/// The version of every JSON result. Fields may be added without a change of it.
pub const SCHEMA_VERSION: u32 = 1;

/// What stdout gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    /// One JSON object at the end.
    Json,
    /// One JSON object for each [`Line`], and one for the result.
    Lines,
}

/// What `--json-lines` says of a run on one machine before its end.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Line<'a> {
    /// A window has begun.
    Attached { cycle: u64, host: &'a str, processes: Vec<&'a Identity> },
    /// A cycle has ended, with these results of its own.
    Window {
        cycle: u64,
        host: &'a str,
        #[serde(flatten)]
        results: &'a Results,
    },
    /// `--keep` has removed these captures.
    Removed { host: &'a str, directories: &'a [String] },
}

/// What became of all processes, in a run or in one window. Its size does not grow with the number of windows.
#[derive(Debug, Default, Serialize)]
pub struct Results {
    /// What was pointed at and could not be reached at all.
    pub errors: Vec<Problem>,
    /// Warnings that concern no one process.
    pub warnings: Vec<Problem>,
    /// One row for each process.
    pub processes: Vec<Row>,
    /// The processes that use ROCm, or may, and were not taken.
    pub left_out: Vec<LeftOut>,
    /// What became of the command after `--`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<Box<Ran>>,
    /// Whether a node that may have attached was not heard from again.
    #[serde(skip)]
    pub lost: bool,
    /// How many of each process's captures stay listed, unless all. Its totals count them all.
    #[serde(skip)]
    listed: Option<usize>,
    /// The index of the row of each host and pid.
    #[serde(skip)]
    rows: HashMap<(String, i32), usize>,
}

/// What became of the command after `--`.
#[derive(Debug, Default, Serialize)]
pub struct Ran {
    pub command: Vec<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it counts as failed.
    pub error: Option<Problem>,
}

/// All that a process has delivered in a run, whether or not it is still listed or kept.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub captures: u64,
    pub files: u64,
    pub bytes: u64,
}

/// A process that is no worker, such as an API server.
#[derive(Debug, PartialEq, Serialize)]
pub struct LeftOut {
    #[serde(flatten)]
    pub who: Identity,
    pub reason: Problem,
}

/// What became of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It passed the checks, and nothing more was asked.
    Checked,
    /// Its session is open.
    Attached,
    /// It is detached, and its files are complete.
    Done,
    /// It was not touched.
    Refused,
    /// Something failed in or after a call.
    Failed,
    /// A call had not returned when we let go.
    Unknown,
}

impl From<ErrorKind> for Outcome {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Refused => Self::Refused,
            ErrorKind::Unknown => Self::Unknown,
            _ => Self::Failed,
        }
    }
}

/// One process's part of the results.
#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub who: Identity,
    pub outcome: Outcome,
    /// Its latest failure, whatever has followed.
    pub error: Option<Problem>,
    pub warnings: Vec<Problem>,
    pub notes: Vec<String>,
    pub captures: Vec<Counted>,
    pub totals: Totals,
    /// What an attach would do, after `--dry-run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Preview>,
    /// Whether the tool wrote nothing in its latest capture.
    #[serde(skip)]
    pub wrote_nothing: bool,
}

/// A capture, and what its traces hold if they are in rocpd or CSV.
#[derive(Debug, Serialize)]
pub struct Counted {
    #[serde(flatten)]
    pub capture: Capture,
    pub contents: Option<Contents>,
}

impl Results {
    /// Whether nothing that was selected has been missed or has failed.
    pub fn is_whole(&self) -> bool {
        self.errors.is_empty() && self.processes.iter().all(|row| row.error.is_none())
    }

    /// The exit code that sums it up.
    pub fn exit(&self) -> Exit {
        let any = |outcome| self.processes.iter().any(|row| row.outcome == outcome);
        let succeeded = self.processes.iter().filter(|row| row.error.is_none()).count();
        if succeeded > 0 {
            if !self.is_whole() {
                return Exit::Partial;
            }
            let has_failed = self.ran.as_ref().is_some_and(|ran| ran.error.is_some());
            return if has_failed { Exit::Failed } else { Exit::Done };
        }
        if any(Outcome::Unknown) || self.lost {
            Exit::Unknown
        } else if any(Outcome::Failed) {
            Exit::Failed
        } else {
            Exit::Refused
        }
    }
}

/// Any command's JSON result: its own fields after those that all share.
#[derive(Serialize)]
pub struct Envelope<'a, T> {
    schema_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'a str>,
    command: &'a str,
    exit_code: u8,
    #[serde(flatten)]
    body: T,
}

impl<'a, T> Envelope<'a, T> {
    pub fn new(command: &'a str, exit: Exit, body: T) -> Self {
        Self { schema_version: SCHEMA_VERSION, event: None, command, exit_code: exit as u8, body }
    }

    /// The same as the last line of `--json-lines`.
    pub fn into_event(self) -> Self {
        Self { event: Some("result"), ..self }
    }
}

/// A line of `--json-lines` before the last.
#[derive(Serialize)]
pub struct Versioned<'a> {
    pub schema_version: u32,
    #[serde(flatten)]
    pub line: Line<'a>,
}
