//! Several processes, taken through each step together.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::attached::{Attached, Detached, Inherited, salvage};
use super::error::Error;
use super::interrupt::Interrupt;
use super::list::has_unfinished_session;
use super::options::{DEFAULT_TIMEOUT, Plan};
use super::ready::{Preview, Ready};
use super::sleep::{Pace, sleep};
use crate::call::Deadline;
use crate::delivery::{Capture, Route, Stranded, overruns};
use crate::discover::{Found, Identity, Selected, Selection, Worker};
use crate::parallel::in_parallel;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::Process;

/// Something that a step has to say, about one process or about the selection.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something may go wrong.
    Warning(Problem),
    /// A choice was made on the caller's behalf.
    Note(String),
    /// The process uses ROCm and is not taken, for this reason.
    LeftOut(Problem),
    /// The process has passed the checks.
    Checked,
    /// Its session is open.
    #[non_exhaustive]
    Attached {
        /// When the attach returned.
        at: SystemTime,
        /// Where the results will be, unless they stay where the job writes them.
        directory: Option<PathBuf>,
    },
    /// Its files have been handed over. They are complete if `Detached` follows.
    Delivered(Capture),
    /// Its session has ended well.
    Detached,
    /// It has dropped out. Without a process: something that was selected holds none.
    Failed(Error),
}

enum Stage {
    Ready(Ready),
    Attached(Attached),
    /// Its detach has failed, and can be tried again.
    Stuck(Attached),
    Inherited(Inherited),
    /// It has exited, and left results that go this way.
    Exited(Stranded, Route),
}

struct Who {
    identity: Identity,
    /// The pid of the launcher through which it was selected.
    via: Option<i32>,
}

struct Member {
    who: Who,
    stage: Stage,
}

/// The next stage of a process, if it has one, and what is to be said of the step that led there.
type Stepped = (Option<Stage>, Vec<Event>);

/// Processes that are checked, attached to and detached from together, as often as wanted.
///
/// Each step works on all at once, and then hands its events to a callback, process by process. One
/// that fails drops out, and the others go on. Dropping a group leaves its sessions open.
pub struct Group {
    members: Vec<Member>,
    interrupt: Interrupt,
    timeout: Duration,
}

impl Default for Group {
    fn default() -> Self {
        Self { members: Vec::new(), interrupt: Interrupt::default(), timeout: DEFAULT_TIMEOUT }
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
        let check =
            |worker, diagnostics: &mut _| Inherited::check(worker, plan, diagnostics).map(Stage::Inherited);
        let mut group = Self::of(selected, plan, interrupt, check, &mut report);
        for stranded in stranded {
            let who = Who { identity: stranded.process().clone(), via: stranded.via() };
            report(Some(&who.identity), Event::Checked);
            group.members.push(Member { who, stage: Stage::Exited(stranded, plan.route.clone()) });
        }
        group
    }

