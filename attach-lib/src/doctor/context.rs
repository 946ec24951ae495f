//! What a check may look at: one job, or without a job this process.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::finding::{Finding, blocked_by, skip};
use super::options::DoctorOptions;
use super::rocm::{Rocm, RocmSummary};
use super::selected::SelectedProcess;
use super::viewpoint::Viewpoint;
use crate::problem::{Control, Fix, Problem, fix};
use crate::process::{Pid, child::Finished};
use crate::rocm::Job;

/// What is the same for every job of a run.
pub(super) struct Shared<'a> {
    pub options: &'a DoctorOptions,
    pub us: &'a Viewpoint,
    /// Every selected process.
    pub pids: Vec<Pid>,
    /// The ids of the checks that run.
    pub running: Vec<&'static str>,
    /// Whether the caller asked for a check of the `python` group by name.
    pub python_is_named: bool,
    /// What each command did, so that eight workers on one install cost one run.
    pub children: RefCell<HashMap<String, Rc<Finished>>>,
}

/// All that a check may look at.
pub(super) struct Context<'a> {
    pub options: &'a DoctorOptions,
    /// This process, whose view the children have.
    pub us: &'a Viewpoint,
    /// The job, if we may see as it does, and otherwise this process.
    pub viewpoint: &'a Viewpoint,
    pub selected: Option<&'a SelectedProcess>,
    pub shared: &'a Shared<'a>,
    /// Whether the job could take a call now, once that has been asked.
    pub readiness: OnceCell<Result<(), Problem>>,
    rocm: OnceCell<Option<Rocm<'a>>>,
}

impl<'a> Context<'a> {
    pub fn new(shared: &'a Shared<'a>, selected: Option<&'a SelectedProcess>) -> Self {
        let Shared { options, us, .. } = *shared;
        let viewpoint = selected.and_then(|selected| selected.viewpoint.as_ref()).unwrap_or(us);
        Self { options, us, viewpoint, selected, shared, readiness: OnceCell::new(), rocm: OnceCell::new() }
    }

    /// The job, if one was named and uses ROCm.
    pub fn job(&self) -> Option<&'a Job> {
        self.selected?.job.as_ref().ok()
    }

    /// The selected process. Without one, the check is skipped.
    pub fn require_selected(&self) -> Result<&'a SelectedProcess, Box<Finding>> {
        let none = fix!["no job is named by ", Control::Pid, " or ", Control::Container];
        self.selected.ok_or_else(|| skip(self.worded(none.or("no job is named"))).into())
    }

    /// A sentence in the caller's words. Its last alternative must need no control.
    pub fn worded(&self, sentence: Fix) -> String {
        sentence.worded(self.options.spelling).unwrap_or_default()
    }

    /// The install to check.
    pub fn rocm(&self) -> Result<&Rocm<'a>, Box<Finding>> {
        let found = self.rocm.get_or_init(|| Rocm::find(self.options, self.us, self.selected));
        found.as_ref().ok_or_else(|| blocked_by("install.root").into())
    }

    /// The install to check, if its code may be run here.
    pub fn runnable_rocm(&self) -> Result<&Rocm<'a>, Box<Finding>> {
        let rocm = self.rocm()?;
        let foreign = || skip("the job's ROCm is not this login's, so none of it is run").into();
        if rocm.may_run { Ok(rocm) } else { Err(foreign()) }
    }

    /// The install, if a check has looked for it and found it.
    pub fn rocm_summary(&self) -> Option<RocmSummary> {
        let Rocm { install, found_by, .. } = self.rocm.get()?.as_ref()?;
        Some(RocmSummary { root: crate::text::for_json(&install.root), kind: install.kind, found_by })
    }
}
