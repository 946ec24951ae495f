//! `rocattach stacks` beside gdb and `eu-stack`, and what it costs a job.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use elf_fixtures::{HungJob, Victim, scratch_dir};

use crate::measure::{Bench, Measurement, compare, medians, peak_memory, time};
use crate::release;

pub const ALL: [Measurement; 2] =
    [("stacks of hung ranks", speed), ("stacks: the pause of a thread, and our memory", costs)];

fn ranks(hip: &Path, count: usize, threads: usize) -> HungJob {
    let mut job = HungJob::default();
    (0..count).for_each(|_| _ = job.add(HungJob::in_c(hip, &["-O2"], "hipDeviceSynchronize", threads)));
    job
}

fn stacks(binary: &Path, pids: &str, samples: u32) -> Command {
    let mut command = Command::new(binary);
    command.args(["stacks", "--pid", pids, "--samples", &samples.to_string()]).current_dir("/");
    command
}

fn speed(_: &Bench) {
    let (binary, directory) = (release::binary(), scratch_dir());
    let hip = HungJob::hip(directory.path(), &[]);
    let (eight, many) = (ranks(&hip, 8, 20), ranks(&hip, 160, 20));
    let on_each = |program: &str, arguments: &[&str]| -> Duration {
        let on_one = |pid| {
            let mut command = Command::new(program);
            command.args(arguments).args(["-p", pid]).env("DEBUGINFOD_URLS", "");
            time(command)
        };
        eight.pids().split(',').map(on_one).sum()
    };
    let [ours, gdb, eu_stack, ours_on_many] = medians(
        5,
        [
            &mut || time(stacks(&binary, &eight.pids(), 1)),
            &mut || on_each("gdb", &["-nx", "-batch", "-ex", "thread apply all bt"]),
            &mut || on_each("eu-stack", &[]),
            &mut || time(stacks(&binary, &many.pids(), 1)),
        ],
    );
    compare(("gdb on each of 8 ranks of 21 threads", gdb), ("one sample of all", ours));
    compare(("eu-stack on each", eu_stack), ("one sample of all", ours));
    compare(("160 ranks", ours_on_many), ("8", ours));
}

fn costs(bench: &Bench) {
    let (binary, directory) = (release::binary(), scratch_dir());
    let job = ranks(&HungJob::hip(directory.path(), &["-DPADDING=400000000"]), 1, 200);
    println!(
        "  200 threads and a library of 400 MB: {:.1} MB",
        peak_memory(&stacks(&binary, &job.pids(), 3))
    );
    // The time from a thread's stop to its release, as the kernel's counts of its own time show it.
    let job = bench.rocm.job().idle().victim(Victim::ExactSpinning).spawn();
    let path = format!("/proc/{}/schedstat", job.thread_named("app-spinning").unwrap().pid());
    let runnable = || {
        std::fs::read_to_string(&path)
            .unwrap()
            .split(' ')
            .take(2)
            .map(|it| it.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let (start, before) = (std::time::Instant::now(), runnable());
    time(stacks(&binary, &job.pid().to_string(), 300));
    let stopped = start.elapsed().saturating_sub(Duration::from_nanos(runnable() - before));
    println!("  a thread that spins is stopped for {:.0?} in each of 300 samples, on average", stopped / 300);
}
