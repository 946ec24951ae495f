//! Gets a capture's files from wherever the job can write them to the directory that the user named.
//!
//! `plan` chooses the way. An `open` capture has a `directory` of its own, with a `claim` in it, and the job writes
//! into a `working` directory whose name is never used again. `deliver` has the files moved by `transfer`, and
//! writes the `record` of how the capture ended before the claim goes. Another attacher can `recover` an open capture
//! from our `receipt`, or from the job, which may lie: `trust` decides what to believe. `docs/internals/delivery.md` has the whole.

mod buffers;
mod claim;
mod copy;
mod deliver;
mod directory;
mod findings;
mod flat;
mod flaws;
mod in_place;
mod inbox;
mod job_user;
mod names;
mod open;
mod output;
mod outside;
mod owner;
mod places;
mod plan;
mod receipt;
mod record;
mod recover;
mod reserve;
mod room;
mod secrets;
mod space;
mod temporary;
mod terms;
mod transfer;
mod tree;
mod trust;
mod verify;
mod watch;
mod window;
mod working;

pub use directory::{Capture, CaptureDir, CapturedFile, is_own_name};
pub use inbox::{Arrival, Inbox};
pub use open::OpenCapture;
pub use output::{Output, OutputChoice};
pub use plan::Destination;
pub use receipt::Receipt;
pub use record::{CaptureRecord, Outcome};
pub use recover::{clear_unused_claims, has_unused_claims};
pub use room::{AMPLE, LEAST, RoomLimit};
pub use secrets::{Cleaner, may_hold_secrets};
pub use terms::Terms;
pub use verify::{JsonNesting, database_length};
pub use watch::{Overrun, Usage, ended_early, overruns};
pub use window::{Expected, WindowId, WindowPlan, Windows};

/// The check of a delivered file, for its fuzz target.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use super::verify::{Circumstances, flaw};
}
