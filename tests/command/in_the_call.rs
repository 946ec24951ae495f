//! The job survives whatever happens during a call: faults, signals, threads, children, its own end.

use crate::support::{BINARY, Gate, Run, capture, held_in_the_attach, listed, rocattach, start, stop};
use elf_fixtures::{Cc, Install, KillAt, Preload, Victim, deny, wait_until};
use nix::sys::signal::Signal;

#[test]
fn a_fault_or_an_abort_is_caught_named_and_remembered() {
    let rocm = Install::builder().rocm_7_2().build();
    for call in ["ROCP_STANDIN_ATTACH", "ROCP_STANDIN_DETACH"] {
        for (behaviour, signal) in
            [("segv", "SIGSEGV"), ("abort", "SIGABRT"), ("sigill", "SIGILL"), ("sigfpe", "SIGFPE")]
        {
            // It blocks every signal and has a handler for each fault, as must still be so afterwards.
            let job = rocm.job().victim(Victim::ExactAsHelper).spawn();
            capture(&job).env(call, behaviour).exits(1).says(&[
                signal,
                "librocprofiler-sdk-tool.so",
                "checkpoint",
                "dlopen or at exit",
            ]);
            assert_eq!(job.verify(), "exact", "{call}={behaviour}");
            assert!(job.errno_kept());
            job.assert_healthy();

            let calls = job.calls();
            for later in [capture(&job).env(call, "ok"), capture(&job).args("--force"), stop(&job)] {
                later.exits(3).says(&["crashed", "checkpoint"]);
            }
            assert_eq!(listed(&job)["reason"]["cause"], "crashed");
            assert_eq!(job.calls(), calls);
        }
    }
}

#[test]
fn what_a_crashed_detach_has_left_is_delivered_by_a_later_stop() {
    let rocm = Install::new();
    let stop_under = |kill: &KillAt| {
        let job = rocm.job().spawn();
        let started = start(&job).env("ROCP_STANDIN_DETACH", "segv").exits(0);
        let mut run = stop(&job);
        kill.apply(&mut run.command);
        (run.run().code, job, started)
    };
    // Before the call, a `stop` only removes its reserves. What it does to files next is the delivery.
    let counter = KillAt::file_step(0);
    assert_eq!(stop_under(&counter).0, Some(1));
    let delivery = counter.steps().iter().position(|step| step != "unlinkat").unwrap();
    let (code, job, _started) = stop_under(&KillAt::file_step(delivery + 1));
    assert_eq!((code, &listed(&job)["reason"]["cause"]), (None, &"crashed".into()));
    stop(&job).exits(1).says(&["crashed", "may be incomplete"]);
    stop(&job).exits(3).says(&["crashed"]);
}

#[test]
fn an_abort_in_a_tools_constructor_is_caught() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    let tool = rocm.aborting_tool();
    capture(&job).arg("-t").arg(&tool).exits(1).says(&["SIGABRT", tool.to_str().unwrap()]);
    job.ping();
}

#[test]
fn a_fault_signal_from_another_sender_is_the_jobs_own() {
    let (job, gate) =
        (Install::builder().rocm_7_2().build().job().victim(Victim::ExactAsHelper).spawn(), Gate::new());
    // During a first attach the handlers are the tool's.
    capture(&job).exits(0);
    let running = capture(&job).env("ROCP_STANDIN_ATTACH", gate.behaviour()).spawn();
    job.wait_for_events("attach", 2);
    // A signal for the process goes first to the thread whose id was named.
    job.thread_named("rocp-bg-attach").unwrap().signal(Signal::SIGABRT);
    running.exits(1).says(&["during the attach"]);
    assert_eq!(job.wait().code(), Some(128 + 6), "its handler ran");
}

#[test]
fn every_signal_arrives_once_with_its_siginfo() {
    let (job, gate) =
        (Install::builder().rocm_7_2().build().job().victim(Victim::Signals).spawn(), Gate::new());
    let running = held_in_the_attach(capture(&job), &job, &gate);
    job.ask("send 200");
    job.signal(Signal::SIGUSR1);
    wait_until("the signals", || job.signals_received().len() == 201);
    assert_eq!(job.count("attached"), 0, "none was taken for the return");
    gate.open();
    running.exits(0);

    assert_eq!(job.ask("report"), "each once");
    let received = job.signals_received();
    let ours: Vec<_> = received.iter().filter(|arrival| arrival.signal == Signal::SIGUSR1 as i32).collect();
    assert_eq!((ours.len(), ours[0].sender), (1, std::process::id() as i32));
    assert!(received.iter().all(|arrival| arrival.tid != job.events()[0].tid));
}

