//! Who holds the lock on a process, and whether they could trace it.

use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{OFlag, readlinkat};
use nix::sys::stat::fstat;

use super::namespace::IdMap;
use super::{CAP_SYS_PTRACE, Pid, Process, ProcessError};

/// The inode of the machine's first pid namespace, from which every process can be seen.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
const MOST_DESCRIPTORS: usize = 1 << 20;

/// Whether all others who hold the lock on `job` are unable to trace it. We hold it too.
pub(super) fn are_strangers(job: &Process, namespace: &OwnedFd) -> Result<bool, ProcessError> {
    let byte = Byte { inode: fstat(namespace)?.st_ino, offset: job.status.inner_pid as u64 };
    let sees_all = std::fs::read_link("/proc/self/ns/pid")?.as_os_str() == FIRST_PID_NAMESPACE;
    let mut strangers = 0;
    for pid in Process::all_pids()?.into_iter().filter(|pid| *pid != Pid::this()) {
        let process = match Process::open(pid) {
            Err(ProcessError::Gone | ProcessError::Denied) => continue,
            process => process?,
        };
        let could_trace = could_trace(&process, job);
        if sees_all && !could_trace {
            continue;
        }
        match (byte.is_held_by(&process), could_trace) {
            (Ok(true), true) => return Ok(false),
            (Ok(true), false) => strangers += 1,
            (Ok(false) | Err(ProcessError::Gone), _) | (Err(ProcessError::Denied), false) => {}
            // Of a more privileged process only the name can be read.
            (Err(ProcessError::Denied), true) => {
                let name = process.status.name.as_encoded_bytes();
                if name.starts_with(b"rocattach") || name.starts_with(b"rocprof") {
                    return Ok(false);
                }
            }
            (Err(error), _) => return Err(error),
        }
    }
    // From a container, a holder whom we cannot see may be an attacher on the host.
    Ok(sees_all || byte.locks_in(&std::fs::read("/proc/locks")?) <= strangers + 1)
}

fn could_trace(process: &Process, job: &Process) -> bool {
    let [uid, effective, ..] = process.status.uids;
    // Anyone can start a set-id program with a lock of theirs among its descriptors.
    if uid != effective {
        return false;
    }
    if uid == 0 || uid == job.status.uids[1] {
        return true;
    }
    // Anyone has every capability in a user namespace of their own, but only over what is in it.
    let is_capable = process.status.permitted >> CAP_SYS_PTRACE & 1 == 1;
    if is_capable && IdMap::of(process, "uid_map").is_whole() {
        return true;
    }
    // A namespace's owner is among its users.
    let users = IdMap::of(job, "uid_map");
    !users.is_whole() && users.inner(uid).is_some()
}

/// The byte of a pid namespace's file that stands for one process.
struct Byte {
    inode: u64,
    offset: u64,
}

impl Byte {
    fn is_held_by(&self, process: &Process) -> Result<bool, ProcessError> {
        let directory = process.open_live("fd", OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        let namespace = format!("pid:[{}]", self.inode);
        for name in crate::sys::files::names_in(directory.as_fd(), MOST_DESCRIPTORS)? {
            let info = match readlinkat(&directory, name.as_os_str()).map_err(ProcessError::from) {
                Ok(target) if target == *namespace => {
                    process.read_live(&format!("fdinfo/{}", name.display()))
                }
                Ok(_) => continue,
                Err(error) => Err(error),
            };
            match info {
                Ok(info) if self.locks_in(&info) > 0 => return Ok(true),
                Ok(_) | Err(ProcessError::Gone) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// How many of the kernel's lines, which end in `MAJOR:MINOR:INODE FIRST LAST`, are locks on it.
    fn locks_in(&self, text: &[u8]) -> usize {
        let covers = |line: &str| {
            let mut words = line.split_whitespace().rev();
            let last = words.next()?.parse().unwrap_or(u64::MAX);
            let first: u64 = words.next()?.parse().ok()?;
            let inode: u64 = words.next()?.rsplit_once(':')?.1.parse().ok()?;
            Some(inode == self.inode && (first..=last).contains(&self.offset))
        };
        String::from_utf8_lossy(text).lines().filter(|line| covers(line) == Some(true)).count()
    }
}
