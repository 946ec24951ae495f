//! What stands in a user's way, in words: what was seen, and the narrowest fix.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::shown;

/// Why something could not be done. In JSON it is spelled in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// No such process, container or Slurm job.
    NotFound,
    /// The process may not be traced by this user.
    Permission,
    /// The process is stopped by a signal.
    Stopped,
    /// The process is in a frozen cgroup.
    Frozen,
    /// Another program traces the process.
    Traced,
    /// The process has exited, or has replaced itself by `exec`.
    Gone,
    /// The process is of a kind that cannot be entered: 32-bit, static, or under a shadow stack.
    Unsupported,
    /// The process has not loaded ROCm's register library.
    NotRocm,
    /// A library or symbol cannot be told apart, or found, in the process.
    Unresolved,
    /// The process was not started with `ROCP_TOOL_ATTACH=1`.
    NotOptedIn,
    /// ROCm in the process does not listen for an attach, for another reason.
    NotListening,
    /// The process is a forked child that only inherited ROCm's mappings.
    ForkedChild,
    /// No thread can be borrowed safely.
    NoThread,
    /// The process could not load the tool library, the SDK or the trace decoder.
    Library,
    /// A setting is invalid, or differs from one that the first attach froze.
    Settings,
    /// Results cannot be written or delivered.
    Output,
    /// A session is open already.
    SessionOpen,
    /// No session is open.
    NoSession,
    /// An earlier call has not returned, or another rocattach is at work on the process.
    Busy,
    /// A call crashed in the process.
    Crashed,
    /// ROCm returned a status other than success.
    Status,
    /// The wait for a call ended before the call did.
    Abandoned,
    /// A system call or a helper program failed.
    System,
}

impl Cause {
    /// Whether the process has loaded ROCm and, for whatever reason, does not listen.
    #[doc(hidden)]
    pub fn is_not_listening(self) -> bool {
        matches!(self, Self::NotOptedIn | Self::NotListening)
    }
}

/// An obstacle or a warning. Its text holds no control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct Problem {
    /// The kind of obstacle.
    pub cause: Cause,
    /// One line that says what is wrong.
    pub message: String,
    /// What was seen, a sentence a line.
    pub details: Vec<String>,
    /// The narrowest fix.
    pub fix: Option<String>,
}

impl Problem {
    /// A problem with no details and no fix yet.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        Self { cause, message: shown(message.as_ref()), details: Vec::new(), fix: None }
    }

    /// Adds a line that says what was seen.
    pub fn detail(mut self, line: impl AsRef<str>) -> Self {
        self.details.push(shown(line.as_ref()));
        self
    }

    /// Adds several such lines.
    pub fn details(self, lines: impl IntoIterator<Item = String>) -> Self {
        lines.into_iter().fold(self, Self::detail)
    }

    /// Names the fix.
    pub fn fix(mut self, fix: impl AsRef<str>) -> Self {
        self.fix = Some(shown(fix.as_ref()));
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.details.iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        self.fix.iter().try_for_each(|fix| write!(f, "\nfix: {fix}"))
    }
}

/// What the checks had to say short of refusing.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    /// Whether a check that rests on a guess only warns.
    force: bool,
    /// Things that may go wrong.
    pub warnings: Vec<Problem>,
    /// Choices made on the user's behalf.
    pub notes: Vec<String>,
}

impl Diagnostics {
    /// No diagnostics yet. With `force`, guesses warn instead of refusing.
    pub fn new(force: bool) -> Self {
        Self { force, ..Self::default() }
    }

    /// Records a warning, once.
    pub fn warn(&mut self, problem: Problem) {
        if !self.warnings.contains(&problem) {
            self.warnings.push(problem);
        }
    }

    /// Records a choice made on the user's behalf.
    pub fn note(&mut self, note: impl AsRef<str>) {
        self.notes.push(shown(note.as_ref()));
    }

    /// Refuses with a problem that rests on a guess, unless forced.
    pub fn guess(&mut self, problem: Problem) -> Result<(), Problem> {
        if !self.force {
            return Err(problem.detail("This rests on a guess, which --force overrides."));
        }
        self.warn(Problem { fix: None, ..problem }.detail("Going on because of --force."));
        Ok(())
    }
}
