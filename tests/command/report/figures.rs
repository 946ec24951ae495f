//! The figures, the screen and the choice of files.

use std::fs;

use elf_fixtures::scratch_dir;
use serde_json::{Value, json};

use super::fixtures::{Kind, RCCL, Trace, capture, edit, json, mixed, report};
use crate::support::rocattach;

#[test]
fn both_formats_give_the_same_exact_figures() {
    let dir = scratch_dir();
    mixed().database(&dir.path().join("db"), 7);
    mixed().csv(&dir.path().join("csv"), 7);
    for format in ["db", "csv"] {
        let all = json(dir.path().join(format));
        assert_eq!((&all["command"], &all["slowest_rank"]), (&json!("report"), &Value::Null));
        let process = &all["processes"][0];
        let fields = [
            "pid",
            "span_ns",
            "busy_ns",
            "compute_ns",
            "communication_ns",
            "exposed_communication_ns",
            "idle_ns",
        ];
        assert_eq!(
            fields.map(|field| process[field].as_u64().unwrap()),
            [7, 1000, 700, 500, 250, 200, 300],
            "{format}"
        );
        let gemm = json!({"name": "void ns::gemm<1, 2>(int)", "calls": 2, "total_ns": 400, "mean_ns": 200.0,
            "median_ns": 200.75, "is_communication": false, "min_ns": 100, "max_ns": 300, "stddev_ns": 20000_f64.sqrt()});
        assert_eq!(process["kernels"][0], gemm);
        let names = |list: &str| {
            Value::from_iter(process[list].as_array().unwrap().iter().map(|row| row["name"].clone()))
        };
        assert_eq!(names("api_calls"), json!(["hipGraphLaunch", "hipLaunchKernel"]));
        assert_eq!(names("markers"), json!(["step", "checkpoint"]));
        assert_eq!(names("copies"), json!(["MEMORY_COPY_HOST_TO_DEVICE"]));
        assert_eq!(
            (&process["gpus"][0]["index"], &process["gpus"][0]["model"]),
            (&json!(0), &json!("MI300X"))
        );
    }
}

#[test]
fn the_screen_shows_each_table() {
    let dir = scratch_dir();
    let expected = "\
rank 3 (python3, pid 7 on node1): 4 kernels on MI300X, 4 calls
One stall holds 300 ns of the 300 ns that the GPU idles: it waits with its next
  kernel launched already, so not for the host.

GPU TIME                             █ COMPUTE  ▒ COMM  · IDLE  OVERLAP     SPAN
rank 3  GPU 0  ███████████▒▒▒▒······     50.0%   20.0%   30.0%     5.0%  1.00 µs

   GAP AT   LENGTH  AFTER               BEFORE              DURING
   500 ns   300 ns  ncclDevKernel_Gen…  gemm<1,2>           step

KERNELS                                         CALLS    TOTAL     MEAN    SHARE
gemm<1,2>                                           2   400 ns   200 ns    50.0%
ncclDevKernel_Generic_1                             1   250 ns   250 ns    31.2%
relu                                                1   150 ns   150 ns    18.8%

API CALLS                                       CALLS    TOTAL     MEAN    SHARE
hipGraphLaunch                                      1    30 ns    30 ns    75.0%
hipLaunchKernel                                     1    10 ns    10 ns    25.0%

MARKERS                                         CALLS    TOTAL     MEAN    SHARE
step                                                1   900 ns   900 ns   100.0%
checkpoint                                          1     0 ns     0 ns     0.0%

COPIES                                          CALLS    TOTAL     MEAN    SHARE
MEMORY_COPY_HOST_TO_DEVICE                          1    20 ns    20 ns   100.0%
";
    assert_eq!(report(mixed().database(dir.path(), 7)).args("--top 3").exits(0).stdout, expected);
}

