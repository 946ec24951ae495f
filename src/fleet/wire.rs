//! What the lead and its nodes say to each other, whatever carries it.

use std::time::{Duration, SystemTime};

use attach_lib::Options;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::limits::Limits;
use crate::args::Task;
use crate::results::{Results, Update};

/// The time between two signs of life.
pub const BEAT: Duration = Duration::from_secs(2);
/// How long either end may be silent.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// All that a node needs to know. It reads no file and no variable of the lead's.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub task: Task,
    pub options: Options,
    pub pod: Option<Placement>,
}

/// Where in a pod a node runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placement {
    /// The job's container.
    pub container: String,
    pub container_id: String,
    /// Whether the node is in an ephemeral container beside that one.
    pub is_beside: bool,
    /// The name of the directory in which results wait. It outlasts a restart, and no other pod has it.
    pub outbox: String,
    pub limits: Limits,
}

/// From the lead to a node, as a line of JSON.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The lead is still there. After the first, their absence means that the connection is lost.
    Beat,
    Run(Box<Request>),
    /// Attach at this time, and give the window this number unless it is 0.
    StartAt(SystemTime, u32),
    /// Finish cleanly, as for a first Ctrl-C.
    Finish,
    /// Let go, as for a second.
    LetGo,
    /// For each capture that was just sent, whether all of it has arrived.
    Arrived(Vec<bool>),
}

impl Order {
    pub fn line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

/// From a node to the lead. `U` and `R` are borrowed on the way out.
#[derive(Serialize, Deserialize)]
pub enum Message<U = Box<Update>, R = Box<Results>> {
    Alive,
    /// It has run its checks. Its next window would have this number, or 0 if it has no process.
    Ready(u32),
    /// It has attached to this many processes.
    Attached(usize),
    /// Its results so far, because something in them is to be told at once.
    News(R),
    /// From a pod, a window is followed by the bytes of all the files that it lists.
    Update(U),
    /// Its report. It is done.
    End(Value),
}
