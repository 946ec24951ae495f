//! How many more descriptors and threads this process can have. It changes no limit.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{Resource, getrlimit};
use procfs::{Current, LoadAverage};

use crate::process::Process;

/// The descriptors that a process comes to hold after it has been found: its lock, its directories, its exit.
const KEPT: u64 = 8;
/// The further descriptors that one check, call or delivery has open at a time.
const WORKING: u64 = 16;
/// The descriptors that are left to the front end.
const FOR_THE_CALLER: u64 = 8;

/// This process's descriptors.
#[derive(Clone, Copy, Debug)]
pub struct Descriptors {
    /// How many it may have.
    pub limit: u64,
    /// How many it has.
    pub open: u64,
}

impl Descriptors {
    /// Counts them. If even that takes one too many, all count as open.
    pub fn now() -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let open = match fs::metadata("/proc/self/fd") {
            // Since Linux 6.2 the size is the count.
            Ok(directory) if directory.len() > 0 => directory.len(),
            Ok(_) => fs::read_dir("/proc/self/fd").map_or(limit, |entries| entries.count() as u64),
            Err(_) => 0,
        };
        Self { limit, open }
    }

    /// The lowest limit under which `processes` that have been found can be captured, one at a time.
    pub fn needed_for(self, processes: usize) -> u64 {
        self.open + processes as u64 * KEPT + WORKING + FOR_THE_CALLER
    }

    /// On how many of `processes` work can be done at one time; at least one.
    pub fn at_once(self, processes: usize) -> usize {
        1 + (self.limit.saturating_sub(self.needed_for(processes)) / WORKING) as usize
    }
}

/// How many more threads this process can start, as far as can be told, or `enough` if that is fewer.
pub fn spare_threads(enough: usize) -> usize {
    let enough = enough as u64;
    let in_cgroups = Process::ours().ok().and_then(|us| us.threads_left());
    in_cgroups.unwrap_or(enough).min(spare_for_user(enough)).min(enough) as usize
}

/// What `RLIMIT_NPROC` leaves, which counts all of a user's threads and does not bind root.
fn spare_for_user(enough: u64) -> u64 {
    let user = nix::unistd::getuid();
    if user.is_root() {
        return enough;
    }
    let limit = getrlimit(Resource::RLIMIT_NPROC).map_or(u64::MAX, |(soft, _)| soft);
    if LoadAverage::current().is_ok_and(|load| limit.saturating_sub(load.max.into()) >= enough) {
        return enough;
    }
    let mut used = 0;
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        // A directory has two links, and one for each directory in it.
        if entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
            && let Ok(tasks) = fs::metadata(entry.path().join("task"))
            && tasks.uid() == user.as_raw()
        {
            used += tasks.nlink().saturating_sub(2);
        }
    }
    limit.saturating_sub(used)
}
