//! What is tried only in a child process, because it may end the process that tries it.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

/// Has the program killed when the thread that starts it dies, and keeps it from dumping core.
pub fn leave_nothing_behind(command: &mut Command) -> &mut Command {
    let prepare = || {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL).ok();
        nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0).ok();
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) }
}

/// Whether a seccomp filter lets the system call `number` reach the kernel. No process is touched.
///
/// It is for `ptrace`, `process_vm_readv` and `process_vm_writev`.
pub fn filter_allows(number: libc::c_long) -> nix::Result<bool> {
    /// No process has this id.
    const NOBODY: libc::c_long = i32::MAX as libc::c_long;
    const ZERO: libc::c_long = 0;
    let (first, second) = if number == libc::SYS_ptrace {
        (libc::PTRACE_SEIZE as libc::c_long, NOBODY)
    } else {
        (NOBODY, ZERO)
    };
    // SAFETY: the child makes only system calls before `_exit`, so it needs no lock of another thread.
    match unsafe { fork() }? {
        // SAFETY: the calls get no pointers and only lengths of zero. The first prevents a core dump.
        ForkResult::Child => unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, ZERO);
            let result = libc::syscall(number, first, second, ZERO, ZERO, ZERO, ZERO);
            libc::_exit(i32::from(result != 0 && Errno::last() != Errno::ESRCH))
        },
        ForkResult::Parent { child } => Ok(waitpid(child, None)? == WaitStatus::Exited(child, 0)),
    }
}

/// Loads a library with every symbol bound at once, which runs its constructors, or gives the
/// loader's message.
pub fn load_now(path: &Path) -> Result<(), String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the path ends in NUL. The library's code can do anything to this process, which exists
    // only to find that out.
    if !unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) }.is_null() {
        return Ok(());
    }
    // SAFETY: the message is null or a string that stays valid until this thread's next `dl` call.
    let message =
        unsafe { Some(libc::dlerror()).filter(|text| !text.is_null()).map(|text| CStr::from_ptr(text)) };
    Err(message.unwrap_or_default().to_string_lossy().into_owned())
}
