//! The timeline, as Perfetto's own trace processor reads it.

use std::fs;
use std::path::Path;
use std::process::Command;

use elf_fixtures::{files_under, scratch_dir};
use serde_json::{Value, json};

use super::fixtures::{BOOT, Kind, Trace, capture, holds, mixed, real_traces, report, training};
use crate::support::Run;

/// Writes a timeline, sees that Perfetto finds no fault with it, and returns each query's rows,
/// sorted. A query has one column, `x`.
#[track_caller]
fn ask<const N: usize>(run: Run, queries: [&str; N]) -> [String; N] {
    let ran = run.args("--timeline t.pftrace").exits(0);
    let faults = "SELECT name x FROM stats WHERE value > 0 AND (severity != 'info' OR name GLOB 'flow_*' \
                  OR name GLOB '*misplaced*') UNION SELECT name FROM slice WHERE dur < 0";
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/report/query.js"));
    node.arg(std::env::var_os("ROCATTACH_TEST_PERFETTO").expect("ROCATTACH_TEST_PERFETTO is set"));
    node.arg(ran.cwd().join("t.pftrace"));
    for query in [faults].iter().chain(&queries) {
        node.arg(format!(
            "SELECT '' || coalesce(group_concat(x, '; '), '') FROM (SELECT x FROM ({query}) ORDER BY x)"
        ));
    }
    let output = node.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut lines: Vec<_> = String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect();
    assert_eq!(lines.remove(0), "");
    lines.try_into().unwrap()
}

const ARROWS: &str = "SELECT a.name || ' ' || b.dur x FROM flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in";
const TOTALS: &str = "SELECT count(*) || ' ' || sum(dur) x FROM slice";

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn slices_are_on_their_gpus_and_threads_with_an_arrow_from_each_launch() {
    let dir = scratch_dir();
    mixed().database(&dir.path().join("a"), 7);
    mixed().csv(&dir.path().join("b"), 7);
    let on_gpus = "SELECT t.name || ' ' || category || ' ' || count(*) x FROM slice JOIN process_track t ON t.id = track_id \
                   GROUP BY t.name, category";
    let on_threads = "SELECT thread.name || ' ' || s.name || ' ' || depth x FROM slice s JOIN thread_track t ON t.id = track_id \
                      JOIN thread USING (utid) JOIN process USING (upid) WHERE process.name GLOB 'rank 3 *'";
    let [arrows, on_gpus, on_threads] = ask(report(dir.path()), [ARROWS, on_gpus, on_threads]);
    let twice = ["hipGraphLaunch 150", "hipGraphLaunch 300", "hipLaunchKernel 100"]
        .map(|arrow| format!("{arrow}; {arrow}"));
    assert_eq!(arrows, twice.join("; "));
    assert_eq!(on_gpus, "GPU 0 communication 2; GPU 0 copies copy 2; GPU 0 kernel 6");
    assert_eq!(
        on_threads,
        "thread 1 checkpoint 0; thread 1 hipGraphLaunch 1; thread 1 hipLaunchKernel 1; thread 1 step 0"
    );
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn no_slice_is_lost_or_bent_however_they_overlap() {
    let dir = scratch_dir();
    let (mut trace, mut expected) = (Trace::default(), Vec::new());
    let mut random = elf_fixtures::Random::new(7);
    for n in 0..1500 {
        let seed = random.below(u64::MAX);
        let (kind, start, length) = match n {
            0..300 => (Kind::Marker, 1000 + n, 1000 - 2 * n),
            _ => (
                [Kind::Kernel, Kind::Marker][n as usize % 2],
                (seed >> 33) as i64 % 400,
                (seed >> 50) as i64 % 12,
            ),
        };
        trace.add(kind, &format!("s{n}"), start, start + length);
        expected.push(format!("s{n} {start} {length}"));
    }
    expected.sort();
    let slices = format!("SELECT name || ' ' || (ts - {BOOT}) || ' ' || dur x FROM slice");
    assert_eq!(ask(report(trace.database(dir.path(), 7)), [&slices]), [expected.join("; ")]);
}

#[test]
#[ignore = "needs Perfetto's trace processor"]
fn hosts_share_one_clock_and_processes_of_one_boot_keep_their_exact_distance() {
    const NOW: i64 = 1_800_000_000_000_000_000;
    let dir = scratch_dir();
    // Host b was booted a minute before host a. The second reading of a's clocks is 90 ns off.
    for (rank, boot, uptime, error) in [(0, "a", 0, 0), (1, "a", 0, 90), (2, "b", 60_000_000_000, 0)] {
        let clock = json!({"boottime_ns": BOOT + uptime, "realtime_ns": NOW + error});
        let directory = capture(
            dir.path(),
            100 + rank,
            1,
            json!({"rank": rank, "host": boot, "boot_id": boot, "clock": clock}),
        );
        let start = uptime + i64::from(rank);
        Trace::of(&[(&format!("k{rank}"), start, start + 5)]).database(&directory, 1);
    }
    let starts = format!("SELECT name || ' ' || (ts - {NOW}) x FROM slice");
    assert_eq!(ask(report(dir.path()), [&starts]), ["k0 0; k1 1; k2 2"]);
}

#[test]
#[ignore = "needs Perfetto's trace processor and ROCATTACH_TEST_DATA"]
fn real_traces_keep_every_slice() {
    let dir = scratch_dir();
    assert_eq!(ask(report(training(dir.path())), [TOTALS]), ["43915 4441741378"]);
    // With HSA's calls in the trace, a kernel belongs to the one that rings the doorbell within the launch.
    let launches = "SELECT b.name || ' ' || count(*) x FROM flow JOIN slice a ON a.id = slice_out \
                    JOIN slice b ON b.id = a.parent_id GROUP BY b.name";
    let found = ask(
        report(real_traces().join("model-gpu/14_results.db")),
        ["SELECT count(*) x FROM slice", launches],
    );
    assert_eq!(found, ["4023", "hipLaunchKernel 335"]);
}

#[test]
fn a_clock_that_is_a_guess_is_said() {
    let dir = scratch_dir();
    for (pid, host) in [(1, "a"), (2, "b")] {
        mixed().database(&capture(dir.path(), pid, 1, json!({"host": host})), pid);
    }
    report(dir.path()).args("--timeline t.pftrace").exits(0).says(&["clock is a guess for b", "18 slices"]);
}

#[test]
fn a_timeline_never_replaces_a_trace_and_leaves_nothing_when_it_fails() {
    let dir = scratch_dir();
    let [first, second] = [1, 2].map(|pid| mixed().database(&capture(dir.path(), pid, 1, Value::Null), pid));
    let renamed = dir.path().join("renamed");
    fs::copy(&first, &renamed).unwrap();
    for path in [&first, &renamed] {
        report(&second).arg("--timeline").arg(path).exits(2).says(&["--timeline"]);
        assert!(holds(path, "SQLite format"));
    }
    let link = dir.path().join("link.pftrace");
    std::os::unix::fs::symlink(dir.path().join("elsewhere"), &link).unwrap();
    report(&second).arg("--timeline").arg(&link).exits(1).says(&["it is a link"]);
    assert!(!link.exists());
    let ran = report(&second)
        .arg("--timeline")
        .arg(Path::new("gone/t.pftrace"))
        .exits(1)
        .says(&["cannot write gone/"]);
    assert!(ran.stdout.contains("relu") && files_under(ran.cwd()).is_empty());
}
