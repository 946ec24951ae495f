//! The process that writes a capture, which may be gone by the time of the delivery.

use std::sync::{Arc, OnceLock};

use nix::sys::statfs::TMPFS_MAGIC;

use super::room::{LEAST, RoomLimit, room};
use crate::process::{Credentials, Entry, Process};
use crate::rocm::region::Region;
use crate::rocm::{BUFFER, Job};
use crate::text::size;

/// What delivery needs to know of a job.
#[derive(Clone)]
pub struct JobUser {
    pub pid: i32,
    pub inner_pid: i32,
    pub credentials: Credentials,
    /// Its [`fingerprint`].
    pub fingerprint: String,
    /// Its `ulimit -f`, when that was last read.
    pub file_limit: Option<u64>,
    /// Nothing, if it had exited before we came.
    pub process: Option<Arc<Process>>,
    /// The address of its `environ`, which leads to our mapping in it.
    pub environ: u64,
    pub limit: RoomLimit,
    /// The bytes that its tool writes into the temporary directory at a detach.
    pub buffers: u64,
}

impl JobUser {
    pub fn of(job: &Job) -> Self {
        let process = job.process();
        Self {
            pid: process.pid().as_raw(),
            inner_pid: process.status().inner_pid,
            credentials: job
                .view
                .as_ref()
                .map_or_else(|_| Credentials::of(process), |view| view.user.clone()),
            fingerprint: fingerprint(process).unwrap_or_default(),
            file_limit: process.file_size_limit(),
            process: Some(process.clone()),
            environ: job.libc.environment.address(),
            limit: RoomLimit::default(),
            buffers: 0,
        }
    }

    /// The process, unless it has exited.
    pub fn alive(&self) -> Option<&Arc<Process>> {
        self.process.as_ref().filter(|process| process.is_alive())
    }

    /// The process and our mapping in it, unless it has exited or has become another program.
    pub fn region(&self) -> Option<(&Process, Region)> {
        let process = self.process.as_deref()?;
        Some((process, Region::find(process, self.environ).ok()??))
    }

    /// Whether it has called `exit`, or is gone in another way.
    pub fn has_begun_to_exit(&self) -> bool {
        let is_running = |process: &Arc<Process>| match Region::find(process, self.environ) {
            Ok(Some(region)) => process.read_word(region.exit_flag()).is_ok_and(|flag| flag == 0),
            // A session of format 1 has ended without one.
            found => found.is_ok(),
        };
        !self.alive().is_some_and(is_running)
    }

    /// With less room than this for its buffers, a capture is not begun.
    pub fn least_room(&self) -> u64 {
        LEAST.max(self.buffers + LEAST / 2)
    }

    /// A sentence about that.
    pub fn why_room(&self) -> String {
        let (least, each) = (size(self.least_room()), size(BUFFER));
        format!("It needs {least}: the tool writes {each} for each kind of record, however few there are.")
    }

    /// The bytes that it can add below a directory. One that lives in memory has no more than it can be charged for.
    pub fn room(&self, directory: &Entry) -> u64 {
        let is_in_memory = directory.file_system().is_ok_and(|disk| disk.filesystem_type() == TMPFS_MAGIC);
        let memory = self.process.as_ref().filter(|_| is_in_memory).and_then(|process| process.memory_left());
        room(directory).min(self.limit.below(directory, true)).min(memory.unwrap_or(u64::MAX))
    }
}

/// A line that tells a process from every other, on any machine and at any time. It reads the same
/// inside the process's container as outside.
pub fn fingerprint(process: &Process) -> Option<String> {
    let (namespace, start) = (process.link("ns/pid").ok()?, process.start().ok()?);
    Some(format!(
        "{} {} {} {start}\n",
        boot_id().unwrap_or("-"),
        namespace.display(),
        process.status().inner_pid
    ))
}

/// What the kernel calls this run of the machine.
pub fn boot_id() -> Option<&'static str> {
    static ID: OnceLock<Option<String>> = OnceLock::new();
    ID.get_or_init(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok())
        .as_deref()
        .map(str::trim)
}
