//! A process's threads, children and open files.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::fcntl::OFlag;
use nix::sys::stat::fstatat;

use super::{Pid, Process, ProcessError, Stat, Status};

/// The most threads or descriptors that are listed: the kernel's own ceiling on pids.
const MOST_ENTRIES: usize = 1 << 22;

/// Whether a system call with these arguments waits on a futex with no time-out.
///
/// Only such a wait can be issued again with nothing lost: a wake-up in between changes the futex
/// word, so that the second wait returns at once.
pub fn is_untimed_futex_wait(number: u64, operation: u64, timeout: u64) -> bool {
    let command = operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    number == libc::SYS_futex as u64
        && matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)
        && timeout == 0
}

/// Where a thread sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sleep {
    /// Its stack pointer.
    pub stack_pointer: u64,
    /// Its instruction pointer.
    pub instruction_pointer: u64,
    /// The number and the arguments of its system call, if it is in one.
    pub call: Option<(u64, [u64; 6])>,
}

impl Process {
    fn numbered_entries(&self, directory: &str) -> Result<Vec<i32>, ProcessError> {
        let directory = self.open_at(directory, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        let names = crate::sys::files::names_in(directory.as_fd(), MOST_ENTRIES)?;
        Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
    }

    /// Its threads, oldest first.
    pub fn threads(&self) -> Result<Vec<Pid>, ProcessError> {
        Ok(self.numbered_entries("task")?.into_iter().map(Pid::from_raw).collect())
    }

    /// Whether `tid` is one of its threads.
    pub fn has_thread(&self, tid: Pid) -> bool {
        fstatat(&self.directory, format!("task/{tid}").as_str(), nix::fcntl::AtFlags::empty()).is_ok()
    }

    /// The status of one of its threads now.
    pub fn thread_status(&self, tid: Pid) -> Result<Status, ProcessError> {
        Status::parse(&self.read(&format!("task/{tid}/status"))?)
    }

    /// The `stat` line of one of its threads now.
    pub fn thread_stat(&self, tid: Pid) -> Result<Stat, ProcessError> {
        self.parse_stat(&format!("task/{tid}/stat"))
    }

    /// For how long a thread has run, more exactly than its `stat` says, if the kernel counts that.
    pub fn thread_run_time(&self, tid: Pid) -> Option<std::time::Duration> {
        let line = self.read(&format!("task/{tid}/schedstat")).ok()?;
        let nanoseconds = str::from_utf8(&line).ok()?.split(' ').next()?.parse().ok()?;
        (nanoseconds > 0).then(|| std::time::Duration::from_nanos(nanoseconds))
    }

    /// A thread's counts of what it has read and written, to be compared with later ones.
    pub fn thread_io(&self, tid: Pid) -> Result<Vec<u8>, ProcessError> {
        self.read(&format!("task/{tid}/io"))
    }

    /// Its oldest thread with this name.
    pub fn thread_named(&self, name: &str) -> Result<Option<Pid>, ProcessError> {
        let is_named = |tid: &Pid| {
            self.read(&format!("task/{tid}/comm"))
                .is_ok_and(|comm| comm.strip_suffix(b"\n") == Some(name.as_bytes()))
        };
        Ok(self.threads()?.into_iter().find(is_named))
    }

    /// Where a thread sleeps, unless it is running or that cannot be read.
    pub fn sleep_of(&self, tid: Pid) -> Option<Sleep> {
        self.try_sleep_of(tid).ok()?
    }

    /// Where a thread sleeps, unless it is running.
    pub fn try_sleep_of(&self, tid: Pid) -> Result<Option<Sleep>, ProcessError> {
        // The system call's number and six arguments, or only -1; then the stack and instruction pointers.
        let line = self.read(&format!("task/{tid}/syscall"))?;
        let words: Vec<_> = str::from_utf8(&line).unwrap_or_default().split_whitespace().collect();
        let hex = |index: usize| u64::from_str_radix(words.get(index)?.strip_prefix("0x")?, 16).ok();
        let call =
            || Some((words.first()?.parse().ok()?, [hex(1)?, hex(2)?, hex(3)?, hex(4)?, hex(5)?, hex(6)?]));
        let pointers = words.len().checked_sub(2).and_then(|last| hex(last).zip(hex(last + 1)));
        Ok(pointers.map(|(stack_pointer, instruction_pointer)| Sleep {
            stack_pointer,
            instruction_pointer,
            call: call(),
        }))
    }

    /// Its children, or nothing if this kernel keeps no such lists or they cannot be read.
    pub fn children(&self) -> Option<Vec<Pid>> {
        let mut children = Vec::new();
        let is_alone = self.status.threads == 1;
        for tid in if is_alone { vec![self.pid] } else { self.threads().ok()? } {
            match self.read(&format!("task/{tid}/children")) {
                Ok(list) => children.extend(
                    String::from_utf8_lossy(&list).split_whitespace().flat_map(str::parse).map(Pid::from_raw),
                ),
                Err(_) if self.has_thread(tid) => return None,
                Err(_) => {}
            }
        }
        Some(children)
    }

    /// The files that it has open for writing, as we would spell them.
    pub fn files_being_written(&self) -> Result<Vec<PathBuf>, ProcessError> {
        let directory = format!("task/{}/fd", self.reader());
        let written = |fd: i32| {
            let link = format!("{directory}/{fd}");
            // The link's own mode bits say how the file was opened.
            let mode = fstatat(&self.directory, link.as_str(), nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW)
                .ok()?
                .st_mode;
            let target = (mode & libc::S_IWUSR != 0)
                .then(|| nix::fcntl::readlinkat(&self.directory, link.as_str()).ok())??;
            target.as_bytes().starts_with(b"/").then(|| target.into())
        };
        Ok(self.numbered_entries(&directory)?.into_iter().filter_map(written).collect())
    }
}
