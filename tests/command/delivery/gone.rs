//! The job, or a directory, goes away between the attach and the delivery.

use std::fs;
use std::path::{Path, PathBuf};

use super::{
    both_outputs, captures, follow, held, job_with_tmpdir, record_in, results, staged_output, working,
};
use crate::support::{Ran, capture, listed, rocattach, start, stop};
use elf_fixtures::{Cc, Install, Job, add_trace_decoder, files_under, scratch_dir, wait_until};
use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::Signal;

/// Runs `meanwhile` during a capture that one rocattach holds, or between a `start` and a `stop`.
fn capture_around(job: &Job, out: &Path, is_held: bool, meanwhile: impl FnOnce()) -> Ran {
    if is_held {
        let running = held(job, out);
        meanwhile();
        running.signal(Signal::SIGINT);
        return running.wait();
    }
    start(job).arg("-d").arg(out).exits(0);
    meanwhile();
    stop(job).run()
}

#[test]
fn stop_delivers_what_a_job_wrote_as_it_exited() {
    for out in both_outputs() {
        let (job, temporary) = job_with_tmpdir();
        start(&job).arg("-d").arg(out.path()).exits(0);
        job.finish();
        let ran = stop(&job).exits(1).says(&["has exited", "may be incomplete"]);
        let [trace] = &files_under(&out)[..] else { panic!("{:?}", files_under(&out)) };
        assert!(ran.stdout.contains(trace.to_str().unwrap()), "{}", ran.stdout);
        assert_eq!(record_in(&out)["pid"], job.pid());
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
        stop(&job).exits(3);
    }
}

#[test]
fn the_launchers_pid_finds_the_results_of_its_dead_workers() {
    let (job, out) = (Install::new().job().launcher(2).spawn(), staged_output());
    start(&job).arg("-d").arg(out.path()).exits(0);
    job.ask("exit");
    wait_until("the workers to exit", || job.workers().iter().all(|worker| !worker.is_alive()));
    let ran = stop(&job).args("-d other").exits(1);
    assert!(captures(&out).is_empty() && ran.files().len() == 2, "{ran:?}");
    assert!(captures(ran.cwd().join("other")).iter().all(|it| it.to_string_lossy().ends_with("-capture1")));
}

#[test]
fn results_of_an_exited_job_that_are_out_of_reach_are_named() {
    let ((job, _temporary), out) = (job_with_tmpdir(), staged_output());
    start(&job).arg("-d").arg(out.path()).exits(0);
    let working = working(&job);
    job.finish();
    fs::remove_dir_all(&working).unwrap();
    let ran = stop(&job).exits(1).says(&["cannot be reached", working.to_str().unwrap()]);
    follow(&ran.stderr, "rm ");
    stop(&job).exits(3);
}

#[test]
fn no_cause_is_claimed_for_a_capture_that_wrote_nothing() {
    let says_idle = |ran: &Ran| ran.stderr.contains("nothing to record");
    for is_held in [true, false] {
        let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
        let ran = capture_around(&job, out.path(), is_held, || {
            job.signal(Signal::SIGKILL);
            job.wait();
        });
        assert!(ran.code == Some(1) && !says_idle(&ran), "{ran:?}");
    }
    for call in ["ROCP_STANDIN_ATTACH", "ROCP_STANDIN_DETACH"] {
        assert!(!says_idle(&capture(&job_with_tmpdir().0).env(call, "segv").exits(1)), "{call}");
    }
}

#[test]
#[ignore = "needs AMD's register library"]
fn a_detach_whose_failure_is_dropped_is_not_taken_for_an_idle_job() {
    let (rocm, temporary) = (Install::builder().amd_register().build(), scratch_dir());
    let job = rocm.job().env("TMPDIR", temporary.path()).spawn();
    capture(&job).env("ROCP_STANDIN_DETACH", "fail").exits(0).says(&["rocattach stacks", "have failed"]);

    // Buffers that stay show that there was something to write.
    let _started = start(&job).exits(0);
    let buffers = Path::new(&job.getenv("ROCPROF_TMPDIR").unwrap()).join(".rocprofv3");
    fs::create_dir_all(&buffers).unwrap();
    fs::write(buffers.join(format!("1-{}-kernel_dispatch.dat", job.pid())), "records").unwrap();
    stop(&job).exits(1).says(&["did not write what it had collected"]);
}

#[test]
fn results_follow_a_renamed_output_directory() {
    for (name, is_held) in [("out", true), ("out", false), ("%out%", true), ("%out%", false)] {
        let ((job, _temporary), scratch) = (job_with_tmpdir(), scratch_dir());
        let (out, renamed) = (scratch.path().join(name), scratch.path().join("renamed"));
        fs::create_dir(&out).unwrap();
        let ran = capture_around(&job, &out, is_held, || {
            fs::write(working(&job).join("early.txt"), "early").unwrap();
            fs::rename(&out, &renamed).unwrap();
        });
        let files = results(&renamed);
        assert_eq!((ran.code, files.len()), (Some(0), 2), "{name} {is_held}: {ran:?}");
        assert_eq!(files_under(&scratch), files);
        assert!(files.iter().all(|file| ran.stdout.contains(file.to_str().unwrap())), "{}", ran.stdout);
    }
}

