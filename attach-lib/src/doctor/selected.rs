//! A selected process, inspected as an attach inspects it.

use std::path::PathBuf;

use super::options::DoctorOptions;
use super::viewpoint::Viewpoint;
use crate::discover::{Found, Identity, Selection};
use crate::problem::{Cause, Problem};
use crate::process::{Environment, Maps, Pid, Process, View};
use crate::rocm::{Job, Listener};

/// One process, or a pid or container that selects none.
pub(super) struct SelectedProcess {
    pub identity: Option<Identity>,
    /// Its address space, if it may be looked into.
    pub maps: Option<Maps>,
    /// It as a ROCm process, or why it is none.
    pub job: Result<Job, Problem>,
    /// How it listens, or why an attach would not get that far.
    pub listener: Result<Listener, Problem>,
    /// Its files, user and variables, if we may read them.
    pub viewpoint: Option<Viewpoint>,
    /// What an attach would say of the processes that it passes over.
    pub passed_over: Vec<Problem>,
    register: Option<PathBuf>,
}

impl SelectedProcess {
    /// The processes that the options select. Any selection gives at least one entry.
    pub fn all(options: &DoctorOptions) -> Vec<Self> {
        let Some(selection) = &options.selection else { return Vec::new() };
        let selected = selection.find(&|| false);
        let found = selected.found.into_iter().map(|found| Self::of(found, selection, options));
        let mut all: Vec<_> = found.chain(selected.missing.into_iter().map(Self::missing)).collect();
        match all.first_mut() {
            Some(first) => first.passed_over = selected.diagnostics.warnings,
            None => all.push(Self::missing(Problem::new(Cause::NotFound, "no process was selected"))),
        }
        all
    }

    fn missing(problem: Problem) -> Self {
        let (job, listener, passed_over) = (Err(problem.clone()), Err(problem), Vec::new());
        Self { identity: None, maps: None, job, listener, viewpoint: None, passed_over, register: None }
    }

    fn of(found: Found, selection: &Selection, options: &DoctorOptions) -> Self {
        let register = selection.register_library.clone();
        let (process, job, listener) = match found.worker {
            Ok(worker) => (Some(worker.job.process().clone()), Ok(worker.job), Ok(worker.listener)),
            // A job that does not listen can still be examined.
            Err(problem) => {
                let process = Process::open(Pid::from_raw(found.identity.pid)).ok();
                let maps = process.as_ref().and_then(|process| Maps::read(process).ok());
                let job = maps.and_then(|maps| Job::inspect(maps, register.as_deref()).ok());
                (process, job.ok_or_else(|| problem.clone()), Err(problem))
            }
        };
        let viewpoint = process.as_deref().and_then(|process| {
            let variables = match &job {
                Ok(job) => job.environment.clone(),
                Err(_) => Environment::at_start(process).ok()?,
            };
            let (view, status) = (View::of(process).ok()?, process.status().clone());
            Some(Viewpoint { view, variables, status, is_ours: false, machine: options.machine.clone() })
        });
        let maps = process.and_then(|process| Maps::read(&process).ok());
        let identity = Some(found.identity);
        Self { identity, maps, job, listener, viewpoint, passed_over: Vec::new(), register }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.identity.as_ref().map(|identity| Pid::from_raw(identity.pid))
    }

    /// A fresh look at the job, for those of an attach's steps that keep it.
    pub fn inspect_again(&self) -> Result<Job, Problem> {
        let process = self.job.as_ref().map_err(Clone::clone)?.process();
        Job::inspect(Maps::read(process).map_err(|error| process.explain(error))?, self.register.as_deref())
    }
}
