//! Whether this process was started with SIGPIPE ignored. Rust's runtime ignores it before `main`.

use std::sync::atomic::{AtomicBool, Ordering};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the loader calls each entry of this section once, and this one needs nothing set up.
#[unsafe(link_section = ".init_array")]
#[used]
static LOOK_AT_START: extern "C" fn() = look;

extern "C" fn look() {
    // SAFETY: all zeros are a valid `sigaction`, and without a new one the call only fills it.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        action
    };
    WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
}

/// Whether SIGPIPE was ignored when this code was loaded.
pub fn was_ignored() -> bool {
    WAS_IGNORED.load(Ordering::Relaxed)
}
