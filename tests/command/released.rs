//! What the released commands have left, ended by today's. `.ci/build-released` builds them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::delivery::{both_outputs, job_with_tmpdir, record_in, results, staged_output};
use crate::repeats::places_of_detaches;
use crate::stand_ins::pod::Pod;
use crate::support::{Gate, Run, both_installs, capture, listed, rocm_7_2, stop};
use elf_fixtures::{Install, Job, KillAt, files_under, scratch_dir, wait_until};

/// The size of the second file that a detach is made to write.
const BYTES: usize = 1_000_000;

/// The commits of the releases, by the format that they store in a job.
const FORMAT_1: &str = "2408bb7";
const FORMAT_2: &str = "b276f4f";

fn released(commit: &str, verb: &str, job: &Job) -> Run {
    let all = std::env::var_os("ROCATTACH_TEST_RELEASED").expect("ROCATTACH_TEST_RELEASED is not set");
    let binary = fs::canonicalize(Path::new(&all).join(commit).join("rocattach"));
    Run::of(
        Command::new(binary.expect("ROCATTACH_TEST_RELEASED lacks a release")),
        format!("{verb} --pid {}", job.pid()),
    )
}

/// Opens a session that traces kernels only, and whose detach does `on_detach`.
fn start_released(job: &Job, out: &Path, on_detach: &str) {
    let start = released(FORMAT_1, "start", job).args("--kernel-trace -d").arg(out);
    start.env("ROCP_STANDIN_DETACH", on_detach).exits(0);
    assert_eq!(listed(job)["state"], "attached");
}

/// Ends the session, and gives the files: `stop` must report just those that are in `out`.
fn stop_today(job: &Job, out: &Path) -> Vec<PathBuf> {
    let ran = stop(job).args("--json").exits(0);
    let json = ran.json();
    let mut reported = Vec::new();
    for file in json["processes"][0]["captures"][0]["files"].as_array().unwrap() {
        reported.push(PathBuf::from(file["path"].as_str().unwrap()));
    }
    assert_eq!(reported, files_under(out));
    assert!(ran.files().is_empty());
    assert_eq!(record_in(out)["collected"], serde_json::json!(["kernel_trace"]));
    assert_eq!(job.calls(), ["attach", "detach"]);
    reported
}

#[track_caller]
fn assert_whole_trace(trace: &Path) {
    let text = fs::read_to_string(trace).unwrap();
    assert!(text.lines().count() > 1 && text.ends_with('\n'), "{text}");
}

/// Today's command captures again with the first settings, and refuses others. As in ROCm, the
/// tool would abort the job if one of them changed.
fn carry_on(job: &Job, out: &Path) {
    let contents = || files_under(out).into_iter().map(|file| (fs::read(&file).unwrap(), file));
    let delivered: Vec<_> = contents().collect();
    let assert_change_refused = || {
        let refusal = capture(job).args("--hip-trace --json").exits(3).json();
        assert_eq!(refusal["processes"][0]["error"]["cause"], "settings");
    };
    assert_eq!(listed(job)["state"], "ready");
    assert_change_refused();

    let again = capture(job).env("ROCP_STANDIN_DETACH", "ok").exits(0).says(&["keeping"]);
    let [trace] = &again.files()[..] else { panic!("{:?}", again.files()) };
    assert_whole_trace(trace);
    assert_change_refused();
    capture(job).args("--kernel-trace").exits(0);

    assert_eq!(job.calls(), ["attach", "detach"].repeat(3));
    assert!(contents().eq(delivered), "a later capture changed the first one's files");
    job.assert_healthy();
}

