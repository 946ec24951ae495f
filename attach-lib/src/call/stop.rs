//! Holds one thread stopped, and commits a chain to it.

use std::cell::Cell;
use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace::{self, Options};

use super::halt::halt;
use super::signal_frame::{is_interrupted, signal_form};
use super::stack::Stack;
use super::waits::Wait;
use super::{CallError, Chain, Deadline, Flight, Gadgets, Running, Tracer, lies_under_a_chain, seccomp};
use crate::process::{Maps, Pid, Process};
use crate::sys::ptrace::{resume, signal_mask, xsave_area};

/// A thread that we hold stopped and have not changed. It goes on when its [`Tracer`] ends.
pub struct Stopped<'a> {
    tracer: &'a Tracer,
    process: &'a Process,
    tid: Pid,
    registers: Registers,
    has_written: Cell<bool>,
}

/// Stops one thread, hands its registers to `copy`, and lets it go on as it was.
pub fn while_stopped<T: Send>(
    process: &Process,
    tid: Pid,
    copy: impl FnOnce(&Registers) -> T + Send,
) -> Result<T, CallError> {
    let _tracing = super::begin_tracing();
    Tracer::run(|tracer| {
        let deadline = Deadline { timeout: Duration::MAX, give_up: &false.into(), alert: &drop };
        let copied = copy(&Stopped::seize(tracer, process, tid, deadline)?.registers);
        // The tracer's end would let it go too, but later.
        let _ = ptrace::detach(tid, None);
        Ok(copied)
    })?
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
        Ok(Self { tracer, process, tid, registers: halt(tid, deadline.give_up)?, has_written: false.into() })
    }

    /// Whether it was asleep in a wait that can be issued again.
    pub fn was_waiting(&self) -> bool {
        let r = &self.registers;
        is_interrupted(r)
            && Wait::of(self.process, r.orig_rax, [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]).is_some()
    }

    /// Writes into memory of ours in the process. Unlike a chain's steps, that happens at once.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), CallError> {
        self.has_written.set(true);
        Ok(self.process.write_memory(self.tid, address, bytes)?)
    }

    /// Whether anything has been written into the process through it.
    pub fn has_written(&self) -> bool {
        self.has_written.get()
    }

    /// Its stack pointer.
    pub fn stack_pointer(&self) -> u64 {
        self.registers.rsp
    }

    fn stack<'m>(&self, maps: &'m Maps) -> Result<Stack<'m>, CallError> {
        Ok(Stack::of(maps, self.tid, &self.registers)?)
    }

    /// Whether it is on the stack that it was started with, rather than a fiber's.
    pub fn is_on_its_own_stack(&self, maps: &Maps) -> Result<bool, CallError> {
        Ok(self.stack(maps)?.is_own())
    }

    /// Whether its seccomp filters let all these system calls through, if that can be read.
    pub fn may_make(&self, calls: &[[u64; 7]]) -> Option<bool> {
        seccomp::allow(self.tid, calls)
    }

    /// Whether it has yet to take the last instructions of a chain that has ended.
    pub fn is_coming_home(&self, gadgets: &Gadgets) -> bool {
        let is_in = |start: u64, length| self.registers.rip.wrapping_sub(start) < length;
        is_in(gadgets.store, 5) || is_in(gadgets.restorer, 8)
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
    pub fn commit(&self, chain: Chain, maps: &Maps) -> Result<Running<'a>, CallError> {
        let block = chain.finish();
        self.stack(maps)?.check_room(block.start)?;
        self.write(block.start, &block.bytes)?;
        for (address, bytes) in &block.apart {
            self.write(*address, bytes)?;
        }
        ptrace::setregs(self.tid, block.first)?;
        // Only the thread's death makes this fail, and the wait reports that.
        let _ = resume(self.tid, 0);
        let flight = Flight {
            tid: self.tid,
            cookie: block.cookie,
            begun: block.begun,
            rescue: block.rescue,
            fault: None,
        };
        Ok(Running { _tracer: self.tracer, process: self.process, flight, is_traced: true })
    }
}
