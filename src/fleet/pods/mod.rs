//! Reaches Kubernetes pods, through `kubectl` and nothing else. Each has a link of its own.
//!
//! A pod's captures wait in its `outbox`, within its `limits`, until it can `send` them and we `receive` them.

mod enter;
mod kubectl;
pub(super) mod limits;
mod objects;
mod outbox;
mod program;
mod quantity;
mod reach;
mod receive;
mod send;
mod spec;

pub use outbox::{Outbox, room_limit};
pub use reach::{PodTask, ask, reach};
pub use send::PodSink;
