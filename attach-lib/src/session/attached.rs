//! A process with a session open, and the end of that session.

use std::path::Path;
use std::time::SystemTime;

use super::error::{Error, ErrorKind};
use super::explain;
use super::leak::{self, Leak};
use super::ready::Ready;
use super::target::Target;
use crate::call::Deadline;
use crate::delivery::{Capture, Delivered, Ending, Overrun, Pending, Usage, Windows};
use crate::discover::Identity;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::{Call, Job, Record, State};

/// A process whose capture we have begun and not delivered. Dropping it leaves that for a later `stop`.
pub struct Attached {
    pub(super) ready: Ready,
    pending: Pending,
    /// When the attach returned.
    pub since: SystemTime,
    /// Why the capture must end before its time, if that is a failure.
    forced: Option<Problem>,
    /// What earlier captures have cost the job, unless that is to be ignored.
    leak: Option<Leak>,
}

/// What a detach has led to.
#[allow(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Detached {
    /// The capture is complete, and the process can take another.
    Done(Ready, Capture),
    /// The session or its delivery is still open, and the detach can be tried again.
    Stuck(Attached, Error),
    /// The session has ended badly, with whatever the job wrote.
    Failed(Option<Capture>, Error),
}

impl Attached {
    /// Attaches. After an error nothing is left open, unless its kind is [`ErrorKind::Unknown`].
    pub fn begin(
        mut ready: Ready,
        (windows, workers): (&Windows, usize),
        (process, via): (&Identity, Option<i32>),
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Error> {
        let (mut pending, leak) = ready.attach(windows, workers, deadline, diagnostics)?;
        let leak = (!ready.target.force).then_some(leak);
        let since = SystemTime::now();
        pending.began(since);
        pending.leave_receipt(process, via, diagnostics);
        Ok(Self { ready, pending, since, forced: None, leak })
    }

    /// Looks at what the job has written so far, and at the room for the rest.
    pub fn usage(&mut self) -> Usage {
        self.pending.usage(&self.ready.target.job)
    }

    /// Why a capture with this usage must end for the sake of the job's memory, if it must.
    pub fn memory_overrun(&self, usage: &Usage) -> Option<Overrun> {
        self.leak?.in_capture(usage.expected()).map(Overrun::Room)
    }

    /// Notes why the capture is about to be ended. Gives a warning, unless its detach will fail for that.
    pub fn overrun(&mut self, overrun: Overrun) -> Option<Problem> {
        match overrun {
            Overrun::MaxSize(warning) => return Some(warning),
            Overrun::Room(problem) => self.forced = Some(problem),
        }
        None
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.ready.target.job
    }

    /// The directory in which the results will be, unless they stay where the job writes them.
    pub fn directory(&self) -> Option<&Path> {
        self.pending.directory()
    }

    /// Detaches and delivers the results. Those of a job that has exited are delivered too.
    pub fn detach(mut self, deadline: Deadline<'_>, diagnostics: &mut Diagnostics) -> Detached {
        self.pending.before_detach();
        let (target, job) = (&self.ready.target, &self.ready.target.job);
        let (lock, called) = match target.lock() {
            Ok((lock, record)) => (Some(lock), self.end_session(record, deadline)),
            Err(problem) => (None, Err(problem.into())),
        };
        let called = called.map_err(|error| error.map_refusal(|problem| explain::not_detached(job, problem)));
        let (capture, result) = match called {
            Err(error) if error.cause() == Cause::NoSession => return Detached::Failed(None, error),
            Err(error) if !has_ended_session(&error) => (None, Err(error)),
            called => deliver(&mut self.pending, job, called, deadline, diagnostics),
        };
        drop(lock);
        let capture = capture.map(|capture| Capture { attached: Some(self.since), ..capture });
        let result = match (result, self.forced.take()) {
            (Ok(()), Some(forced)) => {
                Err(Error::failed(forced, "The profiler is detached, and the files are whole."))
            }
            (result, forced) => {
                diagnostics.warnings.extend(forced);
                result
            }
        };
        match (capture, result) {
            (None, Err(error)) if job.process().is_alive() => Detached::Stuck(self, error),
            (capture, Err(error)) => Detached::Failed(capture, error),
            (capture, Ok(())) => Detached::Done(self.ready, capture.unwrap_or_default()),
        }
    }

    fn end_session(&self, record: Record, deadline: Deadline<'_>) -> Result<(), Error> {
        let target = &self.ready.target;
        if record.description.mark.as_ref().is_some_and(|mark| mark.token != self.pending.token()) {
            return Err(explain::no_session(&target.job, record.state).into());
        }
        end_session(target, record, self.pending.is_owed(), deadline)
    }
}

/// Calls detach, unless an earlier call has done so and only its results are `owed`.
pub fn end_session(target: &Target, record: Record, owed: bool, deadline: Deadline<'_>) -> Result<(), Error> {
    let state = record.state;
    match state {
        State::Idle if owed => Ok(()),
        State::Failed(call, status) if owed => Err(explain::failed(&target.job, call, status)),
        State::Crashed(_) if owed => explain::check_state(&target.job, state, Call::Detach)
            .map_err(|problem| Error::failed(problem, "The capture may be incomplete.")),
        _ => {
            explain::check_state(&target.job, state, Call::Detach)?;
            target.detach(record, deadline)
        }
    }
}

/// Whether the job writes no more after this error, so that what it wrote can be delivered.
pub fn has_ended_session(error: &Error) -> bool {
    error.kind() == ErrorKind::Failed && matches!(error.cause(), Cause::Gone | Cause::Status | Cause::Crashed)
}

/// Delivers a capture whose detach has ended as `called` says.
pub fn deliver(
    pending: &mut Pending,
    job: &Job,
    called: Result<(), Error>,
    deadline: Deadline<'_>,
    diagnostics: &mut Diagnostics,
) -> (Option<Capture>, Result<(), Error>) {
    let detached = SystemTime::now();
    let (ending, called) = match called {
        Ok(()) => (Ending::Well, Ok(())),
        Err(error) if error.cause() == Cause::Crashed => {
            let cause =
                pending.nearly_full_disk().map(|disk| format!("{disk} The tool aborts when a disk is full."));
            (Ending::Crashed, Err(error.detailed(cause)))
        }
        Err(error) => (Ending::Badly, Err(error)),
    };
    if called.is_ok() {
        pending.ended();
    }
    let delivered = pending.deliver(job.view.as_ref().ok(), ending, deadline, diagnostics);
    if let Ok(Delivered { capture, .. }) = &delivered {
        leak::count(job, capture, pending.written());
    }
    outcome(delivered, detached, called, diagnostics)
}

/// What a detach and its delivery add up to. Files that are not whole are listed, and are a failure.
pub fn outcome(
    delivered: Result<Delivered, Problem>,
    detached: SystemTime,
    called: Result<(), Error>,
    diagnostics: &mut Diagnostics,
) -> (Option<Capture>, Result<(), Error>) {
    let (capture, problem) = match delivered {
        Ok(Delivered { capture, flaw }) => (Some(Capture { detached: Some(detached), ..capture }), flaw),
        Err(problem) => (None, Some(problem)),
    };
    match problem {
        Some(problem) => (capture, Err(undelivered(problem, called, diagnostics))),
        None => (capture, called),
    }
}

/// The error of a failed delivery. If the detach has failed too, that comes first.
pub fn undelivered(problem: Problem, called: Result<(), Error>, diagnostics: &mut Diagnostics) -> Error {
    match called {
        Ok(()) => Error::failed(problem, "The profiler is detached."),
        Err(error) => {
            diagnostics.warn(problem);
            error
        }
    }
}
