//! Without ROCm's helper thread, one of the job's own is borrowed to start ours.

use crate::support::{capture, listed, rocm_7_2};
use elf_fixtures::{Install, Victim};

#[test]
fn without_a_helper_thread_a_failed_write_in_the_call_is_survived() {
    for behaviour in ["sigpipe", "sigxfsz"] {
        let job = rocm_7_2().job().spawn();
        capture(&job).env("ROCP_STANDIN_ATTACH", behaviour).env("ROCP_STANDIN_DETACH", behaviour).exits(0);
        assert_eq!(job.count("write-failed"), 2, "{behaviour}");
        job.assert_healthy();
    }
}

#[test]
fn without_a_helper_thread_a_small_stack_will_do() {
    let job = rocm_7_2().job().victim(Victim::Exact).stack_left(100).spawn();
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    assert_eq!(job.verify(), "exact");
    assert!(job.errno_kept());
}

#[test]
fn a_plain_hip_program_is_captured_on_one_thread_of_ours() {
    let job = rocm_7_2().job().like_plain_hip().spawn();
    let own_threads = job.threads();
    assert_eq!(listed(&job)["state"], "ready");
    for _ in 0..3 {
        assert_eq!(capture(&job).args("--timeout 10s").exits(0).files().len(), 1);
    }
    let events = job.events();
    assert!(events.iter().all(|event| event.tid == events[0].tid), "{events:?}");
    assert!(own_threads.iter().all(|thread| thread.pid() != events[0].tid));
    assert_eq!(job.ask("event-waits"), "0 ended");
    job.assert_healthy();
}

#[test]
fn list_and_the_attach_agree_on_a_job_that_never_sleeps() {
    let job = rocm_7_2().job().never_sleeps().spawn();
    let state = listed(&job)["state"].clone();
    capture(&job).exits(if state == "ready" { 0 } else { 3 });
    job.assert_healthy();
}

#[test]
fn a_thread_on_a_fibers_stack_is_passed_over() {
    let [old, new] = [rocm_7_2(), Install::new()];
    for (job, more) in [(old.job(), ""), (old.job(), "--force"), (new.job().not_opted_in(), "--api-only")] {
        let job = job.victim(Victim::Fibers).spawn();
        assert_eq!(capture(&job).args(more).exits(0).files().len(), 1);
        assert_eq!(job.verify(), "exact");
    }
}

#[test]
fn a_job_that_sleeps_only_on_fibers_is_refused_untouched() {
    let job = rocm_7_2().job().victim(Victim::Fibers).never_sleeps().spawn();
    capture(&job).exits(3).says(&["goroutines or fibers", "not touched"]);
    assert_eq!(job.verify(), "exact");
}

#[test]
fn a_thread_that_holds_mallocs_lock_gets_its_state_back_and_another_is_tried() {
    let job = rocm_7_2().job().victim(Victim::InMalloc).spawn();
    assert_eq!(capture(&job).args("--timeout 10s").exits(0).files().len(), 1);
    assert_eq!(job.verify(), "exact");
    job.assert_healthy();
}

#[test]
fn a_job_that_has_been_written_to_is_not_called_untouched() {
    let job = rocm_7_2().job().victim(Victim::InMalloc).never_sleeps().spawn();
    let ran =
        capture(&job).args("--timeout 10s").exits(1).says(&["waited for a lock", "ROCm was not called"]);
    assert!(!ran.stderr.contains("not touched"), "{}", ran.stderr);
    assert_eq!(job.verify(), "exact");
    job.assert_healthy();
}
