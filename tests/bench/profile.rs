//! Where the time of a whole command, and of one cycle, goes.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use elf_fixtures::scratch_dir;

use crate::measure::{Bench, Measurement, cpu_time, medians, time};

pub const ALL: [Measurement; 2] =
    [("profile of the whole command", whole_command), ("profile of a cycle", one_cycle)];

/// Runs commands that each go one step further than the last.
fn whole_command(bench: &Bench) {
    let job = bench.rocm.job().idle().spawn();
    let run = |arguments| time(bench.rocattach(&job, arguments));
    let start_up = &mut || {
        let mut command = bench.rocattach(&job, "-e ROCATTACH_REFUSED=1");
        let start = Instant::now();
        assert_eq!(command.stderr(std::process::Stdio::null()).status().unwrap().code(), Some(2));
        start.elapsed()
    };
    let times = medians(
        101,
        [&mut || time(Command::new("/bin/true")), start_up, &mut || run("--dry-run"), &mut || {
            run("--duration 0s")
        }],
    );
    let steps = [
        "starting any program",
        "loading rocattach and reading its arguments",
        "finding and checking the job",
        "two calls and the delivery",
    ];
    for (n, step) in steps.iter().enumerate() {
        println!(
            "  {step}: {:.2?}",
            times[n].saturating_sub(n.checked_sub(1).map_or(Duration::ZERO, |before| times[before]))
        );
    }
}

/// Measures the parts of a cycle that can be had alone.
fn one_cycle(bench: &Bench) {
    const CYCLES: u32 = 2000;
    let job = bench.job_with_empty_functions();
    let in_the_job = &mut || {
        let before = cpu_time(&job);
        time(bench.rocattach(&job, &format!("--duration 0s --cycles {CYCLES}")));
        (cpu_time(&job) - before) / CYCLES
    };
    let each = |work: &dyn Fn(u32)| {
        let start = Instant::now();
        (0..CYCLES).for_each(work);
        start.elapsed() / CYCLES
    };
    let out = scratch_dir();
    let directory = |n: u32| {
        let path = out.path().join(n.to_string());
        fs::create_dir(&path).and_then(|()| fs::write(path.join("claim"), "")).unwrap();
        fs::remove_file(path.join("claim")).and_then(|()| fs::remove_dir(&path)).unwrap();
    };
    let threads = |_| (0..2).for_each(|_| std::thread::spawn(|| {}).join().unwrap());
    let [in_the_job, directory, threads] =
        medians(5, [in_the_job, &mut || each(&directory), &mut || each(&threads)]);
    println!("  the job's own CPU time, in AMD's library, setenv and the kernel: {in_the_job:.2?}");
    println!("  making and removing a capture's directory: {directory:.2?}");
    println!("  two tracer threads: {threads:.2?}");
}
