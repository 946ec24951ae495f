//! A process's limits: on the size of a file, on its stack, and on memory.

use std::fs::read_to_string;
use std::path::Path;

use super::{Process, ProcessError};

/// The number after `key` in a text with one key on each line.
fn value(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
    rest.split_whitespace().next()?.parse().ok()
}

impl Process {
    /// Its `ulimit -f` in bytes, if it has one.
    pub fn file_size_limit(&self) -> Option<u64> {
        value(&String::from_utf8_lossy(&self.read("limits").ok()?), "Max file size")
    }

    /// Its `ulimit -s` in bytes, if it has one.
    pub fn stack_limit(&self) -> Result<Option<u64>, ProcessError> {
        Ok(value(&String::from_utf8_lossy(&self.read_live("limits")?), "Max stack size"))
    }

    /// How much more it can put into files that live in memory, by the machine's count and its cgroups'.
    pub fn memory_left(&self) -> Option<u64> {
        let machine = read_to_string("/proc/meminfo").ok().and_then(|text| value(&text, "MemAvailable:"));
        let mut left = Vec::from_iter(machine.map(|kib| kib << 10));
        for group in self.cgroups().unwrap_or_default() {
            let (mount, limit, used) = if group.hierarchy == 0 {
                ("/sys/fs/cgroup", "memory.max", ["anon", "shmem"])
            } else if group.controllers.iter().any(|name| name == "memory") {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"])
            } else {
                continue;
            };
            for inner in Path::new(group.pathname.trim_start_matches('/')).ancestors() {
                left.extend(left_in(&Path::new(mount).join(inner), limit, used));
            }
        }
        left.into_iter().min()
    }
}

/// A cgroup's limit, less what it holds that the kernel cannot drop.
fn left_in(group: &Path, limit: &str, used: [&str; 2]) -> Option<u64> {
    let limit: u64 = read_to_string(group.join(limit)).ok()?.trim().parse().ok()?;
    // The first version of cgroups writes "no limit" as a number.
    if limit >= 1 << 62 {
        return None;
    }
    let statistics = read_to_string(group.join("memory.stat")).ok()?;
    Some(limit.saturating_sub(used.iter().filter_map(|key| value(&statistics, key)).sum()))
}
