//! Drives the engine for a command: shows progress, tells what happens, and keeps the results.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::{Capture, Cause, Error, Event, Group, Identity, Plan, Problem, Selection, Spelling};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::fleet::Uplink;
use crate::history::History;
use crate::interrupts::Interrupts;
use crate::keyboard::{self, Typed};
use crate::progress;
use crate::render::{self, News, seconds};
use crate::report;
use crate::reserve::Reserve;
use crate::results::{Outcome, Recorder, Results};

/// What the latest look at a selection has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Processes, though they may have been refused.
    Present,
    /// Nothing that listens, for now.
    Absent,
    /// Nothing, and nothing can come.
    Over,
}

/// The processes of one command, on this node.
pub struct Runner<'a> {
    group: Group,
    /// The results of the window that is not over yet.
    recorder: Recorder,
    /// Those of the windows before it.
    pub history: History,
    /// Nothing, unless the selection is followed.
    sight: Option<Sight>,
    /// How many windows have ended.
    windows: u64,
    /// The number of the first, if the nodes have agreed on one.
    first_window: Option<u32>,
    interrupts: &'a Arc<Interrupts>,
    /// Nothing, if it is for the rocattach that started us to tell what happens.
    news: Option<News>,
    /// The line to that rocattach, and how many of this window's problems it has been sent.
    uplink: Option<(&'a Uplink, usize)>,
    reserve: Reserve,
}

impl<'a> Runner<'a> {
    /// No processes yet. With `speak`, problems are told as they arise.
    pub fn new(interrupts: &'a Arc<Interrupts>, spelling: Spelling, speak: bool) -> Self {
        Self {
            group: Group::default(),
            recorder: Recorder::new(spelling),
            history: History::default(),
            sight: None,
            windows: 0,
            first_window: None,
            interrupts,
            news: speak.then(News::default),
            uplink: None,
            reserve: Reserve::default(),
        }
    }

    /// Sends problems to the rocattach that started us, as they arise.
    pub fn telling(self, uplink: Option<&'a Uplink>) -> Self {
        Self { uplink: uplink.map(|uplink| (uplink, 0)), ..self }
    }

    /// Finds the processes, and checks them for an attach.
    pub fn check(&mut self, selection: &Selection, plan: &Plan) {
        self.select(selection, plan);
        self.tell();
    }

    /// The same, in place of the processes so far. That nothing is there for now is only a warning.
    pub fn follow(&mut self, selection: &Selection, plan: &Plan) {
        let is_first = self.sight.is_none();
        self.group = Group::default();
        self.recorder.take();
        self.select(selection, plan);
        let sight =
            if self.is_empty() { sight_of(&self.recorder.results, selection) } else { Sight::Present };
        if sight == Sight::Absent || (sight == Sight::Over && !is_first) {
            let Results { errors, mut warnings, processes, .. } = self.recorder.take();
            warnings.extend(errors.into_iter().chain(processes.into_iter().filter_map(|row| row.error)));
            self.recorder.results.warnings = warnings;
        }
        self.sight = Some(sight);
        self.tell();
    }

    /// What the latest look has shown.
    pub fn sight(&self) -> Sight {
        self.sight.unwrap_or(Sight::Present)
    }

    /// Whether another cycle is worth beginning. A refusal ends a followed run only at its start.
    pub fn has_work(&self) -> bool {
        match self.sight {
            Some(Sight::Absent) => true,
            Some(Sight::Present) if self.windows > 0 => true,
            _ => !self.is_empty(),
        }
    }

    fn select(&mut self, selection: &Selection, plan: &Plan) {
        let doing = if selection.wait.is_some() {
            "waiting for the job to become attachable"
        } else {
            "checking the job"
        };
        let line = move |elapsed| format!("{doing}: {}", seconds(elapsed));
        let report = |process: Option<&Identity>, event| match event {
            Event::Failed(error) if process.is_some_and(|process| self.history.has_captured(process)) => {
                self.recorder.record(process, Event::Failed(error.after_a_capture()));
            }
            event => self.recorder.record(process, event),
        };
        let check = || Group::check(selection, plan, &self.interrupts.engine, report);
        self.group = with_reminders(self.news.is_some(), line, check);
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
        send_news(&mut self.uplink, &self.recorder.results);
    }

    /// Adds a warning that concerns no one process.
    pub fn warn(&mut self, problem: Problem) {
        self.recorder.record(None, Event::Warning(problem));
        self.tell();
    }

    /// Counts every process that is left as failed.
    pub fn fail(&mut self, problem: &Problem) {
        for process in self.group.processes() {
            self.recorder.row(process).fail(problem.clone());
        }
    }

