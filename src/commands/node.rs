//! What the commands that call into jobs share: they run here, or on every node of a job.

use std::sync::Arc;

use attach_lib::{Cause, Problem};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::args::CommonArgs;
use crate::exit::Exit;
use crate::fleet::{self, Orders, Uplink};
use crate::interrupts::Interrupts;
use crate::results::{Envelope, Format, Results, Update};
use crate::runner::Runner;
use crate::{console, render, spelling};

/// What a command works with on one node.
pub struct Context<'a> {
    /// What the user has asked for by signals.
    pub interrupts: &'a Arc<Interrupts>,
    /// The line to the rocattach that started us, if we are one node of a fan-out.
    pub uplink: Option<&'a Uplink>,
    /// The outline of the command.
    pub orders: &'a Orders,
    /// What stdout gets.
    pub format: Format,
}

impl Context<'_> {
    /// A runner with no processes yet.
    pub fn runner(&self) -> Runner<'_> {
        Runner::new(self.interrupts, spelling::rocattach, self.uplink.is_none())
    }

    /// Says what is going on, unless that is for the rocattach that started us to say.
    pub fn status(&self, text: &str) {
        if self.uplink.is_none() {
            console::status(text);
        }
    }

    /// Shows an update or sends it up, if the run is shown as it goes.
    pub fn publish(&self, update: &Update) {
        if !self.orders.streams {
            return;
        }
        match self.uplink {
            Some(uplink) => uplink.update(update),
            None => render::update(update, self.format, false),
        }
    }
}

/// Gets this process ready to call into jobs, and starts to listen for signals.
pub fn prepare() -> Result<Arc<Interrupts>, Problem> {
    raise_descriptor_limit();
    Interrupts::listen().map_err(|error| {
        let problem = Problem::new(Cause::System, format!("cannot listen for signals: {error}"));
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE) => {
                problem.fix("raise the limit on open files (RLIMIT_NOFILE): `ulimit -n 1024`.")
            }
            Some(Errno::EAGAIN) => problem
                .fix("raise the limit on threads: `ulimit -u` (RLIMIT_NPROC), or the cgroup's pids.max."),
            _ => problem,
        }
    })
}

/// Runs `work` here, or has each node of a Slurm job run it, and prints the result.
pub fn execute(
    command: &str,
    args: &CommonArgs,
    orders: Orders,
    work: impl FnOnce(&Context<'_>) -> Results,
) -> Exit {
    let interrupts = match prepare() {
        Ok(interrupts) => interrupts,
        Err(problem) => return stop_short(command, args, problem, Exit::Refused),
    };
    let context = Context { interrupts: &interrupts, uplink: None, orders: &orders, format: args.format() };
    if args.fanned_out {
        let uplink = Uplink::open(&interrupts);
        uplink.send(&work(&Context { uplink: Some(&uplink), ..context }));
        // The report says how it went; any other code would only make srun complain.
        return Exit::Done;
    }
    let (mut results, is_remote) = match fleet::nodes_to_reach(args) {
        Ok(Some(nodes)) => (fleet::fan_out(&nodes, args, &orders, &interrupts), true),
        Ok(None) => (work(&context), false),
        Err(problem) => return stop_short(command, args, problem, Exit::Refused),
    };
    results.ran = orders.workload.as_ref().map(|workload| Box::new(workload.finish(&interrupts)));
    print_json(command, args, results.exit(), &results);
    if args.format() == Format::Text {
        render::summary(&results, orders.streams);
    }
    if !orders.streams {
        render::counts(&results, is_remote);
    }
    if !interrupts.engine.must_abandon() {
        render::first_lines(&results);
    }
    render::hint(&results);
    if let Some(problem) = results.ran.as_ref().and_then(|ran| ran.error.as_ref()) {
        console::error(problem);
    }
    results.exit()
}

/// Prints the result as JSON, if that is asked for.
fn print_json(command: &str, args: &CommonArgs, exit: Exit, results: &Results) {
    let envelope = Envelope::new(command, exit, results);
    match args.format() {
        Format::Text => {}
        Format::Json => console::print_json(&envelope),
        Format::Lines => console::print_json_line(&envelope.into_event()),
    }
}

/// Lets us open as many files as we may: each process takes about twelve descriptors.
pub fn raise_descriptor_limit() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}

/// Ends a command that has not got as far as any process.
pub fn stop_short(command: &str, args: &CommonArgs, problem: Problem, exit: Exit) -> Exit {
    console::error(&problem);
    print_json(command, args, exit, &Results::of_error(problem.worded(spelling::rocattach)));
    exit
}
