//! Full disks, limits on size, and files that were cut short.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::watcher::watcher_of;
use super::{
    both_outputs, follow, held, job_with_tmpdir, outside, record_in, results, spool, staged_output, working,
};
use crate::support::{Gate, capture, listed, need_root, rocattach, start, stop};
use elf_fixtures::{Install, Job, files_under, scratch_dir, wait_until};
use nix::sys::signal::Signal;
use tempfile::TempDir;

/// A job whose `TMPDIR` is a small file system that only it has mounted.
struct SmallDisk {
    job: Job,
    mount: TempDir,
}

impl SmallDisk {
    fn new(size: &str) -> Self {
        need_root();
        let (mount, script) =
            (scratch_dir(), format!(r#"mount -t tmpfs -o size={size} none "$TMPDIR" && exec "$@""#));
        let job = Install::new().job().env("TMPDIR", mount.path());
        Self { job: job.wrapper(["unshare", "--mount", "sh", "-c", &script, "sh"]).spawn(), mount }
    }

    /// Our way to it.
    fn path(&self) -> PathBuf {
        outside(&self.job, &self.mount)
    }

    fn fill(&self) {
        assert!(fs::write(self.path().join("filler"), vec![1; 128 << 20]).is_err());
    }
}

#[test]
#[ignore = "needs root"]
fn an_output_directory_without_room_is_refused() {
    let (disk, job) = (SmallDisk::new("64k"), Install::new().job().spawn());
    capture(&job).arg("-d").arg(disk.path()).exits(3).says(&["has no room", "not touched"]);
    assert!(job.calls().is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_staging_place_with_room_is_chosen() {
    let (disk, out) = (SmallDisk::new("64k"), staged_output());
    capture(&disk.job).arg("-d").arg(out.path()).env("ROCP_STANDIN_DETACH", "bytes:1000000").exits(0);
    assert!(!working(&disk.job).starts_with(&disk.mount) && results(&out).len() == 2);
}

#[test]
#[ignore = "needs root"]
fn room_is_checked_before_each_attach() {
    let disk = SmallDisk::new("64m");
    capture(&disk.job).env("ROCPROF_TMPDIR", disk.mount.path()).exits(0);
    disk.fill();
    capture(&disk.job).exits(3).says(&["0 B free", "free some space"]);
    fs::remove_file(disk.path().join("filler")).unwrap();
    capture(&disk.job).exits(0);
    assert_eq!(disk.job.count("attach"), 2);
}

#[test]
#[ignore = "needs root"]
fn a_capture_is_ended_before_it_fills_the_jobs_disk() {
    let disk = SmallDisk::new("72m");
    let run = rocattach(format!("--pid {}", disk.job.pid())).env("ROCPROF_TMPDIR", disk.mount.path());
    let running = run.spawn().once_it_says("Attached");
    spool(&disk.job, 14_000_000);
    let ran = running.exits(1).says(&["ended early: a disk is nearly full", "the files are whole"]);
    assert_eq!(ran.files().len(), 1);
    assert_eq!(disk.job.calls(), ["attach", "detach"]);
}

#[test]
#[ignore = "needs root"]
fn a_capture_is_ended_while_it_still_fits_the_output_directory() {
    let (disk, (job, _temporary)) = (SmallDisk::new("12m"), job_with_tmpdir());
    let running = held(&job, disk.path());
    spool(&job, 6_000_000);
    running.exits(1).says(&["ended early: a disk is nearly full", disk.path().to_str().unwrap()]);
    assert_eq!(results(disk.path()).len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_fills_in_the_detach_is_a_failure_and_the_files_are_kept() {
    let (disk, out) = (SmallDisk::new("64m"), staged_output());
    let run = capture(&disk.job).args("-f csv -d").arg(out.path()).env("ROCPROF_TMPDIR", disk.mount.path());
    run.env("ROCP_STANDIN_DETACH", "bytes:70000000").exits(1).says(&[
        "are incomplete",
        "is empty",
        "was full",
    ]);
    assert_eq!(results(&out).len(), 2);
    disk.job.assert_healthy();
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_named_when_it_has_crashed_the_detach() {
    let disk = SmallDisk::new("64m");
    let run = capture(&disk.job).env("ROCPROF_TMPDIR", disk.mount.path()).arg("-d").arg(disk.path());
    run.env("ROCP_STANDIN_DETACH", "fill-and-abort")
        .exits(1)
        .says(&["crashed", "has 0 B free. The tool aborts"]);
}

#[test]
fn a_capture_is_ended_before_its_calls_take_a_tenth_of_the_jobs_memory() {
    let temporary = scratch_dir();
    let job =
        Install::new().job().env("TMPDIR", temporary.path()).wrapper(["prlimit", "--data=300000000"]).spawn();
    let running = rocattach(format!("--pid {}", job.pid())).spawn().once_it_says("Attached");
    spool(&job, 100_000_000);
    let ran =
        running.exits(1).says(&["ended early: it costs the job too much memory", "the files are whole"]);
    assert_eq!(ran.files().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn buffers_on_a_full_disk_are_a_failure_though_the_files_look_whole() {
    let disk = SmallDisk::new("100m");
    let started = start(&disk.job).args("-f csv").env("ROCPROF_TMPDIR", disk.mount.path()).exits(0);
    watcher_of(&disk.job).signal(Signal::SIGKILL);
    spool(&disk.job, 0);
    disk.fill();
    stop(&disk.job).exits(1).says(&["incomplete", "was full"]);
    assert_eq!(started.files().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn results_that_do_not_fit_stay_and_can_be_fetched_later() {
    let (disk, (job, temporary)) = (SmallDisk::new("8m"), job_with_tmpdir());
    let ran = capture(&job).arg("-d").arg(disk.path()).env("ROCP_STANDIN_DETACH", "bytes:10000000").exits(1);
    ran.says(&["No space left", working(&job).to_str().unwrap(), "rocattach stop"]);
    assert_eq!(files_under(working(&job)).len(), 2);

    assert_eq!(stop(&job).args("-d roomy").exits(0).files().len(), 2);
    assert!(files_under(disk.path()).is_empty() && files_under(&temporary).is_empty());
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn a_cut_file_is_a_failure_and_is_kept() {
    let mut database = b"SQLite format 3\0\x10\0".to_vec();
    database.resize(4096, 0);
    database[31] = 2;
    let cut: [(&str, &[u8], &str); 4] = [
        ("a.csv", b"a,b\n1,", "a.csv ends in the middle of a line"),
        ("b.csv", b"", "b.csv is empty"),
        ("a.json", br#"{"a":[{}"#, "a.json ends before its JSON does"),
        ("a.db", &database, "a.db is shorter than its header says"),
    ];
    let (job, _temporary) = job_with_tmpdir();
    for (name, bytes, flaw) in cut {
        for out in both_outputs() {
            start(&job).arg("-d").arg(out.path()).exits(0);
            fs::write(working(&job).join(name), bytes).unwrap();
            let json = stop(&job).args("--json").exits(1).says(&[flaw]).json();
            assert_eq!(json["processes"][0]["captures"][0]["files"].as_array().unwrap().len(), 2);
            let kept = results(&out).into_iter().find(|file| file.ends_with(name)).unwrap();
            assert_eq!(fs::read(kept).unwrap(), bytes);
        }
    }
}

fn limit_file_size(job: &Job, bytes: u64) {
    let limit =
        Command::new("prlimit").arg(format!("--pid={}", job.pid())).arg(format!("--fsize={bytes}:")).status();
    assert!(limit.unwrap().success());
}

#[test]
fn a_file_cut_by_the_jobs_ulimit_is_a_failure_whose_fix_works() {
    let (job, _temporary) = job_with_tmpdir();
    limit_file_size(&job, 10_000_000);
    let large = || capture(&job).args("-f csv").env("ROCP_STANDIN_DETACH", "bytes:11000000");
    let ran = large().exits(1).says(&["as long as the job's `ulimit -f` allows"]);
    assert_eq!(ran.files().len(), 2);
    job.assert_healthy();
    follow(&ran.stderr, "prlimit");
    large().exits(0);
}

#[test]
fn a_capture_is_ended_before_the_jobs_ulimit() {
    let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
    let running = held(&job, &out);
    limit_file_size(&job, 10_000_000);
    spool(&job, 6_000_000);
    running.exits(1).says(&["ended early", "`ulimit -f`"]);
    assert_eq!(results(&out).len(), 1);
}

#[test]
fn the_size_limit_ends_the_window_for_all_and_is_no_failure() {
    let [(large, _first), (small, _second)] = [(); 2].map(|()| job_with_tmpdir());
    let run = rocattach(format!("--pid {} --pid {} --max-size 1MB", large.pid(), small.pid()));
    let running = run.spawn().once_it_says("Attached");
    spool(&large, 1_000_000);
    let ran = running
        .exits(0)
        .says(&["reached the size limit", &format!("together with that of pid {}", large.pid())]);
    assert_eq!(ran.files().len(), 2);

    // What an earlier capture has left in the buffers does not count.
    let ran = rocattach(format!("--pid {} --max-size 1MB --duration 400ms", large.pid())).exits(0);
    assert!(!ran.stderr.contains("size limit"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs root"]
fn a_capture_whose_disk_was_full_stays_cut_for_a_second_stop() {
    let (disk, out) = (SmallDisk::new("100m"), staged_output());
    start(&disk.job).arg("-d").arg(out.path()).env("ROCPROF_TMPDIR", disk.mount.path()).exits(0);
    watcher_of(&disk.job).signal(Signal::SIGKILL);
    spool(&disk.job, 0);
    disk.fill();
    // The buffers' disk has room again by the time of the delivery, which is killed.
    let gate = Gate::new();
    disk.job.ask(&format!("setenv ROCP_STANDIN_DETACH {}", gate.behaviour()));
    let first = stop(&disk.job).spawn();
    disk.job.wait_for_events("detach", 1);
    drop(first);
    fs::remove_file(disk.path().join("filler")).unwrap();
    gate.open();
    wait_until("the return", || listed(&disk.job)["state"] == "undelivered");
    stop(&disk.job).exits(1).says(&["may be incomplete", "was full"]);
    assert_eq!(record_in(&out)["outcome"], "cut");
}

#[test]
fn a_capture_whose_size_cannot_be_watched_is_ended() {
    let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
    let running = held(&job, out.path());
    fs::create_dir_all(working(&job).join("d/".repeat(100))).unwrap();
    running.exits(1).says(&["its size cannot be watched"]);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
#[ignore = "needs root"]
fn the_room_that_is_needed_follows_what_is_collected_and_counts_inodes() {
    let attach =
        |disk: &SmallDisk, what| capture(&disk.job).args(what).env("ROCPROF_TMPDIR", disk.mount.path());
    let disk = SmallDisk::new("30m");
    attach(&disk, "").exits(3).says(&["It needs 62.0 MB", "12.0 MB for each kind of record"]);
    attach(&disk, "--kernel-trace -f csv").exits(0);
    attach(&SmallDisk::new("100m,nr_inodes=16"), "").exits(3).says(&["has 0 B free"]);
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_something_else_fills_still_has_room_for_the_detach() {
    let (disk, out) = (SmallDisk::new("100m"), scratch_dir());
    start(&disk.job).arg("-d").arg(out.path()).env("ROCPROF_TMPDIR", disk.mount.path()).exits(0);
    watcher_of(&disk.job).signal(Signal::SIGKILL);
    disk.fill();
    stop(&disk.job).exits(0);
    assert_eq!(results(&out).len(), 1);
    disk.job.assert_healthy();
}

#[test]
#[ignore = "needs root"]
fn without_room_the_detach_is_not_called_until_that_is_freed() {
    let (disk, out) = (SmallDisk::new("64m"), scratch_dir());
    let run = rocattach(format!("--pid {} -d", disk.job.pid())).arg(out.path());
    let running = run.env("ROCPROF_TMPDIR", disk.mount.path()).spawn().once_it_says("Attached");
    running.signal(Signal::SIGSTOP);
    disk.fill();
    running.signal(Signal::SIGCONT);
    running.exits(1).says(&["has no room to end its capture", "fix: free 20.9 MB there", "rocattach stop"]);
    stop(&disk.job).exits(3).says(&["no room"]);
    assert_eq!(disk.job.calls(), ["attach"]);
    fs::remove_file(disk.path().join("filler")).unwrap();
    stop(&disk.job).exits(0);
    assert_eq!(results(&out).len(), 1);
}
