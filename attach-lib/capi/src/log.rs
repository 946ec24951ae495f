//! Messages on the host's stderr, as many as `ROCATTACH_LOG_LEVEL` asks for.

use std::fmt::Display;
use std::io::{self, Write};

/// How much a message matters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info,
    /// A choice made on the user's behalf.
    Note,
    Warning,
    Error,
}

/// The least that is written, if anything is.
fn threshold() -> Option<Level> {
    match std::env::var("ROCATTACH_LOG_LEVEL").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "trace" | "debug" | "info" => Some(Level::Info),
        "error" => Some(Level::Error),
        "fatal" | "off" | "none" => None,
        _ => Some(Level::Note),
    }
}

/// Writes one message in one piece, so that those of several threads stay apart.
pub fn write(level: Level, message: impl Display) {
    let label = match level {
        Level::Info => "info",
        Level::Note => "note",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    if threshold().is_some_and(|least| level >= least) {
        let _ = io::stderr().write_all(format!("rocattach: {label}: {message}\n").as_bytes());
    }
}
