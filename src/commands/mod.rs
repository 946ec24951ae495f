//! The commands, one file each.

mod amd;
mod capture;
mod counters;
mod doctor;
mod list;
mod manual;
mod node;
mod report;
mod resolve;
mod rocprof_attach;
mod rocprof_sys_attach;
mod run;
mod serve;
mod start;
mod stop;

use crate::args::{Cli, Command, Invocation};
use crate::exit::Exit;

/// Runs the command that the command line names.
pub fn run(invocation: Invocation) -> Exit {
    match invocation {
        Invocation::Own(cli) => run_own(*cli),
        Invocation::RocprofAttach(args) => rocprof_attach::run(&args),
        Invocation::RocprofSysAttach(args) => rocprof_sys_attach::run(&args),
        Invocation::Node => serve::run(),
        Invocation::Standby(arguments) => crate::workload::stand_by(&arguments),
    }
}

fn run_own(cli: Cli) -> Exit {
    match cli.command {
        None => capture::run(&cli.capture, None),
        Some(Command::Start(args)) => start::run(&args, None),
        Some(Command::Run(args)) => run::run(&args),
        Some(Command::Stop(args)) => stop::run(&args, None),
        Some(Command::Report(args)) => report::run(&args),
        Some(Command::List(args)) => list::run(&args, None),
        Some(Command::Counters(args)) => counters::run(&args),
        Some(Command::Doctor(args)) => doctor::run(&args, None),
        Some(Command::Completions { shell }) => manual::completions(shell),
        Some(Command::Man) => manual::man_page(),
        Some(Command::Resolve(args)) => resolve::run(&args),
    }
}
