//! Sleeps, using no CPU, until something ends a hold.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::process::Process;

/// How often we look for ourselves, where the kernel cannot wake us for an exit or at a time.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// The time between two looks at captures that grow, and at those that do not.
const BRISK: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_secs(1);
/// How many times as long as a look has taken the pause after it is, at least.
const IDLE_FACTOR: u32 = 200;

/// When open captures are looked at.
pub struct WatchInterval {
    /// The time of the next look.
    pub next: Instant,
    pause: Duration,
}

impl WatchInterval {
    pub fn new() -> Self {
        Self { next: Instant::now() + BRISK, pause: BRISK }
    }

    /// Sets the time of the next look, after one that began at `start`.
    pub fn looked(&mut self, start: Instant, has_grown: bool) {
        self.pause = if has_grown { BRISK } else { SLOW.min(self.pause * 2) };
        // A look that we were suspended in says nothing about its cost.
        self.next = Instant::now() + self.pause.max((start.elapsed() * IDLE_FACTOR).min(5 * SLOW));
    }
}

/// Sleeps until the time has come, a process may have exited, or one of `wake` is readable, whose index it gives.
pub fn sleep(processes: &[&Process], until: Option<Instant>, wake: &[BorrowedFd<'_>]) -> Option<usize> {
    let left = until.map(|until| until.saturating_duration_since(Instant::now()));
    let exits: Vec<_> = processes.iter().filter_map(|process| process.exit_descriptor()).collect();
    let timer = left.and_then(|left| timer(left).ok());
    let must_look = exits.len() < processes.len() || timer.is_some() != left.is_some();
    let timeout = must_look.then(|| left.map_or(LOOK_EVERY, |left| left.min(LOOK_EVERY)).into());

    let descriptors =
        wake.iter().copied().chain(exits.iter().map(AsFd::as_fd)).chain(timer.iter().map(AsFd::as_fd));
    let mut watched: Vec<_> =
        descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
    let _ = ppoll(&mut watched, timeout, None);
    watched[..wake.len()].iter().position(|descriptor| descriptor.any() == Some(true))
}

/// A timer. Unlike the time-out of a poll, it runs on while this process is suspended.
fn timer(time: Duration) -> nix::Result<TimerFd> {
    let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
    // A time of zero would disarm it.
    timer.set(Expiration::OneShot(time.max(Duration::from_nanos(1)).into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}
