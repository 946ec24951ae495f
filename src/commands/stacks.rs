//! `rocattach stacks`: who is stuck in a hung job, and where. It reads this machine, a Slurm job's nodes, or pods.

use attach_lib::{Cause, Options, Problem};
use serde::Serialize;

use super::look::{self, Seen};
use crate::args::{StacksArgs, Task};
use crate::exit::Exit;
use crate::fleet::pods::{self, PodTask};
use crate::fleet::{self, Placement, Request, srun};
use crate::interrupts::Interrupts;
use crate::results::Envelope;
use crate::stacks::{self, Comparison, Process};
use crate::{console, spelling};

/// What `--json` prints. Its fields are a promise.
#[derive(Serialize)]
struct Json<'a> {
    odd: &'a [usize],
    #[serde(flatten)]
    stacks: &'a Seen<Process>,
}

/// The stacks of this machine, or of the job's container in this pod.
pub fn here(args: &StacksArgs, pod: Option<&Placement>, interrupts: &Interrupts) -> Seen<Process> {
    Seen::here(stacks::sample(&look::selection(&args.select, pod), args.samples, interrupts))
}

fn everywhere(args: &StacksArgs) -> Result<Seen<Process>, Problem> {
    let (select, task, options) = (&args.select, Task::Stacks(Box::new(args.clone())), Options::new());
    let interrupts = Interrupts::listen(drop)?;
    let answers = if select.pods.are_given() {
        let container = select.container.as_deref();
        pods::ask(&PodTask { pods: &select.pods, container, task: &task, options: &options }, &interrupts)
    } else if let Some(nodes) = fleet::nodes_to_reach(select, &args.nodes)? {
        srun::reach(&nodes, Request { task, options, pod: None })?.answers(&interrupts)
    } else {
        return Ok(here(args, None, &interrupts));
    };
    Ok(Seen::gathered(answers, |process: &mut Process, name| process.identity.host = name.into()))
}

pub fn run(args: &StacksArgs) -> Exit {
    let mut stacks = everywhere(args).unwrap_or_else(Seen::nothing);
    stacks.processes.sort_by_cached_key(|it| {
        (it.identity.rank.is_none(), it.identity.rank, it.identity.host.clone(), it.identity.pid)
    });
    let ranks = stacks.processes.iter().filter_map(|process| process.identity.rank);
    stacks.errors.extend(
        args.select
            .ranks
            .as_ref()
            .and_then(|wanted| wanted.missing(ranks))
            .map(|it| it.worded(spelling::rocattach)),
    );
    if stacks.processes.is_empty() && stacks.errors.is_empty() {
        let none = Problem::new(Cause::NotFound, "no process that uses ROCm is selected")
            .fix("`rocattach list` shows those that do.");
        stacks.errors.push(stacks.warnings.pop().unwrap_or(none));
    }
    let exit = stacks.exit();
    let comparison = Comparison::of(&stacks.processes);
    if args.json {
        console::print_json(&Envelope::new("stacks", exit, Json { odd: &comparison.odd, stacks: &stacks }));
    } else if !stacks.processes.is_empty() {
        let width = console::width(std::io::stdout()).unwrap_or(80);
        console::print(&stacks::text(&stacks.processes, &comparison, args.verbose, width));
    }
    stacks.warnings.iter().for_each(console::warning);
    stacks.errors.iter().for_each(console::error);
    exit
}
