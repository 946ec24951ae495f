//! One window: reads its files, and judges its processes.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use attach_lib::internal::text::{for_terminal, some_of};
use attach_lib::internal::{Diagnostics, Outcome};
use attach_lib::{Cause, Problem, Ranks};
use serde::Serialize;

use super::files::{accept, read_once};
use super::find::{FoundCapture, Source};
use super::frame::{Part, in_trace, place, place_like};
use super::process::{Process, assemble};
use super::read::{Ask, Focus, Task};
use super::sandbox::TimeLimit;
use super::verdict::{Silence, Skew, by_behaviour, compare, silences};

/// All that was found of one window.
#[derive(Default)]
pub struct WindowFiles {
    pub number: Option<u32>,
    pub captures: Vec<Arc<FoundCapture>>,
    pub sources: Vec<Arc<Source>>,
    /// Who was to be in it and is not, in words.
    pub absent: Option<String>,
}

/// The processes that were captured together.
#[derive(Debug, Default, Serialize)]
pub struct Window {
    /// Its number, which files that are no capture's lack.
    #[serde(rename = "window")]
    pub number: Option<u32>,
    pub slowest_rank: Option<u32>,
    pub skew: Option<Skew>,
    pub silent: Vec<Silence>,
    /// What the verdict could not take into account, in words.
    pub lacks: Vec<String>,
    /// The kernels that count as communication by their behaviour alone.
    pub collectives_by_behaviour: Vec<Arc<str>>,
    pub processes: Vec<Process>,
}

impl Window {
    /// Reads a window, or a part of it. `paths` are those that the user has named.
    pub(super) fn read(
        files: &WindowFiles,
        part: Part,
        limit: TimeLimit,
        paths: &[PathBuf],
    ) -> (Self, Diagnostics) {
        let read = |collectives: &[Arc<str>], parts: &HashMap<PathBuf, Vec<(String, Focus)>>| {
            let ask = |source: &Source| {
                let record = source.capture.as_ref().map(|capture| &capture.record);
                let began = record.and_then(|it| in_trace(it.attached_at, it.clock_offset())).unwrap_or(0);
                let processes = parts.get(&source.real).into_iter().flatten().cloned().collect();
                Ask { task: Task::Figures, began, collectives: collectives.into(), processes }
            };
            let mut messages = Diagnostics::default();
            let (parts, flawed) = accept(read_once(&files.sources, ask, limit), paths, &mut messages);
            (assemble(parts), flawed, messages)
        };
        let (mut processes, mut flawed, mut messages) = read(&[], &HashMap::new());
        place(&mut processes);
        let end = processes
            .iter()
            .filter_map(|it| Some(it.since_origin(it.window.as_ref().map_or(it.extent?.1, |it| it.end))))
            .max();
        let collectives = by_behaviour(&processes, limit);
        if !collectives.is_empty() || part != Part::default() {
            // Only now is it known what counts as communication, and where the part lies in each trace.
            let wholes: Vec<_> = processes.drain(..).map(|it| it.without_figures()).collect();
            let mut parts: HashMap<_, Vec<_>> = HashMap::new();
            for (whole, origin) in
                wholes.iter().flat_map(|whole| whole.origins.iter().map(move |it| (whole, it)))
            {
                let focus = Focus { part: part.of(whole), ..Focus::default() };
                parts.entry(origin.source.real.clone()).or_default().push((origin.key.clone(), focus));
            }
            (processes, flawed, messages) = read(&collectives, &parts);
            let wholes: HashMap<_, _> = wholes.iter().map(|whole| (whole.id(), whole)).collect();
            for process in &mut processes {
                let Some(whole) = wholes.get(&process.id()) else { continue };
                place_like(process, whole, part);
            }
        }
        let is_beyond = |it: &Process| it.window.as_ref().is_none_or(|window| window.is_empty());
        if let (Some(end), true) = (end, part.from.is_some() && processes.iter().all(is_beyond)) {
            let message = format!("--from lies beyond the window, which is {:.3} s long", end as f64 / 1e9);
            messages.errors.push(Problem::new(Cause::NotFound, message));
        }
        let skew = compare(&processes);
        let slowest_rank =
            skew.as_ref().filter(|skew| skew.compared.len() > 1).and_then(|it| processes[it.slowest?].rank);
        // A rank that several processes have names none of them.
        let slowest_rank =
            slowest_rank.filter(|_| processes.iter().filter(|it| it.rank == slowest_rank).count() == 1);
        let (silent, lacks) = (silences(&processes), lacks(files, &processes, &flawed));
        let window = Self {
            number: files.number,
            slowest_rank,
            skew,
            silent,
            lacks,
            collectives_by_behaviour: collectives,
            processes,
        };
        (window, messages)
    }

