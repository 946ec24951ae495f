//! The processes of a Slurm job on this node.

use std::fmt;
use std::io::ErrorKind;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use super::tree;
use crate::problem::{Cause, Problem};
use crate::process::{Environment, Maps, Process, ProcessError, Sighting, child, unless_gone};
use crate::rocm::Job;
use crate::text::clipped;

/// Slurm's name for the node on which a task runs.
pub(super) const NODE_NAME: &str = "SLURMD_NODENAME";
const SLURM_TIMEOUT: Duration = Duration::from_secs(30);

/// A Slurm job, or one step of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlurmJob {
    /// The job's id.
    pub id: u64,
    /// The step's number.
    pub step: Option<u32>,
}

impl SlurmJob {
    /// Asks Slurm for the names of the nodes that it runs on. Gives nothing where Slurm is not installed.
    pub fn nodes(&self) -> Result<Option<Vec<String>>, Problem> {
        let selector = format!("{}={self}", if self.step.is_some() { "--steps" } else { "--jobs" });
        let Some(list) = self.ask("squeue", &["--noheader", "--format=%N", &selector])? else {
            return Ok(None);
        };
        let list = list.split_whitespace().collect::<Vec<_>>().join(",");
        if list.is_empty() {
            return Err(Problem::new(Cause::NotFound, format!("Slurm job {self} is not running"))
                .fix("`squeue --me --steps` shows what is."));
        }
        let names = self.ask("scontrol", &["show", "hostnames", &list])?.unwrap_or_default();
        let mut names: Vec<_> = names.split_whitespace().map(String::from).collect();
        names.sort();
        names.dedup();
        Ok(Some(names))
    }

    /// What one of Slurm's commands prints, or nothing if it is not installed.
    fn ask(&self, program: &str, arguments: &[&str]) -> Result<Option<String>, Problem> {
        let mut command = Command::new(program);
        // These filter what squeue shows.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_"))
        {
            command.env_remove(name);
        }
        let unknown = |why: &str| {
            Problem::new(Cause::NotFound, format!("Slurm job {self} cannot be found"))
                .detail(format!("{program} says: {}", clipped(why.trim(), 200)))
        };
        match child::run(command.args(arguments), SLURM_TIMEOUT) {
            Ok(answer) if answer.succeeded() => Ok(Some(answer.stdout)),
            Ok(answer) => Err(unknown(answer.stderr.lines().next().unwrap_or("nothing, in time"))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unknown(&error.to_string()).caused_by(error)),
        }
    }

    /// The processes that may be this job's: those that use ROCm, and those of its cgroup that we may not look into.
    pub(super) fn processes(&self) -> Result<Vec<Sighting>, ProcessError> {
        let mut has_own = false;
        let mut processes = tree::all_that(|process| {
            let uses_rocm = Job::is_likely(&Maps::read(process)?);
            has_own |= uses_rocm && self.by_cgroup(process)? == Some(true);
            Ok(uses_rocm)
        })?;
        if !has_own {
            // Slurm's own slurmstepd runs in the job's cgroup, as root.
            processes.extend(tree::all_that(|process| {
                Ok(process.status().uids[0] != 0 && self.by_cgroup(process)? == Some(true))
            })?);
        }
        Ok(processes)
    }

    /// Whether a process is this job's: by its cgroup where Slurm makes them, or else by its environment.
    pub(super) fn holds(&self, process: &Process, job: Option<&Job>) -> Result<bool, ProcessError> {
        // One machine can be several of Slurm's nodes, each with an attacher of its own.
        let nodes = std::env::var_os(NODE_NAME).zip(job.and_then(|job| job.environment.get(NODE_NAME)));
        if nodes.is_some_and(|(ours, theirs)| ours != theirs) {
            return Ok(false);
        }
        if let Some(Some(holds)) = unless_gone(self.by_cgroup(process))? {
            return Ok(holds);
        }
        let at_start = match Environment::at_start(process) {
            Err(error @ ProcessError::System(_)) => return Err(error),
            environment => environment.unwrap_or_default(),
        };
        let number = |names: [&str; 2]| -> Option<u64> {
            let value = |name| job.and_then(|job| job.environment.get(name)).or(at_start.get(name));
            names.into_iter().find_map(value)?.to_str()?.parse().ok()
        };
        Ok(number(["SLURM_JOB_ID", "SLURM_JOBID"]) == Some(self.id)
            && self.step.is_none_or(|step| number(["SLURM_STEP_ID", "SLURM_STEPID"]) == Some(step.into())))
    }

    fn by_cgroup(&self, process: &Process) -> Result<Option<bool>, ProcessError> {
        // Some controllers go down to the job only.
        Ok(process.cgroups()?.iter().filter_map(|group| self.owns_cgroup(&group.pathname)).max())
    }

    fn owns_cgroup(&self, path: &str) -> Option<bool> {
        let part = |prefix: &str| path.split('/').find_map(|part| part.strip_prefix(prefix));
        if !path.contains("slurm") {
            return None;
        }
        let id: u64 = part("job_")?.parse().ok()?;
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
        match self.step {
            Some(step) => write!(f, "{}.{step}", self.id),
            None => write!(f, "{}", self.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_layouts_are_understood() {
        let owns = |job: &str, path| job.parse::<SlurmJob>().unwrap().owns_cgroup(path);
        for path in [
            "/slurm/uid_1000/job_12/step_3/task_0",
            "/system.slice/slurmstepd.scope/job_12/step_3/user/task_0",
        ] {
            assert_eq!(
                ["12", "12.3", "12.0", "1"].map(|job| owns(job, path)),
                [true, true, false, false].map(Some)
            );
        }
        assert_eq!(owns("12", "/user.slice/job_12"), None);
    }
}
