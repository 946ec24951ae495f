//! Threads that do nothing, so that their places are free when a detach needs them.
//!
//! A job that shares our limit on threads can use it up during a capture: ROCm's attach alone starts several.

use std::sync::mpsc::{Sender, channel};
use std::thread::{Builder, JoinHandle};

/// A tracer, and the thread that shows its progress.
const FOR_A_DETACH: usize = 2;

/// Such threads. Dropping it ends them.
#[derive(Default)]
pub struct Reserve(Vec<(Sender<()>, JoinHandle<()>)>);

impl Reserve {
    /// Starts as many as can be had. If they are too few, the attach that follows gets no tracer either.
    pub fn take() -> Self {
        let start = |_| {
            let (release, released) = channel();
            let thread = Builder::new().stack_size(64 << 10).spawn(move || _ = released.recv());
            Some((release, thread.ok()?))
        };
        Self((0..FOR_A_DETACH).map_while(start).collect())
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        for (release, thread) in self.0.drain(..) {
            drop(release);
            let _ = thread.join();
        }
    }
}
