//! Asks Slurm where a job runs.

use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;

use attach_lib::discover::{SlurmJob, host_name};
use attach_lib::problem::{Cause, Problem};
use attach_lib::process::child;
use attach_lib::text::clipped;

use crate::args::CommonArgs;
use crate::console;

const SLURM_TIMEOUT: Duration = Duration::from_secs(30);

/// The nodes of a job or a step.
pub struct Nodes {
    /// The job.
    pub job: SlurmJob,
    /// The nodes as Slurm abbreviates them, as in `gpu[01-16]`.
    pub list: String,
    /// Each one's name.
    pub names: Vec<String>,
}

/// The nodes to run on through `srun`, or nothing if the command is for this machine.
pub fn nodes_to_reach(args: &CommonArgs) -> Result<Option<Nodes>, Problem> {
    let Some(job) = args.slurm_job.filter(|_| !args.this_node && !args.names_processes()) else {
        return Ok(None);
    };
    // Started by srun or mpirun on many nodes at once, none of us should ask the controller.
    let is_task =
        std::env::var_os("SLURMD_NODENAME").is_some() && std::env::var_os("SLURM_STEP_ID").is_some();
    if !args.all_nodes && is_task && std::env::var("SLURM_JOB_ID").is_ok_and(|id| id == job.id.to_string()) {
        return Ok(None);
    }
    let (selector, id) = (if job.step.is_some() { "--steps" } else { "--jobs" }, job.to_string());
    let Some(list) = ask("squeue", &["--noheader", "--format=%N", &format!("{selector}={id}")], job)? else {
        let problem =
            Problem::new(Cause::NotFound, "squeue is not installed, so the job's nodes cannot be reached");
        return if args.all_nodes { Err(problem.fix("run this on a login node.")) } else { Ok(None) };
    };
    let list = list.split_whitespace().collect::<Vec<_>>().join(",");
    if list.is_empty() {
        return Err(Problem::new(Cause::NotFound, format!("Slurm job {job} is not running"))
            .fix("`squeue --me --steps` shows what is."));
    }
    let mut names: Vec<_> = ask("scontrol", &["show", "hostnames", &list], job)?
        .unwrap_or_default()
        .split_whitespace()
        .map(String::from)
        .collect();
    names.sort();
    names.dedup();
    if args.all_nodes || !names.iter().any(|name| short(name) == host_name()) {
        return Ok(Some(Nodes { job, list, names }));
    }
    if names.len() > 1 {
        console::note(&format!(
            "this is one of the job's {} nodes, and only it is taken; --all-nodes takes all",
            names.len()
        ));
    }
    Ok(None)
}

/// A node's name without its domain, as it reports itself.
pub fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// What one of Slurm's commands prints, or nothing if it is not installed.
fn ask(program: &str, arguments: &[&str], job: SlurmJob) -> Result<Option<String>, Problem> {
    let mut command = Command::new(program);
    // These filter what squeue shows.
    std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_"))
        .for_each(|(name, _)| _ = command.env_remove(name));
    let unknown = |why: &str| {
        Problem::new(Cause::NotFound, format!("Slurm job {job} cannot be found"))
            .detail(format!("{program} says: {}", clipped(why.trim(), 200)))
    };
    match child::run(command.args(arguments), SLURM_TIMEOUT) {
        Ok(answer) if answer.succeeded() => Ok(Some(answer.stdout)),
        Ok(answer) => Err(unknown(answer.stderr.lines().next().unwrap_or("nothing, in time")).fix(
            "`squeue --me` shows your jobs; on one of the job's nodes, --this-node works without asking \
             Slurm.",
        )),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unknown(&error.to_string())),
    }
}
