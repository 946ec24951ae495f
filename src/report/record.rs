//! What is known of a capture besides its traces: its directory's name, and the record in it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;
use serde::Deserialize;

/// The name of the record in a capture's directory.
pub const RECORD: &str = ".rocattach-capture.json";
const LONGEST_RECORD: u64 = 256 << 10;

/// The two clocks of a host, read at one moment.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
struct Clock {
    boottime_ns: Option<i64>,
    realtime_ns: Option<i64>,
}

/// A capture's record. Any of it may be unknown.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Record {
    pub rank: Option<u32>,
    pub title: Option<String>,
    pub host: Option<String>,
    pub container: Option<String>,
    pub pid: Option<u32>,
    pub inner_pid: Option<u32>,
    pub window: Option<u32>,
    attached_at: Option<String>,
    pub boot_id: Option<String>,
    clock: Option<Clock>,
    /// The host or container in the directory's name.
    #[serde(skip)]
    pub place: Option<String>,
}

impl Record {
    /// What a directory's name says, if it is a capture's: `<place>-pid<PID>-capture<N>`.
    pub fn of_name(directory: &Path) -> Option<Self> {
        let name = directory.file_name()?.to_string_lossy();
        let (rest, window) = name.rsplit_once("-capture")?;
        let (place, pid) = rest.rsplit_once("-pid")?;
        let (pid, window) = (pid.parse().ok()?, window.parse().ok()?);
        Some(Self { place: Some(place.into()), pid: Some(pid), window: Some(window), ..Self::default() })
    }

    /// The record in a directory, with its gaps filled from the directory's name.
    pub fn read(directory: &Path) -> io::Result<Self> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags.bits()).open(directory.join(RECORD))?;
        let mut json = Vec::new();
        file.take(LONGEST_RECORD).read_to_end(&mut json)?;
        let record: Self = serde_json::from_slice(&json)?;
        let named = Self::of_name(directory).unwrap_or_default();
        Ok(Self {
            place: named.place,
            pid: record.pid.or(named.pid),
            window: record.window.or(named.window),
            ..record
        })
    }

    /// When the capture began.
    pub fn attached_at(&self) -> Option<jiff::Timestamp> {
        self.attached_at.as_ref()?.parse().ok()
    }

    /// What turns a time in the capture's traces into nanoseconds since 1970.
    pub fn clock_offset(&self) -> Option<i64> {
        let clock = self.clock?;
        clock.realtime_ns?.checked_sub(clock.boottime_ns?)
    }
}
