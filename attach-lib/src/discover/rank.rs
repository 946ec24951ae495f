//! The rank of one process: by the title that vLLM or SGLang gives it, or by its launcher's variable.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::sync::Arc;

use crate::process::{Environment, Maps, Process};
use crate::rocm::{Job, names};

/// Where launchers put a process's rank. One started by another, as torchrun by srun, comes first.
pub const RANK_VARIABLES: [&str; 9] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_ID",
    "PALS_RANKID",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
];
/// The variable that `--mpi-world-rank-variable` sets.
pub const NAMING_VARIABLE: &str = "ROCPROF_MPI_RANK_VAR";
const TITLES: [&str; 3] = ["VLLM::Worker", "VLLM::EngineCore", "sglang::scheduler"];
const MOST_SIBLINGS: usize = 1024;

/// The rank of a job that has this title. `named` is the variable that the user has chosen.
pub fn rank_of(job: &Job, title: &str, named: Option<&OsStr>) -> Option<u32> {
    let number = |name: &OsStr| job.environment.get(name)?.to_str()?.trim().parse().ok();
    // An earlier attach may have chosen one. It names one of the usual ones by itself.
    let earlier =
        job.environment.filled(NAMING_VARIABLE).filter(|name| !RANK_VARIABLES.iter().any(|it| name == it));
    let by_variable = |name: &str| number(name.as_ref()).filter(|_| !is_inherited(job, name));
    let by_launcher = || RANK_VARIABLES.into_iter().find_map(by_variable);
    named.or(earlier).and_then(number).or_else(|| by_title(job.process(), title)).or_else(by_launcher)
}

/// The same for a process whose ROCm is too old to be inspected.
pub fn rank_without_a_job(process: &Arc<Process>, title: &str) -> Option<u32> {
    let live = || crate::resolve::Libc::find(&Maps::read(process).ok()?, None).ok()?.environment.read().ok();
    let environment = live().or_else(|| Environment::at_start(process).ok())?;
    by_title(process, title).or_else(|| by_variables(&environment))
}

/// The rank that these variables give, inherited or not.
pub fn by_variables(environment: &Environment) -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| environment.get(name)?.to_str()?.trim().parse().ok())
}

fn children(parent: &Process) -> impl Iterator<Item = Arc<Process>> {
    parent.children().into_iter().flatten().take(MOST_SIBLINGS).filter_map(|pid| Process::open(pid).ok())
}

/// Whether a job has a variable's value from its parent, as another worker beside it has too.
fn is_inherited(job: &Job, name: &str) -> bool {
    let (process, value) = (job.process(), job.environment.get(name));
    let Ok(parent) = process.parent() else { return false };
    let shares = |sibling: Arc<Process>| {
        let is_other = sibling.pid() != process.pid() && sibling.status().threads > 1;
        let maps = is_other.then(|| Maps::read(&sibling).ok()).flatten().filter(Job::is_likely);
        let other = maps.and_then(|maps| Job::inspect(maps, None).ok());
        other
            .is_some_and(|it| it.loaded(names::ATTACH_LIBRARY).is_some() && it.environment.get(name) == value)
    };
    Environment::at_start(&parent).is_ok_and(|theirs| theirs.get(name) == value)
        && children(&parent).any(shares)
}

fn by_title(process: &Process, title: &str) -> Option<u32> {
    let own = place_in(title)?;
    let parent = process.parent().ok()?;
    rank_among(own, &Vec::from_iter(children(&parent).filter_map(|sibling| place_in(&sibling.title()))))
}

/// The places of a worker in data, pipeline and tensor parallelism, as in `VLLM::Worker_DP1_PP0_TP3`.
fn place_in(title: &str) -> Option<[u32; 3]> {
    let parts = TITLES.iter().find_map(|start| title.strip_prefix(start))?.split('_');
    let place =
        ["DP", "PP", "TP"].map(|kind| parts.clone().find_map(|part| part.strip_prefix(kind)?.parse().ok()));
    place.iter().any(Option::is_some).then(|| place.map(|index| index.unwrap_or(0)))
}

/// The tensor ranks that lie between those of workers and are not there. Each worker is its parent's pid and its title.
pub(super) fn holes<'a>(workers: impl Iterator<Item = (i32, &'a str)>) -> u32 {
    let mut groups = HashMap::<_, BTreeSet<_>>::new();
    for (parent, title) in workers {
        if let Some([data, stage, tensor]) = place_in(title) {
            groups.entry((parent, data, stage)).or_default().insert(tensor);
        }
    }
    let missing = |ranks: &BTreeSet<u32>| Some(ranks.last()? - ranks.first()? - (ranks.len() as u32 - 1));
    groups.values().filter_map(missing).fold(0, u32::saturating_add)
}

/// Both count through the tensor ranks first, then the stages, then the replicas. The siblings show how many there are.
fn rank_among([data, stage, tensor]: [u32; 3], siblings: &[[u32; 3]]) -> Option<u32> {
    let count =
        |kind: usize, own: u32| siblings.iter().map(|place| place[kind]).fold(own, u32::max).checked_add(1);
    let within = stage.checked_mul(count(2, tensor)?)?.checked_add(tensor)?;
    // With data-parallel attention, SGLang's tensor ranks run on through the replicas.
    let distinct: HashSet<_> = siblings.iter().map(|[_, stage, tensor]| (stage, tensor)).collect();
    if distinct.len() == siblings.len() && siblings.iter().any(|[other, ..]| *other != data) {
        return Some(within);
    }
    data.checked_mul(count(1, stage)?.checked_mul(count(2, tensor)?)?)?.checked_add(within)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn titles_give_ranks() {
        let ranks = |start: &str, ends: &[&str]| {
            let places: Vec<_> =
                ends.iter().map(|end| place_in(&format!("{start}_{end}")).unwrap()).collect();
            Vec::from_iter(places.iter().map(|place| rank_among(*place, &places).unwrap()))
        };
        assert_eq!(ranks("VLLM::Worker", &["TP1_EP1", "TP0_EP0"]), [1, 0]);
        assert_eq!(
            ranks("VLLM::Worker", &["DP1_PP0_TP0", "DP1_PP0_TP1", "DP1_PP1_TP0", "DP1_PP1_TP1"]),
            [4, 5, 6, 7]
        );
        assert_eq!(ranks("VLLM::EngineCore", &["DP0", "DP1"]), [0, 1]);
        assert_eq!(ranks("sglang::scheduler", &["DP0_TP0", "DP0_TP1", "DP1_TP0", "DP1_TP1"]), [0, 1, 2, 3]);
        assert_eq!(ranks("sglang::scheduler", &["DP0_TP0", "DP0_TP1", "DP1_TP2", "DP1_TP3"]), [0, 1, 2, 3]);
        assert_eq!([place_in("VLLM::Worker"), place_in("python3 run_TP1")], [None; 2]);
    }
}
