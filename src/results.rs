//! The result of a command that calls into jobs, as `--json` prints it. Its fields are a promise.

use std::collections::BTreeMap;
use std::time::SystemTime;

use attach_lib::discover::{Identity, host_name};
use attach_lib::problem::Problem;
use attach_lib::session::{Capture, ErrorKind};
use attach_lib::text::unicode;
use serde::{Deserialize, Serialize};

use crate::exit::Exit;

/// The version of every JSON result. Fields may be added without a change of it.
pub const SCHEMA_VERSION: u32 = 1;

/// What became of all processes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Results {
    /// What was pointed at and could not be reached at all.
    pub errors: Vec<Problem>,
    /// Warnings that concern no one process.
    pub warnings: Vec<Problem>,
    /// One row for each process.
    pub processes: Vec<Row>,
    /// Whether a node that may have attached was not heard from again.
    #[serde(skip)]
    pub lost: bool,
}

/// Who a process is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Who {
    pub host: String,
    pub pid: i32,
    pub inner_pid: i32,
    pub container: Option<String>,
    pub container_id: Option<String>,
    pub rank: Option<u32>,
}

impl From<&Identity> for Who {
    fn from(identity: &Identity) -> Self {
        Self {
            host: host_name(),
            pid: identity.pid.as_raw(),
            inner_pid: identity.inner_pid.as_raw(),
            container: identity.container.as_ref().map(ToString::to_string),
            container_id: identity.container.as_ref().map(|container| container.id.clone()),
            rank: identity.rank,
        }
    }
}

/// What became of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// One process's part of the report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub who: Who,
    pub outcome: Outcome,
    pub error: Option<Problem>,
    pub warnings: Vec<Problem>,
    pub notes: Vec<String>,
    pub captures: Vec<CaptureRow>,
    /// What an attach would do, after `--dry-run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanRow>,
}

/// What an attach would do.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlanRow {
    pub thread: Option<i32>,
    pub thread_name: Option<String>,
    pub tool: String,
    pub variables: BTreeMap<String, String>,
}

/// One attach and detach.
#[derive(Debug, Serialize, Deserialize)]
pub struct CaptureRow {
    pub directory: Option<String>,
    pub attached_at: Option<String>,
    pub detached_at: Option<String>,
    pub files: Vec<FileRow>,
}

/// One file of a capture.
#[derive(Debug, Serialize, Deserialize)]
pub struct FileRow {
    pub path: String,
    pub bytes: u64,
}

/// A time as JSON has it.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

impl From<Capture> for CaptureRow {
    fn from(capture: Capture) -> Self {
        Self {
            directory: (!capture.files.is_empty()).then(|| unicode(&capture.directory)),
            attached_at: capture.attached.map(timestamp),
            detached_at: capture.detached.map(timestamp),
            files: capture
                .files
                .iter()
                .map(|file| FileRow { path: unicode(&file.path), bytes: file.bytes })
                .collect(),
        }
    }
}

impl Results {
    /// A report of one problem that kept us from every process.
    pub fn of_error(problem: Problem) -> Self {
        Self { errors: vec![problem], ..Self::default() }
    }

    /// The exit code that sums it up.
    pub fn exit(&self) -> Exit {
        let any = |outcome| self.processes.iter().any(|row| row.outcome == outcome);
        let succeeded = self.processes.iter().filter(|row| row.error.is_none()).count();
        match succeeded {
            0 if any(Outcome::Unknown) || self.lost => Exit::Unknown,
            0 if any(Outcome::Failed) => Exit::Failed,
            0 => Exit::Refused,
            _ if succeeded == self.processes.len() && self.errors.is_empty() => Exit::Done,
            _ => Exit::Partial,
        }
    }
}

/// Any command's JSON result: its own fields after those that all share.
#[derive(Serialize)]
pub struct Envelope<'a, T> {
    schema_version: u32,
    command: &'a str,
    exit_code: u8,
    #[serde(flatten)]
    body: T,
}

impl<'a, T> Envelope<'a, T> {
    pub fn new(command: &'a str, exit: Exit, body: T) -> Self {
        Self { schema_version: SCHEMA_VERSION, command, exit_code: exit as u8, body }
    }
}