    /// What a GPU is called: by its process's label, and by its own name where that is not enough.
    pub fn name_of(&self, process: usize, agent: u32) -> String {
        let process = &self.processes[process];
        match (process.gpus.len(), self.processes.len()) {
            (1, _) => process.label.clone(),
            (_, 1) => process.gpu_name(agent),
            _ => format!("{} of {}", process.gpu_name(agent), process.label),
        }
    }

    /// The processes that ran together, of which the verdict and the tables speak.
    pub fn together(&self) -> impl Iterator<Item = &Process> + Clone {
        self.processes.iter().filter(|process| !process.ran_apart)
    }
}

/// Who is missing from a window, wholly or in part. `flawed` has the files with an error.
fn lacks(files: &WindowFiles, processes: &[Process], flawed: &[Arc<Source>]) -> Vec<String> {
    let ranks = || {
        processes
            .iter()
            .map(|it| it.rank)
            .chain(files.captures.iter().map(|it| it.record.process.rank))
            .flatten()
    };
    let holes = || Ranks::up_to(ranks().max()).without(ranks().chain(0..ranks().min()?.min(1 << 20)));
    let absent = files.absent.clone().or_else(|| Some(format!("rank {}", holes()?)));
    let read: HashSet<_> = processes.iter().filter_map(|it| it.capture.as_ref().map(Arc::as_ptr)).collect();
    let with_flaws: HashSet<_> =
        flawed.iter().filter_map(|it| it.capture.as_ref().map(Arc::as_ptr)).collect();
    let (mut empty, mut cut, mut ended) = (Vec::new(), Vec::new(), Vec::new());
    for capture in &files.captures {
        let (record, process) = (&capture.record, &capture.record.process);
        let name = process.rank.map_or(format!("pid {}", process.pid), |rank| format!("rank {rank}"));
        let is_flawed = capture.flaw().is_some() || with_flaws.contains(&Arc::as_ptr(capture));
        let was_not_detached =
            record.attached_at.is_some() && record.ending_at.or(record.detached_at).is_none();
        if was_not_detached && !capture.is_unfinished && record.outcome != Some(Outcome::Whole) {
            ended.push(name);
        } else if record.outcome == Some(Outcome::Empty)
            || (is_flawed && !read.contains(&Arc::as_ptr(capture)))
        {
            empty.push(name);
        } else if is_flawed {
            cut.push(name);
        }
    }
    cut.extend(
        flawed
            .iter()
            .filter(|it| it.capture.is_none())
            .filter_map(|it| it.path.file_name().map(for_terminal)),
    );
    let said =
        |names: Vec<String>, what: &str| (!names.is_empty()).then(|| what.replace('@', &some_of(names, 4)));
    let all = [
        absent.map(|absent| format!("{absent}, which is missing")),
        said(empty, "@, of which there is no trace"),
        said(ended, "the end of @, which died or could not be detached in the window"),
        said(cut, "a part of @, whose trace is cut or damaged"),
    ];
    all.into_iter().flatten().collect()
}