#[test]
fn an_exited_jobs_results_follow_a_renamed_output_directory() {
    let ((job, _temporary), scratch) = (job_with_tmpdir(), scratch_dir());
    let (out, renamed) = (scratch.path().join("out"), scratch.path().join("renamed"));
    start(&job).arg("-d").arg(&out).exits(0);
    job.finish();
    fs::rename(&out, &renamed).unwrap();
    stop(&job).exits(1).says(&["has exited"]);
    assert_eq!(files_under(&scratch), results(&renamed));
    assert_eq!(record_in(&renamed)["pid"], job.pid());
}

#[test]
fn a_working_directory_that_is_moved_aside_is_delivered_with_its_successor() {
    let ((job, temporary), out) = (job_with_tmpdir(), staged_output());
    let ran = capture_around(&job, out.path(), true, || {
        fs::write(working(&job).join("early.txt"), "early").unwrap();
        fs::rename(working(&job), temporary.path().join("aside")).unwrap();
    });
    assert_eq!((ran.code, results(&out).len()), (Some(0), 2), "{ran:?}");
}

#[test]
fn a_working_directory_that_is_removed_is_a_failure_and_the_rest_is_kept() {
    for is_held in [true, false] {
        for out in both_outputs() {
            let (job, temporary) = job_with_tmpdir();
            let ran =
                capture_around(&job, out.path(), is_held, || fs::remove_dir_all(working(&job)).unwrap());
            assert_eq!(ran.says(&["was removed during the capture"]).code, Some(1));
            assert!(files_under(&out).len() == 1 && files_under(&temporary).is_empty());
            capture(&job).exits(0);
        }
    }
}

#[test]
fn results_whose_output_directory_is_removed_are_not_lost() {
    let ((job, _temporary), out) = (job_with_tmpdir(), staged_output());
    let ran = capture_around(&job, out.path(), true, || fs::remove_dir_all(&out).unwrap());
    assert_eq!(ran.says(&["has been removed", "rocattach stop"]).code, Some(1));
    assert_eq!(stop(&job).args("-d other").exits(0).files().len(), 1);
}

#[test]
fn there_is_a_way_out_of_a_result_that_can_never_be_delivered() {
    for out in both_outputs() {
        let (job, _temporary) = job_with_tmpdir();
        start(&job).arg("-d").arg(out.path()).exits(0);
        fs::create_dir_all(working(&job).join("deep/".repeat(40))).unwrap();
        stop(&job).exits(1).says(&["directories deep", "`mv "]);
        assert_eq!(listed(&job)["state"], "undelivered");
        follow(&capture(&job).exits(3).stderr, "mv ");
        assert_eq!(capture(&job).exits(0).files().len(), 1);
    }
}

#[test]
fn a_file_that_the_job_never_closes_is_not_called_complete() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        void *rocprofiler_configure(void) {
            char path[4096];
            snprintf(path, sizeof path, "%s/open.log", getenv("ROCPROF_OUTPUT_PATH"));
            fopen(path, "w");
            return 0;
        }"#;
    let (job, _temporary) = job_with_tmpdir();
    let run = capture(&job).arg("-t").arg(Cc::library("libtool.so", source).build());
    follow(&run.exits(1).says(&["still has open.log open for writing"]).stderr, "mv ");
    assert_eq!(listed(&job)["state"], "ready");
}

#[test]
fn thread_trace_finds_its_code_objects_after_their_capture_is_removed() {
    let (rocm, temporary) = (Install::new(), scratch_dir());
    add_trace_decoder(rocm.lib());
    let job = rocm.job().env("TMPDIR", temporary.path()).spawn();
    let first = capture(&job).args("--att").exits(0);
    assert!(first.files().iter().any(|file| file.to_string_lossy().contains("_code_object_id_")));
    drop(first);
    assert_eq!(listed(&job)["state"], "ready");
    assert_eq!(rocattach(format!("--pid {} --duration 0s --cycles 2", job.pid())).exits(0).files().len(), 2);
    assert_eq!(job.count("code-object-missing"), 0);
}

fn receipts_of(job: &Job) -> Vec<PathBuf> {
    let is_its = |file: &PathBuf| {
        fs::read_to_string(file).is_ok_and(|it| it.contains(&format!("\"pid\":{},", job.pid())))
    };
    let places = ["/run/rocattach".into(), format!("/tmp/.rocattach-{}", nix::unistd::geteuid())];
    places.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path()).filter(is_its).collect()
}

#[test]
fn a_receipt_whose_update_was_cut_still_leads_to_the_results() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    start(&job).arg("-d").arg(out.path()).exits(0);
    job.finish();
    let cut = |file| {
        let text = fs::read(file).unwrap();
        fs::write(file, &text[..text.len() - 10]).unwrap();
    };
    assert_ne!(receipts_of(&job).iter().map(cut).count(), 0);
    stop(&job).exits(1).says(&["has exited"]);
    assert_eq!(files_under(&out).len(), 1);
}

#[test]
fn the_wait_for_another_stop_of_an_exited_job_has_an_end() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    start(&job).arg("-d").arg(out.path()).exits(0);
    job.finish();
    let lock = |file| Flock::lock(fs::File::open(file).unwrap(), FlockArg::LockExclusive).unwrap();
    let other_stop: Vec<_> = receipts_of(&job).iter().map(lock).collect();
    stop(&job).args("--timeout 50ms").exits(1).says(&["another rocattach is at work"]);
    drop(other_stop);
    stop(&job).exits(1).says(&["has exited"]);
    assert_eq!(files_under(&out).len(), 1);
}
