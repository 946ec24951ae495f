//! Starts a stand-in GPU job, runs the real command against it, and shows what came out.
//!
//! `cargo run --release --example demo` needs no GPU, no ROCm and no root.

#[path = "../../tests/support/release.rs"]
mod release;

use std::process::{Command, ExitCode};

use elf_fixtures::{Install, files_under, scratch_dir};

fn main() -> ExitCode {
    let binary = release::binary();
    let job = Install::new().job().spawn();
    println!("A stand-in job is running with ROCP_TOOL_ATTACH=1, as pid {}.", job.pid());

    let here = scratch_dir();
    let arguments = ["--pid", &job.pid().to_string(), "--duration", "1s", "-d", "out"];
    println!("\n$ rocattach {}", arguments.join(" "));
    let status = Command::new(binary).args(arguments).current_dir(&here).status().expect("rocattach runs");
    let traces = files_under(here.path().join("out"));
    if !status.success() || traces.is_empty() {
        eprintln!("The demo failed: rocattach ended with {status} and {} files.", traces.len());
        return ExitCode::FAILURE;
    }

    for trace in traces {
        let text = std::fs::read_to_string(&trace).expect("the trace can be read");
        println!("\nThe trace has {} lines, and begins:", text.lines().count());
        text.lines().take(6).for_each(|line| println!("  {line}"));
    }
    job.assert_healthy();
    println!("\nThe job is still running, and answers. The demo now ends it and removes the trace.");
    ExitCode::SUCCESS
}
