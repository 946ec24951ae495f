//! Watches a committed chain: passes signals on, catches a fault, and sees the end.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;

use super::halt::{Stop, halt};
use super::signal_frame::is_interrupted;
use super::suspension;
use super::tracer::Backoff;
use super::{CallError, Deadline, Tracer, is_in_flight};
use crate::process::{Pid, Process};
use crate::sys::ptrace::{origin, resume};

/// How often a slow call's process is checked for a freeze, which no wait reports.
const FREEZE_CHECK: Duration = Duration::from_millis(200);
/// How long a chain that may be withdrawn is left to wait, and how long to spin.
const PATIENCE: Duration = Duration::from_millis(100);
const LONGEST_SPIN: Duration = Duration::from_millis(500);
/// How long a dying thread's status is waited for.
const LONGEST_DEATH: Duration = Duration::from_secs(1);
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
    /// A step faulted, and the rest up to the clean-up was skipped.
    Rescued(Fault),
    /// A step waited for long, and the rest up to the clean-up was skipped.
    Withdrawn,
    /// This signal has ended the thread, and most likely its process.
    Killed(i32),
    /// This process is about to be suspended. The chain goes on.
    Suspended(Box<Flight>),
    /// Someone stopped the process. The chain goes on when the process does.
    Stopped,
    /// Someone froze the process. The chain goes on when the process does.
    Frozen,
    /// Our deadline has passed. The chain goes on.
    Abandoned,
}

/// A chain in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flight {
    pub(super) tid: Pid,
    pub(super) cookie: u64,
    /// The address of a word that is set once it has begun, for as long as it may be withdrawn.
    pub(super) begun: Option<u64>,
    pub(super) rescue: Registers,
    /// The fault from which it has been rescued.
    pub(super) fault: Option<Fault>,
}

/// A thread that runs a chain. Dropping this is as safe as waiting, short of a fault.
pub struct Running<'a> {
    pub(super) _tracer: &'a Tracer,
    pub(super) process: &'a Process,
    pub(super) flight: Flight,
    pub(super) is_traced: bool,
}

impl<'a> Running<'a> {
    /// Takes up the watch again, without stopping the thread. If it cannot be traced now, only its end is seen.
    pub fn again(tracer: &'a Tracer, process: &'a Process, flight: Flight) -> Self {
        let is_traced = is_in_flight(process, flight.cookie)
            && process.has_thread(flight.tid)
            && ptrace::seize(flight.tid, ptrace::Options::empty()).is_ok();
        Self { _tracer: tracer, process, flight, is_traced }
    }

    /// Waits for the chain's end. The callee's system calls do not stop the thread.
    ///
    /// While the chain takes long, `now_and_then` is called.
    pub fn wait(mut self, deadline: Deadline<'_>, now_and_then: &dyn Fn()) -> Ending {
        let Flight { tid, cookie, rescue, .. } = self.flight;
        let mut backoff = Backoff::new();
        let (mut next_freeze_check, mut is_withdrawn) = (FREEZE_CHECK, false);
        let spin_limit = self.flight.begun.and_then(|_| Some(self.processor_time()? + LONGEST_SPIN));
        let ending = loop {
            let stop = if self.is_traced { Stop::of(tid, &backoff) } else { Stop::Not };
            if let Stop::Gone(signal) = stop {
                break signal.map_or(Ending::Over, Ending::Killed);
            }
            // Looked at second: a stop after the end is the job's own affair, and a signal that it
            // stopped for is delivered when we let go.
            if !is_in_flight(self.process, cookie) {
                break self.end(&mut backoff);
            }
            match stop {
                Stop::Group => break Ending::Stopped,
                Stop::Signal(signal) => {
                    let caught = if self.flight.fault.is_none() { self.catch(signal) } else { None };
                    let rescued = caught.is_some() && ptrace::setregs(tid, rescue).is_ok();
                    let _ = resume(tid, if rescued { 0 } else { signal });
                    self.flight.fault = self.flight.fault.or(caught);
                    backoff.quicken();
                }
                Stop::Trap => drop(resume(tid, 0)),
                Stop::Not | Stop::Gone(_) => backoff.pause(),
            }
            let (must_suspend, is_over) = (suspension::is_wanted(), deadline.is_over(backoff.elapsed()));
            if must_suspend || is_over || backoff.elapsed() >= PATIENCE {
                match self.withdraw_if_stuck(spin_limit) {
                    Ok(true) => is_withdrawn = true,
                    Err(CallError::GroupStopped) => break Ending::Stopped,
                    _ => {}
                }
            }
            if must_suspend && !is_withdrawn {
                return Ending::Suspended(Box::new(self.flight));
            }
            if is_withdrawn && (must_suspend || is_over) {
                break Ending::Over;
            }
            if is_over && is_in_flight(self.process, cookie) {
                break Ending::Abandoned;
            }
            if backoff.elapsed() >= next_freeze_check {
                next_freeze_check = backoff.elapsed() + FREEZE_CHECK;
                if self.process.freezer().is_some() {
                    break Ending::Frozen;
                }
                now_and_then();
            }
        };
        let ending = if is_withdrawn && ending == Ending::Over { Ending::Withdrawn } else { ending };
        self.flight.fault.map_or(ending, Ending::Rescued)
    }

