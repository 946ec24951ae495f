//! `rocprof-sys-attach`: AMD's flags, variables, lines and exit codes over our own attach.

use std::io::{self, Write};
use std::path::PathBuf;

use attach_lib::text::shown;
use attach_lib::{AttachStatus, Cause, Options, Plan, Problem, Selection, Tool};

use super::amd;
use crate::args::{RocprofSysAttach, distinct};
use crate::exit::Exit;
use crate::{console, spelling};

fn say(text: String) {
    console::print(&format!("[rocprof-sys-attach] {text}\n"));
}

fn complain(text: String) {
    let _ = writeln!(io::stderr(), "[rocprof-sys-attach] {text}");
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
    let held = amd::attach(&selection, &plan, spelling::rocprof_sys_attach, &interrupts).ok();
    let mut exit = Exit::Done;
    for pid in selection.pids.iter().filter(|pid| held.as_ref().is_none_or(|held| !held.pids.contains(pid))) {
        complain(format!("Failed to attach to process {pid}"));
        exit = Exit::Failed;
    }
    let Some(mut held) = held else { return Exit::Failed };

    let until = match args.detach_after {
        Some(duration) => format!("Detaching after {} second(s).", duration.as_secs_f64()),
        None => "Press ENTER to detach.".into(),
    };
    for pid in &held.pids {
        say(format!("Attached to process {pid}. {until}"));
    }
    held.hold(args.detach_after);

    for (pid, status) in held.detach() {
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
        .filter(|path| !path.is_empty() && !attach_lib::launch::is_left_behind(variable))
        .map(PathBuf::from);
    let output =
        args.output.clone().or(inherited).map_or_else(|| std::path::absolute("rocprof-sys-output"), Ok);
    let output = output.map_err(|error| {
        Problem::new(Cause::Output, format!("the current directory cannot be used: {error}"))
            .fix("name another with -o.")
    })?;
    let plan = options.output_directory(&output).plan()?;
    say(format!("Output path: {}", shown(output)));
    Ok(plan)
}
