//! From what the user points at (pids, a container, a Slurm job) to the GPU processes meant.

mod container;
mod hints;
mod ranks;
mod scope;
mod slurm;
mod tree;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use container::Container;
pub use container::container_names;
pub use hints::{open_named, pid_of};
pub use ranks::Ranks;
pub use slurm::SlurmJob;

use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Maps, Pid, Process};
use crate::rocm::{FirstAttach, Job, Listener};
use scope::Scope;

/// The time between two looks at a job that may be starting.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// Which processes are meant. Start from the default, and set what is known.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Processes: ours, or with a container those inside it.
    pub pids: Vec<i32>,
    /// A container's name or id.
    pub container: Option<String>,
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
    /// Whether processes count that an earlier attach reached through these pids, wherever they are now.
    pub(crate) orphans: bool,
    /// Whether a process that is named is taken in spite of a guess against it.
    pub(crate) force: bool,
}

/// Who a process is, to a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

/// A process that listens for an attach.
pub struct Worker {
    /// The process.
    pub job: Job,
    /// How it listens.
    pub listener: Listener,
    /// The host or container whose name its results carry.
    pub place: String,
    /// The process that the user named, if this is a descendant of it, and that one's start time.
    pub via: Option<(Pid, u64)>,
}

/// A process that the user means.
pub struct Found {
    /// Who it is.
    pub identity: Identity,
    /// It, if it listens for an attach, or else why not.
    pub worker: Result<Worker, Problem>,
}

/// The result of a selection.
#[derive(Default)]
pub struct Selected {
    /// The processes, by rank and pid.
    pub found: Vec<Found>,
    /// What was pointed at and holds no process: a pid that does not exist, a container that is down.
    pub missing: Vec<Problem>,
    /// What there is to say about the processes that were passed over.
    pub diagnostics: Diagnostics,
}

/// This machine's name, without its domain: Slurm's for it, if we run under Slurm.
pub fn host_name() -> String {
    let name =
        std::env::var_os(slurm::NODE_NAME).or_else(|| nix::unistd::gethostname().ok()).unwrap_or_default();
    crate::text::shown(name).split('.').next().unwrap_or_default().to_owned()
}

impl Selection {
    /// Finds the processes, waiting for all of them to listen, or until `interrupted`.
    ///
    /// A job that is starting can look ready, or like ROCm 7.2, a moment too early. So after a wait,
    /// and for a job without a helper thread, what is seen must hold over two looks.
    pub(crate) fn find(&self, interrupted: &dyn Fn() -> bool) -> Selected {
        let (start, wait) = (Instant::now(), self.wait);
        let mut before = None;
        loop {
            let selected = self.look();
            let listeners = selected
                .found
                .iter()
                .map(|found| (found.identity.pid, found.worker.as_ref().ok().map(|worker| worker.listener)));
            let now: Vec<_> = listeners.collect();
            let mut problems = selected
                .found
                .iter()
                .filter_map(|found| found.worker.as_ref().err())
                .chain(&selected.missing);
            let may_come = problems.any(|problem| {
                problem.cause.is_not_listening()
                    || matches!(problem.cause, Cause::NotFound | Cause::NotRocm | Cause::Unresolved)
            });
            // A job that has been attached to is past its start.
            let is_doubtful = |worker: &Worker| {
                worker.listener == Listener::Threadless && FirstAttach::of(&worker.job).is_none()
            };
            let needs_two =
                wait.is_some() || selected.found.iter().flat_map(|found| &found.worker).any(is_doubtful);
            let holds = !needs_two || before.as_ref() == Some(&now);
            let left = wait.unwrap_or_default().saturating_sub(start.elapsed());
            let overdue = start.elapsed() > wait.unwrap_or_default().saturating_add(10 * BETWEEN_LOOKS);
            if (holds && (!may_come || left.is_zero())) || overdue || interrupted() {
                return selected;
            }
            before = Some(now);
            drop(selected);
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }

    fn look(&self) -> Selected {
        let mut selected = Selected { diagnostics: Diagnostics::new(self.force), ..Selected::default() };
        let mut seen = HashSet::new();
        for scope in Scope::all_of(self) {
            match scope.and_then(|scope| scope.sift(self, &mut selected.diagnostics)) {
                Ok(found) => {
                    selected.found.extend(found.into_iter().filter(|found| seen.insert(found.identity.pid)))
                }
                Err(problem) => selected.missing.push(problem),
            }
        }
        if let Some(ranks) = &self.ranks
            && !selected.found.is_empty()
        {
            // A process that could not be looked into has no rank, and its problem is the reason.
            selected.found.retain(|found| {
                found.identity.rank.map_or(found.worker.is_err(), |rank| ranks.contains(rank))
            });
            // The other ranks of a Slurm job are on other nodes.
            if self.slurm_job.is_none() || selected.found.is_empty() {
                selected
                    .missing
                    .extend(ranks.missing(selected.found.iter().filter_map(|found| found.identity.rank)));
            }
        }
        selected.found.sort_by_key(|found| (found.identity.rank, found.identity.pid));
        selected
    }
}

/// Every process that we may look into and that seems to use ROCm.
pub fn rocm_processes() -> impl Iterator<Item = Maps> {
    Process::all().filter_map(|process| Maps::read(&process).ok()).filter(Job::is_likely)
}

impl Identity {
    /// The identity of a process, which is `job` if that could be inspected, and in `container` if that is known.
    pub(crate) fn of(process: &Process, job: Option<&Job>, container: Option<Container>) -> Self {
        let container = container.or_else(|| Container::of(process));
        Self {
            host: host_name(),
            pid: process.pid().as_raw(),
            inner_pid: process.status().inner_pid,
            container: container.as_ref().map(ToString::to_string),
            container_id: container.map(|container| container.id),
            rank: job.and_then(Job::rank).map(|(rank, _)| rank),
        }
    }
}
