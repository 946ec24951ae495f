//! A process that is remembered without holding a descriptor, so that there can be any number.

use std::sync::Arc;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::{PF_FORKNOEXEC, Pid, Process, ProcessError};

/// A process as it was seen. Its start time tells it from a later owner of its pid.
#[derive(Clone, Copy, Debug)]
pub struct ProcessRef {
    /// Its id in our pid namespace.
    pub pid: Pid,
    /// When it started, in hundredths of a second since boot.
    pub start: u64,
    /// Its id in its own pid namespace.
    pub inner_pid: i32,
    /// The id of its parent.
    pub parent: i32,
    /// Whether it had not called `exec` since it was forked.
    pub is_fork: bool,
    /// How many threads it had.
    pub threads: u32,
}

impl ProcessRef {
    /// Notes a process.
    pub fn of(process: &Process) -> Result<Self, ProcessError> {
        let (stat, status) = (process.stat()?, process.status());
        Ok(Self {
            pid: process.pid(),
            start: stat.starttime,
            inner_pid: status.inner_pid,
            parent: status.parent,
            is_fork: stat.flags & PF_FORKNOEXEC != 0,
            threads: status.threads,
        })
    }

    /// Pins it, if it is still there.
    pub fn open(&self) -> Result<Arc<Process>, ProcessError> {
        let process = Process::open(self.pid)?;
        if process.start()? == self.start { Ok(process) } else { Err(ProcessError::Gone) }
    }

    /// How long ago it started.
    pub fn age(&self) -> Duration {
        let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from);
        since_boot.saturating_sub(Duration::from_millis(self.start.saturating_mul(10)))
    }
}
