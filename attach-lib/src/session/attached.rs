//! A process with a session open, and the one way in which a session ends.

use std::time::{Duration, Instant, SystemTime};

use super::error::{Error, ErrorKind};
use super::event::Event;
use super::explain;
use super::leak::{self, Leak};
use super::ready::{Ready, Step};
use super::target::Target;
use crate::call::Deadline;
use crate::delivery::{OpenCapture, Overrun, Receipt, Terms, Usage, ended_early};
use crate::discover::Identity;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::LockGuard;
use crate::rocm::{Call, Job, SessionRecord, State};

/// For how long a job that is stopped, frozen or traced at the end of its window is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
const BETWEEN_TRIES: Duration = Duration::from_millis(20);

/// Where one process of a group stands.
pub enum Stage {
    Ready(Box<Ready>),
    Attached(Box<Attached>),
    /// Its session or its delivery could not be ended, and that can be tried again.
    Stuck(Box<Attached>),
}

/// The next stage of a process, if it has one, and what is to be said of the step that led there.
pub type Stepped = (Option<Stage>, Vec<Event>);

/// Who began a session.
#[allow(clippy::large_enum_variant, reason = "it is boxed as a whole")]
enum Opener {
    /// We did, and the process can take another capture afterwards.
    We(Box<Ready>),
    /// Another attacher did.
    Another(Target),
    /// Another attacher did, and will come back for the results. We only watch the disks.
    Watched(Target),
    /// Our user did, in a process that has exited.
    Exited(Receipt),
}

/// A process whose capture is not delivered. Dropping it leaves that for a later `stop`.
pub struct Attached {
    opener: Opener,
    /// Another attacher's is found under the job's lock, before the call: it stays within reach if the job exits in that.
    capture: Option<OpenCapture>,
    /// When the attach returned, if we saw that.
    since: Option<SystemTime>,
    /// Why the capture must end before its time, if that is a failure.
    forced: Option<Problem>,
    /// What earlier captures have cost the job, unless that is to be ignored.
    leak: Option<Leak>,
}

impl Attached {
    fn new(opener: Opener, capture: Option<OpenCapture>) -> Box<Self> {
        Box::new(Self { opener, capture, since: None, forced: None, leak: None })
    }

