//! The one place in which updates become results, for this machine and for all that it leads.

use attach_lib::internal::text::for_json;
use attach_lib::{Capture, Cause, Event, Identity, Problem};

use super::{Counted, LeftOut, Outcome, Results, Row, Totals, Update};

/// How many different messages of one kind a list keeps.
const MOST_MESSAGES: usize = 100;
/// How many processes are remembered beside those of the latest windows.
const MOST_DEPARTED: usize = 1000;
/// How many processes that were left out are listed.
const MOST_LEFT_OUT: usize = 100_000;

impl Results {
    /// None yet. They will list so many of each process's captures, unless all.
    pub fn listing(listed: Option<usize>) -> Self {
        Self { listed, ..Self::default() }
    }

    /// Takes in one update.
    pub fn apply(&mut self, update: &Update) {
        let listed = self.listed.unwrap_or(usize::MAX);
        match update {
            Update::Event(Some(who), Event::LeftOut(reason)) => {
                add_new(
                    &mut self.left_out,
                    LeftOut { who: who.clone(), reason: reason.clone() },
                    MOST_LEFT_OUT,
                );
            }
            Update::Event(Some(who), event) => self.row(who).apply(event, listed),
            Update::Event(None, Event::Warning(problem)) => {
                add_new(&mut self.warnings, problem.clone(), MOST_MESSAGES)
            }
            Update::Event(None, Event::Failed(error)) => {
                add_new(&mut self.errors, error.problem().clone(), MOST_MESSAGES)
            }
            Update::Planned(who, preview) => self.row(who).plan = Some(preview.clone()),
            Update::Counted(who, directory, contents) => {
                let mut captures = self.row(who).captures.iter_mut().rev();
                if let Some(counted) = captures.find(|it| for_json(&it.capture.directory) == *directory) {
                    counted.contents = Some(contents.clone());
                }
            }
            Update::Removed(directories) => {
                for row in &mut self.processes {
                    row.captures.retain(|it| !directories.contains(&for_json(&it.capture.directory)));
                }
            }
            Update::Event(None, _) | Update::WindowBegan(_) | Update::WindowEnded(_) => {}
        }
    }

    fn row(&mut self, who: &Identity) -> &mut Row {
        let rows = &mut self.processes;
        let index = *self.rows.entry((who.host.clone(), who.pid)).or_insert_with(|| {
            rows.push(Row::new());
            rows.len() - 1
        });
        // A pid can be another process's by now.
        rows[index].who.clone_from(who);
        &mut rows[index]
    }

    /// Changes which rows there are, or their order.
    pub fn edit_rows(&mut self, edit: impl FnOnce(&mut Vec<Row>)) {
        edit(&mut self.processes);
        self.rows = self
            .processes
            .iter()
            .zip(0..)
            .map(|(row, at)| ((row.who.host.clone(), row.who.pid), at))
            .collect();
    }

    /// Forgets the oldest of too many processes of a host that are not in its latest `window`.
    pub fn trim(&mut self, host: &str, window: &Self) {
        if self.processes.len() <= MOST_DEPARTED {
            return;
        }
        let has_departed =
            |row: &Row| row.who.host == host && !window.rows.contains_key(&(host.into(), row.who.pid));
        let surplus =
            self.processes.iter().filter(|row| has_departed(row)).count().saturating_sub(MOST_DEPARTED);
        let mut has_failure = false;
        if surplus > 0 {
            self.edit_rows(|rows| {
                let forgotten = rows.extract_if(.., |row| has_departed(row)).take(surplus);
                has_failure = forgotten.filter(|row| row.error.is_some()).count() > 0;
            });
        }
        if has_failure {
            self.apply(&Update::error(Problem::new(
                Cause::Gone,
                "further processes have failed, too long ago to be listed",
            )));
        }
    }
}

impl Row {
    fn new() -> Self {
        Self {
            who: Identity::default(),
            outcome: Outcome::Checked,
            error: None,
            warnings: Vec::new(),
            notes: Vec::new(),
            captures: Vec::new(),
            totals: Totals::default(),
            plan: None,
            wrote_nothing: false,
        }
    }

    fn apply(&mut self, event: &Event, listed: usize) {
        match event {
            Event::Note(note) => add_new(&mut self.notes, note.clone(), MOST_MESSAGES),
            Event::Warning(problem) => add_new(&mut self.warnings, problem.clone(), MOST_MESSAGES),
            Event::Attached { at, directory, .. } => {
                let mut capture = Capture::default();
                (capture.directory, capture.attached) = (directory.clone().unwrap_or_default(), Some(*at));
                self.captures.push(Counted { capture, contents: None });
                self.go_on(Outcome::Attached);
            }
            Event::Delivered(capture) => {
                let mut capture = capture.clone();
                self.wrote_nothing = capture.files.is_empty()
                    && !std::mem::take(&mut capture.directory).as_os_str().is_empty();
                self.totals.captures += 1;
                self.totals.files += capture.files.len() as u64;
                self.totals.bytes =
                    capture.files.iter().map(|file| file.bytes).fold(self.totals.bytes, u64::saturating_add);
                self.forget_open_capture();
                self.captures.push(Counted { capture, contents: None });
                self.captures.drain(..self.captures.len().saturating_sub(listed));
            }
            Event::Detached => self.go_on(Outcome::Done),
            Event::Failed(error) => {
                self.forget_open_capture();
                (self.outcome, self.error) = (error.kind().into(), Some(error.worded(|_| None)));
            }
            _ => {}
        }
    }

    fn go_on(&mut self, outcome: Outcome) {
        if self.error.is_none() {
            self.outcome = outcome;
        }
    }

    /// Forgets a session that is open, of which nothing more will be heard.
    pub fn forget_open_capture(&mut self) {
        if self.captures.pop_if(|it| it.capture.detached.is_none()).is_some() {
            self.go_on(if self.totals.captures > 0 { Outcome::Done } else { Outcome::Checked });
        }
    }
}

/// Adds an item that a list does not have yet. Past `most`, the oldest goes.
fn add_new<T: PartialEq>(list: &mut Vec<T>, item: T, most: usize) {
    if !list.contains(&item) {
        list.drain(..(list.len() + 1).saturating_sub(most));
        list.push(item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exit::Exit;

    #[test]
    fn nothing_grows_with_the_windows_and_no_failure_is_forgotten() {
        let process = |pid| {
            let mut who = Identity::default();
            who.pid = pid;
            who
        };
        let mut results = Results::listing(Some(2));
        let capture = |results: &mut Results, pid, note: usize| {
            let mut capture = Capture::default();
            capture.detached = Some(std::time::SystemTime::now());
            for event in [Event::Note(note.to_string()), Event::Delivered(capture), Event::Detached] {
                results.apply(&Update::Event(Some(process(pid)), event));
            }
            results.trim("", &Results::default());
        };
        results.apply(&Update::failure(&process(1), Problem::new(Cause::Gone, "gone")));
        (0..500).for_each(|cycle| capture(&mut results, 1, cycle));
        let row = &results.processes[0];
        assert_eq!((row.captures.len(), row.totals.captures, row.outcome), (2, 500, Outcome::Failed));
        assert_eq!((row.notes.len(), row.notes[0].as_str()), (MOST_MESSAGES, "400"));
        (2..MOST_DEPARTED as i32 + 100).for_each(|pid| capture(&mut results, pid, 0));
        assert_eq!((results.processes.len(), results.exit()), (MOST_DEPARTED, Exit::Partial));
    }
}
