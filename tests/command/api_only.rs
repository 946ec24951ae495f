//! `--api-only`: the API calls of a job that did not opt in, through ROCm's late start.

use std::fs;

use crate::support::{Gate, Ran, capture, held_in_the_attach, listed, need_root, rocattach, start, stop};
use elf_fixtures::{Install, Job, KillAt, add_systems_profiler, wait_until};
use nix::sys::signal::Signal;

fn has_the_sdk(job: &Job) -> bool {
    String::from_utf8_lossy(&job.maps()).contains("librocprofiler-sdk.so")
}

/// The text of a capture in which the job has certainly worked.
#[track_caller]
fn trace_of(job: &Job) -> String {
    let started = start(job).args("--api-only").exits(0).says(&["only API calls"]);
    assert_eq!(listed(job)["state"], "attached");
    for _ in 0..12 {
        job.ping();
    }
    stop(job).exits(0);
    started.files().iter().map(|file| fs::read_to_string(file).unwrap()).collect()
}

fn the_offer_works(rocm: &Install, call: &str) {
    let job = rocm.job().not_opted_in().checkpoints_on_sigterm().spawn();
    let (dispositions, own_threads) = (job.dispositions(), job.threads());
    for round in 1..=2 {
        capture(&job).args("--force").exits(3).says(&["did not opt in", "--api-only", "ROCP_TOOL_ATTACH=1"]);
        let listed = listed(&job);
        assert_eq!((&listed["state"], &listed["api_only"]), (&"unavailable".into(), &true.into()));
        let trace = trace_of(&job);
        assert!(trace.contains(call) && !trace.contains("KERNEL_DISPATCH"), "{trace}");
        assert_eq!(job.calls(), ["attach", "detach"].repeat(round));
    }
    assert!(rocattach(format!("list -p {}", job.pid())).exits(0).stdout.contains(" --api-only "));
    capture(&job).args("--api-only --cycles 20").exits(0);
    stop(&job).exits(3).says(&["no session"]);

    assert_eq!(job.count("table-again"), 0, "the tables were handed over twice");
    assert!(own_threads.iter().all(|thread| job.events().iter().all(|event| event.tid != thread.pid())));
    assert!(job.dispositions() == dispositions, "the handlers differ");
    assert_eq!(job.child_environ()["ROCP_TOOL_LIBRARIES"], "");
    job.assert_healthy();
}

#[test]
fn a_job_that_did_not_opt_in_is_offered_it_and_gives_its_calls() {
    the_offer_works(&Install::new(), "hipLaunchKernel");
}

#[test]
#[ignore = "needs AMD's register library"]
fn it_works_through_amds_register_library() {
    let rocm = Install::builder().amd_register().build();
    the_offer_works(&rocm, "hipLaunchKernel");
    let starting = rocm.job().not_opted_in().delay_init().spawn();
    capture(&starting).args("--api-only").exits(3).says(&["has not started its GPU runtime"]);
}

#[test]
#[ignore = "needs AMD's ROCr and register library"]
fn it_works_on_real_rocr() {
    the_offer_works(&Install::builder().real_rocr().build(), "hsa_signal_wait_scacquire");
}

#[test]
#[ignore = "needs musl-gcc"]
fn it_works_on_musl() {
    let job = Install::builder().musl().build().job().not_opted_in().spawn();
    assert!(trace_of(&job).contains("hipLaunchKernel"));
}

#[test]
#[ignore = "needs root"]
fn it_works_in_other_namespaces() {
    need_root();
    let job = Install::builder().root_fs().unshared_job().not_opted_in().spawn();
    assert!(trace_of(&job).contains("hipLaunchKernel"));
}

#[test]
fn a_tree_is_captured_without_its_forked_helpers() {
    let job = Install::new().job().not_opted_in().launcher(3).spawn();
    let ran = capture(&job).args("--api-only --json").exits(0);
    assert_eq!(ran.json()["processes"].as_array().unwrap().len(), 3);
    capture(&job.helpers()[0]).args("--api-only").exits(3).says(&["forked child"]);
}

#[test]
fn on_a_job_that_listens_it_changes_nothing_but_a_note() {
    let job = Install::new().job().spawn();
    let sent = |ran: Ran| ran.json()["processes"][0]["plan"].clone();
    let dry = |options| capture(&job).args("--dry-run --json -d /tmp/none").args(options).exits(0);
    assert_eq!(sent(dry("--api-only").says(&["not limited to API calls"])), sent(dry("")));
    assert_eq!(listed(&job)["api_only"], false);
}

