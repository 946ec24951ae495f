//! Waiting for a condition, with a bound.

use std::time::{Duration, Instant};

/// How long any wait lasts before it panics. Generous, for a busy machine.
pub const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Polls until `condition` holds, or panics naming `what`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `probe` gives a value, or panics naming `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else {
        panic!("timed out waiting for: {what}");
    };
    value
}

/// Polls until `probe` gives a value or the time is up.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + LONGEST_WAIT;
    let mut pause = Duration::from_micros(100);
    loop {
        let value = probe();
        if value.is_some() || Instant::now() > deadline {
            return value;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(5));
    }
}
