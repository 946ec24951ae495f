//! The command line, defined once for parsing, help, the man page and completions.

mod amd;
mod capture;
mod collect;
mod counters;
mod doctor;
mod help;
mod list;
mod pods;
mod report;
mod resolve;
mod run;
mod select;
mod sent;
mod size;
mod stacks;
mod values;

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

pub use amd::{RocprofAttach, RocprofSysAttach};
pub use capture::{CaptureArgs, CommonArgs, StartArgs, StopArgs};
pub use counters::CountersArgs;
pub use doctor::DoctorArgs;
pub use list::ListArgs;
pub use pods::PodArgs;
pub use report::ReportArgs;
pub use resolve::ResolveArgs;
pub use run::RunArgs;
pub use select::{NodeArgs, SelectArgs};
pub use sent::Task;
pub use stacks::StacksArgs;
use values::pid;
pub use values::{Cycles, distinct};

use crate::workload::STANDBY;

/// The one argument of a node of a fan-out.
pub const AS_NODE: &str = "--fanned-out";

/// The first argument of the process that `start` leaves behind.
pub const AS_WATCHER: &str = "--watching";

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
    /// The confined process that parses the file on standard input.
    Parser,
    /// The confined process that unwinds stacks.
    Unwinder,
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
        match &Vec::from_iter(std::env::args_os().skip(1))[..] {
            [word] if word == AS_NODE => Self::Node,
            [word, rest @ ..] if word == AS_WATCHER => {
                Self::Watcher(rest.first().cloned().unwrap_or_default())
            }
            words if words == ["report", "--child"] => Self::Parser,
            words if words == ["stacks", "--child"] => Self::Unwinder,
            _ => Self::Own(Box::new(Cli::from_command_line())),
        }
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
    if word == "--echo" {
        return Some("--dry-run shows what would be sent to the job, and sends nothing".into());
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
    #[command(override_usage = "rocattach stacks (--pid|--name|--container|--pod|...) WHICH [OPTIONS]")]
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
