//! `rocattach stop`: end the sessions that `start`, or a rocattach that is gone, left open.

use attach_lib::discover::Selection;
use attach_lib::session::{Attacher, Output, Plan, has_unfinished_session};

use super::{execute, stop_short};
use crate::args::StopArgs;
use crate::cluster::Orders;
use crate::crew::Crew;
use crate::exit::Exit;

pub fn run(args: &StopArgs) -> Exit {
    let args = &args.common;
    let plan = match args.output_directory.as_deref().map(Output::new).transpose() {
        Ok(output) => Plan { output, force: args.force, ..Plan::default() },
        Err(problem) => return stop_short("stop", args, problem, Exit::Usage),
    };
    execute("stop", args, Orders { stopping: true, ..Orders::default() }, |context| {
        let mut selected =
            Selection { orphans: true, ..args.selection() }.find(None, &|| context.interrupts.must_finish());
        // Where some processes have something to stop, those that do not are no failure.
        let is_open = |found: &attach_lib::discover::Found| match &found.subject {
            Ok(subject) => has_unfinished_session(&subject.job),
            Err(problem) => !problem.cause.is_not_listening(),
        };
        if selected.found.iter().any(is_open) {
            selected.found.retain(is_open);
        }
        let mut crew = Crew::check(
            selected,
            |subject| Attacher::resume(subject, &plan),
            context.interrupts,
            args.timeout,
            context.uplink.is_none(),
        );
        crew.detach();
        crew.finish(false)
    })
}
