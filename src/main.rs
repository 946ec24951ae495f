//! The `rocattach` command.

mod args;
mod commands;
mod confined;
mod console;
mod cycle;
mod exit;
mod fleet;
mod interrupts;
mod keyboard;
mod ourselves;
mod progress;
mod render;
mod report;
mod results;
mod spelling;
mod stacks;
mod timed;
mod watcher;
mod workload;

use std::process::ExitCode;

fn main() -> ExitCode {
    attach_lib::internal::launch::notice_children();
    console::finish(commands::run(args::Invocation::from_command_line())).into()
}
