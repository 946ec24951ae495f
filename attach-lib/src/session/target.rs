//! A job that can be called, and the chains of an attach and a detach.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};

use super::call_site::{self, CallSite};
use super::caller::{Caller, Code, GRACE, Thread, wait_for};
use super::environment::install;
use super::error::Error;
use super::guard::{self, unblock_faults};
use super::missed_kernels::Announcement;
use super::stall::{self, Stall};
use super::{explain, sdk};
use crate::call::{Chain, Deadline, STEP_SIZE};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Lock, LockGuard, Pid};
use crate::rocm::region::{DESCRIPTION_ROOM, GUARDED, Region, Word};
use crate::rocm::{
    Call, Description, FirstTool, Job, LatestCapture, Listener, RegisterStatus, SessionRecord, Settings,
    State, Tool, confirm_tool_loaded, names,
};

/// How far below its usual place a job may ask for its detach to run.
const MOST_DESCENT: u64 = 64 << 10;

/// A job, and all that is needed to call into it.
pub struct Target {
    /// The job.
    pub job: Job,
    /// How it listens.
    pub listener: Listener,
    code: Code,
    lock: Lock,
    /// Whether a check that rests on a guess only warns, and a thread that does not wait may be borrowed.
    pub force: bool,
}

impl Target {
    /// Prepares to call into a job. Nothing is traced.
    pub fn new(job: Job, listener: Listener, force: bool) -> Result<Self, Problem> {
        let code = Code::find(&job)?;
        let lock = Lock::open(job.process()).map_err(|error| job.process().explain(error))?;
        Ok(Self { job, listener, code, lock, force })
    }

    /// Refuses a job that could not take `call` now.
    pub fn check(&self, call: Call, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
        let (state, region) = match (self.job.state, call) {
            // That was seen a moment ago, and the call itself will look again.
            (Some(state @ (State::Idle, _)), Call::Attach) => self.locked(|| Ok(state))?.1,
            _ => self.lock().map(|(_, record)| (record.state, record.region))?,
        };
        explain::check_state(&self.job, state, call)?;
        call_site::check_threads(&self.job, self.listener, region)
            .or_else(|problem| diagnostics.guess(problem))
    }

    /// Keeps other attachers out, provided that the job is fit to be called, and gives its record.
    pub(super) fn lock(&self) -> Result<(LockGuard<'_>, SessionRecord), Problem> {
        self.locked(|| {
            let mut record = Ok(SessionRecord::default());
            wait_for(|| {
                record = self.job.record();
                !matches!(record, Ok(SessionRecord { state: State::Running(_), .. }))
            });
            record
        })
    }

    fn locked<T>(&self, read: impl FnOnce() -> Result<T, Problem>) -> Result<(LockGuard<'_>, T), Problem> {
        let process = self.job.process();
        let locked = || {
            let guard = self
                .lock
                .take(GRACE)
                .map_err(|error| process.explain(error))?
                .ok_or_else(|| Problem::rival(self.job.process().pid().as_raw()))?;
            process.check_condition(self.listener.thread().unwrap_or(process.pid()))?;
            let read = read();
            // Memory is read by id. Asked afterwards, this says that what was read was the job's.
            if self.job.maps.is_stale() { Err(process.gone()) } else { Ok((guard, read?)) }
        };
        locked().map_err(|problem| explain::departure(&self.job).unwrap_or(problem))
    }

    /// The thread that would be stopped first for a call now.
    pub fn next_thread(&self) -> Option<Pid> {
        Some(self.threads(&self.job.record().ok()?).first()?.tid())
    }

    fn threads(&self, record: &SessionRecord) -> Vec<Thread> {
        call_site::candidates(
            self.job.process(),
            call_site::helper(&self.job, self.listener, record.region),
            self.force,
        )
    }

