//! The process that writes a capture, which may be gone by the time of the delivery.

use std::sync::{Arc, OnceLock};

use crate::process::{Credentials, Process};
use crate::rocm::Job;

/// What delivery needs to know of a job.
#[derive(Clone)]
pub struct Writer {
    pub pid: i32,
    pub inner_pid: i32,
    pub user: Credentials,
    /// Its [`fingerprint`].
    pub fingerprint: String,
    /// Its `ulimit -f`, when that was last read.
    pub file_limit: Option<u64>,
    /// Nothing, if it had exited before we came.
    pub process: Option<Arc<Process>>,
}

impl Writer {
    pub fn of(job: &Job) -> Self {
        let process = job.process();
        Self {
            pid: process.pid().as_raw(),
            inner_pid: process.status().inner_pid,
            user: job.view.as_ref().map_or_else(|_| Credentials::of(process), |view| view.user.clone()),
            fingerprint: fingerprint(process).unwrap_or_default(),
            file_limit: process.file_size_limit(),
            process: Some(process.clone()),
        }
    }

    /// The process, unless it has exited.
    pub fn alive(&self) -> Option<&Arc<Process>> {
        self.process.as_ref().filter(|process| process.is_alive())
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
