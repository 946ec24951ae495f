//! The commands, one file each.

mod amd;
mod call;
mod counters;
mod doctor;
mod list;
mod look;
mod manual;
mod report;
mod resolve;
mod rocprof_attach;
mod rocprof_sys_attach;
mod run;
mod serve;
mod stacks;

use crate::args::{Cli, Command, Invocation, Task};
use crate::exit::Exit;

/// Runs the command that the command line names.
pub fn run(invocation: Invocation) -> Exit {
    match invocation {
        Invocation::Own(cli) => run_own(*cli),
        Invocation::RocprofAttach(args) => rocprof_attach::run(&args),
        Invocation::RocprofSysAttach(args) => rocprof_sys_attach::run(&args),
        Invocation::Node => serve::run(),
        Invocation::Watcher(orders) => crate::watcher::serve(&orders),
        Invocation::Parser => {
            crate::report::serve();
            Exit::Done
        }
        Invocation::Unwinder => crate::stacks::serve().map_or(Exit::Failed, |()| Exit::Done),
        Invocation::Standby(arguments) => crate::workload::stand_by(&arguments),
    }
}

fn run_own(cli: Cli) -> Exit {
    match cli.command {
        None => call::run(&Task::Capture(cli.capture.into())),
        Some(Command::Start(args)) => call::run(&Task::Start(args)),
        Some(Command::Run(args)) => run::run(&args),
        Some(Command::Stop(args)) => call::run(&Task::Stop(args.into())),
        Some(Command::Report(args)) => report::run(&args),
        Some(Command::Stacks(args)) => stacks::run(&args),
        Some(Command::List(args)) => list::run(&args),
        Some(Command::Counters(args)) => counters::run(&args),
        Some(Command::Doctor(args)) => doctor::run(&args),
        Some(Command::Completions { shell }) => manual::completions(shell),
        Some(Command::Man) => manual::man_page(),
        Some(Command::Resolve(args)) => resolve::run(&args),
    }
}
