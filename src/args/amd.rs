//! The command lines of `rocprof-attach` and `rocprof-sys-attach`, for when we run under those names.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use attach_lib::internal::rocprofv3::boolean;
use clap::Parser;

use super::values::{Pids, milliseconds, pid, pids, seconds};

/// Attach rocprofv3's tool to a running process and its descendants.
///
/// This is rocattach, under the name of AMD's command. ROCPROF_* variables say what to collect and
/// where the job writes it.
#[derive(Debug, Parser)]
#[command(
    name = "rocprof-attach",
    version,
    max_term_width = 100,
    args_override_self = true,
    infer_long_args = true
)]
pub struct RocprofAttach {
    /// The process.
    #[arg(short, long, visible_alias = "attach", env = "ROCPROF_ATTACH_PID", value_parser = pid)]
    pub pid: i32,
    /// Whether its descendants are included.
    #[arg(long, value_name = "BOOL", env = "ROCPROF_ATTACH_CHILDREN", value_parser = boolean)]
    #[arg(action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    pub attach_children: bool,
    /// Tool libraries, with colons between, as the job sees them [default: the job's own]
    #[arg(short = 't', long, value_name = "PATH", env = "ROCPROF_ATTACH_TOOL_LIBRARY")]
    pub attach_tool_library: Option<OsString>,
    /// Detach after this many milliseconds [default: at Enter]
    #[arg(short = 'd', long, value_name = "MSEC", env = "ROCPROF_ATTACH_DURATION")]
    #[arg(value_parser = milliseconds)]
    pub attach_duration_msec: Option<Duration>,
    /// Accepted and not loaded: the attach library is built in.
    #[arg(long, value_name = "PATH", env = "ROCPROF_ATTACH_LIBRARY")]
    pub attach_library: Option<OsString>,
    /// The tool for a job whose install has none.
    #[arg(long, hide = true)]
    pub fallback_tool_library: Option<OsString>,
}

/// Attach ROCm Systems Profiler to running processes.
///
/// This is rocattach, under the name of AMD's command. ROCPROFSYS_* variables say what to collect.
#[derive(Debug, Parser)]
#[command(name = "rocprof-sys-attach", version, max_term_width = 100, args_override_self = true)]
pub struct RocprofSysAttach {
    /// The processes; repeat it or use commas.
    #[arg(short, long, required = true, value_parser = pids)]
    pub pid: Vec<Pids>,
    /// Where the job writes its results [default: rocprof-sys-output, here]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// perfetto, rocpd, or both with a comma between.
    #[arg(short = 'F', long)]
    pub format: Vec<String>,
    /// Detach after this many seconds [default: at Enter]
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub detach_after: Option<Duration>,
}
