//! The file in each capture's directory that says whose it is.

use std::fs;
use std::time::SystemTime;

use super::{both_outputs, captures, job_with_tmpdir, record_in, results, working};
use crate::support::{capture, start, stop};
use elf_fixtures::{CAPTURE_RECORD, Install, scratch_dir};
use nix::time::{ClockId, clock_gettime};
use serde_json::json;

fn now(clock: ClockId) -> u64 {
    std::time::Duration::from(clock_gettime(clock).unwrap()).as_nanos() as u64
}

#[test]
fn the_record_says_whose_a_capture_is_and_nothing_else_of_the_jobs() {
    let rocm = Install::new();
    let job = rocm.job().env("RANK", "3").env("HF_TOKEN", "secret").spawn();
    let clocks = || [ClockId::CLOCK_BOOTTIME, ClockId::CLOCK_REALTIME].map(now);
    let (before, start) = (clocks(), SystemTime::now());
    let ran = capture(&job).args("--json --kernel-trace --pmc SQ_WAVES").exits(0);
    let (after, mut record) = (clocks(), record_in(ran.cwd()));

    let mut take = |key| record.as_object_mut().unwrap().remove(key).unwrap();
    assert!(take("window_id").as_str().unwrap().ends_with("-1"));
    let ending = take("ending_at");
    let (clock, times) = (take("clock"), [take("attached_at"), take("detached_at")]);
    assert!([times[0].as_str(), ending.as_str(), times[1].as_str()].is_sorted(), "{ending}");
    for (index, name) in ["boottime_ns", "realtime_ns"].into_iter().enumerate() {
        assert!((before[index]..after[index]).contains(&clock[name].as_u64().unwrap()), "{clock}");
    }
    let [attached, detached] =
        times.each_ref().map(|time| humantime::parse_rfc3339(time.as_str().unwrap()).unwrap());
    assert!(start < attached && attached < detached && detached < SystemTime::now());
    let process = &ran.json()["processes"][0];
    assert_eq!(times[0], process["captures"][0]["attached_at"]);
    let expected = json!({
        "version": 2, "outcome": "whole", "problem": null, "expected": {"processes": 1, "ranks": "3"},
        "rank": 3, "title": process["title"].as_str().unwrap(), "host": attach_lib::internal::host_name(),
        "container": null, "container_id": null, "pid": job.pid(), "inner_pid": job.pid(), "window": 1,
        "tool": "rocprofv3", "collected": ["counter_collection", "kernel_trace"], "counters": ["SQ_WAVES"],
        "install": rocm.prefix(),
        "boot_id": fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim(),
    });
    assert_eq!(record, expected);
    assert!(!ran.stdout.contains(CAPTURE_RECORD));
}

#[test]
fn stop_writes_the_record_wherever_it_delivers() {
    let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
    capture(&job).args("--kernel-trace -d").arg(out.path()).exits(0);
    let started = start(&job).args("--json -d").arg(out.path()).exits(0).json();
    let record = record_in(stop(&job).args("-d .").exits(0).cwd());
    assert_eq!(record["attached_at"], started["processes"][0]["captures"][0]["attached_at"]);
    assert_eq!((&record["window"], &record["collected"]), (&1.into(), &json!(["kernel_trace"])));
}

#[test]
fn a_file_of_the_jobs_cannot_replace_the_record() {
    let (job, _temporary) = job_with_tmpdir();
    for out in both_outputs() {
        start(&job).arg("-d").arg(out.path()).exits(0);
        fs::write(working(&job).join(CAPTURE_RECORD), r#"{"pid": 1}"#).unwrap();
        // A job of the same user can also write the capture's directory.
        let victim = out.path().join("victim");
        std::os::unix::fs::symlink(&victim, captures(&out)[0].join(CAPTURE_RECORD)).unwrap();
        stop(&job).exits(0).says(&["left an entry", CAPTURE_RECORD]);
        assert_eq!(record_in(&out)["pid"], job.pid());
        assert!(results(&out).len() == 1 && !victim.exists());
    }
}
