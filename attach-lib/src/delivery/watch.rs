//! Decides, while captures are open, which must end before a disk is full or a limit is passed.

use std::collections::HashMap;

use super::room::LEAST;
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::text::size;

/// How many bytes of results are allowed for each byte of the tool's buffers.
const EXPANSION: u64 = 2;
/// How many times its latest growth a capture may add before it has been ended.
const LOOKS_AHEAD: u64 = 3;

/// One look at what a capture has written.
pub struct Usage {
    pub(super) pid: i32,
    /// The size of its buffers and files.
    pub(super) written: u64,
    /// How much of that is new since the last look.
    pub growth: u64,
    pub(super) max_size: Option<u64>,
    pub(super) file_limit: Option<u64>,
    /// The size of its largest buffer or file.
    pub(super) largest: u64,
    pub(super) disks: Vec<Disk>,
}

/// A file system that a capture has yet to write to.
pub(super) struct Disk {
    pub device: u64,
    /// A directory on it, for a message.
    pub place: String,
    pub room: u64,
    /// The bytes of buffers that the tool will turn into results there.
    pub buffered: u64,
    /// The bytes of results that will be copied there.
    pub copied: u64,
    /// The bytes of buffers that may come at any moment, and that no reserve holds.
    pub unheld: u64,
}

/// Why a capture must end now.
#[derive(Clone)]
pub enum Overrun {
    /// It has reached the size that the user allowed, which is no failure.
    MaxSize(Problem),
    /// It would not fit on a disk, or into the job's memory.
    Room(Problem),
}

/// The problem of a capture that was ended before its time.
pub fn ended_early(pid: i32, why: &str) -> Problem {
    Problem::new(Cause::Output, format!("the capture of pid {pid} was ended early: {why}"))
}

/// A fix of two choices: `first`, or a smaller capture.
pub(super) fn or_capture_less(first: &str) -> Fix {
    fix![first, ", or "]
        .then(fix!["capture less, as with ", Control::MaxSize, "."].or("capture for a shorter time."))
}

/// The fix for files that meet a job's `ulimit -f`.
pub(super) fn raise_file_limit(pid: i32) -> Fix {
    or_capture_less(&format!("raise it with `prlimit --pid {pid} --fsize=unlimited`"))
}

/// For each capture, why it must end, if it must. Those that share a disk are counted together.
pub fn overruns(usages: &[Usage]) -> Vec<Option<Overrun>> {
    let mut needs = HashMap::<u64, u64>::new();
    for usage in usages {
        for disk in &usage.disks {
            let parts = [disk.buffered.saturating_mul(EXPANSION), disk.copied, disk.unheld, usage.ahead()];
            let need = needs.entry(disk.device).or_insert(LEAST / 2);
            *need = parts.into_iter().fold(*need, u64::saturating_add);
        }
    }
    usages.iter().map(|usage| usage.overrun(&needs)).collect()
}

impl Usage {
    /// The size that the capture may reach before it has been ended.
    pub fn expected(&self) -> u64 {
        self.written.saturating_add(self.ahead())
    }

    fn ahead(&self) -> u64 {
        self.growth.saturating_mul(LOOKS_AHEAD)
    }

    fn overrun(&self, needs: &HashMap<u64, u64>) -> Option<Overrun> {
        let (pid, written) = (self.pid, size(self.written));
        let ended = |why| ended_early(pid, why);
        if let Some(disk) = self.disks.iter().find(|disk| disk.room < needs[&disk.device]) {
            let problem = ended("a disk is nearly full")
                .detail(format!(
                    "{} has {} free, and the job has written {written}.",
                    disk.place,
                    size(disk.room)
                ))
                .fix(or_capture_less("free some space there"));
            return Some(Overrun::Room(problem));
        }
        // The kernel answers a write past the limit with a signal that ends the job.
        if let Some(limit) = self.file_limit
            && self.largest.saturating_mul(EXPANSION).saturating_add(self.ahead()) > limit
        {
            let problem = ended("its files near the job's `ulimit -f`")
                .detail(format!("That is {}, and the job has written {written}.", size(limit)))
                .fix(raise_file_limit(pid));
            return Some(Overrun::Room(problem));
        }
        let limit = self.max_size.filter(|limit| self.written >= *limit)?;
        Some(Overrun::MaxSize(
            ended("it has reached the size limit").detail(format!("The limit is {}.", size(limit))),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn captures_that_share_a_disk_must_fit_together() {
        let usage = |device| Usage {
            pid: 1,
            written: 30_000_000,
            growth: 0,
            max_size: None,
            file_limit: None,
            largest: 0,
            disks: vec![Disk {
                device,
                place: "/tmp".into(),
                room: 100_000_000,
                buffered: 30_000_000,
                copied: 0,
                unheld: 0,
            }],
        };
        let ended: Vec<_> = overruns(&[1, 2, 2].map(usage)).iter().map(Option::is_some).collect();
        assert_eq!(ended, [false, true, true]);
    }
}
