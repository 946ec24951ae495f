//! Runs ROCm's programs and Python: in a child, for a bounded time, and away from the working directory.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::rc::Rc;

use nix::sys::signal::Signal;

use super::context::Context;
use super::diagnosis::diagnose;
use super::finding::{CheckStatus, Finding, skip};
use crate::problem::{Control, fix};
use crate::process::child::{self, Finished};
use crate::text::clipped;

type ChildResult = Result<Rc<Finished>, Box<Finding>>;

/// A command with our environment, less what would profile it or lead it into the working directory.
pub(super) fn command(cx: &Context<'_>, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env("PYTHONDONTWRITEBYTECODE", "1").env("LC_MESSAGES", "C");
    for (name, _) in cx.us.variables.iter() {
        let is_setting = ["ROCP_", "ROCPROF_", "ROCPROFILER_LIBRARY_CTOR"]
            .iter()
            .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        if is_setting || name == "LD_PRELOAD" || name == "HSA_TOOLS_LIB" {
            command.env_remove(name);
        }
    }
    for name in ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"] {
        let absolute = cx.us.paths(name).into_iter().filter(|path| path.is_absolute());
        match std::env::join_paths(absolute).ok().filter(|list| !list.is_empty()) {
            Some(list) => command.env(name, list),
            None => command.env_remove(name),
        };
    }
    command
}

/// Runs a command to its end. One that cannot be started is a finding of `status` about `what`.
pub(super) fn run(cx: &Context<'_>, command: &mut Command, what: &str, status: CheckStatus) -> ChildResult {
    refuse_if_privileged()?;
    let key = format!("{command:?}");
    if let Some(finished) = cx.shared.children.borrow().get(&key) {
        return Ok(finished.clone());
    }
    let finished = Rc::new(child::run(command, cx.options.timeout).map_err(|error| {
        let finding = Finding::new(status, format!("{what} cannot be started: {error}")).blocking();
        match error.kind() {
            std::io::ErrorKind::NotFound => {
                finding.detail("The interpreter that its first line names may be missing.")
            }
            _ => finding,
        }
    })?);
    cx.shared.children.borrow_mut().insert(key, finished.clone());
    Ok(finished)
}

/// Runs a command that is to succeed. If it does not, that is a finding of `grade` about `what`.
pub(super) fn run_ok(cx: &Context<'_>, command: &mut Command, what: &str, grade: CheckStatus) -> ChildResult {
    let finished = run(cx, command, what, grade)?;
    if finished.succeeded() {
        return Ok(finished);
    }
    let finding = Finding::new(grade, format!("{what} {}", ending(cx, &finished)));
    Err(explained(cx, finding, &finished).blocking().into())
}

/// A set-id rocattach, or one with file capabilities, must not run what its caller chooses.
pub(super) fn refuse_if_privileged() -> Result<(), Box<Finding>> {
    if crate::sys::is_secure_execution() {
        return Err(skip("rocattach runs set-id or with file capabilities, so it starts no program").into());
    }
    Ok(())
}

/// How a child ended, as the rest of a sentence.
pub(super) fn ending(cx: &Context<'_>, finished: &Finished) -> String {
    let Some(status) = finished.status else {
        return format!("did not end within {:?}", cx.options.timeout);
    };
    match (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
        (Some(code), _) => format!("exited with {code}"),
        (_, Some(signal)) => format!("was ended by {signal}"),
        _ => "was ended by a signal".into(),
    }
}

/// Adds to a finding what a child's output shows: the known messages, or else its last line.
pub(super) fn explained(cx: &Context<'_>, mut finding: Finding, finished: &Finished) -> Finding {
    diagnose(cx, &mut finding, finished);
    if !finding.diagnoses.is_empty() {
        return finding;
    }
    let last = [&finished.stderr, &finished.stdout]
        .into_iter()
        .find_map(|text| text.lines().rfind(|line| !line.trim().is_empty()));
    let finding = finding.details(last.map(|line| format!("Its last line: {}", clipped(line.trim(), 200))));
    if finished.status.is_some() {
        return finding;
    }
    let slow = "if this machine is only slow, allow more time";
    finding.fix(cx.worded(fix![slow, ", as in ", Control::Timeout, " 2m."].or(fix![slow, "."])))
}
