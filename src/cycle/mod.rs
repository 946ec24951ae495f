//! A capture, a `start` or a `stop` on one machine: check, attach, hold, detach, and as often again as asked.
//!
//! It is the same at a terminal, on a node and in a pod. Only the [`Sink`](crate::results::Sink) differs.

mod files;
mod plan;
mod reserve;
mod runner;

use std::time::{Duration, Instant, SystemTime};

use attach_lib::{Cause, Plan, Problem, Selection};

use crate::console;
use crate::render::{left_open, seconds};
use crate::results::Update;
pub use files::Files;
use plan::BETWEEN_LOOKS;
pub use plan::RunPlan;
use runner::Presence;
pub use runner::Runner;

/// How late a host may be for a `start` that others share, and still belong to their window.
const MOST_LATE: Duration = Duration::from_secs(60);

/// Runs a command on the processes that `selection` means here.
/// Gives the processes whose sessions it has left open.
pub fn run(mut runner: Runner<'_>, outline: RunPlan<'_>, mut selection: Selection, plan: &Plan) -> Vec<i32> {
    let Some(start) = outline.start else {
        runner.take_over(&selection, plan);
        runner.detach();
        runner.end_window();
        return Vec::new();
    };
    (selection.wait, selection.expect) = (start.wait, start.expect);
    let mut presence = Presence::Present;
    if outline.follows() {
        presence = runner.follow(&selection, plan, true);
    } else {
        runner.check(&selection, plan);
    }
    if start.dry_run {
        runner.preview();
        return Vec::new();
    }
    if outline.has_command() && !runner.failures().is_empty() {
        runner.withdraw("a command needs every process that is selected");
    }
    // Later looks do not wait. They share with the first which process each named pid stood for.
    selection.wait = None;
    let has_met_any = presence != Presence::Absent;
    let mut run =
        Run { runner, outline, selection, plan, presence, scheduled: None, has_met_any, has_attached: false };
    run.scheduled = run.wait_for_start();
    if outline.capture.is_some() {
        run.all_cycles()
    } else {
        run.start()
    }
    if !run.has_attached {
        run.runner.withdraw("interrupted before the attach");
    }
    if !run.has_met_any {
        run.runner
            .send(Update::error(Problem::new(Cause::NotFound, "there was nothing to capture in any cycle")));
    }
    if outline.is_start() && run.runner.is_attached() { run.runner.pids() } else { Vec::new() }
}

/// The cycles of one command.
struct Run<'a, 'b> {
    runner: Runner<'a>,
    outline: RunPlan<'b>,
    selection: Selection,
    plan: &'b Plan,
    presence: Presence,
    /// When the next window begins. From a start time on they follow the clock, to agree with other machines'.
    scheduled: Option<Instant>,
    has_met_any: bool,
    has_attached: bool,
}

impl Run<'_, '_> {
    fn must_finish(&self) -> bool {
        self.runner.interrupts.must_finish()
    }

    /// Whether `cycle` is worth beginning. A refusal ends a followed run only at its start.
    fn has_work(&self, cycle: u64) -> bool {
        match self.presence {
            Presence::Absent => true,
            Presence::Present if self.outline.follows() && cycle > 1 => true,
            _ => !self.runner.is_empty() || self.runner.has_stuck(),
        }
    }

    /// Waits for the time at which every machine attaches, if there is one and it is still to come, and gives it.
    fn wait_for_start(&mut self) -> Option<Instant> {
        let has_work = self.has_work(1);
        let start = self.runner.ready(has_work).filter(|_| has_work)?;
        let left = start.time.duration_since(SystemTime::now()).map_err(|late| late.duration());
        // The same command may be run again, once that window is over.
        if !(start.window.is_shared
            && left.is_err_and(|late| late > self.outline.duration().unwrap_or(MOST_LATE)))
        {
            self.runner.count_from(start.window);
        }
        match left {
            Ok(left) => {
                let until = Instant::now() + left;
                console::status(&format!("Checked {}. Attaching in {}.", self.runner.name(), seconds(left)));
                self.runner.pause(until, "attaching");
                Some(until)
            }
            Err(late) => {
                let message = format!(
                    "the start time had passed {late:.2?} ago, so this capture begins and ends later than others"
                );
                self.runner.send(Update::warning(Problem::new(Cause::Abandoned, message)));
                None
            }
        }
    }