    fn of(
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
        Self { members, interrupt: interrupt.clone(), timeout: plan.timeout }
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

    /// Attaches to every process.
    pub fn attach(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        self.members.retain(|member| !matches!(member.stage, Stage::Stuck(_)));
        self.step(attach, &mut report);
    }

    /// Detaches from every process, and delivers the results. Calling it again repeats what has failed,
    /// as far as that can be done.
    pub fn detach(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        self.step(detach, &mut report);
    }

    /// Sleeps until the time has come, no process is left, or one of `wake` is readable, whose index it
    /// gives. The results of a process that exits meanwhile are delivered at once.
    ///
    /// If a capture reaches its size limit, or would no longer fit on a disk, all are ended and delivered,
    /// and the sleep ends too.
    pub fn hold(
        &mut self,
        until: Option<Instant>,
        wake: &[BorrowedFd<'_>],
        mut report: impl FnMut(Option<&Identity>, Event),
    ) -> Option<usize> {
        let mut pace = Pace::new();
        while self.processes().next().is_some() && until.is_none_or(|until| until > Instant::now()) {
            let attached: Vec<_> = self.members.iter().filter_map(Member::attached_process).collect();
            let look = if attached.is_empty() { None } else { Some(pace.next) };
            if let Some(index) = sleep(&attached, [until, look].into_iter().flatten().min(), wake) {
                return Some(index);
            }
            let has_exited = |member: &mut Member| member.attached_process().is_some_and(|it| !it.is_alive());
            let exited = self.members.extract_if(.., has_exited).collect();
            self.with(exited).step(detach, &mut report);
            let is_over = until.is_some_and(|until| until <= Instant::now());
            if !is_over && pace.next <= Instant::now() && self.end_overruns(&mut pace, &mut report) {
                break;
            }
        }
        None
    }

    /// Looks at every open capture. If one must end, ends all, so that their windows agree, and says so.
    fn end_overruns(&mut self, pace: &mut Pace, report: &mut dyn FnMut(Option<&Identity>, Event)) -> bool {
        let start = Instant::now();
        let mut open = Vec::new();
        for Member { who, stage } in &mut self.members {
            if let Stage::Attached(attached) = stage {
                open.push((&who.identity, attached));
            }
        }
        let usages: Vec<_> = open.iter_mut().map(|(_, attached)| attached.usage()).collect();
        pace.looked(start, usages.iter().any(|usage| usage.growth > 0));
        let overruns = overruns(&usages);
        let Some(first) = overruns.iter().position(Option::is_some) else { return false };
        let note = format!("the capture was ended early, together with that of pid {}", open[first].0.pid);
        for ((identity, attached), overrun) in open.into_iter().zip(overruns) {
            let event = match overrun {
                Some(overrun) => attached.overrun(overrun).map(Event::Warning),
                None => Some(Event::Note(note.clone())),
            };
            if let Some(event) = event {
                report(Some(identity), event);
            }
        }
        self.step(detach, report);
        true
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

    fn with(&self, members: Vec<Member>) -> Self {
        Self { members, interrupt: self.interrupt.clone(), timeout: self.timeout }
    }

    fn step(
        &mut self,
        step: fn(&Who, Stage, Deadline<'_>, &mut Diagnostics) -> Stepped,
        report: &mut dyn FnMut(Option<&Identity>, Event),
    ) {
        let deadline = self.interrupt.deadline(self.timeout);
        let stepped = in_parallel(self.members.drain(..), |member| {
            let mut diagnostics = Diagnostics::default();
            let (stage, events) = step(&member.who, member.stage, deadline, &mut diagnostics);
            (member.who, (stage, events_of(diagnostics).chain(events).collect()))
        });
        self.members = survivors(stepped, report);
    }
}

impl Member {
    fn attached_process(&self) -> Option<&Process> {
        match &self.stage {
            Stage::Attached(attached) => Some(attached.job().process()),
            _ => None,
        }
    }
}

fn attach(who: &Who, stage: Stage, deadline: Deadline<'_>, diagnostics: &mut Diagnostics) -> Stepped {
    let Stage::Ready(ready) = stage else { return (Some(stage), Vec::new()) };
    match Attached::begin(ready, (&who.identity, who.via), deadline, diagnostics) {
        Ok(attached) => {
            let event =
                Event::Attached { at: attached.since, directory: attached.directory().map(Into::into) };
            (Some(Stage::Attached(attached)), vec![event])
        }
        Err(error) => (None, vec![Event::Failed(error)]),
    }
}

fn detach(_: &Who, stage: Stage, deadline: Deadline<'_>, diagnostics: &mut Diagnostics) -> Stepped {
    let (stage, (capture, result)) = match stage {
        Stage::Ready(_) => return (Some(stage), Vec::new()),
        Stage::Inherited(inherited) => (None, inherited.end(deadline, diagnostics)),
        Stage::Exited(stranded, route) => (None, salvage(stranded, &route, deadline, diagnostics)),
        Stage::Attached(attached) | Stage::Stuck(attached) => match attached.detach(deadline, diagnostics) {
            Detached::Done(ready, capture) => (Some(Stage::Ready(ready)), (Some(capture), Ok(()))),
            Detached::Stuck(attached, error) => (Some(Stage::Stuck(attached)), (None, Err(error))),
            Detached::Failed(capture, error) => (None, (capture, Err(error))),
        },
    };
    let mut events = Vec::from_iter(capture.map(Event::Delivered));
    events.push(result.map_or_else(Event::Failed, |()| Event::Detached));
    (stage, events)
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
        (is_named || (selection.pids.is_empty() && container.is_some()))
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

fn events_of(diagnostics: Diagnostics) -> impl Iterator<Item = Event> {
    diagnostics.notes.into_iter().map(Event::Note).chain(diagnostics.warnings.into_iter().map(Event::Warning))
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
