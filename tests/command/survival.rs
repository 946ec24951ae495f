//! The job survives whatever happens to rocattach: its death, a time-out, a second Ctrl-C, a rival.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use crate::support::{Gate, Run, capture, held_in_the_attach, listed, rocattach, start, stop};
use elf_fixtures::{Install, Job, KillAt, Preload, Victim, files_under, scratch_dir, wait_until};
use nix::sys::signal::Signal;

/// A capture whose two calls ruin every register that a callee may.
fn clobbering(job: &Job) -> Run {
    capture(job).env("ROCP_STANDIN_ATTACH", "clobber").env("ROCP_STANDIN_DETACH", "clobber")
}

/// Ends whatever a dead rocattach left, and checks that the job is as it was.
#[track_caller]
fn recover(job: &Job, thread: &str, when: &str) {
    let thread = job.thread_named(thread).unwrap();
    wait_until("the thread to sleep", || thread.state() == Some('S'));
    let ran = stop(job).run();
    assert!(ran.code == Some(0) || ran.stderr.contains("no session"), "{when}: {ran:?}");
    assert_eq!(job.verify(), "exact", "{when}");
    assert!(job.errno_kept(), "{when}");
    let calls = job.calls();
    assert_eq!(calls, ["attach", "detach"].repeat(calls.len() / 2), "{when}");
}

fn killed_after_each_step(victim: Victim, thread: &str) {
    let rocm = Install::builder().rocm_7_2().build();
    let counter = KillAt::step(0);
    let job = rocm.job().victim(victim).spawn();
    let mut run = clobbering(&job);
    counter.apply(&mut run.command);
    run.exits(0);
    recover(&job, thread, "undisturbed");
    assert!(counter.steps().len() >= 16, "{:?}", counter.steps());

    let killed = counter.steps().into_iter().enumerate().filter(|(index, step)| {
        let job = rocm.job().victim(victim).spawn();
        let (mut run, kill) = (clobbering(&job), KillAt::step(index + 1));
        kill.apply(&mut run.command);
        let ran = run.run();
        recover(&job, thread, &format!("killed after step {index}, {step}"));
        job.assert_healthy();
        ran.code.is_none()
    });
    // A slow run looks at the thread more often, and so has more steps than a quick one.
    assert!(killed.count() >= 16);
}

#[test]
fn a_helper_thread_is_exact_after_a_kill_at_each_step() {
    killed_after_each_step(Victim::ExactAsHelper, "rocp-bg-attach");
}

#[test]
fn an_application_thread_is_exact_after_a_kill_at_each_step() {
    killed_after_each_step(Victim::Exact, "app-thread");
}

#[test]
fn the_job_is_exact_after_kills_at_random_moments() {
    let job = Install::builder().rocm_7_2().build().job().victim(Victim::ExactAsHelper).spawn();
    let mut seed = 1u64;
    for round in 0..100 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let running = clobbering(&job).args("--cycles 1000000").spawn().once_it_says("Attached");
        // The moment of the kill, not a wait for anything.
        std::thread::sleep(Duration::from_micros(seed >> 53));
        running.signal(Signal::SIGKILL);
        let _ran = running.wait();
        recover(&job, "rocp-bg-attach", &format!("round {round}"));
    }
    job.assert_healthy();
}

#[test]
fn a_thread_in_user_code_is_exact_too() {
    let job = Install::builder().rocm_7_2().build().job().victim(Victim::ExactSpinning).never_sleeps().idle();
    let job = job.spawn();
    clobbering(&job).args("--force").exits(0).says(&["safe to borrow"]);
    assert_eq!(job.verify(), "exact");
}

