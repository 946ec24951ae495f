//! `rocattach list`: every ROCm process that we may see, and where it stands. It never traces.

use attach_lib::text::{clipped, shown};
use attach_lib::{Cause, Listed, Selection, Standing};
use serde_json::json;

use crate::args::ListArgs;
use crate::exit::Exit;
use crate::render::Table;
use crate::results::Envelope;
use crate::{console, spelling};

pub fn run(args: &ListArgs) -> Exit {
    let mut listing = attach_lib::list(&Selection::default());
    let reasons = listing.processes.iter_mut().filter_map(|listed| listed.reason.as_mut());
    for problem in reasons.chain(&mut listing.errors).chain(&mut listing.warnings) {
        *problem = problem.worded(spelling::rocattach);
    }
    let exit = match (listing.errors.is_empty(), listing.processes.is_empty()) {
        (true, _) => Exit::Done,
        (false, true) => Exit::Refused,
        (false, false) => Exit::Partial,
    };
    if args.json {
        console::print_json(&Envelope::new("list", exit, &listing));
        return exit;
    }
    if !listing.processes.is_empty() {
        print(&listing.processes);
    } else if exit == Exit::Done && listing.warnings.is_empty() {
        console::status("No process uses ROCm.");
    } else if exit == Exit::Done {
        console::status("No ROCm process is among those that can be looked into.");
        for problem in &listing.warnings {
            console::warning(problem);
        }
    }
    for problem in &listing.errors {
        console::error(problem);
    }
    exit
}

/// A process's state, or why it is unavailable, in the words of the JSON.
fn label(entry: &Listed) -> String {
    let name = match (entry.state, entry.reason.as_ref().map(|problem| problem.cause)) {
        (Standing::Unavailable, Some(Cause::Permission)) => json!("no permission"),
        (Standing::Unavailable, Some(cause)) => json!(cause),
        (state, _) => json!(state),
    };
    name.as_str().unwrap_or_default().replace('_', " ")
}

fn print(entries: &[Listed]) {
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
            who.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            label(entry),
            entry.install.as_ref().map(shown).map(tail).unwrap_or_default(),
            shown(&entry.command),
        ]
    };
    let titles = ["PID", "INSIDE", "CONTAINER", "RANK", "STATE", "ROCM", "COMMAND"];
    console::print(&Table { titles, rows: entries.iter().map(cells).collect() }.render(width));
    let mut reasons = entries.iter().filter_map(|entry| Some((entry.identity.pid, entry.reason.as_ref()?)));
    if let Some((pid, problem)) = reasons.find(|(_, problem)| problem.cause != Cause::ForkedChild) {
        console::note(&format!("{}; `rocattach doctor --pid {pid}` says more", problem.message));
    }
}
