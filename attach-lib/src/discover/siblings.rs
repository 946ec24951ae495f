//! Recognises a worker that has not reached the GPU yet, by its similarity to one that has.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::rank::RANK_VARIABLES;
use crate::process::{Environment, Process, ProcessError, ProcessRef};

/// A process that has run for this long is not starting.
const LONGEST_START: Duration = Duration::from_secs(300);

/// How much a process is like the workers that have the same parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Similarity {
    /// It is no worker.
    Unlike,
    /// It is young and runs the same program, as a worker does before it takes its title. So do helpers.
    Possible,
    /// It was started as they were: with another rank, or with the same command but for its numbers.
    Twin,
}

/// What is compared.
struct Traits {
    program: Option<PathBuf>,
    command: Vec<u8>,
    ranks: Vec<Option<OsString>>,
}

impl Traits {
    fn of(member: &ProcessRef) -> Result<Self, ProcessError> {
        let process: &Process = &*member.open()?;
        let mut command = process.command()?.into_encoded_bytes();
        command.retain(|byte| !byte.is_ascii_digit());
        let environment = match Environment::at_start(process) {
            Err(error @ ProcessError::System(_)) => return Err(error),
            environment => environment.unwrap_or_default(),
        };
        let ranks = RANK_VARIABLES
            .iter()
            .chain(&["LOCAL_RANK"])
            .map(|name| environment.get(name).map(Into::into))
            .collect();
        Ok(Self { program: process.link("exe").ok(), command, ranks })
    }
}

/// The workers that one process has started.
#[derive(Default)]
struct WorkerTraits {
    programs: HashSet<PathBuf>,
    commands: HashSet<Vec<u8>>,
    ranks: HashSet<Vec<Option<OsString>>>,
}

/// The members that are siblings of `workers` and like them. The ancestor of a worker is none.
pub(super) fn of(
    members: &[ProcessRef],
    workers: &[ProcessRef],
) -> Result<Vec<(ProcessRef, Similarity)>, ProcessError> {
    let parent_of: HashMap<_, _> =
        members.iter().map(|member| (member.pid.as_raw(), member.parent)).collect();
    let mut accounted_for = HashSet::new();
    for worker in workers {
        let mut pid = worker.pid.as_raw();
        while accounted_for.insert(pid)
            && let Some(parent) = parent_of.get(&pid)
        {
            pid = *parent;
        }
    }
    let parents: HashSet<_> =
        workers.iter().map(|worker| worker.parent).filter(|parent| parent_of.contains_key(parent)).collect();
    let mut siblings = members.to_vec();
    siblings
        .retain(|member| parents.contains(&member.parent) && !accounted_for.contains(&member.pid.as_raw()));
    if siblings.is_empty() {
        return Ok(Vec::new());
    }

    let mut of_workers = HashMap::<_, WorkerTraits>::new();
    for worker in workers {
        let Some(traits) = crate::process::unless_gone(Traits::of(worker))? else { continue };
        let workers = of_workers.entry(worker.parent).or_default();
        workers.programs.extend(traits.program);
        workers.commands.insert(traits.command);
        if traits.ranks.iter().any(Option::is_some) {
            workers.ranks.insert(traits.ranks);
        }
    }
    let mut alike = Vec::new();
    for sibling in siblings {
        if let Some(workers) = of_workers.get(&sibling.parent)
            && let Some(traits) = crate::process::unless_gone(Traits::of(&sibling))?
        {
            alike.push((sibling, workers.similarity(&sibling, &traits)));
        }
    }
    alike.retain(|(_, similarity)| *similarity != Similarity::Unlike);
    Ok(alike)
}

impl WorkerTraits {
    fn similarity(&self, sibling: &ProcessRef, traits: &Traits) -> Similarity {
        let same_program = traits.program.as_ref().is_some_and(|program| self.programs.contains(program));
        let has_own_rank = !self.ranks.is_empty()
            && traits.ranks.iter().any(Option::is_some)
            && !self.ranks.contains(&traits.ranks);
        // A fork has its parent's command and variables, whatever it is for.
        // All that Python's `multiprocessing` spawns has one command, a manager or a pool too.
        let is_telling = memchr::memmem::find(&traits.command, b"from multiprocessing.").is_none();
        if !sibling.is_fork
            && ((is_telling && self.commands.contains(&traits.command)) || (has_own_rank && same_program))
        {
            Similarity::Twin
        } else if (same_program || has_own_rank) && sibling.age() < LONGEST_START {
            Similarity::Possible
        } else {
            Similarity::Unlike
        }
    }
}
