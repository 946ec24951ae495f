//! Limits the memory that captures cost a job: ROCm keeps a little of each traced call for the job's life.
//!
//! The job's own growth would hide that in its size, so the calls are estimated from what the tool writes.

use std::os::unix::ffi::OsStrExt;

use crate::delivery::{Capture, CapturedFile};
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::in_force;
use crate::rocm::Job;
use crate::rocm::region::{Region, Word};
use crate::text::size;

const BYTES_PER_CALL: u64 = 56;
/// The part of a job's memory that this may take.
const SHARE: u64 = 10;
/// A call's size in the tool's buffers.
const BUFFERED: u64 = 180;
/// The end of a file's name, its format, its size without a call, and the least that a call adds.
const FILES: [(&str, usize, u64, u64); 6] = [
    ("_api_trace.csv", 0, 100, 80),
    ("_kernel_trace.csv", 0, 400, 100),
    ("_trace.csv", 0, 100, 40),
    (".db", 1, 400_000, 128),
    ("_results.json", 2, 100_000, 200),
    (".pftrace", 3, 1000, 100),
];

/// How many calls a job has had traced, and how many it may have.
#[derive(Clone, Copy)]
pub struct Leak {
    pid: i32,
    calls: u64,
    /// Those of the latest capture.
    latest: u64,
    /// The memory that the job may have.
    memory: u64,
}

impl Leak {
    /// The state of a job that shares its memory with others, `workers` in all.
    pub fn of(job: &Job, region: Option<Region>, workers: usize) -> Self {
        let (process, word) = (job.process(), |word| region.map_or(0, |region| region.get(word)));
        let own = process.limits().ok().map(|limits| [limits.max_address_space, limits.max_data_size]);
        let shared = process.memory_limit().map(|limit| limit / workers.max(1) as u64);
        let memory = own.iter().flatten().filter_map(in_force).chain(shared).min().unwrap_or(u64::MAX);
        Self { pid: process.pid().as_raw(), calls: word(Word::Calls), latest: word(Word::LastCalls), memory }
    }

    /// The problem of a job in which one more capture like the latest would pass the limit.
    pub fn before_capture(&self) -> Option<Problem> {
        self.problem(self.latest, format!("another capture would cost pid {} too much memory", self.pid))
    }

    /// The problem of a job whose open capture is about to have `buffered` bytes.
    pub fn in_capture(&self, buffered: u64) -> Option<Problem> {
        let message =
            format!("the capture of pid {} was ended early: it costs the job too much memory", self.pid);
        self.problem(buffered / BUFFERED, message)
    }

    fn problem(&self, more: u64, message: String) -> Option<Problem> {
        let bytes = self.calls.saturating_add(more).saturating_mul(BYTES_PER_CALL);
        (bytes >= self.memory / SHARE).then(|| {
            Problem::new(Cause::Memory, message)
                .detail(format!(
                    "ROCm keeps {BYTES_PER_CALL} bytes of each traced call for the life of the job."
                ))
                .detail(format!(
                    "That would come to about {}, and the limit is a tenth of the {} that it may have.",
                    size(bytes),
                    size(self.memory)
                ))
                .fix(
                    fix![
                        "if the job has memory to spare, use ",
                        Control::Force,
                        ". In a new job, trace fewer calls."
                    ]
                    .or("in a new job, trace fewer calls."),
                )
        })
    }
}

/// Adds a capture to the job's count, under its lock. `buffered` stands in for files that are not listed.
pub fn count(job: &Job, capture: &Capture, buffered: u64) {
    let calls = calls_in(&capture.files).max(buffered / BUFFERED);
    // A job that has gone has no memory to lose.
    if let Ok(Some(region)) = Region::find(job.process(), job.libc.environment.address()) {
        let _ =
            region.write(job.process(), Word::Calls, [region.get(Word::Calls).saturating_add(calls), calls]);
    }
}

/// Each format holds every call.
fn calls_in(files: &[CapturedFile]) -> u64 {
    let mut by_format = [0_u64; 4];
    for file in files {
        let kind = FILES.iter().find(|(end, ..)| file.path.as_os_str().as_bytes().ends_with(end.as_bytes()));
        if let Some((_, format, empty, each)) = kind {
            by_format[*format] = by_format[*format].saturating_add(file.bytes.saturating_sub(*empty) / each);
        }
    }
    by_format.into_iter().max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs ROCATTACH_TEST_DATA"]
    fn the_estimate_of_a_real_capture_is_a_little_high() {
        let data = std::env::var_os("ROCATTACH_TEST_DATA").expect("ROCATTACH_TEST_DATA is not set");
        let files = elf_fixtures::files_under(std::path::Path::new(&data).join("traces/model-gpu"));
        for extension in ["csv", "db"] {
            let of_format = files.iter().filter(|path| path.extension().is_some_and(|it| it == extension));
            let sized = of_format
                .map(|path| CapturedFile { path: path.clone(), bytes: path.metadata().unwrap().len() });
            // It has 3,688 calls and 335 kernels.
            let estimate = calls_in(&sized.collect::<Vec<_>>());
            assert!((4023..6000).contains(&estimate), "{extension}: {estimate}");
        }
    }
}
