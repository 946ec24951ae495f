//! What a job must be started with, so that it can be attached to later.

use std::ffi::{OsStr, OsString};

use crate::problem::{Diagnostics, Problem};
pub use crate::rocm::is_left_behind;
pub use crate::sys::signals::{notice_children, with_given_signals};

/// How to start one command.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The variables to set, on top of those of this process.
    pub variables: Vec<(&'static str, OsString)>,
    /// What may keep the job from being attached to all the same.
    pub warnings: Vec<Problem>,
}

/// Works out how to start `program` from this process, by reading files alone.
pub fn prepare(program: &OsStr, arguments: &[OsString]) -> Launch {
    let mut diagnostics = Diagnostics::default();
    let variables = crate::rocm::launch::variables(program, arguments, &mut diagnostics);
    Launch { variables, warnings: diagnostics.warnings }
}
