//! The job's commands and threads that show what a capture has changed.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use elf_fixtures::{Install, Preload, Process, scratch_dir, wait_until};
use nix::libc::{E2BIG, ENOENT, SA_RESTART, SIGTERM, SIGUSR2};
use nix::sys::signal::Signal;

#[test]
fn a_sigterm_handler_shows_and_checkpoints() {
    let rocm = Install::new();
    let late = rocm.job().spawn();
    assert_eq!(late.dispositions()[&SIGTERM].handler, 0);
    assert_eq!(late.ask("handle-sigterm"), "ok");
    for job in [late, rocm.job().checkpoints_on_sigterm().spawn()] {
        let own = job.dispositions()[&SIGTERM];
        assert!(own.handler > 1);
        assert_eq!((own.flags, own.mask), (SA_RESTART as u64, 1 << (SIGUSR2 - 1)));
        job.signal(Signal::SIGTERM);
        assert!(job.wait().success());
        assert_eq!(job.count("checkpoint"), 1);
    }
}

#[test]
fn a_blocked_sigabrt_stays_pending() {
    let job = Install::new().job().blocks_sigabrt().spawn();
    job.signal(Signal::SIGABRT);
    job.assert_healthy();
    assert_eq!(job.status("ShdPnd").unwrap(), "0000000000000020");
    assert!(job.ask("child-inherits").starts_with("mask 20 descriptors 0 1 2 "));
}

#[test]
fn children_get_the_live_environment() {
    let job = Install::new().job().env("A", "1").env("B", "2").spawn();
    assert_eq!(job.ask("unsetenv A"), "ok");
    assert_eq!(job.child_environ(), job.environ());
    assert_eq!(
        [job.ask("run /usr/bin/printenv A"), job.ask("run /usr/bin/printenv B")],
        ["exit 1", "exit 0"]
    );
    assert_eq!(job.ask("run /absent"), format!("errno {ENOENT}"));

    job.ask(&format!("setenv LARGE {}", "x".repeat(140_000)));
    assert_eq!(job.ask("run /bin/true"), format!("errno {E2BIG}"));
    assert_eq!(job.ask("exec"), format!("errno {E2BIG}"));
    assert_eq!(job.ask("clearenv"), "ok");
    assert!(job.environ().is_empty() && job.child_environ().is_empty());
}

#[test]
fn a_job_starts_a_second_one_and_becomes_a_new_one() {
    let job = Install::new().job().threads(3).spawn();
    let child = job.start_child();
    assert!(child.thread_named("rocp-bg-attach").is_some());
    assert_eq!([job.ask("child ping"), job.ask("seteuid"), job.ask("exec")], ["pong", "ok", "ready"]);
    assert!(job.thread_named("app-extra").is_none());
    job.assert_healthy();
    drop(job);
    wait_until("the child to end", || !child.is_alive());
}

#[test]
fn the_reading_loop_notices_a_wrong_value() {
    let job = Install::new().job().getenv_loop().spawn();
    assert_eq!(job.ask("loop getenv"), "0 wrong");
    job.ask("setenv STANDIN_PRESENT no");
    assert_ne!(job.ask("loop getenv"), "0 wrong");
}

#[test]
fn the_writing_loop_notices_a_lost_variable() {
    let job = Install::new().job().setenv_loop().env("LD_PRELOAD", Preload::LastingEnviron.build()).spawn();
    assert_eq!(job.ask("loop setenv"), "0 lost");
    job.ask("setenv STANDIN_ADDED_0 no");
    assert_eq!(job.ask("loop setenv"), "1 lost");
}

#[test]
fn the_forking_loop_notices_a_child_that_inherited_the_lock() {
    let dir = scratch_dir();
    let fifo = dir.path().join("fifo");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let rocm = Install::new();
    assert_eq!(rocm.job().fork_loop().spawn().ask("loop fork"), "0 hung");

    let job = rocm.job().env("LD_PRELOAD", Preload::SlowSetenv.build()).env("SLOW_SETENV", fifo).spawn();
    job.ask("start-loop setenv");
    wait_until("the lock to be held", || {
        job.thread_named("app-setenv").is_some_and(|thread| thread.state() == Some('S'))
    });
    job.ask("start-loop fork");
    let report = job.ask("loop fork");
    assert!(report.ends_with(" hung") && report != "0 hung", "{report}");
}

#[test]
fn calls_that_take_the_environments_lock_are_counted() {
    let job = Install::new().job().env("LD_PRELOAD", Preload::CountSetenv.build()).spawn();
    let before = job.count("setenv");
    job.ask("setenv A 1");
    job.ask("unsetenv A");
    assert_eq!(job.count("setenv"), before + 2);
    assert_eq!(job.events().last().unwrap().detail, "A");
}

fn system_call(thread: &Process) -> String {
    fs::read_to_string(format!("/proc/{}/syscall", thread.pid())).unwrap()
}

#[test]
fn a_plain_hip_job_waits_in_an_ioctl_that_restarts() {
    let job = Install::builder().rocm_7_2().build().job().like_plain_hip().spawn();
    let in_the_ioctl = || {
        let calls = job.threads().into_iter().map(|thread| system_call(&thread));
        calls.filter(|call| call.starts_with("16 ") && call.contains(" 0xc0184b0c ")).count()
    };
    assert_eq!((job.threads().len(), in_the_ioctl()), (4, 2));
    assert!(job.threads().iter().all(|thread| !system_call(thread).starts_with("202 ")));

    job.signal(Signal::SIGSTOP);
    wait_until("the stop", || job.threads().iter().all(|thread| thread.state() == Some('T')));
    job.signal(Signal::SIGCONT);
    job.settle();
    assert_eq!((job.ask("event-waits").as_str(), in_the_ioctl()), ("0 ended", 2));
    job.signal(Signal::SIGTERM);
    assert_eq!(job.wait().signal(), Some(SIGTERM));
}

#[test]
fn a_job_that_never_sleeps_still_answers() {
    let job = Install::builder().rocm_7_2().build().job().never_sleeps().spawn();
    job.assert_healthy();
    wait_until("two threads", || job.threads().len() == 2);
    for _ in 0..100 {
        assert!(job.threads().iter().all(|thread| thread.state() != Some('S')));
    }
    assert!(job.finish().success());
}
