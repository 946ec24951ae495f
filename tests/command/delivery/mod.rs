//! Exit 0 means every byte, whatever becomes of the disk, the job or rocattach.

mod file_systems;
mod gone;
mod record;
mod resume;
mod rootless;
pub mod secrets;
mod space;
mod trust;
mod watcher;
mod windows;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Running, rocattach};
use elf_fixtures::{CAPTURE_RECORD, Install, Job, scratch_dir};
use tempfile::TempDir;

/// An output directory for which a job stages: the tool would take the percent signs for a placeholder.
pub fn staged_output() -> TempDir {
    TempDir::with_prefix_in("%out%", std::env::temp_dir().canonicalize().unwrap()).unwrap()
}

/// One output directory that makes a job stage, and one that it writes itself.
pub fn both_outputs() -> [TempDir; 2] {
    [staged_output(), scratch_dir()]
}

/// A job, and the directory in which it gets its temporary one.
pub fn job_with_tmpdir() -> (Job, TempDir) {
    let temporary = scratch_dir();
    (Install::new().job().env("TMPDIR", temporary.path()).spawn(), temporary)
}

/// Our path of one of a job's.
pub fn outside(job: &Job, path: impl AsRef<Path>) -> PathBuf {
    format!("/proc/{}/root{}", job.pid(), path.as_ref().display()).into()
}

/// The directory that the job writes its latest capture to, as it spells it.
pub fn working(job: &Job) -> PathBuf {
    job.getenv("ROCPROF_OUTPUT_PATH").unwrap().into()
}

/// Adds to the buffer that the tool keeps for life, as a busy job would.
pub fn spool(job: &Job, bytes: usize) {
    let buffers = outside(job, job.getenv("ROCPROF_TMPDIR").unwrap()).join(".rocprofv3");
    fs::create_dir_all(&buffers).unwrap();
    let name = format!("1-{}-counter_values.dat", job.inner_pid().unwrap());
    // The watch sees it whole or not at all.
    fs::write(buffers.join("new"), vec![1; bytes]).unwrap();
    fs::rename(buffers.join("new"), buffers.join(name)).unwrap();
}

/// A capture without an end, once it is attached.
pub fn held(job: &Job, out: impl AsRef<Path>) -> Running {
    rocattach(format!("--pid {} -d", job.pid())).arg(out.as_ref()).spawn().once_it_says("Attached")
}

/// The captures' directories in an output directory, sorted.
pub fn captures(out: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(out).into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_capture = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().contains("-capture");
    let mut captures: Vec<_> = entries.filter(is_capture).collect();
    captures.sort();
    captures
}

/// The record of the one capture in an output directory.
#[track_caller]
pub fn record_in(out: impl AsRef<Path>) -> serde_json::Value {
    let [capture] = &captures(&out)[..] else { panic!("{:?}", captures(&out)) };
    record_of(capture)
}

/// The record in a capture's directory.
#[track_caller]
pub fn record_of(capture: impl AsRef<Path>) -> serde_json::Value {
    serde_json::from_slice(&fs::read(capture.as_ref().join(CAPTURE_RECORD)).unwrap()).unwrap()
}

/// The results in an output directory's captures.
pub fn results(out: impl AsRef<Path>) -> Vec<PathBuf> {
    captures(out).iter().flat_map(elf_fixtures::files_under).collect()
}

/// The command that a message quotes and that starts with `start`, run as a user would.
#[track_caller]
pub fn follow(message: &str, start: &str) {
    let command = message.split('`').find(|part| part.starts_with(start));
    let command = command.unwrap_or_else(|| panic!("no `{start}` in:\n{message}"));
    assert!(std::process::Command::new("sh").args(["-c", command]).status().unwrap().success());
}
