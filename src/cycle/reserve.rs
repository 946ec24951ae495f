//! A thread that does nothing, so that its place is free when a detach needs a tracer.
//!
//! A job that shares our limit on threads can use it up during a capture: ROCm's attach alone starts several.

use std::sync::mpsc::{Sender, channel};

/// Such a thread. Dropping it ends it, and a tracer waits for that.
#[derive(Default)]
pub struct Reserve {
    _release: Option<Sender<()>>,
}

impl Reserve {
    /// Starts it. If that fails, the attach that follows gets no tracer either.
    pub fn take() -> Self {
        let (release, released) = channel();
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || _ = released.recv());
        Self { _release: Some(release) }
    }
}
