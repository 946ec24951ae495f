//! The group for a `stop`: processes with a session or results, and those that left results as they exited.

use std::sync::Arc;

use super::event::Event;
use super::group::Group;
use super::inherited::Inherited;
use super::interrupt::Interrupt;
use super::list::has_unfinished_session;
use super::options::Plan;
use super::stage::{Member, Stage, Who};
use crate::delivery::{Stranded, Window};
use crate::discover::{Found, Identity, Selected, Selection};
use crate::problem::{Cause, Problem};

impl Group {
    /// Finds the processes in which another attacher has left a session or results, for [`Self::detach`].
    ///
    /// The results go where that attacher was told, unless `plan` names an output directory.
    pub fn take_over(
        selection: &Selection,
        plan: &Plan,
        interrupt: &Interrupt,
        mut report: impl FnMut(Option<&Identity>, Event),
    ) -> Self {
        let selection = Selection { orphans: true, force: plan.force, ..selection.clone() };
        let mut selected = selection.find(&|| interrupt.must_finish());
        // Where some processes have something to stop, those that do not are no failure.
        let is_open = |found: &Found| match &found.worker {
            Ok(worker) => has_unfinished_session(&worker.job),
            Err(problem) => !problem.cause.is_not_listening(),
        };
        let stranded = stranded_of(&selection, &selected);
        if !stranded.is_empty() {
            selected.missing = still_missing(&selection, &stranded);
            selected.found.retain(|found| !found.worker.as_ref().is_err_and(is_no_job));
        }
        if !stranded.is_empty() || selected.found.iter().any(is_open) {
            selected.found.retain(is_open);
        }
        let window = Arc::new(Window::default());
        let check = |worker, diagnostics: &mut _| {
            Inherited::check(worker, plan, &window, diagnostics).map(Stage::Inherited)
        };
        let mut group = Self::of(selected, plan, interrupt, check, &mut report);
        for stranded in stranded {
            let who = Who { identity: stranded.process().clone(), via: stranded.via() };
            report(Some(&who.identity), Event::Checked);
            group
                .members
                .push(Member { who, stage: Stage::Exited(stranded, plan.route.clone(), window.clone()) });
        }
        group
    }
}

/// Whether a selection names `pid`, and a capture is of that process or of one that it had launched.
fn is_of(stranded: &Stranded, pid: i32, selection: &Selection) -> bool {
    let process = stranded.process();
    let own = if selection.container.is_some() { process.inner_pid } else { process.pid };
    own == pid || (selection.children && selection.container.is_none() && stranded.via() == Some(pid))
}

/// The captures that processes which a selection means have left behind as they exited.
fn stranded_of(selection: &Selection, selected: &Selected) -> Vec<Stranded> {
    let is_in = |process: &Identity, container: &str| {
        let Some(id) = &process.container_id else { return false };
        let container = container.trim().rsplit("://").next().unwrap_or(container).trim_matches('/');
        process.container.as_deref() == Some(container)
            || (container.len() >= 12 && id.starts_with(&container.to_ascii_lowercase()))
            || selected.found.iter().any(|found| found.identity.container_id.as_ref() == Some(id))
    };
    let is_meant = |stranded: &Stranded| {
        let (process, container) = (stranded.process(), selection.container.as_deref());
        let is_named = selection.pids.iter().any(|pid| is_of(stranded, *pid, selection));
        (is_named || (selection.pids.is_empty() && (container.is_some() || selection.name.is_some())))
            && selection.name.as_ref().is_none_or(|name| name.matches(&process.title))
            && container.is_none_or(|container| is_in(process, container))
            && selection
                .ranks
                .as_ref()
                .is_none_or(|ranks| process.rank.is_some_and(|rank| ranks.contains(rank)))
    };
    Stranded::all().into_iter().filter(is_meant).collect()
}

/// What a selection points at in vain, if processes that have left results count as found.
fn still_missing(selection: &Selection, stranded: &[Stranded]) -> Vec<Problem> {
    let mut rest = Selection { ranks: None, ..selection.clone() };
    rest.pids.retain(|pid| !stranded.iter().any(|stranded| is_of(stranded, *pid, selection)));
    if rest.pids.is_empty() { Vec::new() } else { rest.find(&|| true).missing }
}

/// Whether a problem is that of a dead job's pid, or of a launcher that has outlived its workers.
fn is_no_job(problem: &Problem) -> bool {
    matches!(problem.cause, Cause::Gone | Cause::NotRocm)
}
