//! What a check judges: one job from its own view, or without a job this process.

use std::cell::OnceCell;

use super::check::{Finding, blocked_by, skip};
use super::children::Ran;
use super::patient::Patient;
use super::place::Place;
use super::rocm::Rocm;
use super::{Options, RocmSummary};
use crate::problem::Problem;
use crate::process::Pid;
use crate::rocm::Job;
use crate::text::unicode;

/// All that a check may look at.
pub(super) struct Site<'a> {
    pub options: &'a Options,
    /// This process, whose view the children have.
    pub us: &'a Place,
    /// The job, if we may see as it does, and otherwise this process.
    pub place: &'a Place,
    /// What the user pointed at.
    pub patient: Option<&'a Patient>,
    /// Every process that the user pointed at.
    pub judged: &'a [Pid],
    /// The children that have run, for any site.
    pub ran: &'a Ran,
    /// Whether the job could take a call now, once that has been asked.
    pub readiness: OnceCell<Result<(), Problem>>,
    rocm: OnceCell<Option<Rocm<'a>>>,
}

impl<'a> Site<'a> {
    pub fn new(
        options: &'a Options,
        us: &'a Place,
        patient: Option<&'a Patient>,
        judged: &'a [Pid],
        ran: &'a Ran,
    ) -> Self {
        let place = patient.and_then(|patient| patient.place.as_ref()).unwrap_or(us);
        Self { options, us, place, patient, judged, ran, readiness: OnceCell::new(), rocm: OnceCell::new() }
    }

    /// The job, if one was named and uses ROCm.
    pub fn job(&self) -> Option<&'a Job> {
        self.patient?.job.as_ref().ok()
    }

    /// Whether `--only` names a check of `group`.
    pub fn asks_for(&self, group: &str) -> bool {
        self.options.checks.iter().any(|chosen| chosen.named && chosen.check.group() == group)
    }

    /// Whether the check `id` is among those that run.
    pub fn runs(&self, id: &str) -> bool {
        self.options.checks.iter().any(|chosen| !chosen.left_out && chosen.check.id == id)
    }

    /// The install to judge.
    pub fn rocm(&self) -> Result<&Rocm<'a>, Box<Finding>> {
        self.rocm.get_or_init(|| Rocm::find(self)).as_ref().ok_or_else(|| blocked_by("install.root").into())
    }

    /// The install to judge, if its code may be run here.
    pub fn runnable_rocm(&self) -> Result<&Rocm<'a>, Box<Finding>> {
        let rocm = self.rocm()?;
        let foreign = || skip("the job's ROCm is not this login's, so none of it is run").into();
        if rocm.may_run { Ok(rocm) } else { Err(foreign()) }
    }

    /// The install, if a check has looked for it and found it.
    pub fn rocm_summary(&self) -> Option<RocmSummary> {
        let Rocm { install, found_by, .. } = self.rocm.get()?.as_ref()?;
        Some(RocmSummary { root: unicode(&install.root), kind: install.kind, found_by })
    }
}
