//! What a window's own times add: its shares, silence, what it lacks, its gaps, and a part of it.

use std::fs;
use std::path::Path;

use elf_fixtures::scratch_dir;
use serde_json::{Value, json};

use super::fixtures::{Kind, RCCL, Trace, capture, json, real_traces, report, timed_record, training};
use super::simulated::{Fault, Shape, Simulated, write_window};

const MS: i64 = 1_000_000;

/// A kernel and a collective every 10 ms, for so many steps.
fn steady(steps: i64) -> Trace {
    let mut trace = Trace::default();
    for start in (0..steps).map(|step| 10 * MS * step) {
        trace.add(Kind::Kernel, "gemm", start, start + 8 * MS);
        trace.add(Kind::Kernel, RCCL, start + 8 * MS, start + 10 * MS);
    }
    trace
}

fn words(path: &Path, options: &str, exit: i32) -> String {
    Vec::from_iter(report(path).args(options).exits(exit).stdout.split_whitespace()).join(" ")
}

#[track_caller]
fn says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_job_that_hangs_is_idle_for_the_rest_of_its_window_and_the_first_to_fall_silent_is_named() {
    for end in ["ending_at", "detached_at"] {
        let dir = scratch_dir();
        for (rank, steps) in [100, 99, 100].into_iter().enumerate() {
            let mut record = timed_record(1, rank as u32, 0, 4000);
            record[end] = record["ending_at"].take();
            steady(steps).csv(&capture(dir.path(), rank as u32 + 1, 1, record), 7);
        }
        says(
            &words(dir.path(), "", 0),
            &["rank 1 did nothing from 990 ms on", "fell silent first", "75.0% 4.00 s", "rocattach stacks"],
        );
        let all = json(dir.path());
        assert_eq!(all["silent"][0], json!({"process": 1, "agent": 1, "since_ns": 990 * MS}));
        let gpu = &all["processes"][0]["gpus"][0];
        assert_eq!([&gpu["span_ns"], &gpu["idle_ns"], &gpu["window_ns"]], [1000 * MS, 0, 4000 * MS]);
    }
}

#[test]
fn the_time_of_a_detach_is_no_idle_time() {
    for (ending, detached) in
        [(json!("2026-01-01T00:00:01Z"), "2026-01-01T00:00:09Z"), (Value::Null, "2026-01-01T00:00:01.280Z")]
    {
        let (dir, mut record) = (scratch_dir(), timed_record(1, 0, 0, 0));
        (record["ending_at"], record["detached_at"]) = (ending, detached.into());
        steady(100).csv(&capture(dir.path(), 7, 1, record), 7);
        let all = json(dir.path());
        assert_eq!(
            (&all["silent"], &all["processes"][0]["gpus"][0]["window_ns"]),
            (&json!([]), &json!(1000 * MS))
        );
    }
}

#[test]
fn a_call_that_began_in_an_earlier_window_counts_from_this_ones_start() {
    let (dir, mut trace) = (scratch_dir(), steady(19));
    trace.add(Kind::Call, "hipDeviceSynchronize", -1113 * MS, -706 * MS);
    trace.add(Kind::Call, "hipDeviceSynchronize", -300 * MS, 108 * MS);
    trace.database(&capture(dir.path(), 7, 1, timed_record(1, 0, 0, 195)), 7);
    assert_eq!(json(dir.path())["processes"][0]["api_calls"][0]["total_ns"], 108 * MS);
}

#[test]
fn the_verdict_says_whom_it_lacks() {
    let dir = scratch_dir();
    for rank in [0, 1, 2, 4] {
        let mut record = timed_record(1, rank, 0, 1000);
        record["outcome"] = if rank % 4 == 0 { "whole" } else { "cut" }.into();
        if rank == 2 {
            record["ending_at"].take();
        }
        steady(100).csv(&capture(dir.path(), rank + 1, 1, record), 7);
    }
    says(
        &words(dir.path(), "", 1),
        &["lacks rank 3, which is missing", "the end of rank 2, which died", "a part of rank 1"],
    );
}

#[test]
fn separate_runs_are_neither_compared_nor_summed() {
    let dir = scratch_dir();
    for (pid, start, length) in [(1, 0, 9 * MS), (2, 0, 9 * MS), (3, 60_000 * MS, MS), (4, 60_000 * MS, MS)] {
        Trace::of(&[("k", start, start + length)]).csv(dir.path(), pid);
    }
    let all = json(dir.path());
    assert_eq!((&all["skew"]["compared"], &all["processes"][0]["ran_apart"]), (&json!([2, 3]), &json!(true)));
    says(
        &words(dir.path(), "", 0),
        &["2 processes: 2 kernels", "another run: pid 1 and pid 2", "k 2 2.00 ms"],
    );
}

