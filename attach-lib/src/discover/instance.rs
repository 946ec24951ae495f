//! Apptainer's instances. What `apptainer exec` starts in one shares its pid namespace, and is no descendant.

use std::path::PathBuf;

use super::tree;
use crate::process::{Pid, Process, ProcessError, ProcessRef, unless_gone};

/// A running instance.
pub(super) struct Instance {
    pub name: String,
    /// Its first process, whose pid `apptainer instance list` shows.
    pub first: ProcessRef,
}

impl Instance {
    /// The instances of all users.
    pub fn all() -> Result<Vec<Self>, ProcessError> {
        let mut all = Vec::new();
        for first in tree::all_that(|process| Ok(process.status().inner_pid == 1))? {
            all.extend(Self::begun_by(&first)?);
        }
        Ok(all)
    }

    fn begun_by(first: &ProcessRef) -> Result<Option<Self>, ProcessError> {
        if first.inner_pid != 1 {
            return Ok(None);
        }
        match Process::open(Pid::from_raw(first.parent)).and_then(|parent| parent.monitored_instance()) {
            Ok(name) => Ok(name.map(|name| Self { name, first: *first })),
            Err(ProcessError::Gone | ProcessError::Denied) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Its processes. Where its namespace may not be looked at, the descendants of the first.
    pub fn members(&self) -> Result<Vec<ProcessRef>, ProcessError> {
        match unless_gone(namespace_of(&self.first)) {
            Ok(Some(namespace)) => tree::all_that(|process| Ok(process.link("ns/pid")? == namespace)),
            Ok(None) => Ok(Vec::new()),
            Err(ProcessError::Denied) => tree::with_descendants(self.first),
            Err(error) => Err(error),
        }
    }
}

fn namespace_of(process: &ProcessRef) -> Result<PathBuf, ProcessError> {
    process.open()?.link("ns/pid")
}

/// The processes of the instance whose first process this is, if it is one.
pub(super) fn members_by_first(first: &ProcessRef) -> Result<Vec<ProcessRef>, ProcessError> {
    Instance::begun_by(first)?.map_or(Ok(Vec::new()), |instance| instance.members())
}