    /// Attaches, and leaves the sessions open.
    fn start(&mut self) {
        if self.must_finish() {
            return;
        }
        self.has_attached = true;
        self.runner.attach();
        if self.must_finish() {
            // Whoever interrupts a start does not expect a session to be left behind.
            self.runner.detach();
            self.runner.fail(&Problem::new(Cause::Abandoned, "interrupted, so the session was ended again"));
        } else if self.runner.is_attached() {
            console::status(&left_open(&self.runner.name(), &self.outline.common.select.selector()));
        }
        self.runner.end_window();
    }

    fn all_cycles(&mut self) {
        if self.outline.streams() {
            self.runner.interrupts.watch_stdout();
        }
        let mut cycle = 1;
        while self.has_work(cycle) && !self.must_finish() {
            let next = self.one_cycle(cycle);
            // Time does not mend that.
            let is_spent = self.runner.failures().contains(&Cause::Memory);
            self.runner.end_window();
            if cycle == self.outline.windows() || is_spent || !self.has_work(cycle + 1) {
                break;
            }
            self.runner.pause(next, "next cycle");
            cycle += 1;
            if self.outline.follows() && !self.must_finish() {
                self.look();
            }
        }
        if self.outline.windows() > 1 {
            self.runner.retry();
        }
    }

    /// Selects afresh, and says when the processes have gone.
    fn look(&mut self) {
        let before =
            std::mem::replace(&mut self.presence, self.runner.follow(&self.selection, self.plan, false));
        match self.presence {
            Presence::Absent if before != Presence::Absent => {
                console::status("There is nothing to capture now. The run goes on.")
            }
            Presence::Over => console::status("Every process that was named has exited, so the run ends."),
            Presence::Present => self.has_met_any = true,
            Presence::Absent => {}
        }
    }

    /// Captures one window if there is anything to capture, and gives the time of the next.
    fn one_cycle(&mut self, cycle: u64) -> Instant {
        let unused = self.scheduled.unwrap_or_else(Instant::now) + self.outline.period();
        while self.presence == Presence::Absent
            && self.scheduled.is_none()
            && Instant::now() + BETWEEN_LOOKS < unused
        {
            self.runner.pause(Instant::now() + BETWEEN_LOOKS, "next look");
            if self.must_finish() {
                return unused;
            }
            self.look();
        }
        if !self.must_finish() {
            self.has_attached = true;
            self.runner.attach();
        }
        if !self.runner.is_attached() {
            self.scheduled = self.scheduled.and(Some(unused));
            return if self.runner.has_stuck() { unused.max(Instant::now() + BETWEEN_LOOKS) } else { unused };
        }
        if self.outline.has_command() && !self.runner.failures().is_empty() {
            self.runner.detach();
            return unused;
        }
        let count = match self.outline.windows() {
            1 => String::new(),
            u64::MAX => format!(" (cycle {cycle})"),
            count => format!(" (cycle {cycle} of {count})"),
        };
        console::status(&format!(
            "Attached to {}{count}. Capturing {}",
            self.runner.name(),
            self.outline.until()
        ));
        let now = Instant::now();
        let end = self.outline.duration().map(|duration| {
            self.scheduled.map(|start| start + duration).filter(|end| *end > now).unwrap_or(now + duration)
        });
        self.runner.send(Update::WindowBegan(cycle));
        // A command has the terminal to itself.
        self.runner.hold(end, self.outline.takes_enter(), !self.outline.has_command());
        self.runner.detach();

        let interval = self.outline.capture.and_then(|args| args.interval).unwrap_or_default();
        self.scheduled = self.scheduled.and(end).map(|end| end + interval);
        match self.scheduled {
            Some(next) if !interval.is_zero() => next,
            _ => Instant::now() + interval,
        }
    }
}