#[test]
fn what_needs_the_gpus_queues_is_refused_or_left_out() {
    let rocm = Install::new();
    add_systems_profiler(rocm.lib());
    let job = rocm.job().not_opted_in().spawn();
    let sampling = "--pc-sampling-beta-enabled --pc-sampling-unit time --pc-sampling-method host_trap \
                    --pc-sampling-interval 1";
    for (options, what) in [
        ("--kernel-trace", "cannot give a kernel trace"),
        ("--memory-copy-trace", "cannot give --memory-copy-trace"),
        ("--hip-trace --pmc SQ_WAVES", "cannot give counters"),
        ("--att", "cannot give a thread trace"),
        (sampling, "cannot give PC samples"),
        ("--tool rocprof-sys", "rocprof-sys needs"),
    ] {
        capture(&job).args("--api-only").args(options).exits(3).says(&[what, "not touched"]);
    }
    assert!(!has_the_sdk(&job));
    for _ in 0..2 {
        capture(&job).args("--api-only --runtime-trace").exits(0).says(&["kernels", "left out"]);
    }
    assert_eq!(job.getenv("ROCPROF_KERNEL_TRACE"), None);
}

#[test]
fn it_is_neither_offered_nor_tried_where_it_cannot_work() {
    let (rocm, old) = (Install::new(), Install::builder().sdk_without_attach().build());
    for (job, why) in [
        (old.job(), "cannot be detached"),
        (rocm.job().delay_init(), "has not started its GPU runtime"),
        (rocm.job().env("ROCPROFILER_REGISTER_ENABLED", "0"), "has not told the register library"),
        (rocm.job().env("ROCPROFILER_REGISTER_FORCE_LOAD", "0"), "keeps the SDK from loading"),
        (rocm.job().starts_sdk(), "its SDK has started already"),
        (rocm.job().torch(), "its SDK has started already"),
    ] {
        let job = job.not_opted_in().spawn();
        let had_the_sdk = has_the_sdk(&job);
        assert!(!capture(&job).exits(3).stderr.contains("--api-only"), "{why}");
        assert_eq!(listed(&job)["api_only"], false, "{why}");
        capture(&job).args("--api-only --force").exits(3).says(&[why, "not touched"]);
        assert_eq!(has_the_sdk(&job), had_the_sdk);
    }
}

#[test]
fn failures_and_crashes_are_told_and_survived() {
    let job = Install::new().job().not_opted_in().spawn();
    let with = |call, behaviour| capture(&job).args("--api-only").env(call, behaviour);
    with("ROCP_STANDIN_ATTACH", "fail").exits(1).says(&["or its tool reported a failure"]);
    with("ROCP_STANDIN_ATTACH", "ok").exits(0);
    with("ROCP_STANDIN_DETACH", "segv").exits(1).says(&["SIGSEGV"]);
    with("ROCP_STANDIN_DETACH", "ok").exits(3).says(&["crashed"]);
    assert_eq!((job.count("table-again"), &listed(&job)["api_only"]), (0, &false.into()));
    job.assert_healthy();
}

#[test]
fn a_late_start_that_outlives_us_is_ended_by_stop() {
    let (job, gate) = (Install::new().job().not_opted_in().spawn(), Gate::new());
    let running = held_in_the_attach(capture(&job).args("--api-only"), &job, &gate);
    running.signal(Signal::SIGKILL);
    let killed = running.wait();
    gate.open();
    wait_until("the late return", || listed(&job)["state"] == "attached");
    stop(&job).exits(0);
    assert!(!killed.files().is_empty());
}

#[test]
fn after_a_kill_at_each_step_the_job_can_be_captured() {
    let rocm = Install::new();
    for step in (1..).step_by(3) {
        let job = rocm.job().not_opted_in().spawn();
        let (mut run, kill) = (start(&job).args("--api-only"), KillAt::step(step));
        kill.apply(&mut run.command);
        let ran = run.run();
        job.settle();
        wait_until("the call to end", || listed(&job)["state"] != "in_flight");
        stop(&job).run();
        capture(&job).args("--api-only").exits(0);
        assert_eq!(job.count("table-again"), 0, "step {step}");
        job.assert_healthy();
        if ran.code.is_some() {
            return assert!(step > 30, "only {step} steps");
        }
    }
}
