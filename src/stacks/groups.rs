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

/// What a thread did in all samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Doing {
    /// It was in a call to ROCm or MPI, asleep or spinning.
    InApi,
    /// It slept in one place.
    Sleeping,
    /// It ran, within some other wait.
    Spinning,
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
    /// Places in `groups`: where most ranks stand, and then where the others stand instead.
    pub telling: Vec<usize>,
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
    if thread.is_blocked && steady.len() == thread.frames.len() {
        return (
            Doing::Sleeping,
            &steady[steady[..system].iter().rposition(|it| it.name().is_some()).unwrap_or(0)..],
        );
    }
    // Whether a sample finds it asking for the time or taking a nap is chance.
    let own = &steady[system..];
    let is_napping = thread.state != 'R' && steady.len() == thread.frames.len();
    match own.iter().take(NEAR).rposition(Frame::is_wait) {
        Some(wait) => (Doing::Spinning, &own[wait..]),
        None => (if is_napping { Doing::Spinning } else { Doing::Busy }, own),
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
    let ranks: HashMap<_, _> =
        processes.iter().map(|it| ((&it.identity.host, it.identity.pid), it.identity.rank)).collect();
    let parents: HashSet<_> = processes.iter().map(|it| (&it.identity.host, it.parent)).collect();
    let has_ranks = processes.iter().any(|process| process.identity.rank.is_some());
    let is_worker = |Process { identity: who, parent, .. }: &Process| match who.rank {
        Some(_) => ranks.get(&(&who.host, *parent)) != Some(&who.rank),
        None => !has_ranks && !parents.contains(&(&who.host, who.pid)),
    };
    let workers: Vec<_> = (0..processes.len()).filter(|index| is_worker(&processes[*index])).collect();
    if workers.len() < 2 { (0..processes.len()).collect() } else { workers }
}

fn groups<'a>(processes: &'a [Process], compared: &[usize]) -> Vec<Group<'a>> {
    let mut threads = Vec::new();
    for index in compared {
        for (place, thread) in processes[*index].threads.iter().enumerate() {
            let (doing, frames) = place_of(thread);
            threads.push((*index, thread, (doing, place == 0), frames, key(doing, frames)));
        }
    }
    // How deep the samples of a busy thread agree is chance too, so it joins a group that is less deep.
    threads.sort_by_key(|(.., key)| key.len());
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (index, thread, kind, frames, key) in &threads {
        let mut lengths = if kind.0 == Doing::Busy { ROOT.min(key.len()) } else { key.len() }..=key.len();
        let place =
            lengths.find_map(|length| places.get(&(kind, &key[..length])).copied()).unwrap_or_else(|| {
                groups.push(Group {
                    doing: kind.0,
                    is_main: kind.1,
                    frames,
                    threads: Vec::new(),
                    processes: BTreeSet::new(),
                });
                *places.entry((kind, &key[..])).or_insert(groups.len() - 1)
            });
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

impl<'a> Comparison<'a> {
    /// Compares the main threads, and if those agree, the threads that most ranks have.
    pub fn of(processes: &'a [Process]) -> Self {
        let compared = workers(processes);
        let groups = groups(processes, &compared);
        let places = || 0..groups.len();
        let mut telling: Vec<_> = places().filter(|place| groups[*place].is_main).collect();
        let is_usual = |it: &Group<'_>| !it.is_main && 2 * it.processes.len() > compared.len();
        for usual in places().filter(|place| is_usual(&groups[*place])) {
            if telling.len() > 1 {
                break;
            }
            // A rank may have threads that others lack. It differs if one that all have is stuck elsewhere.
            let is_instead = |it: &Group<'_>| {
                // Whether a thread that polls is caught napping in each sample is chance.
                let is_stuck = !it.is_main
                    && (it.doing <= Doing::Sleeping
                        || (it.doing == Doing::Spinning && groups[usual].doing <= Doing::Sleeping));
                is_stuck
                    && it.processes.is_disjoint(&groups[usual].processes)
                    && it.root().eq(groups[usual].root())
            };
            let instead: Vec<_> = places().filter(|place| is_instead(&groups[*place])).collect();
            if !instead.is_empty() {
                telling = [vec![usual], instead].concat();
            }
        }
        // Of two groups of one size, that which waits for its GPU or its peers is the usual one.
        let size = |place: usize| (groups[place].processes.len(), groups[place].doing == Doing::InApi);
        let odd: BTreeSet<_> = match &telling[..] {
            [usual, others @ ..] if others.iter().all(|other| size(*other) != size(*usual)) => {
                others.iter().flat_map(|place| groups[*place].processes.iter().copied()).collect()
            }
            _ => BTreeSet::new(),
        };
        Self { compared, groups, telling, odd: odd.into_iter().collect() }
    }
}
