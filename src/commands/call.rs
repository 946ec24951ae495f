//! The commands that call into jobs: a capture, `start` and `stop`. They run here, on every node of a job, or in pods.

use std::path::Path;
use std::sync::Arc;

use attach_lib::{Cause, Options, Problem};

use crate::args::Task;
use crate::cycle::{self, Files, RunPlan, Runner};
use crate::exit::Exit;
use crate::fleet::pods::{self, PodTask};
use crate::fleet::{self, Nodes, Request, Roster, srun};
use crate::interrupts::Interrupts;
use crate::render::Terminal;
use crate::results::{Format, Results, Sink, Update};
use crate::workload::Workload;
use crate::{console, report, spelling, watcher};

pub fn run(task: &Task) -> Exit {
    let Some((outline, options)) = RunPlan::of(task) else { return Exit::Usage };
    let mut terminal = Terminal::default();
    (terminal.format, terminal.streams) = (outline.common.format(), outline.streams());
    (terminal.start_at, terminal.results) =
        (outline.start.and_then(|it| it.start_at), Results::listing(outline.listed()));
    match lead(task, outline, &options, &mut terminal) {
        Ok((interrupts, has_files)) => {
            terminal.finish(task.name(), || has_files && !interrupts.engine.must_abandon())
        }
        Err((problem, exit)) => {
            terminal.send(vec![Update::error(problem.worded(spelling::rocattach))]);
            terminal.print_json(task.name(), exit);
            exit
        }
    }
}

/// Runs it, unless it is refused before any process is looked at. Says whether the files are on this machine.
fn lead(
    task: &Task,
    outline: RunPlan<'_>,
    options: &Options,
    terminal: &mut Terminal,
) -> Result<(Arc<Interrupts>, bool), (Problem, Exit)> {
    let (args, refused) = (outline.common, |problem| (problem, Exit::Refused));
    let workload = match task {
        Task::Capture(capture) if !capture.command.is_empty() => {
            Some(Workload::prepare(&capture.command, args.format() != Format::Text).map_err(refused)?)
        }
        Task::Start(_) if args.select.pods.are_given() && args.output_directory.is_some() => {
            let problem =
                Problem::new(Cause::Settings, "a pod's results go where `stop` is told to put them");
            return Err((problem.fix("give -d to `rocattach stop` instead."), Exit::Usage));
        }
        _ => None,
    };
    let plan = outline.plan(options, report::clean).map_err(|problem| (problem, Exit::Usage))?;
    let interrupts = Interrupts::listen(|problem| console::warning(&problem)).map_err(refused)?;
    terminal.command =
        workload.filter(|_| outline.has_command()).map(|workload| (workload, interrupts.clone()));
    let Some((roster, nodes)) = reach(task, outline, options, &interrupts).map_err(refused)? else {
        let files = Files::new(outline, outline.windows() == 1);
        let open = cycle::run(
            Runner::new(&interrupts, terminal, spelling::rocattach, Some(files)),
            outline,
            args.selection(),
            &plan,
        );
        terminal.send(watcher::watch(outline.start, open, None));
        return Ok((interrupts, true));
    };
    let has_files = roster.has_pods;
    fleet::lead(roster, outline, &interrupts, terminal);
    if let (Some(nodes), Some(start), true) = (nodes, outline.start, outline.is_start())
        && terminal.results.processes.iter().any(|row| !row.captures.is_empty())
    {
        let watcher = watcher::Watcher { start: start.clone(), pids: Vec::new(), pod: None };
        let warning = watcher.start_through(srun::command(&nodes), nodes.names.len());
        terminal.send(warning.map(Update::warning).into_iter().collect());
    }
    Ok((interrupts, has_files))
}

/// Has other machines start on it, unless it is for this one.
fn reach(
    task: &Task,
    outline: RunPlan<'_>,
    options: &Options,
    interrupts: &Interrupts,
) -> Result<Option<(Roster, Option<Nodes>)>, Problem> {
    let select = &outline.common.select;
    if select.pods.are_given() {
        let (options, directory) = options.portable(spelling::rocattach)?;
        let inbox = attach_lib::internal::Inbox::new(
            directory.as_deref().unwrap_or(Path::new(".")),
            (!outline.common.keep_environment).then_some(report::clean),
        )?;
        let pod_task =
            PodTask { pods: &select.pods, container: select.container.as_deref(), task, options: &options };
        return pods::reach(&pod_task, Some((inbox, outline.windows())), interrupts)
            .map(|roster| Some((roster, None)));
    }
    let Some(nodes) = fleet::nodes_to_reach(select, &outline.common.nodes)? else { return Ok(None) };
    let (options, _) = options.portable(spelling::rocattach)?;
    srun::reach(&nodes, Request { task: task.clone(), options, pod: None })
        .map(|roster| Some((roster, Some(nodes))))
}
