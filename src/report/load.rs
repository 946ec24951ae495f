//! Chooses windows, and goes through them so that only one is in memory at a time.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use attach_lib::internal::Diagnostics;
use attach_lib::{Cause, Problem};

use super::find::{FoundCapture, Sought, find};
use super::frame::Part;
use super::process::Process;
use super::sandbox::TimeLimit;
use super::summary::Night;
use super::timeline::{self, Written};
use super::window::{Window, WindowFiles};
use super::windows::{Captured, windows};

/// Which windows to report on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowChoice {
    Newest,
    Number(u32),
    All,
}

impl WindowChoice {
    /// For each of `all`, whether it is meant. `numbers` are theirs.
    fn among(self, all: &[Captured], numbers: &[u32]) -> Result<Vec<bool>, Problem> {
        let is_listed = matches!(self, Self::Number(number) if numbers.contains(&number));
        let is_meant = |(index, window): (usize, &Captured)| match self {
            Self::All => true,
            Self::Newest => index + 1 == all.len(),
            Self::Number(number) if is_listed => window.number() == Some(number),
            Self::Number(number) => window.has_number(number),
        };
        let meant: Vec<_> = all.iter().enumerate().map(is_meant).collect();
        match self {
            Self::Number(number) if !meant.contains(&true) => {
                let fix = if all.is_empty() {
                    "name no window.".into()
                } else {
                    format!("choose among {}.", listed(numbers))
                };
                Err(Problem::new(Cause::NotFound, format!("there is no window {number}")).fix(fix))
            }
            _ => Ok(meant),
        }
    }
}

/// The windows at and below some paths.
#[derive(Default)]
pub struct Report {
    paths: Vec<PathBuf>,
    /// Those that have not been read yet, oldest first, and whether each was chosen.
    unread: VecDeque<(WindowFiles, bool)>,
    /// The numbers of all windows, with the newest last.
    pub numbers: Vec<u32>,
    /// Those that have been read.
    pub night: Night,
    /// Where the records for a timeline are.
    kept: Vec<Process>,
    /// What is wrong with the search and with the chosen windows.
    pub messages: Diagnostics,
}

impl Report {
    /// A report that never got as far as a file.
    pub fn of_error(problem: Problem) -> Self {
        let mut report = Self::default();
        report.messages.errors.push(problem);
        report
    }

    /// Searches `paths`. Windows that are not chosen are read too, for their summary, if `sums_up_all`.
    pub fn find(paths: &[PathBuf], choice: WindowChoice, sums_up_all: bool) -> Self {
        let mut report = Self { paths: paths.into(), ..Self::default() };
        let messages = &mut report.messages;
        let found = find(paths, Sought::Traces, messages);
        messages.warnings.extend(found.passed_over());
        let all = windows(&found.captures);
        report.numbers = all.iter().filter_map(Captured::number).collect();
        let chosen = match choice.among(&all, &report.numbers) {
            Ok(chosen) => chosen,
            Err(problem) => {
                messages.errors.push(problem);
                return report;
            }
        };
        if choice == WindowChoice::Newest && all.len() > 1 {
            let listed = listed(&report.numbers);
            messages.note(format!(
                "This is the newest of the windows {listed}. `--window N` or `--window all` shows others."
            ));
        }
        let (unread, mut places) = (&mut report.unread, HashMap::new());
        for (window, is_chosen) in all.iter().zip(&chosen) {
            places.extend(window.0.iter().map(|capture| (Arc::as_ptr(capture), unread.len())));
            // Whoever names captures, or their files, has left the others out.
            let is_searched = window
                .0
                .iter()
                .all(|it| paths.iter().any(|path| it.path != *path && it.path.starts_with(path)));
            let absent = window.lacks().filter(|_| is_searched);
            unread.push_back((
                WindowFiles { number: window.number(), absent, ..WindowFiles::default() },
                *is_chosen,
            ));
        }
        if all.is_empty() {
            unread.push_back((WindowFiles::default(), true));
        }
        // What has no window goes with the newest that is chosen.
        let newest = chosen.iter().rposition(|is_chosen| *is_chosen).unwrap_or(0);
        let place = |capture: Option<&Arc<FoundCapture>>| {
            capture.and_then(|it| places.get(&Arc::as_ptr(it)).copied()).unwrap_or(newest)
        };
        found.captures.into_iter().for_each(|capture| unread[place(Some(&capture))].0.captures.push(capture));
        found
            .sources
            .into_iter()
            .for_each(|source| unread[place(source.capture.as_ref())].0.sources.push(source.into()));
        unread.retain(|(_, is_chosen)| *is_chosen || sums_up_all);
        report
    }

    /// How many chosen windows are still to be read.
    pub fn left(&self) -> usize {
        self.unread.iter().filter(|(_, is_chosen)| *is_chosen).count()
    }

    /// Reads on to the next chosen window, and gives that part of it. It is empty if there is none.
    pub fn next(&mut self, part: Part) -> Window {
        while let Some((files, is_chosen)) = self.unread.pop_front() {
            let part = if is_chosen { part } else { Part::default() };
            let (window, mut messages) = Window::read(&files, part, TimeLimit::Thorough, &self.paths);
            self.night.add(&files, &window);
            if !is_chosen {
                continue;
            }
            if let (Some(absent), Some(number)) = (&files.absent, files.number) {
                let problem = Problem::new(Cause::NotFound, format!("window {number} lacks {absent}"));
                self.messages.warnings.push(
                    problem.detail("That was not captured, wrote nothing, or is in another directory."),
                );
            }
            self.messages.errors.extend(files.captures.iter().filter_map(|capture| capture.flaw()));
            // That there is no trace goes without saying after another error, and is no error if a newer window follows.
            if files.sources.is_empty() && (!self.messages.errors.is_empty() || self.left() > 0) {
                messages.errors.clear();
            } else if let (true, Some(number)) =
                (files.sources.is_empty() && self.numbers.len() > 1, files.number)
            {
                messages.errors =
                    vec![Problem::new(Cause::NotFound, format!("window {number} has no trace"))];
            }
            messages.warnings.retain(|warning| !self.messages.warnings.contains(warning));
            self.messages.errors.extend(messages.errors);
            self.messages.warnings.extend(messages.warnings);
            return window;
        }
        Window::default()
    }

    /// Remembers a window's processes for the timeline.
    pub fn keep(&mut self, window: &Window) {
        self.kept.extend(window.processes.iter().map(Process::without_figures));
    }

    /// Writes the records of the processes that were kept as one Perfetto trace, if there are any.
    pub fn write_timeline(&mut self, path: &Path) -> Option<Result<Written, Problem>> {
        (!self.kept.is_empty())
            .then(|| timeline::write(&Vec::from_iter(&self.kept), path, &mut self.messages))
    }
}

fn listed(numbers: &[u32]) -> String {
    let mut sorted = numbers.to_vec();
    sorted.sort_unstable();
    let sorted: Vec<_> = sorted.iter().map(u32::to_string).collect();
    match &sorted[..] {
        [first, _, _, _, _, .., last] => format!("{first} to {last}"),
        _ => sorted.join(", "),
    }
}
