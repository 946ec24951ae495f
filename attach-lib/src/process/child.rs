//! Runs a helper program for a bounded time, with its output capped.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};

use super::{Pid, Process};

/// How much of each stream is kept.
const MOST_OUTPUT: usize = 1 << 20;

/// What a helper program did.
#[derive(Debug)]
pub struct Finished {
    /// How it ended, or nothing if its time ran out.
    pub status: Option<ExitStatus>,
    /// The start of its standard output.
    pub stdout: String,
    /// The start of its standard error.
    pub stderr: String,
}

impl Finished {
    /// Whether it exited with status 0 in time.
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// Runs `command` to its end, or ends it and everything that it started once `limit` has passed.
pub fn run(command: &mut Command, limit: Duration) -> io::Result<Finished> {
    let start = Instant::now();
    // In a group of its own it gets no Ctrl-C, so it is made to die with us.
    let mut child = crate::sys::probes::leave_nothing_behind(command)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let pid = Pid::from_raw(child.id() as i32);
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut streams = pipes.map(|pipe| (pipe.map(std::fs::File::from), Vec::new()));

    // The child is not reaped until its group has been ended, so that the group's id stays ours.
    let has_ended = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let in_time = loop {
        let alive = waitid(Id::Pid(pid), has_ended) == Ok(WaitStatus::StillAlive);
        let got_more = drain(&mut streams, if alive { 5 } else { 0 });
        if !(alive || got_more) || start.elapsed() >= limit {
            break !alive;
        }
    };
    if !in_time {
        end_tree(pid);
    }
    let _ = killpg(pid, Signal::SIGKILL);
    let status = child.wait()?;
    let [stdout, stderr] = streams.map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Finished { status: in_time.then_some(status), stdout, stderr })
}

/// Waits up to `milliseconds` for output, takes what there is, and says whether there was any.
fn drain(streams: &mut [(Option<std::fs::File>, Vec<u8>)], milliseconds: u8) -> bool {
    let open = streams.iter().filter_map(|(pipe, _)| pipe.as_ref());
    let mut watched: Vec<_> = open.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
    let timeout = if watched.is_empty() { milliseconds.min(1) } else { milliseconds };
    let _ = poll(&mut watched, timeout);
    let ready: Vec<_> = watched.iter().map(|pipe| pipe.any() == Some(true)).collect();
    for ((pipe, kept), _) in
        streams.iter_mut().filter(|(pipe, _)| pipe.is_some()).zip(&ready).filter(|(_, ready)| **ready)
    {
        let mut piece = [0; 16 << 10];
        match pipe.as_mut().map(|pipe| pipe.read(&mut piece)) {
            Some(Ok(length @ 1..)) => kept.extend_from_slice(&piece[..length.min(MOST_OUTPUT - kept.len())]),
            _ => *pipe = None,
        }
    }
    ready.contains(&true)
}

/// Kills a child and its descendants, also those that left its process group.
fn end_tree(root: Pid) {
    let mut found = vec![root];
    let mut next = 0;
    // A stopped parent neither forks nor reaps, so the ids of its children stay theirs.
    while next < 1 << 16
        && let Some(&pid) = found.get(next)
    {
        let _ = kill(pid, Signal::SIGSTOP);
        found.extend(Process::open(pid).ok().and_then(|process| process.children()).unwrap_or_default());
        next += 1;
    }
    for pid in found.into_iter().rev() {
        let _ = kill(pid, Signal::SIGKILL);
    }
}
