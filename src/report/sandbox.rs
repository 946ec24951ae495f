//! Has files parsed by children of this program, several at a time and each within a deadline.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use attach_lib::internal::in_parallel_on;

use super::find::Source;
use super::read::{Ask, Fault, ProcessTrace};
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

/// Asks something of each file.
pub fn parse_all(sources: &[&Source], ask: impl Fn(&Source) -> Ask + Sync, limit: TimeLimit) -> Vec<Answer> {
    let mut largest_first: Vec<_> = sources.iter().enumerate().collect();
    largest_first.sort_by_key(|(_, source)| std::cmp::Reverse(source.bytes));
    let names = Mutex::new(HashSet::new());
    let parse = |source: &Source| {
        let mut parts = ask_child(source.open()?, &ask(source), limit)?;
        if let Ok(mut names) = names.lock() {
            parts.iter_mut().for_each(|part| share_names(part, &mut names));
        }
        Ok(parts)
    };
    let mut answers = on_all_cores(&largest_first, |(index, source)| (*index, parse(source)));
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// Keeps one copy of each name. The ranks of a job run the same kernels, whose names are long.
fn share_names(part: &mut ProcessTrace, names: &mut HashSet<Arc<str>>) {
    let rows = part.tables.iter_mut().flat_map(|table| &mut table.rows).map(|row| &mut row.name);
    let beside_gaps =
        part.gaps.iter_mut().flat_map(|(_, gaps)| gaps).flat_map(|gap| &mut gap.between).flatten();
    for name in rows.chain(beside_gaps).chain(part.counters.iter_mut().map(|counter| &mut counter.kernel)) {
        match names.get(name) {
            Some(known) => *name = known.clone(),
            None => drop(names.insert(name.clone())),
        }
    }
}

/// The result of `work` on each item, in their order, with a thread for each core.
pub fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    // Counting the cores reads several files.
    let cores = if items.len() > 1 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    in_parallel_on(cores.min(MOST_CHILDREN), items.iter().collect(), work)
}

/// Asks a child about an open file.
pub fn ask_child(file: File, ask: &Ask, limit: TimeLimit) -> Answer {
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
    let (mut socket, its_end) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rocattach").args(["report", "--child"]);
    command.env_clear().stdin(file).stdout(OwnedFd::from(its_end)).stderr(Stdio::null());
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|value| ("LD_LIBRARY_PATH", value)));
    if ask.task.writes() {
        // Ctrl-C must not end it in the middle.
        command.process_group(0);
    }
    let mut child = command
        .spawn()
        .map_err(|error| Fault::unreadable(format!("its reader cannot be started: {error}")))?;
    // It holds the child's end open.
    drop(command);
    let answer = (|| {
        socket.set_write_timeout(Some(cpu_limit))?;
        socket.write_all(&[serde_json::to_vec(ask)?, vec![b'\n']].concat())?;
        wire::receive(ask.task, &mut BufReader::with_capacity(1 << 16, Timed { pipe: socket, deadline }))
    })();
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
