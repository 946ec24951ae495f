//! `rocattach start`: check, attach and return. A capture begins the same way.

use std::time::{Instant, SystemTime};

use attach_lib::{Cause, Plan, Problem, Selection};

use super::node::{Call, Context, Post, execute, narrowed};
use crate::args::{StartArgs, Task};
use crate::exit::Exit;
use crate::fleet::{AMPLE, Orders};
use crate::render::{self, seconds};
use crate::results::Results;
use crate::runner::Runner;

/// The processes that a command means, and what it asks of them.
pub struct Wanted {
    pub selection: Selection,
    pub plan: Plan,
}

pub fn run(args: &StartArgs, post: Option<&Post>) -> Exit {
    let call = Call::new(Task::Start(Box::new(args.clone())), &args.common, args.options(None), post);
    if args.common.select.pods.are_given() && args.common.output_directory.is_some() {
        let problem = Problem::new(Cause::Settings, "a pod's results go where `stop` is told to put them");
        return call.stop_short(problem.fix("give -d to `rocattach stop` instead."), Exit::Usage);
    }
    let allowance = post.and_then(|post| post.outbox.as_ref()).map_or(u64::MAX, |outbox| outbox.allowance);
    let message = format!("the pod's limits leave {} for results", render::size(allowance));
    let unwatched = Problem::new(Cause::Output, message)
        .detail("Nothing watches between `start` and `stop`, and passing a limit gets the pod evicted.");
    if allowance < AMPLE && !args.common.force && !args.dry_run {
        let fix = "capture with --duration, which ends in time; or take the risk with --force.";
        return call.stop_short(unwatched.detail("The job was not touched.").fix(fix), Exit::Refused);
    }
    with_checked(&call, args, Orders::default(), |mut runner, context, _| {
        if allowance < u64::MAX {
            runner.warn(unwatched);
        }
        wait_for_start(&mut runner, args, context);
        if context.interrupts.must_finish() {
            return runner.finish();
        }
        runner.attach();
        if context.interrupts.must_finish() {
            // Whoever interrupts a start does not expect a session to be left behind.
            runner.detach();
            runner.fail(&Problem::new(Cause::Abandoned, "interrupted, so the session was ended again"));
        } else if !runner.is_empty() {
            context.status(&render::left_open(&runner.name(), &args.common.select.selector()));
        }
        context.ship(runner.finish())
    })
}

/// Finds and checks the processes on each node, and hands them to `work`, unless this is a dry run.
pub fn with_checked(
    call: &Call<'_>,
    args: &StartArgs,
    orders: Orders,
    work: impl for<'a> FnOnce(Runner<'a>, &'a Context<'a>, &'a Wanted) -> Results,
) -> Exit {
    let plan = match call.options.plan() {
        Ok(plan) => plan,
        Err(problem) => return call.stop_short(problem, Exit::Usage),
    };
    let mut selection = narrowed(args.common.selection(), call.post);
    selection.wait = args.wait;
    selection.expect = args.expect;
    let orders = if args.dry_run { Orders::default() } else { orders };
    execute(call, Orders { start_at: args.start_at, wait: args.wait, ..orders }, |context| {
        let mut runner = context.runner();
        if context.orders.follow {
            runner.follow(&selection, &plan);
        } else {
            runner.check(&selection, &plan);
        }
        if let Some(problem) = context.outbox.and_then(|outbox| outbox.reminder()) {
            runner.warn(problem);
        }
        if args.dry_run {
            return runner.preview();
        }
        // Later looks do not wait. They share with the first which process each named pid stood for.
        selection.wait = None;
        work(runner, context, &Wanted { selection, plan })
    })
}

/// Waits for the time at which every node attaches, if there is one and it is still to come, and gives it.
pub fn wait_for_start(runner: &mut Runner<'_>, args: &StartArgs, context: &Context<'_>) -> Option<Instant> {
    let time = match context.uplink {
        Some(uplink) => {
            let (time, window) = uplink.ready(runner.has_work(), runner.next_window())?;
            runner.number_from(window);
            time
        }
        None => args.start_at?,
    };
    if !runner.has_work() {
        return None;
    }
    let left = match time.duration_since(SystemTime::now()) {
        Ok(left) => left,
        Err(late) => {
            let message = format!(
                "the start time had passed {:.2?} ago, so this capture begins and ends later than others",
                late.duration()
            );
            runner.warn(Problem::new(Cause::Abandoned, message));
            return None;
        }
    };
    let until = Instant::now() + left;
    context.status(&format!("Checked {}. Attaching in {}.", runner.name(), seconds(left)));
    runner.pause(until, "attaching");
    Some(until)
}