#[test]
fn many_ranks_and_kernels_fit_one_screen_unless_all_are_asked_for() {
    let dir = scratch_dir();
    let mut trace = Trace::default();
    for n in 0..40 {
        trace.add(
            Kind::Kernel,
            &format!("void k<{}, {n}>(int)\x1b[2J", "long".repeat(30)),
            10 * n,
            10 * n + 5,
        );
    }
    for pid in 1..=12 {
        trace.database(dir.path(), pid);
    }
    let text = report(dir.path()).exits(0).stdout;
    assert!(text.lines().count() < 24 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(text.contains("and 4 more") && !text.contains('\x1b'), "{text}");
    let text = report(dir.path()).args("--top ALL").exits(0).stdout;
    assert_eq!((text.matches("GPU 0").count(), text.matches("\nk<long").count()), (12, 40), "{text}");
}

#[test]
fn each_gpu_of_a_process_has_its_own_time() {
    let dir = scratch_dir();
    let mut trace = Trace::of(&[("a", 0, 100), (RCCL, 300, 400)]);
    trace.add(Kind::Kernel, "a", 50, 250).place = 2;
    let process = &json(trace.database(dir.path(), 7))["processes"][0];
    assert_eq!(
        [&process["busy_ns"], &process["gpus"][0]["busy_ns"], &process["gpus"][1]["busy_ns"]],
        [350, 200, 200]
    );
    assert_eq!(process["kernels"][0]["calls"], 2);
}

#[test]
fn a_counter_is_summed_over_its_instances_and_counted_by_dispatch() {
    let dir = scratch_dir();
    let trace = Trace::of(&[("a", 0, 10), ("a", 20, 30)]);
    let database = trace.database(&dir.path().join("db"), 7);
    edit(
        &database,
        "INSERT INTO rocpd_info_pmc@ VALUES (9, 'SQ_WAVES', 'SQ_WAVES');
         INSERT INTO rocpd_pmc_event@ VALUES (1, 1, 9, 1.5), (2, 2, 9, 4), (3, 1, 9, 2.5)",
    );
    let csv = trace.csv(&dir.path().join("csv"), 7);
    let rows = "Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n\
                1,a,SQ_WAVES,1.5,0,10\n2,a,SQ_WAVES,4.0,20,30\n1,a,SQ_WAVES,2.5,0,10\n";
    let counters = csv.with_file_name("7_counter_collection.csv");
    fs::write(&counters, rows).unwrap();
    for path in [&database, &counters, &dir.path().join("csv")] {
        let process = &json(path)["processes"][0];
        assert_eq!(
            process["counters"],
            json!([{"name": "SQ_WAVES", "kernel": "a", "dispatches": 2, "total": 8.0}])
        );
        assert_eq!([&process["kernel_count"], &process["busy_ns"]], [2, 20], "{path:?}");
    }
    assert!(report(&database).exits(0).stdout.contains("SQ_WAVES  a "));
}

#[test]
fn a_process_counts_once_however_many_files_and_paths_lead_to_it() {
    let dir = scratch_dir();
    let database = mixed().database(dir.path(), 7);
    mixed().csv(dir.path(), 7);
    fs::write(dir.path().join("7_trace.csv"), "Kind,Name,Process_Id,Timestamp\nA,b,7,1\n").unwrap();
    fs::write(dir.path().join("notes.csv"), "").unwrap();
    mixed().database(&dir.path().join(".rocattach-work"), 8);
    let all = report(dir.path()).arg(&database).arg("--json").exits(0).json();
    assert_eq!(
        (all["processes"].as_array().unwrap().len(), &all["processes"][0]["kernel_count"]),
        (1, &json!(4))
    );
    // The CSV files stand in for a database that cannot be read.
    fs::write(&database, "").unwrap();
    assert_eq!(report(dir.path()).arg("--json").exits(1).json()["processes"][0]["kernel_count"], 4);
}

#[test]
fn a_merged_database_gives_each_process() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    Trace { rank: Some(0), ..Trace::of(&[("only", 0, 5)]) }.add_tables(&path, "_0000_bbbb", 7);
    let all = json(&path);
    assert_eq!([0, 1].map(|index| all["processes"][index]["kernel_count"].clone()), [1, 4]);
}

#[test]
fn windows_are_reported_apart_and_the_newest_by_default() {
    let dir = scratch_dir();
    for window in [2, 10] {
        let directory = capture(dir.path(), 7, window, Value::Null);
        Trace::of(&[("k", 0, window.into())]).database(&directory.join("node1"), 7);
    }
    let ran = report(dir.path()).arg("--json").exits(0).says(&["newest of the windows 2, 10"]);
    assert_eq!([&ran.json()["window"], &ran.json()["processes"][0]["busy_ns"]], [10, 10]);
    assert_eq!(report(dir.path()).args("--json --window 2").exits(0).json()["processes"][0]["busy_ns"], 2);
    assert_eq!(report(dir.path()).args("--json --window all").exits(0).json()["earlier"][0]["window"], 2);
    assert_eq!(json(dir.path().join("node1-pid7-capture2/node1/7_results.db"))["window"], 2);
    report(dir.path()).args("--window 3").exits(1).says(&["no window 3", "2, 10"]);
    // A job that was started again counts from 1.
    for (window, time) in [(10, "2026-01-01T10:00:00Z"), (2, "2026-01-01T11:00:00Z")] {
        capture(dir.path(), 7, window, json!({"attached_at": time}));
    }
    assert_eq!(json(dir.path())["window"], 2);
}

#[test]
fn the_record_comes_before_the_environment() {
    let dir = scratch_dir();
    let record = json!({"version": 1, "rank": 5, "title": "VLLM::Worker", "host": "n9", "container": null,
        "pid": 4121, "inner_pid": 7, "clock": null, "later": [1]});
    let directory = capture(dir.path(), 4121, 1, record);
    mixed().database(&directory, 7);
    assert!(
        report(dir.path()).exits(0).stdout.starts_with("Window 1, rank 5 (VLLM::Worker, pid 4121 on n9)")
    );
    fs::write(directory.join(".rocattach-capture.json"), "{").unwrap();
    let ran = report(dir.path()).arg("--json").exits(1).says(&["cannot read the record of"]);
    assert_eq!(ran.json()["processes"][0]["rank"], 3);
}

#[test]
fn an_unfinished_capture_is_an_error_and_still_shown() {
    let dir = scratch_dir();
    let directory = capture(dir.path(), 7, 1, Value::Null);
    mixed().database(&directory, 7);
    fs::write(directory.join(".rocattach-incomplete-00ab"), "").unwrap();
    assert!(report(dir.path()).exits(1).says(&["capture1 is an unfinished capture"]).stdout.contains("gemm"));
}

#[test]
fn wrong_usage_and_missing_traces_are_told_apart() {
    let dir = scratch_dir();
    rocattach("report").exits(2);
    report(dir.path()).args("--top 0").exits(2);
    report(dir.path()).exits(1).says(&["there is no trace in"]);
    let all = report(dir.path().join("gone")).arg("--json").exits(1).says(&["does not exist"]).json();
    assert_eq!(
        (&all["exit_code"], &all["processes"], &all["errors"][0]["cause"]),
        (&json!(1), &json!([]), &json!("not_found"))
    );
    assert!(report(Trace::default().database(dir.path(), 7)).exits(0).stdout.contains(": 0 kernels"));
}
