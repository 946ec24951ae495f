//! The figures for files that AMD's tool wrote, against AMD's own statistics.

use std::fs;
use std::path::Path;

use elf_fixtures::scratch_dir;
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

use super::fixtures::{holds, json, real_traces, report, training};

#[track_caller]
fn equals_statistics(rows: &Value, files: &[&Path]) {
    let rows = rows.as_array().unwrap();
    let mut count = 0;
    for file in files {
        for record in csv::Reader::from_path(file).unwrap().records().map(Result::unwrap) {
            let row = rows.iter().find(|row| row["name"] == record[0]).expect(&record[0]);
            let columns = [
                ("calls", 1),
                ("total_ns", 2),
                ("mean_ns", 3),
                ("min_ns", 5),
                ("max_ns", 6),
                ("stddev_ns", 7),
            ];
            for (field, column) in columns {
                let (ours, theirs) = (row[field].as_f64().unwrap(), record[column].parse::<f64>().unwrap());
                assert!((ours - theirs).abs() < 1e-5, "{field} of {}: {ours}, not {theirs}", &record[0]);
            }
            count += 1;
        }
    }
    assert_eq!(rows.len(), count);
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn the_figures_equal_amds_statistics() {
    let wave = real_traces().join("wave");
    equals_statistics(&json(&wave)["processes"][0]["kernels"], &[&wave.join("3785403_kernel_stats.csv")]);
    let file = |name: &str| real_traces().join(format!("model-gpu/14_{name}"));
    let mut from_csv = report(file("kernel_trace.csv")).arg("--json");
    for api in ["hip", "hsa", "marker"] {
        from_csv = from_csv.arg(file(&format!("{api}_api_trace.csv")));
    }
    for all in [from_csv.exits(0).json(), json(file("results.db"))] {
        let process = &all["processes"][0];
        equals_statistics(&process["kernels"], &[&file("kernel_stats.csv")]);
        equals_statistics(&process["api_calls"], &[&file("hip_api_stats.csv"), &file("hsa_api_stats.csv")]);
        equals_statistics(&process["markers"], &[&file("marker_api_stats.csv")]);
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn the_figures_equal_each_databases_own_view() {
    let dir = scratch_dir();
    for path in [training(dir.path()), real_traces().join("flydsl/146104_results.db")] {
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        let sql = "SELECT name, total_calls, CAST(round(total_duration * 1000) AS INTEGER) FROM top_kernels";
        let mut view = connection.prepare(sql).unwrap();
        let mut theirs: Vec<(String, i64, i64)> =
            view.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
        let row = |row: &Value| {
            serde_json::from_value(serde_json::json!([row["name"], row["calls"], row["total_ns"]])).unwrap()
        };
        let mut ours: Vec<(String, i64, i64)> =
            json(&path)["processes"][0]["kernels"].as_array().unwrap().iter().map(row).collect();
        theirs.sort();
        ours.sort();
        assert_eq!(ours, theirs);
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn the_training_ranks_time_is_a_union() {
    let dir = scratch_dir();
    let process = &json(training(dir.path()))["processes"][0];
    let fields = ["span_ns", "busy_ns", "compute_ns", "communication_ns", "exposed_communication_ns"];
    let expected = [15_122_023_494, 4_233_112_334, 281_681_933, 4_158_756_678, 3_951_430_401];
    assert_eq!(fields.map(|field| process[field].as_u64().unwrap()), expected);
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn every_real_folder_fits_one_screen() {
    for folder in ["flydsl", "hipkittens", "model-gpu", "wave"] {
        let text = report(real_traces().join(folder)).exits(0).stdout;
        assert!(text.lines().count() < 24 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn a_real_database_is_whole_after_scrubbing() {
    let dir = scratch_dir();
    let path = dir.path().join("14_results.db");
    fs::copy(real_traces().join("model-gpu/14_results.db"), &path).unwrap();
    let before = json(&path);
    assert!(holds(&path, "made-up-secret"));
    report(&path).arg("--scrub").exits(0);
    assert!(!holds(&path, "made-up-secret"));
    assert_eq!(json(&path)["processes"], before["processes"]);
    let sql = "SELECT (SELECT * FROM pragma_integrity_check), count(*) FROM kernels";
    let found: (String, i64) =
        Connection::open(&path).unwrap().query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(found, ("ok".into(), 335));
}
