//! Where results go, what they are called, and what is done with a job's untrusted files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Run, capture, need_root, rocattach, start, stop};
use elf_fixtures::{Install, Job, files_under, scratch_dir};

/// A job that stages in a directory of its own, and an output directory that makes it stage: the
/// tool would take the percent signs for a placeholder.
fn staging_job() -> (Job, tempfile::TempDir, tempfile::TempDir) {
    let (temporary, out) = (scratch_dir(), tempfile::TempDir::with_prefix("%out%").unwrap());
    (Install::new().job().env("TMPDIR", temporary.path()).spawn(), temporary, out)
}

fn is_empty(directory: impl AsRef<Path>) -> bool {
    fs::read_dir(directory).unwrap().next().is_none()
}

#[test]
fn names_show_host_process_and_capture_and_nothing_is_overwritten() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let host = attach_lib::host_name();
    let named = |n| out.path().join(format!("{host}-pid{}-capture{n}", job.pid()));
    fs::write(named(2), "mine").unwrap();
    for _ in 0..2 {
        capture(&job).args("--cycles 2 -d").arg(out.path()).env("ROCPROF_OUTPUT_FILE_NAME", "same").exits(0);
    }
    assert!([1, 3, 4, 5].into_iter().all(|n| files_under(named(n)).len() == 1), "{:?}", files_under(&out));
    assert_eq!(fs::read(named(2)).unwrap(), b"mine");
}

#[test]
fn staged_files_arrive_whole_and_nothing_stays_behind() {
    let (job, temporary, out) = staging_job();
    let ran = capture(&job).arg("-d").arg(out.path()).env("ROCP_STANDIN_DETACH", "bytes:3000000").exits(0);
    assert!(Path::new(&job.getenv("ROCPROF_OUTPUT_PATH").unwrap()).starts_with(&temporary));
    let large = files_under(&out).into_iter().find(|file| file.extension().unwrap() == "bin").unwrap();
    assert!(fs::read(large).unwrap().into_iter().eq((0..3_000_000).map(|i| (i % 251) as u8)));
    assert!(ran.stdout.contains("3.0 MB") && is_empty(&temporary));
}

#[test]
fn only_regular_files_without_set_id_bits_come_through() {
    let (job, temporary, staged) = staging_job();
    for out in [staged, scratch_dir()] {
        let ran = capture(&job)
            .arg("-d")
            .arg(out.path())
            .env("ROCP_STANDIN_DETACH", "untidy")
            .exits(0)
            .says(&["left 2 entries"]);
        let files = files_under(&out);
        assert_eq!((files.len(), ran.stdout.lines().count()), (3, 3), "{files:?}\n{}", ran.stdout);
        assert!(
            files
                .iter()
                .map(|file| file.symlink_metadata().unwrap())
                .all(|file| file.is_file() && file.mode() & 0o7000 == 0)
        );
        assert!(!ran.stdout.contains('\x1b') && ran.stdout.contains(r"\x1b"));
        assert!(is_empty(&temporary));
    }
}

#[test]
fn a_staging_directory_swapped_for_a_link_is_not_followed() {
    let (job, _temporary, out) = staging_job();
    let _started = start(&job).arg("-d").arg(out.path()).env("ROCP_STANDIN_DETACH", "empty").exits(0);
    let (staging, secrets) = (PathBuf::from(job.getenv("ROCPROF_OUTPUT_PATH").unwrap()), scratch_dir());
    fs::write(secrets.path().join("secret"), "x").unwrap();
    fs::remove_dir_all(&staging).unwrap();
    std::os::unix::fs::symlink(&secrets, &staging).unwrap();
    stop(&job).exits(1).says(&["are gone"]);
    assert!(files_under(&out).is_empty() && files_under(&secrets).len() == 1);
    assert_eq!(job.count("attach"), 1);
}

#[test]
fn a_directory_removed_during_the_capture_is_not_taken_for_an_empty_one() {
    let (job, temporary, staged) = staging_job();
    for (out, code) in [(staged, 0), (scratch_dir(), 1)] {
        let running =
            rocattach(format!("--pid {} -d", job.pid())).arg(out.path()).spawn().once_it_says("Attached");
        fs::remove_dir_all(job.getenv("ROCPROF_OUTPUT_PATH").unwrap()).unwrap();
        running.signal(nix::sys::signal::Signal::SIGINT);
        assert_eq!(running.exits(code).stderr.contains("was removed during the capture"), code == 1);
        assert!(files_under(&out).len() == 1 && is_empty(&temporary));
    }
}

#[test]
fn a_job_cannot_choose_where_stop_writes() {
    let (job, _temporary, out) = staging_job();
    let _started = start(&job).arg("-d").arg(out.path()).exits(0);
    let elsewhere = scratch_dir();
    let mut fields: Vec<_> = job.getenv("ROCATTACH_CAPTURE").unwrap().split(';').map(String::from).collect();
    fields[3] = elsewhere.path().display().to_string();
    job.ask(&format!("setenv ROCATTACH_CAPTURE {}", fields.join(";")));
    assert_eq!(stop(&job).exits(0).says(&["go to the current directory"]).files().len(), 1);
    assert!(is_empty(&elsewhere));
}

