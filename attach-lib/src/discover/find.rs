//! Looks at what is selected until all of it is there, and refuses more than can be seen through.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::scope::{Pins, Scope};
use super::{Found, Selected, Selection, Worker, is_out_of_descriptors, launch};
use crate::parallel::{Descriptors, spare_threads};
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{too_few_descriptors, too_few_threads};

/// The time between two looks at a job that may be starting.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// How long after the latest worker a sibling that may be one too is waited for.
const FOR_STRAGGLERS: Duration = Duration::from_secs(5);
/// The descriptors that a process holds once it has been found, at most.
const HELD_WHEN_FOUND: u64 = 6;
/// A tracer, and what a front end needs beside it.
const FEWEST_THREADS: usize = 4;

impl Selection {
    /// Finds the processes, waiting for all of them to listen, or until `interrupted`.
    ///
    /// A job that is starting can look ready, or like ROCm 7.2, a moment too early. So after a wait,
    /// and for a job without a helper thread, what is seen must hold over two looks.
    pub(crate) fn find(&self, interrupted: &dyn Fn() -> bool) -> Selected {
        let (start, wait) = (Instant::now(), self.wait.unwrap_or_default());
        // A container that is restarted gives out the same pids again, and they are meant again.
        let pins = if self.container.is_some() { Pins::default() } else { self.pins.clone() };
        let selection = Self { pins, ..self.clone() };
        let (mut before, mut changed) = (None, start);
        loop {
            let selected = selection.look();
            let listener = |found: &Found| found.worker.as_ref().ok().map(|worker| worker.listener);
            let now = Some(Vec::from_iter(selected.found.iter().map(|it| (it.identity.pid, listener(it)))));
            if before != now {
                changed = Instant::now();
            }
            // A job that has been attached to is past its start.
            let is_doubtful =
                |worker: &Worker| worker.listener.thread().is_none() && worker.job.first_tool.is_none();
            let needs_two =
                self.wait.is_some() || selected.found.iter().flat_map(|found| &found.worker).any(is_doubtful);
            let holds = !needs_two || before == now;
            let may_come =
                self.may_come(&selected) || (selected.may_grow && changed.elapsed() < FOR_STRAGGLERS);
            let overdue = start.elapsed() > wait.saturating_add(10 * BETWEEN_LOOKS);
            if (holds && (!may_come || start.elapsed() >= wait)) || overdue || interrupted() {
                return selected;
            }
            before = now;
            drop(selected);
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }

    /// Whether time may mend what is wrong.
    fn may_come(&self, selected: &Selected) -> bool {
        let failed = selected.found.iter().filter_map(|found| found.worker.as_ref().err());
        failed
            .chain(selected.missing.iter().filter(|problem| !selected.permanent.contains(problem)))
            .any(|problem| problem.cause.may_be_early())
    }

    /// Whether it is for the job to say how many workers there are.
    pub(super) fn means_every_worker(&self) -> bool {
        self.expect.is_none() && self.ranks.is_none() && !self.orphans
    }

    fn look(&self) -> Selected {
        let descriptors = Descriptors::now();
        let mut selected = Selected { diagnostics: Diagnostics::new(self.force), ..Selected::default() };
        let (mut candidates, mut members) = (HashSet::new(), Vec::new());
        for scope in Scope::all_of(self) {
            if let Ok(scope) = &scope {
                candidates.extend(scope.named().filter(|it| it.threads > 1).map(|it| it.pid));
                members.extend(&scope.members);
                // Whoever gets a pid that is free now is a stranger.
                if scope.root.is_none() && !self.pids.is_empty() && self.container.is_none() {
                    selected.permanent.push(scope.empty.clone());
                }
            }
            if let Err(problem) = scope.and_then(|scope| scope.sift(self, &mut selected)) {
                selected.missing.push(problem);
            }
        }
        selected.tidy();
        if let Err(problem) = self.afford(&selected, descriptors, candidates.len()) {
            return Selected { missing: vec![problem], ..Selected::default() };
        }
        if self.orphans {
            selected.left_out.clear();
        }
        if let Some(name) = &self.name
            && (self.ranks.is_none() || candidates.is_empty())
            && selected.found.is_empty()
            && selected.missing.is_empty()
        {
            selected.missing.push(name.absent(&members));
        }
        // The other ranks of a Slurm job are on other nodes, and those of a pod in other pods.
        if let Some(ranks) = &self.ranks
            && ((selected.found.is_empty() && selected.missing.is_empty())
                || (!selected.found.is_empty() && self.slurm_job.is_none() && self.container_id.is_none()))
        {
            selected
                .missing
                .extend(ranks.missing(selected.found.iter().filter_map(|found| found.identity.rank)));
        }
        if let Some(expected) = self.expect
            && (1..expected as usize).contains(&selected.found.len())
        {
            let fix = fix!["wait for workers that are still starting with ", Control::Wait, " 5m."];
            selected.missing.push(launch::too_few(selected.found.len(), expected).fix(fix));
        }
        selected
    }

    /// Refuses all, unless all can be attached to, detached from and delivered within our limits.
    ///
    /// `before` the look, `candidates` processes might have been workers.
    fn afford(&self, selected: &Selected, before: Descriptors, candidates: usize) -> Result<(), Problem> {
        let failed = selected.found.iter().filter_map(|found| found.worker.as_ref().err());
        let ran_out = failed.chain(&selected.missing).any(is_out_of_descriptors);
        if selected.found.is_empty() && !ran_out {
            return Ok(());
        }
        let count = if ran_out { candidates.max(selected.found.len()) } else { selected.found.len() };
        let what =
            if count > 1 { format!("cannot work on {count} processes") } else { "cannot begin".into() };
        let now = Descriptors::now();
        if ran_out || now.needed_for(count) > now.limit {
            let needed = before.needed_for(count) + count as u64 * HELD_WHEN_FOUND;
            return Err(too_few_descriptors(&what, Some(needed).filter(|needed| *needed > now.limit)));
        }
        // A session that is open is worth a try with whatever there is.
        if !self.orphans && spare_threads(FEWEST_THREADS) < FEWEST_THREADS {
            return Err(too_few_threads(&what));
        }
        Ok(())
    }
}

impl Selected {
    /// Makes one of what several scopes gave, in which each process stands once.
    fn tidy(&mut self) {
        let mut seen = HashSet::new();
        self.found.retain(|found| seen.insert(found.identity.pid));
        // `pidof` lists a worker's forked helpers with it.
        let is_helper = |found: &mut Found| {
            found.cause() == Some(Cause::ForkedChild) && seen.contains(&found.seen.parent)
        };
        for helper in self.found.extract_if(.., is_helper) {
            if let Err(problem) = helper.worker {
                self.left_out.push((helper.identity, problem));
            }
        }
        let mut seen: HashSet<_> = self.found.iter().map(|found| found.identity.pid).collect();
        self.left_out.retain(|(identity, _)| seen.insert(identity.pid));
        self.missing.dedup();
        self.found.sort_by_key(|found| (found.identity.rank, found.identity.pid));
    }
}
