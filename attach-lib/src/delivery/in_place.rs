//! Results that stay where the job writes them, as with AMD's own tools.

use std::ffi::OsString;
use std::path::Path;

use super::claim::is_reserved;
use super::job_user::JobUser;
use super::room::LEAST;
use super::temporary::nearest;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Environment, PathError};
use crate::rocm::{Job, Request, Tool, names};
use crate::text::{for_terminal, size};

/// The directory for results that stay in place. rocprof-sys keeps that of its first attach.
pub fn path(job: &Job, request: &Request, diagnostics: &mut Diagnostics) -> OsString {
    let (wanted, keeps) = (wanted(job, request), request.tool == Tool::RocprofSys && !request.first);
    let Some(first) =
        job.environment.get(names::SYSTEMS_OUTPUT_PATH).filter(|first| keeps && *first != wanted)
    else {
        return wanted;
    };
    let message = format!("rocprof-sys keeps its first output path, {}", for_terminal(first));
    diagnostics.warn(Problem::new(Cause::Output, message));
    first.into()
}

/// The directory that was named, or the job's own, or where it works.
/// It is never one that an earlier attach has left in the job, or in its parent.
fn wanted(job: &Job, request: &Request) -> OsString {
    let variable = request.tool.output_variable();
    if let Some(named) = request.settings.get(variable).filter(|path| !path.is_empty()) {
        return named.into();
    }
    let at_start = Environment::at_start(job.process()).ok();
    let is_marked =
        |it: &Environment| it.iter().any(|(name, _)| name.as_encoded_bytes().starts_with(b"ROCATTACH_"));
    let live = if request.first { Some(&job.environment) } else { None };
    for environment in [live, at_start.as_ref()].into_iter().flatten() {
        if let Some(own) = environment.filled(variable)
            && !is_marked(environment)
            && !is_reserved(own.as_ref())
        {
            return own.into();
        }
    }
    job.view.as_ref().map_or(".".into(), |view| view.absolute(".").into())
}

/// Refuses a directory that the job is told to write and cannot: the tool would abort it.
pub fn check(
    job: &Job,
    path: &Path,
    variable: &str,
    job_user: &JobUser,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let (Ok(view), pid) = (&job.view, job_user.pid) else { return Ok(()) };
    let why = match nearest(view, path) {
        Ok(entry) => match (view.why_unwritable(&entry), job_user.room(&entry)) {
            (Some(why), _) => why,
            (None, LEAST..) => return Ok(()),
            (None, left) => format!("{} has {} free", for_terminal(&entry.path), size(left)),
        },
        Err(error @ PathError::Unknown(_)) => {
            diagnostics
                .warn(Problem::new(Cause::Output, format!("the output directory of pid {pid} {error}")));
            return Ok(());
        }
        Err(error) => format!("{} {error}", for_terminal(path)),
    };
    Err(Problem::new(Cause::Output, format!("pid {pid} cannot write its output directory"))
        .detail(format!("In its view, {why}."))
        .fix(format!("set {variable} to a directory that the job can write.")))
}
