//! Reaches the nodes of a Slurm job. `srun` hands its stdin to all of them, and gathers their stdout.

use std::io;
use std::process::Command;

use attach_lib::internal::text::counted;
use attach_lib::{Cause, Problem};

use super::frame::Decoder;
use super::link::{Downlink, Link, Pipes, read_line};
use super::nodes::Nodes;
use super::roster::{Heard, Roster};
use super::wire::{Order, Request};
use crate::args::AS_NODE;
use crate::console;

const LONGEST_REPORTS: usize = 1 << 30;

/// Starts this program on each node, and sends it the request.
pub fn reach(nodes: &Nodes, request: Request) -> Result<Roster, Problem> {
    let start = || {
        let (link, Pipes { to, mut from }) = Link::start(command(nodes)?.arg(AS_NODE))?;
        // Slurm closes the nodes' stdin when we are gone, so they need no beats.
        let downlink = Downlink::open(to, false)?;
        let mut roster = Roster::new(false, request.task.longest_silence());
        downlink.order(&Order::Run(Box::new(request)));
        roster.add((link, downlink), nodes.names.clone(), move |events| {
            let mut decoder = Decoder::new(LONGEST_REPORTS);
            while let Some(line) = read_line(&mut from) {
                if let Some((name, json)) = decoder.take(&line)
                    && let Ok(message) = serde_json::from_str(&json)
                {
                    let _ = events.send(Heard::Said(name, message));
                }
            }
        })?;
        Ok(roster)
    };
    let roster = start()
        .map_err(|error: io::Error| Problem::new(Cause::System, format!("cannot run srun: {error}")))?;
    console::status(&format!(
        "Running on {} of job {} through srun.",
        counted(nodes.names.len(), "node"),
        nodes.job
    ));
    Ok(roster)
}

/// The command that starts this program on each node. Its arguments are yet to be added.
pub fn command(nodes: &Nodes) -> io::Result<Command> {
    let count = nodes.names.len();
    let mut srun = Command::new("srun");
    // An allocation that we happen to be in would shape the step. On Slingshot, no step starts without its network.
    let is_ambient = |name: &[u8]| {
        (name.starts_with(b"SLURM_") && !name.starts_with(b"SLURM_CONF") && name != b"SLURM_NETWORK")
            || name.starts_with(b"SRUN_")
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
    .arg(std::env::current_exe()?);
    Ok(srun)
}
