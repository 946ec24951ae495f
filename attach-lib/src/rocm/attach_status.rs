//! The results of AMD's attach library, `rocattach_status_t`.

use crate::problem::Cause;

/// What a function of that library returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum AttachStatus {
    /// It worked.
    Success = 0,
    /// Any failure that has no status of its own, such as a process that does not exist or listen.
    Error = 1,
    /// The tool or a setting will not do, or the session is not in the state that the call needs.
    InvalidArgument = 2,
    /// The process is of a kind that cannot be entered.
    NotSupported = 3,
    /// The process cannot be stopped and resumed now.
    PtraceError = 4,
    /// The process may not be traced.
    NotPermitted = 5,
    /// The process has exited.
    ProcessNotFound = 6,
}

impl From<Cause> for AttachStatus {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Library | Cause::Settings | Cause::SessionOpen | Cause::NoSession => Self::InvalidArgument,
            Cause::Unsupported => Self::NotSupported,
            Cause::Stopped | Cause::Frozen => Self::PtraceError,
            Cause::Permission | Cause::Traced => Self::NotPermitted,
            Cause::Gone => Self::ProcessNotFound,
            _ => Self::Error,
        }
    }
}
