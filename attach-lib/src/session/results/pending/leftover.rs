//! A capture that another attacher began, found again from the mark in the job.

use std::path::PathBuf;

use super::{Claim, Pending, Staging, files_below, is_result};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::Job;
use crate::session::results::destination::Shelf;
use crate::session::{CaptureMark, Output};
use crate::text::shown;

/// As much of such a capture as is there. Finding it changes nothing.
pub struct Leftover {
    token: u64,
    /// The capture's directory and the staging directory, by the job's word.
    paths: (PathBuf, Option<PathBuf>),
    claim: Option<Claim>,
    staging: Option<Staging>,
}

impl Pending {
    /// The capture that a mark speaks of, unless its results stay where the job puts them.
    pub fn left_by(job: &Job, mark: &CaptureMark) -> Option<Leftover> {
        let paths = mark.paths.clone()?;
        let staging = paths.1.as_ref().and_then(|path| Staging::find(job, path));
        Some(Leftover { token: mark.token, paths, claim: Claim::find(mark), staging })
    }
}

impl Leftover {
    /// Whether it has not been delivered.
    pub fn is_owed(&self) -> bool {
        let holds_results = |staging: &Staging| {
            files_below(&staging.directory).is_ok_and(|files| files.iter().any(|(path, _)| is_result(path)))
        };
        self.claim.is_some() || self.staging.as_ref().is_some_and(holds_results)
    }

    /// Makes it ours to deliver: to where it was meant to go, or to `output` if that is given.
    ///
    /// Gives nothing if the job has written it in place and that place cannot be vouched for.
    pub fn take_over(
        self,
        job: &Job,
        output: Option<&Output>,
        place: &str,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<Pending>, Problem> {
        let Self { token, paths: (directory, staged), claim, staging } = self;
        let about = |what: &str| {
            Problem::new(Cause::Output, format!("the results of pid {} {what}", job.process().pid()))
        };
        let (directory, staging) = match (shown(directory), staged, staging) {
            (directory, _, Some(staging)) => (directory, staging),
            (_, Some(staged), None) => {
                claim.iter().for_each(Claim::release);
                return Err(about("are gone").detail(format!("{} is no longer in its root.", shown(staged))));
            }
            (directory, None, None) => {
                if claim.is_none() {
                    diagnostics.warn(
                        about("cannot be listed from here")
                            .detail(format!("The job writes them to {directory} itself.")),
                    );
                } else if output.is_some() {
                    diagnostics.note(format!("-d has no effect: the job writes straight into {directory}"));
                }
                return Ok(claim.map(|claim| Pending::new(claim, None)));
            }
        };
        let output = match (output, claim) {
            (None, Some(claim)) => return Ok(Some(Pending::new(claim, Some(staging)))),
            (Some(output), claim) => Ok((output.clone(), claim)),
            (None, None) => {
                diagnostics.warn(
                    about("go to the current directory")
                        .detail(format!("{directory}, which was made for them, is not here.")),
                );
                Output::new(".").map(|output| (output, None))
            }
        };
        let claimed = output.and_then(|(output, old)| {
            Shelf::new(job, &output, place).claim(token).inspect(|_| old.iter().for_each(Claim::release))
        });
        let claim = claimed
            .map_err(|problem| problem.detail(format!("The job has them in {}.", shown(&staging.path))))?;
        Ok(Some(Pending::new(claim, Some(staging))))
    }
}
