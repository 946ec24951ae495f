//! A delivery is taken up again after a kill at any of its steps.

use std::fs;
use std::path::{Path, PathBuf};

use super::{captures, job_with_tmpdir, staged_output};
use crate::support::{capture, start, stop};
use elf_fixtures::{CAPTURE_RECORD, KillAt, files_under, scratch_dir};
use tempfile::TempDir;

/// How many files a detach writes besides the trace.
const PARTS: usize = 3;

/// The captures that have results and do not say that they are incomplete. Each must be whole.
#[track_caller]
fn finished(outputs: &[&Path]) -> Vec<PathBuf> {
    let mut finished = Vec::new();
    for capture in outputs.iter().flat_map(captures) {
        let files = files_under(&capture);
        if files.is_empty()
            || files.iter().any(|file| file.to_string_lossy().contains(".rocattach-incomplete-"))
        {
            continue;
        }
        let parts = files.iter().filter(|file| file.extension().unwrap() == "part");
        let texts: Vec<_> = parts.map(|file| fs::read_to_string(file).unwrap()).collect();
        assert_eq!(texts, Vec::from_iter((0..PARTS).map(|number| format!("{number}\n"))), "{files:?}");
        assert!(files.len() == PARTS + 1 && capture.join(CAPTURE_RECORD).exists(), "{files:?}");
        finished.push(capture);
    }
    finished
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Then {
    Stop,
    StopElsewhere,
    Capture,
    ExitAndStop,
}

/// Kills a `stop` at each of its steps in turn, with or without `-d`, and recovers.
fn kill_at_every_step(output: fn() -> TempDir, is_redirected: bool, then: Then) {
    let (mut job, mut temporary) = job_with_tmpdir();
    for step in 1.. {
        let (out, second, third) = (output(), scratch_dir(), scratch_dir());
        let outputs = [out.path(), second.path(), third.path()];
        // With a name of their own the files lie side by side, and arrive one by one.
        start(&job)
            .args("-o run -d")
            .arg(out.path())
            .env("ROCP_STANDIN_DETACH", format!("files:{PARTS}"))
            .exits(0);
        let (kill, mut run) = (KillAt::file_step(step), stop(&job));
        kill.apply(&mut run.command);
        let killed = if is_redirected { run.arg("-d").arg(second.path()).run() } else { run.run() };
        let was_whole = finished(&outputs).len() == 1;
        if killed.code.is_some() {
            assert!(killed.code == Some(0) && was_whole && step > 2 * PARTS, "{killed:?}");
            return;
        }

        let is_open = job.count("attach") > job.count("detach");
        let (run, code) = match then {
            Then::Capture if !is_open => (capture(&job).env("ROCP_STANDIN_DETACH", "ok"), 0),
            Then::ExitAndStop if !is_open => {
                job.ask("_exit");
                job.wait();
                (stop(&job), if was_whole { 3 } else { 1 })
            }
            Then::StopElsewhere => (stop(&job).arg("-d").arg(third.path()), if was_whole { 3 } else { 0 }),
            _ => (stop(&job), if was_whole { 3 } else { 0 }),
        };
        let ran = run.run();
        let context = format!("{then:?} after {:?}: {ran:?}", kill.steps());
        assert_eq!((ran.code, finished(&outputs).len()), (Some(code), 1), "{context}");
        let everywhere = outputs.into_iter().chain([temporary.path()]).flat_map(files_under);
        let parts = everywhere.filter(|file| file.extension().is_some_and(|kind| kind == "part"));
        assert_eq!(parts.count(), PARTS, "{context}");
        if !job.is_alive() {
            (job, temporary) = job_with_tmpdir();
        }
    }
}

#[test]
fn a_staged_delivery_resumes_from_every_step() {
    for then in [Then::Stop, Then::StopElsewhere, Then::Capture, Then::ExitAndStop] {
        kill_at_every_step(staged_output, false, then);
    }
}

#[test]
fn a_delivery_by_renaming_resumes_from_every_step() {
    for then in [Then::Stop, Then::StopElsewhere, Then::Capture, Then::ExitAndStop] {
        kill_at_every_step(scratch_dir, false, then);
    }
}

#[test]
fn a_delivery_to_another_directory_resumes_from_every_step() {
    kill_at_every_step(staged_output, true, Then::Stop);
    kill_at_every_step(scratch_dir, true, Then::StopElsewhere);
}
