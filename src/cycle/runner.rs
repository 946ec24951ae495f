//! Drives the engine on this machine: shows progress, and sends what happens to a sink.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::internal::text::counted;
use attach_lib::internal::{Expected, WindowId, WindowPlan};
use attach_lib::{Cause, Event, Group, Identity, Plan, Problem, Selection, Spelling};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::files::Files;
use super::reserve::Reserve;
use crate::interrupts::Interrupts;
use crate::keyboard::{self, Typed};
use crate::progress::{with_progress, with_reminders};
use crate::render::seconds;
use crate::results::{Sink, Start, Update};

/// The time between two tries to end a session that could not be ended.
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

type Events = Vec<(Option<Identity>, Event)>;

/// What the latest look at a selection has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Processes, though they may have been refused.
    Present,
    /// Nothing that listens, for now.
    Absent,
    /// Nothing, and nothing can come.
    Over,
}

/// The processes of one command, on this machine.
pub struct Runner<'a> {
    group: Group,
    pub interrupts: &'a Arc<Interrupts>,
    out: Outgoing<'a>,
    /// The next window.
    window: WindowPlan,
    reserve: Reserve,
}

/// The way to the sink, and what the runner itself must know of what has gone that way.
struct Outgoing<'a> {
    sink: &'a mut dyn Sink,
    spelling: Spelling,
    /// Nothing, if the files go to another machine.
    files: Option<Files>,
    /// The pids that have had a session of ours, and those of them whose window is open.
    captured: HashSet<i32>,
    open: HashSet<i32>,
    /// The causes of this window's failures.
    failures: Vec<Cause>,
}

impl Outgoing<'_> {
    fn events(&mut self, events: Events) {
        let mut updates = Vec::new();
        for (process, event) in events {
            let pid = process.as_ref().map_or(0, |process| process.pid);
            match &event {
                Event::Attached { .. } => _ = (self.captured.insert(pid), self.open.insert(pid)),
                Event::Detached => _ = self.open.remove(&pid),
                Event::Failed(error) => _ = (self.open.remove(&pid), self.failures.push(error.cause())),
                _ => {}
            }
            updates.push(Update::Event(process, event.worded(self.spelling)));
        }
        let failures =
            Vec::from_iter(updates.iter_mut().filter_map(|update| self.files.as_mut()?.note(update)));
        updates.extend(failures);
        self.sink.send(updates);
    }
}

/// The events of one step of the engine.
fn gathered(step: impl FnOnce(&mut dyn FnMut(Option<&Identity>, Event))) -> Events {
    let mut events = Vec::new();
    step(&mut |process, event| events.push((process.cloned(), event)));
    events
}

impl<'a> Runner<'a> {
    /// No processes yet. Problems are put into the words of `spelling`.
    pub fn new(
        interrupts: &'a Arc<Interrupts>,
        sink: &'a mut dyn Sink,
        spelling: Spelling,
        files: Option<Files>,
    ) -> Self {
        let out = Outgoing {
            sink,
            spelling,
            files,
            captured: HashSet::new(),
            open: HashSet::new(),
            failures: Vec::new(),
        };
        let window = WindowPlan { id: WindowId::new_run(), ..WindowPlan::default() };
        Self { group: Group::default(), interrupts, out, window, reserve: Reserve::default() }
    }

    /// Finds the processes, and checks them for an attach.
    pub fn check(&mut self, selection: &Selection, plan: &Plan) {
        let events = self.select(selection, plan);
        self.out.events(events);
    }

    /// The same, in place of the processes so far. That nothing is there for now is only a warning.
    pub fn follow(&mut self, selection: &Selection, plan: &Plan, is_first: bool) -> Presence {
        self.out.failures.clear();
        let events = self.select(selection, plan);
        let presence = if self.is_empty() { presence_of(&events, selection) } else { Presence::Present };
        let is_away = presence == Presence::Absent || (presence == Presence::Over && !is_first);
        let seen: HashSet<_> = events.iter().filter_map(|(process, _)| Some(process.as_ref()?.pid)).collect();
        self.out.captured.retain(|pid| seen.contains(pid));
        let is_known = |process: &Option<Identity>| {
            process.as_ref().is_some_and(|it| self.out.captured.contains(&it.pid))
        };
        let events = events.into_iter().filter_map(|(process, event)| match event {
            Event::Failed(error) if is_away => Some((None, Event::Warning(error.problem().clone()))),
            Event::Failed(error) if is_known(&process) => {
                Some((process, Event::Failed(error.after_a_capture())))
            }
            Event::Warning(_) if process.is_none() => Some((process, event)),
            event => (!is_away).then_some((process, event)),
        });
        let events = events.collect();
        self.out.events(events);
        presence
    }

