//! What the commands that call into jobs share: they run here, on every node of a job, or in pods.

use std::path::Path;
use std::sync::Arc;

use attach_lib::{Cause, Options, Problem, Selection, host_name};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::args::{CommonArgs, Task};
use crate::exit::Exit;
use crate::fleet::pods::{self, PodTask, Windows};
use crate::fleet::{self, Orders, Outbox, Placement, Request, Roster, Uplink, srun};
use crate::interrupts::Interrupts;
use crate::results::{Envelope, Format, Results, Update};
use crate::runner::Runner;
use crate::{console, render, spelling};

/// What this process has if it is one node of a fan-out.
pub struct Post {
    pub interrupts: Arc<Interrupts>,
    /// The line to the rocattach that started us.
    pub uplink: Uplink,
    /// What that one asks of each job.
    pub options: Options,
    /// In a pod, where we are.
    pub placement: Option<Placement>,
    /// In a pod, where results wait.
    pub outbox: Option<Outbox>,
}

/// The selection, which in a pod is narrowed to the job's container.
pub fn narrowed(mut selection: Selection, post: Option<&Post>) -> Selection {
    if let Some(placement) = post.and_then(|post| post.placement.as_ref()) {
        selection.container = Some(placement.container.clone());
        selection.container_id = Some(placement.container_id.clone());
    }
    selection
}

/// What a command works with on one node.
pub struct Context<'a> {
    /// What the user has asked for by signals.
    pub interrupts: &'a Arc<Interrupts>,
    /// The line to the rocattach that started us, if we are one node of a fan-out.
    pub uplink: Option<&'a Uplink>,
    /// In a pod, where results wait for that rocattach, which then reads and keeps them.
    pub outbox: Option<&'a Outbox>,
    /// The outline of the command.
    pub orders: &'a Orders,
    /// What stdout gets.
    pub format: Format,
}

impl Context<'_> {
    /// A runner with no processes yet.
    pub fn runner(&self) -> Runner<'_> {
        Runner::new(self.interrupts, spelling::rocattach, self.uplink.is_none()).telling(self.uplink)
    }

    /// Says what is going on, unless that is for the rocattach that started us to say.
    pub fn status(&self, text: &str) {
        if self.uplink.is_none() {
            console::status(text);
        }
    }

    /// Shows an update or sends it up, if the run is shown as it goes. A pod always sends it, with its files.
    pub fn publish(&self, update: &mut Update) {
        if let (Some(uplink), Some(outbox)) = (self.uplink, self.outbox) {
            outbox.ship(update, uplink);
        } else if self.orders.streams {
            match self.uplink {
                Some(uplink) => uplink.update(update),
                None => render::update(update, self.format, false),
            }
        }
    }

    /// Sends a pod's captures up, for a command that has no windows.
    pub fn ship(&self, results: Results) -> Results {
        if self.outbox.is_none() {
            return results;
        }
        let mut window = Update::Window { cycle: 1, host: host_name(), results };
        self.publish(&mut window);
        match window {
            Update::Window { results, .. } => results,
            _ => Results::default(),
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

/// A command that calls into jobs.
pub struct Call<'a> {
    pub task: Task,
    pub args: &'a CommonArgs,
    /// What it asks of each job.
    pub options: Options,
    pub post: Option<&'a Post>,
}

impl<'a> Call<'a> {
    /// A node takes its options from the lead, and not from `own`.
    pub fn new(task: Task, args: &'a CommonArgs, own: Options, post: Option<&'a Post>) -> Self {
        Self { task, args, options: post.map_or(own, |post| post.options.clone()), post }
    }

    /// Ends it before it has got as far as any process.
    pub fn stop_short(&self, problem: Problem, exit: Exit) -> Exit {
        let results = Results::of_error(problem.worded(spelling::rocattach));
        if let Some(post) = self.post {
            post.uplink.send(&results);
            return Exit::Done;
        }
        console::error(&problem);
        print_json(self.task.name(), self.args, exit, &results);
        exit
    }

    /// Has other machines start on it, unless it is for this one.
    fn reach(&self, orders: &Orders, interrupts: &Interrupts) -> Result<Option<Roster>, Problem> {
        let (select, task) = (&self.args.select, &self.task);
        if select.pods.are_given() {
            let (options, directory) = self.options.portable(spelling::rocattach)?;
            let windows =
                Windows::new(directory.as_deref().unwrap_or(Path::new(".")), orders.windows.unwrap_or(1))?;
            let pod_task = PodTask {
                pods: &select.pods,
                container: select.container.as_deref(),
                task,
                options: &options,
            };
            return pods::reach(&pod_task, Some(windows), interrupts).map(Some);
        }
        let Some(nodes) = fleet::nodes_to_reach(self.args)? else { return Ok(None) };
        let (options, _) = self.options.portable(spelling::rocattach)?;
        srun::reach(&nodes, Request { task: task.clone(), options, pod: None }).map(Some)
    }
}

/// Runs `work` here, or has each node or pod run it, and prints the result.
pub fn execute(call: &Call<'_>, orders: Orders, work: impl FnOnce(&Context<'_>) -> Results) -> Exit {
    let (command, args, format) = (call.task.name(), call.args, call.args.format());
    if let Some(Post { interrupts, uplink, outbox, .. }) = call.post {
        let outbox = outbox.as_ref();
        uplink.send(&work(&Context { interrupts, uplink: Some(uplink), outbox, orders: &orders, format }));
        // The report says how it went; any other code would only make srun complain.
        return Exit::Done;
    }
    let interrupts = match prepare() {
        Ok(interrupts) => interrupts,
        Err(problem) => return call.stop_short(problem, Exit::Refused),
    };
    let context = Context { interrupts: &interrupts, uplink: None, outbox: None, orders: &orders, format };
    let (mut results, is_remote) = match call.reach(&orders, &interrupts) {
        Ok(Some(roster)) => (fleet::fan_out(roster, args, &orders, &interrupts), true),
        Ok(None) => (work(&context), false),
        Err(problem) => return call.stop_short(problem, Exit::Refused),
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
