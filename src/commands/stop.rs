//! `rocattach stop`: end the sessions that `start`, or a rocattach that is gone, left open.

use super::node::{Call, Post, execute, narrowed};
use crate::args::{StopArgs, Task};
use crate::exit::Exit;
use crate::fleet::Orders;

pub fn run(args: &StopArgs, post: Option<&Post>) -> Exit {
    let call = Call::new(Task::Stop(Box::new(args.clone())), &args.common, args.common.options(), post);
    let plan = match call.options.plan() {
        Ok(plan) => plan,
        Err(problem) => return call.stop_short(problem, Exit::Usage),
    };
    execute(&call, Orders { stopping: true, ..Orders::default() }, |context| {
        let mut runner = context.runner();
        runner.take_over(&narrowed(args.common.selection(), post), &plan);
        runner.detach();
        let Some(outbox) = context.outbox else {
            runner.read_traces(context.uplink.is_none());
            return runner.finish();
        };
        let mut results = runner.finish();
        outbox.add_waiting(&mut results);
        context.ship(results)
    })
}