    fn select(&mut self, selection: &Selection, plan: &Plan) -> Events {
        let doing = if selection.wait.is_some() {
            "waiting for the job to become attachable"
        } else {
            "checking the job"
        };
        let line = move |elapsed| format!("{doing}: {}", seconds(elapsed));
        // What has been checked before gives up its descriptors first.
        let mut earlier = Group::default();
        earlier.succeed(std::mem::take(&mut self.group));
        let events = gathered(|report| {
            self.group =
                with_reminders(line, || Group::check(selection, plan, &self.interrupts.engine, report))
        });
        self.group.succeed(earlier);
        // A worker that has gone is still expected.
        let meant = events.iter().filter(|(_, event)| matches!(event, Event::Checked | Event::Failed(_)));
        let now = Expected::of(meant.filter_map(|(process, _)| process.as_ref()));
        self.window.expected.take_if(|before| before.processes <= now.processes);
        self.window.expected.get_or_insert(now);
        events
    }

    /// Finds the processes in which there is something to stop.
    pub fn take_over(&mut self, selection: &Selection, plan: &Plan) {
        self.out.events(gathered(|report| {
            self.group = Group::take_over(selection, plan, &self.interrupts.engine, report)
        }));
    }

    /// Sends an update of the caller's own.
    pub fn send(&mut self, update: Update) {
        self.out.sink.send(vec![update]);
    }

    /// Counts every process that is left as failed.
    pub fn fail(&mut self, problem: &Problem) {
        self.out
            .sink
            .send(self.group.processes().map(|process| Update::failure(process, problem.clone())).collect());
    }

    /// Lets go of processes that have only been checked, which then count as refused for this reason.
    pub fn withdraw(&mut self, why: &str) {
        let refusal = |process: &Identity| {
            let problem =
                Problem::new(Cause::Abandoned, format!("pid {} was not attached to: {why}", process.pid));
            (Some(process.clone()), Event::Failed(problem.into()))
        };
        self.out.events(std::mem::take(&mut self.group).processes().map(refusal).collect());
    }

    /// The causes of what has been missed or has failed in this window.
    pub fn failures(&self) -> &[Cause] {
        &self.out.failures
    }

    /// Whether any window is open.
    pub fn is_attached(&self) -> bool {
        !self.out.open.is_empty()
    }

    /// Whether a session or a delivery could not be ended so far.
    pub fn has_stuck(&self) -> bool {
        self.group.has_stuck()
    }

    /// The pids of the processes that have not dropped out.
    pub fn pids(&self) -> Vec<i32> {
        self.group.processes().map(|process| process.pid).collect()
    }

    /// Whether every process has dropped out.
    pub fn is_empty(&self) -> bool {
        self.group.processes().next().is_none()
    }

    /// The processes that are left in a few words, as in `pid 7` or `8 processes`.
    pub fn name(&self) -> String {
        match self.pids()[..] {
            [pid] => format!("pid {pid}"),
            ref all => counted(all.len(), "process"),
        }
    }

    /// Says that the checks are done, and gives the start if there is one to wait for.
    pub fn ready(&mut self, has_work: bool) -> Option<Start> {
        self.out.sink.ready(has_work, if self.is_empty() { 0 } else { self.group.next_window() })
    }

    /// Counts the windows on from this one, which other machines have too.
    pub fn count_from(&mut self, first: WindowPlan) {
        self.window = WindowPlan { expected: first.expected.or(self.window.expected.take()), ..first };
    }

    /// Attaches to every process at once.
    pub fn attach(&mut self) {
        self.group.set_next_window(self.window.clone());
        self.reserve = Reserve::take();
        let line = call_progress("attaching", self.interrupts.clone());
        self.out.events(with_reminders(line, || gathered(|report| self.group.attach(report))));
    }

    /// Detaches from every process at once, and delivers the results.
    pub fn detach(&mut self) {
        self.reserve = Reserve::default();
        let line = call_progress("detaching and writing results", self.interrupts.clone());
        self.out.events(with_reminders(line, || gathered(|report| self.group.detach(report))));
    }

    /// Tries again to end what could not be ended.
    pub fn retry(&mut self) {
        if self.has_stuck() && !self.interrupts.engine.must_abandon() {
            self.out.events(gathered(|report| self.group.retry(report)));
        }
    }

