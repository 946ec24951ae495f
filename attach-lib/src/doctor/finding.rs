//! What a check finds.

use std::panic::Location;

use serde::Serialize;

use crate::problem::{Problem, Spelling};
use crate::text::for_terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Confidence {
    Likely,
    Possible,
}

/// A known message, and apart from it what may have caused it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    /// The line that the child wrote.
    pub observation: String,
    /// What may have caused it.
    pub cause: String,
    pub(super) confidence: Confidence,
    /// The check that would decide.
    pub decided_by: &'static str,
}

impl Diagnosis {
    /// Whether a fact on the machine agrees with the cause.
    pub fn is_likely(&self) -> bool {
        self.confidence == Confidence::Likely
    }
}

/// How a check ended, from least to most in need of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckStatus {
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
    pub status: CheckStatus,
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
    #[serde(skip)]
    pub(super) origin: Origin,
}

/// Where a finding comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The line of a check that made it.
    Check(&'static Location<'static>),
    /// One of an attach's problems.
    Attach(Problem),
    LeftOut,
}

/// A finding. `Err` only lets `?` end a check early.
pub(super) type CheckResult = Result<Finding, Box<Finding>>;

impl Finding {
    /// Whether the check was skipped because the caller left it out.
    pub fn is_left_out(&self) -> bool {
        self.origin == Origin::LeftOut
    }

    #[track_caller]
    pub(super) fn new(status: CheckStatus, message: impl AsRef<str>) -> Self {
        Self {
            status,
            message: for_terminal(message.as_ref()),
            details: Vec::new(),
            fix: None,
            commands: Vec::new(),
            diagnoses: Vec::new(),
            blocked_by: None,
            blocks: !matches!(status, CheckStatus::Pass | CheckStatus::Warn),
            origin: Origin::Check(Location::caller()),
        }
    }

    /// One of an attach's problems. [`Self::worded`] adds its details and its fix.
    pub(super) fn of(status: CheckStatus, problem: &Problem) -> Self {
        Self { origin: Origin::Attach(problem.clone()), ..Self::new(status, &problem.message) }
    }

    pub(super) fn worded(mut self, spelling: Spelling) -> Self {
        if let Origin::Attach(problem) = &self.origin {
            let problem = problem.worded(spelling);
            self.details = [problem.details, self.details].concat();
            self.fix = self.fix.or(problem.fix.and_then(Into::into));
        }
        self
    }

    /// Whether two jobs' findings are the same but for values such as the pid.
    pub(super) fn is_same_kind(&self, other: &Self) -> bool {
        match (&self.origin, &other.origin) {
            (Origin::Attach(a), Origin::Attach(b)) => {
                a.cause == b.cause && a.details == b.details && self.status == other.status
            }
            (a, b) => a == b,
        }
    }

    pub(super) fn detail(mut self, line: impl AsRef<str>) -> Self {
        self.details.push(for_terminal(line.as_ref()));
        self
    }

    pub(super) fn details(self, lines: impl IntoIterator<Item = String>) -> Self {
        lines.into_iter().fold(self, Self::detail)
    }

    pub(super) fn fix(mut self, fix: impl AsRef<str>) -> Self {
        self.fix = Some(for_terminal(fix.as_ref()));
        self
    }

    /// Adds a command to paste. Each word in it that is not ours must be `quoted`.
    pub(super) fn command(mut self, command: impl AsRef<str>) -> Self {
        self.commands.push(for_terminal(command.as_ref()));
        self
    }

    /// Makes a warning skip the checks that need this one.
    pub(super) fn blocking(self) -> Self {
        Self { blocks: true, ..self }
    }
}

impl From<&Problem> for Box<Finding> {
    fn from(problem: &Problem) -> Self {
        Self::new(Finding::of(CheckStatus::Fail, problem))
    }
}

impl From<Problem> for Box<Finding> {
    fn from(problem: Problem) -> Self {
        (&problem).into()
    }
}

pub(super) fn pass(message: impl AsRef<str>) -> Finding {
    Finding::new(CheckStatus::Pass, message)
}

#[track_caller]
pub(super) fn warn(message: impl AsRef<str>) -> Finding {
    Finding::new(CheckStatus::Warn, message)
}

#[track_caller]
pub(super) fn fail(message: impl AsRef<str>) -> Finding {
    Finding::new(CheckStatus::Fail, message)
}

pub(super) fn skip(message: impl AsRef<str>) -> Finding {
    Finding::new(CheckStatus::Skip, message)
}

/// A skip that the check `id` accounts for.
pub(super) fn blocked_by(id: &'static str) -> Finding {
    Finding { blocked_by: Some(id), ..skip(format!("needs {id}")) }
}
