//! One process's sessions: check, attach, detach, deliver.

mod error;
mod group;
mod marker;
mod others;
mod results;
mod target;
mod verdict;

use std::path::Path;
use std::time::SystemTime;

pub use error::{Error, ErrorKind};
pub use group::in_parallel;
pub use marker::{Call, CaptureMark, Marker, State};
pub use others::has_unfinished_session;
pub use results::{Capture, CapturedFile, Destination, Output, check_in_place};
pub use target::Target;

use crate::call::Deadline;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::Pid;
use crate::rocm::{Job, Listener, Request, ToolOptions};
use results::Pending;

/// What the user asks of every process.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The tool and its settings.
    pub tool_options: ToolOptions,
    /// Where results are delivered. Without it they stay wherever the settings make the job put them.
    pub output: Option<Output>,
    /// Whether checks that rest on a guess only warn.
    pub force: bool,
}

/// A process, as the user came to it.
pub struct Worker {
    /// The process.
    pub job: Job,
    /// How it listens.
    pub listener: Listener,
    /// The host or container whose name its results carry.
    pub place: String,
    /// The process that the user named, if this is a descendant of it, and that one's start time.
    pub via: Option<(Pid, u64)>,
}

/// An attach whose results have not been delivered.
enum Open {
    /// We made it.
    Ours { token: u64, since: SystemTime, pending: Option<Pending> },
    /// Another attacher did. Its results go to `output`, or else where that one was told.
    Inherited { output: Option<Output> },
}

/// The means to attach to one process, again and again. Dropping it leaves the process as it is.
pub struct Attacher {
    target: Target,
    place: String,
    via: Option<(Pid, u64)>,
    /// Missing where a session was taken over only to be ended.
    request: Option<Request>,
    destination: Option<Destination>,
    open: Option<Open>,
    /// The token of our latest attach, if we have made one.
    latest: Option<u64>,
    /// What there is to say so far. The caller may take it at any time.
    pub diagnostics: Diagnostics,
    /// The captures delivered so far. The caller may take them at any time.
    pub captures: Vec<Capture>,
}

impl Attacher {
    /// Runs every check for an attach, and changes nothing.
    pub fn check(subject: Worker, plan: &Plan) -> Result<Self, Error> {
        let checked = || {
            let mut this = Self::new(subject, plan)?;
            let (job, diagnostics) = (&this.target.job, &mut this.diagnostics);
            this.target.check(Call::Attach, diagnostics)?;
            let request = Request::new(job, &plan.tool_options, diagnostics)?;
            match &plan.output {
                Some(output) => {
                    this.destination =
                        Some(Destination::check(job, &request, output, &this.place, diagnostics)?)
                }
                None => check_in_place(job, &request, diagnostics)?,
            }
            Ok(Self { request: Some(request), ..this })
        };
        checked().map_err(Error::refused)
    }

    /// Takes over what an earlier attacher left: an open session, or results that it did not deliver.
    ///
    /// They go where that attacher was told to put them, unless `plan` has an output.
    pub fn resume(subject: Worker, plan: &Plan) -> Result<Self, Error> {
        let mut this = Self::new(subject, plan).map_err(Error::refused)?;
        match this.target.check(Call::Detach, &mut this.diagnostics) {
            Err(problem) if problem.cause != Cause::NoSession => Err(Error::refused(problem)),
            _ => Ok(Self { open: Some(Open::Inherited { output: plan.output.clone() }), ..this }),
        }
    }

    fn new(Worker { job, listener, place, via }: Worker, plan: &Plan) -> Result<Self, Problem> {
        let (target, diagnostics) = (Target::new(job, listener, plan.force)?, Diagnostics::new(plan.force));
        Ok(Self {
            target,
            place,
            via,
            request: None,
            destination: None,
            open: None,
            latest: None,
            diagnostics,
            captures: Vec::new(),
        })
    }

    /// The process and its means of being called.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The tool path and the variables that the next attach would send, as far as they are known.
    pub fn preview(&self) -> Option<Request> {
        let mut request = self.request.clone()?;
        self.destination.iter().for_each(|destination| destination.preview(&mut request.settings));
        Some(request)
    }

    /// The directory in which the results of our open session will be.
    pub fn capture_directory(&self) -> Option<&Path> {
        let Some(Open::Ours { pending, .. }) = &self.open else { return None };
        pending.as_ref().map(Pending::directory)
    }

    /// When our open session began.
    pub fn attached_since(&self) -> Option<SystemTime> {
        let Some(Open::Ours { since, .. }) = &self.open else { return None };
        Some(*since)
    }

