//! What there is to say about the files themselves.

use std::path::Path;

use attach_lib::text::shown;
use attach_lib::{Cause, Problem};
use serde::Serialize;

use super::read::Fault;

/// Errors, warnings and notes. Any error makes the exit code 1.
#[derive(Debug, Default, Serialize)]
pub struct Messages {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub notes: Vec<String>,
}

/// Says that `action`, such as "read", failed on a file.
pub fn cannot(action: &str, path: &Path, fault: Fault) -> Problem {
    let problem = |cause, why: &str| Problem::new(cause, format!("cannot {action} {}: {why}", shown(path)));
    match fault {
        Fault::Foreign(what) => problem(Cause::Unsupported, &what),
        Fault::Stub => problem(Cause::Output, "it is empty, or ends within its header")
            .fix("see whether the disk was full during the capture or the copy."),
        Fault::Unreadable { why, fix: None } => problem(Cause::Output, &why),
        Fault::Unreadable { why, fix: Some(fix) } => problem(Cause::Output, &why).fix(fix),
    }
}
