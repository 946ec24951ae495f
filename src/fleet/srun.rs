//! The `srun` that runs this same command once on each node.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use attach_lib::text::clipped;

use super::nodes::Nodes;
use super::wire::Order;
use crate::interrupts::suspendable;

/// How many of its last complaints are kept.
const COMPLAINTS: usize = 4;

enum Event {
    Stdout(String),
    Stderr(String),
}

/// A running `srun`.
pub struct Srun {
    child: Child,
    events: Receiver<Event>,
    complaints: Vec<String>,
}

impl Srun {
    pub fn start(nodes: &Nodes) -> io::Result<Self> {
        let mut child = spawn(nodes)?;
        let (sender, events) = channel();
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            forward(stdout, Event::Stdout, sender.clone());
            forward(stderr, Event::Stderr, sender);
        }
        Ok(Self { child, events, complaints: Vec::new() })
    }

    /// The next line from any node, waiting a moment for one.
    pub fn line(&mut self) -> Result<String, RecvTimeoutError> {
        match self.events.recv_timeout(Duration::from_millis(50))? {
            Event::Stdout(line) => return Ok(line),
            Event::Stderr(line) if line.contains("cpu binding") => {}
            Event::Stderr(line) => {
                self.complaints.drain(..self.complaints.len().saturating_sub(COMPLAINTS - 1));
                self.complaints.push(clipped(&line, 200));
            }
        }
        Err(RecvTimeoutError::Timeout)
    }

    /// Sends an order to every node.
    pub fn order(&mut self, order: Order) {
        if let Some(stdin) = &mut self.child.stdin {
            let _ = stdin.write_all(order.line().as_bytes());
        }
    }

    /// Tells the nodes that there will be no more orders.
    pub fn dismiss(&mut self) {
        self.child.stdin = None;
    }

    /// Waits for its end, or with `kill` brings that about, and gives its last complaints.
    pub fn end(mut self, kill: bool) -> Vec<String> {
        if kill {
            let _ = self.child.kill();
        }
        let failure = self.child.wait().ok().filter(|status| !status.success());
        self.complaints.extend(failure.map(|status| format!("srun ended with {status}.")));
        self.complaints
    }
}

fn spawn(nodes: &Nodes) -> io::Result<Child> {
    let count = nodes.names.len();
    let mut srun = Command::new("srun");
    // An allocation that we happen to be in would shape the step.
    let is_ambient = |name: &[u8]| {
        (name.starts_with(b"SLURM_") && !name.starts_with(b"SLURM_CONF")) || name.starts_with(b"SRUN_")
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_ambient(name.as_encoded_bytes())) {
        srun.env_remove(name);
    }
    srun.args([
        format!("--jobid={}", nodes.job.id),
        format!("--nodelist={}", nodes.names.join(",")),
        format!("--nodes={count}"),
        format!("--ntasks={count}"),
    ])
    .args([
        "--overlap",
        "--ntasks-per-node=1",
        "--job-name=rocattach",
        "--export=ALL",
        "--input=all",
        "--mpi=none",
        "--cpu-bind=none",
        // A step otherwise asks for all of its job's GPUs.
        "--gres=none",
    ])
    // One node's failure or early end must not take the others down in the middle of a capture.
    .args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--quiet"])
    .arg(std::env::current_exe()?)
    .args(std::env::args_os().skip(1).take_while(|word| word != "--"))
    .arg("--fanned-out");
    // The nodes need to know only that there is a command, and srun would take a `:` in it for its own.
    if std::env::args_os().skip_while(|word| word != "--").nth(1).is_some() {
        srun.args(["--", "command"]);
    }
    // In a group of its own it does not see Ctrl-C, at which it would kill the nodes' attachers.
    srun.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    suspendable(|| srun.spawn())
}

fn forward(stream: impl Read + Send + 'static, event: fn(String) -> Event, sender: Sender<Event>) {
    let mut stream = BufReader::new(stream);
    let _ = std::thread::Builder::new().spawn(move || {
        let mut line = Vec::new();
        while matches!(stream.by_ref().take(4096).read_until(b'\n', &mut line), Ok(1..)) {
            let _ =
                sender.send(event(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into()));
            line.clear();
        }
    });
}
