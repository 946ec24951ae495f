//! The `rocattach` command.

mod args;
mod commands;
mod console;
mod exit;
mod fleet;
mod history;
mod interrupts;
mod keep;
mod keyboard;
mod parallel;
mod progress;
mod render;
mod report;
mod reserve;
mod results;
mod runner;
mod spelling;
mod workload;

use std::process::ExitCode;

fn main() -> ExitCode {
    attach_lib::launch::notice_children();
    commands::run(args::Invocation::from_command_line()).into()
}
