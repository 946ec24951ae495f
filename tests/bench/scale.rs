//! Time and memory at a usual size and at ten times that.

use std::process::Command;

use elf_fixtures::{Job, scratch_dir};

use crate::measure::{Bench, Measurement, compare, medians, peak_memory, time};

pub const ALL: [Measurement; 4] = [
    ("ten times the mappings", |bench| {
        grow(bench, 6000, |count| bench.rocm.job().idle().mappings(count).spawn(), |_, _| {})
    }),
    ("ten times the processes", |bench| {
        grow(bench, 16, |count| bench.rocm.job().idle().launcher(count).spawn(), |_, _| {})
    }),
    ("ten times the variables", variables),
    ("ten times the result bytes", result_bytes),
];

/// Compares captures of jobs of the `usual` size and of ten times that.
fn grow(bench: &Bench, usual: usize, spawn: impl Fn(usize) -> Job, adjust: impl Fn(&mut Command, usize)) {
    let [small, large] = [usual, 10 * usual].map(|size| (spawn(size), size));
    let capture = |(job, size): &(Job, usize)| {
        let mut command = bench.rocattach(job, "--duration 0s");
        adjust(&mut command, *size);
        command
    };
    let [at_large, at_small] = medians(5, [&mut || time(capture(&large)), &mut || time(capture(&small))]);
    compare((&format!("{}:", large.1), at_large), (&format!("{usual}:"), at_small));
    let [at_large, at_small] = [&large, &small].map(|job| peak_memory(&capture(job)));
    println!("  peak memory {at_large:.1} MB against {at_small:.1} MB; ratio {:.2}", at_large / at_small);
}

fn variables(bench: &Bench) {
    let spawn = |count| {
        (0..count)
            .fold(bench.rocm.job().idle(), |job, n| {
                job.env(format!("SERVICE_{n}_PORT"), "tcp://localhost:8000")
            })
            .spawn()
    };
    grow(bench, 1000, spawn, |_, _| {});
}

fn result_bytes(bench: &Bench) {
    // The tool would take the percent signs for a placeholder, so the files are staged and moved.
    let out = scratch_dir();
    let out = out.path().join("%staged%");
    grow(
        bench,
        50_000_000,
        |_| bench.rocm.job().idle().spawn(),
        |command, bytes| {
            let _ = std::fs::remove_dir_all(&out);
            std::fs::create_dir(&out).unwrap();
            command.arg("-d").arg(&out).env("ROCP_STANDIN_DETACH", format!("bytes:{bytes}"));
        },
    );
}
