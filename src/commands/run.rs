//! `rocattach run`: becomes a command that can be attached to.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;

use attach_lib::text::{quoted, shown};
use attach_lib::{Cause, Problem, launch};
use nix::unistd::execvpe;

use crate::args::RunArgs;
use crate::console;
use crate::exit::{CANNOT_RUN, Exit, NOT_FOUND};

pub fn run(args: &RunArgs) -> Exit {
    let Some((program, arguments)) = args.command.split_first() else { return Exit::Usage };
    let launch = launch::prepare(program, arguments);
    for warning in &launch.warnings {
        console::warning(warning);
    }
    if args.print {
        for (name, value) in &launch.variables {
            console::print(&format!("{name}={}\n", quoted(value)));
        }
        return Exit::Done;
    }
    let error = if launch.ignores_sigpipe {
        exec_keeping_signals(&args.command, &launch.variables)
    } else {
        // This gives SIGPIPE, which Rust ignores, its default action back.
        Command::new(program).args(arguments).envs(launch.variables).exec()
    };
    let mut problem = Problem::new(Cause::System, format!("cannot run {}: {error}", shown(program)));
    if error.kind() != ErrorKind::NotFound {
        console::error(&problem);
        std::process::exit(CANNOT_RUN);
    }
    if program.as_encoded_bytes().contains(&b'=') {
        problem = problem.fix("set variables before `rocattach run`, not after it.");
    }
    console::error(&problem);
    std::process::exit(NOT_FOUND)
}

fn exec_keeping_signals(command: &[OsString], variables: &[(&str, OsString)]) -> io::Error {
    let mut environment = BTreeMap::from_iter(std::env::vars_os());
    environment.extend(variables.iter().map(|(name, value)| (name.into(), value.clone())));
    // Neither an argument nor a variable can hold a zero.
    let text = |word: &OsStr| CString::new(word.as_encoded_bytes()).unwrap_or_default();
    let pair = |(name, value): (OsString, OsString)| text(&[name, value].join("=".as_ref()));
    let (words, pairs) =
        (Vec::from_iter(command.iter().map(|word| text(word))), environment.into_iter().map(pair));
    let Err(errno) = execvpe(&words[0], &words, &Vec::from_iter(pairs));
    errno.into()
}
