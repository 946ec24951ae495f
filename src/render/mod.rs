//! Results and messages as text.

mod news;
mod summary;
mod table;
mod updates;

use std::time::Duration;

pub use news::{News, tell_some};
pub use summary::{counts, first_lines, hint, paths_of, read_arrivals, summary};
pub use table::Table;
pub use updates::update;

/// A time in whole seconds, as in `1m 5s`.
pub fn seconds(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs_f64().round() as u64)).to_string()
}

/// The line of progress while traces are read.
pub fn reading(time: Duration) -> String {
    format!("Reading the traces ({})", seconds(time))
}

/// A number of processes, in words.
pub fn processes(count: usize) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

/// What is said when `start` has attached to `whom`, which `selector` selects.
pub fn left_open(whom: &str, selector: &str) -> String {
    format!("Attached to {whom}. `rocattach stop {selector}` detaches and delivers the results.")
}

/// A size, as in `812 B` or `1.4 MB`.
pub fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    units
        .iter()
        .find(|(unit, _)| bytes as f64 >= *unit)
        .map_or(format!("{bytes} B"), |(unit, name)| format!("{:.1} {name}", bytes as f64 / unit))
}
