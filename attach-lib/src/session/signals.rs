//! Keeps a job's signal handlers its own across a call.
//!
//! When it starts, rocprofv3's tool installs a logger's handlers, which do not chain. The kernel resets a
//! handler too, when a fault meets a blocked signal.

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGQUIT, SIGSEGV, SIGSYS, SIGTERM, SIGTRAP};

use super::caller::Caller;
use super::error::Error;
use super::footing::Footing;
use crate::call::Chain;
use crate::process::Process;
use crate::rocm::names;

/// What a callee can bring on itself.
const FAULTS: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];
/// What else a tool may take when it starts.
const ENDINGS: [i32; 4] = [SIGTERM, SIGHUP, SIGINT, SIGQUIT];
/// The size of the kernel's `sigaction`, which begins with the handler.
const ACTION: u64 = 32;

/// The signals that one call's chain looks after.
pub struct Signals {
    /// The faults that are unblocked in the call, as bits.
    unblocked: u64,
    /// Those whose handlers are saved.
    saved: Vec<i32>,
    /// Room for two actions each: the saved one, and the one that it has displaced again.
    scratch: u64,
}

impl Signals {
    /// Chooses them for a call that may start a tool, or for another.
    pub fn new(process: &Process, footing: Footing, starts_tool: bool) -> Self {
        // A signal that the job blocks may be pending, or may come, and must not find a thread that takes it.
        // While a thread waits for signals, its mask does not show them.
        let is_waiting = |(number, _)| number == libc::SYS_rt_sigtimedwait as u64;
        let blocked = match process.thread_status(process.pid()) {
            Ok(main)
                if !process.sleep_of(process.pid()).and_then(|sleep| sleep.call).is_some_and(is_waiting) =>
            {
                main.blocked
            }
            _ => u64::MAX,
        };
        let unblocked = FAULTS.into_iter().map(bit).sum::<u64>() & !blocked;
        let saved = if starts_tool {
            [&FAULTS[..], &ENDINGS].concat()
        } else {
            FAULTS.into_iter().filter(|signal| blocked & bit(*signal) != 0).collect()
        };
        Self { unblocked, saved, scratch: footing.region.scratch() }
    }

    fn actions(&self) -> impl Iterator<Item = (i32, u64)> {
        self.saved.iter().copied().zip((self.scratch..).step_by(2 * ACTION as usize))
    }

    /// Sets the mask, and adds the steps that save the handlers.
    pub fn save(&self, caller: &Caller<'_>, chain: &mut Chain) {
        chain.step_mask &= !self.unblocked;
        for (signal, saved) in self.actions() {
            sigaction(caller, chain, signal, 0, saved);
        }
    }

    /// Adds the steps that put them back.
    pub fn restore(&self, caller: &Caller<'_>, chain: &mut Chain) {
        for (signal, saved) in self.actions() {
            sigaction(caller, chain, signal, saved, saved + ACTION);
        }
    }

    /// After the chain: gives back a handler that the job itself has installed during the call.
    pub fn keep_new_handlers(&self, caller: &Caller<'_>, footing: Footing) -> Result<(), Error> {
        let (job, process) = (caller.job, caller.job.process());
        let is_the_jobs = |handler: u64| {
            let file = job.maps.object_at(handler).map(|object| &object.file);
            handler == libc::SIG_IGN as u64
                || file.is_some_and(|file| !names::may_hold_tools_handler(&file.path))
        };
        let is_new =
            |(_, saved): &(i32, u64)| match (process.read_word(*saved), process.read_word(saved + ACTION)) {
                (Ok(before), Ok(displaced)) => displaced != before && is_the_jobs(displaced),
                _ => false,
            };
        let new: Vec<_> = self.actions().filter(is_new).collect();
        if new.is_empty() {
            return Ok(());
        }
        caller.prepare(footing.threads(), &|_, chain| {
            for (signal, saved) in &new {
                sigaction(caller, chain, *signal, saved + ACTION, 0);
            }
            Ok(())
        })
    }
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The system call itself: a tool may have replaced the C library's function.
fn sigaction(caller: &Caller<'_>, chain: &mut Chain, signal: i32, new: u64, old: u64) {
    chain.call(caller.code.syscall, &[libc::SYS_rt_sigaction as u64, signal as u64, new, old, 8], None);
}
