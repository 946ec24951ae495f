//! The arguments of a capture, of `start` and of `stop`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use attach_lib::{Options, Selection, Tool};
use clap::Args;
use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use super::select::{NodeArgs, SelectArgs};
use super::values::{
    Cycles, PROCESSES, count, cycles, directory, duration, instant, milliseconds, timeout, variable,
};
use super::{collect, sent, size};
use crate::results::Format;

const WHEN: &str = "When";
const RESULTS: &str = "Tool and results";

/// Attach, hold and detach.
#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct CaptureArgs {
    #[command(flatten)]
    pub start: StartArgs,
    /// Hold 10s, 1m30s... [default: until Enter]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = WHEN)]
    duration: Option<Duration>,
    /// The same as --duration, in milliseconds.
    #[arg(long, value_name = "N", value_parser = milliseconds, conflicts_with = "duration")]
    #[arg(help_heading = WHEN, hide_short_help = true)]
    pub attach_duration_msec: Option<Duration>,
    /// Attach and detach this many times, or `forever`.
    #[arg(long, value_name = "K", default_value = "1", value_parser = cycles, help_heading = WHEN)]
    #[arg(hide_short_help = true)]
    pub cycles: Cycles,
    /// Pause this long between cycles.
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "cycles", help_heading = WHEN)]
    #[arg(hide_short_help = true)]
    pub interval: Option<Duration>,
    /// Select afresh for each cycle, so that a restarted worker or container is captured again.
    #[arg(long, requires = "cycles", help_heading = WHEN, hide_short_help = true)]
    pub follow: bool,
    /// Remove all but the newest N windows of this run.
    #[arg(long, value_name = "N", value_parser = count, requires = "cycles", conflicts_with = "flat", help_heading = RESULTS)]
    #[arg(hide_short_help = true)]
    pub keep: Option<u32>,
    /// Run this once all are attached, and detach when it ends.
    #[arg(last = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments, num_args = 1..)]
    pub command: Vec<OsString>,
}

impl CaptureArgs {
    pub(super) fn repeats_a_command(&self) -> bool {
        !self.command.is_empty() && self.cycles != Cycles::Count(1)
    }

    /// How long to hold, unless until the user says.
    pub fn duration(&self) -> Option<Duration> {
        self.duration.or(self.attach_duration_msec)
    }
}

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct StartArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// Wait up to this long for the job to become attachable.
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = WHEN, hide_short_help = true)]
    pub wait: Option<Duration>,
    /// Count it as a failure if fewer than this many processes are found on this machine.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub expect: Option<u32>,
    /// Check now, and attach at this time: 14:30, 2027-01-31T14:30:00Z, @1801405800 or +1m.
    #[arg(long, value_name = "TIME", value_parser = instant, help_heading = WHEN, hide_short_help = true)]
    pub start_at: Option<SystemTime>,
    /// Tool libraries, with colons between, as the job sees them [default: the job's own]
    #[arg(short = 't', long, alias = "attach-tool-library", value_name = "PATH")]
    #[arg(env = "ROCPROF_ATTACH_TOOL_LIBRARY", help_heading = RESULTS, hide_short_help = true)]
    #[serde(skip)]
    pub tool_library: Option<OsString>,
    /// The profiler: rocprofv3 or rocprof-sys [default: rocprofv3, or the first attach's]
    #[arg(long, value_name = "NAME", help_heading = RESULTS, hide_short_help = true)]
    #[serde(skip)]
    pub tool: Option<Tool>,
    /// Set a further variable in the job; repeat it for more.
    #[arg(short = 'e', long = "env", value_name = "NAME=VALUE")]
    #[arg(value_parser = OsStringValueParser::new().try_map(variable))]
    #[arg(help_heading = RESULTS, hide_short_help = true)]
    #[serde(skip)]
    pub variables: Vec<(OsString, OsString)>,
    /// End a capture early once one process has written this much, as in 500MB or 2GiB.
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = RESULTS, hide_short_help = true)]
    pub max_size: Option<u64>,
    /// Take a job that did not opt in, for its HIP, HSA, RCCL and marker calls alone.
    #[arg(long, help_heading = RESULTS, hide_short_help = true)]
    api_only: bool,
    /// Check, print what would be sent, and stop.
    #[arg(long, help_heading = None)]
    pub dry_run: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub collect: collect::CollectArgs,
}