    /// Attaches. After an error nothing is left open, unless its kind is [`ErrorKind::Unknown`].
    pub fn attach(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let (target, job, first) = (&self.target, &self.target.job, self.latest.is_none());
        let refuse = |problem| {
            if first {
                Error::refused(problem)
            } else {
                Error::failed(problem, "The profiler is not attached.")
            }
        };
        let request = self.request.as_ref().ok_or_else(|| refuse(verdict::no_session(job, State::Idle)))?;

        let (_lock, state) = target.claim().map_err(refuse)?;
        verdict::of_state(job, state, Call::Attach).map_err(refuse)?;
        if first && request.first {
            others::check_not_overtaken(job).map_err(refuse)?;
        }
        let earlier = target.marker.capture().map_err(refuse)?.filter(|mark| Some(mark.token) != self.latest);
        if let Some(mark) = &earlier {
            others::deliver_late(job, mark, &self.place, deadline, &mut self.diagnostics).map_err(refuse)?;
        }

        let token = crate::sys::random().map_err(|errno| refuse(job.process().explain(errno.into())))?;
        let mut settings = request.settings.clone();
        let pending = self
            .destination
            .as_mut()
            .map(|to| to.open(job, token, earlier.as_ref(), &mut settings))
            .transpose()
            .map_err(refuse)?;
        if !first && earlier.is_none() {
            settings.leave_out(&request.settings);
        }
        CaptureMark { token, via: self.via, paths: pending.as_ref().map(Pending::paths) }.send(&mut settings);

        let result = target
            .call(Call::Attach, Some((&settings, &request.path)), deadline)
            .map_err(|error| error.or_refuse(refuse));
        match &result {
            Ok(()) => {
                (self.latest, self.open) =
                    (Some(token), Some(Open::Ours { token, since: SystemTime::now(), pending }))
            }
            Err(error) if error.kind() == ErrorKind::Unknown => {}
            Err(_) => pending
                .into_iter()
                .for_each(|pending| drop(pending.deliver(job, deadline, &mut Diagnostics::default()))),
        }
        result
    }

    /// Detaches and delivers the results. Those of a job that has exited are delivered too.
    ///
    /// After an error that leaves the session open, this can be tried again.
    pub fn detach(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let (target, job) = (&self.target, &self.target.job);
        let Some(open) = self.open.take() else {
            return Err(Error::refused(verdict::no_session(job, State::Idle)));
        };
        let ours = if let Open::Ours { token, .. } = open { Some(token) } else { None };
        let refuse = |problem| {
            if ours.is_some() { verdict::not_detached(job, problem) } else { Error::refused(problem) }
        };

        let (claimed, mut leftover) = (target.claim(), None);
        let result = claimed.as_ref().map_err(|problem| refuse(problem.clone())).and_then(|(_, state)| {
            let mark = target.marker.capture().map_err(refuse)?;
            // Found before the call, so that it stays within reach if the job exits during it.
            leftover = mark.as_ref().filter(|_| ours.is_none()).and_then(|mark| Pending::left_by(job, mark));
            match verdict::of_state(job, *state, Call::Detach) {
                Ok(()) if ours.is_some() && mark.is_some_and(|mark| Some(mark.token) != ours) => {
                    Err(refuse(verdict::no_session(job, *state)))
                }
                Ok(()) => target.call(Call::Detach, None, deadline).map_err(|error| error.or_refuse(refuse)),
                Err(problem)
                    if problem.cause == Cause::NoSession
                        && leftover.as_ref().is_some_and(|leftover| leftover.is_owed()) =>
                {
                    verdict::of_earlier_call(job, *state)
                }
                Err(problem) => Err(refuse(problem)),
            }
        });
        let detached = Some(SystemTime::now());
        let is_over = |error: &Error| {
            error.kind() == ErrorKind::Failed
                && matches!(error.cause(), Cause::Gone | Cause::Status | Cause::Crashed)
        };
        if let Some(error) = result.as_ref().err().filter(|error| !is_over(error)) {
            self.open = Some(open)
                .filter(|_| error.cause() != Cause::NoSession && error.kind() != ErrorKind::Unknown);
            return result;
        }

        if ours.is_none() && leftover.is_none() {
            self.diagnostics.note(
                "the session was not begun by the rocattach command, so its results are where its settings \
                 made the job write them",
            );
        }
        let (attached, pending) = match open {
            Open::Ours { since, pending, .. } => (Some(since), Ok(pending)),
            Open::Inherited { output } => (
                None,
                leftover.map_or(Ok(None), |leftover| {
                    leftover.take_over(job, output.as_ref(), &self.place, &mut self.diagnostics)
                }),
            ),
        };
        let delivered = pending.and_then(|pending| {
            pending.map(|pending| pending.deliver(job, deadline, &mut self.diagnostics)).transpose()
        });
        match delivered {
            Ok(capture) => self.captures.push(Capture { attached, detached, ..capture.unwrap_or_default() }),
            Err(problem) if result.is_ok() => {
                return Err(Error::failed(problem, "The profiler is detached."));
            }
            Err(problem) => self.diagnostics.warn(problem),
        }
        result
    }
}
