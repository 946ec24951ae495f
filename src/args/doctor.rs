//! The arguments of `rocattach doctor`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use attach_lib::{NamePattern, Options, Selection};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::pods::PodArgs;
use super::sent;
use super::values::{PROCESSES, Pids, distinct, named, pids, timeout};

const JOB: &str = "Which job";
const CHECKS: &str = "Which checks";
const REPORT: &str = "Report";

const EXIT_CODES: &str = "\
Exit codes:
  0  no check failed
  1  a check failed
  2  wrong usage, or a check broke and none failed";

/// The form of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
#[command(args_override_self = true, after_long_help = EXIT_CODES)]
#[command(mut_args(|arg| if arg.get_help_heading() == Some(PROCESSES) { arg.help_heading(JOB) } else { arg }))]
pub struct DoctorArgs {
    /// Judge these processes and their descendants, from their own view.
    #[arg(short, long, alias = "attach", value_name = "PID", value_parser = pids, num_args = 1..)]
    #[arg(help_heading = JOB)]
    pid: Vec<Pids>,
    /// Judge the processes that have this in their title or command line.
    #[arg(long, value_name = "PATTERN", help_heading = JOB)]
    #[serde(with = "sent::text")]
    name: Option<NamePattern>,
    /// Judge the jobs in a container; --pid then means pids inside it.
    #[arg(long, value_name = "NAME", value_parser = named, help_heading = JOB)]
    pub container: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub pods: PodArgs,
    /// Which copy of librocprofiler-register to judge, if the job has several.
    #[arg(long, value_name = "PATH", help_heading = JOB, hide_short_help = true)]
    #[serde(with = "sent::path")]
    register_library: Option<PathBuf>,
    /// The tool libraries that an attach would load [default: the job's own]
    #[arg(short = 't', long, value_name = "PATH", env = "ROCPROF_ATTACH_TOOL_LIBRARY", help_heading = JOB)]
    #[arg(hide_short_help = true)]
    #[serde(skip)]
    pub tool_library: Option<OsString>,
    /// Where an attach would put its results [default: the current directory]
    #[arg(short = 'd', long, value_name = "DIR", help_heading = JOB)]
    #[serde(skip)]
    pub output_directory: Option<PathBuf>,
    /// Run only these groups, ids or globs, and what they need.
    #[arg(long, value_name = "PATTERN", num_args = 1.., help_heading = CHECKS)]
    pub only: Vec<String>,
    /// Leave out these groups, ids or globs.
    #[arg(long, value_name = "PATTERN", num_args = 1.., help_heading = CHECKS)]
    pub skip: Vec<String>,
    /// Also make a real remote call into a child, and run AMD's tools on the GPU.
    #[arg(long, help_heading = CHECKS)]
    pub run_smoke_test: bool,
    /// List the checks instead of running them.
    #[arg(long, help_heading = CHECKS)]
    pub list_checks: bool,
    /// Judge this ROCm install instead of the one that would be found.
    #[arg(long, value_name = "DIR", help_heading = CHECKS)]
    #[serde(skip)]
    pub rocm_root: Option<PathBuf>,
    /// End a child process that takes longer than this.
    #[arg(long, value_name = "TIME", value_parser = timeout, default_value = "30s", help_heading = CHECKS)]
    #[arg(hide_short_help = true)]
    pub timeout: Duration,
    /// The form of the report.
    #[arg(long, value_enum, ignore_case = true, default_value = "text", help_heading = REPORT)]
    format: Format,
    /// The same as --format json.
    #[arg(long, overrides_with = "format", help_heading = REPORT)]
    json: bool,
    /// Also write the report to this file, without colour.
    #[arg(long, value_name = "FILE", help_heading = REPORT)]
    #[serde(skip)]
    pub output: Option<PathBuf>,
    /// Show every check.
    #[arg(short, long, overrides_with = "quiet", help_heading = REPORT)]
    pub verbose: bool,
    /// Show only what warns or fails.
    #[arg(short, long, help_heading = REPORT)]
    pub quiet: bool,
    /// Use no colour, even on a terminal.
    #[arg(long, alias = "no-colour", help_heading = REPORT)]
    pub no_color: bool,
    /// Take the machine's dev, sys, proc, etc and opt from this directory, to test absent devices.
    #[arg(long, value_name = "DIR", default_value = "/", hide = true)]
    pub machine_root: PathBuf,
    /// Load this library and exit, as a child of the doctor's.
    #[arg(long, value_name = "PATH", hide = true)]
    #[serde(skip)]
    pub load_library: Option<PathBuf>,
}

impl DoctorArgs {
    /// Whether the report is JSON.
    pub fn json(&self) -> bool {
        self.json || self.format == Format::Json
    }

    /// What an attach with these arguments would ask of each job.
    pub fn options(&self) -> Options {
        let mut attach = Options::new().forward_environment();
        if let Some(library) = &self.tool_library {
            attach = attach.tool_library(library);
        }
        if let Some(root) = &self.rocm_root {
            attach = attach.option("--rocm-root", [root]);
        }
        if let Some(directory) = &self.output_directory {
            attach = attach.output_directory(directory);
        }
        attach
    }

    /// The jobs that these arguments point at, if any.
    pub fn selection(&self) -> Option<Selection> {
        if self.pid.is_empty() && self.name.is_none() && self.container.is_none() {
            return None;
        }
        let mut selection = Selection::default();
        selection.pids = distinct(&self.pid);
        selection.name = self.name.clone();
        selection.container = self.container.clone();
        selection.children = true;
        selection.register_library = self.register_library.clone();
        Some(selection)
    }
}
