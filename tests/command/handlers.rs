//! The job's signal handlers stay its own, at every moment.

use crate::support::{
    Gate, assert_checkpoints, both_installs, capture, held_in_the_attach, listed, need_root, start, stop,
};
use elf_fixtures::{Install, add_systems_profiler, wait_until};
use nix::sys::signal::Signal;

#[test]
fn the_jobs_handlers_are_its_own_when_the_attach_returns() {
    for rocm in both_installs() {
        let job = rocm.job().checkpoints_on_sigterm().spawn();
        let before = job.dispositions();
        let _started = start(&job).exits(0);
        assert!(job.dispositions() == before, "the handlers differ during the capture");
        stop(&job).exits(0);
        assert_checkpoints(&job);
    }
}

#[test]
fn a_handler_installed_between_captures_stays() {
    let job = Install::new().job().spawn();
    capture(&job).exits(0);
    job.ask("handle-sigterm");
    capture(&job).exits(0);
    assert_checkpoints(&job);
}

#[test]
fn a_handler_installed_during_the_attach_stays() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(capture(&job), &job, &gate);
    job.ask("handle-sigterm");
    gate.open();
    running.exits(0);
    assert_checkpoints(&job);
}

#[test]
fn the_jobs_handlers_are_its_own_after_a_rescue() {
    for crash in ["abort", "segv"] {
        let job = Install::new().job().checkpoints_on_sigterm().spawn();
        let before = job.dispositions();
        capture(&job).env("ROCP_STANDIN_ATTACH", crash).exits(1);
        assert!(job.dispositions() == before, "the handlers differ after {crash}");
        assert_checkpoints(&job);
    }
}

#[test]
fn the_jobs_handlers_are_its_own_after_our_death() {
    for rocm in both_installs() {
        let (job, gate) = (rocm.job().checkpoints_on_sigterm().spawn(), Gate::new());
        let before = job.dispositions();
        let running = held_in_the_attach(capture(&job), &job, &gate);
        running.signal(Signal::SIGKILL);
        let _killed = running.wait();
        gate.open();
        wait_until("the late return", || listed(&job)["state"] == "attached");
        assert!(job.dispositions() == before, "the handlers differ");
        assert_checkpoints(&job);
    }
}

#[test]
fn the_systems_profiler_keeps_its_sampling_handler() {
    let rocm = Install::new();
    add_systems_profiler(rocm.lib());
    let job = rocm.job().spawn();
    capture(&job).args("--tool rocprof-sys").exits(0);
    job.signal(Signal::SIGPROF);
    job.wait_for_events("sample", 1);
    job.assert_healthy();
}

#[test]
fn a_sigabrt_that_the_job_blocks_stays_harmless() {
    for rocm in both_installs() {
        let (job, gate) = (rocm.job().blocks_sigabrt().spawn(), Gate::new());
        let running = held_in_the_attach(capture(&job), &job, &gate);
        job.signal(Signal::SIGABRT);
        gate.open();
        running.exits(0);
        // It is still pending, at the start of the next call and beside the SDK's threads.
        capture(&job).exits(0);
        job.assert_healthy();
    }
}

#[test]
fn a_sigterm_during_the_first_attach_finds_the_jobs_handler() {
    let [new, old] = both_installs();
    for (job, more) in [(new.job(), ""), (old.job(), ""), (new.job().not_opted_in(), "--api-only")] {
        let (job, gate) = (job.checkpoints_on_sigterm().spawn(), Gate::new());
        let before = job.dispositions();
        let _running = held_in_the_attach(capture(&job).args(more), &job, &gate);
        assert!(job.dispositions() == before, "the handlers differ in the call");
        assert_checkpoints(&job);
    }
}

#[test]
fn a_system_that_ends_during_the_attach_gives_sigint_back() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    job.ask("signal 2 ignore");
    let running = held_in_the_attach(capture(&job), &job, &gate);
    job.ask("signal 2 default");
    gate.open();
    running.exits(0);
    assert_eq!(job.dispositions()[&2].handler, 0);
}

#[test]
fn only_the_helper_thread_has_the_filter_and_only_on_one_stack() {
    for rocm in both_installs() {
        let job = rocm.job().spawn();
        let mut own = job.threads();
        own.retain(|thread| thread.status("Name").unwrap() != "rocp-bg-attach");
        let rights = || {
            Vec::from_iter(
                own.iter().map(|it| ["Seccomp_filters", "NoNewPrivs"].map(|field| it.status(field))),
            )
        };
        let before = rights();
        // A crash handler of the job's does the like on the SDK's threads.
        capture(&job).env("ROCP_STANDIN_ATTACH", "thread-ignores-sighup").exits(0);
        assert_eq!((job.dispositions()[&1].handler, rights()), (1, before));
    }
}

#[test]
fn the_systems_profilers_detach_changes_no_handler() {
    let rocm = Install::new();
    add_systems_profiler(rocm.lib());
    let job = rocm.job().spawn();
    job.ask("signal 2 handle");
    job.ask("signal 11 handle");
    let before = job.dispositions();
    capture(&job).args("--tool rocprof-sys --cycles 2").exits(0);
    assert_eq!([2, 11].map(|signal| job.dispositions()[&signal]), [before[&2], before[&11]]);
}

#[test]
fn a_sigtrap_that_is_handled_is_no_crash() {
    for behaviour in ["trap-raise", "trap-int3"] {
        let job = Install::new().job().spawn();
        job.ask("signal 5 handle");
        capture(&job).env("ROCP_STANDIN_ATTACH", behaviour).env("ROCP_STANDIN_DETACH", behaviour).exits(0);
        // In the first attach the callee cannot set a handler of its own.
        assert_eq!([job.count("handled"), job.count("trap-handled")], [1, 1], "{behaviour}");
        job.assert_healthy();
    }
}

#[test]
fn a_job_whose_filter_forbids_ours_is_refused_unless_forced() {
    for rocm in both_installs() {
        let job = rocm.job().seccomp().spawn();
        let maps = job.maps();
        capture(&job).exits(3).says(&["cannot be protected", "not touched", "--force"]);
        assert!(job.maps() == maps);
        capture(&job).args("--force").exits(0).says(&["warning: the signal handlers"]);
        capture(&job).exits(0);
        job.assert_healthy();
    }
}

#[test]
#[ignore = "needs root"]
fn a_filter_that_allows_ours_is_read_and_no_obstacle() {
    need_root();
    for rocm in both_installs() {
        let job = rocm.job().open_seccomp().checkpoints_on_sigterm().spawn();
        capture(&job).exits(0);
        assert_checkpoints(&job);
    }
}
