//! The command line, defined once for parsing, help, the man page and completions.

mod amd;
mod collect;
mod counters;
mod doctor;
mod help;
mod list;
mod pods;
mod report;
mod run;
mod select;
mod sent;
mod size;
mod stacks;
mod values;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use attach_lib::{Options, Selection, Tool};
use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::{Deserialize, Serialize};

pub use amd::{RocprofAttach, RocprofSysAttach};
pub use counters::CountersArgs;
pub use doctor::DoctorArgs;
pub use list::ListArgs;
pub use pods::PodArgs;
pub use report::ReportArgs;
pub use run::RunArgs;
pub use select::{NodeArgs, SelectArgs};
pub use sent::Task;
pub use stacks::StacksArgs;
pub use values::{Cycles, distinct};
use values::{PROCESSES, count, cycles, directory, duration, instant, milliseconds, pid, timeout, variable};

use crate::results::Format;
use crate::workload::STANDBY;

/// The one argument of a node of a fan-out.
pub const AS_NODE: &str = "--fanned-out";

/// The first argument of the process that `start` leaves behind.
pub const AS_WATCHER: &str = "--watching";

const WHEN: &str = "When";
const RESULTS: &str = "Tool and results";

const EXIT_CODES: &str = "\
Exit codes:
  0  all done, and the files are complete
  1  failed in or after a call, or the command after -- failed
  2  wrong usage
  3  refused; the job was not touched
  4  timed out or let go; the outcome is not known yet
  5  only some of several processes succeeded";

/// A command line, read as the name under which we run demands.
#[derive(Debug)]
pub enum Invocation {
    Own(Box<Cli>),
    RocprofAttach(RocprofAttach),
    RocprofSysAttach(RocprofSysAttach),
    /// The process that becomes the command after `--`.
    Standby(Vec<OsString>),
    /// One node of a fan-out, which is told the rest on stdin.
    Node,
    /// The process that `start` leaves behind, with its orders.
    Watcher(OsString),
}

impl Invocation {
    /// Parses the command line, or exits with help or a usage error.
    pub fn from_command_line() -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        match Path::new(&program).file_name().and_then(|name| name.to_str()) {
            Some("rocprof-attach") => {
                let matches = without_leftovers(RocprofAttach::command()).get_matches();
                Self::RocprofAttach(
                    RocprofAttach::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()),
                )
            }
            // AMD's has no code of its own for wrong usage.
            Some("rocprof-sys-attach") => {
                Self::RocprofSysAttach(RocprofSysAttach::try_parse().unwrap_or_else(|error| {
                    let _ = error.print();
                    std::process::exit(error.use_stderr().into())
                }))
            }
            Some(STANDBY) => Self::Standby(std::env::args_os().skip(1).collect()),
            _ => Self::under_own_name(),
        }
    }

    fn under_own_name() -> Self {
        if std::env::args_os().skip(1).eq([AS_NODE]) {
            return Self::Node;
        }
        if std::env::args_os().nth(1).is_some_and(|word| word == AS_WATCHER) {
            return Self::Watcher(std::env::args_os().nth(2).unwrap_or_default());
        }
        Self::Own(Box::new(Cli::from_command_line()))
    }
}

/// Keeps options from taking their values from variables that an attach has left in an ancestor of ours.
fn without_leftovers(command: clap::Command) -> clap::Command {
    command.mut_args(|option| {
        if option.get_env().is_some_and(attach_lib::internal::launch::is_left_behind) {
            option.env(None)
        } else {
            option
        }
    })
}

/// Attach AMD's ROCm profiler to a running GPU job, and detach again.
///
/// Start the job with `rocattach run`. It carries on even if rocattach is killed. Variables named
/// ROCP* are forwarded to it.
#[derive(Debug, Parser)]
#[command(name = "rocattach", version, max_term_width = 100, after_long_help = EXIT_CODES)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
#[command(disable_help_subcommand = true, args_override_self = true)]
#[command(
    override_usage = "rocattach (--pid|--name|--container|--pod|...) WHICH [OPTIONS] [-- CMD]\n       rocattach <COMMAND>"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub capture: CaptureArgs,
}

impl Cli {
    fn from_command_line() -> Self {
        Self::plain_capture().unwrap_or_else(Self::any_command)
    }

