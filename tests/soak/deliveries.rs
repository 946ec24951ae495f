//! rocattach killed while it copies a capture out of the job's staging directory.

use std::fs;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use elf_fixtures::{files_under, scratch_dir, wait_until};
use tempfile::TempDir;

use crate::rig::{Chance, Rig, finished_captures, is_claim, succeed};

/// How many files a detach writes besides the trace.
const PARTS: usize = 40;

/// Starts a capture and its `stop`, and returns once that has begun to deliver.
fn begin_delivery(rig: &Rig) -> (TempDir, Child) {
    // The tool would take the percent signs for a placeholder, so the job stages.
    let out = TempDir::with_prefix("%out%").unwrap();
    succeed(rig.rocattach(out.path(), "start -o run").env("ROCP_STANDIN_DETACH", format!("files:{PARTS}")));
    let claim = files_under(&out).remove(0);
    let stop = rig.rocattach(out.path(), "stop").spawn().unwrap();
    let has_begun = || fs::read_dir(claim.parent().unwrap()).unwrap().count() > 1;
    // Finer than `wait_until`, whose pauses grow.
    wait_until("the delivery", || {
        (0..1000).any(|_| {
            std::thread::sleep(Duration::from_micros(100));
            has_begun()
        })
    });
    (out, stop)
}

/// How many captures in these directories look complete. Each must be so.
fn count_finished(outputs: [&Path; 2]) -> usize {
    let finished = outputs.map(finished_captures).concat();
    for files in &finished {
        let parts = files.iter().filter(|file| file.extension().unwrap() == "part");
        let mut numbers: Vec<usize> =
            parts.map(|file| fs::read_to_string(file).unwrap().trim().parse().unwrap()).collect();
        numbers.sort();
        assert!(
            files.len() == PARTS + 1 && numbers.into_iter().eq(0..PARTS),
            "a part looks whole: {files:?}"
        );
    }
    finished.len()
}

pub fn kill(rig: &Rig, kills: u64, chance: &mut Chance) {
    let time = |_| {
        let ((_out, mut stop), start) = (begin_delivery(rig), Instant::now());
        assert!(stop.wait().unwrap().success());
        start.elapsed()
    };
    let mut length = (0..3).map(time).min().unwrap();

    let (mut copying, mut later) = (0, 0);
    while copying + later < kills {
        let ((out, mut stop), other) = (begin_delivery(rig), scratch_dir());
        let outputs = [out.path(), other.path()];
        chance.sleep(length);
        stop.kill().unwrap();
        stop.wait().unwrap();

        // As the machine's load changes, about one kill in six is to come too late.
        let is_finished = count_finished(outputs) > 0;
        length = length.mul_f64(if is_finished { 0.9 } else { 1.02 });
        if !is_finished {
            let is_copying =
                files_under(&out).iter().any(|file| file.to_string_lossy().contains(".rocattach-part-"));
            *(if is_copying { &mut copying } else { &mut later }) += 1;
            succeed(
                &mut rig
                    .rocattach(other.path(), if (copying + later) % 2 == 0 { "stop" } else { "stop -d ." }),
            );
        }
        let files = outputs.map(files_under).concat();
        assert_eq!((count_finished(outputs), files.len()), (1, PARTS + 1), "lost or doubled: {files:?}");
        assert!(!files.iter().any(|file| is_claim(file)));
        rig.examine();
    }
    rig.job.assert_healthy();
    println!("  {kills} kills in staged deliveries of {} files: none lost or doubled", PARTS + 1);
    println!("    {copying} with a part copied, {later} before or after that");
}
