//! Runs a chain on a thread of a job.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::error::Error;
use super::explain::{self, Miss};
use crate::call::{CallError, Chain, Deadline, Ending, Gadgets, Running, Stopped, Tracer, begin_tracing};
use crate::problem::Problem;
use crate::process::{Maps, Object, Pid};
use crate::resolve::Libc;
use crate::rocm::Job;
use crate::rocm::region::{self, Region, Word};

/// How long a passing obstacle is waited out: another attacher, a call in flight, a busy thread.
pub const GRACE: Duration = Duration::from_secs(1);
/// The least time that a call of the C library gets, however short the time-out for ROCm's calls is.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How many threads may be borrowed in vain, each of which has waited for a lock.
const MOST_WITHDRAWALS: usize = 8;

/// Adds the steps to a chain, and writes what they need into our own memory in the job.
pub type Build<'a> = &'a (dyn Fn(&Stopped<'_>, &mut Chain) -> Result<(), CallError> + Sync);

/// A thread to run a chain on.
#[derive(Clone, Copy, Debug)]
pub enum Thread {
    /// One that is there for calls.
    Helper(Pid),
    /// One of the job's own, which is borrowed only if it is in a wait that can be issued again.
    Waiting(Pid),
    /// One of the job's own, wherever it is.
    Any(Pid),
}

impl Thread {
    /// Its id.
    pub fn tid(self) -> Pid {
        let (Self::Helper(tid) | Self::Waiting(tid) | Self::Any(tid)) = self;
        tid
    }
}

/// The code that chains are made of, in one job.
#[derive(Clone, Copy)]
pub struct Code {
    gadgets: Gadgets,
    /// `putenv`.
    pub putenv: u64,
    /// `syscall`.
    pub syscall: u64,
    /// `wmemcpy`. Unlike `memcpy`, it is not chosen at run time.
    wmemcpy: u64,
    /// `__cxa_atexit` and `sigfillset`.
    at_exit: (u64, u64),
}

impl Code {
    /// Finds it. Nothing is traced.
    pub fn find(job: &Job) -> Result<Self, Problem> {
        // Code that the job might unload during the call comes last, and of each kind the smallest first.
        let stays = |object: &Object| {
            Libc::is_loader(&object.file)
                || Libc::is_named_so(&object.file)
                || object.file == job.register.file
        };
        let objects = job.maps.objects().iter();
        let mut code: Vec<_> =
            objects.flat_map(|object| object.code.iter().map(move |code| (!stays(object), code))).collect();
        code.sort_by_key(|(may_go, code)| (*may_go, code.end - code.start));
        Ok(Self {
            gadgets: Gadgets::find(job.process(), code.into_iter().map(|(_, code)| code))
                .map_err(|error| explain::missed(job, None, error.into()))?,
            putenv: job.libc_function("putenv")?,
            syscall: job.libc_function("syscall")?,
            wmemcpy: job.libc_function("wmemcpy")?,
            at_exit: (job.libc_function("__cxa_atexit")?, job.libc_function("sigfillset")?),
        })
    }

    /// Adds the steps that make the job's `exit` set a flag. Being the later handler, that runs before the tool's.
    pub fn watch_exit(&self, chain: &mut Chain, region: Region) {
        let (register, fill) = self.at_exit;
        chain.call(register, &[fill, region.exit_flag()], None);
        chain.store(region.address(Word::WatchesExit), 1);
    }

    /// Adds a step that copies `length` bytes, a multiple of four.
    pub fn copy(&self, chain: &mut Chain, to: u64, from: u64, length: usize) {
        chain.call(self.wmemcpy, &[to, from, length as u64 / 4], None);
    }
}

/// Makes calls in one job, under its lock.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The job.
    pub job: &'a Job,
    /// Its code.
    pub code: Code,
    /// How long ROCm's call may take.
    pub deadline: Deadline<'a>,
    /// Set once anything has been written into the job.
    pub has_written: &'a AtomicBool,
    /// Called now and then while a chain takes long.
    pub watch: &'a (dyn Fn() + Sync),
}

impl Caller<'_> {
    /// Runs a chain on the first of `threads` that takes it. They are asked for again while none is fit.
    pub fn run(&self, threads: impl Fn() -> Vec<Thread>, build: Build<'_>) -> Result<Ending, Problem> {
        let (mut outcome, mut rejected, mut withdrawals) = (Err((None, Miss::Unfit)), HashSet::new(), 0);
        wait_for(|| {
            let mut may_pass = false;
            for thread in threads() {
                if rejected.contains(&thread.tid()) {
                    continue;
                }
                match self.run_on(thread, build) {
                    Err(Miss::Unfit) => may_pass = true,
                    Err(miss) if miss.is_of_the_thread() => {
                        withdrawals += usize::from(matches!(miss, Miss::Withdrawn));
                        rejected.insert(thread.tid());
                        outcome = Err((Some(thread.tid()), miss));
                    }
                    ended => {
                        outcome = ended.map_err(|miss| (Some(thread.tid()), miss));
                        return true;
                    }
                }
                if withdrawals == MOST_WITHDRAWALS || self.deadline.is_over(Duration::ZERO) {
                    return true;
                }
            }
            // A thread that has left its fiber, or that was running, may be there the next time.
            let is_final = matches!(outcome, Err((_, Miss::Error(_)))) && !may_pass;
            is_final || self.job.maps.is_stale()
        });
        outcome.map_err(|(tid, miss)| explain::missed(self.job, tid, miss))
    }

    /// Runs a short chain of the C library's functions to its end.
    pub fn prepare(&self, threads: impl Fn() -> Vec<Thread>, build: Build<'_>) -> Result<(), Error> {
        let deadline = Deadline { timeout: self.deadline.timeout.max(SHORTEST_TIMEOUT), ..self.deadline };
        explain::of_preparation(self.job, Caller { deadline, ..*self }.run(threads, build)?)
    }

    /// Whether the seccomp filters of the first of `threads` let these system calls through, if that can be read.
    pub fn may_make(&self, threads: &[Thread], calls: &[[u64; 7]]) -> Option<bool> {
        let tid = threads.first()?.tid();
        traced(|tracer| Stopped::seize(tracer, self.job.process(), tid, self.deadline).ok()?.may_make(calls))
            .ok()?
    }

    fn run_on(&self, thread: Thread, build: Build<'_>) -> Result<Ending, Miss> {
        let mut ending = traced(|tracer| self.start(tracer, thread, build))??;
        while let Ending::Suspended(flight) = ending {
            let again = |tracer: &Tracer| {
                Running::again(tracer, self.job.process(), *flight).wait(self.deadline, self.watch)
            };
            ending = traced(again).unwrap_or(Ending::Abandoned);
        }
        if ending == Ending::Withdrawn { Err(Miss::Withdrawn) } else { Ok(ending) }
    }

    fn start(&self, tracer: &Tracer, thread: Thread, build: Build<'_>) -> Result<Ending, Miss> {
        let (job, process) = (self.job, self.job.process());
        // A helper's stack never changes, so a reading of the maps that has it is good enough.
        let is_known = || {
            let stack =
                process.sleep_of(thread.tid()).and_then(|sleep| job.maps.at(sleep.stack_pointer).ok()?);
            matches!(thread, Thread::Helper(_)) && stack.is_some_and(|stack| stack.writable)
        };
        let is_outdated = job.maps.is_snapshot() && !is_known();
        let fresh = is_outdated.then(|| Maps::read(process)).transpose().map_err(CallError::from)?;
        let stopped = Stopped::seize(tracer, process, thread.tid(), self.deadline)?;
        // An exec ends every other thread, so only the main one can now be in another program.
        if (thread.tid() == process.pid() && job.maps.is_stale()) || !self.code.gadgets.are_in_place(process)
        {
            return Err(Miss::Changed);
        }
        let maps = fresh.as_ref().unwrap_or(&job.maps);
        let mut guarded = region::places(job.libc.environment.address()).map(region::guarded_stack);
        if guarded.any(|stack| stack.contains(&stopped.stack_pointer())) || stopped.is_in_a_chain(maps) {
            return Err(Miss::InAChain);
        }
        let has_moved_on = matches!(thread, Thread::Waiting(_)) && !stopped.was_waiting();
        if has_moved_on || stopped.is_restarting() || stopped.is_coming_home(&self.code.gadgets) {
            return Err(Miss::Unfit);
        }
        if !matches!(thread, Thread::Helper(_)) && !stopped.is_on_its_own_stack(maps)? {
            return Err(Miss::ForeignStack);
        }
        let mut chain = stopped.chain(self.code.gadgets, job.libc.errno_offset)?;
        let running = build(&stopped, &mut chain).and_then(|()| stopped.commit(chain, maps));
        self.has_written.fetch_or(stopped.has_written(), Ordering::Relaxed);
        Ok(running?.wait(self.deadline, self.watch))
    }
}

fn traced<T: Send>(work: impl FnOnce(&Tracer) -> T + Send) -> Result<T, CallError> {
    let _not_suspended = begin_tracing();
    Tracer::run(work)
}

/// Asks `settled` until it says yes or [`GRACE`] has passed, and gives its last answer.
pub fn wait_for(mut settled: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !settled() {
        if start.elapsed() > GRACE {
            return false;
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_micros(100), Duration::from_millis(2)));
    }
    true
}
