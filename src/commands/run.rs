//! `rocattach run`: becomes a command that can be attached to.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::process::Command;

use attach_lib::internal::launch;
use attach_lib::internal::text::{for_terminal, quoted};
use attach_lib::{Cause, Problem};

use crate::args::RunArgs;
use crate::console;
use crate::exit::{CANNOT_RUN, Exit, NOT_FOUND};

pub fn run(args: &RunArgs) -> Exit {
    let launch = match launch::prepare(&args.command, args.library_dir.as_deref()) {
        Ok(launch) => launch,
        Err(problem) => {
            console::error(&problem);
            return Exit::Usage;
        }
    };
    console::tell_all(&launch.diagnostics);
    if args.print {
        for (name, value) in &launch.variables {
            console::print(&format!("{name}={}\n", quoted(value)));
        }
        return Exit::Done;
    }
    let Some((program, arguments)) = launch.command.split_first() else { return Exit::Usage };
    let error =
        launch::with_given_signals(Command::new(program).args(arguments).envs(launch.variables)).exec();
    let mut problem = Problem::new(Cause::System, format!("cannot run {}: {error}", for_terminal(program)));
    if error.kind() != ErrorKind::NotFound {
        console::error(&problem);
        std::process::exit(CANNOT_RUN);
    }
    let script = std::fs::File::open(program)
        .ok()
        .and_then(|file| BufReader::new(file.take(256)).lines().next()?.ok());
    if let Some(interpreter) = script.as_ref().and_then(|line| line.strip_prefix("#!")) {
        problem = problem.detail(format!("Its interpreter is {}.", interpreter.trim()));
    } else if program.as_encoded_bytes().contains(&b'=') {
        problem = problem.fix("set variables before `rocattach run`, not after it.");
    }
    console::error(&problem);
    std::process::exit(NOT_FOUND)
}