fn end_an_open_session(job: &Job, out: &Path) {
    let files = stop_today(job, out);
    let [bytes, trace] = &files[..] else { panic!("{files:?}") };
    assert!(fs::read(bytes).unwrap().into_iter().eq((0..BYTES).map(|i| (i % 251) as u8)));
    assert_whole_trace(trace);
    carry_on(job, out);
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn a_session_that_writes_in_place_is_ended() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    start_released(&job, out.path(), &format!("bytes:{BYTES}"));
    end_an_open_session(&job, out.path());
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn a_staged_session_is_ended() {
    let (temporary, out) = (scratch_dir(), staged_output());
    let job = Install::new().job().env("TMPDIR", temporary.path()).spawn();
    start_released(&job, out.path(), &format!("bytes:{BYTES}"));
    assert_ne!(fs::read_dir(&temporary).unwrap().count(), 0, "the session is not staged");
    end_an_open_session(&job, out.path());
    assert_eq!(files_under(&temporary), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn a_session_on_a_job_without_a_helper_thread_is_ended() {
    let (job, out) = (rocm_7_2().job().idle().spawn(), scratch_dir());
    assert!(job.thread_named("rocp-bg-attach").is_none());
    start_released(&job, out.path(), &format!("bytes:{BYTES}"));
    end_an_open_session(&job, out.path());
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn the_results_of_a_timed_out_detach_are_delivered() {
    for out in [scratch_dir(), staged_output()] {
        let (temporary, gate) = (scratch_dir(), Gate::new());
        let job = Install::new().job().env("TMPDIR", temporary.path()).spawn();
        start_released(&job, out.path(), &gate.behaviour());
        released(FORMAT_1, "stop", &job).args("--timeout 200ms").exits(4);
        assert_eq!(listed(&job)["state"], "in_flight");
        gate.open();
        wait_until("the late return", || listed(&job)["state"] == "undelivered");

        let files = stop_today(&job, out.path());
        let [trace] = &files[..] else { panic!("{files:?}") };
        assert_whole_trace(trace);
        carry_on(&job, out.path());
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn a_detach_runs_where_the_released_one_ran_and_keeps_its_format() {
    for rocm in both_installs() {
        for job in [rocm.job().idle().spawn(), rocm.job().idle().blocks_sigabrt().spawn()] {
            let first_entry = || job.ask("environ").split(' ').next().unwrap().to_owned();
            let (own, handlers) = (first_entry(), job.dispositions());
            released(FORMAT_2, "--duration 0s", &job).exits(0);
            let _open = released(FORMAT_2, "start", &job).exits(0);
            stop(&job).exits(0);
            assert_eq!(capture(&job).exits(0).files().len(), 1);

            let places = places_of_detaches(&job);
            assert_eq!(places, vec![places[0].clone(); 3]);
            assert_eq!(job.getenv("ROCPROF_OUTPUT_FORMAT").unwrap(), "rocpd");
            assert!(first_entry() == own && job.dispositions() == handlers);
        }
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn a_delivery_of_format_2_is_finished_from_every_step() {
    for has_exited in [false, true] {
        for step in 1.. {
            let mut has_finished = true;
            for out in both_outputs() {
                let (job, _temporary) = job_with_tmpdir();
                released(FORMAT_2, "start", &job)
                    .args("-o run -d")
                    .arg(out.path())
                    .env("ROCP_STANDIN_DETACH", "files:2")
                    .exits(0);
                let mut run = released(FORMAT_2, "stop", &job);
                let kill = KillAt::file_step(step);
                kill.apply(&mut run.command);
                has_finished &= run.run().code.is_some();
                let was_whole = results(&out).len() == 3
                    && results(&out).iter().all(|it| !it.to_string_lossy().contains(".rocattach"));
                let has_exited = has_exited && job.count("detached") == 1;
                if has_exited {
                    job.ask("_exit");
                    job.wait();
                }
                stop(&job).exits(if was_whole { 3 } else { has_exited.into() });
                let files = results(&out);
                assert!(
                    files.len() == 3 && record_in(&out)["pid"] == job.pid(),
                    "{:?}: {files:?}",
                    kill.steps()
                );
                assert_whole_trace(&files[2]);
            }
            if has_finished {
                break;
            }
        }
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn a_receipt_of_format_2_leads_to_the_results_of_a_job_that_has_exited() {
    for out in both_outputs() {
        let (job, _temporary) = job_with_tmpdir();
        released(FORMAT_2, "start", &job).arg("-d").arg(out.path()).exits(0);
        job.finish();
        stop(&job).exits(1).says(&["has exited"]);
        assert_whole_trace(&results(&out)[0]);
        assert_eq!(record_in(&out)["pid"], job.pid());
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_RELEASED"]
fn results_of_format_2_that_wait_in_a_pod_are_fetched_as_they_ended() {
    for is_cut in [false, true] {
        let pod = Pod::new();
        let lead = pod.reach(released(FORMAT_2, "", &pod.job)).spawn().once_it_says("Attached to");
        if is_cut {
            fs::write(crate::delivery::working(&pod.job).join("z.csv"), "a,").unwrap();
        }
        pod.cut_off(lead);
        let ran = pod.reach(stop(&pod.job)).exits(is_cut.into());
        assert_whole_trace(&ran.files()[0]);
        assert_eq!(record_in(ran.cwd())["outcome"] == "cut", is_cut);
    }
}
