//! A process's user namespace: its ids, and system calls made from inside it.
//!
//! A FUSE file system that was mounted in one, such as the root of a rootless container, answers
//! nobody outside, not even root.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::OFlag;
use nix::sys::stat::FileStat;

use super::{Process, ProcessError};

/// The user or group ids of a namespace: each range in our numbers, with its first id inside.
#[derive(Clone, Debug)]
pub(super) struct IdMap(Vec<(Range<u64>, u64)>);

impl IdMap {
    /// Reads a process's `uid_map` or `gid_map`.
    pub fn of(process: &Process, name: &str) -> Self {
        let text = process.read(name).unwrap_or_default();
        let mut ranges = Vec::new();
        for line in String::from_utf8_lossy(&text).lines() {
            let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
            if let [inner, outer, count] = numbers[..] {
                ranges.push((outer..outer + count, inner));
            }
        }
        Self(ranges)
    }

    /// Whether it has every id, as the machine's first namespace does.
    pub fn is_whole(&self) -> bool {
        self.0.iter().any(|(range, _)| *range == (0..u32::MAX.into()))
    }

    /// What one of our ids is called inside.
    pub fn inner(&self, outer: u32) -> Option<u32> {
        let (range, first) = self.0.iter().find(|(range, _)| range.contains(&outer.into()))?;
        (first + (u64::from(outer) - range.start)).try_into().ok()
    }

    /// What we call an id from inside. One that has no name there is nobody's.
    fn outer(&self, inner: u32) -> u32 {
        for (range, first) in &self.0 {
            if let Some(offset) = u64::from(inner).checked_sub(*first)
                && range.contains(&(range.start + offset))
            {
                return (range.start + offset) as u32;
            }
        }
        u32::MAX
    }
}

/// The way into a process's user namespace, as that process's user.
#[derive(Debug)]
pub(super) struct Namespace {
    descriptor: OwnedFd,
    uids: IdMap,
    gids: IdMap,
    /// The process's user and group inside.
    user: (u32, u32),
}

impl Namespace {
    pub fn of(process: &Process) -> Result<Self, ProcessError> {
        let [uids, gids] = ["uid_map", "gid_map"].map(|name| IdMap::of(process, name));
        let user = uids.inner(process.status.uids[3]).zip(gids.inner(process.status.gids[3]));
        let descriptor = process.open_live("ns/user", OFlag::O_RDONLY)?;
        Ok(Self { descriptor, uids, gids, user: user.ok_or(ProcessError::Denied)? })
    }

    /// Makes one system call inside. `call` must not allocate.
    pub fn call<T>(&self, call: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
        crate::sys::files::in_namespace(self.descriptor.as_fd(), self.user, call)
    }

    /// Runs `work` as one of the namespace's users: as we are, or else as the process's.
    pub fn as_member<T>(&self, work: impl FnOnce() -> T) -> nix::Result<T> {
        if !nix::unistd::geteuid().is_root() {
            return Ok(work());
        }
        let (uid, gid) = (self.uids.outer(self.user.0), self.gids.outer(self.user.1));
        crate::sys::files::as_user(uid, gid, &[], || Ok(work()))
    }

    /// Metadata that was read inside, with its owner in our numbers.
    pub fn translate(&self, mut stat: FileStat) -> FileStat {
        (stat.st_uid, stat.st_gid) = (self.uids.outer(stat.st_uid), self.gids.outer(stat.st_gid));
        stat
    }
}
