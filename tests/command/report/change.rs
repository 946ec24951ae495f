//! What has changed since a baseline, and through a night.

use std::path::Path;

use elf_fixtures::{Random, scratch_dir};
use serde_json::{Value, json};

use super::fixtures::{Kind, Trace, capture, real_traces, report, timed_record};
use super::simulated::{Fault, Shape, Simulated};

/// Steps of kernels, each with its name, its calls in a step and its time in µs, which varies by 20%.
fn job(steps: u32, kernels: &[(&str, u32, f64)]) -> Trace {
    let (mut trace, mut time, mut random) = (Trace::default(), 0, Random::new(steps.into()));
    for (name, calls, length) in (0..steps).flat_map(|_| kernels) {
        for _ in 0..*calls {
            let end = time + (length * random.between(800.0, 1200.0)) as i64;
            trace.add(Kind::Kernel, name, std::mem::replace(&mut time, end + 1000), end);
        }
    }
    trace
}

const BEFORE: [(&str, u32, f64); 5] =
    [("gemm", 2, 400.0), ("relu", 2, 50.0), ("norm", 1, 80.0), ("add", 1, 30.0), ("cast", 1, 40.0)];

/// The screen and the JSON for two ranks in CSV against a shorter capture of one in rocpd.
fn against_before(kernels: &[(&str, u32, f64)]) -> (String, Value) {
    let dir = scratch_dir();
    let (before, after) = (job(60, &BEFORE).database(dir.path(), 1), dir.path().join("after"));
    job(200, kernels).csv(&after, 1);
    job(199, kernels).csv(&after, 2);
    let run = || report(&after).arg("--baseline").arg(&before);
    (run().exits(0).stdout, run().arg("--json").exits(0).json()["change"].take())
}

#[test]
fn a_slower_kernel_is_told_from_one_that_is_called_more_and_from_new_and_vanished_ones() {
    let (text, change) = against_before(&[
        ("gemm", 2, 600.0),
        ("relu", 6, 50.0),
        ("norm", 1, 80.0),
        ("add", 1, 30.0),
        ("copy", 1, 20.0),
    ]);
    let kernels = change["kernels"].as_array().unwrap();
    let found = Value::from_iter(kernels.iter().map(|kernel| json!([kernel["name"], kernel["how"]])));
    assert_eq!(
        found,
        json!([["gemm", "slower"], ["relu", "more_calls"], ["copy", "new"], ["cast", "vanished"]])
    );
    let ratio = kernels[0]["mean_ns"].as_f64().unwrap() / kernels[0]["baseline_mean_ns"].as_f64().unwrap();
    assert!(
        (ratio - 1.5).abs() < 0.05 && (change["time_ratio"].as_f64().unwrap() - 1.55).abs() < 0.05,
        "{change}"
    );
    assert!(
        text.starts_with("The job is slower: the same work takes 5") && text.contains("\ngemm is slower"),
        "{text}"
    );
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[test]
fn noise_is_no_change_and_a_gain_is_told() {
    let (text, change) = against_before(&BEFORE);
    assert!(text.starts_with("No change") && change["kernels"] == json!([]), "{text}");
    assert!(
        against_before(&[&[("gemm", 2, 200.0)], &BEFORE[1..]].concat()).0.starts_with("The job is faster")
    );
}

#[test]
fn a_baseline_may_be_another_window_and_one_that_is_missing_is_an_error() {
    let dir = scratch_dir();
    for (window, length) in [(1, 100.0), (2, 200.0), (3, 200.0)] {
        job(50, &[("k", 1, length)]).csv(&capture(dir.path(), 7, window, Value::Null), 7);
    }
    assert!(report(dir.path()).args("--baseline-window 1").exits(0).stdout.starts_with("The job is slower"));
    assert!(
        report(dir.path())
            .args("--window 2 --baseline")
            .arg(dir.path())
            .exits(0)
            .stdout
            .starts_with("No change")
    );
    report(dir.path()).args("--baseline gone").exits(1).says(&["gone does not exist"]);
    report(dir.path()).args("--baseline-window 1 --window all").exits(2);
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn real_ranks_of_a_healthy_job_show_no_change() {
    let dir = scratch_dir();
    let archive = real_traces().with_file_name("jobs/cases/resnet-ddp4.tar.gz");
    assert!(
        std::process::Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&dir)
            .status()
            .unwrap()
            .success()
    );
    let rank = |rank| dir.path().join(format!("resnet-ddp4/node0-pid100{rank}-capture1"));
    for (a, b) in [(0, 1), (1, 2), (2, 0)] {
        assert!(report(rank(a)).arg("--baseline").arg(rank(b)).exits(0).stdout.starts_with("No change"));
    }
}

/// Twelve windows of four ranks, one every 40 minutes. Three have a slow rank, then one is lost and comes back.
fn night(output: &Path) {
    let [healthy, slow] =
        [Fault::None, Fault::Kernels].map(|fault| Simulated::new(Shape::Data, fault, 10).run());
    for window in 1..=12 {
        let traces = if (4..=6).contains(&window) { &slow.traces } else { &healthy.traces };
        for (rank, trace) in (0..).zip(traces).filter(|(rank, _)| (window, *rank) != (9, 0)) {
            let end =
                trace.records.last().map_or(0, |record| (record.end - super::fixtures::BOOT) / 1_000_000);
            let pid = if window > 9 && rank == 0 { 200 } else { 100 + rank };
            trace.kernels_csv(
                &capture(output, pid, window, timed_record(window, rank, (window - 1) * 2400, end as u32)),
                pid,
            );
        }
    }
}

#[test]
fn a_night_starts_with_all_its_windows_on_one_screen() {
    let dir = scratch_dir();
    night(dir.path());
    let text = report(dir.path()).env("TZ", "UTC").exits(0).stdout;
    let (start, newest) = text.split_once("\nWindow 12, ").unwrap();
    crate::snapshots::assert_snapshot("night.txt", start.into());
    assert!(newest.contains("no clear slow rank"));
    let all = report(dir.path()).arg("--json").exits(0).json();
    let fields = |window: &Value| {
        json!([window["window"], window["attached_at"], window["finding"], window["slowest_rank"].is_u64()])
    };
    assert_eq!(fields(&all["summary"][3]), json!([4, "2026-01-01T02:00:00.000000Z", "others_wait", true]));
    assert_eq!((all["summary"].as_array().unwrap().len(), &all["earlier"]), (12, &json!([])));
    // What is wrong with an older window shows in its row, and is no error of this report.
    std::fs::write(dir.path().join("node1-pid101-capture2/101_kernel_trace.csv"), "").unwrap();
    assert!(report(dir.path()).exits(0).stdout.contains("not whole"));
    report(dir.path()).args("--window all").exits(1);
}
