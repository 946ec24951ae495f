//! A process's limits: on the size of a file, on its stack, on memory and on threads.

use std::fs::read_to_string;
use std::path::PathBuf;

use procfs::process::{Limit, LimitValue, Limits};
use procfs::{Current, FromBufRead, Meminfo};

use super::{Process, ProcessError};

/// The limit that is in force, if there is one.
pub fn in_force(limit: &Limit) -> Option<u64> {
    match limit.soft_limit {
        LimitValue::Value(value) => Some(value),
        LimitValue::Unlimited => None,
    }
}

fn number_in(file: PathBuf) -> Option<u64> {
    read_to_string(file).ok()?.trim().parse().ok()
}

/// A cgroup that limits memory.
struct MemoryGroup {
    directory: PathBuf,
    limit: u64,
    /// The lines of its `memory.stat` that count what the kernel cannot drop.
    held: [&'static str; 2],
}

impl Process {
    /// What `ulimit` sets.
    pub fn limits(&self) -> Result<Limits, ProcessError> {
        Limits::from_buf_read(&self.read_live("limits")?[..])
            .map_err(|_| ProcessError::Malformed("limits file"))
    }

    /// Its `ulimit -f` in bytes, if it has one.
    pub fn file_size_limit(&self) -> Option<u64> {
        in_force(&self.limits().ok()?.max_file_size)
    }

    /// Its `ulimit -s` in bytes, if it has one.
    pub fn stack_limit(&self) -> Result<Option<u64>, ProcessError> {
        Ok(in_force(&self.limits()?.max_stack_size))
    }

    /// The memory that it may have together with its neighbours: the machine's, or what its cgroups allow.
    pub fn memory_limit(&self) -> Option<u64> {
        let machine = Meminfo::current().ok().map(|memory| memory.mem_total);
        self.memory_groups().iter().map(|group| group.limit).chain(machine).min()
    }

    /// How much more it can put into files that live in memory, by the machine's count and its cgroups'.
    pub fn memory_left(&self) -> Option<u64> {
        let machine = Meminfo::current().ok().and_then(|memory| memory.mem_available);
        self.memory_groups().iter().filter_map(MemoryGroup::left).chain(machine).min()
    }

    /// How many more threads `pids.max` leaves it, if that is set.
    pub fn threads_left(&self) -> Option<u64> {
        let left = |(group, _): &(PathBuf, bool)| {
            Some(number_in(group.join("pids.max"))?.saturating_sub(number_in(group.join("pids.current"))?))
        };
        self.limiting_groups("pids").ok()?.iter().filter_map(left).min()
    }

    fn memory_groups(&self) -> Vec<MemoryGroup> {
        let mut groups = Vec::new();
        // Without them the machine's memory is still a limit.
        for (directory, is_unified) in self.limiting_groups("memory").unwrap_or_default() {
            let (file, held) = match is_unified {
                true => ("memory.max", ["anon", "shmem"]),
                false => ("memory.limit_in_bytes", ["total_rss", "total_shmem"]),
            };
            // The first version of cgroups writes "no limit" as a number.
            if let Some(limit) = number_in(directory.join(file)).filter(|limit| *limit < 1 << 62) {
                groups.push(MemoryGroup { directory, limit, held });
            }
        }
        groups
    }
}

impl MemoryGroup {
    fn left(&self) -> Option<u64> {
        let statistics = read_to_string(self.directory.join("memory.stat")).ok()?;
        let lines = statistics.lines().filter_map(|line| line.split_once(' '));
        let held =
            lines.filter(|(key, _)| self.held.contains(key)).flat_map(|(_, bytes)| bytes.parse::<u64>());
        Some(self.limit.saturating_sub(held.sum()))
    }
}
