//! Notices a detach that waits for a kernel, which on ROCm 7.1 and 7.2 it does without a limit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::problem::{Cause, Problem};
use crate::process::{Pid, Process};

/// For how long a detach may neither read nor write.
const PATIENCE: Duration = Duration::from_secs(2);

/// What it means for the job that its detach has not returned.
pub const CONSEQUENCE: &str = "rocattach has let go. The detach goes on, and until it returns the job can neither make a queue nor exit.";

/// Watches the thread that runs a detach.
pub struct Stall<'a> {
    process: &'a Process,
    tid: Pid,
    /// Its counts of input and output, and since when they have been so.
    seen: Mutex<(Option<Vec<u8>>, Instant)>,
    has_warned: AtomicBool,
}

impl<'a> Stall<'a> {
    pub fn new(process: &'a Process, tid: Pid) -> Self {
        Self { process, tid, seen: Mutex::new((None, Instant::now())), has_warned: false.into() }
    }

    /// Looks at the thread, and gives a warning the first time that it is seen to stand still.
    pub fn look(&self) -> Option<Problem> {
        let counts = self.process.thread_io(self.tid).ok();
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.0 != counts {
            *seen = (counts, Instant::now());
        }
        (seen.1.elapsed() >= PATIENCE && !self.has_warned.swap(true, Ordering::Relaxed)).then(|| {
            Problem::new(Cause::Busy, format!("the detach in pid {} seems to have stalled", self.process.pid()))
                .detail("On ROCm 7.1 and 7.2 it waits for every running kernel, so one may be hung. `rocattach stacks` shows who waits for it.")
                .detail("Until it returns, the job can neither make a queue nor exit. Letting go does not change that.")
                .fix("wait for the kernel. If it never ends, checkpoint the job and end it with SIGKILL.")
        })
    }
}