#[test]
fn a_call_that_outlives_rocattach_finishes_by_itself_and_is_stopped_once() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(capture(&job), &job, &gate);
    running.signal(Signal::SIGKILL);
    let killed = running.wait();
    assert_eq!(listed(&job)["state"], "in_flight");
    gate.open();
    wait_until("the late return", || listed(&job)["state"] == "attached");
    stop(&job).exits(0);
    assert_eq!(killed.files().len(), 1, "the results go where the killed one was told");
    stop(&job).exits(3).says(&["no session"]);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn a_timed_out_attach_lets_go_and_nothing_starts_on_top_of_it() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let run = capture(&job).args("--timeout 50ms").env("ROCP_STANDIN_ATTACH", gate.behaviour());
    let _ran =
        run.exits(4).says(&["timed out", "rocattach list", &format!("rocattach stop --pid {}", job.pid())]);
    assert!(!job.is_traced());
    job.wait_for_events("attach", 1);
    for run in [capture(&job), capture(&job).args("--force"), stop(&job)].map(Run::spawn) {
        run.exits(3);
    }
    capture(&job).exits(3).says(&["still running"]);
    gate.open();
    job.wait_for_events("attached", 1);
    stop(&job).exits(0);
    assert_eq!(job.calls(), ["attach", "detach"]);
    job.assert_healthy();
}

#[test]
fn a_call_that_has_not_marked_the_job_yet_is_seen_on_whichever_thread() {
    let preloads =
        std::env::join_paths([Preload::SlowSetenv.build(), Preload::ParkedThread.build()]).unwrap();
    for rocm in [Install::new(), Install::builder().rocm_7_2().build()] {
        let gate = Gate::new();
        nix::unistd::mkfifo(&gate.path(), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let job = rocm.job().idle().env("LD_PRELOAD", &preloads).env("SLOW_SETENV", gate.path()).spawn();
        let _first = start(&job).args("--timeout 100ms").exits(4);
        wait_until("the call to be stuck", || job.threads().iter().all(|thread| thread.state() == Some('S')));
        start(&job).args("--timeout 5s").exits(3).says(&["still running"]);
        gate.open();
        job.wait_for_events("attached", 1);
        stop(&job).exits(0);
        assert_eq!(job.calls(), ["attach", "detach"]);
    }
}

#[test]
fn a_signal_that_rocattach_held_when_it_died_is_still_delivered() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    capture(&job).exits(0);
    let run = capture(&job).env("ROCP_STANDIN_ATTACH", gate.behaviour());
    let running = run.env("LD_PRELOAD", Preload::DieHoldingASignal.build()).spawn();
    job.wait_for_events("attach", 2);
    // Only faults reach the calling thread. A signal goes first to the thread whose id was named.
    job.thread_named("rocp-bg-attach").unwrap().signal(Signal::SIGFPE);
    assert_eq!(running.wait().code, None);
    assert_eq!(job.wait().signal(), Some(Signal::SIGFPE as i32));
}

#[test]
fn a_late_failure_is_not_taken_for_an_open_session() {
    let rocm = Install::new();
    // Some step of the start commits the call, and a kill just after it comes before the call's end.
    let mut after_a_kill = (1..200).map(|step| {
        let job = rocm.job().spawn();
        let (mut run, kill) = (start(&job).env("ROCP_STANDIN_ATTACH", "fail"), KillAt::step(step));
        kill.apply(&mut run.command);
        let ran = run.run();
        job.settle();
        wait_until("the call to end", || listed(&job)["state"] != "in_flight");
        (job, ran.code)
    });
    let (job, code) = after_a_kill.find(|(job, _)| job.count("attach") == 1).unwrap();
    assert_eq!(code, None);
    wait_until("the late return", || listed(&job)["reason"]["cause"] == "status");
    stop(&job).exits(3).says(&["no session", "status 6"]);
    assert_eq!(job.calls(), ["attach"]);
}

#[test]
fn the_results_of_a_timed_out_detach_are_delivered_later_without_a_second_call() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let started = start(&job).env("ROCP_STANDIN_DETACH", gate.behaviour()).exits(0);
    stop(&job).args("--timeout 50ms").exits(4);
    gate.open();
    wait_until("the late return", || listed(&job)["state"] == "undelivered");
    assert!(stop(&job).exits(0).stdout.contains("trace.csv"));
    assert_eq!((started.files().len(), job.calls().len()), (1, 2));
    assert_eq!(listed(&job)["state"], "ready");
}

