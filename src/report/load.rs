//! Chooses windows, and has their files read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use attach_lib::text::{quoted, shown};
use attach_lib::{Cause, Problem};
use serde::Serialize;

use super::find::{Found, Source, find, unfinished};
use super::messages::{Messages, cannot};
use super::process::{Process, assemble};
use super::read::{Fault, Part};
use super::sandbox::{Pace, parse_all};
use super::skew::{Skew, compare};
use super::timeline::{self, Written};
use super::wire::{Answer, Task};

/// Which windows to report on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    Newest,
    Number(u32),
    All,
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
    pub(super) fn new(number: Option<u32>, parts: Vec<(Arc<Source>, Part)>) -> Self {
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
    pub messages: Messages,
}

impl Report {
    /// A report that never got as far as a file.
    pub fn of_error(problem: Problem) -> Self {
        Self { messages: Messages { errors: vec![problem], ..Messages::default() }, ..Self::default() }
    }

    /// Reads the traces at and below `paths`.
    pub fn read(paths: &[PathBuf], choice: Windows) -> Self {
        let mut messages = Messages::default();
        let found = find(paths, &mut messages);
        messages.warnings.extend(found.passed_over());
        let numbers = window_numbers(&found);
        let listed = listed(&numbers);
        let chosen = match choice {
            Windows::All => numbers.clone(),
            Windows::Newest => numbers[numbers.len().saturating_sub(1)..].to_vec(),
            Windows::Number(number) => vec![number],
        };
        if let Windows::Number(number) = choice
            && !numbers.contains(&number)
        {
            let fix = if numbers.is_empty() {
                "leave out --window.".into()
            } else {
                format!("choose among {listed}.")
            };
            messages
                .errors
                .push(Problem::new(Cause::NotFound, format!("there is no window {number}")).fix(fix));
            return Self { windows: Vec::new(), numbers, messages };
        }
        if choice == Windows::Newest && numbers.len() > 1 {
            let note = format!(
                "This is the newest of the windows {listed}. `--window N` or `--window all` shows others."
            );
            messages.notes.push(note);
        }
        let is_chosen = |window: Option<u32>| window.is_none_or(|number| chosen.contains(&number));
        for capture in &found.captures {
            if capture.is_unfinished && is_chosen(capture.record.window) {
                messages.errors.push(unfinished(capture));
            }
        }
        let sources = found.sources.into_iter().filter(|source| is_chosen(source.window())).collect();
        let parts = accept(read_once(sources, Task::Figures, Pace::Thorough), paths, &mut messages);
        let mut by_window: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (source, part) in parts {
            // What is no capture's goes with the newest window.
            by_window.entry(source.window().or(chosen.last().copied())).or_default().push((source, part));
        }
        let mut windows: Vec<_> =
            by_window.into_iter().map(|(number, parts)| Window::new(number, parts)).collect();
        windows.sort_by_key(|window| numbers.iter().position(|number| Some(*number) == window.number));
        Self { windows, numbers, messages }
    }

    /// Writes the records of all its processes as one Perfetto trace.
    pub fn write_timeline(&mut self, path: &Path) -> Result<Written, Problem> {
        let processes: Vec<_> = self.windows.iter().flat_map(|window| &window.processes).collect();
        timeline::write(&processes, path, &mut self.messages)
    }
}

/// The windows in the order of their starts, or of their numbers if a start is unknown.
fn window_numbers(found: &Found) -> Vec<u32> {
    let mut starts = BTreeMap::new();
    for record in found.captures.iter().map(|capture| &capture.record) {
        if let Some(number) = record.window {
            let start = starts.entry(number).or_insert(None);
            *start = record.attached_at().max(*start);
        }
    }
    let mut numbers: Vec<_> = starts.keys().copied().collect();
    if starts.values().all(Option::is_some) {
        numbers.sort_by_key(|number| starts[number]);
    }
    numbers
}

fn listed(numbers: &[u32]) -> String {
    let sorted: Vec<_> = BTreeSet::from_iter(numbers).into_iter().map(u32::to_string).collect();
    match &sorted[..] {
        [first, _, _, _, _, .., last] => format!("{first} to {last}"),
        _ => sorted.join(", "),
    }
}

/// Parses files so that each process counts once: its CSV files only if it has no readable database.
pub(super) fn read_once(sources: Vec<Source>, task: Task, pace: Pace) -> Vec<(Source, Answer)> {
    let parse = |sources: Vec<Source>| {
        let answers = parse_all(&sources.iter().collect::<Vec<_>>(), task, pace);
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
    messages: &mut Messages,
) -> Vec<(Arc<Source>, Part)> {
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
        let about = |what: &str| Problem::new(Cause::Output, format!("{}: {what}", shown(&source.path)));
        if source.is_database() && source.has_journal() {
            messages.errors.push(about("it has a journal beside it, so its writer has not finished"));
        }
        if parts.iter().any(|part| !part.secrets.is_empty()) {
            with_secrets.push(source.path.clone());
        }
        for part in parts {
            messages.errors.extend(part.flaws.iter().map(|flaw| about(flaw)));
            messages.warnings.extend(part.doubts.iter().map(|doubt| about(doubt)));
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
        let places: Vec<_> = paths.iter().take(3).map(shown).collect();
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
        ([only], _) => (format!("{} holds", shown(only)), quoted(only)),
        (_, [path]) => (format!("{} databases hold", databases.len()), quoted(path)),
        _ => (format!("{} databases hold", databases.len()), "PATH...".into()),
    };
    let message = format!("{subject} the job's environment, with what looks like secrets");
    Some(
        Problem::new(Cause::Output, message)
            .fix(format!("before you share it, run `rocattach report --scrub {target}`.")),
    )
}
