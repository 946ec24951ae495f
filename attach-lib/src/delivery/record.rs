//! The capture's record: the one place that says whose it is, of which window, and how it ended. It is a stored format.

use std::io::{self, Write};
use std::time::SystemTime;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::job_user::boot_id;
use super::names::parse_name;
use super::tree::{create_file, remove_tree};
use super::window::{Expected, WindowId};
use crate::discover::Identity;
use crate::problem::{Cause, Problem};
use crate::rocm::{Job, Request, Tool, collects};
use crate::text::{clipped, for_json, time_as_text};

pub const RECORD: &str = ".rocattach-capture.json";
const VERSION: u32 = 2;
/// Bounds on what is taken from the job.
const MOST_NAMES: usize = 256;
const LONGEST_TEXT: usize = 4096;
const LONGEST_NAME: usize = 100;

/// How a capture ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Its files are all there, and whole.
    Whole,
    /// It has files, and something is missing or may be.
    Cut,
    /// The detach went well, and the tool wrote nothing.
    Empty,
    /// Something failed, and there are no files.
    Lost,
}

/// What the record holds. One that is read may lack any of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaptureRecord {
    pub(super) version: u32,
    /// Whose it is.
    #[serde(flatten)]
    pub process: Identity,
    /// How it ended.
    pub outcome: Option<Outcome>,
    /// Why it is cut or lost.
    pub problem: Option<Problem>,
    /// The window's number in the output directory.
    pub window: Option<u32>,
    /// What the captures of the window share, wherever they are.
    pub window_id: Option<WindowId>,
    /// Who was to be in the window.
    pub expected: Option<Expected>,
    /// When the attach returned.
    #[serde(with = "time_as_text")]
    pub attached_at: Option<SystemTime>,
    /// When the detach was called. Nothing is recorded from then on.
    #[serde(with = "time_as_text", skip_serializing_if = "Option::is_none")]
    pub ending_at: Option<SystemTime>,
    /// When the detach returned.
    #[serde(with = "time_as_text")]
    pub detached_at: Option<SystemTime>,
    /// Whether the user wants the files as the tool wrote them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) keeps_environment: bool,
    /// Whether the user wants the files in the output directory itself. The record then goes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_flat: bool,
    tool: String,
    pub(super) collected: Vec<String>,
    counters: Vec<String>,
    install: String,
    /// What the kernel called that run of the machine.
    pub boot_id: Option<String>,
    clock: Option<Clock>,
}

/// The two clocks of this machine at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

impl CaptureRecord {
    /// What a job tells of itself, and of the capture that `request` begins or else of its latest.
    pub(super) fn of(job: &Job, process: &Identity, request: Option<&Request>) -> Self {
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
                    collected.push(clipped(&for_json(name)["ROCPROF_".len()..].to_lowercase(), LONGEST_NAME));
                } else if name == "ROCPROF_COUNTERS" || name == "ROCPROF_COUNTER_GROUPS" {
                    let list = for_json(value).replace("pmc:", " ");
                    counters.extend(list.split_whitespace().map(|name| clipped(name, LONGEST_NAME)));
                }
            }
        }
        collected.truncate(MOST_NAMES);
        counters.truncate(MOST_NAMES);
        Self {
            process: Identity { title: clipped(&process.title, LONGEST_TEXT), ..process.clone() },
            tool: tool.name().into(),
            collected,
            counters,
            install: clipped(&for_json(job.install()), LONGEST_TEXT),
            boot_id: boot_id().map(Into::into),
            ..Self::default()
        }
    }

    pub(super) fn fill_from(&mut self, (place, pid, window): (&str, i32, u32)) {
        if self.process.host.is_empty() {
            self.process.host = place.into();
        }
        if self.process.pid == 0 {
            self.process.pid = pid;
        }
        self.window = self.window.or(Some(window));
    }

    /// Notes when the capture began, and reads the clocks.
    pub(super) fn began(&mut self, at: Option<SystemTime>) {
        (self.attached_at, self.clock) = (at, Clock::now());
    }

    /// Notes how it has ended.
    pub(super) fn end(&mut self, has_files: bool, problem: Option<Problem>) {
        self.outcome = Some(match (has_files, &problem) {
            (true, None) => Outcome::Whole,
            (true, Some(_)) => Outcome::Cut,
            (false, None) => Outcome::Empty,
            (false, Some(_)) => Outcome::Lost,
        });
        (self.version, self.problem) = (VERSION, problem.map(|problem| problem.worded(|_| None)));
    }

    /// Whether it was read from a file, and not only from a directory's name.
    pub fn is_stored(&self) -> bool {
        self.version > 0
    }

    /// Why the capture is not whole, if that is so. Version 1 does not say, and only the files can.
    pub fn flaw(&self) -> Option<Problem> {
        if self.version < VERSION || matches!(self.outcome, Some(Outcome::Whole | Outcome::Empty)) {
            return None;
        }
        let message =
            format!("the record of the capture of pid {} does not say that it is whole", self.process.pid);
        // It may come from anywhere, so its text is made safe again.
        Some(self.problem.as_ref().map_or(Problem::new(Cause::Output, message), |problem| {
            Problem::new(problem.cause, &problem.message).details(problem.details.iter().cloned())
        }))
    }

    /// What turns a time in the capture's traces into nanoseconds since 1970.
    pub fn clock_offset(&self) -> Option<i64> {
        self.clock.and_then(|clock| clock.realtime_ns.checked_sub(clock.boottime_ns))
    }

    /// Writes it into a capture's directory, in place of whatever has its name.
    pub(super) fn write(&mut self, claim: &Claim) -> io::Result<()> {
        let directory = &claim.directory;
        if let Ok(old) = directory.child(RECORD) {
            remove_tree(directory, RECORD, |entry| entry.stat.st_uid == directory.stat.st_uid);
            // If it stays, the new one cannot be made.
            let _ = directory.remove(&old);
        }
        self.window = parse_name(directory.name()).map(|(.., window)| window);
        let mut text = serde_json::to_vec_pretty(self)?;
        text.push(b'\n');
        create_file(directory, RECORD, claim.owner)?.write_all(&text)
    }
}
