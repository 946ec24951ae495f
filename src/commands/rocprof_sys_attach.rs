//! `rocprof-sys-attach`: AMD's flags, variables, lines and exit codes over our own attach.

use std::path::PathBuf;

use attach_lib::internal::text::for_terminal;
use attach_lib::{AttachStatus, Cause, Options, Plan, Problem, Selection, Tool};

use super::amd;
use crate::args::{RocprofSysAttach, distinct};
use crate::exit::Exit;
use crate::{console, spelling};

fn say(text: String) {
    console::print(&format!("[rocprof-sys-attach] {text}\n"));
}

fn complain(text: String) {
    console::aside(&format!("[rocprof-sys-attach] {text}\n"));
}

pub fn run(args: &RocprofSysAttach) -> Exit {
    let plan = match plan(args) {
        Ok(plan) => plan,
        Err(problem) => {
            console::error(&problem.worded(spelling::rocprof_sys_attach));
            return Exit::Failed;
        }
    };
    let Ok(interrupts) = amd::listen() else { return Exit::Failed };
    let mut selection = Selection::default();
    selection.pids = distinct(&args.pid);
    selection.pids.sort_unstable();

    for pid in &selection.pids {
        say(format!("Trying to attach to process {pid}"));
    }
    let mut exit = Exit::Done;
    let mut name_missed = |attached: &[i32]| {
        for pid in selection.pids.iter().filter(|pid| !attached.contains(pid)) {
            complain(format!("Failed to attach to process {pid}"));
            exit = Exit::Failed;
        }
    };
    let until = match args.detach_after {
        Some(duration) => format!("Detaching after {} second(s).", duration.as_secs_f64()),
        None => "Press ENTER to detach.".into(),
    };
    let detached = amd::capture(&selection, &plan, spelling::rocprof_sys_attach, &interrupts, |runner| {
        name_missed(&runner.pids());
        for pid in runner.pids() {
            say(format!("Attached to process {pid}. {until}"));
        }
        amd::wait(runner, args.detach_after);
    });
    for (pid, status) in detached.inspect_err(|_| name_missed(&[])).into_iter().flatten() {
        if status == AttachStatus::Success {
            say(format!("Detached from process {pid}"));
        } else {
            complain(format!("Failed to detach from process {pid}"));
            exit = Exit::Failed;
        }
    }
    exit
}

fn plan(args: &RocprofSysAttach) -> Result<Plan, Problem> {
    let mut options = Options::new().forward_environment().in_place().tool(Tool::RocprofSys);
    if !args.format.is_empty() {
        options = options.option("--output-format", &args.format);
    }
    let variable = "ROCPROFSYS_OUTPUT_PATH";
    let inherited = std::env::var_os(variable)
        .filter(|path| !path.is_empty() && !attach_lib::internal::launch::is_left_behind(variable))
        .map(PathBuf::from);
    let output =
        args.output.clone().or(inherited).map_or_else(|| std::path::absolute("rocprof-sys-output"), Ok);
    let output = output.map_err(|error| {
        Problem::new(Cause::Output, format!("the current directory cannot be used: {error}"))
            .fix("name another with -o.")
    })?;
    let plan = options.output_directory(&output).plan()?;
    say(format!("Output path: {}", for_terminal(output)));
    Ok(plan)
}
