//! How often the verdict is right, on simulated jobs and on public ones.

use std::process::Command;

use elf_fixtures::scratch_dir;
use serde_json::Value;

use super::fixtures::{real_traces, report};
use super::simulated::{FAULTS, Fault, Shape, Simulated, write_window};

const SHAPES: [Shape; 3] = [Shape::Data, Shape::Tensor, Shape::Pipeline];

/// The slow ranks of each job whose fault, if it has one, costs 5%, and the report on it.
fn judged(jobs: impl Iterator<Item = Simulated>) -> Vec<(Simulated, Vec<usize>, Value)> {
    let outcomes = jobs.map(|job| (job.run(), job));
    let mut outcomes =
        outcomes.filter(|(outcome, job)| job.fault == Fault::None || outcome.cost >= 0.05).peekable();
    let mut all = Vec::new();
    while outcomes.peek().is_some() {
        let (dir, some) = (scratch_dir(), Vec::from_iter(outcomes.by_ref().take(10)));
        (1..).zip(&some).for_each(|(window, (outcome, _))| write_window(dir.path(), window, &outcome.traces));
        let mut last = report(dir.path()).args("--json --window all").exits(0).json();
        let Value::Array(earlier) = last["earlier"].take() else { panic!() };
        assert_eq!(earlier.len() + 1, some.len());
        all.extend(
            some.into_iter()
                .zip(earlier.into_iter().chain([last]))
                .map(|((outcome, job), window)| (job, outcome.slow, window)),
        );
    }
    all
}

fn suspects(window: &Value) -> Vec<usize> {
    let mut suspects: Vec<usize> = serde_json::from_value(window["skew"]["suspects"].clone()).unwrap();
    suspects.sort_unstable();
    suspects
}

fn each_kind(seeds: std::ops::Range<u64>) -> impl Iterator<Item = Simulated> {
    seeds.map(|seed| Simulated::new(SHAPES[seed as usize % 3], FAULTS[seed as usize % 7], seed))
}

#[track_caller]
fn is_accurate(jobs: impl Iterator<Item = Simulated>) {
    let all = judged(jobs);
    let (mut right, mut innocent, mut found, mut right_causes) = (0, 0, 0, 0);
    for (job, slow, window) in &all {
        let (suspects, is_in_kernels) = (suspects(window), !matches!(job.fault, Fault::Host | Fault::Stall));
        right += usize::from(suspects == *slow);
        innocent += usize::from(suspects.iter().any(|rank| !slow.contains(rank)));
        if suspects.first().is_some_and(|first| slow.contains(first)) {
            found += 1;
            right_causes += usize::from(window["skew"]["is_explained_by_kernels"] == is_in_kernels);
        }
        if suspects != *slow {
            println!("{job:?}: {slow:?} of {} are slow, not {suspects:?}", window["skew"]["compared"]);
        }
    }
    println!(
        "of {}: {right} right, {innocent} with an innocent rank; {right_causes} of {found} causes",
        all.len()
    );
    assert!(
        100 * right >= 90 * all.len() && 100 * innocent <= 2 * all.len() && 10 * right_causes >= 9 * found
    );
}

#[test]
fn the_slow_ranks_of_simulated_jobs_are_found_with_their_cause() {
    let count = std::env::var("ROCATTACH_TEST_JOBS").map_or(63, |count| count.parse().unwrap());
    is_accurate(each_kind(0..count));
}

#[test]
fn they_are_found_too_if_the_collective_has_an_unknown_name() {
    let count = std::env::var("ROCATTACH_TEST_JOBS").map_or(21, |count| count.parse().unwrap());
    let jobs = each_kind(100_000..100_000 + count).filter(|job| job.shape != Shape::Pipeline);
    is_accurate(jobs.map(|job| Simulated { collective: "exchange", ..job }));
}

#[test]
fn a_window_of_a_step_or_two_blames_nobody_and_says_how_long_to_capture() {
    let jobs = (0..12).map(|seed| Simulated {
        steps: 2 + seed as usize % 2,
        ..Simulated::new(Shape::Pipeline, Fault::None, seed)
    });
    let all = judged(jobs);
    for (job, _, window) in all {
        assert!(suspects(&window).is_empty(), "{job:?}: {}", window["skew"]);
    }
    let (dir, job) = (scratch_dir(), Simulated { steps: 2, ..Simulated::new(Shape::Data, Fault::None, 1) });
    write_window(dir.path(), 1, &job.run().traces);
    let text = report(dir.path()).exits(0).stdout;
    assert!(text.contains("The window is too short") && text.contains("`--duration "), "{text}");
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn every_public_job_gets_its_true_answer() {
    let mut check = Command::new("python3");
    check
        .arg(real_traces().with_file_name("jobs/check.py"))
        .env("ROCATTACH_BIN", env!("CARGO_BIN_EXE_rocattach"));
    let output = check.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
