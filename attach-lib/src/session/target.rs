//! A job that can be called: picks the thread, builds the chain, and reads the result.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use super::error::Error;
use super::explain::{self, Miss};
use crate::call::{CallError, Deadline, Ending, Gadgets, Stopped, Tracer, lies_under_a_chain};
use crate::problem::{Diagnostics, Problem};
use crate::process::{Lock, LockGuard, Maps, Object, Pid};
use crate::resolve::Libc;
use crate::rocm::{Call, Job, Listener, Mark, Marker, RegisterStatus, STATE, Settings, State};

/// How long a passing obstacle is waited out: another attacher, a call in flight, a busy thread.
const GRACE: Duration = Duration::from_secs(1);
/// How many application threads are tried in one round.
const MOST_CANDIDATES: usize = 8;

/// A job, and all that is needed to call into it.
pub struct Target {
    /// The job.
    pub job: Job,
    /// How it listens.
    pub listener: Listener,
    /// Its session state.
    pub marker: Marker,
    gadgets: Gadgets,
    lock: Lock,
    /// Whether a thread that is not parked may be borrowed.
    force: bool,
}

impl Target {
    /// Prepares to call into a job. Nothing is traced.
    pub fn new(job: Job, listener: Listener, force: bool) -> Result<Self, Problem> {
        let process = job.process();
        // Code that the job might unload during the call comes last, and of each kind the smallest first.
        let stays = |object: &Object| {
            Libc::is_loader(&object.file)
                || Libc::is_named_so(&object.file)
                || object.file == job.register.file
        };
        let mut code: Vec<_> = job
            .maps
            .objects()
            .iter()
            .flat_map(|object| object.code.iter().map(move |code| (!stays(object), code)))
            .collect();
        code.sort_by_key(|(may_go, code)| (*may_go, code.end - code.start));
        let gadgets = Gadgets::find(process, code.into_iter().map(|(_, code)| code))
            .map_err(|error| explain::missed(&job, None, error.into()))?;
        let lock = Lock::open(process).map_err(|error| process.explain(error))?;
        Ok(Self { marker: Marker::of(&job), job, listener, gadgets, lock, force })
    }

    /// Refuses a job that could not take `call` now.
    pub fn check(&self, call: Call, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
        explain::check_state(&self.job, self.lock()?.1, call)?;
        if self.listener == Listener::Threadless && !wait_for(|| !self.parked_threads().is_empty()) {
            diagnostics.guess(explain::missed(&self.job, None, Miss::Unfit))?;
        }
        Ok(())
    }

    /// Keeps other attachers out, provided that the job is fit to be called, and gives its state.
    pub(super) fn lock(&self) -> Result<(LockGuard<'_>, State), Problem> {
        let process = self.job.process();
        let locked = || {
            let guard = self
                .lock
                .take(GRACE)
                .map_err(|error| process.explain(error))?
                .ok_or_else(|| explain::rival(&self.job))?;
            process.check_condition(self.listener.thread().unwrap_or(process.pid()))?;
            let mut state = Ok(State::Idle);
            wait_for(|| {
                state = self.marker.state();
                !matches!(state, Ok(State::Running(_)))
            });
            // Memory is read by id. Asked afterwards, this says that what was read was the job's.
            if self.job.maps.is_stale() { Err(process.gone()) } else { Ok((guard, state?)) }
        };
        locked().map_err(|problem| explain::departure(&self.job).unwrap_or(problem))
    }

    /// The job's threads, with the main one last: signals go to it first, and it may depend on EINTR.
    fn own_threads(&self) -> impl Iterator<Item = Pid> {
        let mut threads = self.job.process().threads().unwrap_or_default();
        threads.sort_by_key(|tid| *tid == self.job.process().pid());
        threads.into_iter()
    }

    fn parked_threads(&self) -> Vec<Pid> {
        self.own_threads()
            .filter(|tid| self.job.process().sleep_of(*tid).is_some_and(|sleep| sleep.parked))
            .take(MOST_CANDIDATES)
            .collect()
    }

    /// The threads that a call would be tried on now, best first, each with whether it must be parked.
    pub fn candidates(&self) -> Vec<(Pid, bool)> {
        if let Some(tid) = self.listener.thread() {
            return vec![(tid, false)];
        }
        let any = self
            .own_threads()
            .filter(|tid| self.force && self.job.process().thread_is_alive(*tid))
            .take(MOST_CANDIDATES);
        self.parked_threads().into_iter().map(|tid| (tid, true)).chain(any.map(|tid| (tid, false))).collect()
    }

    /// Whether some thread has been given a call by an attacher that is gone, and has not marked the
    /// job yet. Without a helper thread that need not be the thread that we would borrow.
    fn is_starting_a_call(&self) -> bool {
        let process = self.job.process();
        // A thread that runs does not show its stack pointer, but one that is stuck soon sleeps again.
        let sleep = |tid| (0..3).find_map(|_| process.sleep_of(tid));
        self.own_threads().filter_map(sleep).any(|sleep| lies_under_a_chain(process, sleep.stack_pointer))
    }

