//! Which captures make a window, and which window is the newest.

use elf_fixtures::scratch_dir;
use serde_json::{Value, json};

use super::fixtures::{Trace, capture, json, mixed, real_traces, report};

fn whole(id: &str, time: &str) -> Value {
    json!({"version": 2, "outcome": "whole", "window_id": id, "attached_at": format!("2026-01-01T{time}Z")})
}

#[test]
fn the_newest_window_of_a_directory_is_its_last_whatever_the_clock_says() {
    let dir = scratch_dir();
    for (window, id, time) in [(1, "a-1", "12:00:00"), (2, "b-1", "09:00:00")] {
        mixed().csv(&capture(dir.path(), 7, window, whole(id, time)), 7);
    }
    assert_eq!(json(dir.path())["windows"], json!([1, 2]));
}

#[test]
fn two_runs_with_one_number_are_two_windows() {
    for version in [1, 2] {
        let dir = scratch_dir();
        for (pid, id, time) in [(7, "a-1", "12:00:00"), (8, "b-1", "09:00:00")] {
            let mut record = whole(id, time);
            if version == 1 {
                record = json!({"version": 1, "attached_at": record["attached_at"]});
            }
            Trace::of(&[("k", 0, 9)]).csv(&capture(&dir.path().join(id), pid, 1, record), pid);
        }
        let all = json(dir.path());
        assert_eq!((all["processes"].as_array().unwrap().len(), &all["processes"][0]["pid"]), (1, &json!(7)));
    }
}

#[test]
fn hosts_that_took_a_number_each_in_version_1_are_one_window() {
    let dir = scratch_dir();
    for (pid, host) in [(1, "a"), (2, "b")] {
        let times = ["2026-01-01T12:00:00Z", "2026-01-01T12:00:05Z"];
        let record = json!({"version": 1, "host": host, "attached_at": times[0], "detached_at": times[1]});
        mixed().csv(&capture(dir.path(), pid, pid, record), pid);
    }
    assert_eq!(json(dir.path())["processes"].as_array().unwrap().len(), 2);
}

#[test]
fn a_rank_that_a_window_lacks_is_named_unless_the_user_has_chosen() {
    let (dir, mut record) = (scratch_dir(), whole("a-1", "12:00:00"));
    (record["rank"], record["expected"]) = (json!(1), json!({"processes": 4, "ranks": "0-3"}));
    let only = capture(dir.path(), 7, 1, record);
    mixed().csv(&only, 7);
    report(dir.path()).exits(0).says(&["window 1 lacks rank 0,2-3"]);
    assert_eq!(report(only).exits(0).stderr, "");
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn an_output_directory_of_the_released_command_is_read() {
    let dir = scratch_dir();
    let mut tar = std::process::Command::new("tar");
    assert!(
        tar.arg("-xf")
            .arg(real_traces().join("windows/out.tar.gz"))
            .current_dir(&dir)
            .status()
            .unwrap()
            .success()
    );
    let all = report(dir.path()).args("--json --window all").exits(0).json();
    assert_eq!((&all["windows"], all["earlier"].as_array().unwrap().len()), (&json!([1, 2, 3]), 2));
}
