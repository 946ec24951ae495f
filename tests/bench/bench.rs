//! Measures rocattach beside a baseline for each figure, in one run, behind AMD's real library.
//!
//! `cargo run --release --example bench [WORD]` runs the measurements whose name holds WORD. It
//! needs gdb, eu-stack, and `ROCATTACH_TEST_AMD_ROOT` as `.ci/fetch-amd-register` describes it.

mod counters;
mod delivery;
mod measure;
mod profile;
#[path = "../support/release.rs"]
mod release;
mod report;
mod scale;
mod speed;
mod stacks;

use measure::Bench;

fn main() {
    let word = std::env::args().nth(1).unwrap_or_default();
    if word == measure::PEAK_MEMORY {
        return measure::report_peak_memory();
    }
    let bench = Bench::new(release::binary());
    for (name, measure) in speed::ALL
        .into_iter()
        .chain(profile::ALL)
        .chain(scale::ALL)
        .chain(counters::ALL)
        .chain(delivery::ALL)
        .chain(report::ALL)
        .chain(stacks::ALL)
        .filter(|(name, _)| name.contains(&word))
    {
        println!("{name}");
        measure(&bench);
    }
}
