//! Runs one command on many machines: the nodes of a Slurm job, or Kubernetes pods.
//!
//! The `lead` starts this program on each node and speaks `wire` with its `uplink`, over the stdin and
//! stdout of a `link`. `srun` and `pods` are the two ways to get there. A node sends the same updates that a local
//! run hands to the terminal. A pod shares no file system with us, so it sends its captures too.

mod answers;
mod frame;
mod lead;
mod link;
mod nodes;
pub mod pods;
mod roster;
pub mod srun;
mod uplink;
mod whole;
mod wire;

pub use answers::Answers;
pub use lead::lead;
pub use nodes::{Nodes, nodes_to_reach};
pub use roster::Roster;
pub use uplink::Uplink;
pub use wire::{Placement, Request};
