//! The ranks of a job that hangs.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::cc::c_file;
use crate::{Cc, Process, wait_until};

/// Processes that are killed when this is dropped.
#[derive(Default)]
pub struct HungJob(Vec<Child>);

impl HungJob {
    /// Builds a stripped HIP with these flags. Its `hipStreamSynchronize` spins for ever, and its `hipDeviceSynchronize` sleeps.
    pub fn hip(directory: &Path, flags: &[&str]) -> PathBuf {
        Cc::library("libamdhip64.so.7", c_file!("hung/hip.c"))
            .flags(["-O2", "-s"])
            .flags(flags)
            .build_into(directory)
    }

    /// A rank in C, with so many idle threads. It calls the function of `hip` that `how` names, or else is in
    /// `read`, `write`, `epoll`, a signal's `handler` or `vfork`, or is `busy`.
    pub fn in_c(hip: &Path, flags: &[&str], how: &str, threads: usize) -> Command {
        let mut command = Command::new(Cc::program("hung", c_file!("hung/job.c")).flags(flags).build());
        command.arg(hip).args([how, &threads.to_string()]);
        command
    }

    /// Starts the next rank, and waits until it has printed a line and then sleeps, or has run for a while.
    pub fn add(&mut self, mut command: Command) -> Process {
        command.env("RANK", self.0.len().to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (process, stdout) = (Process::new(child.id() as i32), child.stdout.take().unwrap());
        self.0.push(child);
        assert!(BufReader::new(stdout).lines().next().is_some(), "{command:?} has ended");
        let ticks = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
            stat.rsplit(") ")
                .next()
                .unwrap()
                .split(' ')
                .skip(11)
                .take(2)
                .map(|it| it.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        let before = ticks();
        let others_sleep = || process.threads().iter().skip(1).all(|thread| thread.state() == Some('S'));
        wait_until("the rank to hang", || {
            (process.state() != Some('R') || ticks() > before + 1) && others_sleep()
        });
        process
    }

    /// The pids, with commas between them.
    pub fn pids(&self) -> String {
        Vec::from_iter(self.0.iter().map(|child| child.id().to_string())).join(",")
    }
}

impl Drop for HungJob {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
