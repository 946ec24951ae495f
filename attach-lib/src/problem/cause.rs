//! The kinds of obstacle.

use serde::{Deserialize, Serialize};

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
    /// What ROCm keeps of traced calls would take too much of the process's memory.
    Memory,
}

impl Cause {
    /// Whether the process has loaded ROCm and, for whatever reason, does not listen for an attach.
    pub fn is_not_listening(self) -> bool {
        matches!(self, Self::NotOptedIn | Self::NotListening)
    }

    /// Whether a job that is only starting can cause it, so that time may mend it.
    #[doc(hidden)]
    pub fn may_be_early(self) -> bool {
        self.is_not_listening() || matches!(self, Self::NotFound | Self::NotRocm | Self::Unresolved)
    }
}
