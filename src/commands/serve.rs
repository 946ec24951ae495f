//! One node of a fan-out: takes the lead's request on stdin, and runs its command.

use super::node::{Post, prepare};
use super::{capture, doctor, list, start, stop};
use crate::args::Task;
use crate::exit::Exit;
use crate::fleet::{Outbox, Request, Uplink};

pub fn run() -> Exit {
    serve().unwrap_or_else(|why| {
        eprintln!("rocattach: {why}");
        Exit::Refused
    })
}

/// An error reaches the lead as a complaint of its link.
fn serve() -> Result<Exit, String> {
    let interrupts = prepare().map_err(|problem| problem.to_string())?;
    let (uplink, Request { task, mut options, pod }) =
        Uplink::open(&interrupts).map_err(|error| error.to_string())?;
    let outbox = pod.as_ref().map(Outbox::open).transpose().map_err(|problem| problem.to_string())?;
    if let Some(outbox) = &outbox {
        options = options.output_directory(&outbox.directory);
    }
    let post = Post { interrupts, uplink, options, placement: pod, outbox };
    let post = Some(&post);
    Ok(match task {
        Task::Capture(args) => capture::run(&args, post),
        Task::Start(args) => start::run(&args, post),
        Task::Stop(args) => stop::run(&args, post),
        Task::List(args) => list::run(&args, post),
        Task::Doctor(args) => doctor::run(&args, post),
    })
}
