//! `rocattach list`: every ROCm process that we may see, and where it stands. It never traces.

use attach_lib::discover::{Identity, container_names, rocm_processes};
use attach_lib::problem::{Cause, Diagnostics, Problem};
use attach_lib::rocm::{Job, Listener};
use attach_lib::session::{Marker, State, has_unfinished_session};
use attach_lib::text::{clipped, shown, unicode};
use serde::Serialize;

use crate::args::ListArgs;
use crate::console;
use crate::exit::Exit;
use crate::render::Table;
use crate::results::{Envelope, Who};

#[derive(Serialize)]
struct Listing {
    processes: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    who: Who,
    /// The directory above the register library's, as the job spells it.
    install: Option<String>,
    command: String,
    /// `ready`, `attached`, `in_flight`, `undelivered` or `unavailable`.
    state: &'static str,
    /// Why it is unavailable, or how its last call failed.
    reason: Option<Problem>,
}

pub fn run(args: &ListArgs) -> Exit {
    let mut processes: Vec<_> = rocm_processes().filter_map(entry).collect();
    if processes.iter().any(|entry| entry.who.container.is_some()) {
        let names = container_names();
        for who in processes.iter_mut().map(|entry| &mut entry.who) {
            who.container =
                who.container_id.as_ref().and_then(|id| names.get(id).cloned()).or(who.container.take());
        }
    }
    if args.json {
        console::print_json(&Envelope::new("list", Exit::Done, Listing { processes }));
    } else if processes.is_empty() {
        let more = if nix::unistd::geteuid().is_root() {
            ""
        } else {
            " Other users' processes show only with sudo."
        };
        console::status(&format!("No process uses ROCm.{more}"));
    } else {
        print(&processes);
    }
    Exit::Done
}

fn entry(maps: attach_lib::process::Maps) -> Option<Entry> {
    let process = maps.process().clone();
    let job = Job::inspect(maps, None);
    let (state, reason) = job
        .as_ref()
        .map_err(Clone::clone)
        .and_then(standing)
        .unwrap_or_else(|problem| ("unavailable", Some(problem)));
    let entry = Entry {
        who: (&Identity::of(&process, job.as_ref().ok())).into(),
        install: job.ok().map(|job| unicode(job.install())),
        command: unicode(process.command()),
        state,
        reason,
    };
    (!entry.reason.as_ref().is_some_and(|problem| matches!(problem.cause, Cause::Gone | Cause::NotRocm)))
        .then_some(entry)
}

fn standing(job: &Job) -> Result<(&'static str, Option<Problem>), Problem> {
    let listener = Listener::of(job, &mut Diagnostics::default())?;
    let state = Marker::of(job).state()?;
    match state {
        State::Attached => return Ok(("attached", None)),
        State::Running(_) => return Ok(("in_flight", None)),
        State::Crashed(_) => return Err(state.problem(job).unwrap_or_else(|| job.process().gone())),
        State::Idle | State::Failed(..) => {}
    }
    job.process().check_condition(listener.thread().unwrap_or(job.process().pid()))?;
    Ok((if has_unfinished_session(job) { "undelivered" } else { "ready" }, state.problem(job)))
}

fn label(entry: &Entry) -> String {
    let why = |problem: &Problem| match problem.cause {
        Cause::Permission => "no permission".into(),
        cause => serde_json::to_value(cause)
            .ok()
            .and_then(|name| Some(name.as_str()?.replace('_', " ")))
            .unwrap_or_default(),
    };
    entry.reason.as_ref().filter(|_| entry.state == "unavailable").map_or(entry.state.replace('_', " "), why)
}

fn print(entries: &[Entry]) {
    let width = console::width(std::io::stdout());
    // On a terminal, the end of a long path says the most.
    let tail = |path: String| match width {
        Some(width) => clipped(&path.chars().rev().collect::<String>(), width / 4).chars().rev().collect(),
        None => path,
    };
    let cells = |entry: &Entry| {
        let who = &entry.who;
        [
            who.pid.to_string(),
            if who.inner_pid == who.pid { String::new() } else { who.inner_pid.to_string() },
            who.container
                .as_ref()
                .map(|name| clipped(name, width.map_or(usize::MAX, |width| width / 5)))
                .unwrap_or_default(),
            who.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            label(entry),
            entry.install.as_ref().map(shown).map(tail).unwrap_or_default(),
            shown(&entry.command),
        ]
    };
    let titles = ["PID", "INSIDE", "CONTAINER", "RANK", "STATE", "ROCM", "COMMAND"];
    console::print(&Table { titles, rows: entries.iter().map(cells).collect() }.render(width));
    let mut reasons = entries.iter().filter_map(|entry| Some((entry.who.pid, entry.reason.as_ref()?)));
    if let Some((pid, problem)) = reasons.find(|(_, problem)| problem.cause != Cause::ForkedChild) {
        console::note(&format!("{}; `rocattach doctor --pid {pid}` says more", problem.message));
    }
}
