//! Many cycles and many kills through AMD's real library, with the job checked for damage throughout.
//!
//! `cargo run --release --example soak [CYCLES [KILLS [SEED]]]`. It needs `ROCATTACH_TEST_AMD_ROOT`
//! as `.ci/fetch-amd-register` describes it, and panics at the first harm to a job.

#[path = "../support/release.rs"]
mod release;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use elf_fixtures::{Install, Job, Victim, files_under, scratch_dir, wait_until};

/// A job whose borrowed thread notices any change to its state, and that thread's name.
const VICTIMS: [(Victim, &str); 2] =
    [(Victim::ExactAsHelper, "rocp-bg-attach"), (Victim::Exact, "app-thread")];

fn rocattach(binary: &Path, job: &Job, out: &Path, arguments: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(arguments.split(' ')).args(["--pid", &job.pid().to_string()]).current_dir(out);
    command.env("ROCP_STANDIN_ATTACH", "clobber").env("ROCP_STANDIN_DETACH", "clobber");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Panics unless the job is exact and has seen strictly alternating calls. Gives their number.
fn examine(job: &Job) -> usize {
    assert_eq!(job.verify(), "exact");
    assert!(job.errno_kept());
    let calls = job.calls();
    assert!(calls == ["attach", "detach"].repeat(calls.len() / 2), "a call was doubled or lost");
    calls.len() / 2
}

fn main() {
    let argument = |index, default: u64| {
        std::env::args().nth(index).map_or(default, |text| text.parse().expect("a number"))
    };
    let (cycles, kills, mut seed) = (argument(1, 10_000), argument(2, 1000), argument(3, 1));
    let binary = release::binary();
    let rocm = Install::builder().amd_register().rocm_7_2().build();

    let (job, out) = (rocm.job().victim(Victim::ExactAsHelper).spawn(), scratch_dir());
    let run = |count| {
        assert!(
            rocattach(&binary, &job, out.path(), &format!("--duration 0s --cycles {count}"))
                .status()
                .unwrap()
                .success()
        )
    };
    run(1);
    let footprint = job.footprint();
    run(cycles - 1);
    assert_eq!(
        (job.footprint(), examine(&job) as u64, files_under(&out).len() as u64),
        (footprint, cycles, cycles)
    );
    job.assert_healthy();
    println!("{cycles} cycles: {cycles} traces, the job exact, and {footprint:?} as after the first");

    let mut found = BTreeMap::<_, u32>::new();
    for (victim, thread) in VICTIMS {
        let (job, out) = (rocm.job().victim(victim).spawn(), scratch_dir());
        let thread = job.thread_named(thread).unwrap();
        for _ in 0..kills / VICTIMS.len() as u64 {
            let before = job.count("attach");
            let mut running =
                rocattach(&binary, &job, out.path(), "--duration 0s --cycles 1000000").spawn().unwrap();
            job.wait_for_events("attach", before + 1);
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            std::thread::sleep(Duration::from_micros(seed >> 53));
            running.kill().unwrap();
            running.wait().unwrap();

            wait_until("the thread to come home", || thread.state() == Some('S'));
            let open = job.count("attach") > job.count("detach");
            let code = rocattach(&binary, &job, out.path(), "stop").status().unwrap().code();
            let outcome = match (open, code) {
                (true, Some(0)) => "left a session open, which stop ended",
                (false, Some(0)) => "left results, which stop delivered",
                (false, Some(3)) => "left nothing to do",
                _ => panic!("stop ended with {code:?}"),
            };
            *found.entry(outcome).or_default() += 1;
            examine(&job);
        }
        assert_eq!(files_under(&out).iter().filter(|file| file.extension().is_some()).count(), examine(&job));
        job.assert_healthy();
    }
    println!(
        "{} kills at random moments: no job lost or damaged, no call doubled, no trace lost",
        found.values().sum::<u32>()
    );
    found.iter().for_each(|(outcome, count)| println!("  {count} {outcome}"));
}
