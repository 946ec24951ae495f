//! Runs ROCm's programs and Python: in a child, for a bounded time, and away from the working directory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::rc::Rc;

use nix::sys::signal::Signal;

use super::check::{Finding, Status, skip};
use super::diagnosis::diagnose;
use super::site::Site;
use crate::process::child::{self, Finished};
use crate::text::clipped;

/// What each command did, so that eight workers on one install cost one run.
#[derive(Default)]
pub(super) struct Ran(RefCell<HashMap<String, Rc<Finished>>>);

/// A command with our environment, less what would profile it or lead it into the working directory.
pub(super) fn command(site: &Site<'_>, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").env("PYTHONDONTWRITEBYTECODE", "1").env("LC_MESSAGES", "C");
    for (name, _) in site.us.variables.iter() {
        let is_setting = ["ROCP_", "ROCPROF_", "ROCPROFILER_LIBRARY_CTOR"]
            .iter()
            .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
        if is_setting || name == "LD_PRELOAD" || name == "HSA_TOOLS_LIB" {
            command.env_remove(name);
        }
    }
    for name in ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"] {
        let absolute = site.us.paths(name).into_iter().filter(|path| path.is_absolute());
        match std::env::join_paths(absolute).ok().filter(|list| !list.is_empty()) {
            Some(list) => command.env(name, list),
            None => command.env_remove(name),
        };
    }
    command
}

/// Runs a command to its end. One that cannot be started is a finding of `status` about `what`.
pub(super) fn run(
    site: &Site<'_>,
    command: &mut Command,
    what: &str,
    status: Status,
) -> Result<Rc<Finished>, Box<Finding>> {
    refuse_if_privileged()?;
    let key = format!("{command:?}");
    if let Some(finished) = site.ran.0.borrow().get(&key) {
        return Ok(finished.clone());
    }
    let finished = Rc::new(child::run(command, site.options.timeout).map_err(|error| {
        let interpreter = (error.kind() == std::io::ErrorKind::NotFound)
            .then(|| "The interpreter that its first line names may be missing.".to_owned());
        Finding::new(status, format!("{what} cannot be started: {error}")).details(interpreter).blocking()
    })?);
    site.ran.0.borrow_mut().insert(key, finished.clone());
    Ok(finished)
}

/// Runs a command that is to succeed. If it does not, that is a finding of `status` about `what`.
pub(super) fn succeed(
    site: &Site<'_>,
    command: &mut Command,
    what: &str,
    status: Status,
) -> Result<Rc<Finished>, Box<Finding>> {
    let finished = run(site, command, what, status)?;
    if finished.succeeded() {
        return Ok(finished);
    }
    let finding = Finding::new(status, format!("{what} {}", ending(site, &finished)));
    Err(explained(site, finding, &finished).blocking().into())
}

/// A set-id rocattach, or one with file capabilities, must not run what its caller chooses.
pub(super) fn refuse_if_privileged() -> Result<(), Box<Finding>> {
    if crate::sys::is_secure_execution() {
        return Err(skip("rocattach runs set-id or with file capabilities, so it starts no program").into());
    }
    Ok(())
}

/// How a child ended, as the rest of a sentence.
pub(super) fn ending(site: &Site<'_>, finished: &Finished) -> String {
    let Some(status) = finished.status else {
        return format!("did not end within {:?}", site.options.timeout);
    };
    match (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
        (Some(code), _) => format!("exited with {code}"),
        (_, Some(signal)) => format!("was ended by {signal}"),
        _ => "was ended by a signal".into(),
    }
}

/// Adds to a finding what a child's output shows: the known messages, or else its last line.
pub(super) fn explained(site: &Site<'_>, mut finding: Finding, finished: &Finished) -> Finding {
    diagnose(site, &mut finding, finished);
    if !finding.diagnoses.is_empty() {
        return finding;
    }
    let last = [&finished.stderr, &finished.stdout]
        .into_iter()
        .find_map(|text| text.lines().rfind(|line| !line.trim().is_empty()));
    let finding = finding.details(last.map(|line| format!("Its last line: {}", clipped(line.trim(), 200))));
    match finished.status {
        None => finding.fix("if this machine is only slow, allow more time, as in --timeout 2m."),
        Some(_) => finding,
    }
}
