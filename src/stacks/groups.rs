//! Merges like stacks across threads and ranks, and finds the ranks that differ.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::model::{Frame, Process, Thread};

/// How the functions start through which a job waits for its GPU or its peers.
const APIS: [&str; 8] = ["hip", "hsa_", "nccl", "rccl", "MPI_", "PMPI_", "rocshmem_", "ucp_"];
/// Words by which a function that keeps running is taken to wait.
const WAITS: [&str; 6] = ["wait", "synchroniz", "barrier", "spin", "poll", "acquire"];
/// How far from its innermost steady frame such a function may be.
const NEAR: usize = 4;
/// So many outermost frames tell what a thread is for.
const ROOT: usize = 3;
const MOST_GENERATIONS: usize = 8;

/// What a thread did in all samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Doing {
    /// It was in a call to ROCm or MPI, asleep or spinning.
    InApi,
    /// It slept in one place, and never woke.
    Sleeping,
    /// It ran, within some other wait.
    Spinning,
    /// It woke now and then, and was always found asleep in one place.
    Polling,
    Busy,
}

/// Threads that stand in the same place.
pub struct Group<'a> {
    pub doing: Doing,
    pub is_main: bool,
    /// From where they wait or work, outwards.
    pub frames: &'a [Frame],
    /// Each thread, and its process's place in the list.
    pub threads: Vec<(usize, &'a Thread)>,
    pub processes: BTreeSet<usize>,
}

/// The groups of all threads, and what follows from them.
pub struct Comparison<'a> {
    /// The processes that are compared: the workers, without their launchers and helpers.
    pub compared: Vec<usize>,
    /// Those of the most processes first.
    pub groups: Vec<Group<'a>>,
    /// Places in `groups`, each with the processes that it is told of: where most stand, and then where the others stand instead.
    pub telling: Vec<(usize, BTreeSet<usize>)>,
    /// The processes that differ from most.
    pub odd: Vec<usize>,
}

impl Frame {
    /// The name that people know it by.
    pub fn name(&self) -> Option<&str> {
        self.called_as.as_deref().or(self.function.as_deref())
    }

    fn is_in(&self, libraries: &[&str]) -> bool {
        self.library.as_ref().is_some_and(|name| libraries.iter().any(|start| name.starts_with(start)))
    }

    /// Whether it is the C library's or the kernel's.
    pub fn is_system(&self) -> bool {
        self.is_in(&["libc.so", "libc-", "libpthread", "ld-", "[vdso]"])
    }

    /// Whether it is CPython's own.
    pub fn is_python(&self) -> bool {
        self.is_in(&["python", "libpython"])
    }

    fn is_api(&self) -> bool {
        self.name()
            .is_some_and(|name| !name.contains("::") && APIS.iter().any(|start| name.starts_with(start)))
    }

    fn is_wait(&self) -> bool {
        self.name().is_some_and(|name| WAITS.iter().any(|word| name.to_ascii_lowercase().contains(word)))
    }
}

/// What a thread does, and its frames from that place outwards. What lies within the place does not matter.
fn place_of(thread: &Thread) -> (Doing, &[Frame]) {
    let steady = &thread.frames[thread.frames.len().saturating_sub(thread.steady_frames)..];
    if let Some(api) = steady.iter().rposition(Frame::is_api) {
        return (Doing::InApi, &steady[api..]);
    }
    let system = steady.iter().take_while(|frame| frame.is_system()).count();
    let asleep = &steady[steady[..system].iter().rposition(|it| it.name().is_some()).unwrap_or(0)..];
    let is_still = thread.state != 'R' && steady.len() == thread.frames.len();
    // Whether a sample finds one that spins asking for the time or taking a nap is chance.
    match steady[system..].iter().take(NEAR).rposition(Frame::is_wait) {
        _ if is_still && thread.is_blocked => (Doing::Sleeping, asleep),
        Some(wait) => (Doing::Spinning, &steady[system + wait..]),
        None if is_still => (Doing::Polling, asleep),
        None => (Doing::Busy, &steady[system..]),
    }
}

/// What like stacks share, from the outside in. The interpreter's frames differ by chance, and say nothing.
fn key(doing: Doing, frames: &[Frame]) -> Vec<(Option<&str>, u64)> {
    let telling = frames.iter().enumerate().rev().filter(|(_, frame)| !frame.is_python());
    let offset = |depth, frame: &Frame| {
        if depth == 0 || doing == Doing::Busy || frame.library.is_none() {
            frame.function_offset
        } else {
            frame.offset
        }
    };
    telling.map(|(depth, frame)| (frame.library.as_deref(), offset(depth, frame))).collect()
}

/// The processes that are neither a launcher nor a worker's helper, which inherits its rank.
fn workers(processes: &[Process]) -> Vec<usize> {
    let all = || 0..processes.len();
    let places: HashMap<_, _> =
        all().map(|it| ((&processes[it].identity.host, processes[it].identity.pid), it)).collect();
    let parent =
        |index: usize| places.get(&(&processes[index].identity.host, processes[index].parent)).copied();
    let rank = |index: usize| processes[index].identity.rank;
    let in_api: Vec<_> = processes
        .iter()
        .map(|it| it.threads.iter().any(|thread| place_of(thread).0 == Doing::InApi))
        .collect();
    // One rank that all have inherited says nothing.
    if all().all(|index| rank(index) == rank(0)) {
        // The workers are the generation that uses the GPU, or else the first that has several.
        let depth =
            |index| std::iter::successors(parent(index), |it| parent(*it)).take(MOST_GENERATIONS).count();
        let generation = |wanted| Vec::from_iter(all().filter(|index| depth(*index) == wanted));
        let merit = |them: &Vec<usize>| (them.iter().filter(|it| in_api[**it]).count(), them.len().min(2));
        return (0..MOST_GENERATIONS).rev().map(generation).max_by_key(merit).unwrap_or_default();
    }
    // A launcher may have a rank too, as `torchrun` has under Slurm.
    let is_launched = |child: usize, by: usize| {
        rank(child).is_some() && (rank(child) != rank(by) || (in_api[child] && !in_api[by]))
    };
    let launchers: HashSet<_> =
        all().filter_map(|child| parent(child).filter(|by| is_launched(child, *by))).collect();
    let is_helper = |index: usize| parent(index).is_some_and(|it| !launchers.contains(&it));
    all()
        .filter(|index| {
            rank(*index).is_some() && (in_api[*index] || !launchers.contains(index)) && !is_helper(*index)
        })
        .collect()
}

