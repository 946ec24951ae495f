//! `rocprof-sys-attach`: AMD's flags, variables, lines and exit codes over our own attach.

use std::io::{self, Write};
use std::path::PathBuf;

use attach_lib::discover::Selection;
use attach_lib::problem::{Cause, Problem};
use attach_lib::process::Pid;
use attach_lib::rocm::{AttachStatus, Tool, ToolOptions, names, options};
use attach_lib::session::{Attacher, Plan};
use attach_lib::text::shown;

use super::stand_in;
use crate::args::RocprofSysAttach;
use crate::console;
use crate::exit::Exit;

fn say(text: String) {
    console::print(&format!("[rocprof-sys-attach] {text}\n"));
}

fn complain(text: String) {
    let _ = writeln!(io::stderr(), "[rocprof-sys-attach] {text}");
}

pub fn run(args: &RocprofSysAttach) -> Exit {
    let Ok(plan) = plan(args).inspect_err(console::error) else { return Exit::Failed };
    let Ok(interrupts) = stand_in::listen() else { return Exit::Failed };
    let mut pids: Vec<Pid> = args.pid.iter().flat_map(|list| &list.0).copied().collect();
    pids.sort();
    pids.dedup();

    pids.iter().for_each(|pid| say(format!("Trying to attach to process {pid}")));
    let selection = Selection { pids: pids.clone(), ..Selection::default() };
    let held = stand_in::attach(&selection, |subject| Attacher::check(subject, &plan), &interrupts).ok();
    pids.retain(|pid| held.as_ref().is_none_or(|held| !held.pids.contains(&pid.as_raw())));
    pids.iter().for_each(|pid| complain(format!("Failed to attach to process {pid}")));
    let Some(mut held) = held else { return Exit::Failed };

    let until = match args.detach_after {
        Some(duration) => format!("Detaching after {} second(s).", duration.as_secs_f64()),
        None => "Press ENTER to detach.".into(),
    };
    held.pids.iter().for_each(|pid| say(format!("Attached to process {pid}. {until}")));
    held.hold(args.detach_after);

    let mut exit = if pids.is_empty() { Exit::Done } else { Exit::Failed };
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
    let (mut tool_options, warnings) = ToolOptions::from_environment();
    warnings.iter().for_each(console::warning);
    tool_options.tool = Some(Tool::RocprofSys);
    let settings = &mut tool_options.settings;
    if !args.format.is_empty() {
        let formats = args.format.join(",");
        Tool::set_systems_formats(&formats, settings)
            .map_err(|why| Problem::new(Cause::Settings, format!("invalid format '{formats}': {why}")))?;
    }
    let inherited =
        settings.take(names::SYSTEMS_OUTPUT_PATH).filter(|path| !path.is_empty()).map(PathBuf::from);
    let output =
        args.output.clone().or(inherited).map_or_else(|| std::path::absolute("rocprof-sys-output"), Ok);
    let output = output.map_err(|error| {
        Problem::new(Cause::Output, format!("the current directory cannot be used: {error}"))
            .fix("name another with -o.")
    })?;
    settings.set(names::SYSTEMS_OUTPUT_PATH, &output);
    options::vet(settings)?;
    say(format!("Output path: {}", shown(output)));
    Ok(Plan { tool_options, ..Plan::default() })
}
