//! One node of a fan-out: takes the lead's request on stdin, and runs its command.

use std::sync::Arc;

use attach_lib::internal::AMPLE;
use attach_lib::internal::text::size;
use attach_lib::{Cause, Options, Problem};

use super::{doctor, list};
use crate::args::Task;
use crate::cycle::{self, Files, RunPlan, Runner};
use crate::exit::Exit;
use crate::fleet::pods::{Outbox, PodSink};
use crate::fleet::{Placement, Request, Uplink};
use crate::interrupts::Interrupts;
use crate::results::{Sink, Update};
use crate::{console, spelling};

/// The report says how it went; any other exit code would only make srun complain.
pub fn run() -> Exit {
    console::become_node();
    serve().map_or_else(
        |why| {
            // It reaches the lead as a complaint of its link.
            console::aside(&format!("rocattach: {why}\n"));
            Exit::Refused
        },
        |()| Exit::Done,
    )
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let interrupts = Interrupts::listen(Uplink::alert)?;
    let (uplink, Request { task, mut options, pod }) = Uplink::open(&interrupts)?;
    let mut uplink = &uplink;
    let outbox = pod.as_ref().map(Outbox::open).transpose()?;
    if let Some((pod, outbox)) = pod.as_ref().zip(outbox.as_ref()) {
        spelling::point_at(&pod.selector);
        options = options.output_directory(&outbox.directory);
    }
    match (&task, RunPlan::of(&task)) {
        (Task::List(args), _) => uplink.end(&list::here(args, pod.as_ref(), outbox.as_ref())),
        (Task::Doctor(args), _) => uplink.end(&doctor::verdict(args, &options, pod.as_ref())),
        (_, outline) => {
            let (outline, _) = outline.ok_or("the task is unknown")?;
            let called = match pod.as_ref().zip(outbox.as_ref()) {
                Some((pod, outbox)) => in_pod(outline, &options, (pod, outbox), &interrupts, uplink),
                None => options.plan().map(|plan| {
                    let files = Files::new(outline.capture.and_then(|it| it.keep), false);
                    let runner = Runner::new(&interrupts, &mut uplink, spelling::rocattach, Some(files));
                    cycle::run(runner, outline, outline.common.selection(), &plan);
                }),
            };
            uplink.send(Vec::from_iter(
                called.err().map(|problem| Update::error(problem.worded(spelling::rocattach))),
            ));
            uplink.end(&());
        }
    }
    Ok(())
}

fn in_pod(
    outline: RunPlan<'_>,
    options: &Options,
    (pod, outbox): (&Placement, &Outbox),
    interrupts: &Arc<Interrupts>,
    uplink: &Uplink,
) -> Result<(), Problem> {
    let mut plan = options.plan()?;
    plan.room_limit = outbox.limit.clone();
    let mut warnings = Vec::from_iter(outline.start.and_then(|_| outbox.reminder()));
    if outline.is_start() && outbox.allowance < u64::MAX {
        let unwatched = Problem::new(
            Cause::Output,
            format!("the pod's limits leave {} for results", size(outbox.allowance)),
        )
        .detail("Nothing watches between `start` and `stop`, and passing a limit gets the pod evicted.");
        if outbox.allowance < AMPLE && !outline.common.force {
            let fix = "capture with --duration, which ends in time; or take the risk with --force.";
            return Err(unwatched.detail("The job was not touched.").fix(fix));
        }
        warnings.push(unwatched);
    }
    let mut sink = PodSink::new(uplink, outbox, outline.start.is_none());
    sink.send(warnings.into_iter().map(Update::warning).collect());
    cycle::run(
        Runner::new(interrupts, &mut sink, spelling::rocattach, None),
        outline,
        pod.narrow(outline.common.selection()),
        &plan,
    );
    sink.ship();
    Ok(())
}
