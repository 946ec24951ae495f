//! Runs one command on every node of a Slurm job, through `srun` and nothing else.
//!
//! The nodes take orders on the stdin that `srun` hands to all of them, and report on the stdout
//! that it gathers.

mod lead;
mod merge;
mod nodes;
mod srun;
mod uplink;
mod wire;

use std::rc::Rc;
use std::time::{Duration, SystemTime};

pub use lead::fan_out;
pub use nodes::nodes_to_reach;
pub use uplink::Uplink;

use crate::workload::Workload;

/// What the leading rocattach must know of the command that the nodes run.
#[derive(Clone, Debug, Default)]
pub struct Orders {
    /// When the user wants the attach.
    pub start_at: Option<SystemTime>,
    /// How long the nodes may wait for the job.
    pub wait: Option<Duration>,
    /// Whether Enter ends the hold.
    pub enter: bool,
    /// How the hold ends, in words, if there is one.
    pub holding: Option<String>,
    /// How long all the holds and pauses last, if they end by themselves.
    pub length: Option<Duration>,
    /// Whether the nodes end sessions, so that one that has none is no failure.
    pub stopping: bool,
    /// Whether the nodes select afresh for each cycle.
    pub follow: bool,
    /// Whether each window is shown as it ends.
    pub streams: bool,
    /// The command to run, once and here, while all are attached.
    pub workload: Option<Rc<Workload>>,
}
