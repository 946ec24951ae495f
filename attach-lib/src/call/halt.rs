//! Brings a traced thread to a stop, and tells its stops apart.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::ptrace;

use super::CallError;
use super::signal_frame::ERESTARTNOHAND;
use super::tracer::Backoff;
use crate::process::Pid;
use crate::sys::ptrace::{Report, origin, peek, resume};

/// The code segment of 64-bit user mode.
const LONG_MODE: u64 = 0x33;
/// A thread that takes longer to stop is frozen or stuck in the kernel.
const LONGEST_STOP: Duration = Duration::from_secs(5);
/// Waits that fail with EINTR on a bare stop, having done nothing, and can simply be issued again.
const FRAGILE_WAITS: [i64; 18] = [
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_io_uring_enter,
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
    pub fn of(tid: Pid, backoff: &Backoff) -> Self {
        let status = match peek(tid) {
            Report::Stopped(status) => status,
            Report::Gone => return Self::Gone(None),
            Report::Killed(signal) => return Self::Gone(Some(signal)),
            // A program that hosts this library may have taken the report with a wait of its own.
            Report::Nothing => match backoff.is_slow().then(|| origin(tid)) {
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

/// Stops a traced thread, and gives its registers.
pub(super) fn halt(tid: Pid, give_up: &AtomicBool) -> Result<Registers, CallError> {
    ptrace::interrupt(tid)?;
    let mut backoff = Backoff::new();
    loop {
        match Stop::of(tid, &backoff) {
            Stop::Trap => break,
            Stop::Group => return Err(CallError::GroupStopped),
            Stop::Gone(_) => return Err(CallError::ThreadGone),
            _ if backoff.elapsed() >= LONGEST_STOP || give_up.load(Ordering::Relaxed) => {
                return Err(CallError::NeverStopped);
            }
            Stop::Not => backoff.pause(),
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
    if registers.rax as i64 == -i64::from(libc::EINTR) && FRAGILE_WAITS.contains(&(registers.orig_rax as i64))
    {
        // The thread moved on between our look and our stop. With this result the kernel issues
        // the wait again, unless a real signal's handler runs first.
        registers.rax = ERESTARTNOHAND as u64;
        ptrace::setregs(tid, registers)?;
    }
    Ok(registers)
}
