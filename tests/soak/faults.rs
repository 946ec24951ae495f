//! Workers that die or are stopped, and disks that fill, at any moment of a window.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use elf_fixtures::{CAPTURE_RECORD, Install, Job, files_under, scratch_dir};
use nix::fcntl::posix_fallocate;
use nix::sys::signal::Signal;

use crate::rig::Chance;

const WORKERS: usize = 3;
const WINDOW: Duration = Duration::from_millis(20);
const SMALL_DISK: &str = r#"mount -t tmpfs -o size=260m none "$TMPDIR" && exec "$@""#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Exit,
    Stop,
    FullDisk,
}

impl Fault {
    fn strike(self, job: &Job, temporary: &Path, chance: &mut Chance) {
        let rank = chance.below(WORKERS);
        let worker = job.workers()[rank];
        match self {
            Self::Kill => worker.signal(Signal::SIGKILL),
            Self::Exit => _ = job.try_ask(&format!("rank {rank} exit"), Duration::from_secs(5)),
            Self::Stop => {
                worker.signal(Signal::SIGSTOP);
                chance.sleep(2 * WINDOW);
                worker.signal(Signal::SIGCONT);
            }
            Self::FullDisk => {
                let filler = format!("/proc/{}/root{}/filler", job.pid(), temporary.display());
                let (file, mut length) = (fs::File::create(filler).unwrap(), 0);
                while posix_fallocate(&file, length, 1 << 16).is_ok() {
                    length += 1 << 16;
                }
            }
        }
    }
}

/// How many captures say that they are whole. Each must have its rows, to the end of a line.
fn count_whole(out: &Path) -> usize {
    let is_whole = |capture: &fs::DirEntry| {
        let record = fs::read_to_string(capture.path().join(CAPTURE_RECORD));
        if !record.is_ok_and(|record| record.contains(r#""outcome": "whole""#)) {
            return false;
        }
        let trace = fs::read_to_string(&files_under(capture.path())[0]).unwrap();
        assert!(trace.contains("capture_begin") && trace.ends_with('\n'), "a cut trace counts as whole");
        true
    };
    fs::read_dir(out).unwrap().map(Result::unwrap).filter(is_whole).count()
}

pub fn strike(binary: &Path, rocm: &Install, rounds: u64, chance: &mut Chance) {
    let mut found = BTreeMap::<_, u32>::new();
    for _ in 0..rounds {
        let (temporary, out) = (scratch_dir(), scratch_dir());
        let job = rocm.job().launcher(WORKERS).env("TMPDIR", temporary.path()).env("STANDIN_EXIT_WAITS", "1");
        let job =
            job.wrapper(["unshare", "--map-root-user", "--mount", "sh", "-c", SMALL_DISK, "sh"]).spawn();
        let mut command = Command::new(binary);
        command.args(["--pid", &job.pid().to_string(), "--duration", &format!("{}ms", WINDOW.as_millis())]);
        command.current_dir(&out).env("ROCPROF_TMPDIR", temporary.path());
        let running =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        job.wait_for_events("attached", WORKERS);
        chance.sleep(2 * WINDOW);
        let fault = [Fault::Kill, Fault::Exit, Fault::Stop, Fault::FullDisk][chance.below(4)];
        fault.strike(&job, temporary.path(), chance);

        let ran = running.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        let is_whole = count_whole(out.path()) == WORKERS && !said.contains("ended early");
        assert_eq!(ran.status.success(), is_whole, "{fault:?}: {}\n{said}", ran.status);
        assert!(is_whole || fault != Fault::Stop, "a short stop has cost a trace:\n{said}");
        assert!(
            !matches!(fault, Fault::FullDisk) || job.workers().iter().all(|it| it.is_alive()),
            "a job has died"
        );
        *found.entry((fault, ran.status.code().unwrap())).or_default() += 1;
    }
    println!("{rounds} faults at random moments: the exit code 0 exactly if all {WORKERS} traces are whole");
    for ((fault, code), count) in found {
        println!("    {count} times {fault:?}, with exit code {code}");
    }
}
