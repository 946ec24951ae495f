//! The result of the two entry points.

use crate::problem::{Control, Fix, fix};

/// A `rocprofiler_register_error_code_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterStatus(pub i32);

impl RegisterStatus {
    /// What the register library makes of any failure of the SDK's, whose own numbers are others.
    pub const OF_THE_SDK: Self = Self(6);

    /// Whether the call did what it was asked.
    pub fn is_success(self) -> bool {
        self.0 == 0
    }

    /// The status's name, what it means from attach or detach, and the fix if there is one.
    pub fn explained(self) -> (&'static str, &'static str, Option<Fix>) {
        const REGISTRATION: &str = "It belongs to registration, and is not expected from this call.";
        match self.0 {
            0 => ("SUCCESS", "It succeeded.", None),
            1 => (
                "NO_TOOLS",
                "The job's rocprofiler-sdk is not loaded, or has no attach and detach functions.",
                Some(
                    "use ROCm 7.1 or later, and do not start the job with ROCPROFILER_REGISTER_FORCE_LOAD=0."
                        .into(),
                ),
            ),
            2 => (
                "DEADLOCK",
                "The job was registering a ROCm library at that moment.",
                Some("try again.".into()),
            ),
            3 => ("BAD_API_TABLE_LENGTH", REGISTRATION, None),
            4 => ("UNSUPPORTED_API", REGISTRATION, None),
            5 => ("INVALID_API_ADDRESS", REGISTRATION, None),
            6 => (
                "ROCPROFILER_ERROR",
                "The job's rocprofiler-sdk or its tool reported a failure.",
                Some("read the job's own error output, which has the reason.".into()),
            ),
            7 => ("EXCESS_API_INSTANCES", REGISTRATION, None),
            8 => (
                "INVALID_ARGUMENT",
                "The tool path differs from that of the job's first attach, which ROCm remembers.",
                Some(fix![
                    "pass the first attach's path to ",
                    Control::ToolLibrary,
                    ", spelled as it was then."
                ]),
            ),
            9 => (
                "ATTACHMENT_NOT_AVAILABLE",
                "ROCm in the job does not listen for an attach.",
                Some(
                    "start the job with ROCP_TOOL_ATTACH=1, and attach once it has begun to use the GPU."
                        .into(),
                ),
            ),
            _ => ("unknown", "No known release of ROCm returns it.", None),
        }
    }
}
