//! The outline of a capture, a `start` or a `stop`, as the nodes and their lead both need it.

use std::time::Duration;

use attach_lib::internal::Cleaner;
use attach_lib::{Options, Plan, Problem};

use crate::args::{CaptureArgs, CommonArgs, Cycles, StartArgs, Task};
use crate::keyboard::enter_works;
use crate::results::Format;

/// The time between two looks of `--follow` while nothing is there.
pub const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// How many captures of each process `--json` lists after `--cycles forever`.
const LISTED_OF_FOREVER: usize = 100;

/// The arguments of one of the three commands.
#[derive(Clone, Copy)]
pub struct RunPlan<'a> {
    pub common: &'a CommonArgs,
    /// Nothing for a `stop`.
    pub start: Option<&'a StartArgs>,
    /// Nothing unless windows are held.
    pub capture: Option<&'a CaptureArgs>,
}

impl<'a> RunPlan<'a> {
    /// The plan of a task that calls into jobs, and what that asks of each by its arguments and our environment.
    pub fn of(task: &'a Task) -> Option<(Self, Options)> {
        Some(match task {
            Task::Capture(args) => {
                let (start, capture) = (&args.start, Some(&**args).filter(|args| !args.start.dry_run));
                (
                    Self { common: &start.common, start: Some(start), capture },
                    start.options(args.attach_duration_msec),
                )
            }
            Task::Start(args) => {
                (Self { common: &args.common, start: Some(args), capture: None }, args.options(None))
            }
            Task::Stop(args) => {
                (Self { common: &args.common, start: None, capture: None }, args.common.options())
            }
            Task::List(_) | Task::Doctor(_) | Task::Stacks(_) => return None,
        })
    }

    /// What `options` ask of each capture, with its files cleaned by `cleaner` unless the user wants them as they are.
    pub fn plan(&self, options: &Options, cleaner: Cleaner) -> Result<Plan, Problem> {
        let mut plan = options.plan()?;
        (plan.terms.cleaner, plan.terms.keeps_environment) = (Some(cleaner), self.common.keep_environment);
        plan.terms.is_flat = self.common.flat;
        Ok(plan)
    }

    /// Whether it leaves sessions open.
    pub fn is_start(&self) -> bool {
        self.capture.is_none() && self.start.is_some_and(|start| !start.dry_run)
    }

    /// Whether the processes are selected afresh for each cycle.
    pub fn follows(&self) -> bool {
        self.capture.is_some_and(|args| args.follow)
    }

    /// Whether a command runs while they are attached.
    pub fn has_command(&self) -> bool {
        self.capture.is_some_and(|args| !args.command.is_empty())
    }

    /// How many windows there are.
    pub fn windows(&self) -> u64 {
        match self.capture.map(|args| args.cycles) {
            Some(Cycles::Count(count)) => count.into(),
            Some(Cycles::Forever) => u64::MAX,
            None => 1,
        }
    }

    /// Whether each window is shown as it ends.
    pub fn streams(&self) -> bool {
        self.capture.is_some() && (self.windows() > 1 || self.common.format() == Format::Lines)
    }

    /// How many captures of each process the results list, unless all.
    pub fn listed(&self) -> Option<usize> {
        match (self.common.format(), self.capture?.cycles) {
            (Format::Json, Cycles::Count(_)) => None,
            (Format::Json, Cycles::Forever) => Some(LISTED_OF_FOREVER),
            _ => Some(1),
        }
    }

    /// How long a window lasts, unless something else ends it.
    pub fn duration(&self) -> Option<Duration> {
        self.capture?.duration()
    }

    /// Whether Enter ends a window.
    pub fn takes_enter(&self) -> bool {
        self.capture.is_some() && self.duration().is_none() && !self.has_command() && enter_works()
    }

    /// The time from one cycle to the next. Under `--follow` that is also how long one with nothing to capture lasts.
    pub fn period(&self) -> Duration {
        let period = self.duration().unwrap_or_default()
            + self.capture.and_then(|args| args.interval).unwrap_or_default();
        if self.follows() { period.max(BETWEEN_LOOKS) } else { period }
    }

    /// How long all windows and pauses last, if they end by themselves.
    pub fn length(&self) -> Option<Duration> {
        match self.capture.map(|args| args.cycles) {
            Some(Cycles::Count(count)) => self.duration().map(|_| self.period().saturating_mul(count)),
            Some(Cycles::Forever) => None,
            None => Some(Duration::ZERO),
        }
    }

    /// How a window ends, as the end of a sentence.
    pub fn until(&self) -> String {
        match (self.duration().map(humantime::format_duration), self.has_command()) {
            (Some(duration), true) => format!("until the command ends, for at most {duration}."),
            (None, true) => "until the command ends.".into(),
            (Some(duration), false) => format!("for {duration}."),
            (None, false) => {
                format!("until {}.", if self.takes_enter() { "Enter or Ctrl-C" } else { "SIGINT or SIGTERM" })
            }
        }
    }
}
