//! What there is to say about the files themselves.

use std::path::Path;

use attach_lib::internal::text::for_terminal;
use attach_lib::{Cause, Problem};

use super::read::Fault;

/// Says that `action`, such as "read", failed on a file.
pub fn cannot(action: &str, path: &Path, fault: Fault) -> Problem {
    let problem =
        |cause, why: &str| Problem::new(cause, format!("cannot {action} {}: {why}", for_terminal(path)));
    match fault {
        Fault::Foreign(what) => problem(Cause::Unsupported, &what),
        Fault::Stub => problem(Cause::Output, "it is empty, or ends within its header")
            .fix("see whether the disk was full during the capture or the copy."),
        Fault::Unreadable { why, fix: None } => problem(Cause::Output, &why),
        Fault::Unreadable { why, fix: Some(fix) } => problem(Cause::Output, &why).fix(fix),
    }
}
