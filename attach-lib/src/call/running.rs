//! Watches a committed chain: passes signals on, catches a fault, and sees the end.

use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;

use super::stop::Stop;
use super::tracer::Pace;
use super::{Deadline, Tracer, is_in_flight};
use crate::process::{Pid, Process};
use crate::sys::ptrace::{origin, resume};

/// How often a slow call's process is checked for a freeze, which no wait reports.
const FREEZE_CHECK: Duration = Duration::from_millis(200);
/// What the kernel sends a thread for an instruction or a system call that it cannot go on from.
const SYNCHRONOUS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];
/// Where a thread is when its own `raise` arrives: in the send, or in the unblocking after it.
const RAISING: [i64; 3] = [libc::SYS_tgkill, libc::SYS_tkill, libc::SYS_rt_sigprocmask];

/// A fault or an `abort` from which a thread was brought home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The signal that was dropped.
    pub signal: i32,
    /// The instruction pointer, then the words on top of the stack, among them return addresses.
    pub trail: Vec<u64>,
}

/// How the watch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The chain is no longer running: it has reached its end, or its program is gone.
    Over,
    /// A step faulted, and the rest was skipped.
    Rescued(Fault),
    /// Someone stopped the process. The chain goes on when the process does.
    Stopped,
    /// Someone froze the process. The chain goes on when the process does.
    Frozen,
    /// Our deadline has passed. The chain goes on.
    Abandoned,
}

/// A thread that runs a chain. Dropping this is as safe as waiting, short of a fault.
pub struct Running<'a> {
    pub(super) _tracer: &'a Tracer,
    pub(super) process: &'a Process,
    pub(super) tid: Pid,
    pub(super) cookie: u64,
    pub(super) rescue: Registers,
}

impl Running<'_> {
    /// Waits for the chain's end. The callee's system calls do not stop the thread.
    pub fn wait(self, deadline: Deadline<'_>) -> Ending {
        let mut pace = Pace::new();
        let mut next_freeze_check = FREEZE_CHECK;
        let mut fault = None;
        let ending = loop {
            let stop = Stop::of(self.tid, &pace);
            // Looked at second: a stop after the end is the job's own affair, and a signal that it
            // stopped for is delivered when we let go.
            if stop == Stop::Gone || !is_in_flight(self.process, self.cookie) {
                break Ending::Over;
            }
            match stop {
                Stop::Group => break Ending::Stopped,
                Stop::Signal(signal) => {
                    let caught = self.catch(signal).filter(|_| fault.is_none());
                    let rescued = caught.is_some() && ptrace::setregs(self.tid, self.rescue).is_ok();
                    let _ = resume(self.tid, if rescued { 0 } else { signal });
                    fault = fault.or(caught);
                    pace.quicken();
                }
                Stop::Trap => drop(resume(self.tid, 0)),
                Stop::Not | Stop::Gone => pace.pause(),
            }
            if deadline.is_over(pace.elapsed()) {
                break if is_in_flight(self.process, self.cookie) { Ending::Abandoned } else { Ending::Over };
            }
            if pace.elapsed() >= next_freeze_check {
                next_freeze_check = pace.elapsed() + FREEZE_CHECK;
                if self.process.freezer().is_some() {
                    break Ending::Frozen;
                }
            }
        };
        fault.map_or(ending, Ending::Rescued)
    }

    /// The fault, if the thread brought this signal on itself. Other senders' signals are the job's.
    fn catch(&self, signal: i32) -> Option<Fault> {
        if signal != libc::SIGABRT && !SYNCHRONOUS.contains(&signal) {
            return None;
        }
        let (info, registers) = (origin(self.tid).ok()?, ptrace::getregs(self.tid).ok()?);
        let raised = info.code == libc::SI_TKILL
            && info.sender == self.process.status().inner_pid
            && RAISING.contains(&(registers.orig_rax as i64));
        if !(raised || info.code > 0) {
            return None;
        }
        let mut stack = [0; 2048];
        let length = self.process.read_some_memory(registers.rsp & !7, &mut stack).unwrap_or(0);
        let words = stack[..length].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        Some(Fault { signal, trail: std::iter::once(registers.rip).chain(words).collect() })
    }
}
