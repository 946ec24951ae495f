//! Starts a stand-in GPU job of four workers, one of them slow, and has the real command find that one.
//!
//! `cargo run --example demo` needs no GPU, no ROCm and no root.

#[path = "../../tests/support/release.rs"]
mod release;

use std::process::{Command, ExitCode};

use elf_fixtures::{Install, scratch_dir};

const SLOW_RANK: usize = 2;

fn main() -> ExitCode {
    let (binary, here) = (release::binary(), scratch_dir());
    let rocattach = |arguments: &str| {
        let mut command = Command::new(&binary);
        command.args(arguments.split(' ')).current_dir(&here);
        command
    };
    let shown = |arguments: &str| {
        println!("\n$ rocattach {arguments}");
        rocattach(arguments).status().expect("rocattach runs").success()
    };
    let rocm = Install::new();
    let job = rocm.job().launcher(4).wipes_environ().env("STANDIN_SLOW_RANK", SLOW_RANK.to_string()).spawn();
    println!("A stand-in job is running as pid {}: four workers, of which one is slow.", job.pid());

    if !shown(&format!("--pid {} --duration 2s --kernel-trace -f csv -d out", job.pid()))
        || !shown("report out")
    {
        eprintln!("The demo failed: rocattach did not exit with 0.");
        return ExitCode::FAILURE;
    }
    let json = rocattach("report out --json").output().expect("rocattach runs").stdout;
    let report: serde_json::Value = serde_json::from_slice(&json).expect("the report is JSON");
    let slow = job.workers()[SLOW_RANK].pid();
    let named = report["skew"]["slowest"].as_u64().map(|index| &report["processes"][index as usize]["pid"]);
    if named != Some(&slow.into()) {
        eprintln!("The demo failed: pid {slow} is slow, and the report does not name it.");
        return ExitCode::FAILURE;
    }
    job.assert_healthy();
    println!(
        "\nRank {SLOW_RANK}, pid {slow}, is the one that was made slow. The job still runs, and answers."
    );
    println!("The demo now ends it and removes the traces.");
    ExitCode::SUCCESS
}
