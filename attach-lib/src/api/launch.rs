//! What a job must be started with, so that it can be attached to later.

pub use crate::rocm::is_left_behind;
pub use crate::rocm::launch::{Launch, prepare};
pub use crate::sys::signals::{notice_children, with_given_signals};