fn groups<'a>(processes: &'a [Process], compared: &[usize]) -> Vec<Group<'a>> {
    let mut threads = Vec::new();
    for index in compared {
        for (place, thread) in processes[*index].threads.iter().enumerate() {
            let (doing, frames) = place_of(thread);
            let role =
                (place == 0, Some(thread.state).filter(|state| "TtD".contains(*state) && thread.is_blocked));
            let own = &frames[frames.iter().take_while(|frame| frame.is_system()).count()..];
            let keys = [key(doing, frames), key(Doing::Busy, own)];
            threads.push((*index, thread, (doing, role), frames, keys));
        }
    }
    // How deep the samples of a thread that moves agree is chance, so it joins a group that is less deep.
    threads.sort_by_key(|(_, _, (doing, _), _, keys)| (*doing >= Doing::Polling, keys[1].len()));
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (index, thread, (doing, role), frames, [exact, loose]) in &threads {
        let mut names = vec![(*doing, role, &exact[..])];
        if *doing >= Doing::Polling {
            // So is whether a long wait has timed out meanwhile.
            names = Vec::from_iter((*doing == Doing::Polling).then_some((Doing::Sleeping, role, &exact[..])));
            names.extend(
                (ROOT.min(loose.len())..=loose.len()).map(|length| (Doing::Busy, role, &loose[..length])),
            );
        }
        let place = names.iter().find_map(|name| places.get(name).copied()).unwrap_or(groups.len());
        if place == groups.len() {
            groups.push(Group {
                doing: *doing,
                is_main: role.0,
                frames,
                threads: Vec::new(),
                processes: BTreeSet::new(),
            });
            places.extend(names.pop().map(|name| (name, place)));
        }
        groups[place].threads.push((*index, *thread));
        groups[place].processes.insert(*index);
    }
    groups.sort_by_key(|it| (std::cmp::Reverse(it.processes.len()), it.doing, it.processes.first().copied()));
    groups
}

impl Group<'_> {
    fn root(&self) -> impl Iterator<Item = (&Option<String>, u64)> {
        self.frames.iter().rev().take(ROOT).map(|frame| (&frame.library, frame.function_offset))
    }
}

/// Where the ranks that have no thread in the group `usual` have one of its kind stuck instead.
fn instead_of(usual: &Group<'_>, groups: &[Group<'_>]) -> Vec<(usize, BTreeSet<usize>)> {
    let mut found = Vec::new();
    for (place, group) in
        groups.iter().enumerate().filter(|(_, it)| !it.is_main && it.root().eq(usual.root()))
    {
        // One that merely moves differs only from threads that wait for the GPU.
        let is_stuck = group.doing <= Doing::Sleeping
            || (group.doing == Doing::Spinning && usual.doing <= Doing::Sleeping);
        let mut counts: HashMap<usize, usize> = HashMap::new();
        group.threads.iter().for_each(|(index, _)| *counts.entry(*index).or_default() += 1);
        // All ranks may have idle threads in the same place.
        let usual_count =
            usual.processes.iter().map(|index| counts.get(index).copied().unwrap_or(0)).min().unwrap_or(0);
        let odd: BTreeSet<_> = group
            .processes
            .difference(&usual.processes)
            .copied()
            .filter(|it| counts[it] > usual_count)
            .collect();
        if !odd.is_empty() && (is_stuck || usual.doing == Doing::InApi) {
            found.push((place, odd));
        }
    }
    found
}

impl<'a> Comparison<'a> {
    /// Compares the main threads, and if those agree, the threads that most ranks have. A rank may have threads that others lack.
    pub fn of(processes: &'a [Process]) -> Self {
        let compared = workers(processes);
        let groups = groups(processes, &compared);
        let whole = |(place, group): (usize, &Group<'_>)| (place, group.processes.clone());
        let mut telling: Vec<_> =
            groups.iter().enumerate().filter(|(_, group)| group.is_main).map(whole).collect();
        let is_usual = |it: &Group<'_>| {
            !it.is_main && it.processes.len() < compared.len() && 2 * it.processes.len() > compared.len()
        };
        for usual in groups.iter().enumerate().filter(|(_, group)| is_usual(group)) {
            let instead = if telling.len() > 1 { break } else { instead_of(usual.1, &groups) };
            if !instead.is_empty() {
                telling = [vec![whole(usual)], instead].concat();
            }
        }
        // Of two groups of one size, that which waits for its GPU or its peers is the usual one.
        let size = |(place, processes): &(usize, BTreeSet<usize>)| {
            (processes.len(), groups[*place].doing == Doing::InApi)
        };
        let odd: BTreeSet<_> = match &telling[..] {
            [usual, others @ ..] if others.iter().all(|other| size(other) != size(usual)) => {
                others.iter().flat_map(|(_, processes)| processes.iter().copied()).collect()
            }
            _ => BTreeSet::new(),
        };
        Self { compared, groups, telling, odd: odd.into_iter().collect() }
    }
}
