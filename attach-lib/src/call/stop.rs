//! Stops one thread, and commits a chain to it.

use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace::{self, Options};

use super::signal_frame::{ERESTARTNOHAND, is_interrupted, signal_form};
use super::tracer::Pace;
use super::waits::Wait;
use super::{CallError, Chain, Deadline, Flight, Gadgets, Running, Tracer, lies_under_a_chain};
use crate::process::{Maps, Pid, Process, ProcessError};
use crate::sys::ptrace::{Report, origin, peek, resume, signal_mask, xsave_area};

/// The code segment of 64-bit user mode.
const LONG_MODE: u64 = 0x33;
/// A thread that takes longer to stop is frozen or stuck in the kernel.
const LONGEST_STOP: Duration = Duration::from_secs(5);
/// The stack that a callee is sure of: half of a musl thread's.
const CALLEE_ROOM: u64 = 64 << 10;
/// Waits that fail with EINTR on a bare stop, having done nothing, and can simply be issued again.
const FRAGILE_WAITS: [i64; 11] = [
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
];

/// What a traced thread has stopped for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// It has not.
    Not,
    /// Our interrupt, or the end of a group stop.
    Trap,
    /// Someone stopped the whole process.
    Group,
    /// It is about to receive this signal.
    Signal(i32),
    /// It has exited: by this signal, if one ended it.
    Gone(Option<i32>),
}

impl Stop {
    /// Looks at a traced thread.
    pub fn of(tid: Pid, pace: &Pace) -> Self {
        let status = match peek(tid) {
            Report::Stopped(status) => status,
            Report::Gone => return Self::Gone(None),
            Report::Killed(signal) => return Self::Gone(Some(signal)),
            // A program that hosts this library may have taken the report with a wait of its own.
            Report::Nothing => match pace.is_slow().then(|| origin(tid)) {
                Some(Ok(info)) if info.code >> 8 == libc::PTRACE_EVENT_STOP => info.code,
                Some(Ok(info)) => info.signal,
                _ => return Self::Not,
            },
        };
        match (status >> 8, status & 0xff) {
            (0, signal) => Self::Signal(signal),
            (_, libc::SIGTRAP) => Self::Trap,
            _ => Self::Group,
        }
    }
}

/// A thread that we hold stopped and have not changed. It goes on when its [`Tracer`] ends.
pub struct Stopped<'a> {
    tracer: &'a Tracer,
    process: &'a Process,
    tid: Pid,
    registers: Registers,
}

impl<'a> Stopped<'a> {
    /// Stops one thread of `process`. The others run on: they may hold locks that a callee needs.
    pub fn seize(
        tracer: &'a Tracer,
        process: &'a Process,
        tid: Pid,
        deadline: Deadline<'_>,
    ) -> Result<Self, CallError> {
        // Asked before, so that a stranger who has the id now is not seized, and after, so that one
        // who got it in between is at least not stopped.
        let is_ours = || if process.has_thread(tid) { Ok(()) } else { Err(CallError::ThreadGone) };
        is_ours()?;
        ptrace::seize(tid, Options::empty())?;
        is_ours()?;
        ptrace::interrupt(tid)?;
        let deadline = Deadline { timeout: LONGEST_STOP, ..deadline };
        let mut pace = Pace::new();
        loop {
            match Stop::of(tid, &pace) {
                Stop::Trap => break,
                Stop::Group => return Err(CallError::GroupStopped),
                Stop::Gone(_) => return Err(CallError::ThreadGone),
                _ if deadline.is_over(pace.elapsed()) => return Err(CallError::NeverStopped),
                Stop::Not => pace.pause(),
                Stop::Signal(signal) => {
                    // Any stop uses up a pending interrupt.
                    ptrace::interrupt(tid)?;
                    resume(tid, signal)?;
                }
            }
        }
        let mut registers = ptrace::getregs(tid)?;
        if registers.cs != LONG_MODE {
            return Err(CallError::NotLongMode);
        }
        if registers.rax as i64 == -i64::from(libc::EINTR)
            && FRAGILE_WAITS.contains(&(registers.orig_rax as i64))
        {
            // The thread moved on between our look and our stop. With this result the kernel issues
            // the wait again, unless a real signal's handler runs first.
            registers.rax = ERESTARTNOHAND as u64;
            ptrace::setregs(tid, registers)?;
        }
        Ok(Self { tracer, process, tid, registers })
    }

    /// Whether it was asleep in a wait that can be issued again.
    pub fn was_waiting(&self) -> bool {
        let r = &self.registers;
        is_interrupted(r)
            && Wait::of(self.process, r.orig_rax, [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]).is_some()
    }

    /// Writes into memory of ours in the process. Unlike a chain's steps, that happens at once.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), CallError> {
        Ok(self.process.write_memory(self.tid, address, bytes)?)
    }

    /// Whether it is in a system call that only the kernel knows how to go on with.
    pub fn is_restarting(&self) -> bool {
        self.registers.orig_rax == libc::SYS_restart_syscall as u64
    }

    /// Whether it is at the start of a chain that another attacher committed.
    pub fn is_in_a_chain(&self, maps: &Maps) -> bool {
        let rsp = self.registers.rsp;
        let end = maps.at(rsp).ok().flatten().map_or(u64::MAX, |stack| stack.end);
        lies_under_a_chain(self.process, rsp..end)
    }

    /// An empty chain that brings the thread back to where it is, with its `errno` if we know where
    /// that lies from the thread pointer.
    pub fn chain(&self, gadgets: Gadgets, errno_offset: Option<i64>) -> Result<Chain, CallError> {
        let xsave = signal_form(xsave_area(self.tid)?, crate::sys::xsave_offset)?;
        let mut chain = Chain::new(self.registers, signal_mask(self.tid)?, xsave, gadgets);
        let mut value = [0; 4];
        if let Some(address) =
            errno_offset.and_then(|offset| self.registers.fs_base.checked_add_signed(offset))
            && self.process.read_memory(address, &mut value).is_ok()
        {
            chain.restore(address, u32::from_le_bytes(value));
        }
        Ok(chain)
    }

    /// Writes the chain and starts it. After an error the thread is as it was.
    pub fn commit(self, chain: Chain, maps: &Maps) -> Result<Running<'a>, CallError> {
        let block = chain.finish();
        self.check_room(block.start, maps)?;
        self.process.write_memory(self.tid, block.start, &block.bytes)?;
        ptrace::setregs(self.tid, block.first)?;
        // Only the thread's death makes this fail, and the wait reports that.
        let _ = resume(self.tid, 0);
        let flight = Flight { tid: self.tid, cookie: block.cookie, rescue: block.rescue, fault: None };
        Ok(Running { _tracer: self.tracer, process: self.process, flight, is_traced: true })
    }

    fn check_room(&self, start: u64, maps: &Maps) -> Result<(), CallError> {
        let rsp = self.registers.rsp;
        let stack = maps
            .at(rsp.saturating_sub(1))?
            .filter(|stack| stack.writable)
            .ok_or(ProcessError::Memory(rsp))?;
        let floor = start.saturating_sub(CALLEE_ROOM);
        // The main thread's stack grows by itself, though not for our write.
        let grows = self.tid == self.process.pid() && maps.at(stack.start.saturating_sub(1))?.is_none();
        if stack.start > if grows { start } else { floor } {
            return Err(CallError::StackTooSmall { free: rsp - stack.start, needed: rsp - floor });
        }
        Ok(())
    }
}
