//! What the lead and its nodes say to each other, whatever carries it.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use attach_lib::internal::CaptureRecord;
use attach_lib::{Options, Selection};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pods::limits::Limits;
use crate::args::Task;
use crate::cycle::RunPlan;
use crate::results::{Start, Update};

/// The time between two signs of life.
pub const BEAT: Duration = Duration::from_secs(2);
/// How long either end may be silent, unless the request says.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(20);

/// All that a node needs to know. It reads no file and no variable of the lead's.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub task: Task,
    pub options: Options,
    pub pod: Option<Placement>,
}

impl Task {
    /// How long either end may be silent.
    pub fn longest_silence(&self) -> Duration {
        RunPlan::of(self).and_then(|(outline, _)| outline.common.longest_silence).unwrap_or(LONGEST_SILENCE)
    }
}

/// Where in a pod a node runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placement {
    /// The job's container.
    pub container: String,
    pub container_id: String,
    /// Whether the node is in an ephemeral container beside that one.
    pub in_ephemeral_container: bool,
    /// The arguments that point at this pod from outside.
    pub selector: String,
    /// The name of the directory in which results wait. It outlasts a restart, and no other pod has it.
    pub outbox: String,
    pub limits: Limits,
}

impl Placement {
    /// A selection, narrowed to the job's container.
    pub fn narrow(&self, mut selection: Selection) -> Selection {
        (selection.container, selection.container_id) =
            (Some(self.container.clone()), Some(self.container_id.clone()));
        selection
    }
}

/// From the lead to a node, as a line of JSON.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The lead is still there. After the first, their absence means that the connection is lost.
    Beat,
    Run(Box<Request>),
    StartAt(Start),
    /// Finish cleanly, as for a first Ctrl-C.
    Finish,
    /// Let go, as for a second.
    LetGo,
    /// Whether all of the next capture that was sent has arrived.
    Arrived(bool),
}

impl Order {
    pub fn line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}

/// From a node to the lead.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Alive,
    /// What has happened in one step.
    Updates(Vec<Update>),
    /// It has run its checks. Its next window would have this number, or 0 if it has no process.
    Ready(u32),
    /// From a pod: a capture of so many bytes. Its files follow, each as a [`FileHeader`] and its bytes.
    Capture {
        record: Box<CaptureRecord>,
        files: u64,
        bytes: u64,
    },
    /// Its answer, if its command only looks. It is done.
    End(Value),
}

/// What comes before the bytes of a file: their number, its mode, the length of its path, and the path.
pub struct FileHeader {
    pub path: PathBuf,
    pub bytes: u64,
    pub mode: u32,
}

impl FileHeader {
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let path = self.path.as_os_str().as_bytes();
        let length = u16::try_from(path.len()).map_err(io::Error::other)?;
        to.write_all(
            &[&self.bytes.to_le_bytes()[..], &self.mode.to_le_bytes(), &length.to_le_bytes(), path].concat(),
        )
    }

    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let (mut bytes, mut mode, mut length) = ([0; 8], [0; 4], [0; 2]);
        [&mut bytes[..], &mut mode, &mut length].into_iter().try_for_each(|field| from.read_exact(field))?;
        let mut path = vec![0; u16::from_le_bytes(length).into()];
        from.read_exact(&mut path)?;
        Ok(Self {
            path: OsString::from_vec(path).into(),
            bytes: u64::from_le_bytes(bytes),
            mode: u32::from_le_bytes(mode),
        })
    }
}