#[test]
fn a_stall_and_a_straggler_that_moves_are_told_with_their_times_and_costs() {
    let (dir, mut traces) = (scratch_dir(), vec![steady(100); 3]);
    for (rank, trace) in traces.iter_mut().enumerate() {
        for record in &mut trace.records[61..] {
            (record.start, record.end) = (record.start + 500 * MS, record.end + 500 * MS);
        }
        trace.records[61].start -= if rank == 1 { 0 } else { 500 * MS };
        trace.csv(dir.path(), rank as u32 + 1);
    }
    says(
        &words(dir.path(), "", 0),
        &["wait for pid 2", "costs them 500 ms (33.3% of", "stalled for 500 ms at 308 ms"],
    );
    let (dir, moving) = (scratch_dir(), Simulated::new(Shape::Data, Fault::Moving, 3).run());
    write_window(dir.path(), 1, &moving.traces);
    let skew = &json(dir.path())["skew"];
    let starts = [0, 1].map(|delay| skew["delays"][delay]["start_ns"].as_i64().unwrap());
    assert!(3 * (starts[0] - starts[1]).abs() > skew["compared_ns"].as_i64().unwrap(), "{skew}");
}

#[test]
fn the_gpus_of_one_process_are_compared() {
    for has_collectives in [true, false] {
        let (dir, mut trace) = (scratch_dir(), steady(100));
        for record in steady(100).records {
            let edge = if record.name == RCCL {
                (record.start - 3 * MS, record.end)
            } else {
                (record.start, record.end - 3 * MS)
            };
            trace.records.push(super::fixtures::Record { start: edge.0, end: edge.1, place: 2, ..record });
        }
        trace.records.retain(|record| has_collectives || record.name != RCCL);
        trace.database(dir.path(), 7);
        says(
            &words(dir.path(), "", 0),
            &[if has_collectives { "wait for GPU 0." } else { "slowest is GPU 0." }, "GPU 0 DIFFERS"],
        );
    }
}

/// Many small gaps before launches, and two long ones: one in a call, one in a copy.
fn with_gaps() -> Trace {
    let mut trace = Trace::default();
    for start in (0..1000).chain(1300..1400).chain(1900..2000).map(|step| step * MS) {
        trace.add(Kind::Call, "hipLaunchKernel", start - 20_000, start - 10_000);
        trace.add(Kind::Kernel, if start < 1900 * MS { "early" } else { "late" }, start, start + 800_000);
    }
    trace.add(Kind::Marker, "step", 0, 2000 * MS);
    trace.add(Kind::Marker, "load", 990 * MS, 1310 * MS);
    trace.add(Kind::Call, "hipMalloc", 1010 * MS, 1290 * MS);
    trace.add(Kind::Call, "hsa_memory_allocate", 1020 * MS, 1280 * MS);
    trace.add(Kind::Copy, "MEMORY_COPY_HOST_TO_DEVICE", 1400 * MS, 1890 * MS);
    trace
}

#[test]
fn the_longest_gaps_have_their_kernels_and_what_covers_them_in_every_format() {
    for write in [Trace::database, Trace::csv, Trace::json] {
        let dir = scratch_dir();
        write(&with_gaps(), dir.path(), 7);
        let gpu = &json(dir.path())["processes"][0]["gpus"][0];
        let copy = json!({"start_ns": 1_399_820_000, "duration_ns": 500_200_000, "previous_kernel": "early", "next_kernel": "late",
            "call": null, "marker": "step", "waits_for": "copy"});
        assert_eq!((&gpu["gaps"][0], &gpu["gap_count"]), (&copy, &json!(1199)));
        assert_eq!(
            [&gpu["gaps"][1]["call"], &gpu["gaps"][1]["marker"], &gpu["gaps"][1]["waits_for"]],
            ["hipMalloc", "load", "host"]
        );
        says(&words(dir.path(), "", 0), &["2 stalls hold 800 ms of the 1.04 s", "a copy in step"]);
        says(&words(dir.path(), "--from 1.3s", 0), &["it waits for copies"]);
        says(
            &words(dir.path(), "--to 0.9 --top 1", 0),
            &["many small gaps, 899 of 200 µs", "waits for the host to launch"],
        );
    }
}