    /// Lets go of processes that have only been checked, which then count as refused for this reason.
    pub fn withdraw(&mut self, why: &str) {
        for process in std::mem::take(&mut self.group).processes() {
            if self.recorder.row(process).outcome == Outcome::Checked {
                let problem =
                    Problem::new(Cause::Abandoned, format!("pid {} was not attached to: {why}", process.pid));
                self.recorder.record(Some(process), Event::Failed(Error::from(problem)));
            }
        }
        self.tell();
    }

    /// Lists only this many of each process's captures in the results.
    pub fn list_at_most(&mut self, captures: usize) {
        self.history.listed = captures;
    }

    /// Whether nothing that was selected has been missed or has failed in this window.
    pub fn is_whole(&self) -> bool {
        let results = &self.recorder.results;
        results.errors.is_empty() && results.processes.iter().all(|row| row.error.is_none())
    }

    /// Whether this window has shown that a job has no memory for further captures, which time does not mend.
    pub fn has_run_out_of_memory(&self) -> bool {
        let mut errors = self.recorder.results.processes.iter().filter_map(|row| row.error.as_ref());
        errors.any(|problem| problem.cause == Cause::Memory)
    }

    /// Whether any session is open.
    pub fn is_attached(&self) -> bool {
        self.recorder.results.processes.iter().any(|row| row.outcome == Outcome::Attached)
    }

