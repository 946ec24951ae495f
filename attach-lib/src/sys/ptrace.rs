//! The ptrace and wait calls that must carry real-time signals or that nix does not have.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::without_provenance_mut;

use nix::errno::Errno;
use nix::unistd::Pid;

/// The register set that holds the XSAVE area.
const NT_X86_XSTATE: usize = 0x202;
const PTRACE_GETSIGMASK: u32 = 0x420a;
const PTRACE_SECCOMP_GET_FILTER: u32 = 0x420c;
/// Room for any XSAVE area: the largest today, with AMX, is 11,008 bytes.
const XSAVE_ROOM: usize = 16 << 10;

/// What the kernel has to say about a traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    /// It runs or sleeps.
    Nothing,
    /// It is in a ptrace stop: the signal, with the event in the next byte.
    Stopped(i32),
    /// This signal has ended it.
    Killed(i32),
    /// It has exited, or no longer goes by this id.
    Gone,
}

/// Looks at a traced thread without waiting and without consuming its status.
///
/// Leaving the status in place means that no child of ours is reaped, and that a signal which the
/// thread stopped for is still delivered if this process dies before resuming it.
pub fn peek(tid: Pid) -> Report {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is a whole siginfo for the kernel to fill.
    if unsafe { libc::waitid(libc::P_PID, tid.as_raw() as _, info.as_mut_ptr(), flags) } != 0 {
        return if Errno::last() == Errno::EINTR { Report::Nothing } else { Report::Gone };
    }
    // SAFETY: all zeroes are a valid siginfo, and waitid fills only the fields of a child's report.
    let (pid, code, status) = unsafe {
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };
    if pid == 0 {
        return Report::Nothing;
    }
    match code {
        libc::CLD_KILLED | libc::CLD_DUMPED => Report::Killed(status),
        libc::CLD_TRAPPED | libc::CLD_STOPPED => Report::Stopped(status),
        _ => Report::Gone,
    }
}

/// The parts of a siginfo that say where a signal came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The signal's number.
    pub signal: i32,
    /// Its `si_code`: positive when the kernel raised it.
    pub code: i32,
    /// The sender's pid in the thread's namespace. Meaningful only when a process sent it.
    pub sender: i32,
}

/// The origin of the signal that a stopped thread is about to receive.
pub fn origin(tid: Pid) -> nix::Result<Origin> {
    let info = nix::sys::ptrace::getsiginfo(tid)?;
    // SAFETY: the kernel wrote the whole siginfo, and any bits are a valid pid.
    let sender = unsafe { info.si_pid() };
    Ok(Origin { signal: info.si_signo, code: info.si_code, sender })
}

/// Resumes a stopped thread, delivering `signal` unless it is 0.
pub fn resume(tid: Pid, signal: i32) -> nix::Result<()> {
    let (none, signal) =
        (without_provenance_mut::<c_void>(0), without_provenance_mut::<c_void>(signal as usize));
    // SAFETY: this request treats both arguments as numbers.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_CONT, tid.as_raw(), none, signal) }).map(drop)
}

/// A stopped thread's signal mask.
pub fn signal_mask(tid: Pid) -> nix::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes as many bytes as the third argument says, and `mask` has them.
    Errno::result(unsafe {
        libc::ptrace(PTRACE_GETSIGMASK as _, tid.as_raw(), size_of::<u64>(), &raw mut mask)
    })?;
    Ok(mask)
}

/// A stopped thread's XSAVE area, as long as the kernel says it is.
pub fn xsave_area(tid: Pid) -> nix::Result<Vec<u8>> {
    let mut area = vec![0u8; XSAVE_ROOM];
    let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // SAFETY: `vector` describes `area`, and the kernel writes no more than its length.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_GETREGSET, tid.as_raw(), NT_X86_XSTATE, &raw mut vector)
    })?;
    if vector.iov_len >= XSAVE_ROOM {
        return Err(Errno::E2BIG);
    }
    area.truncate(vector.iov_len);
    Ok(area)
}

/// One of a stopped thread's seccomp filters. Past the last, it fails with ENOENT.
pub fn seccomp_filter(tid: Pid, index: usize) -> nix::Result<Vec<libc::sock_filter>> {
    let mut filter = vec![libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; libc::BPF_MAXINSNS as usize];
    // SAFETY: the kernel takes no filter of more instructions than `filter` has, and writes just that one.
    let length = Errno::result(unsafe {
        libc::ptrace(PTRACE_SECCOMP_GET_FILTER as _, tid.as_raw(), index, filter.as_mut_ptr())
    })?;
    filter.truncate(length as usize);
    Ok(filter)
}
