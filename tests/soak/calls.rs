//! Captures in a row, and rocattach killed at any moment of them.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use elf_fixtures::{scratch_dir, wait_for};

use crate::rig::{Chance, Rig, finished_captures, succeed};

/// Longer than a cycle.
const LATEST_KILL: Duration = Duration::from_millis(4);

pub fn cycle(rig: &Rig, cycles: u64) {
    let out = scratch_dir();
    let run = |count| succeed(&mut rig.rocattach(out.path(), &format!("--duration 0s --cycles {count}")));
    run(1);
    let footprint = rig.job.footprint();
    run(cycles - 1);
    let traces = finished_captures(out.path()).concat().len();
    assert_eq!((rig.job.footprint(), rig.examine() as u64, traces as u64), (footprint, cycles, cycles));
    rig.job.assert_healthy();
    println!("  {cycles} cycles: {cycles} traces, the job exact, and {footprint:?} as after the first");
}

pub fn kill(rig: &Rig, kills: u64, chance: &mut Chance) {
    let (job, mut found) = (&rig.job, BTreeMap::<_, u32>::new());
    for _ in 0..kills {
        let (out, before) = (scratch_dir(), job.count("attach"));
        let mut running = rig.rocattach(out.path(), "--duration 0s --cycles 1000000").spawn().unwrap();
        job.wait_for_events("attach", before + 1);
        chance.sleep(LATEST_KILL);
        running.kill().unwrap();
        running.wait().unwrap();

        let outcome = wait_for("the call to return", || {
            let stopped = rig.rocattach(out.path(), "stop --json").stdout(Stdio::piped()).output().unwrap();
            let json: serde_json::Value = serde_json::from_slice(&stopped.stdout).unwrap();
            match (stopped.status.code(), json["processes"][0]["error"]["cause"].as_str()) {
                (Some(0), _) => Some("left a session or results, which stop ended or delivered"),
                (Some(3), Some("no_session")) => Some("left nothing to do"),
                (Some(3), Some("in_flight" | "busy")) => None,
                _ => panic!("stop ended with {json}"),
            }
        });
        *found.entry(outcome).or_default() += 1;
        assert_eq!(finished_captures(out.path()).concat().len(), rig.examine() - before);
    }
    job.assert_healthy();
    println!("  {kills} kills at random moments: the job exact, no call doubled, no trace lost");
    for (outcome, count) in found {
        println!("    {count} {outcome}");
    }
}
