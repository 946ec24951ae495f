//! The signal settings that this process was started with, for the programs that it starts.
//!
//! Rust's runtime ignores SIGPIPE before `main`, and a process that ignores SIGCHLD learns no child's status.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static WAS_IGNORED: [(i32, AtomicBool); 2] =
    [(libc::SIGPIPE, AtomicBool::new(false)), (libc::SIGCHLD, AtomicBool::new(false))];

// SAFETY: the loader calls each entry of this section once, and this one needs nothing set up.
#[unsafe(link_section = ".init_array")]
#[used]
static LOOK_AT_START: extern "C" fn() = look;

extern "C" fn look() {
    for (signal, was_ignored) in &WAS_IGNORED {
        // SAFETY: all zeros are a valid `sigaction`, and without a new one the call only fills it.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &mut action);
            action
        };
        was_ignored.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    }
}

/// Gives SIGCHLD its default action, so that this process can wait for its children.
pub fn notice_children() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Makes `command` ignore the signals that this process was started to ignore, and no others.
pub fn with_given_signals(command: &mut Command) -> &mut Command {
    let restore = || {
        for (signal, was_ignored) in &WAS_IGNORED {
            let action = if was_ignored.load(Ordering::Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL };
            // SAFETY: neither action runs code of ours.
            unsafe { libc::signal(*signal, action) };
        }
        Ok(())
    };
    // SAFETY: the closure only loads atomics and calls `signal`, both of which are safe after a fork. Having one
    // also avoids `posix_spawn`, which leaves the C library's two internal signals ignored.
    unsafe { command.pre_exec(restore) }
}
