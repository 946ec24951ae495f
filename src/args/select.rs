//! The arguments that say which processes are meant.

use attach_lib::internal::rocprofv3::boolean;
use attach_lib::internal::text::quoted;
use attach_lib::{NamePattern, Ranks, Selection, SlurmJob};
use clap::{ArgGroup, Args};
use serde::{Deserialize, Serialize};

use super::pods::PodArgs;
use super::sent::text;
use super::values::{PROCESSES, Pids, distinct, named, pids};

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
#[command(group(ArgGroup::new("selector").args(["pid", "name", "container", "slurm_job", "pod", "labels"]).multiple(true).required(true)))]
pub struct SelectArgs {
    /// Processes, with their descendants.
    #[arg(short, long, alias = "attach", value_name = "PID", value_parser = pids, num_args = 1..)]
    #[arg(help_heading = PROCESSES)]
    pid: Vec<Pids>,
    /// Processes by title or command line.
    ///
    /// Any part will do, as in VLLM::Worker or 'ray::*Actor'. It narrows any other selection.
    #[arg(long, value_name = "PATTERN", help_heading = PROCESSES)]
    #[serde(with = "text")]
    pub name: Option<NamePattern>,
    /// A container, by name or id.
    ///
    /// A Compose service or an Apptainer instance will do too, and with --pod or --selector it is a container
    /// of the pod. --pid then means pids inside it.
    #[arg(long, value_name = "NAME", value_parser = named, help_heading = PROCESSES)]
    pub container: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub pods: PodArgs,
    /// A Slurm job or step.
    ///
    /// On one of its nodes that means this node, and from a login node all of them.
    #[arg(long, value_name = "ID[.STEP]", conflicts_with = "pods", help_heading = PROCESSES)]
    #[serde(with = "text")]
    pub slurm_job: Option<SlurmJob>,
    /// Only these ranks, as in 0,4-7.
    #[arg(long, value_name = "LIST", help_heading = PROCESSES, hide_short_help = true)]
    #[serde(with = "text")]
    pub ranks: Option<Ranks>,
    /// Whether descendants are included.
    #[arg(long, value_name = "BOOL", value_parser = boolean, num_args = 0..=1, default_value = "true")]
    #[arg(default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, help_heading = PROCESSES, hide_short_help = true)]
    pub attach_children: bool,
}

/// Which of a Slurm job's nodes are meant.
#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct NodeArgs {
    /// With --slurm-job on one of the job's nodes, go to all of them.
    #[arg(long, requires = "slurm_job", conflicts_with_all = ["pid", "container"], help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub all_nodes: bool,
    /// With --slurm-job, stay on this node without asking Slurm.
    #[arg(long, requires = "slurm_job", conflicts_with = "all_nodes", help_heading = PROCESSES)]
    #[arg(hide_short_help = true)]
    pub this_node: bool,
}

impl SelectArgs {
    /// Whether pids or a container are named, which ties the command to this machine.
    pub fn names_processes(&self) -> bool {
        !self.pid.is_empty() || self.container.is_some()
    }

    /// The arguments that point at the same processes again.
    pub fn selector(&self) -> String {
        let pids: Vec<_> = self.selection().pids.iter().map(ToString::to_string).collect();
        let container = self.container.as_ref().map(|name| format!("--container {}", quoted(name)));
        let slurm_job = self.slurm_job.map(|job| format!("--slurm-job {job}"));
        let pids = (!pids.is_empty()).then(|| format!("--pid {}", pids.join(",")));
        // With `=`, a pattern may start with a dash.
        let name = self.name.as_ref().map(|name| format!("--name={}", quoted(name.to_string())));
        [self.pods.selector(), container, slurm_job, pids, name]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// What these arguments point at.
    pub fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection.pids = distinct(&self.pid);
        selection.name = self.name.clone();
        selection.container = self.container.clone();
        selection.slurm_job = self.slurm_job;
        selection.ranks = self.ranks.clone();
        selection.children = self.attach_children;
        selection
    }
}
