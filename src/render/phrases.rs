//! Words that several commands share.

use std::time::Duration;

/// A time in whole seconds, as in `1m 5s`.
pub fn seconds(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().round() as u64)).to_string()
}

/// The line of progress while traces are read.
pub fn reading(time: Duration) -> String {
    format!("Reading the traces ({})", seconds(time))
}

/// What is said when `start` has attached to `whom`, which `selector` selects.
pub fn left_open(whom: &str, selector: &str) -> String {
    format!("Attached to {whom}. `rocattach stop {selector}` detaches and delivers the results.")
}
