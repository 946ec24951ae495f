//! Chooses windows, and has their files read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::{for_terminal, quoted};
use attach_lib::{Cause, Problem};
use serde::Serialize;

use super::find::{FoundCapture, Sought, Source, find};
use super::messages::cannot;
use super::process::{Process, assemble};
use super::read::{Fault, ProcessTrace, Task};
use super::sandbox::{TimeLimit, parse_all};
use super::skew::{Skew, compare};
use super::timeline::{self, Written};
use super::windows::{Captured, windows};
use super::wire::Answer;

/// Which windows to report on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowChoice {
    Newest,
    Number(u32),
    All,
}

impl WindowChoice {
    /// Those of `all` that are meant. `numbers` are theirs.
    fn among<'a>(
        self,
        all: &'a [Captured],
        numbers: &[u32],
        messages: &mut Diagnostics,
    ) -> Result<Vec<&'a Captured>, Problem> {
        let listed = listed(numbers);
        match self {
            Self::All => Ok(all.iter().collect()),
            Self::Newest => {
                if all.len() > 1 {
                    messages.note(format!("This is the newest of the windows {listed}. `--window N` or `--window all` shows others."));
                }
                Ok(all.last().into_iter().collect())
            }
            Self::Number(number) => {
                let is_listed = numbers.contains(&number);
                let is_meant = |it: &&Captured| {
                    if is_listed { it.number() == Some(number) } else { it.has_number(number) }
                };
                let fix = if all.is_empty() {
                    "leave out --window.".into()
                } else {
                    format!("choose among {listed}.")
                };
                Some(Vec::from_iter(all.iter().filter(is_meant)))
                    .filter(|meant| !meant.is_empty())
                    .ok_or_else(|| {
                        Problem::new(Cause::NotFound, format!("there is no window {number}")).fix(fix)
                    })
            }
        }
    }
}

/// The processes that were captured together.
#[derive(Debug, Default, Serialize)]
pub struct Window {
    /// Its number, which files that are no capture's lack.
    #[serde(rename = "window")]
    pub number: Option<u32>,
    pub slowest_rank: Option<u32>,
    pub skew: Option<Skew>,
    pub processes: Vec<Process>,
}

impl Window {
    /// Compares the processes of these files.
    pub(super) fn new(number: Option<u32>, parts: Vec<(Arc<Source>, ProcessTrace)>) -> Self {
        let processes = assemble(parts);
        let skew = compare(&processes);
        let mut slowest_rank = skew.as_ref().and_then(|skew| processes[skew.slowest?].rank);
        // A rank that several processes have names none of them.
        if processes.iter().filter(|process| process.rank == slowest_rank).count() > 1 {
            slowest_rank = None;
        }
        Self { number, slowest_rank, skew, processes }
    }
}

/// All that `rocattach report` has found.
#[derive(Default)]
pub struct Report {
    /// The chosen windows that have a process, with the newest last.
    pub windows: Vec<Window>,
    /// The numbers of all windows, with the newest last.
    pub numbers: Vec<u32>,
    pub messages: Diagnostics,
}

impl Report {
    /// A report that never got as far as a file.
    pub fn of_error(problem: Problem) -> Self {
        let mut report = Self::default();
        report.messages.errors.push(problem);
        report
    }

    /// Reads the traces at and below `paths`.
    pub fn read(paths: &[PathBuf], choice: WindowChoice) -> Self {
        let mut messages = Diagnostics::default();
        let found = find(paths, Sought::Traces, &mut messages);
        messages.warnings.extend(found.passed_over());
        let all = windows(&found.captures);
        let numbers: Vec<_> = all.iter().filter_map(Captured::number).collect();
        let chosen = match choice.among(&all, &numbers, &mut messages) {
            Ok(chosen) => chosen,
            Err(problem) => {
                messages.errors.push(problem);
                return Self { windows: Vec::new(), numbers, messages };
            }
        };
        let mut places = HashMap::new();
        for (index, window) in chosen.iter().enumerate() {
            places.extend(window.0.iter().map(|capture| (Arc::as_ptr(capture), index)));
            // Whoever names captures, or their files, has left the others out.
            let is_searched = window
                .0
                .iter()
                .all(|it| paths.iter().any(|path| it.path != *path && it.path.starts_with(path)));
            if let (Some(absent), Some(number), true) = (window.lacks(), window.number(), is_searched) {
                let problem = Problem::new(Cause::NotFound, format!("window {number} lacks {absent}"));
                messages.warnings.push(
                    problem.detail("That was not captured, wrote nothing, or is in another directory."),
                );
            }
        }
        // What has no window goes with the newest.
        let place =
            |capture: Option<&Arc<FoundCapture>>| match capture.filter(|it| it.record.window.is_some()) {
                Some(capture) => places.get(&Arc::as_ptr(capture)).copied(),
                None => Some(chosen.len().saturating_sub(1)),
            };
        messages
            .errors
            .extend(found.captures.iter().filter(|it| place(Some(it)).is_some()).filter_map(|it| it.flaw()));
        let sources =
            found.sources.into_iter().filter(|source| place(source.capture.as_ref()).is_some()).collect();
        let mut by_window: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (source, part) in
            accept(read_once(sources, Task::Figures, TimeLimit::Thorough), paths, &mut messages)
        {
            by_window.entry(place(source.capture.as_ref())).or_default().push((source, part));
        }
        let windows = by_window
            .into_iter()
            .map(|(index, parts)| Window::new(index.and_then(|it| chosen.get(it)?.number()), parts));
        Self { windows: windows.collect(), numbers, messages }
    }