    /// Attaches. If the call has not returned, the session that it will open is still ours to end.
    pub fn begin(
        mut ready: Box<Ready>,
        process: &Identity,
        step: &Step<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Stepped {
        match ready.attach(process, step, diagnostics) {
            Ok((mut capture, leak)) => {
                let at = SystemTime::now();
                capture.began(at, diagnostics);
                let event = Event::Attached { at, directory: capture.directory().map(Into::into) };
                let leak = (!ready.target.force).then_some(leak);
                let attached = Self { since: Some(at), leak, ..*Self::new(Opener::We(ready), Some(capture)) };
                (Some(Stage::Attached(attached.into())), vec![event])
            }
            Err((error, capture)) => (
                capture.map(|it| Stage::Stuck(Self::new(Opener::We(ready), Some(*it)))),
                vec![Event::Failed(error)],
            ),
        }
    }

    /// A process in which another attacher may have left a session or results, unless it could not take a detach.
    pub fn of_another(target: Target, diagnostics: &mut Diagnostics) -> Result<Box<Self>, Problem> {
        match target.check(Call::Detach, diagnostics) {
            Err(problem) if !matches!(problem.cause, Cause::NoSession | Cause::Crashed) => Err(problem),
            _ => Ok(Self::new(Opener::Another(target), None)),
        }
    }

    /// The same process, to be watched, if its session is open. Ending that leaves the results for a `stop`.
    pub fn into_watched(self, process: &Identity, terms: &Terms, workers: usize) -> Option<Box<Self>> {
        let Opener::Another(target) = self.opener else { return None };
        let record = target.job.record().ok().filter(|record| record.state == State::Attached)?;
        let mut capture = OpenCapture::from_job(&target.job, process, record.description.mark.as_ref());
        capture.limit(terms);
        let leak = (!target.force).then(|| Leak::of(&target.job, record.region, workers));
        Some(Self { leak, ..*Self::new(Opener::Watched(target), Some(capture)) }.into())
    }

    /// Whether the session that is watched has ended, or is being ended by somebody else.
    pub fn is_over(&self) -> bool {
        let Some((job, capture)) = self.job().zip(self.capture.as_ref()) else { return true };
        let is_open = |record: SessionRecord| {
            record.state == State::Attached
                && record.description.mark.is_some_and(|mark| mark.token == capture.token)
        };
        if !job.process().is_alive() {
            capture.free_reserves();
        }
        !job.record().is_ok_and(is_open)
    }

    /// A process that has exited with its session open.
    pub fn of_exited(receipt: Receipt) -> Box<Self> {
        Self::new(Opener::Exited(receipt), None)
    }

    /// What we had checked, if the session is ours.
    pub fn ready(&self) -> Option<&Ready> {
        if let Opener::We(ready) = &self.opener { Some(ready) } else { None }
    }

    /// Whether we had to let go of its attach.
    pub fn is_unconfirmed(&self) -> bool {
        self.ready().is_some() && self.since.is_none()
    }

    /// The job, unless it had exited before we came.
    pub fn job(&self) -> Option<&Job> {
        Some(&self.opener.target()?.job)
    }

    /// Looks at what the job has written so far, and at the room for the rest. An error must end the capture.
    pub fn usage(&mut self) -> Option<Result<Usage, Overrun>> {
        let (job, capture) = (&self.opener.target()?.job, self.capture.as_mut()?);
        let usage = capture.usage(job.files()).map_err(|error| {
            ended_early(job.process().pid().as_raw(), "its size cannot be watched")
                .detail(format!("Reason: {error}."))
        });
        let costly = |usage: &Usage| self.leak?.in_capture(usage.expected());
        Some(usage.and_then(|usage| costly(&usage).map_or(Ok(usage), Err)).map_err(Overrun::Room))
    }

    /// Notes why the capture is about to be ended. Gives a warning, unless its detach will fail for that.
    pub fn overrun(&mut self, overrun: Overrun) -> Option<Problem> {
        if let (Opener::Watched(_), Some(capture)) = (&self.opener, &mut self.capture) {
            capture.note_overrun(&overrun);
        }
        match overrun {
            Overrun::MaxSize(warning) => return Some(warning),
            Overrun::Room(problem) => self.forced = Some(problem),
        }
        None
    }

    /// Ends the session if it is open, and delivers the results. Those of a job that has exited are delivered too.
    pub fn end(
        mut self: Box<Self>,
        process: &Identity,
        step: &Step<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Stepped {
        let (is_ours, is_unconfirmed) = (self.ready().is_some(), self.is_unconfirmed());
        let (lock, mut ended) = self.opener.end_session(&mut self.capture, process, step.deadline);
        let job = self.opener.target().map(|target| &target.job);
        if is_unconfirmed && ended.is_ok() {
            let message =
                format!("the attach in pid {} returned late, so its capture is of another time", process.pid);
            ended = Err(Error::failed(Problem::new(Cause::Status, message), "The profiler is detached."));
        }
        if let (Opener::Watched(target), Some(capture)) = (&self.opener, &mut self.capture) {
            if ended.is_ok() {
                capture.set_aside(target.job.files(), step.deadline);
            }
            drop(lock);
            return (ended.is_err().then_some(Stage::Stuck(self)), Vec::new());
        }
        match self.capture.as_ref().and_then(OpenCapture::noted_overrun) {
            Some(Overrun::MaxSize(warning)) => diagnostics.warn(warning),
            Some(Overrun::Room(problem)) => self.forced = Some(problem),
            None => {}
        }
        let is_over = ended.as_ref().err().is_none_or(has_ended_session);
        let mut delivered = None;
        if let (true, Some(capture)) = (is_over, &mut self.capture) {
            if ended.as_ref().is_err_and(|error| error.cause() == Cause::Crashed) {
                let cause = capture
                    .nearly_full_disk()
                    .map(|disk| format!("{disk} The tool aborts when a disk is full."));
                ended = ended.map_err(|error| error.detailed(cause));
            }
            let (view, failure) = (job.and_then(|job| job.files()), ended.as_ref().err().map(Error::problem));
            let taken = if is_ours {
                Ok(())
            } else {
                capture.take_over(step.output_choice, step.windows, diagnostics)
            };
            let problem = match taken
                .and_then(|()| capture.deliver(view, failure, (step.deadline, step.terms), diagnostics))
            {
                Ok((files, problem)) => {
                    job.iter().for_each(|job| leak::count(job, &files, capture.written()));
                    delivered = Some(files);
                    problem
                }
                Err(problem) => Some(problem),
            };
            // If the detach has failed too, that comes first.
            match (problem, &ended) {
                (Some(problem), Ok(())) => ended = Err(Error::failed(problem, "The profiler is detached.")),
                (Some(problem), Err(_)) => diagnostics.warn(problem),
                (None, _) => {}
            }
        }
        drop(lock);
        match (self.forced.take(), &ended) {
            (Some(forced), Ok(())) => {
                ended = Err(Error::failed(forced, "The profiler is detached, and the files are whole."))
            }
            (forced, _) => diagnostics.warnings.extend(forced),
        }

        let can_go_on = delivered.is_none()
            && self.job().is_some_and(|job| job.process().is_alive())
            && ended.as_ref().is_err_and(|error| error.cause() != Cause::NoSession);
        let is_fit = ended.is_ok() || (is_unconfirmed && delivered.is_some());
        let delivered = delivered.map(|mut capture| {
            capture.attached = self.since;
            Event::Delivered(capture)
        });
        let events =
            delivered.into_iter().chain([ended.map_or_else(Event::Failed, |()| Event::Detached)]).collect();
        if can_go_on {
            return (Some(Stage::Stuck(self)), events);
        }
        match self.opener {
            Opener::We(ready) if is_fit => (Some(Stage::Ready(ready)), events),
            _ => (None, events),
        }
    }
}

impl Opener {
    fn target(&self) -> Option<&Target> {
        match self {
            Self::We(ready) => Some(&ready.target),
            Self::Another(target) | Self::Watched(target) => Some(target),
            Self::Exited(_) => None,
        }
    }

    /// Has the job end its session, and finds its capture. The lock is to be held until that is delivered.
    fn end_session(
        &self,
        capture: &mut Option<OpenCapture>,
        process: &Identity,
        deadline: Deadline<'_>,
    ) -> (Option<LockGuard<'_>>, Result<(), Error>) {
        let target = match self {
            Self::We(ready) => &ready.target,
            Self::Another(target) | Self::Watched(target) => target,
            Self::Exited(receipt) => {
                let gone = Problem::new(Cause::Gone, format!("pid {} has exited", process.pid));
                let error = match OpenCapture::from_receipt(receipt.clone()) {
                    Ok(found) => {
                        *capture = Some(found);
                        Error::failed(gone, "Its capture had not been ended, so it may be incomplete.")
                    }
                    Err(problem) => Error::failed(problem, "The job has exited."),
                };
                return (None, Err(error));
            }
        };
        let is_ours = matches!(self, Self::We(_) | Self::Watched(_));
        let mut attempt = || match target.lock() {
            Ok((lock, record)) => {
                let mark = record.description.mark.as_ref();
                let capture = match capture {
                    Some(capture) if is_ours => capture,
                    _ => capture.insert(OpenCapture::from_job(&target.job, process, mark)),
                };
                (Some(lock), detach(target, record, capture, deadline))
            }
            Err(problem) => (None, Err(Error::from(problem))),
        };
        let (mut lock, mut ended) = attempt();
        let (start, first) = (Instant::now(), ended.clone());
        while ended
            .as_ref()
            .is_err_and(|error| matches!(error.cause(), Cause::Stopped | Cause::Frozen | Cause::Traced))
        {
            if start.elapsed() > PATIENCE || deadline.is_over(start.elapsed()) {
                ended = first;
                break;
            }
            drop(lock);
            std::thread::sleep(BETWEEN_TRIES);
            (lock, ended) = attempt();
        }
        let has_begun = is_ours || capture.is_some();
        let is_refusal =
            |error: &Error| !is_ours && error.kind() == ErrorKind::Refused && error.cause() != Cause::Gone;
        (
            lock,
            ended.map_err(|error| {
                if has_begun && !is_refusal(&error) {
                    error.map_refusal(|it| explain::not_detached(&target.job, it))
                } else {
                    error
                }
            }),
        )
    }
}

/// Calls detach, unless an earlier call has done so and only the results are left.
fn detach(
    target: &Target,
    record: SessionRecord,
    capture: &mut OpenCapture,
    deadline: Deadline<'_>,
) -> Result<(), Error> {
    let (job, state) = (&target.job, record.state);
    if record.description.mark.as_ref().is_some_and(|mark| mark.token != capture.token) {
        return Err(explain::no_session(job, state).into());
    }
    if state != State::Attached && capture.is_undelivered() {
        return explain::of_ended_session(job, state);
    }
    explain::check_state(job, state, Call::Detach)?;
    let view = job.files();
    capture.before_detach(view);
    capture.check_room(view).or_else(|problem| Diagnostics::new(target.force).guess(problem))?;
    capture.free_reserves();
    target.detach(record, deadline)
}

/// Whether the job writes no more after this error, so that what it wrote can be delivered.
fn has_ended_session(error: &Error) -> bool {
    error.kind() == ErrorKind::Failed && matches!(error.cause(), Cause::Gone | Cause::Status | Cause::Crashed)
}
