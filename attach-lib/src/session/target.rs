//! A job that can be called, and the chains of an attach and a detach.

use std::os::unix::ffi::OsStrExt;

use super::caller::{Caller, Code, GRACE, wait_for};
use super::environment::install;
use super::error::Error;
use super::explain;
use super::footing::{self, Footing};
use super::sdk;
use super::signals::Signals;
use crate::call::{Chain, Deadline};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Lock, LockGuard, Pid};
use crate::rocm::region::{DESCRIPTION_ROOM, Region, Word};
use crate::rocm::{
    Call, Description, FirstTool, Job, Listener, Mark, Record, RegisterStatus, Settings, State,
    confirm_tool_loaded, names,
};

/// A job, and all that is needed to call into it.
pub struct Target {
    /// The job.
    pub job: Job,
    /// How it listens.
    pub listener: Listener,
    code: Code,
    lock: Lock,
    /// Whether a thread that does not wait may be borrowed.
    force: bool,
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
        let (state, region) = match (self.job.standing, call) {
            // That was seen a moment ago, and the call itself will look again.
            (Some(standing @ (State::Idle, _)), Call::Attach) => self.locked(|| Ok(standing))?.1,
            _ => self.lock().map(|(_, record)| (record.state, record.region))?,
        };
        explain::check_state(&self.job, state, call)?;
        footing::check_threads(&self.job, self.listener, region).or_else(|problem| diagnostics.guess(problem))
    }

    /// Keeps other attachers out, provided that the job is fit to be called, and gives its record.
    pub(super) fn lock(&self) -> Result<(LockGuard<'_>, Record), Problem> {
        self.locked(|| {
            let mut record = Ok(Record::default());
            wait_for(|| {
                record = self.job.record();
                !matches!(record, Ok(Record { state: State::Running(_), .. }))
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
                .ok_or_else(|| explain::rival(&self.job))?;
            process.check_condition(self.listener.thread().unwrap_or(process.pid()))?;
            let read = read();
            // Memory is read by id. Asked afterwards, this says that what was read was the job's.
            if self.job.maps.is_stale() { Err(process.gone()) } else { Ok((guard, read?)) }
        };
        locked().map_err(|problem| explain::departure(&self.job).unwrap_or(problem))
    }

    /// The thread that would be stopped first for a call now.
    pub fn next_thread(&self) -> Option<Pid> {
        let helper = footing::helper(&self.job, self.listener, self.job.record().ok()?.region);
        helper.or_else(|| Some(footing::borrowable(self.job.process(), self.force).first()?.tid()))
    }

    /// Only the holder of the lock changes a record, but the job may have changed its variables since.
    fn caller<'a>(
        &'a self,
        mut record: Record,
        deadline: Deadline<'a>,
    ) -> Result<(Caller<'a>, Footing, Record), Error> {
        if !self.job.libc.environment.still_has(&record.entries) {
            record = self.job.record()?;
        }
        let caller = Caller { job: &self.job, code: self.code, deadline };
        Ok((caller, Footing::gain(&caller, self.listener, &record, self.force)?, record))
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
        record: Record,
        tool: FirstTool,
        settings: &Settings,
        mark: Mark,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let mut description = Description { tool: Some(tool.clone()), mark: Some(mark) };
        if description.bytes().len() as u64 > DESCRIPTION_ROOM / 2 {
            let message =
                format!("the paths of the tool and the results exceed {} bytes", DESCRIPTION_ROOM / 2);
            return Err(Problem::new(Cause::Settings, message).into());
        }
        let (caller, footing, record) = self.caller(record, deadline)?;
        let (is_first, mut sdk) = (record.description.tool.is_none(), record.description.sdk());
        let signals = Signals::new(self.job.process(), footing, is_first);
        let installed = install(&caller, footing, record, settings)?;
        let (region, mut late_start) = (installed.region, None);
        if self.listener == Listener::Absent && sdk.is_none() {
            late_start = Some(self.job.register_function(names::LATE_START)?);
            sdk = Some(sdk::load(&caller, footing, settings.get(names::REGISTER_SDK).unwrap_or_default())?);
        }
        description.tool = Some(FirstTool { sdk, ..tool.clone() });

        let ending = caller.run(footing.threads(), &|stopped, chain| {
            stopped.write(region.free_description(), &description.bytes())?;
            begin(chain, region, Call::Attach);
            chain.store(region.address(Word::Description), region.free_description());
            signals.save(&caller, chain);
            installed.switch_on(&caller, stopped, chain)?;
            if let Some(late_start) = late_start {
                chain.call(late_start, &[], None);
            }
            // The variables are in place, so ROCm's buffer holds a count of 0.
            let arguments = [chain.push(&[0; 4]), chain.push(tool.path.as_bytes())];
            call(chain, region, sdk.map_or(self.job.attach, |sdk| sdk.attach), &arguments);
            signals.restore(&caller, chain);
            installed.switch_off(&caller, chain);
            end(chain, region);
            Ok(())
        })?;

        let state = self.state_after(Call::Attach);
        if state.as_ref().is_ok_and(|state| !matches!(state, State::Running(_))) {
            // Only a job that has changed these itself during the call needs more. The attach stands either way.
            let _ = signals.keep_new_handlers(&caller, footing);
            let _ = installed.keep_switched_off(&caller, footing);
        }
        explain::of_call(&self.job, Call::Attach, footing.helper, ending, state, deadline)?;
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
        let (caller, footing, _) = self.caller(self.job.record()?, deadline)?;
        caller.prepare(footing.threads(), &|_, chain| {
            chain.store(footing.region.address(Word::Description), 0);
            Ok(())
        })?;
        Err(Error::failed(problem, "The job runs on, and the profiler is not attached."))
    }

    /// Calls detach, under the lock that gave `record`.
    pub(super) fn detach(&self, record: Record, deadline: Deadline<'_>) -> Result<(), Error> {
        let (caller, footing, record) = self.caller(record, deadline)?;
        let detach = match (record.description.sdk(), self.listener) {
            (Some(sdk), _) => sdk.detach,
            (None, Listener::Absent) => return Err(explain::no_session(&self.job, record.state).into()),
            (None, _) => self.job.detach,
        };
        if !record.is_stored || record.environment != record.entries.environment() {
            install(&caller, footing, record, &Settings::default())?;
        }
        let signals = Signals::new(self.job.process(), footing, false);
        let ending = caller.run(footing.threads(), &|_, chain| {
            begin(chain, footing.region, Call::Detach);
            signals.save(&caller, chain);
            call(chain, footing.region, detach, &[]);
            signals.restore(&caller, chain);
            end(chain, footing.region);
            Ok(())
        })?;
        let state = self.state_after(Call::Detach);
        explain::of_call(&self.job, Call::Detach, footing.helper, ending, state, deadline)
    }
}

/// Adds the steps that record a call as running.
fn begin(chain: &mut Chain, region: Region, call: Call) {
    for (word, value) in [(Word::Busy, 1), (Word::Returned, 0), (Word::Call, call as u64)] {
        chain.store(region.address(word), value);
    }
}

/// Adds ROCm's call and the record of its return. The steps after these also follow a rescue.
fn call(chain: &mut Chain, region: Region, function: u64, arguments: &[u64]) {
    chain.call(function, arguments, Some(region.address(Word::Status)));
    chain.store(region.address(Word::Returned), 1);
    chain.begin_cleanup();
}

fn end(chain: &mut Chain, region: Region) {
    chain.store(region.address(Word::Busy), 0);
}