    /// Writes the records of all its processes as one Perfetto trace.
    pub fn write_timeline(&mut self, path: &Path) -> Result<Written, Problem> {
        let processes: Vec<_> = self.windows.iter().flat_map(|window| &window.processes).collect();
        timeline::write(&processes, path, &mut self.messages)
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

/// Parses files so that each process counts once: its CSV files only if it has no readable database.
pub(super) fn read_once(sources: Vec<Source>, task: Task, limit: TimeLimit) -> Vec<(Source, Answer)> {
    let parse = |sources: Vec<Source>| {
        let answers = parse_all(&sources.iter().collect::<Vec<_>>(), task, limit);
        sources.into_iter().zip(answers).collect::<Vec<_>>()
    };
    let mut covered: HashSet<_> =
        sources.iter().filter(|source| source.is_database()).map(Source::family).collect();
    let (mut spare, first): (Vec<_>, Vec<_>) =
        sources.into_iter().partition(|source| !source.is_database() && covered.contains(&source.family()));
    let mut answers = parse(first);
    for (source, answer) in &answers {
        if answer.is_err() {
            covered.remove(&source.family());
        }
    }
    spare.retain(|source| !covered.contains(&source.family()));
    answers.extend(parse(spare));
    answers
}

/// Whether a file that yields nothing is merely something else than a trace.
pub(super) fn is_foreign(source: &Source, fault: &Fault) -> bool {
    match fault {
        Fault::Foreign(_) => true,
        Fault::Stub => source.prefix().is_none() && !source.is_named,
        Fault::Unreadable { .. } => false,
    }
}

/// The parts of the files that could be read. What is wrong with any file goes to `messages`.
fn accept(
    answers: Vec<(Source, Answer)>,
    paths: &[PathBuf],
    messages: &mut Diagnostics,
) -> Vec<(Arc<Source>, ProcessTrace)> {
    let (mut accepted, mut foreign, mut with_secrets) = (Vec::new(), Vec::new(), Vec::new());
    for (source, answer) in answers {
        let parts = match answer {
            Ok(parts) => parts,
            Err(fault) => {
                // A file that is called `*_results.db` was meant to be a trace.
                let is_results =
                    source.is_database() && source.prefix().is_some_and(|prefix| !prefix.is_empty());
                if is_foreign(&source, &fault) && !is_results {
                    foreign.push((source, fault));
                } else {
                    messages.errors.push(cannot("read", &source.path, fault));
                }
                continue;
            }
        };
        let source = Arc::new(source);
        let about =
            |what: &str| Problem::new(Cause::Output, format!("{}: {what}", for_terminal(&source.path)));
        if source.is_database() && source.has_journal() {
            messages.errors.push(about("it has a journal beside it, so its writer has not finished"));
        }
        if parts.iter().any(|part| !part.secrets.is_empty()) {
            with_secrets.push(source.path.clone());
        }
        for part in parts {
            messages.errors.extend(part.errors.iter().map(|flaw| about(flaw)));
            messages.warnings.extend(part.warnings.iter().map(|doubt| about(doubt)));
            accepted.push((source.clone(), part));
        }
    }
    messages.warnings.extend(secrets(&with_secrets, paths));
    let mut unsaid = Vec::new();
    for (source, fault) in foreign {
        let is_statistics = source.path.to_string_lossy().ends_with("_stats.csv");
        if !source.is_named && source.prefix().is_none() {
            unsaid.push(cannot("read", &source.path, fault).message);
        } else if accepted.is_empty() {
            messages.errors.push(cannot("read", &source.path, fault));
        } else if !is_statistics {
            messages.warnings.push(cannot("read", &source.path, fault));
        }
    }
    if accepted.is_empty() && messages.errors.is_empty() {
        let places: Vec<_> = paths.iter().take(3).map(for_terminal).collect();
        let problem = Problem::new(Cause::NotFound, format!("there is no trace in {}", places.join(", ")));
        let fix = "name a capture, its output directory, or rocprofv3's files in rocpd (.db) or CSV.";
        messages.errors.push(problem.details(unsaid.into_iter().take(3)).fix(fix));
    }
    accepted
}

/// The warning about databases with secrets. Not even their names go into a report.
fn secrets(databases: &[PathBuf], paths: &[PathBuf]) -> Option<Problem> {
    let (subject, target) = match (databases, paths) {
        ([], _) => return None,
        ([only], _) => (format!("{} holds", for_terminal(only)), quoted(only)),
        (_, [path]) => (format!("{} databases hold", databases.len()), quoted(path)),
        _ => (format!("{} databases hold", databases.len()), "PATH...".into()),
    };
    let message = format!("{subject} the job's environment, with what looks like secrets");
    Some(
        Problem::new(Cause::Output, message)
            .fix(format!("before you share it, run `rocattach report --scrub {target}`.")),
    )
}
