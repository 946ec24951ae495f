//! How many workers a launcher says that it starts on this machine.

use std::collections::{BTreeMap, HashSet};

use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{Environment, Pid};

/// The variables that a launcher gives each worker.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Launcher {
    /// How many workers this machine has.
    size: &'static str,
    /// Which of them this is.
    rank: &'static str,
    /// What tells two launches apart.
    launch: &'static str,
}

const SLURM_SIZES: &str = "SLURM_STEP_TASKS_PER_NODE";
/// torchrun and its kin, Open MPI, MPICH and Intel MPI, and srun. One started by another comes first.
static LAUNCHERS: [Launcher; 4] = [
    Launcher { size: "LOCAL_WORLD_SIZE", rank: "LOCAL_RANK", launch: "MASTER_PORT" },
    Launcher {
        size: "OMPI_COMM_WORLD_LOCAL_SIZE",
        rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        launch: "PMIX_NAMESPACE",
    },
    Launcher { size: "MPI_LOCALNRANKS", rank: "MPI_LOCALRANKID", launch: "PMI_KVSNAME" },
    Launcher { size: SLURM_SIZES, rank: "SLURM_LOCALID", launch: "SLURM_STEP_ID" },
];

/// One run of a launcher on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Launch {
    launcher: &'static Launcher,
    id: Option<std::ffi::OsString>,
    size: u32,
}

/// A worker's place in a launch.
#[derive(Clone, Debug)]
pub(super) struct LaunchSlot {
    pub launch: Launch,
    rank: Option<u32>,
}

impl LaunchSlot {
    /// The slot of a process with these variables.
    pub fn of(environment: &Environment) -> Option<Self> {
        let text = |name| Some(environment.get(name)?.to_str()?.trim());
        let number = |name| text(name)?.parse::<u32>().ok();
        LAUNCHERS.iter().find_map(|launcher| {
            let size = match launcher.size {
                SLURM_SIZES => tasks_on_node(text(SLURM_SIZES)?, number("SLURM_NODEID")?)?,
                name => number(name)?,
            };
            let id = environment.get(launcher.launch).map(Into::into);
            Some(Self { launch: Launch { launcher, id, size }, rank: number(launcher.rank) })
        })
    }
}

impl Launch {
    /// Whether a process with these variables belongs to one rank, as a script around a worker does.
    pub fn is_inside_a_rank(&self, environment: &Environment) -> bool {
        environment.get(self.launcher.rank).is_some()
    }
}

/// One node's entry in a list such as `2(x3),1`.
fn tasks_on_node(list: &str, mut node: u32) -> Option<u32> {
    for entry in list.split(',') {
        let (tasks, nodes) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

/// The launches of which fewer workers are `placed` than they announce, each with its problem.
pub(super) fn shortfalls<'a>(
    placed: impl Iterator<Item = (Pid, &'a LaunchSlot)>,
) -> Vec<(&'a Launch, Problem)> {
    let mut launches = BTreeMap::<_, (usize, HashSet<_>)>::new();
    for (pid, slot) in placed {
        let (processes, ranks) = launches.entry(&slot.launch).or_default();
        *processes += 1;
        ranks.insert(slot.rank.ok_or(pid));
    }
    let mut short = Vec::new();
    for (launch, (processes, ranks)) in launches {
        if ranks.len() < launch.size as usize {
            let problem = too_few(ranks.len(), launch.size)
                .detail(format!("Their {} announces {} on this machine.", launch.launcher.size, launch.size))
                .fix(wait_or_expect(processes));
            short.push((launch, problem));
        }
    }
    short
}

/// The problem that only `found` of `expected` workers are there.
pub(super) fn too_few(found: usize, expected: u32) -> Problem {
    Problem::new(Cause::NotFound, format!("only {found} of {expected} workers can be found"))
}

/// The fix for workers that are missing, where `present` are there.
pub(super) fn wait_or_expect(present: usize) -> Fix {
    fix![
        "wait for workers that are still starting with ",
        Control::Wait,
        " 5m; if no more will use the GPU, say so with ",
        Control::Expect,
        format!(" {present}.")
    ]
    .or("if workers are still starting, try again later.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_task_counts_are_read_by_node() {
        let counts = [0, 2, 3, 4, 5, 6].map(|node| tasks_on_node("2(x3),1,8(x2)", node));
        assert_eq!(counts, [Some(2), Some(2), Some(1), Some(8), Some(8), None]);
        assert_eq!(tasks_on_node("2(x", 0), None);
    }
}
