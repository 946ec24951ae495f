//! One process's sessions: check, attach, detach, deliver.

mod error;
mod group;
mod marker;
mod results;
mod target;
mod verdict;

use std::time::{Duration, Instant, SystemTime};

pub use error::{Error, ErrorKind};
pub use group::in_parallel;
pub use marker::{Call, CaptureMark, Marker, State};
pub use results::{Capture, CapturedFile, Destination, Output, check_in_place};
pub use target::Target;

use crate::call::Patience;
use crate::problem::{Cause, Problem, Remarks};
use crate::process::Pid;
use crate::rocm::{Job, Listener, Request, Settings, Wishes, names};
use results::Pending;

/// What the user asks of every process.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The tool and its settings.
    pub wishes: Wishes,
    /// Where results are delivered. Without it they stay wherever the settings make the job put them.
    pub output: Option<Output>,
    /// Whether checks that rest on a guess only warn.
    pub force: bool,
}

/// A process, as the user came to it.
pub struct Subject {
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
struct Open {
    token: u64,
    pending: Option<Pending>,
    /// Whether the detach is still to be called.
    attached: bool,
    since: Option<SystemTime>,
}

/// The means to attach to one process, again and again. Dropping it leaves the process as it is.
pub struct Attacher {
    target: Target,
    via: Option<(Pid, u64)>,
    /// Missing where a session was taken over only to be ended.
    request: Option<Request>,
    destination: Option<Destination>,
    open: Option<Open>,
    touched: bool,
    /// What there is to say so far. The caller may take it at any time.
    pub remarks: Remarks,
    /// The captures delivered so far. The caller may take them at any time.
    pub captures: Vec<Capture>,
}

impl Attacher {
    /// Runs every check for an attach, and changes nothing.
    pub fn check(subject: Subject, plan: &Plan) -> Result<Self, Error> {
        let checked = || {
            let mut this = Self::new(subject.job, subject.listener, subject.via, plan)?;
            let job = &this.target.job;
            this.target.check(Call::Attach, &mut this.remarks)?;
            let request = Request::new(job, &plan.wishes, &mut this.remarks)?;
            match &plan.output {
                Some(output) => {
                    this.destination =
                        Some(Destination::check(job, &request, output, &subject.place, &mut this.remarks)?)
                }
                None => check_in_place(job, &request, &mut this.remarks)?,
            }
            Ok(Self { request: Some(request), ..this })
        };
        checked().map_err(Error::refused)
    }

    /// Takes over what an earlier attacher left: an open session, or results that it did not deliver.
    ///
    /// They go where that attacher was told to put them, unless `plan` has an output.
    pub fn resume(subject: Subject, plan: &Plan) -> Result<Self, Error> {
        let resumed = || {
            let mut this = Self::new(subject.job, subject.listener, subject.via, plan)?;
            let job = &this.target.job;
            let refusal = this.target.check(Call::Detach, &mut this.remarks).err();
            let mark = this.target.marker.capture()?;
            match (refusal, &mark) {
                (None, _) => {}
                (Some(problem), Some(mark))
                    if problem.cause == Cause::NoSession && Pending::is_owed(job, mark) => {}
                (Some(problem), _) => return Err(problem),
            }
            let pending = mark.as_ref().and_then(|mark| {
                Pending::resume(job, mark, plan.output.as_ref(), &subject.place, &mut this.remarks)
            });
            let attached = this.target.marker.state()? == State::Attached;
            Ok(Self {
                open: Some(Open { token: mark.map_or(0, |mark| mark.token), pending, attached, since: None }),
                ..this
            })
        };
        resumed().map_err(Error::refused)
    }

