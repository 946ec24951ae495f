//! The end of a session that another attacher began.

use std::sync::Arc;
use std::time::SystemTime;

use super::attached::{deliver, end_session, has_ended_session, outcome, undelivered};
use super::error::Error;
use super::options::Plan;
use super::target::Target;
use crate::call::Deadline;
use crate::delivery::{Capture, Leftover, Route, Stranded, Window};
use crate::discover::{Identity, Worker};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::Call;

/// A process in which another attacher may have left a session or results.
pub struct Inherited {
    target: Target,
    place: String,
    route: Route,
    /// The window that its results belong to if they need a new directory.
    window: Arc<Window>,
}

impl Inherited {
    /// Checks that the process could take a detach. The results go where its attacher was told to put
    /// them, unless `plan` names a directory.
    pub fn check(
        worker: Worker,
        plan: &Plan,
        window: &Arc<Window>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let target = Target::new(worker.job, worker.listener, plan.force)?;
        match target.check(Call::Detach, diagnostics) {
            Err(problem) if !matches!(problem.cause, Cause::NoSession | Cause::Crashed) => Err(problem),
            _ => Ok(Self { target, place: worker.place, route: plan.route.clone(), window: window.clone() }),
        }
    }

    /// Ends the session if it is open, and delivers its results.
    pub fn end(
        self,
        (process, via): (&Identity, Option<i32>),
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> (Option<Capture>, Result<(), Error>) {
        let job = &self.target.job;
        let (_lock, record) = match self.target.lock() {
            Ok(locked) => locked,
            Err(problem) => return (None, Err(problem.into())),
        };
        // The results are found before the call, so that they stay within reach if the job exits in it.
        let leftover = record.description.mark.as_ref().and_then(|mark| Leftover::find(job, mark));
        let called =
            end_session(&self.target, record, leftover.as_ref().is_some_and(Leftover::is_owed), deadline);
        if called.as_ref().is_err_and(|error| !has_ended_session(error)) {
            return (None, called);
        }
        let Some(leftover) = leftover else {
            diagnostics.note(
                "the session was not begun by the rocattach command, so its results are where its settings \
                 made the job write them",
            );
            return (Some(Capture { detached: Some(SystemTime::now()), ..Capture::default() }), called);
        };
        match leftover.take_over(&self.route, &self.window, &self.place, diagnostics) {
            Ok(mut pending) => {
                pending.leave_receipt(process, via, diagnostics);
                deliver(&mut pending, job, called, deadline, diagnostics)
            }
            Err(problem) => (None, Err(undelivered(problem, called, diagnostics))),
        }
    }
}

/// Delivers the capture of a job that exited with its session open.
pub fn salvage(
    stranded: Stranded,
    route: &Route,
    window: &Arc<Window>,
    deadline: Deadline<'_>,
    diagnostics: &mut Diagnostics,
) -> (Option<Capture>, Result<(), Error>) {
    let gone = Problem::new(Cause::Gone, format!("pid {} has exited", stranded.process().pid));
    let error = Error::failed(gone, "Its capture had not been ended, so it may be incomplete.");
    match stranded.deliver(route, window, deadline, diagnostics) {
        Err(problem) => (None, Err(Error::failed(problem, "The job has exited."))),
        delivered => outcome(delivered, SystemTime::now(), Err(error), diagnostics),
    }
}
