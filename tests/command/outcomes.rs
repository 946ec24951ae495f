//! The ways in which a process leaves a session. The exit code is 0 only if every trace is whole.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use elf_fixtures::{Install, Job, KillAt, files_under, scratch_dir, wait_until};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;

use crate::delivery::{both_outputs, captures, job_with_tmpdir, record_in, record_of, results, working};
use crate::overnight::Stream;
use crate::report::fixtures::{json, report};
use crate::support::{Gate, capture, listed, rocattach, start, stop, unique_number};

#[test]
fn a_job_that_exits_as_the_detach_ends_gives_its_whole_trace_or_a_failure() {
    for out in (0..5).flat_map(|_| both_outputs()) {
        let (job, gate) = (Install::new().job().env("STANDIN_EXIT_WAITS", "1").spawn(), Gate::new());
        let running =
            capture(&job).arg("-d").arg(out.path()).env("ROCP_STANDIN_DETACH", gate.behaviour()).spawn();
        job.wait_for_events("detach", 1);
        job.ask("exit");
        gate.open();
        let ran = running.wait();
        job.wait();
        let has_rows = results(&out).iter().any(|file| fs::read_to_string(file).unwrap().lines().count() > 1);
        assert!(ran.code == Some(1) || (ran.code == Some(0) && has_rows), "{ran:?}");
        assert_eq!(record_in(&out)["outcome"] == "whole", ran.code == Some(0));
    }
}

#[test]
fn a_worker_that_dies_between_start_and_stop_is_found_by_its_name() {
    let (rocm, out, name) = (Install::new(), scratch_dir(), format!("worker-{}", unique_number()));
    let wrapper = ["bash", "-c", r#"exec -a "$0" "$@""#, &name];
    let [_alive, dead] = [(); 2].map(|()| rocm.job().wrapper(wrapper).spawn());
    rocattach(format!("start --name {name} -d")).arg(out.path()).exits(0);
    dead.finish();
    rocattach(format!("stop --name {name}")).exits(5).says(&[&format!("pid {} has exited", dead.pid())]);
    assert_eq!(results(&out).len(), 2);
}

#[test]
fn a_worker_that_dies_between_two_windows_and_stays_dead_is_named() {
    let job = Install::new().job().launcher(2).spawn();
    let (running, stream) =
        Stream::of(capture(&job).args("--follow --cycles forever --interval 1s --json-lines"));
    stream.event("window");
    job.workers()[1].signal(Signal::SIGKILL);
    let running = running.once_it_says(&format!("pid {}", job.workers()[1].pid()));
    running.signal(Signal::SIGTERM);
    running.exits(5).says(&["rank 1", "has gone between two windows"]);
}

#[test]
fn a_rank_that_writes_nothing_fails_only_beside_one_that_does() {
    let job = Install::new().job().launcher(2).spawn();
    let _started = start(&job).exits(0);
    assert_eq!(job.ask("rank 1 setenv ROCP_STANDIN_DETACH fail"), "ok");
    stop(&job).exits(5).says(&["rank 1", "wrote nothing, while other ranks did"]);

    let idle = Install::new().job().launcher(2).spawn();
    capture(&idle).env("ROCP_STANDIN_DETACH", "fail").exits(0).says(&["warning", "wrote nothing"]);
    let [busy, unranked] = [(); 2].map(|()| Install::new().job().spawn());
    let both = |verb| rocattach(format!("{verb} --pid {},{}", busy.pid(), unranked.pid()));
    let _started = both("start").exits(0);
    unranked.ask("setenv ROCP_STANDIN_DETACH fail");
    both("stop").exits(0).says(&["warning", "wrote nothing"]);
}

#[test]
fn a_cut_capture_is_an_error_of_every_later_report() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    start(&job).args("--kernel-trace -f csv -d").arg(out.path()).exits(0);
    fs::write(working(&job).join("cut.json"), "{").unwrap();
    stop(&job).exits(1);
    report(out.path()).exits(1).says(&["capture1 is not whole", "cut.json ends before its JSON does"]);
}

