//! `rocattach --pid N`: check, attach, hold, detach, and as often again as asked.

use std::rc::Rc;
use std::time::{Duration, Instant};

use attach_lib::host_name;
use attach_lib::text::unicode;

use super::node::{Call, Context, Post};
use super::start::{Wanted, wait_for_start, with_checked};
use crate::args::{CaptureArgs, Cycles, Task};
use crate::exit::Exit;
use crate::fleet::Orders;
use crate::keep::Keeper;
use crate::keyboard::enter_works;
use crate::results::{Format, Results, Update};
use crate::runner::{Runner, Sight};
use crate::workload::Workload;

/// The time between two looks of `--follow` while nothing is there.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// How many captures of each process `--json` lists after `--cycles forever`.
const LISTED_OF_FOREVER: usize = 100;

pub fn run(args: &CaptureArgs, post: Option<&Post>) -> Exit {
    let (common, duration) = (&args.start.common, args.duration());
    let options = args.start.options(args.attach_duration_msec);
    let call = Call::new(Task::Capture(Box::new(args.clone())), common, options, post);
    let has_command = !args.command.is_empty();
    let mut workload = None;
    if has_command && post.is_none() {
        match Workload::prepare(&args.command, common.format() != Format::Text) {
            Ok(ready) => workload = Some(Rc::new(ready)),
            Err(problem) => return call.stop_short(problem, Exit::Refused),
        }
    }
    let enter = duration.is_none() && !has_command && enter_works();
    let until = match (duration.map(humantime::format_duration), has_command) {
        (Some(duration), true) => format!("until the command ends, for at most {duration}."),
        (None, true) => "until the command ends.".into(),
        (Some(duration), false) => format!("for {duration}."),
        (None, false) => format!("until {}.", if enter { "Enter or Ctrl-C" } else { "SIGINT or SIGTERM" }),
    };
    let length = match args.cycles {
        Cycles::Count(count) => duration.map(|_| period(args).saturating_mul(count)),
        Cycles::Forever => None,
    };
    let orders = Orders {
        enter,
        holding: Some(until),
        length,
        follow: args.follow,
        streams: args.cycles != Cycles::Count(1) || common.format() == Format::Lines,
        windows: Some(match args.cycles {
            Cycles::Count(count) => count.into(),
            Cycles::Forever => u64::MAX,
        }),
        keep: args.keep,
        listed: match (common.format(), args.cycles) {
            (Format::Json, Cycles::Count(_)) => None,
            (Format::Json, Cycles::Forever) => Some(LISTED_OF_FOREVER),
            _ => Some(1),
        },
        workload,
        ..Orders::default()
    };
    with_checked(&call, &args.start, orders, |runner, context, wanted| {
        let keeper =
            if context.outbox.is_some() { None } else { args.keep.map(|most| Keeper::new(most as usize)) };
        Run { args, context, wanted, runner, keeper, scheduled: None }.all_cycles()
    })
}

/// The time from one cycle to the next. Under `--follow` that is also how long one with nothing to capture lasts.
fn period(args: &CaptureArgs) -> Duration {
    let period = args.duration().unwrap_or_default() + args.interval.unwrap_or_default();
    if args.follow { period.max(BETWEEN_LOOKS) } else { period }
}

/// The cycles of one command, on this node.
struct Run<'a> {
    args: &'a CaptureArgs,
    context: &'a Context<'a>,
    wanted: &'a Wanted,
    runner: Runner<'a>,
    keeper: Option<Keeper>,
    /// When the next window begins. From a start time on they follow the clock, to agree with other nodes'.
    scheduled: Option<Instant>,
}

