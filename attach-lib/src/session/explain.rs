//! Puts a session's states and a call's endings into words.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::error::Error;
use crate::call::{CallError, Deadline, Ending, Fault};
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{Maps, Pid};
use crate::resolve::Libc;
use crate::rocm::{Call, Job, RegisterStatus, State, names};
use crate::text::for_terminal;

/// Why a thread did not take a call.
pub(super) enum Miss {
    /// It is not where it can be borrowed.
    Unfit,
    /// It is on a stack below which the job's data may lie.
    ForeignStack,
    /// It waited for a lock in the chain, and has its own state back.
    Withdrawn,
    /// It is starting another attacher's call.
    InAChain,
    /// The program is no longer the one that was examined.
    Changed,
    /// The call could not be set up.
    Error(CallError),
}

impl From<CallError> for Miss {
    fn from(error: CallError) -> Self {
        Self::Error(error)
    }
}

impl Miss {
    /// Whether another thread may do.
    pub fn is_of_the_thread(&self) -> bool {
        matches!(
            self,
            Self::ForeignStack
                | Self::Withdrawn
                | Self::Error(CallError::StackTooSmall { .. } | CallError::ThreadGone)
        )
    }
}

const CHECKPOINT: &str =
    "checkpoint the job and restart it when you can: it may later hang in dlopen or at exit.";

fn pid(job: &Job) -> Pid {
    job.process().pid()
}

/// A sentence with the command that ends the job's session in it.
fn with_stop(before: &str, job: &Job, after: &str) -> Fix {
    fix![before, "`", Control::Stop, format!(" {}`{after}", pid(job))]
}

/// Refuses `call` unless a job in `state` can take it.
pub(super) fn check_state(job: &Job, state: State, call: Call) -> Result<(), Problem> {
    let pid = pid(job);
    Err(match (state, call) {
        (State::Idle | State::Failed(..), Call::Attach) | (State::Attached, Call::Detach) => return Ok(()),
        (State::Idle | State::Failed(..), Call::Detach) => no_session(job, state),
        (State::Attached, Call::Attach) => {
            Problem::new(Cause::SessionOpen, format!("pid {pid} has a session open already"))
                .detail("ROCm would start its tool a second time.")
                .fix(with_stop("end that session with ", job, "."))
        }
        (State::Running(earlier), _) => in_flight(job, earlier.name()),
        (State::Crashed(earlier), _) => {
            Problem::new(Cause::Crashed, format!("an earlier {} crashed in pid {pid}", earlier.name()))
                .detail("The job survived, but ROCm in it may hold locks or be half set up.")
                .fix(CHECKPOINT)
        }
    })
}

/// How the session of a job has ended that is in `state`, and has results that nobody has delivered.
pub(super) fn of_ended_session(job: &Job, state: State) -> Result<(), Error> {
    match state {
        State::Idle => Ok(()),
        State::Failed(call, status) => Err(failed(job, call, status)),
        State::Crashed(_) => check_state(job, state, Call::Detach)
            .map_err(|it| Error::failed(it, "The capture may be incomplete.")),
        State::Attached | State::Running(_) => Ok(check_state(job, state, Call::Detach)?),
    }
}

/// What went wrong in the job's last call, if it returned a failure.
pub fn last_failure(job: &Job, state: State) -> Option<Problem> {
    let State::Failed(call, status) = state else { return None };
    Some(failed(job, call, status).with_aftermath())
}

fn in_flight(job: &Job, call: &str) -> Problem {
    Problem::new(Cause::Busy, format!("an earlier {call} is still running in pid {}", pid(job))).fix(fix![
        "try again when `",
        Control::List,
        "` no longer shows it in flight."
    ])
}

pub(super) fn no_session(job: &Job, state: State) -> Problem {
    let problem = Problem::new(Cause::NoSession, format!("pid {} has no session open", pid(job)));
    match state {
        State::Failed(call, status) => problem.detail(format!(
            "Its last {} failed with status {} ({}).",
            call.name(),
            status.0,
            explained(job, status).0
        )),
        _ => problem.detail("ROCm would write the last session's results a second time."),
    }
    .fix(fix!["open one with `rocattach start`; `", Control::List, "` shows which are open."])
}

/// Gives a process that is on its way out, or into another program, the moment that this takes.
fn wait_for_departure(job: &Job) -> Option<Problem> {
    let start = Instant::now();
    while departure(job).is_none() && start.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_millis(2));
    }
    departure(job)
}

/// The problem of a job that has exited or has become another program, if it has.
pub(super) fn departure(job: &Job) -> Option<Problem> {
    let replaced = || Problem::new(Cause::Gone, format!("pid {} has replaced its program by exec", pid(job)));
    let stale = job.maps.is_stale();
    if job.process().is_alive() { stale.then(replaced) } else { Some(job.process().gone()) }
}

