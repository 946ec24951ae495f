//! Adds up the windows of a run, in memory that does not grow with their number.

use attach_lib::{Cause, Identity, Problem};

use crate::results::{Outcome, Results, Row};

/// How many different messages of one kind later windows can bring a list to.
const MOST_MESSAGES: usize = 100;
/// How many processes are remembered beside those of the latest window.
const MOST_DEPARTED: usize = 1000;

/// What has become of every process so far.
pub struct History {
    pub results: Results,
    /// How many of each process's captures stay listed. Its totals count them all.
    pub listed: usize,
}

impl Default for History {
    fn default() -> Self {
        Self { results: Results::default(), listed: usize::MAX }
    }
}

impl History {
    /// Takes in one window. A process keeps its latest failure, whatever follows.
    pub fn add(&mut self, window: Results) {
        let all = &mut self.results;
        add_new(&mut all.errors, window.errors);
        add_new(&mut all.warnings, window.warnings);
        add_new(&mut all.left_out, window.left_out);
        if !window.latest.is_empty() {
            all.latest = window.latest;
        }
        let present: Vec<_> = window.processes.iter().map(|row| row.who.pid).collect();
        for row in window.processes {
            if row.outcome == Outcome::Checked {
                continue;
            }
            match all.processes.iter_mut().find(|known| known.who.pid == row.who.pid) {
                Some(known) => add_row(known, row, self.listed),
                None => all.processes.push(row),
            }
        }
        while all.processes.len() > present.len() + MOST_DEPARTED
            && let Some(oldest) = all.processes.iter().position(|row| !present.contains(&row.who.pid))
        {
            if all.processes.remove(oldest).error.is_some() {
                let message = "further processes have failed, too long ago to be listed";
                add_new(&mut all.errors, vec![Problem::new(Cause::Gone, message)]);
            }
        }
    }

    /// Whether an earlier window holds a capture of this process.
    pub fn has_captured(&self, process: &Identity) -> bool {
        self.results.processes.iter().any(|row| row.who.pid == process.pid && row.totals.captures > 0)
    }

    /// Stops listing the captures in these directories.
    pub fn forget(&mut self, directories: &[String]) {
        for row in &mut self.results.processes {
            row.captures.retain(|it| it.directory.as_ref().is_none_or(|own| !directories.contains(own)));
        }
    }
}

fn add_row(known: &mut Row, row: Row, listed: usize) {
    known.who = row.who;
    if row.error.is_some() || known.error.is_none() {
        (known.outcome, known.error) = (row.outcome, row.error);
    }
    add_new(&mut known.warnings, row.warnings);
    add_new(&mut known.notes, row.notes);
    known.totals.add(row.totals);
    known.captures.extend(row.captures);
    known.captures.drain(..known.captures.len().saturating_sub(listed));
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, new: Vec<T>) {
    if list.is_empty() {
        *list = new;
        return;
    }
    for item in new {
        if list.len() < MOST_MESSAGES && !list.contains(&item) {
            list.push(item);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::exit::Exit;

    fn window(pid: usize, note: usize, error: Option<Problem>) -> Results {
        let row = json!({
            "host": "h", "pid": pid, "inner_pid": pid, "error": error, "warnings": [],
            "outcome": if error.is_some() { "failed" } else { "done" }, "notes": [note.to_string()],
            "captures": [{"files": []}], "totals": {"captures": 1, "files": 2, "bytes": 3},
        });
        serde_json::from_value(json!({"errors": [], "warnings": [], "processes": [row]})).unwrap()
    }

    #[test]
    fn nothing_grows_with_the_windows_and_no_failure_is_forgotten() {
        let mut history = History { listed: 2, ..History::default() };
        history.add(window(1, 0, Some(Problem::new(Cause::Gone, "gone"))));
        for cycle in 1..500 {
            history.add(window(1, cycle, None));
        }
        let row = &history.results.processes[0];
        assert_eq!((row.captures.len(), row.notes.len(), row.outcome), (2, MOST_MESSAGES, Outcome::Failed));
        assert_eq!((row.totals.captures, row.totals.bytes), (500, 1500));
        for pid in 2..MOST_DEPARTED + 100 {
            history.add(window(pid, 0, None));
        }
        assert_eq!(history.results.processes.len(), MOST_DEPARTED + 1);
        assert_eq!(history.results.exit(), Exit::Partial);
    }
}
