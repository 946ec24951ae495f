//! Prints errors, warnings and notes as they arise, and once for all the processes that share one.

use std::collections::{HashMap, HashSet};

use attach_lib::internal::text::{clipped, for_terminal};
use attach_lib::{Event, Identity, Problem};

use crate::console;

/// How many messages are remembered from one window to the next. Past that, they may be printed again.
const REMEMBERED: usize = 2000;
/// How many notes that concern no one process are printed at a time.
const MOST_NOTES: usize = 3;

/// What has been printed, and what is yet to be.
#[derive(Default)]
pub struct MessagePrinter {
    /// Whether the processes are on other machines, which are then named.
    pub names_hosts: bool,
    printed: HashSet<String>,
    new: Vec<(Option<Identity>, Event)>,
}

impl MessagePrinter {
    /// Takes in an event, unless it has nothing to say or has said it before.
    pub fn add(&mut self, process: Option<&Identity>, event: &Event) {
        let (host, pid) = process.map_or(("", 0), |process| (&process.host, process.pid));
        let key = match event {
            Event::Note(note) => note.clone(),
            Event::LeftOut(reason) if reason.cause.is_not_listening() => format!("{host} {pid} left out"),
            Event::Warning(problem) => format!("{host} {}", problem.message),
            Event::Failed(error) => format!("{host} {pid} {}", error.problem().message),
            _ => return,
        };
        if self.printed.insert(key) {
            self.new.push((process.cloned(), event.clone()));
        }
    }

    /// Whether there is anything to print.
    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Keeps the memory of a long run bounded. It is for the time between two windows.
    pub fn trim(&mut self, processes: usize) {
        if self.printed.len() > REMEMBERED + 10 * processes {
            self.printed.clear();
        }
    }

    /// Prints what is new: notes, then warnings, then errors.
    pub fn print_new(&mut self) {
        let (mut general, mut notes, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        let (mut warnings, mut errors) = (Vec::new(), Vec::new());
        for (process, event) in std::mem::take(&mut self.new) {
            match (event, process) {
                (Event::Note(note), None) => general.push(note),
                (Event::Note(note), _) => notes.push(note),
                (Event::LeftOut(reason), _) => left_out.push(reason.message),
                (Event::Warning(problem), process) => warnings.push((process, problem)),
                (Event::Failed(error), None) => errors.push((None, error.problem().clone())),
                (Event::Failed(error), process) => errors.push((process, error.worded(|_| None))),
                _ => {}
            }
        }
        if general.len() > MOST_NOTES {
            let more = general.split_off(MOST_NOTES).len();
            general.push(format!("and {more} more; `rocattach list` shows them all"));
        }
        notes.extend(left_out.split_first().map(|(first, others)| match others.len() {
            0 => format!("left out: {first}"),
            more => format!("left out: {first}, and {more} more"),
        }));
        general.iter().chain(&notes).for_each(|note| console::note(&for_terminal(note)));
        self.grouped(warnings).iter().for_each(console::warning);
        self.grouped(errors).iter().for_each(console::error);
    }

    /// The first of each set of problems that differ only in the pid, with the other pids added to it.
    fn grouped(&self, mut problems: Vec<(Option<Identity>, Problem)>) -> Vec<Problem> {
        let (mut groups, mut index) = (Vec::<(Problem, Vec<String>)>::new(), HashMap::new());
        problems.sort_by_key(|(process, _)| process.is_some());
        for (process, mut problem) in problems {
            let Some(Identity { host, pid, .. }) = process else {
                groups.push((problem, Vec::new()));
                continue;
            };
            let host = if self.names_hosts { format!("{host}:") } else { String::new() };
            match *index.entry(without_pid(&problem.to_string(), pid)).or_insert(groups.len()) {
                at if at < groups.len() => groups[at].1.push(format!("{host}{pid}")),
                _ => {
                    problem.message = format!("{host} {}", problem.message).trim_start().into();
                    groups.push((problem, Vec::new()));
                }
            }
        }
        let others = |pids: Vec<String>| {
            (!pids.is_empty())
                .then(|| format!("The same goes for {} more: {}", pids.len(), clipped(&pids.join(", "), 200)))
        };
        groups.into_iter().map(|(problem, pids)| problem.details(others(pids))).collect()
    }
}

/// A text without the pid where that stands for the process. With a pid of 1, a figure must keep its digits.
fn without_pid(text: &str, pid: i32) -> String {
    let (pid, mut rest, mut kept) = (pid.to_string(), text, String::new());
    while let Some((before, after)) = rest.split_once(&pid) {
        kept += before;
        let is_named = ["pid ", "pid", "/proc/", "-t "].iter().any(|word| kept.ends_with(word));
        if !is_named || after.starts_with(|c: char| c.is_ascii_digit()) {
            kept += &pid;
        }
        rest = after;
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pid_itself_is_left_out() {
        let text = without_pid("pid 1 has 1.1 MB, as pid 11 has: `rocattach stop --pid 1`", 1);
        assert_eq!(text, "pid  has 1.1 MB, as pid 11 has: `rocattach stop --pid `");
    }
}