impl Run<'_> {
    fn all_cycles(mut self) -> Results {
        let args = self.args;
        self.runner.list_at_most(self.context.orders.listed.unwrap_or(usize::MAX));
        if !args.command.is_empty() && !self.runner.is_whole() {
            self.runner.withdraw("a command needs every process that is selected");
        }
        self.scheduled = wait_for_start(&mut self.runner, &args.start, self.context);
        if self.context.orders.streams {
            self.context.interrupts.watch_stdout();
        }
        let mut cycle = 1;
        while self.runner.has_work() && !self.must_finish() {
            let next = self.one_cycle(cycle);
            let is_spent = self.runner.has_run_out_of_memory();
            self.end_window(cycle);
            if args.cycles.ends_with(cycle) || is_spent || (!args.follow && self.runner.is_empty()) {
                break;
            }
            self.runner.pause(next, "next cycle");
            cycle += 1;
            if args.follow && !self.must_finish() {
                self.look();
            }
        }
        self.runner.finish()
    }

    fn must_finish(&self) -> bool {
        self.context.interrupts.must_finish()
    }

    /// Selects afresh, and says when the processes have gone.
    fn look(&mut self) {
        let before = self.runner.sight();
        self.runner.follow(&self.wanted.selection, &self.wanted.plan);
        match self.runner.sight() {
            Sight::Absent if before != Sight::Absent => {
                self.context.status("There is nothing to capture now. The run goes on.");
            }
            Sight::Over => self.context.status("Every process that was named has exited, so the run ends."),
            _ => {}
        }
    }

    /// Captures one window if there is anything to capture, and gives the time of the next.
    fn one_cycle(&mut self, cycle: u64) -> Instant {
        let unused = self.scheduled.unwrap_or_else(Instant::now) + period(self.args);
        while self.runner.sight() == Sight::Absent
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
            self.runner.attach();
        }
        let is_attached = self.runner.is_attached();
        if is_attached && !self.args.command.is_empty() && !self.runner.is_whole() {
            self.runner.detach();
            return unused;
        }
        if let (Some(uplink), 1) = (self.context.uplink, cycle)
            && (is_attached || self.args.follow)
        {
            uplink.attached(self.runner.pids().len());
        }
        if !is_attached {
            self.scheduled = self.scheduled.and(Some(unused));
            return unused;
        }
        self.announce(cycle);
        let now = Instant::now();
        let end = self.args.duration().map(|duration| {
            self.scheduled.map(|start| start + duration).filter(|end| *end > now).unwrap_or(now + duration)
        });
        self.hold(end);
        self.runner.detach();

        let interval = self.args.interval.unwrap_or_default();
        self.scheduled = self.scheduled.and(end).map(|end| end + interval);
        match self.scheduled {
            Some(next) if !interval.is_zero() => next,
            _ => Instant::now() + interval,
        }
    }

    fn announce(&self, cycle: u64) {
        let count = match self.args.cycles {
            Cycles::Count(1) => String::new(),
            Cycles::Count(count) => format!(" (cycle {cycle} of {count})"),
            Cycles::Forever => format!(" (cycle {cycle})"),
        };
        let until = self.context.orders.holding.as_deref().unwrap_or_default();
        self.context.status(&format!("Attached to {}{count}. Capturing {until}", self.runner.name()));
        if self.context.format == Format::Lines {
            let processes = self.runner.processes().cloned().collect();
            self.context.publish(&mut Update::Attached { cycle, host: host_name(), processes });
        }
    }

    fn hold(&mut self, end: Option<Instant>) {
        let Some(workload) = &self.context.orders.workload else {
            return self.runner.hold(end, self.context.orders.enter);
        };
        if self.must_finish() {
            return;
        }
        match workload.start() {
            Ok(()) => self.runner.hold_beside(end, workload.descriptor()),
            Err(problem) => self.runner.warn(problem),
        }
    }

    /// Lists what the window has delivered, and removes the oldest one if there are too many.
    fn end_window(&mut self, cycle: u64) {
        let is_alone = self.args.cycles == Cycles::Count(1) && self.context.uplink.is_none();
        let captures =
            if self.context.outbox.is_some() { Vec::new() } else { self.runner.read_traces(is_alone) };
        let removal = self.keeper.as_mut().map(|keeper| keeper.add(&captures)).unwrap_or_default();
        for warning in removal.warnings {
            self.runner.warn(warning);
        }
        let mut update = Update::Window { cycle, host: host_name(), results: self.runner.take_window() };
        self.context.publish(&mut update);
        if let Update::Window { results, .. } = update {
            self.runner.history.add(results);
        }
        if !removal.directories.is_empty() {
            let directories: Vec<_> = removal.directories.iter().map(unicode).collect();
            self.runner.history.forget(&directories);
            self.context.publish(&mut Update::Removed { host: host_name(), directories });
        }
    }
}
