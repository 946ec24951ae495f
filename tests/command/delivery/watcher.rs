//! The process that `start` leaves behind.

use std::fs;
use std::process::Command;

use elf_fixtures::{Job, Process, files_under, scratch_dir, wait_until};
use nix::sys::signal::Signal;

use super::{both_outputs, job_with_tmpdir, record_in, results, spool};
use crate::support::{BINARY, Run, listed, start, stop};

/// The watcher that a `start` of ours has left for a job.
pub fn watcher_of(job: &Job) -> Process {
    let is_it = |pid: &i32| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command.starts_with(BINARY) && command.contains(&format!(r#""pids":[{}]"#, job.pid()))
    };
    let mut pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    Process::new(pids.find(is_it).expect("a watcher"))
}

#[test]
fn it_ends_a_forgotten_session_at_its_limit_and_stop_says_so() {
    for out in both_outputs() {
        let (job, _temporary) = job_with_tmpdir();
        start(&job).args("--max-size 1MB -d").arg(out.path()).exits(0);
        let watcher = watcher_of(&job);
        spool(&job, 2_000_000);
        wait_until("its end", || !watcher.is_alive());
        assert_eq!(listed(&job)["state"], "undelivered");
        let before = std::time::SystemTime::now();
        stop(&job).exits(0).says(&["was ended early: it has reached the size limit"]);
        assert!(humantime::parse_rfc3339(record_in(&out)["detached_at"].as_str().unwrap()).unwrap() < before);
        assert_eq!((results(&out).len(), job.calls()), (1, vec!["attach".into(), "detach".to_owned()]));
    }
}

#[test]
fn what_it_has_ended_outlasts_the_jobs_exit() {
    let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
    start(&job).args("--max-size 1MB -d").arg(out.path()).exits(0);
    let watcher = watcher_of(&job);
    spool(&job, 2_000_000);
    wait_until("its end", || !watcher.is_alive());
    job.finish();
    stop(&job).exits(1);
    assert!(fs::read_to_string(&results(&out)[0]).unwrap().contains("capture_begin"));
}

#[test]
fn it_holds_no_pipe_and_goes_with_the_session_or_the_job() {
    let ((job, temporary), out) = (job_with_tmpdir(), scratch_dir());
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"said=$("$0" "$@" 2>&1 7>&1)"#, BINARY]);
    Run::of(shell, format!("start --pid {} -d", job.pid())).arg(out.path()).exits(0);
    let watcher = watcher_of(&job);
    stop(&job).exits(0);
    wait_until("its end", || !watcher.is_alive());

    start(&job).arg("-d").arg(out.path()).exits(0);
    let watcher = watcher_of(&job);
    assert_eq!(files_under(&temporary).len(), 1, "the reserve");
    job.signal(Signal::SIGKILL);
    wait_until("its end", || !watcher.is_alive());
    assert!(files_under(&temporary).is_empty());
}

#[test]
fn its_death_harms_nothing() {
    let ((job, temporary), out) = (job_with_tmpdir(), scratch_dir());
    start(&job).arg("-d").arg(out.path()).exits(0);
    watcher_of(&job).signal(Signal::SIGKILL);
    stop(&job).exits(0);
    assert!(results(&out).len() == 1 && files_under(&temporary).is_empty());
}

#[test]
fn start_says_where_it_cannot_stay() {
    let (job, _temporary) = job_with_tmpdir();
    start(&job).env("SLURM_STEP_ID", "0").exits(0).says(&["nothing may be watching", "step of Slurm's"]);
}
