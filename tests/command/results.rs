//! Where results go, what they are called, and what is done with a job's untrusted files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::delivery::{captures, job_with_tmpdir, staged_output};
use crate::support::{capture, need_root, rocattach, start, stop};
use elf_fixtures::{Install, Job, files_under, scratch_dir};

/// A job, the directory in which it stages, and an output directory that makes it do so.
fn staging_job() -> (Job, tempfile::TempDir, tempfile::TempDir) {
    let (job, temporary) = job_with_tmpdir();
    (job, temporary, staged_output())
}

fn has_no_files(directory: impl AsRef<Path>) -> bool {
    files_under(directory).is_empty()
}

#[test]
fn names_show_host_process_and_capture_and_nothing_is_overwritten() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let host = attach_lib::internal::host_name();
    let named = |n| out.path().join(format!("{host}-pid{}-capture{n}", job.pid()));
    fs::write(named(2), "mine").unwrap();
    for _ in 0..2 {
        capture(&job).args("--cycles 2 -d").arg(out.path()).env("ROCPROF_OUTPUT_FILE_NAME", "same").exits(0);
    }
    assert!([3, 4, 5, 6].into_iter().all(|n| files_under(named(n)).len() == 1), "{:?}", files_under(&out));
    assert_eq!(fs::read(named(2)).unwrap(), b"mine");
}

#[test]
fn staged_files_arrive_whole_and_nothing_stays_behind() {
    let (job, temporary, out) = staging_job();
    let ran = capture(&job).arg("-d").arg(out.path()).env("ROCP_STANDIN_DETACH", "bytes:3000000").exits(0);
    assert!(Path::new(&job.getenv("ROCPROF_OUTPUT_PATH").unwrap()).starts_with(&temporary));
    let large = files_under(&out).into_iter().find(|file| file.extension().unwrap() == "bin").unwrap();
    assert!(fs::read(large).unwrap().into_iter().eq((0..3_000_000).map(|i| (i % 251) as u8)));
    assert!(ran.stdout.contains("3.0 MB") && has_no_files(&temporary));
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
        assert!(has_no_files(&temporary));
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
    stop(&job).exits(1).says(&["was removed"]);
    assert!(files_under(&out).is_empty() && files_under(&secrets).len() == 1);
    assert_eq!(job.count("attach"), 1);
}

#[test]
fn stop_can_send_staged_results_elsewhere() {
    let (job, temporary, out) = staging_job();
    let _started = start(&job).arg("-d").arg(out.path()).exits(0);
    assert_eq!(stop(&job).args("-d other").exits(0).files().len(), 1);
    assert!(captures(&out).is_empty() && has_no_files(&temporary));
}

#[test]
fn what_an_exiting_job_staged_is_still_collected() {
    let (job, temporary, out) = staging_job();
    let running =
        rocattach(format!("--pid {} -d", job.pid())).arg(out.path()).spawn().once_it_says("Attached");
    job.finish();
    running.exits(1);
    assert!(files_under(&out).len() == 1 && has_no_files(&temporary));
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
    assert!(path.starts_with(ran.cwd().join("out").to_str().unwrap()) && path.ends_with("/%pid%"), "{path}");
    assert_eq!(files_under(captures(ran.cwd().join("out"))[0].join(job.pid().to_string())).len(), 1);
}

#[test]
fn an_absolute_file_name_is_taken_if_it_lies_in_the_output_directory() {
    let (job, _temporary, staged) = staging_job();
    for out in [staged, scratch_dir()] {
        let named = |name| capture(&job).arg("-d").arg(out.path()).arg("-o").arg(out.path().join(name));
        named("../run").exits(3).says(&["leads out of the output directory"]);
        named("sub/run").exits(0);
        let [file] = &files_under(&out)[..] else { panic!("{:?}", files_under(&out)) };
        assert!(file.to_str().unwrap().starts_with(captures(&out)[0].join("sub/run").to_str().unwrap()));
    }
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
fn flat_results_lie_where_rocprofv3_puts_them_and_overwrite_nothing() {
    let (job, out) = (Install::new().job().launcher(2).spawn(), scratch_dir());
    start(&job).args("--flat -o %pid% -d").arg(out.path()).exits(0);
    let json = stop(&job).args("--json").exits(0).json();
    let mut files =
        Vec::from_iter(job.workers().iter().map(|it| out.path().join(format!("{}_trace.csv", it.pid()))));
    assert_eq!(json["processes"][0]["captures"][0]["files"][0]["path"], files[0].to_str().unwrap());
    files.sort();
    assert!(files_under(&out) == files && crate::delivery::captures(&out).is_empty());

    let ran = capture(&job).args("--flat -o same").exits(5).says(&["the results stay in", "File exists"]);
    assert_eq!((ran.files().len(), crate::delivery::captures(ran.cwd()).len()), (2, 1));
}
