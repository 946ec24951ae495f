//! The result of a command that calls into jobs, as `--json` prints it. Its fields are a promise.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use attach_lib::text::unicode;
use attach_lib::{Capture, Cause, ErrorKind, Event, Identity, Preview, Problem, Spelling};
use serde::{Deserialize, Serialize};

use crate::exit::Exit;
use crate::report::Contents;

/// The version of every JSON result. Fields may be added without a change of it.
pub const SCHEMA_VERSION: u32 = 1;

/// What stdout gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    /// One JSON object at the end.
    Json,
    /// One JSON object for each [`Update`], and one for the result.
    Lines,
}

/// What a run has to say on one machine before its end.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Update {
    /// A window has begun.
    Attached { cycle: u64, host: String, processes: Vec<Identity> },
    /// A cycle has ended, with these results of its own.
    Window {
        cycle: u64,
        host: String,
        #[serde(flatten)]
        results: Results,
    },
    /// `--keep` has removed these captures.
    Removed { host: String, directories: Vec<String> },
}

/// An update as `--json-lines` prints it.
#[derive(Serialize)]
pub struct Line<'a> {
    schema_version: u32,
    #[serde(flatten)]
    update: &'a Update,
}

impl<'a> Line<'a> {
    pub fn new(update: &'a Update) -> Self {
        Self { schema_version: SCHEMA_VERSION, update }
    }
}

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
    /// What became of the command after `--`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<Box<Ran>>,
    /// The captures on this machine that hold the newest window's traces.
    #[serde(skip)]
    pub latest: Vec<PathBuf>,
}

/// What became of the command after `--`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ran {
    pub command: Vec<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it counts as failed.
    pub error: Option<Problem>,
}

/// All that a process has delivered in a run, whether or not it is still listed or kept.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub captures: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Totals {
    /// Those of one capture.
    pub fn of(capture: &CaptureRow) -> Self {
        let bytes = capture.files.iter().map(|file| file.bytes).fold(0, u64::saturating_add);
        Self { captures: 1, files: capture.files.len() as u64, bytes }
    }

    pub fn add(&mut self, more: Self) {
        self.captures = self.captures.saturating_add(more.captures);
        self.files = self.files.saturating_add(more.files);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

/// A process that is no worker, such as an API server.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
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
    #[serde(default)]
    pub totals: Totals,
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
    /// What its traces hold, if they are in rocpd or CSV.
    pub contents: Option<Contents>,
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

impl From<&Capture> for CaptureRow {
    fn from(capture: &Capture) -> Self {
        Self {
            directory: (!capture.files.is_empty()).then(|| unicode(&capture.directory)),
            attached_at: capture.attached.map(timestamp),
            detached_at: capture.detached.map(timestamp),
            files: capture
                .files
                .iter()
                .map(|file| FileRow { path: unicode(&file.path), bytes: file.bytes })
                .collect(),
            contents: None,
        }
    }
}

impl Results {
    /// A report of one problem that kept us from every process.
    pub fn of_error(problem: Problem) -> Self {
        Self { errors: vec![problem], ..Self::default() }
    }

    /// Adds those of another machine.
    pub fn extend(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
        self.processes.extend(other.processes);
        self.left_out.extend(other.left_out);
        self.latest.extend(other.latest);
    }

    /// How many problems it holds.
    pub fn problems(&self) -> usize {
        let of_rows = self.processes.iter().map(|row| row.warnings.len() + usize::from(row.error.is_some()));
        self.errors.len() + self.warnings.len() + of_rows.sum::<usize>()
    }

    /// The exit code that sums it up.
    pub fn exit(&self) -> Exit {
        let any = |outcome| self.processes.iter().any(|row| row.outcome == outcome);
        let succeeded = self.processes.iter().filter(|row| row.error.is_none()).count();
        if succeeded > 0 {
            let is_whole = succeeded == self.processes.len() && self.errors.is_empty();
            if !is_whole {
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

/// Turns the engine's events into results.
pub struct Recorder {
    pub results: Results,
    /// Notes that concern no one process.
    pub notes: Vec<String>,
    /// The captures with files, and whose they are.
    pub delivered: Vec<(Identity, Capture)>,
    spelling: Spelling,
    /// The index of each pid's row.
    rows: HashMap<i32, usize>,
}

impl Recorder {
    /// No results yet. Problems are put into the words of `spelling`.
    pub fn new(spelling: Spelling) -> Self {
        Self {
            results: Results::default(),
            notes: Vec::new(),
            delivered: Vec::new(),
            spelling,
            rows: HashMap::new(),
        }
    }

    /// The results so far. It begins again with none.
    pub fn take(&mut self) -> Results {
        std::mem::replace(self, Self::new(self.spelling)).results
    }

    /// The row of a process.
    pub fn row(&mut self, process: &Identity) -> &mut Row {
        let rows = &mut self.results.processes;
        let index = *self.rows.entry(process.pid).or_insert_with(|| {
            rows.push(Row::new(process.clone()));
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
            (Some(process), Event::Delivered(capture)) => {
                self.row(process).deliver(&capture);
                if !capture.files.is_empty() {
                    self.delivered.push((process.clone(), capture));
                }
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
    /// A process that has only been checked.
    pub fn new(who: Identity) -> Self {
        Self {
            who,
            outcome: Outcome::Checked,
            error: None,
            warnings: Vec::new(),
            notes: Vec::new(),
            captures: Vec::new(),
            totals: Totals::default(),
            plan: None,
        }
    }

    /// Counts it as failed.
    pub fn fail(&mut self, problem: Problem) {
        (self.outcome, self.error) = (Outcome::Failed, Some(problem));
    }

    /// Whether a `stop` has found anything to do in it.
    pub fn had_session(&self) -> bool {
        self.error.as_ref().is_none_or(|it| it.cause != Cause::NoSession && !it.cause.is_not_listening())
    }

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
                    contents: None,
                });
            }
            Event::Detached if self.error.is_none() => self.outcome = Outcome::Done,
            Event::Failed(error) => {
                self.forget_open_capture();
                (self.outcome, self.error) = (error.kind().into(), Some(error.worded(spelling)));
            }
            _ => {}
        }
    }

    fn deliver(&mut self, capture: &Capture) {
        self.forget_open_capture();
        let capture = CaptureRow::from(capture);
        self.totals.add(Totals::of(&capture));
        self.captures.push(capture);
    }

    fn forget_open_capture(&mut self) {
        self.captures.pop_if(|capture| capture.detached_at.is_none());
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
