//! The `rocattach` command.

mod args;
mod cluster;
mod commands;
mod console;
mod crew;
mod exit;
mod hold;
mod interrupts;
mod render;
mod results;

use std::process::ExitCode;

fn main() -> ExitCode {
    commands::run(args::Invocation::from_command_line()).into()
}
