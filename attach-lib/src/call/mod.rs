//! One remote call, on one borrowed thread, that heals itself.
//!
//! Everything that the thread is to do is written below its stack pointer as a chain of signal
//! frames, the last of which holds its own state. One write of its registers commits. From then on
//! it finishes and restores itself whether or not a tracer is alive; the tracer only watches, in
//! order to catch a fault. `docs/internals/calls.md` has the reasoning.

mod chain;
mod gadgets;
mod halt;
mod running;
pub mod seccomp;
mod signal_frame;
mod stack;
mod stop;
mod suspension;
mod tracer;
mod waits;

use nix::errno::Errno;

pub use chain::{Chain, STEP_SIZE, is_in_flight, lies_under_a_chain};
pub use gadgets::Gadgets;
pub use running::{Ending, Fault, Flight, Running};
pub use stop::{Stopped, while_stopped};
pub use suspension::{begin_tracing, without_tracing};
pub use tracer::{Deadline, Tracer};
pub use waits::Wait;

use crate::process::ProcessError;

/// Why a call was not started. The thread is as it was.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The process could not be read or written.
    #[error(transparent)]
    Process(#[from] ProcessError),
    /// The kernel does not let us trace the thread, or someone else traces it.
    #[error("ptrace is not permitted")]
    NotPermitted,
    /// The thread has exited.
    #[error("the thread has exited")]
    ThreadGone,
    /// The process is stopped by a signal.
    #[error("the process is stopped")]
    GroupStopped,
    /// The thread did not stop in time.
    #[error("the thread did not stop")]
    NeverStopped,
    /// The thread runs 32-bit code.
    #[error("the thread does not run 64-bit code")]
    NotLongMode,
    /// The thread's stack cannot hold the arguments and leave the callee room.
    #[error("the thread has {free} bytes of stack left, and the call needs {needed}")]
    StackTooSmall {
        /// What there is below the stack pointer.
        free: u64,
        /// What the chain and the callee need.
        needed: u64,
    },
    /// No loaded file holds an instruction sequence that the chain returns through.
    #[error("its code has no {0}")]
    NoGadget(&'static str),
    /// The kernel's copy of the vector registers is not in a known form.
    #[error("its vector state cannot be saved")]
    VectorState,
    /// Any other failure of ptrace.
    #[error("ptrace failed: {0}")]
    Ptrace(Errno),
}

impl From<Errno> for CallError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ESRCH => Self::ThreadGone,
            Errno::EPERM | Errno::EACCES | Errno::ENOSYS => Self::NotPermitted,
            _ => Self::Ptrace(errno),
        }
    }
}
