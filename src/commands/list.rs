//! `rocattach list`: every ROCm process that we may see, and where it stands. It never traces.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use attach_lib::internal::text::{clipped, for_terminal};
use attach_lib::internal::{ListState, Listed};
use attach_lib::{Cause, Options, Problem};
use serde_json::json;

use super::look::{self, Seen};
use crate::args::{ListArgs, PodArgs, Task};
use crate::exit::Exit;
use crate::fleet::Placement;
use crate::fleet::pods::{self, Outbox, PodTask};
use crate::interrupts::Interrupts;
use crate::render::Table;
use crate::results::Envelope;
use crate::{console, spelling};

/// The processes of this machine, or of the job's container in this pod.
pub fn here(args: &ListArgs, pod: Option<&Placement>, outbox: Option<&Outbox>) -> Seen<Listed> {
    let mut listing = Seen::here(attach_lib::internal::list(&look::selection(&args.select, pod)));
    for problem in listing.processes.iter_mut().filter_map(|listed| listed.reason.as_mut()) {
        *problem = problem.worded(spelling::rocattach);
    }
    listing.warnings.extend(outbox.and_then(Outbox::reminder));
    listing
}

fn list_pods(args: &ListArgs) -> Result<Seen<Listed>, Problem> {
    let (pods, container) = (&args.select.pods, args.select.container.as_deref());
    let pod_task =
        PodTask { pods, container, task: &Task::List(Box::new(args.clone())), options: &Options::new() };
    Ok(Seen::gathered(pods::ask(&pod_task, &*Interrupts::listen(drop)?), |listed: &mut Listed, name| {
        (listed.identity.host, listed.pod, listed.directory) =
            (name.into(), name.split('/').next().map(Into::into), None);
    }))
}

pub fn run(args: &ListArgs) -> Exit {
    let listing = if args.select.pods.are_given() {
        list_pods(args).unwrap_or_else(Seen::nothing)
    } else {
        here(args, None, None)
    };
    let exit = listing.exit();
    if args.json {
        console::print_json(&Envelope::new("list", exit, listing));
        return exit;
    }
    let is_narrowed = !args.select.selector().is_empty() || args.select.ranks.is_some();
    if !listing.processes.is_empty() {
        print(&listing.processes, &args.select.pods);
    } else if exit == Exit::Done {
        console::status(match (listing.warnings.is_empty(), is_narrowed) {
            (false, _) => "No ROCm process is among those that can be looked into.",
            (true, false) => "No process uses ROCm.",
            (true, true) if args.select.pods.are_given() => "No ROCm process in the pods is selected.",
            (true, true) => "No ROCm process on this machine is selected.",
        });
    }
    // Most of a machine's processes are closed to a user, which is worth saying only where it may be the reason.
    if is_narrowed || listing.processes.is_empty() {
        listing.warnings.iter().for_each(console::warning);
    }
    if let Some(job) = args.select.slurm_job
        && listing.processes.is_empty()
    {
        console::note(&format!(
            "`rocattach start --dry-run --slurm-job {job}` looks at all of the job's nodes"
        ));
    }
    listing.errors.iter().for_each(console::error);
    exit
}

/// A process's state, or why it is unavailable, in the words of the JSON; or the flag that it needs.
fn label(entry: &Listed) -> String {
    let name = match (entry.state, entry.reason.as_ref().map(|problem| problem.cause)) {
        (ListState::Unavailable, Some(Cause::Permission)) => json!("no permission"),
        (ListState::Unavailable, Some(cause)) => json!(cause),
        (state, _) => json!(state),
    };
    let name = name.as_str().unwrap_or_default().replace('_', " ");
    if entry.api_only && entry.state == ListState::Unavailable { "--api-only".into() } else { name }
}

fn print(entries: &[Listed], pods: &PodArgs) {
    let width = console::width(std::io::stdout());
    // On a terminal, the end of a long path says the most.
    let tail = |path: String| match width {
        Some(width) => clipped(&path.chars().rev().collect::<String>(), width / 4).chars().rev().collect(),
        None => path,
    };
    let cells = |entry: &Listed| {
        let who = &entry.identity;
        [
            who.pid.to_string(),
            if who.inner_pid == who.pid { String::new() } else { who.inner_pid.to_string() },
            who.container
                .as_ref()
                .map(|name| clipped(name, width.map_or(usize::MAX, |width| width / 5)))
                .unwrap_or_default(),
            entry.pod.clone().unwrap_or_default(),
            who.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            label(entry),
            entry.attached_at.map(since).unwrap_or_default(),
            entry.install.as_ref().map(for_terminal).map(tail).unwrap_or_default(),
            for_terminal(&entry.command),
        ]
    };
    let titles = ["PID", "INSIDE", "CONTAINER", "POD", "RANK", "STATE", "SINCE", "ROCM", "COMMAND"];
    console::print(&Table { titles, rows: entries.iter().map(cells).collect() }.render(width));
    tell_directories(entries);
    let mut reasons = entries.iter().filter_map(|entry| Some((entry.identity.pid, entry.reason.as_ref()?)));
    if let Some((pid, problem)) = reasons.find(|(_, problem)| problem.cause != Cause::ForkedChild) {
        let selector = pods.selector().unwrap_or(format!("--pid {pid}"));
        console::note(&format!("{}; `rocattach doctor {selector}` says more", problem.message));
    }
}

/// A local time, with its date unless that is today.
fn since(time: SystemTime) -> String {
    let Ok(time) = jiff::ZonedDateTime::try_from(time) else { return String::new() };
    let format = if time.date() == jiff::ZonedDateTime::now().date() { "%H:%M:%S" } else { "%Y-%m-%dT%H:%M" };
    time.strftime(format).to_string()
}

/// Says where the results of unfinished sessions will go, once for all that share an output directory.
fn tell_directories(entries: &[Listed]) {
    let mut outputs = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        if let Some(directory) = entry.directory.as_ref().map(Path::new) {
            outputs
                .entry(directory.parent().unwrap_or(directory))
                .or_default()
                .push((entry.identity.pid, directory));
        }
    }
    for (output, sessions) in outputs {
        let (whose, place) = match sessions[..] {
            [(pid, directory)] => (format!("pid {pid}"), directory),
            [(pid, _), ..] => (format!("pid {pid} and {} more", sessions.len() - 1), output),
            [] => continue,
        };
        console::status(&format!("The results of {whose} will go to {}", for_terminal(place)));
    }
}