    /// Runs `work`, whose refusals are failures once it has written to the job.
    fn calling(
        &self,
        deadline: Deadline<'_>,
        work: impl FnOnce(&Caller<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let has_written = &AtomicBool::new(false);
        let result = work(&Caller { job: &self.job, code: self.code, deadline, has_written, watch: &|| () });
        result.map_err(|error| {
            if has_written.load(Ordering::Relaxed) { error.map_refusal(Error::not_called) } else { error }
        })
    }

    /// Prepares for a call. If the tool `may_set_handlers` in it, that includes the stack on which it cannot.
    fn call_site(
        &self,
        caller: &Caller<'_>,
        mut record: SessionRecord,
        may_set_handlers: bool,
        diagnostics: &mut Diagnostics,
    ) -> Result<(CallSite, SessionRecord, Option<u64>), Error> {
        let is_guarded = record.region.is_some_and(|region| region.get(Word::Guard) == GUARDED);
        let forbidden = (may_set_handlers && !is_guarded)
            .then(|| guard::check(self.job.process(), Some((caller, &|| self.threads(&record)))).err());
        let may_guard = may_set_handlers
            && forbidden.flatten().map(|problem| diagnostics.guess(problem)).transpose()?.is_none();
        // Only the holder of the lock changes a record, but the job may have changed its variables since.
        if !self.job.libc.environment.still_has(&record.entries) {
            record = self.job.record()?;
        }
        let call_site = CallSite::prepare(caller, self.listener, &record, self.force)?;
        let stack = match may_guard.then(|| guard::raise(caller, call_site)).transpose()? {
            Some(Err(problem)) => diagnostics.guess(problem).map(|()| None)?,
            raised => raised.and_then(Result::ok),
        };
        Ok((call_site, record, stack))
    }

    /// The state that our `call` has left. The mapping's header is enough to tell of a success.
    fn state_after(&self, call: Call) -> Result<State, Problem> {
        match Region::find(self.job.process(), self.job.libc.environment.address()) {
            Ok(Some(region)) if region.state() == State::after(call, RegisterStatus(0)) => Ok(region.state()),
            _ => self.job.record().map(|record| record.state),
        }
    }

    /// Calls attach, under the lock that gave `record`.
    pub(super) fn attach(
        &self,
        record: SessionRecord,
        tool: FirstTool,
        settings: &Settings,
        mark: LatestCapture,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        let description = Description { tool: Some(tool.clone()), mark: Some(mark) };
        if description.bytes().len() as u64 > DESCRIPTION_ROOM / 2 {
            let message =
                format!("the paths of the tool and the results exceed {} bytes", DESCRIPTION_ROOM / 2);
            return Err(Problem::new(Cause::Settings, message).into());
        }
        let (is_first, mut sdk) = (record.description.tool.is_none(), record.description.sdk());
        let may_miss_kernels = !is_first && self.listener != Listener::Absent;
        let announcement =
            if may_miss_kernels { Announcement::find(&self.job)? } else { Announcement::default() };
        self.calling(deadline, |caller| {
            let may_set_handlers = is_first || Tool::of(&tool.libraries) == Tool::RocprofSys;
            let (call_site, record, stack) = self.call_site(caller, record, may_set_handlers, diagnostics)?;
            let installed = install(caller, call_site, record, settings)?;
            let (region, mut late_start) = (installed.region, None);
            if self.listener == Listener::Absent && sdk.is_none() {
                late_start = Some(self.job.register_function(names::LATE_START)?);
                sdk = Some(sdk::load(
                    caller,
                    call_site,
                    stack,
                    settings.get(names::REGISTER_SDK).unwrap_or_default(),
                )?);
            }
            let description = Description { tool: Some(FirstTool { sdk, ..tool.clone() }), ..description };

            let ending = caller.run(call_site.threads(), &|stopped, chain| {
                stopped.write(region.free_description(), &description.bytes())?;
                unblock_faults(self.job.process(), chain);
                begin(chain, region, Call::Attach);
                chain.store(region.address(Word::Description), region.free_description());
                installed.switch_on(caller, stopped, chain)?;
                if let Some(late_start) = late_start {
                    // Below the frames that the next call needs.
                    chain.call_on(stack.map(|top| top - 4096), late_start, &[], None);
                }
                // The variables are in place, so ROCm's buffer holds a count of 0.
                let arguments = [chain.push(&[0; 4]), chain.push(tool.path.as_bytes())];
                let attach = sdk.map_or(self.job.attach, |sdk| sdk.attach);
                chain.call_on(stack, attach, &arguments, Some(region.address(Word::Status)));
                announcement.add_to(chain);
                if is_first || region.get(Word::WatchesExit) == 0 {
                    caller.code.watch_exit(chain, region);
                }
                returned(chain, region);
                installed.switch_off(caller, chain);
                end(chain, region);
                Ok(())
            })?;
            explain::of_call(
                &self.job,
                Call::Attach,
                call_site.helper,
                ending,
                self.state_after(Call::Attach),
                deadline,
            )
        })?;
        if is_first { self.confirm_tool(&tool, deadline) } else { Ok(()) }
    }

    /// Undoes a first attach that has loaded no tool, so that it does not pass for one that has.
    fn confirm_tool(&self, tool: &FirstTool, deadline: Deadline<'_>) -> Result<(), Error> {
        let problem = match confirm_tool_loaded(&self.job, &tool.libraries) {
            Err(problem) if problem.cause == Cause::Library => problem,
            // The session is open, and whatever kept us from looking will show at its end.
            _ => return Ok(()),
        };
        let detached =
            self.job.record().map_err(Error::from).and_then(|record| self.detach(record, deadline));
        detached.map_err(|error| error.map_refusal(|it| explain::not_detached(&self.job, it)))?;

        let forgotten = self.calling(deadline, |caller| {
            let call_site = CallSite::prepare(caller, self.listener, &self.job.record()?, self.force)?;
            caller.prepare(call_site.threads(), &|_, chain| {
                chain.store(call_site.region.address(Word::Description), 0);
                Ok(())
            })
        });
        forgotten.map_err(|error| error.map_refusal(Error::not_attached))?;
        Err(Error::not_attached(problem))
    }

    /// Calls detach, under the lock that gave `record`.
    pub(super) fn detach(&self, record: SessionRecord, deadline: Deadline<'_>) -> Result<(), Error> {
        let detach = match (record.description.sdk(), self.listener) {
            (Some(sdk), _) => sdk.detach,
            (None, Listener::Absent) => return Err(explain::no_session(&self.job, record.state).into()),
            (None, _) => self.job.detach,
        };
        let tool = record.description.tool.as_ref().map(|tool| Tool::of(&tool.libraries));
        self.calling(deadline, |caller| {
            // rocprof-sys sets handlers in its detach too. A session must end even if that cannot be prevented.
            let (call_site, record, stack) =
                self.call_site(caller, record, tool == Some(Tool::RocprofSys), &mut Diagnostics::new(true))?;
            if !record.is_stored || record.environment != record.entries.environment() {
                install(caller, call_site, record, &Settings::default())?;
            }
            let (region, may_stall) = (call_site.region, self.listener == Listener::Threadless);
            let stall = Stall::new(self.job.process(), call_site.helper);
            let watch = || may_stall.then(|| stall.look()).flatten().map_or((), deadline.alert);
            let ending = Caller { watch: &watch, ..*caller }.run(call_site.threads(), &|_, chain| {
                let blocked = unblock_faults(self.job.process(), chain);
                begin(chain, region, Call::Detach);
                if region.get(Word::WatchesExit) == 0 {
                    caller.code.watch_exit(chain, region);
                }
                pin_stack(chain, region, blocked);
                chain.call_on(stack, detach, &[], Some(region.address(Word::Status)));
                returned(chain, region);
                end(chain, region);
                Ok(())
            })?;
            let state = self.state_after(Call::Detach);
            explain::of_call(&self.job, Call::Detach, call_site.helper, ending, state, deadline)
                .map_err(|error| if may_stall { error.unless_harmless(stall::CONSEQUENCE) } else { error })
        })
    }
}

/// Makes every detach in a job run at one stack address: the rocpd writer of ROCm 7.1 and 7.2 keeps pointers into
/// the stack of its first call. For that, the steps after the call must never change either.
///
/// In format 2 without the recorded address, there was a step more for each of the `blocked` faults.
fn pin_stack(chain: &mut Chain, region: Region, blocked: u64) {
    let recorded = region.get(Word::DetachStack);
    let is_near = chain.lowest().checked_sub(recorded).is_some_and(|descent| descent <= MOST_DESCENT);
    let address = if is_near { recorded } else { chain.lowest().saturating_sub(blocked * STEP_SIZE) };
    chain.descend_to(address);
    chain.store(region.address(Word::DetachStack), address);
}

/// Adds the steps that record a call as running.
fn begin(chain: &mut Chain, region: Region, call: Call) {
    for (word, value) in [(Word::Busy, 1), (Word::Returned, 0), (Word::Call, call as u64)] {
        chain.store(region.address(word), value);
    }
}

/// Adds the record of a call's return. The steps after this also follow a rescue.
fn returned(chain: &mut Chain, region: Region) {
    chain.store(region.address(Word::Returned), 1);
    chain.begin_cleanup();
}

fn end(chain: &mut Chain, region: Region) {
    chain.store(region.address(Word::Busy), 0);
}
