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

pub use container::{Container, container_names};
pub use hints::open_named;
pub use ranks::Ranks;
pub use slurm::SlurmJob;

use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Maps, Pid, Process};
use crate::rocm::{FirstAttach, Job, Listener};
use crate::session::Worker;
use scope::Scope;

/// The time between two looks at a job that may be starting.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// What the user points at.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Processes: ours, or with a container those inside it.
    pub pids: Vec<Pid>,
    /// A container's name or id.
    pub container: Option<String>,
    /// A Slurm job, on this node.
    pub slurm_job: Option<SlurmJob>,
    /// The only ranks wanted.
    pub ranks: Option<Ranks>,
    /// Whether descendants count.
    pub children: bool,
    /// Whether processes count that an earlier attach reached through these pids, wherever they are now.
    pub orphans: bool,
    /// The copy of the register library to use.
    pub register_library: Option<PathBuf>,
    /// Whether a process that is named is taken in spite of a guess against it.
    pub force: bool,
}

/// Who a process is, to a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its pid here.
    pub pid: Pid,
    /// Its pid in its own namespace.
    pub inner_pid: Pid,
    /// Its container, unless that is ours too.
    pub container: Option<Container>,
    /// Its rank in a parallel job.
    pub rank: Option<u32>,
}

/// A process that the user means.
pub struct Found {
    /// Who it is.
    pub identity: Identity,
    /// It, if it listens for an attach, or else why not.
    pub subject: Result<Worker, Problem>,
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
    /// Finds the processes, waiting up to `wait` for all of them to listen, or until `interrupted`.
    ///
    /// A job that is starting can look ready, or like ROCm 7.2, a moment too early. So after a wait,
    /// and for a job without a helper thread, what is seen must hold over two looks.
    pub fn find(&self, wait: Option<Duration>, interrupted: &dyn Fn() -> bool) -> Selected {
        let start = Instant::now();
        let mut before = None;
        loop {
            let selected = self.look();
            let listeners = selected.found.iter().map(|found| {
                (found.identity.pid, found.subject.as_ref().ok().map(|subject| subject.listener))
            });
            let now: Vec<_> = listeners.collect();
            let mut problems = selected
                .found
                .iter()
                .filter_map(|found| found.subject.as_ref().err())
                .chain(&selected.missing);
            let may_come = problems.any(|problem| {
                problem.cause.is_not_listening()
                    || matches!(problem.cause, Cause::NotFound | Cause::NotRocm | Cause::Unresolved)
            });
            // A job that has been attached to is past its start.
            let is_doubtful = |subject: &Worker| {
                subject.listener == Listener::Threadless && FirstAttach::of(&subject.job).is_none()
            };
            let needs_two =
                wait.is_some() || selected.found.iter().flat_map(|found| &found.subject).any(is_doubtful);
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
        if let Some(ranks) = self.ranks.as_ref().filter(|_| !selected.found.is_empty()) {
            ranks.narrow(&mut selected, self.slurm_job.is_none());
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
    /// The identity of a process, which is `job` if that could be inspected.
    pub fn of(process: &Process, job: Option<&Job>) -> Self {
        Self {
            pid: process.pid(),
            inner_pid: Pid::from_raw(process.status().inner_pid),
            container: Container::of(process),
            rank: job.and_then(Job::rank).map(|(rank, _)| rank),
        }
    }
}
