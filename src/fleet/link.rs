//! A program, `srun` or `kubectl`, whose stdin and stdout lead to nodes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::Builder;
use std::time::{Duration, Instant};

use attach_lib::internal::text::{clipped, for_terminal};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::wire::{BEAT, Order};
use crate::interrupts::{Interrupts, suspendable};

/// How many of its last complaints are kept.
const COMPLAINTS: usize = 4;
/// How often a wait looks at what else may end it.
pub const TICK: Duration = Duration::from_millis(50);

/// The running program. Dropping it ends it.
pub struct Link {
    name: String,
    child: Child,
    complaints: Receiver<Vec<String>>,
}

/// Its stdin and stdout.
pub struct Pipes {
    pub to: ChildStdin,
    pub from: BufReader<ChildStdout>,
}

impl Link {
    pub fn start(command: &mut Command) -> io::Result<(Self, Pipes)> {
        // In a group of its own it does not see Ctrl-C, at which it would cut the nodes off.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = suspendable(|| command.spawn())?;
        let (Some(to), Some(from), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let (sender, complaints) = channel();
        let link = Self { name: for_terminal(command.get_program()), child, complaints };
        Builder::new().spawn(move || {
            let (mut stderr, mut last) = (BufReader::new(stderr), Vec::new());
            while let Some(line) = read_line(&mut stderr) {
                if !line.trim().is_empty() && !line.contains("cpu binding") {
                    last.drain(..last.len().saturating_sub(COMPLAINTS - 1));
                    last.push(clipped(&for_terminal(line), 1000));
                }
            }
            let _ = sender.send(last);
        })?;
        Ok((link, Pipes { to, from: BufReader::with_capacity(64 << 10, from) }))
    }

    /// Runs `work` on its pipes, and kills it if that takes longer than `limit` or the user interrupts.
    pub fn bounded<T>(&self, limit: Duration, interrupts: &Interrupts, work: impl FnOnce() -> T) -> T {
        let (start, (done, waiting), group) =
            (Instant::now(), channel::<()>(), Pid::from_raw(self.child.id() as i32));
        std::thread::scope(|scope| {
            let _ = Builder::new().spawn_scoped(scope, move || {
                while waiting.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    if start.elapsed() > limit || interrupts.must_finish() {
                        let _ = killpg(group, Signal::SIGKILL);
                    }
                }
            });
            let result = work();
            drop(done);
            result
        })
    }

    /// Kills it, and not its group: `srun` has a child that cancels the step then.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
    }

    /// Waits a moment for its end, and then brings that about. Gives its last complaints, as an error if it failed.
    pub fn end(mut self) -> Result<Vec<String>, Vec<String>> {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) {
            if start.elapsed() > BEAT {
                self.kill();
            }
            std::thread::sleep(TICK / 10);
        }
        let mut complaints = self.complaints.recv_timeout(BEAT).unwrap_or_default();
        match self.child.wait() {
            Ok(status) if !status.success() => {
                complaints.push(format!("{} ended with {status}.", self.name));
                Err(complaints)
            }
            _ => Ok(complaints),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
    }
}

/// The next line, or the next piece of a long one.
pub fn read_line(stream: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    stream.take(4096).read_until(b'\n', &mut line).ok().filter(|length| *length > 0)?;
    Some(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into())
}

/// Sends orders without ever waiting for a node that hangs.
#[derive(Clone)]
pub struct Downlink(Sender<Option<String>>);

impl Downlink {
    /// With `beats`, the nodes are told all along that we are still here.
    pub fn open(mut to: ChildStdin, beats: bool) -> io::Result<Self> {
        let (sender, lines) = channel();
        Builder::new().spawn(move || {
            loop {
                let line = match lines.recv_timeout(BEAT) {
                    Ok(Some(line)) => line,
                    Err(RecvTimeoutError::Timeout) if beats => Order::Beat.line(),
                    Err(RecvTimeoutError::Timeout) => continue,
                    _ => return,
                };
                if to.write_all(line.as_bytes()).is_err() {
                    return;
                }
            }
        })?;
        let downlink = Self(sender);
        if beats {
            downlink.order(&Order::Beat);
        }
        Ok(downlink)
    }

    pub fn order(&self, order: &Order) {
        let _ = self.0.send(Some(order.line()));
    }

    /// Tells the nodes that there will be no more orders.
    pub fn dismiss(&self) {
        let _ = self.0.send(None);
    }
}
