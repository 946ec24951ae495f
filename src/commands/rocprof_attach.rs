//! `rocprof-attach`: AMD's flags, variables, lines and exit codes over our own attach.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use attach_lib::discover::Selection;
use attach_lib::problem::{Cause, Problem};
use attach_lib::rocm::{AttachStatus, ToolOptions, options};
use attach_lib::session::{Attacher, Error, Plan, Worker};
use attach_lib::text::shown;

use super::stand_in;
use crate::args::RocprofAttach;
use crate::console::print;
use crate::exit::Exit;

fn complain(level: &str, text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "rocprof-attach: {level}: {text}");
}

pub fn run(args: &RocprofAttach) -> Exit {
    let (mut tool_options, warnings) = ToolOptions::from_environment();
    warnings.iter().for_each(|warning| complain("WARNING", warning));
    tool_options.tools.clone_from(&args.attach_tool_library);
    if let Err(problem) = options::vet(&mut tool_options.settings) {
        complain("ERROR", problem);
        return Exit::Usage;
    }
    // Where AMD's lines name the library that does the work, ours name this program.
    let library = shown(std::env::current_exe().unwrap_or_else(|_| "rocattach".into()));
    if let Some(named) = &args.attach_library {
        complain("WARNING", format!("{} is not loaded: the attach library is built in", shown(named)));
    }
    capture(args, &Plan { tool_options, ..Plan::default() }, &library).unwrap_or_else(|status| {
        complain("ERROR", format!("Calling attach in {library} returned non-zero status {}", status as u8));
        Exit::Failed
    })
}

fn capture(args: &RocprofAttach, plan: &Plan, library: &str) -> Result<Exit, AttachStatus> {
    let sigint = Arc::new(AtomicBool::new(false));
    let _ = signal_hook::flag::register(signal_hook::consts::SIGINT, sigint.clone());
    let interrupts = stand_in::listen()?;
    let target = format!("PID {} using library {library}", args.pid);

    print(&format!("Attaching to {target}\n"));
    let selection =
        Selection { pids: vec![args.pid], children: args.attach_children, ..Selection::default() };
    let check = |subject| check(subject, plan, args.fallback_tool_library.as_ref());
    let mut held = stand_in::attach(&selection, check, &interrupts)?;
    print(&format!("Attaching to {target} :: success\n"));

    match args.attach_duration_msec {
        Some(duration) => print(&format!("Attaching for {} msec...\n", duration.as_millis())),
        None => print("Press Enter to detach..."),
    }
    let _ = io::stdout().flush();
    held.hold(args.attach_duration_msec);
    if sigint.load(Ordering::SeqCst) {
        print("\nCaught signal SIGINT\n");
    }

    print("Detaching. Please wait, this can take up to 1-2 minutes\n");
    match held.detach().into_iter().find(|(_, status)| *status != AttachStatus::Success) {
        None => print(&format!("Detaching from {target} :: success\n")),
        Some((_, status)) => {
            print(&format!("Calling detach in {library} returned non-zero status {}\n", status as u8));
            return Ok(Exit::Failed);
        }
    }
    Ok(Exit::Done)
}

/// Checks one process, with the fallback as its tool if none is named and it has none of its own.
fn check(subject: Worker, plan: &Plan, fallback: Option<&OsString>) -> Result<Attacher, Error> {
    let Some(fallback) = fallback.filter(|_| plan.tool_options.lacks_tool(&subject.job)) else {
        return Attacher::check(subject, plan);
    };
    let pid = subject.job.process().pid();
    let tool_options = ToolOptions { tools: Some(fallback.clone()), ..plan.tool_options.clone() };
    let mut attacher = Attacher::check(subject, &Plan { tool_options, ..Plan::default() })?;
    let message = format!("the ROCm of pid {pid} has no tool library, so {} is used", shown(fallback));
    attacher.diagnostics.warn(Problem::new(Cause::Library, message));
    Ok(attacher)
}
