//! The stand-in SDK and tool: output, aborts and the behaviours that a test can choose.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use elf_fixtures::{Install, Job, LONGEST_WAIT, NoAnswer, files_under, scratch_dir, wait_until};
use nix::libc::{SIGABRT, SIGFPE, SIGILL, SIGSEGV};

fn spawn(rocm: &Install) -> Job {
    let job = rocm.job().env("ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC", "1");
    job.env("ROCPROF_OUTPUT_FILE_NAME", "run").spawn()
}

fn attach(rocm: &Install, settings: &str) -> String {
    format!("attach {} {settings}", rocm.tool().display())
}

fn cycle(rocm: &Install, job: &Job, settings: &str) {
    assert_eq!(job.ask(&attach(rocm, settings)), "0");
    assert_eq!(job.ask("detach"), "0");
}

fn names(job: &Job) -> Vec<String> {
    let files = files_under(job.cwd()).into_iter();
    files.map(|file| file.strip_prefix(job.cwd()).unwrap().display().to_string()).collect()
}

#[track_caller]
fn assert_dies(job: &Job, command: &str, signal: i32) {
    assert_eq!(job.try_ask(command, LONGEST_WAIT), Err(NoAnswer::Ended), "{command}");
    assert_eq!(job.wait().signal(), Some(signal), "{command}");
}

#[test]
fn captures_are_numbered_and_the_last_is_written_at_exit() {
    let rocm = Install::new();
    let job = spawn(&rocm);
    cycle(&rocm, &job, "");
    job.ask(&attach(&rocm, "ROCPROF_OUTPUT_PATH=a/b"));
    (0..8).for_each(|_| job.ping());
    assert!(job.finish().success());
    assert_eq!(names(&job), ["a/b/run_1_trace.csv", "run_trace.csv"]);
    let trace = fs::read_to_string(job.cwd().join("a/b/run_1_trace.csv")).unwrap();
    assert!(trace.contains("hipLaunchKernel"), "{trace}");
}

#[test]
fn by_default_a_thread_writes_under_the_host_name() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    cycle(&rocm, &job, "");
    let host = nix::unistd::gethostname().unwrap();
    let trace = job.cwd().join(host).join(format!("{}_trace.csv", job.pid()));
    wait_until("the trace", || trace.exists());
}

#[test]
fn only_frozen_settings_abort_a_second_attach() {
    let rocm = Install::new();
    let job = spawn(&rocm);
    cycle(&rocm, &job, "ROCPROF_KERNEL_TRACE=1");
    cycle(&rocm, &job, "ROCPROF_KFD_QUEUE_TRACE=1 ROCPROF_RCCL_API_TRACE=0 ROCPROF_COUNTERS=x");
    assert_dies(&job, &attach(&rocm, "ROCPROF_KERNEL_TRACE=0"), SIGABRT);
}

#[test]
fn output_that_cannot_be_made_aborts() {
    let rocm = Install::new();
    for setting in
        ["ROCPROF_OUTPUT_PATH=/proc/x", "ROCPROF_TMPDIR=/proc/x", "ROCPROF_ADVANCED_THREAD_TRACE=1"]
    {
        let job = spawn(&rocm);
        assert_eq!(job.ask(&attach(&rocm, setting)), "0");
        assert_dies(&job, "detach", SIGABRT);
    }
}

#[test]
fn a_list_loses_its_last_entry_and_a_bad_tool_aborts() {
    let rocm = Install::new();
    let list = format!("attach {}:/absent.so", rocm.tool().display());
    assert_eq!(spawn(&rocm).ask(&list), "0");
    assert_dies(&spawn(&rocm), &format!("{list}:"), SIGABRT);
    assert_dies(&spawn(&rocm), &format!("attach {}", rocm.aborting_tool().display()), SIGABRT);
}

#[test]
fn calls_crash_on_request() {
    let rocm = Install::new();
    for (behaviour, signal) in [
        ("segv", SIGSEGV),
        ("gate-segv:/", SIGSEGV),
        ("abort", SIGABRT),
        ("sigill", SIGILL),
        ("sigfpe", SIGFPE),
    ] {
        let job = spawn(&rocm);
        assert_dies(&job, &attach(&rocm, &format!("ROCP_STANDIN_ATTACH={behaviour}")), signal);
        assert_eq!(job.calls(), ["attach"]);
    }
}

#[test]
fn calls_survive_the_harmless_behaviours() {
    let rocm = Install::new();
    for (behaviour, files) in [
        ("empty", 0),
        ("syscalls:100", 1),
        ("thread", 1),
        ("fork", 1),
        ("clobber", 1),
        ("bytes:100000", 2),
        ("untidy", 5),
    ] {
        for call in ["ATTACH", "DETACH"] {
            let job = spawn(&rocm);
            cycle(&rocm, &job, &format!("ROCP_STANDIN_{call}={behaviour}"));
            assert_eq!(names(&job).len(), files, "{call} {behaviour}");
            assert_eq!(job.count("thread-mask"), usize::from(behaviour == "thread"));
            job.assert_healthy();
        }
    }
}

#[test]
fn a_gate_holds_the_call() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let gate = dir.path().join("open");
    let job = spawn(&rocm);
    let command = attach(&rocm, &format!("ROCP_STANDIN_ATTACH=gate:{}", gate.display()));
    assert_eq!(job.try_ask(&command, Duration::ZERO), Err(NoAnswer::TimedOut));
    job.wait_for_events("attach", 1);
    assert_eq!(job.count("attached"), 0);
    fs::write(gate, "").unwrap();
    job.ping();
    assert_eq!(job.count("attached"), 1);
}

#[test]
fn a_call_can_exit_or_exec() {
    let rocm = Install::new();
    let job = spawn(&rocm);
    assert!(job.try_ask(&attach(&rocm, "ROCP_STANDIN_ATTACH=exit"), LONGEST_WAIT).is_err());
    assert!(job.wait().success());

    let job = spawn(&rocm);
    assert!(job.try_ask(&attach(&rocm, "ROCP_STANDIN_ATTACH=exec"), Duration::ZERO).is_err());
    wait_until("the new image", || job.thread_named("rocp-bg-attach").is_none());
    assert!(job.finish().success());
}
