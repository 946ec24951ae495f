//! The processes of a Slurm job on this node.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::rocm_processes;
use crate::process::{Environment, Process};
use crate::rocm::Job;

/// Slurm's name for the node on which a task runs.
pub(super) const NODE_NAME: &str = "SLURMD_NODENAME";

/// A Slurm job, or one step of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlurmJob {
    /// The job's id.
    pub id: u64,
    /// The step's number.
    pub step: Option<u32>,
}

impl SlurmJob {
    /// The processes that may be this job's: those that use ROCm, and those of its cgroup that we may not look into.
    pub(super) fn processes(&self) -> Vec<Arc<Process>> {
        let mut processes: Vec<_> = rocm_processes().map(|maps| maps.process().clone()).collect();
        if !processes.iter().any(|process| self.by_cgroup(process) == Some(true)) {
            // Slurm's own slurmstepd runs in the job's cgroup, as root.
            processes
                .extend(Process::all().filter(|process| {
                    process.status().uids[0] != 0 && self.by_cgroup(process) == Some(true)
                }));
        }
        processes
    }

    /// Whether a process is this job's: by its cgroup where Slurm makes them, or else by its environment.
    pub(super) fn holds(&self, process: &Process, job: Option<&Job>) -> bool {
        // One machine can be several of Slurm's nodes, each with an attacher of its own.
        let nodes = std::env::var_os(NODE_NAME).zip(job.and_then(|job| job.environment.get(NODE_NAME)));
        if nodes.is_some_and(|(ours, theirs)| ours != theirs) {
            return false;
        }
        self.by_cgroup(process).unwrap_or_else(|| {
            let at_start = Environment::at_start(process).unwrap_or_default();
            let number = |names: [&str; 2]| -> Option<u64> {
                let value = |name| job.and_then(|job| job.environment.get(name)).or(at_start.get(name));
                names.into_iter().find_map(value)?.to_str()?.parse().ok()
            };
            number(["SLURM_JOB_ID", "SLURM_JOBID"]) == Some(self.id)
                && self.step.is_none_or(|step| number(["SLURM_STEP_ID", "SLURM_STEPID"]) == Some(step.into()))
        })
    }

    fn by_cgroup(&self, process: &Process) -> Option<bool> {
        // Some controllers go down to the job only.
        process.cgroups().iter().filter_map(|group| self.judge_path(&group.pathname)).max()
    }

    fn judge_path(&self, path: &str) -> Option<bool> {
        let part = |prefix: &str| path.split('/').find_map(|part| part.strip_prefix(prefix));
        let id: u64 = part("job_").filter(|_| path.contains("slurm"))?.parse().ok()?;
        Some(
            id == self.id
                && self.step.is_none_or(|step| part("step_").and_then(|own| own.parse().ok()) == Some(step)),
        )
    }
}

impl FromStr for SlurmJob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains(['_', '+']) {
            return Err(format!(
                "a task of a job array, or a part of a job, has a plain id of its own, which `squeue -h -o \
                 %A -j {text}` shows"
            ));
        }
        let (id, step) = text.split_once('.').map_or((text, None), |(id, step)| (id, Some(step)));
        match (id.parse(), step.map(str::parse).transpose()) {
            (Ok(id), Ok(step)) => Ok(Self { id, step }),
            _ => Err("write a job as 1234, and one step of it as 1234.0".into()),
        }
    }
}

impl fmt::Display for SlurmJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.step.iter().try_for_each(|step| write!(f, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_layouts_are_understood() {
        let judge = |job: &str, path| job.parse::<SlurmJob>().unwrap().judge_path(path);
        for path in [
            "/slurm/uid_1000/job_12/step_3/task_0",
            "/system.slice/slurmstepd.scope/job_12/step_3/user/task_0",
        ] {
            assert_eq!(
                ["12", "12.3", "12.0", "1"].map(|job| judge(job, path)),
                [true, true, false, false].map(Some)
            );
        }
        assert_eq!(judge("12", "/user.slice/job_12"), None);
    }
}
