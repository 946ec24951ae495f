//! What is said of captures as soon as they are delivered.

use std::fs;

use elf_fixtures::scratch_dir;
use serde_json::Value;

use super::fixtures::{SECRET, Trace, capture, mixed, report};

#[test]
fn each_capture_has_its_counts_and_the_names_of_its_secrets() {
    let dir = scratch_dir();
    let [both, csv, empty, cut, foreign] =
        [1, 2, 3, 4, 5].map(|pid| capture(dir.path(), pid, 1, Value::Null));
    mixed().database(&both.join("node1"), 1);
    mixed().csv(&both.join("node1"), 1);
    mixed().csv(&csv, 2);
    Trace::default().database(&empty, 3);
    fs::write(cut.join("4_results.db"), "SQLite format 3").unwrap();
    fs::write(foreign.join("5_trace.csv"), "Kind,Name,Process_Id,Timestamp\n").unwrap();
    let ran = report(&both).arg(&csv).arg(&empty).arg(&cut).arg(&foreign).arg("--glance").exits(0).says(&[
        "pid1-capture1: 4 kernels, 4 calls",
        "pid2-capture1: 4 kernels, 4 calls",
        "pid3-capture1: 0 kernels, 0 calls",
        "pid4-capture1: not counted",
        "with HF_TOKEN",
        "rocattach report --scrub",
    ]);
    assert!(!ran.stderr.contains("pid5") && !ran.stderr.contains(SECRET), "{ran:?}");
    // Ranks are compared all or not at all.
    assert_eq!(ran.stdout, "");
}

#[test]
fn the_first_lines_are_those_of_the_report() {
    let dir = scratch_dir();
    let captures = [1, 2].map(|pid| capture(dir.path(), pid, 1, Value::Null));
    Trace::of(&[("k", 0, 100)]).csv(&captures[0], 1);
    Trace::of(&[("k", 0, 200)]).database(&captures[1], 2);
    let lines = report(&captures[0]).arg(&captures[1]).arg("--glance").exits(0).stdout;
    assert!(lines.starts_with("The slowest is pid 2 ") && lines.contains("KERNELS"), "{lines}");
    assert!(report(dir.path()).exits(0).stdout.contains(lines.split("\n\nKERNELS").next().unwrap()));
}

#[test]
fn a_small_csv_takes_no_child() {
    let dir = scratch_dir();
    mixed().csv(dir.path(), 1);
    // Until it is reaped, a process shows the page faults of the children that it has waited for.
    let faults_of_children = |argument: &str| {
        let running = report(dir.path()).arg(argument).spawn();
        elf_fixtures::wait_until("its end", || !running.process().is_alive());
        let stat = fs::read_to_string(format!("/proc/{}/stat", running.child.id())).unwrap();
        running.exits(0);
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(8).unwrap().parse::<u64>().unwrap()
    };
    assert_eq!(faults_of_children("--glance"), 0);
    assert!(faults_of_children("--json") > 0);
}
