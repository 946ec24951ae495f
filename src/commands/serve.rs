//! One node of a fan-out: takes the lead's request on stdin, and runs its command.

use std::sync::Arc;

use attach_lib::{Options, Problem};

use super::{doctor, list, stacks};
use crate::args::Task;
use crate::cycle::{self, Files, RunPlan, Runner};
use crate::exit::Exit;
use crate::fleet::pods::{Outbox, PodSink};
use crate::fleet::{Placement, Request, Uplink};
use crate::interrupts::Interrupts;
use crate::results::{Sink, Update};
use crate::{console, report, spelling, watcher};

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
        (Task::Stacks(args), _) => uplink.end(&stacks::here(args, pod.as_ref(), &interrupts)),
        (_, outline) => {
            let (outline, _) = outline.ok_or("the task is unknown")?;
            let called = match pod.as_ref().zip(outbox.as_ref()) {
                Some((pod, outbox)) => in_pod(outline, &options, (pod, outbox), &interrupts, uplink),
                None => outline.plan(&options, report::clean).map(|plan| {
                    let files = Files::new(outline, false);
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
    // Nobody else can enter the outbox, and the lead cleans the files as they arrive.
    let mut plan = outline.plan(options, |_, _| Ok(()))?;
    plan.terms.room_limit = outbox.limit.clone();
    let warnings = Vec::from_iter(outline.start.and_then(|_| outbox.reminder()));
    let mut sink = PodSink::new(uplink, outbox, outline.start.is_none());
    sink.send(warnings.into_iter().map(Update::warning).collect());
    let open = cycle::run(
        Runner::new(interrupts, &mut sink, spelling::rocattach, None),
        outline,
        pod.narrow(outline.common.selection()),
        &plan,
    );
    sink.send(watcher::watch(outline.start, open, Some(pod)));
    sink.ship();
    Ok(())
}