#[test]
fn stop_can_send_staged_results_elsewhere() {
    let (job, temporary, out) = staging_job();
    let _started = start(&job).arg("-d").arg(out.path()).exits(0);
    assert_eq!(stop(&job).args("-d other").exits(0).files().len(), 1);
    assert!(is_empty(&out) && is_empty(&temporary));
}

#[test]
fn what_an_exiting_job_staged_is_still_collected() {
    let (job, temporary, out) = staging_job();
    let running =
        rocattach(format!("--pid {} -d", job.pid())).arg(out.path()).spawn().once_it_says("Attached");
    job.finish();
    running.exits(1);
    assert!(files_under(&out).len() == 1 && is_empty(&temporary));
}

#[test]
fn a_file_that_the_job_still_writes_is_not_called_complete() {
    let rocm = Install::new();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        void *rocprofiler_configure(void) {
            char path[4096];
            snprintf(path, sizeof path, "%s/open.log", getenv("ROCPROF_OUTPUT_PATH"));
            fopen(path, "w");
            return 0;
        }"#;
    let tool = elf_fixtures::Cc::library("libtool.so", source).build();
    capture(&rocm.job().spawn()).arg("-t").arg(tool).exits(1).says(&["still has open.log open for writing"]);
}

#[test]
fn a_tilde_that_the_shell_left_alone_is_the_home_directory() {
    let (job, home) = (Install::new().job().spawn(), scratch_dir());
    assert!(
        capture(&job).args("--output-directory=~/out/").env("HOME", home.path()).exits(0).files().is_empty()
    );
    assert_eq!(files_under(home.path().join("out")).len(), 1);
}

#[test]
fn placeholders_in_the_directory_are_expanded_inside_the_capture() {
    let job = Install::new().job().spawn();
    let ran = capture(&job).args("-d out/%pid%").exits(0);
    let path = job.getenv("ROCPROF_OUTPUT_PATH").unwrap();
    assert!(
        path.starts_with(ran.cwd().join("out").to_str().unwrap()) && path.ends_with("capture1/%pid%"),
        "{path}"
    );
    assert_eq!(ran.files().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn results_belong_to_whoever_ran_sudo() {
    need_root();
    let rocm = Install::new();
    // Root's and the caller's own jobs write in place, and another user's stages.
    for (uid, direct) in [(0, true), (1234, true), (4321, false)] {
        let job = rocm.job().uid(uid).spawn();
        let ran = capture(&job).args("-d new/out").env("SUDO_UID", "1234").env("SUDO_GID", "1235").exits(0);
        assert_eq!(Path::new(&job.getenv("ROCPROF_OUTPUT_PATH").unwrap()).starts_with(ran.cwd()), direct);
        let [file] = &ran.files()[..] else { panic!("{:?}", ran.files()) };
        for path in file.ancestors().take_while(|path| *path != ran.cwd()) {
            assert_eq!(path.metadata().unwrap().uid(), 1234, "{path:?} of a job of uid {uid}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_that_the_job_could_not_read_is_not_read_for_it() {
    need_root();
    let job = Install::new().job().uid(4321).spawn();
    let started = start(&job).exits(0);
    let (staging, secrets) = (PathBuf::from(job.getenv("ROCPROF_OUTPUT_PATH").unwrap()), scratch_dir());
    assert_eq!(staging.metadata().unwrap().mode() & 0o777, 0o700);
    fs::write(secrets.path().join("secret"), "x").unwrap();
    fs::hard_link(secrets.path().join("secret"), staging.join("secret")).unwrap();
    stop(&job).exits(0).says(&["left an entry", "secret"]);
    assert!(started.files().len() == 1 && !staging.exists());
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_the_originals_stay_and_can_be_fetched_later() {
    need_root();
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let mut small_disk = Command::new("unshare");
    small_disk
        .args(["--mount", "sh", "-c", "mount -t tmpfs -o size=64k none \"$0\" && exec \"$@\""])
        .arg(out.path())
        .arg(BINARY);
    let run = Run::of(small_disk, format!("--pid {} --duration 0s -d", job.pid())).arg(out.path());
    let ran = run.env("ROCP_STANDIN_DETACH", "bytes:1000000").exits(1);
    let staging = job.getenv("ROCPROF_OUTPUT_PATH").unwrap();
    ran.says(&["No space left", &format!("/proc/{}/root{staging}", job.pid()), "rocattach stop"]);
    assert_eq!(files_under(&staging).len(), 2);

    assert_eq!(stop(&job).args("-d roomy").exits(0).files().len(), 2);
    assert!(!Path::new(&staging).exists());
    assert_eq!(job.calls(), ["attach", "detach"]);
}