#[test]
fn from_and_to_narrow_every_figure_and_the_timeline() {
    let dir = scratch_dir();
    let (path, timeline) = (with_gaps().database(dir.path(), 7), dir.path().join("t.pftrace"));
    let ran = report(&path)
        .args("--json --from 1.2s --to")
        .arg(" 1350 MS")
        .arg("--timeline")
        .arg(&timeline)
        .exits(0);
    let process = &ran.says(&["Wrote 104 slices"]).json()["processes"][0];
    assert_eq!(
        [&process["kernel_count"], &process["markers"][0]["total_ns"], &process["gpus"][0]["window_ns"]],
        [50, 150 * MS, 150 * MS]
    );
    report(&path).args("--from 3s").exits(1).says(&["beyond the window, which is 2.000 s long"]);
    report(&path).args("--from 2s --to 1s").exits(2).says(&["later than --from"]);
    report(&path).args("--from noon").exits(2).says(&["as in 2.5s"]);
}

#[test]
fn each_api_has_its_own_shares() {
    let dir = scratch_dir();
    says(
        &words(&with_gaps().database(dir.path(), 7), "--top all", 0),
        &["hipMalloc 1 280 ms 280 ms 95.9%", "260 ms 100.0%"],
    );
}

#[test]
fn other_files_are_read_or_named() {
    let dir = scratch_dir();
    let run = |name: &str, text: &str, exit| {
        let own = dir.path().join(name.replace('.', "-"));
        fs::create_dir(&own).unwrap();
        fs::write(own.join(name), text).unwrap();
        report(own).exits(exit)
    };
    assert!(
        run("results.csv", "KernelName,gpu-id,pid,BeginNs,EndNs\nk,1,7,10,30\n", 0)
            .stdout
            .contains("pid 7: 1 kernel")
    );
    run(
        "pmc_perf.csv",
        "Kernel_Name,GPU_ID,SQ_WAVES,TCC_HIT[0],Start_Timestamp,End_Timestamp\nk,1,2,3,4,5\n",
        0,
    )
    .says(&["2 columns of counters"]);
    run("7_results.pftrace", "\n\0", 1).says(&["it is a Perfetto trace", "-f rocpd"]);
    run("7_scratch_memory_trace.csv", "Kind,Operation,Start_Timestamp,End_Timestamp\n", 1)
        .says(&["allocations of memory or scratch"]);
    let whole = fs::read_to_string(with_gaps().json(dir.path(), 7)).unwrap();
    run("8_results.json", &whole[..whole.len() / 2], 1).says(&["it is cut short"]);
    let database = with_gaps().database(dir.path(), 9);
    super::fixtures::edit(
        &database,
        "UPDATE rocpd_string@ SET string = 'rocm_marker_api' WHERE string LIKE 'MARKER%'",
    );
    assert_eq!(json(database)["processes"][0]["markers"][0]["name"], "step");
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn the_training_ranks_stalls_and_its_collectives_median_are_shown() {
    let dir = scratch_dir();
    says(
        &words(&training(dir.path()), "", 0),
        &["6 stalls hold 8.30 s of the 10.9 s", "3.17 ms 1.22 ms 733 ms"],
    );
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn amds_json_gives_the_figures_of_its_csv() {
    let formats = real_traces().join("formats");
    let (csv, json) = (json(&formats), json(formats.join("1617_results.json")));
    for field in ["kernels", "api_calls", "markers", "gpus"] {
        assert_eq!(csv["processes"][0][field], json["processes"][0][field]);
    }
    assert!(csv["processes"][0]["files"].to_string().contains("kernel_trace.csv"));
}

#[test]
fn a_stall_that_is_under_way_at_the_attach_is_found() {
    let dir = scratch_dir();
    for rank in 0..3 {
        let mut trace = steady(200);
        trace.records.drain(..201);
        trace.records[0].start -= if rank == 1 { 0 } else { 1000 * MS };
        trace.csv(&capture(dir.path(), rank + 1, 1, timed_record(1, rank, 0, 2000)), 7);
    }
    says(&words(dir.path(), "", 0), &["wait for rank 1", "rank 1 ran nothing from 0 ns to 1.01 s"]);
}

#[test]
fn a_gap_that_goes_on_past_the_part_that_is_asked_for_is_no_hang() {
    let dir = scratch_dir();
    let text = words(&with_gaps().database(dir.path(), 7), "--from 1.3s --to 1.8s", 0);
    assert!(text.contains("ran nothing from 1.40 s to 1.80 s") && !text.contains("hangs"), "{text}");
}
