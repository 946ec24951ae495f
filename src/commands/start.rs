//! `rocattach start`: check, attach and return. A capture begins the same way.

use std::time::{Duration, Instant, SystemTime};

use attach_lib::problem::{Cause, Problem};
use attach_lib::rocm::{Tool, ToolOptions, names, options};
use attach_lib::session::{Attacher, Output, Plan};
use attach_lib::text::unicode;

use super::{Context, execute, stop_short};
use crate::args::StartArgs;
use crate::cluster::Orders;
use crate::console;
use crate::crew::Crew;
use crate::exit::Exit;
use crate::hold::Hold;
use crate::render::{self, seconds};
use crate::results::{PlanRow, Results};

pub fn run(args: &StartArgs) -> Exit {
    with_checked_crew("start", args, None, Orders::default(), |mut crew, context| {
        wait_for_start(&mut crew, args, context);
        if !context.interrupts.must_finish() {
            crew.attach();
        }
        let is_open = crew.active().any(|(_, attacher)| attacher.attached_since().is_some());
        if is_open && context.interrupts.must_finish() {
            // Whoever interrupts a start does not expect a session to be left behind.
            crew.detach();
            crew.fail(&Problem::new(Cause::Abandoned, "interrupted, so the session was ended again"));
        } else if is_open {
            context.status(&render::left_open(&crew.name(), &args.common.selector()));
        }
        crew.finish(false)
    })
}

/// Finds and checks the processes on each node, and hands them to `work`, unless this is a dry run.
pub fn with_checked_crew(
    command: &str,
    args: &StartArgs,
    duration: Option<Duration>,
    orders: Orders,
    work: impl FnOnce(Crew<'_>, &Context<'_>) -> Results,
) -> Exit {
    let (plan, warnings) = match plan(args, duration) {
        Ok(planned) => planned,
        Err(problem) => return stop_short(command, &args.common, problem, Exit::Usage),
    };
    let orders = if args.dry_run { Orders::default() } else { orders };
    execute(command, &args.common, Orders { start_at: args.start_at, wait: args.wait, ..orders }, |context| {
        let line = |elapsed| format!("waiting for the job to become attachable: {}", seconds(elapsed));
        let selected = console::with_progress(line, || {
            args.common.selection().find(args.wait, &|| context.interrupts.must_finish())
        });
        let check = |subject| Attacher::check(subject, &plan);
        let mut crew =
            Crew::check(selected, check, context.interrupts, args.common.timeout, context.uplink.is_none());
        warnings.into_iter().for_each(|warning| crew.warn(warning));
        if args.dry_run {
            crew.describe(|row, attacher| row.plan = preview(attacher));
            return crew.finish(true);
        }
        work(crew, context)
    })
}

/// What the arguments and our own environment ask of each job, and warnings about that.
///
/// `-e` wins over an option, and an option over a variable of ours.
fn plan(args: &StartArgs, duration: Option<Duration>) -> Result<(Plan, Vec<Problem>), Problem> {
    let (mut tool_options, mut warnings) = ToolOptions::from_environment();
    (tool_options.tool, tool_options.tools) = (args.tool, args.tool_library.clone());
    warnings.extend(args.collect.choices()?.apply(&mut tool_options)?);
    if tool_options.named_tool() == Tool::Rocprofv3 {
        tool_options
            .settings
            .set("ROCPROF_ATTACH_CHILDREN", u8::from(args.common.attach_children).to_string());
        duration.iter().for_each(|time| {
            tool_options.settings.set("ROCPROF_ATTACH_DURATION", time.as_millis().to_string())
        });
    }
    args.variables.iter().for_each(|(name, value)| tool_options.settings.set(name, value));
    tool_options.tools = tool_options.settings.take(names::ATTACH_TOOL_LIBRARY).or(tool_options.tools);
    options::vet(&mut tool_options.settings)?;
    let named = tool_options.take_output_directory();
    let output = Output::new(args.common.output_directory.clone().or(named).unwrap_or_else(|| ".".into()))?;
    Ok((Plan { tool_options, output: Some(output), force: args.common.force }, warnings))
}

/// The thread, the tool and the variables of the attach that would come next.
fn preview(attacher: &Attacher) -> Option<PlanRow> {
    let (request, target) = (attacher.preview()?, attacher.target());
    let thread = target.candidates().first().map(|(tid, _)| *tid);
    let status = thread.and_then(|tid| target.job.process().thread_status(tid).ok());
    Some(PlanRow {
        thread: thread.map(|tid| tid.as_raw()),
        thread_name: status.map(|status| unicode(status.name)),
        tool: unicode(&request.path),
        variables: request.settings.iter().map(|(name, value)| (unicode(name), unicode(value))).collect(),
    })
}

/// Waits for the time at which every node attaches, if there is one and it is still to come, and gives it.
pub fn wait_for_start(crew: &mut Crew<'_>, args: &StartArgs, context: &Context<'_>) -> Option<Instant> {
    let time = context
        .uplink
        .map_or(args.start_at, |uplink| uplink.ready(!crew.is_empty()))
        .filter(|_| !crew.is_empty())?;
    let left = match time.duration_since(SystemTime::now()) {
        Ok(left) => left,
        Err(late) => {
            let message = format!(
                "the start time had passed {:.2?} ago, so this capture begins and ends later than others",
                late.duration()
            );
            crew.warn(Problem::new(Cause::Abandoned, message));
            return None;
        }
    };
    let until = Instant::now() + left;
    context.status(&format!("Checked {}. Attaching in {}.", crew.name(), seconds(left)));
    let line = |elapsed| format!("attaching in {}", seconds(left.saturating_sub(elapsed)));
    console::with_progress(line, || {
        Hold { until: Some(until), enter: false, processes: &[] }.wait(context.interrupts)
    });
    Some(until)
}
