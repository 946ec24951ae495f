//! Has the files of some processes read, each process once, and says what is wrong with any of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::{for_terminal, quoted};
use attach_lib::{Cause, Problem};

use super::find::{Source, Stage};
use super::messages::cannot;
use super::read::{Ask, Fault, ProcessTrace, Task};
use super::sandbox::{TimeLimit, parse_all};
use super::wire::Answer;

/// What one file says of one process.
pub type Piece = (Arc<Source>, ProcessTrace);

/// Parses files so that each process counts once: by the first of its formats that can be read.
pub fn read_once(
    sources: &[Arc<Source>],
    ask: impl Fn(&Source) -> Ask + Sync,
    limit: TimeLimit,
) -> Vec<(Arc<Source>, Answer)> {
    let mut stages: BTreeMap<_, Vec<_>> = BTreeMap::new();
    sources.iter().for_each(|source| stages.entry(source.stage()).or_default().push(source));
    let (mut answers, mut covered): (Vec<(Arc<Source>, Answer)>, _) = (Vec::new(), HashSet::new());
    for (stage, mut sources) in stages {
        // The gaps between a process's kernels are in one CSV file, and what covers them is in others.
        let mut earlier: HashMap<_, Vec<&ProcessTrace>> = HashMap::new();
        for (source, parts) in
            answers.iter().filter_map(|(source, answer)| Some((source, answer.as_ref().ok()?)))
        {
            if stage == Stage::OtherCsv && !source.is_database() {
                earlier
                    .entry(source.family())
                    .or_default()
                    .extend(parts.iter().filter(|it| !it.gaps.is_empty()));
            } else if source.is_database() || parts.iter().any(|part| part.extent.is_some()) {
                covered.insert(source.family());
            }
        }
        sources.retain(|source| !covered.contains(&source.family()));
        let with_gaps = |source: &Source| {
            let mut ask = ask(source);
            let mut parts = earlier
                .get(&source.family())
                .filter(|_| ask.task == Task::Figures)
                .cloned()
                .unwrap_or_default();
            parts.sort_by_key(|part| !part.kernels_are_counted_ones);
            for part in parts {
                ask.processes.entry(part.key.clone()).or_default().gaps = part.gaps.clone();
            }
            ask
        };
        let perfetto = "it is a Perfetto trace, which https://ui.perfetto.dev opens; a report needs `-f rocpd`, csv or json";
        let new = match stage {
            Stage::Perfetto => sources.iter().map(|_| Err(Fault::Foreign(perfetto.into()))).collect(),
            _ => parse_all(&Vec::from_iter(sources.iter().map(|source| &***source)), with_gaps, limit),
        };
        answers.extend(sources.into_iter().cloned().zip(new));
    }
    answers
}

/// Whether a file that yields nothing is merely something else than a trace.
pub fn is_foreign(source: &Source, fault: &Fault) -> bool {
    match fault {
        Fault::Foreign(_) => true,
        Fault::Stub => source.prefix().is_none() && !source.is_named,
        Fault::Unreadable { .. } => false,
    }
}

/// What the files that could be read say, and the files that have an error. That goes to `messages`.
pub fn accept(
    answers: Vec<(Arc<Source>, Answer)>,
    paths: &[PathBuf],
    messages: &mut Diagnostics,
) -> (Vec<Piece>, Vec<Arc<Source>>) {
    let (mut accepted, mut foreign, mut with_secrets, mut flawed) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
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
                    flawed.push(source);
                }
                continue;
            }
        };
        let errors = messages.errors.len();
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
        flawed.extend((messages.errors.len() > errors).then_some(source));
    }
    messages.warnings.extend(secrets(&with_secrets, paths));
    let (mut unsaid, mut said) = (Vec::new(), Vec::new());
    for (source, fault) in foreign {
        let is_statistics = source.path.to_string_lossy().ends_with("_stats.csv");
        if !source.is_named && source.prefix().is_none() {
            unsaid.push(cannot("read", &source.path, fault).message);
        } else if accepted.is_empty() {
            messages.errors.push(cannot("read", &source.path, fault));
        } else if !is_statistics && (source.is_named || !said.contains(&fault)) {
            // Each rank has such a file, and one says it for all.
            said.push(fault.clone());
            messages.warnings.push(cannot("read", &source.path, fault));
        }
    }
    if accepted.is_empty() && messages.errors.is_empty() {
        let places: Vec<_> = paths.iter().take(3).map(for_terminal).collect();
        let problem = Problem::new(Cause::NotFound, format!("there is no trace in {}", places.join(", ")));
        let fix = "name a capture, its output directory, or rocprofv3's files in rocpd (.db), CSV or JSON.";
        messages.errors.push(problem.details(unsaid.into_iter().take(3)).fix(fix));
    }
    (accepted, flawed)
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
