//! A capture leaves the job as it found it: its signals, environment, children, files and threads.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Gate, Run, capture, held_in_the_attach, listed, start, stop};
use elf_fixtures::{
    Install, Job, Preload, Process, Victim, add_systems_profiler, files_under, scratch_dir, wait_until,
};
use nix::sys::signal::Signal;

fn rocm_7_2() -> Install {
    Install::builder().rocm_7_2().build()
}

/// An install with ROCm's helper thread, and one without.
fn both_installs() -> [Install; 2] {
    [Install::new(), rocm_7_2()]
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, String> {
    files_under(directory).into_iter().map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

fn has_the_sdk(process: &Process) -> bool {
    String::from_utf8_lossy(&process.maps()).contains("librocprofiler-sdk.so")
}

#[track_caller]
fn assert_checkpoints(job: &Job) {
    job.signal(Signal::SIGTERM);
    let status = job.wait();
    assert!(status.success() && job.count("checkpoint") == 1, "no checkpoint: {status}");
}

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

fn first_attaches_beside_getenv(jobs: usize) {
    let rocm = Install::new();
    for round in 0..jobs {
        let job = rocm.job().getenv_loop().spawn();
        let ran = capture(&job).run();
        assert_eq!(ran.code, Some(0), "job {round}: {}", ran.stderr);
        assert_eq!(job.ask("loop getenv"), "0 wrong", "job {round}");
    }
}

#[test]
fn a_thread_in_getenv_survives_a_first_attach() {
    first_attaches_beside_getenv(30);
}

#[test]
#[ignore = "needs a minute or two"]
fn a_thread_in_getenv_survives_a_thousand_first_attaches() {
    first_attaches_beside_getenv(1000);
}

#[test]
fn no_variable_that_the_job_sets_meanwhile_is_lost() {
    let rocm = Install::new();
    for round in 0..10 {
        let job = rocm.job().setenv_loop().env("LD_PRELOAD", Preload::LastingEnviron.build()).spawn();
        assert_eq!(capture(&job).args("--cycles 3").exits(0).files().len(), 3);
        assert_eq!(job.ask("loop setenv"), "0 lost", "job {round}");
    }
}

#[test]
fn the_environments_lock_is_taken_no_more_often_than_by_rocm_alone() {
    let rocm = Install::new();
    let counting = rocm.job().env("LD_PRELOAD", Preload::CountSetenv.build());
    let (alone, job) = (counting.spawn(), counting.spawn());
    for _ in 0..2 {
        assert_eq!(alone.ask(&format!("attach {}", rocm.tool().display())), "0");
        assert_eq!(alone.ask("detach"), "0");
        capture(&job).exits(0);
        let (ours, rocms) = (job.count("setenv"), alone.count("setenv"));
        assert!(ours <= rocms, "{ours} calls, where ROCm alone makes {rocms}");
    }
}

#[test]
fn a_detach_does_not_need_the_environments_lock() {
    let directory = scratch_dir();
    let fifo = directory.path().join("fifo");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let job = Install::new().job().env("LD_PRELOAD", Preload::SlowSetenv.build()).spawn();
    let started = start(&job).exits(0);
    job.ask(&format!("setenv SLOW_SETENV {}", fifo.display()));
    job.ask("start-loop setenv");
    wait_until("the lock to be held", || {
        job.thread_named("app-setenv").is_some_and(|thread| thread.state() == Some('S'))
    });
    stop(&job).args("--timeout 10s").exits(0);
    assert_eq!(started.files().len(), 1);
}

#[test]
fn programs_that_the_job_starts_run_as_without_us() {
    for during_the_capture in [false, true] {
        let job = Install::new().job().spawn();
        let started = start(&job).args("--kernel-trace -o run").exits(0);
        let early_child = during_the_capture.then(|| job.start_child());
        stop(&job).exits(0);
        let child = early_child.unwrap_or_else(|| job.start_child());
        let delivered = contents(&started.cwd());
        assert_eq!(delivered.len(), 1);

        assert!(!has_the_sdk(&child), "the child runs under the profiler");
        assert_eq!(capture(&child).args("--hip-trace").exits(0).files().len(), 1);
        assert_eq!(job.ask("child exit"), "bye");
        wait_until("the child to end", || !child.is_alive());
        assert_eq!(contents(&started.cwd()), delivered);
    }
}

/// Runs a capture that may be refused, and checks that the job can still start programs.
#[track_caller]
fn assert_exec_survives(job: &Job, run: Run) {
    let calls = job.calls();
    let ran = run.run();
    match ran.code {
        Some(0) => {}
        Some(2 | 3) => assert_eq!(job.calls(), calls, "refused, yet called"),
        _ => panic!("{ran:?}"),
    }
    assert_eq!(job.ask("run /bin/true"), "exit 0");
}

#[test]
fn one_large_setting_cannot_break_the_jobs_exec() {
    let (job, directory) = (Install::new().job().spawn(), scratch_dir());
    let file = directory.path().join("extra.yaml");
    let counter = |number| {
        format!(
            "  - name: MINE_{number:04}\n    description: Waves.\n    properties: []\n    definitions:\n    \
             - architectures: [gfx942]\n      expression: SQ_WAVES\n"
        )
    };
    let counters: String = (0..1200).map(counter).collect();
    assert!(counters.len() > 156_000);
    fs::write(&file, format!("rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n{counters}"))
        .unwrap();
    assert_exec_survives(&job, capture(&job).args("--pmc SQ_WAVES -E").arg(file));
}

#[test]
fn settings_that_add_up_cannot_break_the_jobs_exec() {
    // A quarter of the stack limit is the room for arguments and variables.
    let job = Install::new().job().wrapper(["sh", "-c", "ulimit -s 1024 && exec \"$@\"", "sh"]).spawn();
    for name in ["ROCP_A", "ROCP_B", "ROCP_C", "ROCP_D", "ROCP_E"] {
        assert_exec_survives(&job, capture(&job).env(name, "x".repeat(60_000)));
    }
}

#[test]
fn a_capture_does_not_depend_on_an_earlier_ones_directory() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let first = out.path().join("first");
    capture(&job).arg("-d").arg(&first).exits(0);
    fs::remove_dir_all(&first).unwrap();
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    assert!(!first.exists(), "the job made the first capture's directory again");

    // Unlike a read-only directory, a file in its place also stops root.
    fs::write(&first, "").unwrap();
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    job.assert_healthy();
}

#[test]
fn the_first_temporary_directory_is_checked_before_each_attach() {
    let (job, scratch) = (Install::new().job().spawn(), scratch_dir());
    let temporary = scratch.path().join("temporary");
    fs::create_dir(&temporary).unwrap();
    capture(&job).env("ROCPROF_TMPDIR", &temporary).exits(0);
    fs::remove_dir_all(&temporary).unwrap();
    fs::write(&temporary, "").unwrap();
    capture(&job).exits(3).says(&[temporary.to_str().unwrap()]);
    job.assert_healthy();
}

#[test]
fn the_jobs_exit_cannot_reach_a_delivered_file() {
    let job = Install::new().job().spawn();
    let ran = capture(&job).exits(0);
    let delivered = contents(&ran.cwd());
    assert!(job.finish().success());
    for (file, text) in delivered {
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn a_later_attach_without_an_output_path_cannot_reach_a_delivered_file() {
    let job = Install::new().job().spawn();
    let ran = capture(&job).args("-d out -o run").exits(0);
    let delivered = contents(&ran.cwd());
    assert_eq!(delivered.len(), 1);

    let mut command = Command::new(BINARY);
    command.arg0("rocprof-attach");
    let _later = Run::of(command, format!("-p {} -d 1", job.pid())).exits(0);
    assert!(job.finish().success());
    assert_eq!(contents(&ran.cwd()), delivered);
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
fn a_sigtrap_that_the_callee_handles_is_no_crash() {
    for behaviour in ["trap-raise", "trap-int3"] {
        let job = Install::new().job().spawn();
        capture(&job).env("ROCP_STANDIN_ATTACH", behaviour).env("ROCP_STANDIN_DETACH", behaviour).exits(0);
        assert_eq!(job.count("trap-handled"), 2, "{behaviour}");
        job.assert_healthy();
    }
}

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

/// The names that a capture may leave in the job's environment.
fn is_the_profilers(name: &str) -> bool {
    name.starts_with("ROCP") || name.starts_with("ROCATTACH_") || name == "HSA_TOOLS_ROCPROFILER_V1_TOOLS"
}

#[test]
fn after_a_thousand_captures_the_job_is_as_before() {
    for rocm in both_installs() {
        let temporary = scratch_dir();
        let job = rocm.job().checkpoints_on_sigterm().env("TMPDIR", temporary.path()).spawn();
        let threads = job.threads();
        let masks = || threads.iter().map(|thread| thread.status("SigBlk")).collect::<Vec<_>>();
        let (dispositions, own_masks) = (job.dispositions(), masks());
        let (variables, inherited) = (job.child_environ(), job.ask("child-inherits"));
        let descriptors = job.footprint().descriptors;

        capture(&job).exits(0);
        let (footprint, names) = (job.footprint(), job.environ().len());
        for _ in 0..9 {
            assert_eq!(capture(&job).args("--cycles 111").exits(0).files().len(), 111);
        }
        assert_eq!(job.count("detached"), 1000);

        assert_eq!((job.footprint(), job.environ().len()), (footprint, names), "something grows");
        assert_eq!(footprint.descriptors, descriptors);
        assert_eq!([files_under(job.cwd()), files_under(temporary.path())].concat(), [] as [PathBuf; 0]);
        wait_until("the masks to be back", || masks() == own_masks);
        assert!(job.dispositions() == dispositions, "the handlers differ");
        assert_eq!(job.ask("child-inherits"), inherited);
        let mut now = job.child_environ();
        now.retain(|name, _| variables.contains_key(name) || !is_the_profilers(name));
        assert_eq!(now, variables);
        assert!(!has_the_sdk(&job.start_child()), "a child runs under the profiler");
        job.assert_healthy();
        assert_checkpoints(&job);
    }
}
