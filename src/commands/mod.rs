//! The commands, one file each, and what those that call into jobs share.

mod capture;
mod doctor;
mod list;
mod manual;
mod resolve;
mod rocprof_attach;
mod rocprof_sys_attach;
mod stand_in;
mod start;
mod stop;

use std::sync::Arc;

use attach_lib::problem::{Cause, Problem};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::args::{Cli, Command, CommonArgs, Invocation};
use crate::cluster::{self, Uplink};
use crate::exit::Exit;
use crate::interrupts::Interrupts;
use crate::results::{Envelope, Results};
use crate::{console, render};

/// Runs the command that the command line names.
pub fn run(invocation: Invocation) -> Exit {
    match invocation {
        Invocation::Own(cli) => run_own(*cli),
        Invocation::RocprofAttach(args) => rocprof_attach::run(&args),
        Invocation::RocprofSysAttach(args) => rocprof_sys_attach::run(&args),
    }
}

fn run_own(cli: Cli) -> Exit {
    match cli.command {
        None => capture::run(&cli.capture),
        Some(Command::Start(args)) => start::run(&args),
        Some(Command::Stop(args)) => stop::run(&args),
        Some(Command::List(args)) => list::run(&args),
        Some(Command::Doctor(args)) => doctor::run(&args),
        Some(Command::Completions { shell }) => manual::completions(shell),
        Some(Command::Man) => manual::man_page(),
        Some(Command::Resolve(args)) => resolve::run(&args),
    }
}

/// What a command works with on one node.
pub struct Context<'a> {
    /// What the user has asked for by signals.
    pub interrupts: &'a Arc<Interrupts>,
    /// The line to the rocattach that started us, if we are one node of a fan-out.
    pub uplink: Option<&'a Uplink>,
}

impl Context<'_> {
    /// Says what is going on, unless that is for the rocattach that started us to say.
    fn status(&self, text: &str) {
        if self.uplink.is_none() {
            console::status(text);
        }
    }
}

/// Gets this process ready to call into jobs, and starts to listen for signals.
fn prepare() -> Result<Arc<Interrupts>, Problem> {
    make_room_for_descriptors();
    Interrupts::listen()
        .map_err(|error| Problem::new(Cause::System, format!("cannot listen for signals: {error}")))
}

/// Runs `work` here, or has each node of a Slurm job run it, and prints the result.
fn execute(
    command: &str,
    args: &CommonArgs,
    fan_out: cluster::Orders,
    work: impl FnOnce(&Context<'_>) -> Results,
) -> Exit {
    let interrupts = match prepare() {
        Ok(interrupts) => interrupts,
        Err(problem) => return stop_short(command, args, problem, Exit::Refused),
    };
    if args.fanned_out {
        let uplink = Uplink::open(&interrupts);
        uplink.send(&work(&Context { interrupts: &interrupts, uplink: Some(&uplink) }));
        // The report says how it went; any other code would only make srun complain.
        return Exit::Done;
    }
    let report = match cluster::nodes_to_reach(args) {
        Ok(Some(nodes)) => cluster::fan_out(&nodes, args, fan_out, &interrupts),
        Ok(None) => work(&Context { interrupts: &interrupts, uplink: None }),
        Err(problem) => return stop_short(command, args, problem, Exit::Refused),
    };
    if args.json {
        console::print_json(&Envelope::new(command, report.exit(), &report));
    } else {
        render::summary(&report);
    }
    report.exit()
}

/// Each process takes about ten descriptors.
fn make_room_for_descriptors() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    // Once there are threads, each doubling of the kernel's table stalls them all for milliseconds.
    let _ = fcntl(std::io::stdin(), FcntlArg::F_DUPFD_CLOEXEC(2047)).and_then(nix::unistd::close);
}

/// Ends a command that has not got as far as any process.
fn stop_short(command: &str, args: &CommonArgs, problem: Problem, exit: Exit) -> Exit {
    console::error(&problem);
    if args.json {
        console::print_json(&Envelope::new(command, exit, Results::of_error(problem)));
    }
    exit
}
