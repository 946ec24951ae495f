//! The exit codes.

/// A shell's exit code for a command that it could not run.
pub const CANNOT_RUN: i32 = 126;
/// The same for one that it did not find.
pub const NOT_FOUND: i32 = 127;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Exit {
    /// All was done.
    Done = 0,
    /// Something failed in or after a call, or the command after `--` did.
    Failed = 1,
    /// The command line is wrong.
    Usage = 2,
    /// Refused; the job was not touched.
    Refused = 3,
    /// A call had not returned when we let go.
    Unknown = 4,
    /// Only some of several processes succeeded.
    Partial = 5,
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
