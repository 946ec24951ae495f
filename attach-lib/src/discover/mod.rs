//! From what the user points at (pids, a name, a container, a Slurm job) to the GPU processes meant.

mod container;
mod engine;
mod find;
mod hints;
mod instance;
mod launch;
mod name;
mod pods;
mod rank;
mod ranks;
mod scope;
mod siblings;
mod sift;
mod slurm;
mod survey;
mod tree;

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use container::Container;
pub use container::{name_containers, tidy_name};
use hints::hidden_processes;
pub use hints::{maps_of, pid_of};
pub use name::NamePattern;
pub use pods::pod_names;
pub use rank::{NAMING_VARIABLE, RANK_VARIABLES};
pub use ranks::Ranks;
pub use slurm::SlurmJob;

use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Maps, Pid, Process, ProcessError, ProcessRef};
use crate::rocm::{Job, Listener};

/// Which processes are meant. Start from the default, and set what is known.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Processes: ours, or with a container those inside it.
    pub pids: Vec<i32>,
    /// What a process's title or command line must match. Alone, it searches the whole machine.
    pub name: Option<NamePattern>,
    /// A container's name or id, a Compose service, or an Apptainer instance.
    pub container: Option<String>,
    /// That container's whole id, where we run in it or in its pod. No engine is asked then.
    pub container_id: Option<String>,
    /// A Slurm job, on this node.
    pub slurm_job: Option<SlurmJob>,
    /// The only ranks wanted.
    pub ranks: Option<Ranks>,
    /// Whether descendants count.
    pub children: bool,
    /// The copy of the register library to use.
    pub register_library: Option<PathBuf>,
    /// How long to wait for all of the processes to listen for an attach.
    pub wait: Option<Duration>,
    /// How many processes there must be on this machine, in place of what their launcher announces.
    pub expect: Option<u32>,
    /// The variable that holds a rank, if the user has named one.
    pub(crate) rank_variable: Option<OsString>,
    /// Keeps a later look, with this selection or a clone of it, from taking a stranger for a named pid.
    pub(crate) pins: scope::Pins,
    /// Whether processes count that an earlier attach reached through these pids, wherever they are now.
    pub(crate) orphans: bool,
    /// Whether a process that is named is taken in spite of a guess against it.
    pub(crate) force: bool,
    /// Whether a process that does not listen is taken if it can take a late start.
    pub(crate) api_only: bool,
}

/// Who a process is, to a user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Identity {
    /// The machine that it runs on.
    pub host: String,
    /// Its pid there.
    pub pid: i32,
    /// Its pid in its own namespace.
    pub inner_pid: i32,
    /// Its container's name or short id, unless that container is ours too.
    pub container: Option<String>,
    /// That container's whole id.
    pub container_id: Option<String>,
    /// Its rank in a parallel job.
    pub rank: Option<u32>,
    /// The title that it has given itself, as in `VLLM::Worker_TP0`, or else its program and script.
    pub title: String,
}

/// By what else than its [`Identity`] a selection can mean a process, also once that has exited.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The pid of the launcher through which it was selected.
    pub via: Option<i32>,
    /// Its command line.
    pub command: String,
    /// Its Slurm job, and the step.
    pub slurm_job: Option<(u64, Option<u32>)>,
}

impl Origin {
    /// That of a worker which `selection` has found.
    pub fn of(worker: &Worker, selection: &Selection) -> Self {
        let command = worker.job.process().command().unwrap_or_default();
        let by_variables = slurm::of_variables(|name| worker.job.environment.get(name));
        let selected = selection.slurm_job.filter(|job| by_variables.is_none_or(|(id, _)| id != job.id));
        Self {
            via: worker.via.map(|(pid, _)| pid.as_raw()),
            command: crate::text::clipped(&crate::text::for_json(command), 16 << 10),
            slurm_job: selected.map(|job| (job.id, job.step)).or(by_variables),
        }
    }
}

/// A process that listens for an attach.
pub struct Worker {
    /// The process.
    pub job: Job,
    /// How it listens.
    pub listener: Listener,
    /// The process that the user named, if this is a descendant of it, and that one's start time.
    pub via: Option<(Pid, u64)>,
}

/// A process that the user means.
pub struct Found {
    /// Who it is.
    pub identity: Identity,
    /// It, if it listens for an attach, or else why not.
    pub worker: Result<Worker, Problem>,
    seen: ProcessRef,
    /// Whether it does not listen, though it has started its GPU runtime.
    has_gpu: bool,
    slot: Option<launch::LaunchSlot>,
}

impl Found {
    fn cause(&self) -> Option<Cause> {
        self.worker.as_ref().err().map(|problem| problem.cause)
    }
}

/// The result of a selection.
#[derive(Default)]
pub struct Selected {
    /// The processes, by rank and pid.
    pub found: Vec<Found>,
    /// What was pointed at and holds no process: a pid that does not exist, a container that is down.
    pub missing: Vec<Problem>,
    /// The processes that use ROCm, or may, and are no workers, each with the reason.
    pub left_out: Vec<(Identity, Problem)>,
    /// What there is to say about the processes that were passed over.
    pub diagnostics: Diagnostics,
    /// Whether a worker has a sibling that may yet become one.
    may_grow: bool,
    /// Those of `missing` that no wait can bring.
    permanent: Vec<Problem>,
}

/// This machine's whole name: Slurm's for it, if we run under Slurm.
pub fn node_name() -> String {
    let name = std::env::var_os(slurm::NODE_NAME).or_else(|| nix::unistd::gethostname().ok());
    crate::text::for_terminal(name.unwrap_or_default())
}

/// The same without its domain.
pub fn host_name() -> String {
    node_name().split('.').next().unwrap_or_default().to_owned()
}

/// Every process that we may look into and that seems to use ROCm.
fn rocm_processes() -> Result<Vec<ProcessRef>, ProcessError> {
    tree::all_that(|process| Ok(Job::is_likely(&Maps::read(process)?)))
}

/// The problem of a look at the machine's processes that failed.
fn cannot_look(error: ProcessError) -> Problem {
    error.into_problem("cannot look for processes")
}

/// The failure of a system call of ours that is behind a problem, if one is.
fn system_error(problem: &Problem) -> Option<&std::io::Error> {
    match problem.source()?.downcast_ref()? {
        ProcessError::System(error) => Some(error),
        _ => None,
    }
}

fn is_out_of_descriptors(problem: &Problem) -> bool {
    system_error(problem).is_some_and(|error| error.raw_os_error() == Some(libc::EMFILE))
}

impl Identity {
    /// The identity of a process, which is `job` if that could be inspected, and in `container` if that is known.
    pub(crate) fn of(
        process: &Process,
        job: Option<&Job>,
        container: Option<Container>,
        selection: &Selection,
    ) -> Self {
        let title = process.title();
        let container = container.or_else(|| Container::of(process));
        Self {
            host: host_name(),
            pid: process.pid().as_raw(),
            inner_pid: process.status().inner_pid,
            container: container.as_ref().map(ToString::to_string),
            container_id: container.and_then(|container| container.id),
            rank: job.and_then(|job| rank::rank_of(job, &title, selection.rank_variable.as_deref())),
            title,
        }
    }
}
