//! The findings of all checks, for all jobs.

use serde::Serialize;

use super::check::Check;
use super::finding::{CheckStatus, Finding};
use super::rocm::RocmSummary;
use crate::text::for_terminal;

/// All that the doctor found.
#[derive(Debug, Serialize)]
pub struct DoctorReport {
    /// The processes that were checked.
    pub pids: Vec<i32>,
    pub(super) rocm: Option<RocmSummary>,
    /// One entry a check.
    pub checks: Vec<CheckReport>,
}

/// A check and what it found.
#[derive(Debug, Serialize)]
pub struct CheckReport {
    /// The check.
    #[serde(flatten)]
    pub check: Check,
    pub(super) group: &'static str,
    /// The finding; with several jobs, the worst.
    #[serde(flatten)]
    pub finding: Finding,
    pub(super) processes: Vec<ProcessFinding>,
}

#[derive(Debug, Serialize)]
pub(super) struct ProcessFinding {
    pub pid: Option<i32>,
    #[serde(flatten)]
    pub finding: Finding,
}

impl DoctorReport {
    /// How many checks ended with `status`.
    pub fn count(&self, status: CheckStatus) -> usize {
        self.checks.iter().filter(|entry| entry.finding.status == status).count()
    }

    /// A line on the install that was checked; with several jobs, the first one's.
    pub fn rocm(&self) -> Option<String> {
        let RocmSummary { root, kind, found_by } = self.rocm.as_ref()?;
        Some(format!("{} ({kind}), found by {found_by}", for_terminal(root)))
    }
}

impl CheckReport {
    /// With several jobs, the finding for each, and its pid if it exists.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = (Option<i32>, &Finding)> {
        self.processes.iter().map(|each| (each.pid, &each.finding))
    }

    /// The worst finding, then one of each other kind of warning or failure among the jobs.
    pub fn distinct(&self) -> Vec<&Finding> {
        let mut findings = vec![&self.finding];
        for (_, other) in self.processes() {
            if other.status > CheckStatus::Pass && !findings.iter().any(|known| known.is_same_kind(other)) {
                findings.push(other);
            }
        }
        findings
    }

    /// Every finding, for a caller that words some itself.
    pub fn findings_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.processes.iter_mut().map(|each| &mut each.finding).chain([&mut self.finding])
    }
}
