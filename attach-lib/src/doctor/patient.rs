//! A process that the user pointed at, looked at as an attach would look at it.

use std::path::PathBuf;

use super::Options;
use super::place::Place;
use crate::discover::{Found, Identity, Selection};
use crate::problem::{Cause, Problem};
use crate::process::{Environment, Maps, Pid, Process, View};
use crate::rocm::{Job, Listener};

/// One process, or one thing that was pointed at and holds none.
pub(super) struct Patient {
    pub identity: Option<Identity>,
    /// Its address space, if it may be looked into.
    pub maps: Option<Maps>,
    /// It as a ROCm process, or why it is none.
    pub job: Result<Job, Problem>,
    /// How it listens, or why an attach would not get that far.
    pub listener: Result<Listener, Problem>,
    /// Its outlook, if we may have it.
    pub place: Option<Place>,
    /// What an attach would say of the processes that it passes over.
    pub passed_over: Vec<Problem>,
    register: Option<PathBuf>,
}

impl Patient {
    /// What a selection stands for. It is never nothing.
    pub fn all(selection: &Selection, options: &Options) -> Vec<Self> {
        let selected = selection.find(None, &|| false);
        let found = selected.found.into_iter().map(|found| Self::of(found, selection, options));
        let mut all: Vec<_> = found.chain(selected.missing.into_iter().map(Self::missing)).collect();
        match all.first_mut() {
            Some(first) => first.passed_over = selected.diagnostics.warnings,
            None => all.push(Self::missing(Problem::new(Cause::NotFound, "no process was selected"))),
        }
        all
    }

    fn missing(problem: Problem) -> Self {
        Self {
            identity: None,
            maps: None,
            job: Err(problem.clone()),
            listener: Err(problem),
            place: None,
            passed_over: Vec::new(),
            register: None,
        }
    }

    fn of(found: Found, selection: &Selection, options: &Options) -> Self {
        let register = selection.register_library.clone();
        let (process, job, listener) = match found.subject {
            Ok(subject) => (Some(subject.job.process().clone()), Ok(subject.job), Ok(subject.listener)),
            // A job that does not listen can still be examined.
            Err(problem) => {
                let process = Process::open(found.identity.pid).ok();
                let maps = process.as_ref().and_then(|process| Maps::read(process).ok());
                let job = maps.and_then(|maps| Job::inspect(maps, register.as_deref()).ok());
                (process, job.ok_or_else(|| problem.clone()), Err(problem))
            }
        };
        let place = process.as_deref().and_then(|process| {
            let environment = match &job {
                Ok(job) => job.environment.clone(),
                Err(_) => Environment::at_start(process).ok()?,
            };
            Some(Place {
                view: View::of(process).ok()?,
                variables: environment,
                status: process.status().clone(),
                is_ours: false,
                machine: options.machine.clone(),
            })
        });
        let maps = process.and_then(|process| Maps::read(&process).ok());
        Self { identity: Some(found.identity), maps, job, listener, place, passed_over: Vec::new(), register }
    }

    pub fn pid(&self) -> Option<Pid> {
        self.identity.as_ref().map(|identity| identity.pid)
    }

    /// A fresh look at the job, for those of an attach's steps that keep it.
    pub fn inspect_again(&self) -> Result<Job, Problem> {
        let process = self.job.as_ref().map_err(Clone::clone)?.process();
        Job::inspect(Maps::read(process).map_err(|error| process.explain(error))?, self.register.as_deref())
    }
}
