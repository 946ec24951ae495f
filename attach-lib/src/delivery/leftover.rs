//! A capture that another attacher began, found again from the mark in the job.

use std::path::PathBuf;

use super::claim::Claim;
use super::output::{Output, OutputDirectory, Route};
use super::pending::Pending;
use super::staging::Staging;
use super::transfer::{files_below, is_result};
use super::trust;
use crate::call::Deadline;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::{Job, Mark};
use crate::text::shown;

/// As much of such a capture as is there. Finding it changes nothing.
pub struct Leftover {
    token: u64,
    /// The capture's directory and the staging directory, by the job's word.
    paths: (PathBuf, Option<PathBuf>),
    claim: Option<Claim>,
    staging: Option<Staging>,
}

impl Leftover {
    /// The capture that a mark speaks of, unless its results stay where the job puts them.
    pub fn find(job: &Job, mark: &Mark) -> Option<Self> {
        let paths = mark.paths.clone()?;
        let staging = paths.1.as_ref().and_then(|path| trust::staging(job, path));
        Some(Self { token: mark.token, claim: trust::claim(&paths.0, mark.token), paths, staging })
    }

    /// Whether it has not been delivered.
    pub fn is_owed(&self) -> bool {
        let holds_results = |staging: &Staging| {
            files_below(&staging.directory).is_ok_and(|files| files.iter().any(|(path, _)| is_result(path)))
        };
        self.claim.is_some() || self.staging.as_ref().is_some_and(holds_results)
    }

    /// Makes it ours to deliver: to where it was meant to go, unless `route` names a directory.
    pub fn take_over(
        self,
        job: &Job,
        route: &Route,
        place: &str,
        diagnostics: &mut Diagnostics,
    ) -> Result<Pending, Problem> {
        let Self { token, paths: (directory, staged), claim, staging } = self;
        let (pid, directory) = (job.process().pid(), shown(directory));
        let about = |what: &str| Problem::new(Cause::Output, format!("the results of pid {pid} {what}"));
        let Some(staged) = staged else {
            let Some(claim) = claim else {
                diagnostics.warn(
                    about("cannot be listed from here")
                        .detail(format!("The job writes them to {directory} itself.")),
                );
                return Ok(Pending::in_place(token));
            };
            if let Route::To(_) = route {
                diagnostics.note(format!(
                    "the output directory has no effect: the job writes straight into {directory}"
                ));
            }
            return Ok(Pending::new(token, claim, None));
        };
        let Some(staging) = staging else {
            if let Some(claim) = claim {
                claim.release();
            }
            return Err(about("are gone").detail(format!("{} is no longer in its root.", shown(staged))));
        };
        let (output, old) = match (route, claim) {
            (Route::To(output), old) => (Ok(output.clone()), old),
            (_, Some(claim)) => return Ok(Pending::new(token, claim, Some(staging))),
            (_, None) => {
                let why = format!("{directory}, which was made for them, is not here.");
                diagnostics.warn(about("go to the current directory").detail(why));
                (Output::new("."), None)
            }
        };
        let claim = output
            .and_then(|output| OutputDirectory::new(job, &output, place).claim(token))
            .map_err(|problem| problem.detail(format!("The job has them in {}.", shown(&staging.path))))?;
        if let Some(old) = old {
            old.release();
        }
        Ok(Pending::new(token, claim, Some(staging)))
    }
}

/// Delivers the capture that a mark speaks of, if nobody has.
pub fn deliver_leftover(
    job: &Job,
    mark: &Mark,
    place: &str,
    deadline: Deadline<'_>,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let Some(leftover) = Leftover::find(job, mark).filter(Leftover::is_owed) else { return Ok(()) };
    match leftover.take_over(job, &Route::Default, place, diagnostics) {
        Ok(mut pending) => {
            let capture = pending.deliver(job, deadline, &mut Diagnostics::default())?;
            if !capture.files.is_empty() {
                let directory = shown(&capture.directory);
                diagnostics.note(format!(
                    "an earlier session's results had not been delivered, and are now in {directory}"
                ));
            }
        }
        Err(lost) => diagnostics.warn(lost),
    }
    Ok(())
}
