//! Drives the engine for a command: shows progress, tells what happens, and keeps the results.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::{Cause, Error, Event, Group, Identity, Plan, Problem, Selection, Spelling};

use crate::console;
use crate::interrupts::Interrupts;
use crate::keyboard::{self, Typed};
use crate::render::{self, News, seconds};
use crate::reserve::Reserve;
use crate::results::{Outcome, Recorder, Results};

/// The processes of one command, on this node.
pub struct Runner<'a> {
    group: Group,
    recorder: Recorder,
    interrupts: &'a Arc<Interrupts>,
    /// Nothing, if it is for the rocattach that started us to tell what happens.
    news: Option<News>,
    reserve: Reserve,
}

impl<'a> Runner<'a> {
    /// No processes yet. With `speak`, problems are told as they arise.
    pub fn new(interrupts: &'a Arc<Interrupts>, spelling: Spelling, speak: bool) -> Self {
        Self {
            group: Group::default(),
            recorder: Recorder::new(spelling),
            interrupts,
            news: speak.then(News::default),
            reserve: Reserve::default(),
        }
    }

    /// Finds the processes, and checks them for an attach.
    pub fn check(&mut self, selection: &Selection, plan: &Plan) {
        let line = |elapsed| format!("waiting for the job to become attachable: {}", seconds(elapsed));
        let report = |process: Option<&Identity>, event| self.recorder.record(process, event);
        let check = || Group::check(selection, plan, &self.interrupts.engine, report);
        self.group = with_reminders(self.news.is_some(), line, check);
        self.tell();
    }

    /// Finds the processes in which there is something to stop.
    pub fn take_over(&mut self, selection: &Selection, plan: &Plan) {
        let report = |process: Option<&Identity>, event| self.recorder.record(process, event);
        self.group = Group::take_over(selection, plan, &self.interrupts.engine, report);
        self.tell();
    }

    /// Tells what has not been told yet.
    fn tell(&mut self) {
        let notes = std::mem::take(&mut self.recorder.notes);
        if let Some(news) = &mut self.news {
            render::tell_some(&notes);
            news.tell(&self.recorder.results);
        }
    }

    /// Adds a warning that concerns no one process.
    pub fn warn(&mut self, problem: Problem) {
        self.recorder.record(None, Event::Warning(problem));
        self.tell();
    }

    /// Counts every process that is left as failed.
    pub fn fail(&mut self, problem: &Problem) {
        for process in self.group.processes() {
            let row = self.recorder.row(process);
            (row.outcome, row.error) = (Outcome::Failed, Some(problem.clone()));
        }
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
            ref all => render::processes(all.len()),
        }
    }

    /// Attaches to every process at once.
    pub fn attach(&mut self) {
        self.reserve = Reserve::take();
        let line = call_progress("attaching", self.interrupts);
        with_reminders(self.news.is_some(), line, || {
            self.group.attach(|process, event| self.recorder.record(process, event))
        });
        self.tell();
    }

    /// Detaches from every process at once, and delivers the results.
    pub fn detach(&mut self) {
        self.reserve = Reserve::default();
        let line = call_progress("detaching and writing results", self.interrupts);
        with_reminders(self.news.is_some(), line, || {
            self.group.detach(|process, event| self.recorder.record(process, event))
        });
        self.tell();
    }

    /// Holds the sessions open until the time has come, or with `enter` until that is pressed.
    pub fn hold(&mut self, until: Option<Instant>, enter: bool) {
        if !enter {
            let line = |elapsed| match until {
                Some(until) => format!("capturing: {} left (Ctrl-C ends it now)", left(until)),
                None => format!("capturing: {}", seconds(elapsed)),
            };
            return console::with_progress(line, || self.sleep(until, false));
        }
        // There is no progress, because Enter would leave a line of it behind.
        self.sleep(until, true);
    }

    /// Waits between captures. `what` is what happens at the end, as in `next cycle`.
    pub fn pause(&mut self, until: Instant, what: &str) {
        console::with_progress(|_| format!("{what} in {}", left(until)), || self.sleep(Some(until), false));
    }

    fn sleep(&mut self, until: Option<Instant>, mut enter: bool) {
        const STDIN: usize = 1;
        if until.is_some_and(|until| until <= Instant::now()) {
            return;
        }
        self.interrupts.watch_stdout();
        let stdin = io::stdin();
        loop {
            let wake = [self.interrupts.descriptor(), stdin.as_fd()];
            let woken = self.group.hold(until, &wake[..STDIN + usize::from(enter)], |process, event| {
                let has_failed = matches!(event, Event::Failed(_));
                self.recorder.record(process, event);
                if has_failed && let Some(news) = &mut self.news {
                    news.tell(&self.recorder.results);
                }
            });
            if woken != Some(STDIN) {
                return;
            }
            match keyboard::read() {
                Typed::Enter => return,
                Typed::Other => {}
                Typed::Closed => enter = false,
            }
        }
    }

    /// The results of a dry run: what an attach would do.
    pub fn preview(mut self) -> Results {
        for (process, preview) in self.group.previews() {
            self.recorder.row(process).plan = Some(preview);
        }
        self.recorder.results
    }

    /// The results. A process that has only been checked counts as refused.
    pub fn finish(mut self) -> Results {
        for process in self.group.processes() {
            if self.recorder.row(process).outcome == Outcome::Checked {
                let message = format!("interrupted before the attach to pid {}", process.pid);
                self.recorder.record(
                    Some(process),
                    Event::Failed(Error::from(Problem::new(Cause::Abandoned, message))),
                );
            }
        }
        self.tell();
        self.recorder.results
    }
}

fn left(until: Instant) -> String {
    seconds(until.saturating_duration_since(Instant::now()))
}

/// Runs `work`, and if it is for us to `speak`, says that it takes long.
fn with_reminders<T>(speak: bool, line: impl Fn(Duration) -> String + Send, work: impl FnOnce() -> T) -> T {
    if speak { console::with_reminders(line, work) } else { work() }
}

/// The line of progress for a call.
fn call_progress(doing: &str, interrupts: &Interrupts) -> impl Fn(Duration) -> String + Send {
    move |elapsed| {
        let keys = if interrupts.was_interrupted() { "another Ctrl-C" } else { "Ctrl-C twice" };
        format!("{doing}: {} ({keys} lets go)", seconds(elapsed))
    }
}
