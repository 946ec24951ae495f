//! What is said of captures as soon as they are delivered. Nothing here fails, or waits for long.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::{counted, some_of};
use attach_lib::{Cause, Problem};
use serde::{Deserialize, Serialize};

use super::files::{Piece, is_foreign, read_once};
use super::find::{Sought, Source, find, prefix_of};
use super::frame::Part;
use super::process::assemble;
use super::read::{Kind, Task};
use super::sandbox::{TimeLimit, parse_all};
use super::screen::{self, Layout};
use super::window::{Window, WindowFiles};

/// The longest that a capture waits for the counts, and again for the first lines.
const READING: Duration = Duration::from_secs(3);
/// The further time for the environments of databases that were too large to count.
const ENVIRONMENTS: Duration = Duration::from_secs(1);
const SECRETS_SHOWN: usize = 5;

/// What a capture's traces hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// `None` if a file could not be counted in time, or at all.
    pub kernels: Option<u64>,
    /// API calls and markers.
    pub calls: Option<u64>,
    /// The names in its databases' environments that look like secrets.
    #[serde(skip)]
    pub secrets: Vec<String>,
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernels.zip(self.calls) {
            Some((kernels, calls)) => write!(f, "{}, {}", counted(kernels, "kernel"), counted(calls, "call")),
            None => f.write_str("not counted"),
        }
    }
}

/// Whether a file of a capture is worth a reader, by its name.
pub fn may_be_trace(path: &Path) -> bool {
    prefix_of(path).is_some() || path.extension().is_some_and(|extension| extension == "db")
}

/// The processes in some captures' traces, and the traces that could not be read in time.
#[derive(Default)]
struct Reading {
    parts: Vec<Piece>,
    unread: Vec<Arc<Source>>,
}

/// The traces in some capture directories.
fn traces(captures: &[PathBuf]) -> WindowFiles {
    let found = find(captures, Sought::Traces, &mut Diagnostics::default());
    let sources =
        found.sources.into_iter().filter(|source| may_be_trace(&source.path)).map(Arc::new).collect();
    WindowFiles { sources, captures: found.captures, ..WindowFiles::default() }
}

/// Counts the records in the traces of each capture directory.
fn count(captures: &[PathBuf]) -> Vec<Reading> {
    let mut all: Vec<_> = captures.iter().map(|_| Reading::default()).collect();
    for (source, answer) in read_once(
        &traces(captures).sources,
        |_| Task::Counts.into(),
        TimeLimit::Until(Instant::now() + READING),
    ) {
        let Some(index) = captures.iter().position(|capture| source.path.starts_with(capture)) else {
            continue;
        };
        match answer {
            Ok(found) => all[index].parts.extend(found.into_iter().map(|part| (source.clone(), part))),
            Err(fault) if is_foreign(&source, &fault) => {}
            Err(_) => all[index].unread.push(source),
        }
    }
    all
}

/// The contents of each capture directory, or `None` where it has no trace that can be read.
pub fn contents(captures: &[PathBuf]) -> Vec<Option<Contents>> {
    let readings = count(captures);
    let limit = TimeLimit::Until(Instant::now() + ENVIRONMENTS);
    let mut all = Vec::new();
    for Reading { parts, unread } in readings {
        if parts.is_empty() && unread.is_empty() {
            all.push(None);
            continue;
        }
        let databases: Vec<_> = unread.iter().filter(|source| source.is_database()).map(|it| &**it).collect();
        let identities = parse_all(&databases, |_| Task::Identity.into(), limit);
        let known = parts.iter().map(|(_, part)| part).chain(identities.iter().flatten().flatten());
        let secrets: BTreeSet<_> = known.flat_map(|part| part.secrets.clone()).collect();
        let mut contents = Contents { secrets: secrets.into_iter().collect(), ..Contents::default() };
        if unread.is_empty() {
            let count =
                |kind| parts.iter().map(|(_, part)| part.table(kind).count).fold(0, u64::saturating_add);
            contents.calls = Some(count(Kind::Call).saturating_add(count(Kind::Marker)));
            let processes = assemble(parts);
            contents.kernels =
                Some(processes.iter().map(|process| process.kernel_count).fold(0, u64::saturating_add));
        }
        all.push(Some(contents));
    }
    all
}

/// The warning for the [`Contents::secrets`] of the captures that `paths`, words for a shell, name.
pub fn secrets_warning(names: &[String], paths: &str) -> Problem {
    let listed = some_of(names, SECRETS_SHOWN);
    let problem =
        Problem::new(Cause::Output, format!("the results hold the job's environment, with {listed}"));
    problem.fix(format!("before you share them, run `rocattach report --scrub {paths}`."))
}

/// The start of the report on the captures of one window, styled, for a terminal of this width.
/// `None` if they hold no kernel, or if a file could not be read: ranks are compared all or not at all.
pub fn first_lines(captures: &[PathBuf], width: usize) -> Option<String> {
    let deadline = Instant::now() + READING;
    let (window, messages) =
        Window::read(&traces(captures), Part::default(), TimeLimit::Until(deadline), captures);
    let is_all_read = messages.errors.is_empty() && Instant::now() < deadline;
    screen::first_lines(&window, Layout { width, top: None }).filter(|_| is_all_read)
}