    /// The mark of the job's latest attach.
    pub(super) fn mark(&self) -> Result<Option<Mark>, Problem> {
        self.marker.capture()
    }

    /// Calls detach, under the lock.
    pub(super) fn detach(&self, deadline: Deadline<'_>) -> Result<(), Error> {
        self.call(Call::Detach, None, deadline)
    }

    /// Makes a call under the lock. An attach takes the variables and the tool path.
    pub(super) fn call(
        &self,
        call: Call,
        arguments: Option<(&Settings, &OsStr)>,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let arguments = arguments.map(|(settings, path)| [settings.buffer(), path.as_bytes().to_vec()]);
        if self.listener == Listener::Threadless && self.is_starting_a_call() {
            return Err(explain::missed(&self.job, None, Miss::InAChain).into());
        }
        let mut outcome = Err((None, Miss::Unfit));
        wait_for(|| {
            for (tid, parked) in self.candidates() {
                let attempt = Tracer::run(|tracer| {
                    self.attempt(tracer, (tid, parked), call, arguments.as_ref(), deadline)
                });
                outcome =
                    attempt.map_err(Miss::from).and_then(|attempt| attempt).map_err(|miss| (Some(tid), miss));
                let try_another = |miss: &Miss| {
                    matches!(
                        miss,
                        Miss::Unfit | Miss::Error(CallError::StackTooSmall { .. } | CallError::ThreadGone)
                    )
                };
                if !outcome.as_ref().is_err_and(|(_, miss)| try_another(miss)) {
                    break;
                }
            }
            !matches!(outcome, Err((_, Miss::Unfit))) || self.job.maps.is_stale()
        });
        let (ending, stored) = outcome.map_err(|(tid, miss)| explain::missed(&self.job, tid, miss))?;
        let state = match (self.marker.state(), stored) {
            (Ok(state), Some(status)) if state == State::after(call, RegisterStatus(0)) => {
                Ok(State::after(call, status))
            }
            (state, _) => state,
        };
        explain::of_call(&self.job, call, ending, state, deadline)
    }

    /// One try on one thread. Gives how the watch ended, and the status if it is still on the stack.
    fn attempt(
        &self,
        tracer: &Tracer,
        (tid, parked): (Pid, bool),
        call: Call,
        arguments: Option<&[Vec<u8>; 2]>,
        deadline: Deadline<'_>,
    ) -> Result<(Ending, Option<RegisterStatus>), Miss> {
        let (job, process) = (&self.job, self.job.process());
        // The helper thread's stack is older than our reading of the maps. Another thread's may not be.
        let is_outdated = self.listener == Listener::Threadless && job.maps.is_snapshot();
        let fresh = is_outdated.then(|| Maps::read(process)).transpose().map_err(CallError::from)?;
        let stopped = Stopped::seize(tracer, process, tid, deadline)?;
        // An exec ends every other thread, so only the main one can now be in another program.
        if (tid == process.pid() && job.maps.is_stale()) || !self.gadgets.are_in_place(process) {
            return Err(Miss::Changed);
        }
        if stopped.is_in_a_chain() {
            return Err(Miss::InAChain);
        }
        if stopped.is_restarting() || (parked && !stopped.was_parked()) {
            return Err(Miss::Unfit);
        }

        let mut chain = stopped.chain(self.gadgets, job.libc.errno_offset)?;
        let [buffer, path] =
            arguments.map_or([0, 0], |arguments| arguments.each_ref().map(|bytes| chain.push(bytes)));
        let cookie = chain.cookie();
        let returned = self.marker.returned(call);
        let name = chain.push(STATE.as_bytes());
        let before = chain.push(self.marker.running(call, cookie).as_bytes());
        let after = chain.push(&[returned.as_bytes(), &[0; 4]].concat());
        chain.call(job.libc.setenv, [name, before, 1], None);
        chain.call(
            if call == Call::Attach { job.attach } else { job.detach },
            [buffer, path, 0],
            Some(after + returned.len() as u64),
        );
        chain.call(job.libc.setenv, [name, after, 1], None);
        let ending = stopped.commit(chain, fresh.as_ref().unwrap_or(&job.maps))?.wait(deadline);

        // The marker holds the status only up to its first zero byte. A helper thread has gone back
        // to sleep, so all four are still on its stack.
        let mut stored = vec![0; returned.len() + 4];
        if self.listener.thread().is_none() || process.read_memory(after, &mut stored).is_err() {
            return Ok((ending, None));
        }
        let status = stored.strip_prefix(returned.as_bytes()).and_then(|bytes| bytes.try_into().ok());
        Ok((ending, status.map(|bytes| RegisterStatus(i32::from_le_bytes(bytes)))))
    }
}

/// Asks `settled` until it says yes or [`GRACE`] has passed, and gives its last answer.
fn wait_for(mut settled: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !settled() {
        if start.elapsed() > GRACE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}
