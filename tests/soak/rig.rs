//! A job, the command, and what is asked of both after every round.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use elf_fixtures::{Job, JobBuilder, files_under, scratch_dir};
use tempfile::TempDir;

/// Random numbers that a seed repeats.
pub struct Chance(pub u64);

impl Chance {
    /// A number from 0 to 1.
    fn share(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.share() * count as f64) as usize
    }

    /// Sleeps for a random part of `longest`.
    pub fn sleep(&mut self, longest: Duration) {
        std::thread::sleep(longest.mul_f64(self.share()));
    }
}

pub struct Rig {
    binary: PathBuf,
    pub job: Job,
    /// The job's `TMPDIR`.
    temporary: TempDir,
}

impl Rig {
    pub fn new(binary: &Path, job: JobBuilder) -> Self {
        let temporary = scratch_dir();
        Self { binary: binary.into(), job: job.env("TMPDIR", temporary.path()).spawn(), temporary }
    }

    /// The command on the job, working in `directory`. Its calls ruin every register that they may.
    pub fn rocattach(&self, directory: &Path, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(arguments.split(' '))
            .args(["--pid", &self.job.pid().to_string()])
            .current_dir(directory);
        command.env("ROCP_STANDIN_ATTACH", "clobber").env("ROCP_STANDIN_DETACH", "clobber");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Panics unless the job is exact, has seen strictly alternating calls, and holds no files of ours.
    /// Gives the number of captures.
    pub fn examine(&self) -> usize {
        assert_eq!(self.job.verify(), "exact");
        assert!(self.job.errno_kept());
        let calls = self.job.calls();
        assert!(calls == ["attach", "detach"].repeat(calls.len() / 2), "a call was doubled or lost");
        assert_eq!(files_under(&self.temporary), [] as [PathBuf; 0]);
        calls.len() / 2
    }
}

/// Runs a command that must succeed.
pub fn succeed(command: &mut Command) {
    let output = command.stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Whether a file says that its capture is not complete.
pub fn is_claim(file: &Path) -> bool {
    file.file_name().unwrap().to_string_lossy().starts_with(".rocattach-incomplete-")
}

/// The files of each directory in `out` that has any and does not say that it is incomplete.
pub fn finished_captures(out: &Path) -> Vec<Vec<PathBuf>> {
    let captures = std::fs::read_dir(out).unwrap().map(|entry| files_under(entry.unwrap().path()));
    captures.filter(|files| !files.is_empty() && !files.iter().any(|file| is_claim(file))).collect()
}
