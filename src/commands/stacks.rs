//! `rocattach stacks`: who is stuck in a hung job, and where. It reads this machine, a Slurm job's nodes, or pods.

use attach_lib::{Cause, Options, Problem};
use serde::Serialize;

use crate::args::{StacksArgs, Task};
use crate::exit::Exit;
use crate::fleet::pods::{self, PodTask};
use crate::fleet::{self, Placement, Request, srun};
use crate::interrupts::Interrupts;
use crate::results::Envelope;
use crate::stacks::{self, Comparison, Stacks};
use crate::{console, spelling};

/// What `--json` prints. Its fields are a promise.
#[derive(Serialize)]
struct Json<'a> {
    odd: &'a [usize],
    #[serde(flatten)]
    stacks: &'a Stacks,
}

/// The stacks of this machine, or of the job's container in this pod.
pub fn here(args: &StacksArgs, pod: Option<&Placement>, interrupts: &Interrupts) -> Stacks {
    let selection = args.select.selection();
    let mut stacks =
        stacks::sample(&pod.map_or(selection.clone(), |pod| pod.narrow(selection)), args.samples, interrupts);
    for problem in stacks.errors.iter_mut().chain(&mut stacks.warnings) {
        *problem = problem.worded(spelling::rocattach);
    }
    stacks
}

fn everywhere(args: &StacksArgs) -> Result<Stacks, Problem> {
    let (select, task, options) = (&args.select, Task::Stacks(Box::new(args.clone())), Options::new());
    let interrupts = Interrupts::listen(drop)?;
    let (answers, errors) = if select.pods.are_given() {
        let container = select.container.as_deref();
        pods::ask::<Stacks>(
            &PodTask { pods: &select.pods, container, task: &task, options: &options },
            &interrupts,
        )
    } else if let Some(nodes) = fleet::nodes_to_reach(select, &args.nodes)? {
        srun::reach(&nodes, Request { task, options, pod: None })?.answers(&interrupts)
    } else {
        return Ok(here(args, None, &interrupts));
    };
    let mut all = Stacks { errors, ..Stacks::default() };
    for (name, mut own) in answers {
        own.errors
            .iter_mut()
            .chain(&mut own.warnings)
            .for_each(|it| it.message.insert_str(0, &format!("{name}: ")));
        own.processes.iter_mut().for_each(|process| process.identity.host.clone_from(&name));
        all.processes.extend(own.processes);
        all.errors.extend(own.errors);
        all.warnings.extend(own.warnings);
    }
    Ok(all)
}

pub fn run(args: &StacksArgs) -> Exit {
    if args.child {
        return stacks::serve().map_or(Exit::Failed, |()| Exit::Done);
    }
    let mut stacks =
        everywhere(args).unwrap_or_else(|problem| Stacks { errors: vec![problem], ..Stacks::default() });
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
    let exit = Exit::of_a_look(stacks.processes.len(), &stacks.errors);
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
