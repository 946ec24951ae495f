//! What other attachers have done to a job, or left in it.

use super::results::Pending;
use super::{CaptureMark, Marker, State};
use crate::call::Deadline;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::{Job, names};
use crate::text::shown;

/// Whether there is anything for `stop` to do or to report: a session, a call, or results to deliver.
pub fn has_unfinished_session(job: &Job) -> bool {
    let marker = Marker::of(job);
    let leftover = || Pending::left_by(job, &marker.capture().ok()??);
    !matches!(marker.state(), Ok(State::Idle | State::Failed(..)))
        || leftover().is_some_and(|leftover| leftover.is_owed())
}

/// Refuses a first attach to a job that has had one since it was inspected.
pub(super) fn check_not_overtaken(job: &Job) -> Result<(), Problem> {
    let now = job.libc.environment.get(names::TOOL_ATTACHED).map_err(|error| job.process().explain(error))?;
    if now.as_deref() == job.environment.get(names::TOOL_ATTACHED) {
        return Ok(());
    }
    Err(Problem::new(
        Cause::Busy,
        format!("someone else has attached to pid {} since it was checked", job.process().pid()),
    )
    .detail("That has frozen its settings.")
    .fix("run the command again."))
}

/// Delivers an earlier attach's results if nobody has: the next attach overwrites the only record of them.
pub(super) fn deliver_late(
    job: &Job,
    mark: &CaptureMark,
    place: &str,
    deadline: Deadline<'_>,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let Some(leftover) = Pending::left_by(job, mark).filter(|leftover| leftover.is_owed()) else {
        return Ok(());
    };
    match leftover.take_over(job, None, place, diagnostics) {
        Ok(Some(pending)) => {
            let capture = pending.deliver(job, deadline, &mut Diagnostics::default())?;
            if !capture.files.is_empty() {
                diagnostics.note(format!(
                    "an earlier session's results had not been delivered, and are now in {}",
                    shown(&capture.directory)
                ));
            }
        }
        Ok(None) => {}
        Err(lost) => diagnostics.warn(lost),
    }
    Ok(())
}
