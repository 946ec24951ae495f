//! `rocattach stop`: end the sessions that `start`, or a rocattach that is gone, left open.

use super::node::{execute, stop_short};
use crate::args::StopArgs;
use crate::exit::Exit;
use crate::fleet::Orders;

pub fn run(args: &StopArgs) -> Exit {
    let args = &args.common;
    let plan = match args.options().plan() {
        Ok(plan) => plan,
        Err(problem) => return stop_short("stop", args, problem, Exit::Usage),
    };
    execute("stop", args, Orders { stopping: true, ..Orders::default() }, |context| {
        let mut runner = context.runner();
        runner.take_over(&args.selection(), &plan);
        runner.detach();
        runner.read_traces(context.uplink.is_none());
        runner.finish()
    })
}
