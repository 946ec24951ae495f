//! The error of a session: a problem, and what became of the job.

use std::fmt;

use crate::problem::{Cause, Problem};

/// What became of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    kind: ErrorKind,
    problem: Problem,
    aftermath: &'static str,
}

impl Error {
    #[doc(hidden)]
    pub fn refused(problem: Problem) -> Self {
        Self { kind: ErrorKind::Refused, problem, aftermath: "The job was not touched." }
    }

    pub(super) fn failed(problem: Problem, aftermath: &'static str) -> Self {
        Self { kind: ErrorKind::Failed, problem, aftermath }
    }

    pub(super) fn unknown(problem: Problem) -> Self {
        Self {
            kind: ErrorKind::Unknown,
            problem,
            aftermath: "rocattach has let go. The call goes on by itself, and its return is harmless.",
        }
    }

    /// Hands the problem of a refusal to `refuse`, which knows what came before it.
    pub(super) fn or_refuse(self, refuse: impl FnOnce(Problem) -> Self) -> Self {
        if self.kind == ErrorKind::Refused { refuse(self.problem) } else { self }
    }

    /// What became of the job.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The kind of obstacle.
    pub fn cause(&self) -> Cause {
        self.problem.cause
    }

    /// The problem, with what became of the job as its last detail.
    #[doc(hidden)]
    pub fn to_problem(&self) -> Problem {
        self.problem.clone().details((!self.aftermath.is_empty()).then(|| self.aftermath.into()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_problem().fmt(f)
    }
}