#[test]
fn a_job_that_is_stopped_over_a_windows_end_is_detached_once_it_runs_again() {
    let job = Install::new().job().spawn();
    let run = rocattach(format!("--pid {} --follow --cycles 3 --duration 500ms", job.pid()));
    let running = run.spawn().once_it_says("cycle 1");
    job.signal(Signal::SIGSTOP);
    let running = running.once_it_says("is stopped");
    job.signal(Signal::SIGCONT);
    let ran = running.exits(1);
    assert!(!ran.stderr.contains("not touched") && ran.files().len() >= 2, "{ran:?}");
    assert_eq!((job.count("attach"), &listed(&job)["state"]), (job.count("detached"), &"ready".into()));
}

#[test]
fn a_stderr_that_nobody_reads_holds_up_no_detach() {
    let job = Install::new().job().spawn();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let room = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; room as usize]).unwrap();
    let mut run = rocattach(format!("--pid {}", job.pid()));
    run.command.stderr(writer);
    let running = run.spawn();
    job.wait_for_events("attached", 1);
    running.signal(Signal::SIGTERM);
    job.wait_for_events("detached", 1);
    std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
    assert_eq!(running.exits(0).files().len(), 1);
}

/// Has a `start` killed at each of its steps before the call, and then runs `next`.
fn kill_before_the_call(next: impl Fn(&Job)) {
    let claims_left_by = |kill: KillAt| {
        let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
        let mut run = start(&job).arg("-d").arg(out.path());
        kill.apply(&mut run.command);
        if run.run().code.is_some() || job.count("attach") > 0 {
            return None;
        }
        let claims = files_under(&out).len();
        next(&job);
        assert!(captures(&out).is_empty(), "after {:?}: {:?}", kill.steps(), captures(&out));
        Some(claims)
    };
    assert!((1..).map(KillAt::file_step).map_while(claims_left_by).count() > 2);
    assert_eq!(claims_left_by(KillAt::step(1)), Some(1));
}

#[test]
fn the_claim_of_an_attacher_that_died_before_its_call_is_cleared() {
    kill_before_the_call(|job| _ = stop(job).exits(3));
    kill_before_the_call(|job| _ = capture(job).exits(0));
}

#[test]
fn an_attach_that_timed_out_is_found_once_the_job_has_exited() {
    let ((job, _temporary), out, gate) = (job_with_tmpdir(), scratch_dir(), Gate::new());
    start(&job)
        .args("--timeout 500ms -d")
        .arg(out.path())
        .env("ROCP_STANDIN_ATTACH", gate.behaviour())
        .exits(4);
    gate.open();
    wait_until("the late return", || listed(&job)["state"] == "attached");
    job.finish();
    stop(&job).exits(1).says(&["has exited"]);
    assert_eq!(results(&out).len(), 1);
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let capture = capture(&job).args("--kernel-trace -f csv --json -d").arg(out.path());
    for mut run in [capture, report(out.path()).arg("--json"), rocattach("list --json"), rocattach("man")] {
        run.command.stdout(Stdio::from(File::create("/dev/full").unwrap()));
        run.exits(1).says(&["cannot write the result", "No space left"]);
    }
}

#[test]
fn hosts_that_share_a_start_time_share_each_window_and_no_other_run_does() {
    let (rocm, shared, apart) = (Install::new(), scratch_dir(), scratch_dir());
    let jobs = ["0", "1"].map(|rank| rocm.job().env("RANK", rank).spawn());
    for run in 0..2 {
        let time = humantime::format_rfc3339_millis(SystemTime::now() + Duration::from_secs(1));
        let outputs = [shared.path(), if run == 0 { shared.path() } else { apart.path() }];
        let running = [0, 1].map(|host| {
            let run = rocattach(format!("--pid {} --start-at {time} --duration 3s", jobs[host].pid()));
            run.args("--kernel-trace -f csv -d")
                .arg(outputs[host])
                .env("SLURMD_NODENAME", format!("n{host}"))
                .spawn()
        });
        running.into_iter().for_each(|running| _ = running.exits(0));
    }
    let numbers: Vec<_> = captures(&shared).iter().map(|it| record_of(it)["window"].clone()).collect();
    assert_eq!(numbers, [1, 2, 1]);
    let both = report(shared.path()).arg(apart.path()).args("--json --window all").exits(0).json();
    assert_eq!(both["windows"], serde_json::json!([1, 2]));
    assert!([&both, &both["earlier"][0]].iter().all(|window| window["processes"][1]["rank"] == 1));
    assert_eq!(json(shared.path())["window"], 2);
}
