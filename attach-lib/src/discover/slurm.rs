//! The processes of a Slurm job on this node.

use std::ffi::OsStr;
use std::fmt;
use std::io::ErrorKind;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use super::tree;
use crate::problem::{Cause, Problem};
use crate::process::{Environment, Maps, Process, ProcessError, ProcessRef, child, unless_gone};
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
    #[doc(hidden)]
    pub fn nodes(&self) -> Result<Option<Vec<String>>, Problem> {
        let squeue =
            |selector: String, format| self.ask("squeue", &["--noheader", &selector, "--format", format]);
        let Some(jobs) = squeue(format!("--jobs={}", self.id), "%A %i %N")? else { return Ok(None) };
        // The id of an array, or of a heterogeneous job, also selects all of its other parts.
        let (mut list, mut others) = (String::new(), Vec::new());
        for line in jobs.lines() {
            let [id, name, nodes] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            if id.parse() != Ok(self.id) {
                others.push(id);
            } else if let Some(step) = self.step {
                let job = if name.contains('_') { name } else { id };
                let steps = squeue(format!("--steps={job}.{step}"), "%N")?.unwrap_or_default();
                list = steps.split_whitespace().collect::<Vec<_>>().join(",");
            } else {
                list = nodes.into();
            }
        }
        if list.is_empty() {
            let problem = Problem::new(Cause::NotFound, format!("Slurm job {self} is not running"));
            others.truncate(8);
            return Err(if others.is_empty() {
                problem.fix("`squeue --me --steps` shows what is.")
            } else {
                problem
                    .fix(format!("each task of an array has an id of its own; name {}.", others.join(" or ")))
            });
        }
        let Some(names) =
            self.ask("scontrol", &["show", "hostnames", &list])?.filter(|names| !names.trim().is_empty())
        else {
            return Err(Problem::new(
                Cause::System,
                format!("the nodes of Slurm job {self} cannot be listed"),
            )
            .detail("scontrol is not installed, or has named none.")
            .fix("add the directory of scontrol to PATH."));
        };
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
    pub(super) fn processes(&self) -> Result<Vec<ProcessRef>, ProcessError> {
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
        let own = of_variables(|name| job.and_then(|job| job.environment.get(name)).or(at_start.get(name)));
        Ok(own.is_some_and(|own| self.includes(own)))
    }

    /// Whether it means a process of this job and step.
    pub(crate) fn includes(&self, (id, step): (u64, Option<u32>)) -> bool {
        id == self.id && self.step.is_none_or(|own| step == Some(own))
    }

    fn by_cgroup(&self, process: &Process) -> Result<Option<bool>, ProcessError> {
        let mut holds = None;
        for group in process.cgroups()? {
            let Some((job, step)) = job_and_step(&group.pathname) else { continue };
            let id = match job.strip_prefix("job_") {
                Some(id) => id.parse().ok(),
                None => process.find_ancestor(|ancestor| id_by_step_daemon(ancestor, job))?,
            };
            // Some controllers go down to the job only.
            holds = holds.max(id.map(|id| self.includes((id, step))));
        }
        Ok(holds)
    }
}

/// The job and the step that a process's variables name.
pub(super) fn of_variables<'a>(variable: impl Fn(&str) -> Option<&'a OsStr>) -> Option<(u64, Option<u32>)> {
    let text = |names: [&str; 2]| names.into_iter().find_map(&variable)?.to_str();
    let step = text(["SLURM_STEP_ID", "SLURM_STEPID"]).and_then(|step| step.parse().ok());
    Some((text(["SLURM_JOB_ID", "SLURM_JOBID"])?.parse().ok()?, step))
}

/// The name of the job's directory in the path of one of Slurm's cgroups, and the step's number.
///
/// That name is `job_ID`, or since Slurm 26.05 the job's SLUID, as in `sEKNKTV3WPV500`.
fn job_and_step(path: &str) -> Option<(&str, Option<u32>)> {
    let below = || path.split('/').skip_while(|part| !part.contains("slurm")).skip(1);
    let by_sluid = || below().zip(below().skip(1)).find(|(_, next)| next.starts_with("step_"));
    let job = below().find(|part| part.starts_with("job_")).or_else(|| Some(by_sluid()?.0))?;
    Some((job, below().find_map(|part| part.strip_prefix("step_")?.parse().ok())))
}

/// The id of the job whose cgroup is called `job`, if this process is Slurm's daemon for one of its steps.
fn id_by_step_daemon(process: &Process, job: &str) -> Result<Option<u64>, ProcessError> {
    // As in `slurmstepd: [1234.batch]`.
    let title = process.title();
    let id = title.strip_prefix("slurmstepd: [").and_then(|rest| rest.split('.').next()?.parse().ok());
    if id.is_none() || process.status().uids[0] != 0 {
        return Ok(None);
    }
    let is_its =
        |group: &procfs::ProcessCGroup| job_and_step(&group.pathname).is_some_and(|(its, _)| its == job);
    Ok(if process.cgroups()?.iter().any(is_its) { id } else { None })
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
    fn every_cgroup_layout_is_understood() {
        for (path, expected) in [
            ("/slurm/uid_1000/job_12/step_3/task_0", Some(("job_12", Some(3)))),
            ("/slurm_n1/uid_1000/job_12", Some(("job_12", None))),
            ("/system.slice/slurmstepd.scope/job_12/step_3/user/task_0", Some(("job_12", Some(3)))),
            ("/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_3/user", Some(("sEKNKTV3WPV500", Some(3)))),
            ("/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_batch", Some(("sEKNKTV3WPV500", None))),
            ("/system.slice/slurmstepd.scope/system", None),
            ("/user.slice/job_12", None),
        ] {
            assert_eq!(job_and_step(path), expected, "{path}");
        }
    }
}
