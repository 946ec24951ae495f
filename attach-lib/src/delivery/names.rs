//! The names of captures' directories.

use std::ffi::OsStr;

/// The name of a process's captures, up to the window's number. `place` is its host or container.
pub fn stem(place: &str, pid: i32) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' };
    let place: String = place.chars().take(64).map(plain).collect();
    format!("{}-pid{pid}-capture", place.trim_start_matches(['.', '-']))
}

/// The place, the pid and the window's number in the name of a capture's directory.
pub fn parse_name(name: &OsStr) -> Option<(&str, i32, u32)> {
    let (rest, window) = name.to_str()?.rsplit_once("-capture")?;
    let (place, pid) = rest.rsplit_once("-pid")?;
    Some((place, pid.parse().ok()?, window.parse().ok()?))
}