    /// The processes that have not dropped out.
    pub fn processes(&self) -> impl Iterator<Item = &Identity> {
        self.group.processes()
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

    /// The number that the next window would get here, or 0 without a process.
    pub fn next_window(&self) -> u32 {
        if self.is_empty() { 0 } else { self.group.next_window() }
    }

    /// Numbers the windows from `first` on, one for each cycle, unless that is 0.
    pub fn number_from(&mut self, first: u32) {
        self.first_window = (first > 0).then_some(first);
    }

    /// Attaches to every process at once.
    pub fn attach(&mut self) {
        if let Some(first) = self.first_window {
            self.group.set_next_window(first.saturating_add(self.windows as u32));
        }
        self.reserve = Reserve::take();
        let line = call_progress("attaching", self.interrupts.clone());
        with_reminders(self.news.is_some(), line, || {
            self.group.attach(|process, event| self.recorder.record(process, event))
        });
        self.tell();
    }

    /// Detaches from every process at once, and delivers the results.
    pub fn detach(&mut self) {
        self.reserve = Reserve::default();
        let line = call_progress("detaching and writing results", self.interrupts.clone());
        with_reminders(self.news.is_some(), line, || {
            self.group.detach(|process, event| self.recorder.record(process, event))
        });
        self.tell();
    }

    /// Holds the sessions open until the time has come, or with `enter` until that is pressed.
    pub fn hold(&mut self, until: Option<Instant>, enter: bool) {
        if !enter {
            let line = move |elapsed| match until {
                Some(until) => format!("capturing: {} left (Ctrl-C ends it now)", left(until)),
                None => format!("capturing: {}", seconds(elapsed)),
            };
            return progress::with_progress(line, || self.sleep(until, false, None));
        }
        // There is no progress, because Enter would leave a line of it behind.
        self.sleep(until, true, None);
    }

    /// Holds the sessions open until the time has come or `ended` is readable. The terminal is another's.
    pub fn hold_beside(&mut self, until: Option<Instant>, ended: BorrowedFd<'_>) {
        self.sleep(until, false, Some(ended));
    }

    /// Waits between captures. `what` is what happens at the end, as in `next cycle`.
    pub fn pause(&mut self, until: Instant, what: &'static str) {
        if until <= Instant::now() {
            return;
        }
        let wait = || {
            self.interrupts.watch_stdout();
            let mut finish = [PollFd::new(self.interrupts.descriptor(), PollFlags::POLLIN)];
            while let Some(left) = until.checked_duration_since(Instant::now())
                && matches!(ppoll(&mut finish, Some(left.into()), None), Ok(0) | Err(Errno::EINTR))
            {
            }
        };
        progress::with_progress(move |_| format!("{what} in {}", left(until)), wait);
    }

    fn sleep(&mut self, until: Option<Instant>, mut enter: bool, also: Option<BorrowedFd<'_>>) {
        if until.is_some_and(|until| until <= Instant::now()) {
            return;
        }
        self.interrupts.watch_stdout();
        let stdin = io::stdin();
        loop {
            let mut wake = vec![self.interrupts.descriptor()];
            wake.extend(if enter { Some(stdin.as_fd()) } else { also });
            let woken = self.group.hold(until, &wake, |process, event| {
                let has_failed = matches!(event, Event::Failed(_));
                self.recorder.record(process, event);
                if has_failed && let Some(news) = &mut self.news {
                    news.tell(&self.recorder.results);
                }
                send_news(&mut self.uplink, &self.recorder.results);
            });
            if !enter || woken != Some(1) {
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

    /// Counts what the window's traces hold, warns of secrets in them, and gives its captures.
    ///
    /// `alone` says that no other window or node has results beside these.
    pub fn read_traces(&mut self, alone: bool) -> Vec<Capture> {
        let (owners, captures): (Vec<_>, Vec<_>) = self.recorder.delivered.drain(..).unzip();
        let mut files = captures.iter().flat_map(|capture| &capture.files);
        if !files.any(|file| report::may_be_trace(&file.path)) || self.interrupts.engine.must_abandon() {
            return captures;
        }
        let directories: Vec<_> = captures.iter().map(|capture| capture.directory.clone()).collect();
        let all = progress::with_progress(render::reading, || report::contents(&directories));
        for ((owner, directory), contents) in owners.iter().zip(&directories).zip(all) {
            let Some(contents) = contents else { continue };
            if !contents.secrets.is_empty() {
                let paths: Vec<&Path> = directories.iter().map(AsRef::as_ref).collect();
                let warning = report::secrets_warning(&contents.secrets, &render::paths_of(&paths, alone));
                self.recorder.record(Some(owner), Event::Warning(warning));
            }
            self.recorder.results.latest.push(directory.clone());
            if let Some(capture) = self.recorder.row(owner).captures.last_mut() {
                capture.contents = Some(contents);
            }
        }
        self.tell();
        captures
    }

    /// Ends a window, and gives its results, which are for the history.
    pub fn take_window(&mut self) -> Results {
        let window = self.recorder.take();
        self.windows += 1;
        self.uplink = self.uplink.map(|(uplink, _)| (uplink, 0));
        if let Some(news) = &mut self.news {
            news.trim(window.processes.len());
        }
        window
    }

    /// The results. If nothing was ever attached to, a process that has only been checked counts as refused.
    pub fn finish(mut self) -> Results {
        if self.history.results.processes.iter().all(|row| row.totals.captures == 0) {
            self.withdraw("interrupted before the attach");
        }
        let is_blank = |results: &Results| results.processes.is_empty() && results.errors.is_empty();
        if self.sight.is_some() && is_blank(&self.history.results) && is_blank(&self.recorder.results) {
            let problem = Problem::new(Cause::NotFound, "there was nothing to capture in any cycle");
            self.recorder.record(None, Event::Failed(problem.into()));
        }
        self.tell();
        self.history.add(self.recorder.take());
        self.history.results
    }
}

fn send_news(uplink: &mut Option<(&Uplink, usize)>, results: &Results) {
    if let Some((uplink, sent)) = uplink
        && results.problems() > *sent
    {
        *sent = results.problems();
        uplink.news(results);
    }
}

/// What it means that a look at `selection` has left no process to attach to.
fn sight_of(results: &Results, selection: &Selection) -> Sight {
    let of_rows = results.processes.iter().filter_map(|row| row.error.as_ref());
    let causes: Vec<_> = results.errors.iter().chain(of_rows).map(|problem| problem.cause).collect();
    // A container gives out its pids again. Here, whoever gets one of them next is a stranger.
    if selection.container.is_none() && !selection.pids.is_empty() {
        let is_free = |pid: &i32| kill(Pid::from_raw(*pid), None) == Err(Errno::ESRCH);
        // A worker that dies below a named launcher has a row, with a pid of its own.
        let are_named = results.processes.iter().all(|row| selection.pids.contains(&row.who.pid));
        let are_gone = are_named && !causes.is_empty() && causes.iter().all(|cause| *cause == Cause::Gone);
        if are_gone || selection.pids.iter().all(is_free) {
            return Sight::Over;
        }
    }
    let may_pass = |cause: &Cause| {
        cause.is_not_listening()
            || matches!(cause, Cause::NotFound | Cause::NotRocm | Cause::Gone | Cause::Unresolved)
    };
    if causes.iter().all(may_pass) { Sight::Absent } else { Sight::Present }
}

fn left(until: Instant) -> String {
    seconds(until.saturating_duration_since(Instant::now()))
}

/// Runs `work`, and if it is for us to `speak`, says that it takes long.
fn with_reminders<T>(
    speak: bool,
    line: impl Fn(Duration) -> String + Send + 'static,
    work: impl FnOnce() -> T,
) -> T {
    if speak { progress::with_reminders(line, work) } else { work() }
}

/// The line of progress for a call.
fn call_progress(doing: &'static str, interrupts: Arc<Interrupts>) -> impl Fn(Duration) -> String + Send {
    move |elapsed| {
        let keys = if interrupts.was_interrupted() { "another Ctrl-C" } else { "Ctrl-C twice" };
        format!("{doing}: {} ({keys} lets go)", seconds(elapsed))
    }
}
