//! Tells errors, warnings and notes as they arise, and once for all the processes that share one.

use std::collections::{HashMap, HashSet};

use attach_lib::Problem;
use attach_lib::text::{clipped, shown};

use crate::console;
use crate::results::{Results, Row};

/// Tells the first few of many notes.
pub fn tell_some(notes: &[String]) {
    for note in notes.iter().take(3) {
        console::note(note);
    }
    if notes.len() > 3 {
        console::note(&format!("and {} more; `rocattach list` shows them all", notes.len() - 3));
    }
}

/// How many messages are remembered from one telling to the next. Past that, they may be told again.
const REMEMBERED: usize = 2000;

/// What has been told so far.
#[derive(Default)]
pub struct News {
    told: HashSet<String>,
    /// Whether the processes are on other machines, which are then named.
    from_nodes: bool,
}

impl News {
    /// For the results of other machines.
    pub fn from_nodes() -> Self {
        Self { from_nodes: true, ..Self::default() }
    }

    /// Keeps the memory of a long run bounded. It is for the time between two windows.
    pub fn trim(&mut self, processes: usize) {
        if self.told.len() > REMEMBERED + 10 * processes {
            self.told.clear();
        }
    }

    /// Tells whatever in the results has not been told yet.
    pub fn tell(&mut self, results: &Results) {
        let (rows, several_hosts) = (&results.processes, self.from_nodes);
        let mut is_new = |owner: &str, text: &str| self.told.insert(format!("{owner} {text}"));
        for note in rows.iter().flat_map(|row| &row.notes).filter(|note| is_new("", note)) {
            console::note(&shown(note));
        }
        let mut deaf = results.left_out.iter().filter(|process| process.reason.cause.is_not_listening());
        if let Some(first) = deaf.next()
            && is_new("", "left out")
        {
            let more = match deaf.count() {
                0 => String::new(),
                count => format!(", and {count} more"),
            };
            console::note(&format!("left out: {}{more}", first.reason.message));
        }
        for problem in results.warnings.iter().filter(|problem| is_new("", &problem.message)) {
            console::warning(problem);
        }
        let warnings = rows.iter().flat_map(|row| row.warnings.iter().map(move |problem| (row, problem)));
        for problem in
            grouped(warnings.filter(|(row, problem)| is_new(&row.who.host, &problem.message)), several_hosts)
        {
            console::warning(&problem);
        }
        for problem in results.errors.iter().filter(|problem| is_new("", &problem.message)) {
            console::error(problem);
        }
        let errors = rows.iter().filter_map(|row| Some((row, row.error.as_ref()?)));
        let errors = errors
            .filter(|(row, problem)| is_new(&row.who.host, &format!("{} {}", row.who.pid, problem.message)));
        for problem in grouped(errors, several_hosts) {
            console::error(&problem);
        }
    }
}

/// The first of each set of problems that differ only in the pid, with the other pids added to it.
fn grouped<'a>(problems: impl Iterator<Item = (&'a Row, &'a Problem)>, with_host: bool) -> Vec<Problem> {
    let mut groups: Vec<(Problem, Vec<String>)> = Vec::new();
    let mut index = HashMap::new();
    for (row, problem) in problems {
        let (pid, host) =
            (row.who.pid.to_string(), if with_host { format!("{}: ", row.who.host) } else { String::new() });
        match *index.entry(problem.to_string().replace(&pid, "")).or_insert(groups.len()) {
            at if at < groups.len() => groups[at].1.push(host.replace(' ', "") + &pid),
            _ => {
                let mut problem = problem.clone();
                problem.message.insert_str(0, &host);
                groups.push((problem, Vec::new()))
            }
        }
    }
    let others = |pids: Vec<String>| {
        (!pids.is_empty())
            .then(|| format!("The same goes for {} more: {}", pids.len(), clipped(&pids.join(", "), 200)))
    };
    groups.into_iter().map(|(problem, pids)| problem.details(others(pids))).collect()
}
