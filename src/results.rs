//! The result of a command that calls into jobs, as `--json` prints it. Its fields are a promise.

use std::collections::HashMap;
use std::time::SystemTime;

use attach_lib::text::unicode;
use attach_lib::{Capture, ErrorKind, Event, Identity, Preview, Problem, Spelling};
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
    /// The processes that use ROCm, or may, and were not taken.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// Whether a node that may have attached was not heard from again.
    #[serde(skip)]
    pub lost: bool,
}

/// A process that is no worker, such as an API server.
#[derive(Debug, Serialize, Deserialize)]
pub struct LeftOut {
    #[serde(flatten)]
    pub who: Identity,
    pub reason: Problem,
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
    pub who: Identity,
    pub outcome: Outcome,
    pub error: Option<Problem>,
    pub warnings: Vec<Problem>,
    pub notes: Vec<String>,
    pub captures: Vec<CaptureRow>,
    /// What an attach would do, after `--dry-run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Preview>,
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
fn timestamp(time: SystemTime) -> String {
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
        if succeeded > 0 {
            let is_whole = succeeded == self.processes.len() && self.errors.is_empty();
            return if is_whole { Exit::Done } else { Exit::Partial };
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

/// Turns the engine's events into results.
pub struct Recorder {
    pub results: Results,
    /// Notes that concern no one process.
    pub notes: Vec<String>,
    spelling: Spelling,
    /// The index of each pid's row.
    rows: HashMap<i32, usize>,
}

impl Recorder {
    /// No results yet. Problems are put into the words of `spelling`.
    pub fn new(spelling: Spelling) -> Self {
        Self { results: Results::default(), notes: Vec::new(), spelling, rows: HashMap::new() }
    }

    /// The row of a process.
    pub fn row(&mut self, process: &Identity) -> &mut Row {
        let rows = &mut self.results.processes;
        let index = *self.rows.entry(process.pid).or_insert_with(|| {
            rows.push(Row {
                who: process.clone(),
                outcome: Outcome::Checked,
                error: None,
                warnings: Vec::new(),
                notes: Vec::new(),
                captures: Vec::new(),
                plan: None,
            });
            rows.len() - 1
        });
        &mut rows[index]
    }

    /// Takes in one event.
    pub fn record(&mut self, process: Option<&Identity>, event: Event) {
        let spelling = self.spelling;
        match (process, event) {
            (Some(process), Event::LeftOut(reason)) => {
                self.results.left_out.push(LeftOut { who: process.clone(), reason: reason.worded(spelling) })
            }
            (Some(process), event) => self.row(process).record(event, spelling),
            (None, Event::Note(note)) => self.notes.push(note),
            (None, Event::Warning(problem)) => self.results.warnings.push(problem.worded(spelling)),
            (None, Event::Failed(error)) => self.results.errors.push(error.problem().worded(spelling)),
            (None, _) => {}
        }
    }
}

impl Row {
    fn record(&mut self, event: Event, spelling: Spelling) {
        match event {
            Event::Note(note) if !self.notes.contains(&note) => self.notes.push(note),
            Event::Warning(problem) => {
                let problem = problem.worded(spelling);
                if !self.warnings.contains(&problem) {
                    self.warnings.push(problem);
                }
            }
            Event::Attached { at, directory, .. } => {
                self.outcome = Outcome::Attached;
                self.captures.push(CaptureRow {
                    directory: directory.map(unicode),
                    attached_at: Some(timestamp(at)),
                    detached_at: None,
                    files: Vec::new(),
                });
            }
            Event::Delivered(capture) => {
                self.forget_open_capture();
                self.captures.push(capture.into());
            }
            Event::Detached if self.error.is_none() => self.outcome = Outcome::Done,
            Event::Failed(error) => {
                self.forget_open_capture();
                (self.outcome, self.error) = (error.kind().into(), Some(error.worded(spelling)));
            }
            _ => {}
        }
    }

    fn forget_open_capture(&mut self) {
        self.captures.pop_if(|capture| capture.detached_at.is_none());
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
