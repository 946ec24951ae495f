//! What a job remembers of attaches, whichever format it is stored in.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::process::Pid;
use crate::rocm::RegisterStatus;

/// The variable that names the format. Its value begins with the format's number and the pid inside.
pub const STATE: &str = "ROCATTACH_STATE";

/// One of the two calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// An attach.
    Attach = 1,
    /// A detach.
    Detach = 2,
}

impl Call {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Attach, Self::Detach];

    /// `attach` or `detach`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attach => "attach",
            Self::Detach => "detach",
        }
    }
}

/// Where a process stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// No session is open: there has been none, or the last was closed.
    #[default]
    Idle,
    /// A session is open.
    Attached,
    /// A call has not returned.
    Running(Call),
    /// No session is open, because the last call returned this.
    Failed(Call, RegisterStatus),
    /// A call was cut short by a fault.
    Crashed(Call),
}

impl State {
    /// The state after `call` has returned `status`.
    pub fn after(call: Call, status: RegisterStatus) -> Self {
        if !status.is_success() {
            return Self::Failed(call, status);
        }
        match call {
            Call::Attach => Self::Attached,
            Call::Detach => Self::Idle,
        }
    }
}

/// What the latest attach left for whoever detaches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LatestCapture {
    /// A random number that stands for this attach.
    pub token: u64,
    /// The process through which this one was selected, and its start time.
    pub via: Option<(Pid, u64)>,
    /// The capture's directory as the attacher saw it, and the one that the job writes, as the job sees it.
    pub paths: Option<(PathBuf, Option<PathBuf>)>,
    /// When the attach began. Format 1 does not say.
    pub since: Option<SystemTime>,
    /// The id of its window, as text.
    pub window: Option<String>,
}

/// The tool of a job's first attach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FirstTool {
    /// The string that ROCm remembers, and compares byte for byte.
    pub path: OsString,
    /// The libraries that were loaded. AMD's 7.2 front end passes another path than these.
    pub libraries: OsString,
    /// After a late start: the SDK's functions, which are called in place of the register library's.
    pub sdk: Option<SdkCalls>,
}

/// The addresses of the SDK's own attach and detach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SdkCalls {
    /// `rocprofiler_attach`.
    pub attach: u64,
    /// `rocprofiler_detach`.
    pub detach: u64,
}

pub(super) fn hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

/// Reads `PID@STARTTIME`.
pub(super) fn via(text: &[u8]) -> Option<(Pid, u64)> {
    let (pid, start) = str::from_utf8(text).ok()?.split_once('@')?;
    Some((Pid::from_raw(pid.parse().ok()?), start.parse().ok()?))
}
