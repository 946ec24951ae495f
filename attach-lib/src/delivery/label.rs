//! The capture's record: the file in its directory that says whose it is. It is a stored format.

use std::io::{self, Write};
use std::time::SystemTime;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::names::parse_name;
use super::tree::{create_file, remove_tree};
use super::writer::boot_id;
use crate::discover::{Identity, host_name};
use crate::rocm::{Job, Request, Tool, collects};
use crate::text::{clipped, unicode};

const NAME: &str = ".rocattach-capture.json";
const VERSION: u32 = 1;
/// Bounds on what is taken from the job.
const MOST_NAMES: usize = 256;
const LONGEST_TEXT: usize = 4096;
const LONGEST_NAME: usize = 100;

/// What the record holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Label {
    version: u32,
    rank: Option<u32>,
    title: String,
    host: String,
    container: Option<String>,
    container_id: Option<String>,
    pid: i32,
    inner_pid: i32,
    window: Option<u32>,
    attached_at: Option<String>,
    detached_at: Option<String>,
    tool: String,
    collected: Vec<String>,
    counters: Vec<String>,
    install: String,
    boot_id: Option<String>,
    clock: Option<Clock>,
}

/// The two clocks of this machine at one moment.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Clock {
    boottime_ns: i64,
    realtime_ns: i64,
}

impl Clock {
    /// The best of three readings, since we may lose the processor in the middle of one.
    fn now() -> Option<Self> {
        let read =
            |clock| clock_gettime(clock).ok().map(|time| time.tv_sec() * 1_000_000_000 + time.tv_nsec());
        let reading = |_| {
            let (before, realtime_ns) = (read(ClockId::CLOCK_BOOTTIME)?, read(ClockId::CLOCK_REALTIME)?);
            let span = read(ClockId::CLOCK_BOOTTIME)? - before;
            Some((span, Self { boottime_ns: before + span / 2, realtime_ns }))
        };
        (0..3).filter_map(reading).min_by_key(|(span, _)| *span).map(|(_, clock)| clock)
    }
}

impl Label {
    /// What a job tells of itself, and of the capture that `request` begins or else of its latest.
    pub fn of(job: &Job, request: Option<&Request>) -> Self {
        let mut settings = request.map(|request| request.settings.clone()).unwrap_or_default();
        for (name, value) in job.environment.iter() {
            if name.as_encoded_bytes().starts_with(b"ROCPROF_") {
                settings.set_default(name, value);
            }
        }
        let first_tool = job.first_tool.as_ref().map(|first| Tool::of(&first.libraries));
        let tool = request.map(|request| request.tool).or(first_tool).unwrap_or(Tool::Rocprofv3);
        let (mut collected, mut counters) = (Vec::new(), Vec::new());
        if tool == Tool::Rocprofv3 {
            for (name, value) in settings.iter() {
                if collects((name, value)) {
                    collected.push(clipped(&unicode(name)["ROCPROF_".len()..].to_lowercase(), LONGEST_NAME));
                } else if name == "ROCPROF_COUNTERS" || name == "ROCPROF_COUNTER_GROUPS" {
                    let list = unicode(value).replace("pmc:", " ");
                    counters.extend(list.split_whitespace().map(|name| clipped(name, LONGEST_NAME)));
                }
            }
        }
        collected.truncate(MOST_NAMES);
        counters.truncate(MOST_NAMES);
        let process = job.process();
        Self {
            version: VERSION,
            rank: job.rank().map(|(rank, _)| rank),
            title: unicode(&process.status().name),
            host: host_name(),
            container: None,
            container_id: process.container().ok().flatten(),
            pid: process.pid().as_raw(),
            inner_pid: process.status().inner_pid,
            window: None,
            attached_at: None,
            detached_at: None,
            tool: tool.name().into(),
            collected,
            counters,
            install: clipped(&unicode(job.install()), LONGEST_TEXT),
            boot_id: boot_id().map(Into::into),
            clock: None,
        }
    }

    /// Takes the names by which the user knows the process.
    pub fn name(&mut self, process: &Identity) {
        (self.rank, self.title) = (process.rank, clipped(&process.title, LONGEST_TEXT));
        (self.container, self.container_id) = (process.container.clone(), process.container_id.clone());
    }

    /// The same for a process on another machine, which the user may know by another name than it does itself.
    pub fn moved(&mut self, process: &Identity) {
        self.name(process);
        self.host.clone_from(&process.host);
    }

    /// Notes when the capture began, and reads the clocks.
    pub fn began(&mut self, at: Option<SystemTime>) {
        (self.attached_at, self.clock) = (at.and_then(timestamp), Clock::now());
    }

    /// Notes that its detach has returned just now.
    pub fn ended(&mut self) {
        if self.detached_at.is_none() {
            self.detached_at = timestamp(SystemTime::now());
        }
    }

    /// Writes it into a capture's directory, in place of whatever has its name.
    pub fn write(&self, claim: &Claim) -> io::Result<()> {
        let directory = &claim.directory;
        if let Ok(old) = directory.child(NAME) {
            remove_tree(directory, NAME, |entry| entry.stat.st_uid == directory.stat.st_uid);
            let _ = directory.remove(&old);
        }
        let window = parse_name(directory.name()).map(|(_, window)| window);
        let mut text = serde_json::to_vec_pretty(&Self { window, ..self.clone() })?;
        text.push(b'\n');
        create_file(directory, NAME, claim.owner)?.write_all(&text)
    }
}

fn timestamp(time: SystemTime) -> Option<String> {
    (time >= SystemTime::UNIX_EPOCH).then(|| humantime::format_rfc3339_micros(time).to_string())
}