#[test]
fn signals_that_race_with_every_step_arrive_once() {
    let job = Install::builder().rocm_7_2().build().job().victim(Victim::Signals).spawn();
    let running = capture(&job).args("--cycles 1000000").spawn().once_it_says("Attached");
    for round in 1..=60 {
        job.ask("send 10");
        job.wait_for_events("detach", round);
    }
    running.signal(Signal::SIGINT);
    running.exits(0);
    assert_eq!(job.ask("report"), "each once");
    assert_eq!(job.signals_received().len(), 600);
}

#[test]
fn the_callee_may_start_threads_and_children() {
    let job = Install::new().job().spawn();
    let helper_mask = || {
        u64::from_str_radix(&job.thread_named("rocp-bg-attach").unwrap().status("SigBlk").unwrap(), 16)
            .unwrap()
    };
    let before = helper_mask();
    capture(&job).env("ROCP_STANDIN_ATTACH", "thread").env("ROCP_STANDIN_DETACH", "fork").exits(0);
    job.wait_for_events("thread-mask", 1);
    let inherited = job.events().into_iter().find(|event| event.name == "thread-mask").unwrap().detail;
    // Only SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS were unblocked.
    assert_eq!(u64::from_str_radix(&inherited, 16).unwrap(), before & !0x4000_04f8);
    wait_until("the mask to be back", || helper_mask() == before);
    assert!(!job.is_traced());
    job.assert_healthy();
}

#[test]
fn an_exit_or_an_exec_in_the_call_is_reported() {
    for call in ["ROCP_STANDIN_ATTACH", "ROCP_STANDIN_DETACH"] {
        let job = Install::builder().rocm_7_2().build().job().spawn();
        capture(&job).env(call, "exit").exits(1).says(&["has exited during"]);
        assert_eq!(job.wait().code(), Some(0));

        let job = Install::new().job().spawn();
        capture(&job).env(call, "exec").exits(1).says(&["exec during"]);
        assert!(job.is_alive() && !job.is_traced());
    }
}

#[test]
fn a_job_killed_during_the_call_can_be_reaped() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(capture(&job), &job, &gate);
    job.signal(Signal::SIGKILL);
    running.exits(1).says(&["killed by SIGKILL during the attach"]);
    assert_eq!(job.wait().code(), None);
}

#[test]
fn a_job_stopped_during_the_call_stays_stopped() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(capture(&job), &job, &gate);
    job.signal(Signal::SIGSTOP);
    let _ran = running.exits(4).says(&["was stopped during the attach", "continued"]);
    gate.open();
    wait_until("every thread to be stopped", || {
        job.threads().iter().all(|thread| thread.state() == Some('T'))
    });
    assert_eq!(job.count("attached"), 0);
    job.signal(Signal::SIGCONT);
    job.wait_for_events("attached", 1);
    stop(&job).exits(0);
}

#[test]
fn a_job_stopped_during_the_hold_keeps_its_session_for_later() {
    let job = Install::new().job().spawn();
    let running = rocattach(format!("--pid {}", job.pid())).spawn().once_it_says("Attached");
    job.signal(Signal::SIGSTOP);
    wait_until("every thread to be stopped", || {
        job.threads().iter().all(|thread| thread.state() == Some('T'))
    });
    running.signal(Signal::SIGTERM);
    let ran = running.exits(1).says(&["is stopped", "still attached", "rocattach stop"]);
    assert_eq!(job.state(), Some('T'));
    job.signal(Signal::SIGCONT);
    job.ping();
    stop(&job).exits(0);
    assert_eq!(ran.files().len(), 1);
}

#[test]
fn an_application_thread_and_its_siblings_notice_nothing() {
    for rocm in [Install::builder().rocm_7_2().build(), Install::new()] {
        let job = rocm.job().victim(Victim::Wakeups).spawn();
        let before = job.wakeups().rounds;
        for _ in 0..3 {
            capture(&job).args("--cycles 100").exits(0);
        }
        let after = job.wakeups();
        assert!(after.undisturbed() && after.rounds > before, "{after:?}");
    }
}

#[test]
fn a_thread_caught_in_epoll_wait_sees_no_eintr() {
    let job =
        Install::builder().rocm_7_2().build().job().env("LD_PRELOAD", Preload::HelperInEpoll.build()).spawn();
    capture(&job).args("--cycles 3").exits(0);
    job.settle();
    job.assert_healthy();
}

