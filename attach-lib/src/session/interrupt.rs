//! Requests from another thread, or from a signal, to a group at work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::call::Deadline;
use crate::problem::Problem;

/// Interrupts a [`Group`](crate::Group). Its clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<Requests>);

#[derive(Debug, Default)]
struct Requests {
    finish: AtomicBool,
    abandon: AtomicBool,
    alert: Option<fn(Problem)>,
}

impl Interrupt {
    /// One that hands `alert` the warnings that cannot wait for a call's end, on the thread that watches the call.
    pub fn alerting(alert: fn(Problem)) -> Self {
        Self(Arc::new(Requests { alert: Some(alert), ..Requests::default() }))
    }

    /// Ends the wait for a job to become attachable. Calls are still waited for.
    pub fn finish(&self) {
        self.0.finish.store(true, Ordering::SeqCst);
    }

    /// Ends the wait for any call too, which then goes on by itself.
    pub fn abandon(&self) {
        self.finish();
        self.0.abandon.store(true, Ordering::SeqCst);
    }

    /// Whether either has been asked for.
    pub fn must_finish(&self) -> bool {
        self.0.finish.load(Ordering::SeqCst)
    }

    /// Whether [`abandon`](Self::abandon) has been called.
    pub fn must_abandon(&self) -> bool {
        self.0.abandon.load(Ordering::SeqCst)
    }

    pub(super) fn deadline(&self, timeout: Duration) -> Deadline<'_> {
        let alert: &(dyn Fn(Problem) + Sync) = match &self.0.alert {
            Some(alert) => alert,
            None => &drop,
        };
        Deadline { timeout, give_up: &self.0.abandon, alert }
    }
}
