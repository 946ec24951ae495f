//! `rocprof-attach`: AMD's flags, variables, lines and exit codes over our own attach.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use attach_lib::internal::text::for_terminal;
use attach_lib::{AttachStatus, Options, Plan, Selection};

use super::amd;
use crate::args::RocprofAttach;
use crate::console::{aside, print};
use crate::exit::Exit;
use crate::spelling;

fn complain(level: &str, text: impl std::fmt::Display) {
    aside(&format!("rocprof-attach: {level}: {text}\n"));
}

pub fn run(args: &RocprofAttach) -> Exit {
    let mut options = Options::new().forward_environment().in_place();
    if let Some(library) = &args.attach_tool_library {
        options = options.tool_library(library);
    }
    if let Some(library) = &args.fallback_tool_library {
        options = options.fallback_tool_library(library);
    }
    let mut plan = match options.plan() {
        Ok(plan) => plan,
        Err(problem) => {
            complain("ERROR", problem.worded(spelling::rocprof_attach));
            return Exit::Usage;
        }
    };
    for warning in plan.warnings.drain(..) {
        complain("WARNING", warning.worded(spelling::rocprof_attach));
    }
    // Where AMD's lines name the library that does the work, ours name this program.
    let library = for_terminal(std::env::current_exe().unwrap_or_else(|_| "rocattach".into()));
    if let Some(named) = &args.attach_library {
        complain("WARNING", format!("{} is not loaded: the attach library is built in", for_terminal(named)));
    }
    capture(args, &plan, &library).unwrap_or_else(|status| {
        complain("ERROR", format!("Calling attach in {library} returned non-zero status {}", status as u8));
        Exit::Failed
    })
}

fn capture(args: &RocprofAttach, plan: &Plan, library: &str) -> Result<Exit, AttachStatus> {
    let sigint = Arc::new(AtomicBool::new(false));
    let _ = signal_hook::flag::register(signal_hook::consts::SIGINT, sigint.clone());
    let interrupts = amd::listen()?;
    let target = format!("PID {} using library {library}", args.pid);

    print(&format!("Attaching to {target}\n"));
    let mut selection = Selection::default();
    (selection.pids, selection.children) = (vec![args.pid], args.attach_children);
    let detached = amd::capture(&selection, plan, spelling::rocprof_attach, &interrupts, |runner| {
        print(&format!("Attaching to {target} :: success\n"));
        match args.attach_duration_msec {
            Some(duration) => print(&format!("Attaching for {} msec...\n", duration.as_millis())),
            None => print("Press Enter to detach..."),
        }
        amd::wait(runner, args.attach_duration_msec);
        if sigint.load(Ordering::SeqCst) {
            print("\nCaught signal SIGINT\n");
        }
        print("Detaching. Please wait, this can take up to 1-2 minutes\n");
    })?;
    match detached.into_iter().find(|(_, status)| *status != AttachStatus::Success) {
        None => print(&format!("Detaching from {target} :: success\n")),
        Some((_, status)) => {
            print(&format!("Calling detach in {library} returned non-zero status {}\n", status as u8));
            return Ok(Exit::Failed);
        }
    }
    Ok(Exit::Done)
}