#[test]
fn only_one_thread_is_ever_traced() {
    let (job, gate) = (Install::new().job().threads(4).spawn(), Gate::new());
    let running = capture(&job).env("ROCP_STANDIN_DETACH", gate.behaviour()).spawn();
    job.wait_for_events("detach", 1);
    let traced: Vec<_> =
        job.threads().into_iter().filter(|thread| thread.status("TracerPid").unwrap() != "0").collect();
    assert_eq!(traced, [job.thread_named("rocp-bg-attach").unwrap()]);
    job.ping();
    gate.open();
    running.exits(0);
}

#[test]
fn odd_jobs_are_reached() {
    for rocm in [Install::new(), Install::builder().rocm_7_2().build()] {
        for job in [rocm.job().main_thread_exits(), rocm.job().seccomp(), rocm.job().wipes_environ()] {
            let job = job.spawn();
            assert_eq!(capture(&job).args("--cycles 2 --force").exits(0).files().len(), 2);
            job.ping();
        }
    }
}

#[test]
#[ignore = "needs musl-gcc"]
fn a_musl_job_is_reached_and_rescued() {
    let rocm = Install::builder().musl().rocm_7_2().build();
    let job = rocm.job().victim(Victim::Exact).spawn();
    assert_eq!(
        capture(&job).args("--cycles 3").env("ROCP_STANDIN_ATTACH", "clobber").exits(0).files().len(),
        3
    );
    assert!(job.verify() == "exact" && job.errno_kept());
    capture(&job).env("ROCP_STANDIN_ATTACH", "abort").exits(1).says(&["SIGABRT"]);
    assert_eq!(job.verify(), "exact");

    let job = Install::builder().musl().build().job().spawn();
    capture(&job).env("ROCP_LARGE", "x".repeat(100_000)).exits(0);
}

#[test]
fn an_old_kernel_will_do() {
    let old = ["openat2", "pidfd_open", "pidfd_send_signal", "faccessat2", "ioctl"];
    let job = Install::new().job().spawn();
    for denied in [&old[..], &["process_vm_readv", "process_vm_writev"]] {
        assert_eq!(
            Run::of(deny(denied, BINARY), format!("--pid {} --duration 10ms", job.pid()))
                .exits(0)
                .files()
                .len(),
            1
        );
    }
    let running = Run::of(deny(&old, BINARY), format!("--pid {} --duration 1h", job.pid()))
        .spawn()
        .once_it_says("Attached");
    job.finish();
    running.exits(1).says(&["has exited"]);
}

#[test]
fn an_old_kernels_one_reading_of_the_maps_does_not_hide_our_new_thread() {
    let job = Install::builder().rocm_7_2().build().job().spawn();
    Run::of(deny(&["ioctl"], BINARY), format!("--pid {} --duration 0s --cycles 2", job.pid())).exits(0);
    let ours = job.thread_named("rocattach-call").unwrap();
    assert!(job.events().iter().all(|event| event.tid == ours.pid()));
}

#[test]
fn a_job_that_its_seccomp_filter_kills_in_the_call_is_told_so() {
    let source =
        "#include <linux/seccomp.h>\n#include <linux/filter.h>\n#include <sys/prctl.h>\n#include <unistd.h>
        __attribute__((constructor)) static void forbid_all(void) {
            struct sock_filter kill = BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &kill});
            getppid();
        }
        void *rocprofiler_configure(void) { return 0; }";
    let job = Install::new().job().seccomp().spawn();
    let run = capture(&job).args("--force -t").arg(Cc::library("libtool.so", source).build());
    run.exits(1).says(&["killed by SIGSYS during the attach", "seccomp"]);
}

#[test]
fn a_time_out_in_the_jobs_exit_is_not_called_harmless() {
    let source = "#include <stdlib.h>\n#include <unistd.h>
        static void hang(void) { for (;;) pause(); }
        void *rocprofiler_configure(void) { atexit(hang); exit(1); }";
    let job = Install::new().job().spawn();
    let run = capture(&job).arg("-t").arg(Cc::library("libtool.so", source).build());
    let ran = run.args("--timeout 2s").exits(4).says(&["has called exit"]);
    assert!(!ran.stderr.contains("harmless"), "{}", ran.stderr);
}

#[test]
fn a_child_does_not_inherit_its_parents_session() {
    let rocm = Install::new();
    let parent = rocm.job().spawn();
    let _started = start(&parent).exits(0);
    let child = rocm.job().env("ROCATTACH_STATE", parent.getenv("ROCATTACH_STATE").unwrap()).spawn();
    stop(&child).exits(3).says(&["no session"]);
    capture(&child).exits(0);
    assert_eq!(listed(&parent)["state"], "attached");
}