    /// Holds the sessions open until the time has come, or with `enter` until that is pressed.
    pub fn hold(&mut self, until: Option<Instant>, enter: bool, shows_progress: bool) {
        // Enter would leave a line of progress behind.
        if enter || !shows_progress {
            return self.sleep(until, enter);
        }
        let line = move |elapsed| match until {
            Some(until) => format!("capturing: {} left (Ctrl-C ends it now)", left(until)),
            None => format!("capturing: {}", seconds(elapsed)),
        };
        with_progress(line, || self.sleep(until, false));
    }

    fn sleep(&mut self, until: Option<Instant>, mut enter: bool) {
        if until.is_some_and(|until| until <= Instant::now()) {
            return;
        }
        self.interrupts.watch_stdout();
        let stdin = io::stdin();
        loop {
            let mut wake = vec![self.interrupts.descriptor()];
            wake.extend(enter.then(|| stdin.as_fd()));
            let woken = self
                .group
                .hold(until, &wake, |process, event| self.out.events(vec![(process.cloned(), event)]));
            if woken != Some(1) {
                return;
            }
            match keyboard::read() {
                Typed::Enter => return,
                Typed::Other => {}
                Typed::Closed => enter = false,
            }
        }
    }

    /// Waits between captures, and goes on trying to end what is stuck. `what` happens at the end, as in `next cycle`.
    pub fn pause(&mut self, until: Instant, what: &'static str) {
        self.retry();
        if until <= Instant::now() {
            return;
        }
        self.interrupts.watch_stdout();
        let wait = || {
            let mut finish = [PollFd::new(self.interrupts.descriptor(), PollFlags::POLLIN)];
            while let Some(left) = until.checked_duration_since(Instant::now()) {
                let nap = if self.has_stuck() { left.min(BETWEEN_TRIES) } else { left };
                if !matches!(ppoll(&mut finish, Some(nap.into()), None), Ok(0) | Err(Errno::EINTR)) {
                    break;
                }
                self.retry();
            }
        };
        with_progress(move |_| format!("{what} in {}", left(until)), wait);
    }

    /// Says what an attach would do.
    pub fn preview(&mut self) {
        self.out
            .sink
            .send(self.group.previews().map(|(process, it)| Update::Planned(process.clone(), it)).collect());
    }

    /// Ends a cycle.
    pub fn end_window(&mut self) {
        let cycle = self.window.id.cycle;
        self.window.id.cycle += 1;
        self.window.number = self.window.number.map(|number| number.saturating_add(1));
        self.out.failures.clear();
        let ended = self.out.files.as_mut().map(|files| files.finish_window(cycle, self.interrupts));
        self.out.sink.send(ended.unwrap_or_else(|| vec![Update::WindowEnded(cycle)]));
    }
}

/// What it means that a look at `selection` has left no process to attach to.
fn presence_of(events: &Events, selection: &Selection) -> Presence {
    let failure = |(process, event): &(Option<Identity>, Event)| match event {
        Event::Failed(error) => Some((process.as_ref().map(|process| process.pid), error.cause())),
        _ => None,
    };
    let failures: Vec<_> = events.iter().filter_map(failure).collect();
    // A container gives out its pids again. Here, whoever gets one of them next is a stranger.
    if selection.container.is_none() && !selection.pids.is_empty() {
        let is_free = |pid: &i32| kill(Pid::from_raw(*pid), None) == Err(Errno::ESRCH);
        // A worker that dies below a named launcher has a failure, with a pid of its own.
        let is_gone = |(pid, cause): &(Option<i32>, Cause)| {
            *cause == Cause::Gone && pid.is_none_or(|pid| selection.pids.contains(&pid))
        };
        if (!failures.is_empty() && failures.iter().all(is_gone)) || selection.pids.iter().all(is_free) {
            return Presence::Over;
        }
    }
    let may_pass = failures.iter().all(|(_, cause)| cause.may_be_early() || *cause == Cause::Gone);
    if may_pass { Presence::Absent } else { Presence::Present }
}

fn left(until: Instant) -> String {
    seconds(until.saturating_duration_since(Instant::now()))
}

/// The line of progress for a call.
fn call_progress(doing: &'static str, interrupts: Arc<Interrupts>) -> impl Fn(Duration) -> String + Send {
    move |elapsed| {
        let keys = if interrupts.was_interrupted() { "another Ctrl-C" } else { "Ctrl-C twice" };
        format!("{doing}: {} ({keys} lets go)", seconds(elapsed))
    }
}