    fn new(job: Job, listener: Listener, via: Option<(Pid, u64)>, plan: &Plan) -> Result<Self, Problem> {
        let target = Target::new(job, listener, plan.force)?;
        Ok(Self {
            target,
            via,
            request: None,
            destination: None,
            open: None,
            touched: false,
            remarks: Remarks::new(plan.force),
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

    /// The directory in which the open session's results will be.
    pub fn capture_directory(&self) -> Option<&std::path::Path> {
        self.open.as_ref()?.pending.as_ref().map(Pending::directory)
    }

    /// When the open session began, if it began here.
    pub fn attached_since(&self) -> Option<SystemTime> {
        self.open.as_ref()?.since
    }

    /// Attaches. After an error nothing is left open, unless its kind is [`ErrorKind::Unknown`].
    pub fn attach(&mut self, patience: Patience<'_>) -> Result<(), Error> {
        let touched = self.touched;
        let refuse = |problem| {
            if touched {
                Error::failed(problem, "The profiler is not attached.")
            } else {
                Error::refused(problem)
            }
        };
        let (target, job) = (&self.target, &self.target.job);
        let request = self.request.as_mut().ok_or_else(|| refuse(verdict::no_session(job, State::Idle)))?;
        let _lock = target.claim(Call::Attach).map_err(refuse)?;
        if request.first
            && job.environment.get(names::TOOL_ATTACHED).is_none()
            && matches!(job.libc.environment.get(names::TOOL_ATTACHED), Ok(Some(_)))
        {
            return Err(refuse(verdict::overtaken(job)));
        }
        let earlier =
            target.marker.capture().map_err(refuse)?.filter(|mark| mark.token != target.last_token());
        if let Some(owed) = earlier.as_ref().filter(|mark| Pending::is_owed(job, mark)) {
            // This attach would overwrite the only record of where they are.
            let pending = Pending::resume(job, owed, None, "", &mut self.remarks);
            let delivered = pending
                .map(|pending| pending.deliver(job, patience, &mut self.remarks))
                .transpose()
                .map_err(refuse)?;
            delivered
                .into_iter()
                .filter(|capture| !capture.files.is_empty())
                .for_each(|capture| self.remarks.note(verdict::delivered_late(&capture)));
        }

        let token = target.new_token().map_err(refuse)?;
        let mut settings: Settings = request.settings.clone();
        let pending = self
            .destination
            .as_mut()
            .map(|to| to.open(job, token, earlier.as_ref(), &mut settings))
            .transpose()
            .map_err(refuse)?;
        CaptureMark { token, via: self.via, paths: pending.as_ref().map(Pending::paths) }.send(&mut settings);

        let result = target
            .call(Call::Attach, Some((&settings, &request.path)), patience)
            .map_err(|error| error.or_refuse(refuse));
        self.touched |= !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused);
        match &result {
            Ok(()) => {
                request.first = false;
                self.open = Some(Open { token, pending, attached: true, since: Some(SystemTime::now()) });
            }
            Err(error) if error.kind() == ErrorKind::Unknown => {}
            Err(_) => pending
                .into_iter()
                .for_each(|pending| drop(pending.deliver(job, patience, &mut Remarks::default()))),
        }
        result
    }

    /// Detaches and delivers the results. Those of a job that has exited are delivered too.
    pub fn detach(&mut self, patience: Patience<'_>) -> Result<(), Error> {
        let (target, job) = (&self.target, &self.target.job);
        let Some(open) = self.open.take() else {
            return Err(Error::refused(verdict::no_session(job, State::Idle)));
        };
        let touched = self.touched;
        let refuse =
            |problem| if touched { verdict::not_detached(job, problem) } else { Error::refused(problem) };

        let lock = if open.attached { target.claim(Call::Detach) } else { target.claim(Call::Attach) };
        let result = lock.as_ref().map_err(|problem| refuse(problem.clone())).and_then(|_| {
            match target.marker.capture().map_err(refuse)? {
                Some(mark) if mark.token != open.token => Err(refuse(verdict::no_session(job, State::Idle))),
                _ if open.attached => {
                    target.call(Call::Detach, None, patience).map_err(|error| error.or_refuse(refuse))
                }
                _ => verdict::of_earlier_call(job, target.marker.state().map_err(refuse)?),
            }
        });
        let ended = SystemTime::now();
        match &result {
            Err(error) if error.cause() == Cause::Gone => wait_for_exit(job),
            Err(error) if !matches!(error.cause(), Cause::Status | Cause::Crashed) => {
                // The session may still be open, and this can be tried again.
                self.open = Some(open)
                    .filter(|_| error.cause() != Cause::NoSession && error.kind() != ErrorKind::Unknown);
                return result;
            }
            _ => {}
        }

        let capture = open.pending.map_or_else(
            || Ok(Capture::default()),
            |pending| pending.deliver(job, patience, &mut self.remarks),
        );
        let capture = capture.map_err(|problem| {
            result.clone().err().unwrap_or_else(|| Error::failed(problem, "The profiler is detached."))
        })?;
        self.captures.push(Capture { attached: open.since, detached: Some(ended), ..capture });
        result
    }
}

/// Whether there is anything for `stop` to do or to report: a session, a call, or results to deliver.
pub fn has_unfinished_session(job: &Job) -> bool {
    let marker = Marker::of(job);
    !matches!(marker.state(), Ok(State::Idle | State::Failed(..)))
        || marker.capture().is_ok_and(|mark| mark.is_some_and(|mark| Pending::is_owed(job, &mark)))
}

/// Gives a process that is on its way out the moment that it needs to finish its files.
fn wait_for_exit(job: &Job) {
    let start = Instant::now();
    while job.process().is_alive() && !job.maps.is_stale() && start.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_millis(2));
    }
}
