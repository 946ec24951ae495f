//! The log that the stand-in tool keeps in `STANDIN_LOG`.

use std::time::{Duration, SystemTime};

/// One line of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// `attach` or `detach` as the call begins, `attached` or `detached` once it has done its
    /// work, or one of the others in the crate's guide.
    pub name: String,
    /// The process, as it sees itself.
    pub pid: i32,
    /// The thread, as it sees itself.
    pub tid: i32,
    /// When it was logged.
    pub time: SystemTime,
    /// For `thread-mask`, the mask in the form of `SigBlk`; for `setenv`, the name; for `detach`, the address
    /// of its stack frame. Often empty.
    pub detail: String,
}

impl Event {
    /// Parses a log, less a last line that is still being written.
    pub fn parse_log(log: &str) -> Vec<Event> {
        let lines = log.split_inclusive('\n');
        let lines = lines.filter_map(|line| line.strip_suffix('\n'));
        let parse = |line| Self::parse(line).unwrap_or_else(|| panic!("not an event: {line:?}"));
        lines.map(parse).collect()
    }

    fn parse(line: &str) -> Option<Event> {
        let mut fields = line.split(' ');
        Some(Event {
            name: fields.next()?.to_owned(),
            pid: fields.next()?.parse().ok()?,
            tid: fields.next()?.parse().ok()?,
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(fields.next()?.parse().ok()?),
            detail: fields.next()?.to_owned(),
        })
    }
}
