//! Asks Slurm where a job runs.

use attach_lib::internal::node_name;
use attach_lib::{Cause, Problem, SlurmJob};

use crate::args::{NodeArgs, SelectArgs};
use crate::console;

/// The nodes of a job or a step.
pub struct Nodes {
    /// The job.
    pub job: SlurmJob,
    /// Each one's name.
    pub names: Vec<String>,
}

/// The nodes to run on through `srun`, or nothing if the command is for this machine.
pub fn nodes_to_reach(select: &SelectArgs, args: &NodeArgs) -> Result<Option<Nodes>, Problem> {
    let Some(job) = select.slurm_job else { return Ok(None) };
    if args.this_node || select.names_processes() {
        return Ok(None);
    }
    // Started by srun or mpirun on many nodes at once, none of us should ask the controller.
    let is_task =
        std::env::var_os("SLURMD_NODENAME").is_some() && std::env::var_os("SLURM_STEP_ID").is_some();
    if !args.all_nodes && is_task && std::env::var("SLURM_JOB_ID").is_ok_and(|id| id == job.id.to_string()) {
        return Ok(None);
    }
    let with_fix = |problem: Problem| {
        match problem.fix {
        Some(_) => problem,
        None => problem.fix("`squeue --me` shows your jobs; on one of the job's nodes, --this-node works without asking Slurm."),
    }
    };
    let Some(names) = job.nodes().map_err(with_fix)? else {
        let problem =
            Problem::new(Cause::NotFound, "squeue is not installed, so the job's nodes cannot be reached");
        return if args.all_nodes { Err(problem.fix("run this on a login node.")) } else { Ok(None) };
    };
    // Slurm's name for a node may lack the domain that the node's own has, or have one that that lacks.
    let ours = node_name();
    let is_ours = |name: &String| *name == ours || *name == short(&ours) || short(name) == ours;
    if args.all_nodes || !names.iter().any(is_ours) {
        return Ok(Some(Nodes { job, names }));
    }
    if names.len() > 1 {
        console::note(&format!(
            "this is one of the job's {} nodes, and only it is taken; --all-nodes takes all",
            names.len()
        ));
    }
    Ok(None)
}

/// A node's name without its domain.
pub fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}
