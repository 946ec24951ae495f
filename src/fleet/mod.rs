//! Runs one command on many machines: the nodes of a Slurm job, or Kubernetes pods.
//!
//! The `lead` starts this program on each node and speaks `wire` with its `uplink`, over the stdin and
//! stdout of a `link`. `srun` and `pods` are the two ways to get there. A pod shares no file system with
//! us, so its captures wait in an `outbox`, within its `limits`, and come back over the same link.

mod ask;
mod frame;
mod lead;
mod limits;
mod link;
mod merge;
mod nodes;
mod outbox;
pub mod pods;
mod roster;
pub mod srun;
mod uplink;
mod wire;

use std::rc::Rc;
use std::time::{Duration, SystemTime};

pub use ask::ask;
pub use lead::fan_out;
pub use nodes::nodes_to_reach;
pub use outbox::{AMPLE, Outbox};
pub use roster::Roster;
pub use uplink::Uplink;
pub use wire::{Placement, Request};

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
    /// How many windows there are, unless it is one.
    pub windows: Option<u64>,
    /// How many of them stay on disk.
    pub keep: Option<u32>,
    /// How many captures of each process the report lists, unless all.
    pub listed: Option<usize>,
    /// The command to run, once and here, while all are attached.
    pub workload: Option<Rc<Workload>>,
}
