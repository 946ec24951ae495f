//! Has files parsed by children of this program, several at a time and each within a deadline.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use attach_lib::internal::in_parallel_on;
use clap::ValueEnum;

use super::find::Source;
use super::read::{Fault, Task};
use super::wire::{self, Answer};
use crate::timed::Timed;

const MOST_CHILDREN: usize = 16;

/// How much time there is.
#[derive(Clone, Copy, Debug)]
pub enum TimeLimit {
    /// As much as the file's size warrants.
    Thorough,
    /// A capture waits for the result, until this moment.
    Until(Instant),
}

/// Does `task` on each file.
pub fn parse_all(sources: &[&Source], task: Task, limit: TimeLimit) -> Vec<Answer> {
    let mut largest_first: Vec<_> = sources.iter().enumerate().collect();
    largest_first.sort_by_key(|(_, source)| std::cmp::Reverse(source.bytes));
    let parse = |source: &Source| ask_child(source.open()?, task, limit);
    let mut answers = on_all_cores(&largest_first, |(index, source)| (*index, parse(source)));
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// The result of `work` on each item, in their order, with a thread for each core.
pub fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    // Counting the cores reads several files.
    let cores = if items.len() > 1 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    in_parallel_on(cores.min(MOST_CHILDREN), items.iter().collect(), work)
}

/// Has a child do `task` on an open file.
pub fn ask_child(file: File, task: Task, limit: TimeLimit) -> Answer {
    let cpu_limit = wire::cpu_limit(file.metadata()?.len());
    let deadline = match limit {
        // The rest is for slow disks and busy machines.
        TimeLimit::Thorough => Instant::now() + 6 * cpu_limit,
        TimeLimit::Until(deadline) => deadline,
    };
    let too_slow = || Fault::unreadable("its reader was stopped, since it took too long");
    if Instant::now() >= deadline {
        return Err(too_slow());
    }
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("rocattach")
        .args(["report", "--child"])
        .args(task.to_possible_value().map(|task| task.get_name().to_owned()));
    command.env_clear().stdin(file).stdout(Stdio::piped()).stderr(Stdio::null());
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|value| ("LD_LIBRARY_PATH", value)));
    if task.writes() {
        // Ctrl-C must not end it in the middle.
        command.process_group(0);
    }
    let mut child = command
        .spawn()
        .map_err(|error| Fault::unreadable(format!("its reader cannot be started: {error}")))?;
    let answer = match child.stdout.take() {
        Some(pipe) => wire::receive(task, &mut BufReader::with_capacity(1 << 16, Timed { pipe, deadline })),
        None => Err(io::ErrorKind::BrokenPipe.into()),
    };
    let _ = child.kill();
    let status = child.wait();
    match answer {
        Ok(answer) => answer,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(too_slow()),
        Err(_) => Err(Fault::unreadable(format!(
            "its reader, which may use 2 GB of memory and {} s of CPU time, ended with {}",
            cpu_limit.as_secs(),
            status?
        ))),
    }
}
