//! The error of a session: a problem, and what became of the job.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::problem::{Cause, Control, Problem, Spelling};

/// What became of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// It was not touched.
    Refused,
    /// Something failed in or after a call.
    Failed,
    /// A call had not returned when we let go of it. It goes on by itself.
    Unknown,
}

/// Why an attach or a detach did not succeed.
///
/// It displays as a few lines: what was seen, whether the job was touched, and the narrowest fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    problem: Problem,
    /// A sentence about the job's state, or nothing if the problem says that itself.
    aftermath: Cow<'static, str>,
}

const HARMLESS: &str = "rocattach has let go. The call goes on by itself, and its return is harmless.";
const NOT_CALLED: &str = "ROCm was not called.";

/// What the Rust API calls the things that a fix can refer to.
pub fn rust_spelling(control: Control) -> Option<&'static str> {
    Some(match control {
        Control::ToolLibrary => "Options::tool_library",
        Control::OutputDirectory => "Options::output_directory",
        Control::ApiOnly => "Options::api_only",
        Control::Timeout => "Options::timeout",
        Control::ToolOption => "--",
        Control::Stop => "rocattach stop --pid",
        _ => return None,
    })
}

/// A refusal: the job was not touched.
impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { kind: ErrorKind::Refused, problem, aftermath: "The job was not touched.".into() }
    }
}

impl Error {
    /// A failure in or after a call. `aftermath` is a sentence about the job's state, or nothing.
    #[doc(hidden)]
    pub fn failed(problem: Problem, aftermath: &'static str) -> Self {
        Self { kind: ErrorKind::Failed, problem, aftermath: aftermath.into() }
    }

    /// The error of a job that we have written to, before ROCm's call.
    pub(super) fn not_called(problem: Problem) -> Self {
        Self::failed(problem, NOT_CALLED)
    }

    pub(super) fn not_attached(problem: Problem) -> Self {
        Self::failed(problem, "The job runs on, and the profiler is not attached.")
    }

    pub(super) fn unknown(problem: Problem) -> Self {
        Self::unknown_with(problem, HARMLESS)
    }

    /// Replaces the statement that a call goes on harmlessly.
    pub(super) fn unless_harmless(self, aftermath: &'static str) -> Self {
        if self.aftermath == HARMLESS { Self { aftermath: aftermath.into(), ..self } } else { self }
    }

    pub(super) fn unknown_with(problem: Problem, aftermath: &'static str) -> Self {
        Self { kind: ErrorKind::Unknown, problem, aftermath: aftermath.into() }
    }

    /// Rewords an error from before ROCm's call, for a job that an earlier step has touched.
    pub(super) fn map_refusal(self, reword: impl FnOnce(Problem) -> Self) -> Self {
        if self.kind == ErrorKind::Refused || self.aftermath == NOT_CALLED {
            reword(self.problem)
        } else {
            self
        }
    }

    /// The same error for a job that an earlier capture of the same run has touched, and so no refusal.
    #[doc(hidden)]
    #[must_use]
    pub fn after_a_capture(self) -> Self {
        self.map_refusal(|problem| Self::failed(problem, "The profiler is not attached."))
    }

    /// Adds a line that says what was seen, if there is one.
    pub(super) fn detailed(self, line: Option<String>) -> Self {
        Self { problem: self.problem.details(line), ..self }
    }

    /// What became of the job.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The kind of obstacle.
    pub fn cause(&self) -> Cause {
        self.problem.cause
    }

    /// The problem alone.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The problem in one front end's words, with what became of the job as its last detail.
    pub fn worded(&self, spelling: Spelling) -> Problem {
        self.clone().in_words(spelling).with_aftermath()
    }

    pub(super) fn in_words(self, spelling: Spelling) -> Self {
        Self { problem: self.problem.worded(spelling), ..self }
    }

    pub(super) fn with_aftermath(self) -> Problem {
        if self.aftermath.is_empty() { self.problem } else { self.problem.detail(self.aftermath) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.worded(rust_spelling).fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.problem.source()
    }
}