    fn processor_time(&self) -> Option<Duration> {
        Some(self.process.thread_stat(self.flight.tid).ok()?.processor_time)
    }

    /// Sends the thread home if its chain allows that and it waits for a lock, and says whether it has.
    ///
    /// One that merely gets no processor is left alone: it may be holding a lock for the chain.
    fn withdraw_if_stuck(&mut self, spin_limit: Option<Duration>) -> Result<bool, CallError> {
        let Flight { tid, cookie, begun: Some(begun), rescue, .. } = self.flight else { return Ok(false) };
        let spins = spin_limit.zip(self.processor_time()).is_some_and(|(limit, used)| used > limit);
        if !self.is_traced || !(spins || self.process.sleep_of(tid).is_some_and(|sleep| sleep.call.is_some()))
        {
            return Ok(false);
        }
        let registers = halt(tid, &AtomicBool::new(false))?;
        // Before the first step, a signal handler of the job's can be what waits.
        let is_stuck = (spins || is_interrupted(&registers))
            && is_in_flight(self.process, cookie)
            && self.process.read_word(begun).is_ok_and(|word| word == 1)
            && ptrace::setregs(tid, rescue).is_ok();
        resume(tid, 0)?;
        if is_stuck {
            self.flight.begun = None;
        }
        Ok(is_stuck)
    }

    /// The ending of a chain that is no longer in flight. A dying process loses its memory a moment
    /// before the signal that ends it is reported.
    fn end(&self, backoff: &mut Backoff) -> Ending {
        let start = backoff.elapsed();
        let is_dying = || self.is_traced && self.process.read_word(self.flight.cookie).is_err();
        while is_dying() && backoff.elapsed() < start + LONGEST_DEATH {
            if let Stop::Gone(signal) = Stop::of(self.flight.tid, backoff) {
                return signal.map_or(Ending::Over, Ending::Killed);
            }
            backoff.pause();
        }
        Ending::Over
    }

    /// The fault, if the thread brought this signal on itself. Other senders' signals are the job's.
    fn catch(&self, signal: i32) -> Option<Fault> {
        if signal != libc::SIGABRT && !SYNCHRONOUS.contains(&signal) {
            return None;
        }
        // A program can go on from these two, so where it has a handler, or ignores them, they are its own.
        let tid = self.flight.tid;
        let is_handled = || {
            self.process.thread_status(tid).is_ok_and(|it| (it.caught | it.ignored) >> (signal - 1) & 1 == 1)
        };
        if [libc::SIGTRAP, libc::SIGSYS].contains(&signal) && is_handled() {
            return None;
        }
        let (info, registers) = (origin(tid).ok()?, ptrace::getregs(tid).ok()?);
        let raised = info.code == libc::SI_TKILL
            && info.sender == self.process.status().inner_pid
            && RAISING.contains(&(registers.orig_rax as i64));
        if !(raised || info.code > 0) {
            return None;
        }
        let words = self.process.readable_words(registers.rsp, 2048);
        Some(Fault { signal, trail: std::iter::once(registers.rip).chain(words).collect() })
    }
}