#[test]
fn a_new_attach_first_delivers_what_an_earlier_one_left() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let started = start(&job).env("ROCP_STANDIN_DETACH", gate.behaviour()).exits(0);
    stop(&job).args("--timeout 50ms").exits(4);
    gate.open();
    job.wait_for_events("detached", 1);
    capture(&job).exits(0).says(&["had not been delivered"]);
    assert_eq!(started.files().len(), 1);
}

#[test]
fn a_second_ctrl_c_lets_go_of_a_slow_detach() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = rocattach(format!("--pid {}", job.pid()))
        .env("ROCP_STANDIN_DETACH", gate.behaviour())
        .spawn()
        .once_it_says("Attached");
    running.signal(Signal::SIGINT);
    job.wait_for_events("detach", 1);
    running.insist();
    let _ran = running.exits(4).says(&["interrupted before the detach", "has let go"]);
    assert!(!job.is_traced());
    gate.open();
    job.wait_for_events("detached", 1);
    job.assert_healthy();
}

#[test]
fn of_several_rivals_exactly_one_attaches_and_one_stops() {
    for rocm in [Install::new(), Install::builder().rocm_7_2().build()] {
        let job = rocm.job().spawn();
        let out = scratch_dir();
        for round in 1..=3 {
            for rival in
                [|job, out| start(job).arg("-d").arg(out), |job, _| stop(job)] as [fn(_, _) -> Run; 2]
            {
                let rivals: Vec<_> = (0..4).map(|_| rival(&job, out.path()).spawn()).collect();
                let mut codes: Vec<_> = rivals.into_iter().map(|rival| rival.wait().code.unwrap()).collect();
                codes.sort();
                assert_eq!(codes, [0, 3, 3, 3]);
            }
            assert_eq!(job.calls(), ["attach", "detach"].repeat(round));
            assert_eq!(files_under(&out).len(), round);
        }
    }
}

#[test]
fn a_holder_does_not_detach_what_someone_else_has_stopped_or_begun() {
    let job = Install::new().job().spawn();
    let running = rocattach(format!("--pid {}", job.pid())).spawn().once_it_says("Attached");
    stop(&job).exits(0);
    let _other = start(&job).exits(0);
    running.signal(Signal::SIGINT);
    running.exits(1).says(&["someone else has ended the session"]);
    assert_eq!(job.calls(), ["attach", "detach", "attach"]);
}

#[test]
fn settings_that_a_rival_froze_after_the_checks_are_not_sent() {
    let job = Install::new().job().spawn();
    let running =
        capture(&job).args("--start-at +2s").env("ROCPROF_KERNEL_TRACE", "1").spawn().once_it_says("Checked");
    running.signal(Signal::SIGSTOP);
    capture(&job).env("ROCPROF_RCCL_API_TRACE", "1").exits(0);
    running.signal(Signal::SIGCONT);
    running.exits(3).says(&["since it was checked"]);
    job.assert_healthy();
}

/// Format 1 of the marks, as a release that is gone left them in a job.
#[test]
fn a_session_stored_in_format_1_is_ended() {
    let rocm = Install::new();
    let (job, out) = (rocm.job().spawn(), scratch_dir());
    std::fs::write(out.path().join(".rocattach-incomplete-00000000000000ab"), "").unwrap();
    let out = out.path().display();
    let marks = format!(
        "ROCATTACH_STATE=1;{};{:x};attach;returned; ROCATTACH_CAPTURE=1;00000000000000ab;;{out};",
        job.pid(),
        job.dlsym("environ")
    );
    let settings = format!("ROCPROF_OUTPUT_PATH={out} ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC=1");
    assert_eq!(job.ask(&format!("attach {} {marks} {settings}", rocm.tool().display())), "0");
    assert!(stop(&job).exits(0).stdout.contains("trace.csv"));

    assert_eq!(job.ask("setenv ROCATTACH_STATE 3;anything"), "ok");
    capture(&job).exits(3).says(&["not in a format that this release knows"]);
}