    /// A capture with no mistake in it. Defining the subcommands takes longer than parsing that.
    fn plain_capture() -> Option<Self> {
        if !std::env::args_os().nth(1)?.as_encoded_bytes().starts_with(b"-") {
            return None;
        }
        let command = clap::Command::new("rocattach").args_override_self(true).disable_help_flag(true);
        let command = without_leftovers(CaptureArgs::augment_args(command));
        let capture = CaptureArgs::from_arg_matches_mut(&mut command.try_get_matches().ok()?).ok()?;
        (!capture.repeats_a_command()).then_some(Self { command: None, capture })
    }

    fn any_command() -> Self {
        let mut words = as_meant(std::env::args_os().collect());
        let command = without_leftovers(Self::command()).mut_subcommands(without_leftovers);
        let mut command = help::shaped_for(command, &mut words);
        let parsed = command.try_get_matches_from_mut(words);
        let parsed = parsed.and_then(|mut matches| Self::from_arg_matches_mut(&mut matches));
        let cli = parsed.unwrap_or_else(|error| match better_message(&error) {
            Some(message) => command.error(ErrorKind::UnknownArgument, message).exit(),
            None => error.exit(),
        });
        if cli.capture.repeats_a_command() {
            let message = "a command after -- is captured once: leave out --cycles, or repeat it in a script";
            command.error(ErrorKind::ArgumentConflict, message).exit();
        }
        cli
    }
}

/// A command line in which `help` and `attach`, which other programs have, are spelled our way.
fn as_meant(mut words: Vec<OsString>) -> Vec<OsString> {
    if words.get(1).is_some_and(|word| word == "help") || (words.len() == 2 && words[1] == "attach") {
        words.push("--help".into());
        words.remove(1);
    }
    if words.get(1).is_some_and(|word| word == "attach") {
        words.remove(1);
    }
    words
}

/// What to say in place of clap's message, where the mistake is a known one.
fn better_message(error: &clap::Error) -> Option<String> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let is_capture = words.first().is_some_and(|word| word.as_encoded_bytes().starts_with(b"-"));
    let has_command = words.iter().any(|word| word == "--");
    let missing = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    // To rocprofv3, what follows `--` is the job itself.
    if is_capture
        && has_command
        && error.kind() == ErrorKind::MissingRequiredArgument
        && missing.contains("--pid")
    {
        return Some(
            "a capture starts no job: start it with `rocattach run`, and name it with --pid. What follows -- \
             runs beside it, as a benchmark does"
                .into(),
        );
    }
    let word = error.get(ContextKind::InvalidSubcommand).map_or(missing, ToString::to_string);
    if !matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument) {
        return None;
    }
    if word == "--format" {
        return Some("the format of the results follows -f, as in -f csv; --json is for stdout".into());
    }
    pid(&word).ok().map(|pid| format!("a pid follows -p: rocattach -p {pid}"))
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Attach and return, leaving the session open.
    #[command(args_override_self = true)]
    #[command(override_usage = "rocattach start (--pid|--name|--container|--pod|...) WHICH [OPTIONS]")]
    Start(Box<StartArgs>),
    /// Start a job so that it can be attached to.
    Run(RunArgs),
    /// End an open session and deliver its results.
    #[command(args_override_self = true)]
    Stop(StopArgs),
    /// Say what is slow, from the files of a capture.
    Report(ReportArgs),
    /// Say which rank of a hung job is stuck, and where.
    Stacks(StacksArgs),
    /// Show each ROCm process and whether it can be attached to.
    List(ListArgs),
    /// Name what stands between you and a trace, and how to fix it.
    #[command(long_flag = "doctor")]
    Doctor(DoctorArgs),
    /// List the hardware counters of a job's GPU.
    Counters(CountersArgs),
    /// Print the addresses of symbols in a process, untraced.
    Resolve(ResolveArgs),
    /// Print a shell's completion script.
    Completions {
        /// The shell.
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the man page.
    #[command(hide = true)]
    Man,
}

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
    fn repeats_a_command(&self) -> bool {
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

#[derive(Debug, Args)]
pub struct ResolveArgs {
    /// The process.
    #[arg(short, long, value_parser = pid)]
    pub pid: i32,
    /// A library's name, or the start of it up to a dot, or its path [default: librocprofiler-register.so]
    #[arg(long, alias = "register-library", value_name = "NAME")]
    pub library: Option<PathBuf>,
    /// Functions to look up [default: the attach and detach entry points]
    #[arg(value_name = "SYMBOL")]
    pub symbols: Vec<String>,
    /// Also show the segments, the mappings and every candidate for the load bias.
    #[arg(short, long)]
    pub verbose: bool,
    /// Print one JSON result on stdout.
    #[arg(long)]
    pub json: bool,
}
