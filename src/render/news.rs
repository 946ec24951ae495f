//! Tells errors, warnings and notes as they arise, and once for all the processes that share one.

use std::collections::{HashMap, HashSet};

use attach_lib::problem::Problem;
use attach_lib::text::{clipped, shown};

use crate::console;
use crate::results::{Results, Row};

/// Tells each different note once.
pub fn tell_once<'a>(notes: impl Iterator<Item = &'a str>) {
    let notes: Vec<_> = notes.collect();
    notes.iter().take(3).for_each(|note| console::note(note));
    if notes.len() > 3 {
        console::note(&format!("and {} more; `rocattach list` shows them all", notes.len() - 3));
    }
}

/// Tells whatever in the report and the rows is not in `told` yet.
pub fn tell_news<'a>(
    report: &Results,
    rows: impl Iterator<Item = &'a Row> + Clone,
    told: &mut HashSet<String>,
) {
    let several_hosts =
        rows.clone().any(|row| rows.clone().next().is_some_and(|first| first.who.host != row.who.host));
    let mut is_new = |owner: &str, text: &str| told.insert(format!("{owner} {text}"));
    rows.clone()
        .flat_map(|row| &row.notes)
        .filter(|note| is_new("", note))
        .for_each(|note| console::note(&shown(note)));
    report.warnings.iter().filter(|problem| is_new("", &problem.message)).for_each(console::warning);
    let warnings = rows.clone().flat_map(|row| row.warnings.iter().map(move |problem| (row, problem)));
    grouped(warnings.filter(|(row, problem)| is_new(&row.who.host, &problem.message)), several_hosts)
        .iter()
        .for_each(console::warning);
    report.errors.iter().filter(|problem| is_new("", &problem.message)).for_each(console::error);
    let errors = rows.filter_map(|row| Some((row, row.error.as_ref()?)));
    grouped(errors.filter(|(row, _)| is_new(&row.who.host, &row.who.pid.to_string())), several_hosts)
        .iter()
        .for_each(console::error);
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
            _ => groups.push((Problem { message: host + &problem.message, ..problem.clone() }, Vec::new())),
        }
    }
    let others = |pids: Vec<String>| {
        (!pids.is_empty())
            .then(|| format!("The same goes for {} more: {}", pids.len(), clipped(&pids.join(", "), 200)))
    };
    groups.into_iter().map(|(problem, pids)| problem.details(others(pids))).collect()
}
