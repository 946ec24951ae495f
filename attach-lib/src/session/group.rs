//! Several processes, taken through each step together.

use std::collections::HashMap;
use std::time::Duration;

use super::event::{Event, events_of};
use super::interrupt::Interrupt;
use super::options::{DEFAULT_TIMEOUT, Plan};
use super::ready::{Preview, Ready};
use super::stage::{Member, Stage, Stepped, Who, attach, detach};
use crate::call::Deadline;
use crate::delivery::{Output, Windows};
use crate::discover::{Identity, Selected, Selection, Worker};
use crate::parallel::in_parallel;
use crate::problem::{Diagnostics, Problem};

/// Processes that are checked, attached to and detached from together, as often as wanted.
///
/// Each step works on all at once, and then hands its events to a callback, process by process. One
/// that fails drops out, and the others go on. Dropping a group leaves its sessions open.
pub struct Group {
    pub(super) members: Vec<Member>,
    interrupt: Interrupt,
    timeout: Duration,
    force: bool,
    /// The next window's number, once the caller has set one.
    window: Option<u32>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            members: Vec::new(),
            interrupt: Interrupt::default(),
            timeout: DEFAULT_TIMEOUT,
            force: false,
            window: None,
        }
    }
}

impl Group {
    /// Finds the processes and runs every check for an attach. Nothing is changed.
    pub fn check(
        selection: &Selection,
        plan: &Plan,
        interrupt: &Interrupt,
        report: impl FnMut(Option<&Identity>, Event),
    ) -> Self {
        let selected = Selection { force: plan.force, api_only: plan.api_only, ..selection.clone() }
            .find(&|| interrupt.must_finish());
        let check = |worker, diagnostics: &mut _| Ready::check(worker, plan, diagnostics).map(Stage::Ready);
        Self::of(selected, plan, interrupt, check, report)
    }

    pub(super) fn of(
        selected: Selected,
        plan: &Plan,
        interrupt: &Interrupt,
        check: impl Fn(Worker, &mut Diagnostics) -> Result<Stage, Problem> + Sync,
        mut report: impl FnMut(Option<&Identity>, Event),
    ) -> Self {
        let mut diagnostics = selected.diagnostics;
        diagnostics.warnings.extend(plan.warnings.iter().cloned());
        let missing = selected.missing.into_iter().map(|problem| Event::Failed(problem.into()));
        for event in events_of(diagnostics).chain(missing) {
            report(None, event);
        }
        for (identity, reason) in selected.left_out {
            report(Some(&identity), Event::LeftOut(reason));
        }
        let checked = in_parallel(selected.found, |found| {
            let mut diagnostics = Diagnostics::new(plan.force);
            let via = found.worker.as_ref().ok().and_then(|worker| Some(worker.via?.0.as_raw()));
            let stepped = match found.worker.and_then(|worker| check(worker, &mut diagnostics)) {
                Ok(stage) => (Some(stage), events_of(diagnostics).chain([Event::Checked]).collect()),
                Err(problem) => (None, vec![Event::Failed(problem.into())]),
            };
            (Who { identity: found.identity, via }, stepped)
        });
        let members = survivors(checked, &mut report);
        Self { members, interrupt: interrupt.clone(), timeout: plan.timeout, force: plan.force, window: None }
    }

    /// The processes that have not dropped out.
    pub fn processes(&self) -> impl Iterator<Item = &Identity> {
        self.members
            .iter()
            .filter(|member| !matches!(member.stage, Stage::Stuck(_)))
            .map(|member| &member.who.identity)
    }

    /// What the next attach would do in each process.
    pub fn previews(&self) -> impl Iterator<Item = (&Identity, Preview)> {
        self.members.iter().filter_map(|member| match &member.stage {
            Stage::Ready(ready) => Some((&member.who.identity, ready.preview())),
            _ => None,
        })
    }

    /// The number that the next [`Self::attach`] would give its captures. Asking does not reserve it.
    pub fn next_window(&self) -> u32 {
        let outputs = self.members.iter().filter_map(|member| member.stage.output());
        let outputs: HashMap<_, _> = outputs.map(|output| (&output.directory, output)).collect();
        self.window.or_else(|| outputs.into_values().map(Output::next_window).max()).unwrap_or(1)
    }

    /// Sets that number, from which later windows count on. Groups on several machines can agree on the
    /// highest of theirs. A capture whose name would be taken gets a new number instead.
    pub fn set_next_window(&mut self, number: u32) {
        self.window = Some(number);
    }

    /// Attaches to every process, which begins a window.
    pub fn attach(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        self.members.retain(|member| !matches!(member.stage, Stage::Stuck(_)));
        let (windows, workers) = (Windows::new(self.window), self.members.len());
        self.window = self.window.map(|number| number.saturating_add(1));
        self.step(
            |who, stage, deadline, notes| attach(who, stage, (&windows, workers), deadline, notes),
            &mut report,
        );
    }

    /// Detaches from every process, and delivers the results. Calling it again repeats what has failed,
    /// as far as that can be done.
    pub fn detach(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        self.step(detach, &mut report);
    }

    /// Moves the processes that `is_meant` picks into a group of their own.
    pub fn extract(&mut self, is_meant: impl Fn(&Identity) -> bool) -> Self {
        let meant = self.members.extract_if(.., |member| is_meant(&member.who.identity)).collect();
        self.with(meant)
    }

    /// Takes in the processes of another group, in place of any that have the same pids.
    pub fn merge(&mut self, other: Self) {
        let pids: std::collections::HashSet<_> =
            other.members.iter().map(|member| member.who.identity.pid).collect();
        self.members.retain(|member| !pids.contains(&member.who.identity.pid));
        self.members.extend(other.members);
    }

    pub(super) fn with(&self, members: Vec<Member>) -> Self {
        Self { members, interrupt: self.interrupt.clone(), ..*self }
    }

    pub(super) fn step(
        &mut self,
        step: impl Fn(&Who, Stage, Deadline<'_>, &mut Diagnostics) -> Stepped + Sync,
        report: &mut dyn FnMut(Option<&Identity>, Event),
    ) {
        let (deadline, force) = (self.interrupt.deadline(self.timeout), self.force);
        let stepped = in_parallel(self.members.drain(..), |member| {
            let mut diagnostics = Diagnostics::new(force);
            let (stage, events) = step(&member.who, member.stage, deadline, &mut diagnostics);
            (member.who, (stage, events_of(diagnostics).chain(events).collect()))
        });
        self.members = survivors(stepped, report);
    }
}

/// Reports each process's events, and keeps the processes that have a next stage.
fn survivors(stepped: Vec<(Who, Stepped)>, report: &mut dyn FnMut(Option<&Identity>, Event)) -> Vec<Member> {
    let mut members = Vec::new();
    for (who, (stage, events)) in stepped {
        for event in events {
            report(Some(&who.identity), event);
        }
        members.extend(stage.map(|stage| Member { who, stage }));
    }
    members
}
