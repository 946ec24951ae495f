//! A session's state, which lives in the job.
//!
//! The job writes it itself, in the same chain as the call, so it is true whatever becomes of the
//! attacher. It is a stored format that later releases must read. Nothing in it is trusted.

mod block;
mod description;
mod format1;
mod left_behind;
mod reader;
pub mod region;
mod state;
mod variables;

pub use block::{Block, Slot};
pub use description::Description;
#[cfg(feature = "fuzzing")]
pub use format1::mark as format1_mark;
pub use left_behind::{LeftBehind, is_left_behind};
pub use reader::SessionRecord;
pub use state::{Call, FirstTool, LatestCapture, SdkCalls, State};
pub use variables::Wanted;