impl StartArgs {
    /// What these arguments and our own environment ask of each job. `duration` is that of rocprofv3's option.
    pub fn options(&self, duration: Option<Duration>) -> Options {
        let mut options =
            self.collect.add_to(self.common.options().forward_environment().api_only(self.api_only));
        if let Some(bytes) = self.max_size {
            options = options.max_size(bytes);
        }
        if let Some(tool) = self.tool {
            options = options.tool(tool);
        }
        if let Some(library) = &self.tool_library {
            options = options.tool_library(library);
        }
        if self.tool != Some(Tool::RocprofSys) {
            let children = if self.common.select.attach_children { "1" } else { "0" };
            options = options.variable("ROCPROF_ATTACH_CHILDREN", children);
            if let Some(duration) = duration {
                options = options.variable("ROCPROF_ATTACH_DURATION", duration.as_millis().to_string());
            }
        }
        self.variables.iter().fold(options, |options, (name, value)| options.variable(name, value))
    }
}

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct StopArgs {
    #[command(flatten)]
    pub common: CommonArgs,
}

/// What every command that calls into a job takes.
#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct CommonArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub nodes: NodeArgs,
    /// Which copy of librocprofiler-register to call, if the job has several.
    #[arg(long, value_name = "PATH", help_heading = PROCESSES, hide_short_help = true)]
    #[serde(with = "sent::path")]
    pub register_library: Option<PathBuf>,
    /// Where results go [default: here]
    #[arg(short = 'd', long, value_name = "DIR", help_heading = RESULTS)]
    #[arg(value_parser = PathBufValueParser::new().try_map(directory))]
    #[serde(skip)]
    pub output_directory: Option<PathBuf>,
    /// Put the files straight into that directory, under the tool's own names, as rocprofv3 does.
    #[arg(long, help_heading = RESULTS, hide_short_help = true)]
    pub flat: bool,
    /// Leave the job's environment and arguments in the files, which only you can then read.
    #[arg(long, help_heading = RESULTS, hide_short_help = true)]
    pub keep_environment: bool,
    /// Let go of a call that takes longer than this.
    #[arg(long, value_name = "TIME", value_parser = timeout, default_value = "30m", help_heading = WHEN)]
    #[arg(hide_short_help = true)]
    pub timeout: Duration,
    /// How long a node or a pod may be silent before it is given up.
    #[arg(long, value_name = "TIME", value_parser = timeout, hide = true)]
    pub longest_silence: Option<Duration>,
    /// Go on where a check that rests on a guess would refuse.
    #[arg(long, help_heading = None, hide_short_help = true)]
    pub force: bool,
    /// Print one JSON result on stdout.
    #[arg(long, help_heading = None, hide_short_help = true)]
    json: bool,
    /// Print a line of JSON on stdout for each event, as it happens.
    #[arg(long, conflicts_with = "json", help_heading = None, hide_short_help = true)]
    json_lines: bool,
}

impl CommonArgs {
    /// What stdout gets.
    pub fn format(&self) -> Format {
        match (self.json, self.json_lines) {
            (true, _) => Format::Json,
            (_, true) => Format::Lines,
            _ => Format::Text,
        }
    }

    /// What these arguments point at.
    pub fn selection(&self) -> Selection {
        let mut selection = self.select.selection();
        selection.register_library = self.register_library.clone();
        selection
    }

    /// What these arguments ask of each job.
    pub fn options(&self) -> Options {
        let options = Options::new().timeout(self.timeout).force(self.force);
        match &self.output_directory {
            Some(directory) => options.output_directory(directory),
            None => options,
        }
    }
}