/// The error of a session that we opened and could not close.
pub(super) fn not_detached(job: &Job, problem: Problem) -> Error {
    match problem.cause {
        Cause::Gone => Error::failed(problem, "The profiler was attached, so the capture may be incomplete."),
        Cause::NoSession => {
            let problem = Problem::new(
                Cause::NoSession,
                format!("someone else has ended the session in pid {}", pid(job)),
            );
            Error::failed(problem, "Its results went to them.")
        }
        Cause::Crashed => Error::failed(problem, ""),
        _ => {
            let stop = with_stop("run ", job, ".");
            let fix = match problem.fix.clone() {
                Some(first) => first.then(" Then ").then(stop),
                None => stop,
            };
            Error::failed(problem.fix(fix), "The profiler is still attached.")
        }
    }
}

/// Why no call was started on thread `tid`.
pub(super) fn missed(job: &Job, tid: Option<Pid>, miss: Miss) -> Problem {
    let (process, pid) = (job.process(), pid(job));
    let condition = || tid.and_then(|tid| process.check_condition(tid).err());
    let none_to_borrow =
        || Problem::new(Cause::NoThread, format!("pid {pid} has no thread that is safe to borrow"));
    departure(job).unwrap_or_else(|| match miss {
        Miss::Unfit => none_to_borrow()
            .detail(format!(
                "It has no {} thread, as with ROCm 7.1 and 7.2, and none that is asleep and could \
                     start one.",
                names::HELPER_THREAD
            ))
            .detail("Any other thread may hold a lock that the call needs.")
            .fix(
                fix![
                    "try again when the job is idle, or accept the risk of a hang with ",
                    Control::Force,
                    "."
                ]
                .or("try again when the job is idle."),
            ),
        Miss::ForeignStack => none_to_borrow()
            .detail(
                "Those that sleep are on the stacks of goroutines or fibers, which have no room for a call.",
            )
            .fix("try again when the job is idle."),
        Miss::Withdrawn => Problem::new(
            Cause::NoThread,
            format!("no thread of pid {pid} could start one for the call"),
        )
        .detail(
            "Each that was borrowed waited for a lock, such as that of malloc, and has its own state back.",
        )
        .fix("try again."),
        Miss::InAChain => in_flight(job, "call"),
        Miss::Changed => {
            Problem::new(Cause::Gone, format!("the code of pid {pid} has changed since it was checked"))
                .fix("run the command again.")
        }
        Miss::Error(CallError::Process(error)) => process.explain(error),
        Miss::Error(CallError::NotPermitted) => condition().unwrap_or_else(|| process.denied()),
        Miss::Error(CallError::GroupStopped) => process.stopped(),
        Miss::Error(CallError::NeverStopped) => {
            process.freezer().map(|_| process.frozen()).unwrap_or_else(|| {
                Problem::new(Cause::NoThread, format!("a thread of pid {pid} did not stop"))
                    .detail("It may be waiting for a disk or a device.")
                    .fix("try again.")
            })
        }
        Miss::Error(error @ CallError::StackTooSmall { .. }) => {
            Problem::new(Cause::NoThread, format!("pid {pid} has too little stack for the call"))
                .detail(format!("Reason: {error}."))
        }
        Miss::Error(error @ CallError::ThreadGone) => {
            Problem::new(Cause::NoThread, format!("pid {pid} cannot be called: {error}"))
        }
        Miss::Error(error) => {
            Problem::new(Cause::Unsupported, format!("pid {pid} cannot be called: {error}")).caused_by(error)
        }
    })
}

/// What became of a chain that prepares for ROCm's call.
pub(super) fn of_preparation(job: &Job, ending: Ending) -> Result<(), Error> {
    let (process, pid) = (job.process(), pid(job));
    let problem = match ending {
        Ending::Over => return Ok(()),
        Ending::Killed(signal) => killed(job, signal, "preparation of a call"),
        Ending::Rescued(fault) => Problem::new(
            Cause::System,
            format!("pid {pid} raised {} in the preparation of a call", signal_name(fault.signal)),
        )
        .detail("The signal was dropped, and the job runs on."),
        Ending::Stopped => process.stopped(),
        Ending::Frozen => process.frozen(),
        Ending::Abandoned | Ending::Withdrawn | Ending::Suspended(_) => {
            Problem::new(Cause::Busy, format!("the preparation of a call in pid {pid} has not returned"))
                .detail("It goes on by itself.")
                .fix("try again.")
        }
    };
    Err(Error::not_called(problem))
}

fn signal_name(signal: i32) -> String {
    Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |signal| signal.as_str().into())
}

/// The problem of a job that `signal` has ended during one of our chains.
fn killed(job: &Job, signal: i32, during: &str) -> Problem {
    wait_for_departure(job);
    let message = format!("pid {} was killed by {} during the {during}", pid(job), signal_name(signal));
    let hint = match signal {
        libc::SIGSYS if job.process().status().filters > 0 => {
            Some("It ran under a seccomp filter, which sends that signal for a system call that it forbids.")
        }
        libc::SIGKILL => Some("rocattach does not send that signal. `dmesg` shows whether memory ran out."),
        _ => None,
    };
    Problem::new(Cause::Gone, message).details(hint.map(Into::into))
}

