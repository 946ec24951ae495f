//! What a check is, and what it finds.

use serde::Serialize;

use super::Diagnosis;
use super::site::Site;
use crate::problem::Problem;
use crate::text::shown;

/// What a check does to find its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Probe {
    /// It only reads, or creates and removes one empty file.
    Passive,
    /// It may start a child process.
    Process,
    /// It starts a child that opens the GPU.
    Gpu,
}

impl Probe {
    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passive => "passive",
            Self::Process => "process",
            Self::Gpu => "gpu",
        }
    }
}

/// One check.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Check {
    /// `group.name`.
    pub id: &'static str,
    /// What holds when it passes.
    pub title: &'static str,
    /// What it does to find out.
    pub probe: Probe,
    /// The checks without which it has nothing to say.
    pub prerequisites: &'static [&'static str],
    #[serde(skip)]
    pub(super) run: fn(&Site<'_>) -> Verdict,
}

impl Check {
    /// A passive check without prerequisites.
    pub(super) const fn new(id: &'static str, title: &'static str, run: fn(&Site<'_>) -> Verdict) -> Self {
        Self { id, title, probe: Probe::Passive, prerequisites: &[], run }
    }

    pub(super) const fn after(self, prerequisites: &'static [&'static str]) -> Self {
        Self { prerequisites, ..self }
    }

    pub(super) const fn probing(self, probe: Probe) -> Self {
        Self { probe, ..self }
    }

    /// The part of its id before the dot.
    pub fn group(&self) -> &'static str {
        self.id.split('.').next().unwrap_or(self.id)
    }
}

/// How a check ended, from least to most in need of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It did not run.
    Skip,
    /// All is well.
    Pass,
    /// Something may be in the way, or is in the way of an optional feature.
    Warn,
    /// The check itself broke.
    Error,
    /// Something is in the way.
    Fail,
}

/// What one check found. Its text holds no control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// How it ended.
    pub status: Status,
    /// One line that says what was found.
    pub message: String,
    /// What was seen, a sentence a line.
    pub details: Vec<String>,
    /// What to do about it.
    pub fix: Option<String>,
    /// The shell commands that do that.
    pub commands: Vec<String>,
    /// The known messages in a failed child's output.
    pub diagnoses: Vec<Diagnosis>,
    /// The check because of which this one was skipped.
    pub blocked_by: Option<&'static str>,
    /// Whether the checks that need this one are skipped.
    #[serde(skip)]
    pub(super) blocks: bool,
}

/// A finding. Both sides mean the same, so that `?` can end a check early.
pub(super) type Verdict = Result<Finding, Box<Finding>>;

impl Finding {
    pub(super) fn new(status: Status, message: impl AsRef<str>) -> Self {
        Self {
            status,
            message: shown(message.as_ref()),
            details: Vec::new(),
            fix: None,
            commands: Vec::new(),
            diagnoses: Vec::new(),
            blocked_by: None,
            blocks: !matches!(status, Status::Pass | Status::Warn),
        }
    }

    /// One of an attach's problems, in the attach's own words.
    pub(super) fn of(status: Status, problem: &Problem) -> Self {
        Self {
            details: problem.details.clone(),
            fix: problem.fix.clone(),
            ..Self::new(status, &problem.message)
        }
    }

    pub(super) fn detail(mut self, line: impl AsRef<str>) -> Self {
        self.details.push(shown(line.as_ref()));
        self
    }

    pub(super) fn details(self, lines: impl IntoIterator<Item = String>) -> Self {
        lines.into_iter().fold(self, Self::detail)
    }

    pub(super) fn fix(mut self, fix: impl AsRef<str>) -> Self {
        self.fix = Some(shown(fix.as_ref()));
        self
    }

    /// Adds a command to paste. Each word in it that is not ours must be `quoted`.
    pub(super) fn command(mut self, command: impl AsRef<str>) -> Self {
        self.commands.push(shown(command.as_ref()));
        self
    }

    /// Makes a warning skip the checks that need this one.
    pub(super) fn blocking(self) -> Self {
        Self { blocks: true, ..self }
    }
}

impl From<&Problem> for Box<Finding> {
    fn from(problem: &Problem) -> Self {
        Self::new(Finding::of(Status::Fail, problem))
    }
}

impl From<Problem> for Box<Finding> {
    fn from(problem: Problem) -> Self {
        (&problem).into()
    }
}

pub(super) fn pass(message: impl AsRef<str>) -> Finding {
    Finding::new(Status::Pass, message)
}

pub(super) fn warn(message: impl AsRef<str>) -> Finding {
    Finding::new(Status::Warn, message)
}

pub(super) fn fail(message: impl AsRef<str>) -> Finding {
    Finding::new(Status::Fail, message)
}

pub(super) fn skip(message: impl AsRef<str>) -> Finding {
    Finding::new(Status::Skip, message)
}

/// A skip that the check `id` accounts for.
pub(super) fn blocked_by(id: &'static str) -> Finding {
    Finding { blocked_by: Some(id), ..skip(format!("needs {id}")) }
}

/// A number and a noun, as in `1 GPU` and `2 GPUs`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
