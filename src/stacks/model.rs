//! The stacks of some processes. They are what `--json` prints, and so a promise.

use attach_lib::Identity;
use serde::{Deserialize, Serialize};

/// One call that has not returned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// Its demangled name, if the file has one for it.
    pub function: Option<String>,
    /// The name by which another file has called it.
    pub called_as: Option<String>,
    /// The file's name. Code that was made at run time has none.
    pub library: Option<String>,
    /// Its address as that file counts, or else in the process.
    pub offset: u64,
    /// The same for the start of its function.
    pub function_offset: u64,
}

/// One thread, as the last sample has shown it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub tid: i32,
    pub name: String,
    /// As `ps` shows it.
    pub state: char,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    /// Whether it slept through all samples. Of one sample, whether it slept and was not merely napping.
    pub is_blocked: bool,
    /// The innermost first.
    pub frames: Vec<Frame>,
    /// How many of the outermost frames all samples have in common.
    pub steady_frames: usize,
}

/// One process.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Process {
    #[serde(flatten)]
    pub identity: Identity,
    pub parent: i32,
    /// How many samples were taken.
    pub samples: u32,
    /// The oldest first.
    pub threads: Vec<Thread>,
}