/// Whether a thread is inside the C library's `exit`, by a return address on its stack.
fn is_exiting(job: &Job, tid: Pid) -> bool {
    let (Ok(exit), Some(sleep)) = (job.libc_function("exit"), job.process().sleep_of(tid)) else {
        return false;
    };
    let stack = job.process().readable_words(sleep.stack_pointer, 256 << 10);
    stack.iter().any(|word| (1..0x40).contains(&word.wrapping_sub(exit)))
}

/// What became of a call on thread `tid`, from how the watch ended and the job's state afterwards.
pub(super) fn of_call(
    job: &Job,
    call: Call,
    tid: Pid,
    ending: Ending,
    state: Result<State, Problem>,
    deadline: Deadline<'_>,
) -> Result<(), Error> {
    let (pid, name) = (pid(job), call.name());
    let unknown = |cause, message: String, first: &str| {
        let stop = with_stop("", job, " then ends the session and delivers its results.");
        let fix = fix![first, "`", Control::List, "` shows when the call has returned; "].then(stop);
        Err(Error::unknown(Problem::new(cause, message).fix(fix)))
    };
    match (ending, state) {
        (Ending::Rescued(fault), _) => Err(crashed(job, call, &fault)),
        (Ending::Killed(signal), _) => {
            Err(Error::failed(killed(job, signal, name), "The capture may be incomplete."))
        }
        (Ending::Over, Ok(state))
            if state == State::after(call, RegisterStatus(0))
                && (call == Call::Attach || !job.maps.is_stale()) =>
        {
            Ok(())
        }
        (Ending::Over, Ok(State::Failed(call, status))) => Err(failed(job, call, status)),
        (Ending::Over, _) => {
            let lost = || Problem::new(Cause::System, format!("pid {pid} did not record the result"));
            let problem = wait_for_departure(job).unwrap_or_else(lost);
            let message = format!("{} during the {name}", problem.message);
            Err(Error::failed(problem.retitled(message), "The capture may be incomplete."))
        }
        (Ending::Stopped, _) => unknown(
            Cause::Stopped,
            format!("pid {pid} was stopped during the {name}"),
            "once it is continued, ",
        ),
        (Ending::Frozen, _) => {
            unknown(Cause::Frozen, format!("pid {pid} was frozen during the {name}"), "once it is thawed, ")
        }
        (Ending::Abandoned, _) if is_exiting(job, tid) => Err(Error::unknown_with(
            Problem::new(
                Cause::Abandoned,
                format!("the {name} in pid {pid} has called exit, and has not ended"),
            )
            .detail("The job's exit handlers are running. Its own standard error may say why.")
            .fix("checkpoint the job now, if it still answers."),
            "rocattach has let go. The job ends if those handlers return.",
        )),
        (Ending::Abandoned, _) if deadline.is_over(Duration::ZERO) => {
            unknown(Cause::Abandoned, format!("interrupted before the {name} in pid {pid} returned"), "")
        }
        (Ending::Abandoned | Ending::Withdrawn | Ending::Suspended(_), _) => unknown(
            Cause::Abandoned,
            format!("the {name} in pid {pid} timed out after {:?}", deadline.timeout),
            "",
        ),
    }
}

fn explained(job: &Job, status: RegisterStatus) -> (&'static str, &'static str, Option<Fix>) {
    let is_the_sdks = job.record().is_ok_and(|record| record.description.sdk().is_some());
    if is_the_sdks { RegisterStatus::OF_THE_SDK.explained() } else { status.explained() }
}

/// The error of a call that has returned a failure.
pub(super) fn failed(job: &Job, call: Call, status: RegisterStatus) -> Error {
    let (name, meaning, fix) = explained(job, status);
    let message = format!("the {} in pid {} failed with status {} ({name})", call.name(), pid(job), status.0);
    let mut problem = Problem::new(Cause::Status, message).detail(meaning);
    problem.fix = fix;
    match call {
        Call::Attach => Error::not_attached(problem),
        Call::Detach => Error::failed(problem, "The job runs on. The capture may be incomplete."),
    }
}

fn crashed(job: &Job, call: Call, fault: &Fault) -> Error {
    let signal = signal_name(fault.signal);
    // The call has loaded libraries of its own.
    let maps = Maps::read(job.process());
    let file_at = |address: &u64| Some(&maps.as_ref().ok()?.object_at(*address)?.file);
    let is_runtime = |file: &crate::process::MappedFile| {
        Libc::is_named_so(file)
            || Libc::is_loader(file)
            || file.is_called("libstdc++")
            || file.is_called("libgcc_s")
    };
    let at = fault.trail.first().and_then(file_at);
    let caller = fault
        .trail
        .iter()
        .filter_map(file_at)
        .find(|file| !is_runtime(file))
        .filter(|caller| Some(*caller) != at);
    let place =
        at.map_or("code that belongs to no library".into(), |file| for_terminal(job.spelled(&file.path)));
    let problem = Problem::new(
        Cause::Crashed,
        format!("the {} crashed in pid {} with {signal}", call.name(), pid(job)),
    )
    .detail(format!("It happened in {place}"))
    .details(caller.map(|file| format!("called from {}", for_terminal(job.spelled(&file.path)))))
    .fix(CHECKPOINT);
    Error::failed(problem, "The signal was dropped, and the job runs on. Later attaches to it are refused.")
}
