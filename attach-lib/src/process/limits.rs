//! A process's limits: on the size of a file, on its stack, and on memory.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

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

    fn memory_groups(&self) -> Vec<MemoryGroup> {
        let mut groups = Vec::new();
        for group in self.cgroups().unwrap_or_default() {
            let (mount, file, held) = if group.hierarchy == 0 {
                ("/sys/fs/cgroup", "memory.max", ["anon", "shmem"])
            } else if group.controllers.iter().any(|name| name == "memory") {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"])
            } else {
                continue;
            };
            for inner in Path::new(group.pathname.trim_start_matches('/')).ancestors() {
                let directory = Path::new(mount).join(inner);
                let limit =
                    read_to_string(directory.join(file)).ok().and_then(|text| text.trim().parse().ok());
                // The first version of cgroups writes "no limit" as a number.
                if let Some(limit) = limit.filter(|limit| *limit < 1 << 62) {
                    groups.push(MemoryGroup { directory, limit, held });
                }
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
