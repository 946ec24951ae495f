//! Lets go of every traced thread, for as long as this process is suspended.
//!
//! A thread whose tracer is stopped stops at its next signal, and stays unreaped when it ends. The job's
//! `exec`, `seteuid` and exit would then hang.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

static WANTED: AtomicU32 = AtomicU32::new(0);
static TRACING: RwLock<()> = RwLock::new(());

/// Runs `suspend` while this process traces nothing, as it should before it stops itself for Ctrl-Z.
///
/// Calls that are in flight go on in the job, and are watched again afterwards.
pub fn without_tracing(suspend: impl FnOnce()) {
    WANTED.fetch_add(1, Ordering::SeqCst);
    let _nobody_traces = TRACING.write().unwrap_or_else(PoisonError::into_inner);
    suspend();
    WANTED.fetch_sub(1, Ordering::SeqCst);
}

/// Waits for the end of any suspension. The next one waits until this is dropped.
pub fn begin_tracing() -> RwLockReadGuard<'static, ()> {
    TRACING.read().unwrap_or_else(PoisonError::into_inner)
}

/// Whether tracers are to let go.
pub(super) fn is_wanted() -> bool {
    WANTED.load(Ordering::SeqCst) > 0
}
