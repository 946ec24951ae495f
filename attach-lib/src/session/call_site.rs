//! What calls need in a job, made once in its life: the mapping for the record, and a helper thread.
//!
//! On an application thread, ROCm's calls would meet that thread's signals, locks and small stack. So in a
//! job without ROCm's helper thread, one is borrowed only to start ours, which waits on a mutex for ever.

use super::caller::{Caller, Thread, wait_for};
use super::error::Error;
use super::explain::{self, Miss};
use crate::call::{Wait, lies_under_a_chain};
use crate::problem::{Cause, Problem};
use crate::process::{Pid, Process};
use crate::rocm::region::{self, Region, Word};
use crate::rocm::{Job, Listener, SessionRecord};

/// How many application threads are tried in one round. A Go server may have hundreds asleep on goroutines.
const MOST_CANDIDATES: usize = 256;
/// The stack of our helper thread: twice a main thread's, of which only what is used takes memory.
const STACK: u64 = region::SIZE;
const NAME: &[u8] = b"rocattach-call";
/// More than `malloc` serves without a lock.
const PROBE: usize = 2048;

/// The mapping and the thread.
#[derive(Clone, Copy)]
pub struct CallSite {
    /// The mapping, as it was when it was found or made.
    pub region: Region,
    /// The thread that makes every call.
    pub helper: Pid,
}

impl CallSite {
    /// Finds both, and makes what is missing. With `force`, any thread may be borrowed for that.
    pub fn prepare(
        caller: &Caller<'_>,
        listener: Listener,
        record: &SessionRecord,
        force: bool,
    ) -> Result<Self, Error> {
        let (job, helper) = (caller.job, helper(caller.job, listener, record.region));
        if helper.is_none() && is_starting_a_call(job.process()) {
            return Err(explain::missed(job, None, Miss::InAChain).into());
        }
        let threads = || candidates(job.process(), helper, force);
        let region = match record.region {
            Some(region) => region,
            None => map(caller, threads)?,
        };
        match helper {
            Some(helper) => Ok(Self { region, helper }),
            None => Ok(Self { region, helper: start_helper(caller, region, threads)? }),
        }
    }

    /// The helper thread, as the only one to try.
    pub fn threads(self) -> impl Fn() -> Vec<Thread> {
        move || vec![Thread::Helper(self.helper)]
    }
}

/// The job's helper thread: ROCm's, or ours.
pub fn helper(job: &Job, listener: Listener, region: Option<Region>) -> Option<Pid> {
    listener.thread().or_else(|| {
        let (process, inside) = (job.process(), region?.get(Word::Helper) as i32);
        if !process.status().nested {
            return Some(Pid::from_raw(inside)).filter(|tid| process.has_thread(*tid));
        }
        let is_it = |tid: &Pid| process.thread_status(*tid).is_ok_and(|status| status.inner_tid == inside);
        process.threads().ok()?.into_iter().find(is_it)
    })
}

/// Refuses a job that has no helper thread, and no thread that could start one.
pub fn check_threads(job: &Job, listener: Listener, region: Option<Region>) -> Result<(), Problem> {
    if helper(job, listener, region).is_some() || wait_for(|| !borrowable(job.process(), false).is_empty()) {
        return Ok(());
    }
    Err(explain::missed(job, None, Miss::Unfit))
}

/// The threads to try for a chain, best first.
pub fn candidates(process: &Process, helper: Option<Pid>, force: bool) -> Vec<Thread> {
    helper.map_or_else(|| borrowable(process, force), |tid| vec![Thread::Helper(tid)])
}

/// The job's own threads that can be borrowed now, best first.
fn borrowable(process: &Process, force: bool) -> Vec<Thread> {
    let mut threads = process.threads().unwrap_or_default();
    // The main one comes last: signals go to it first, and it may depend on EINTR.
    threads.sort_by_key(|tid| *tid == process.pid());
    let wait = |tid: &Pid| {
        let (number, arguments) = process.sleep_of(*tid)?.call?;
        Some((*tid == process.pid(), Wait::of(process, number, arguments)?, *tid))
    };
    let mut waiting: Vec<_> = threads.iter().filter_map(wait).collect();
    waiting.sort();
    let mut candidates: Vec<_> =
        waiting.into_iter().take(MOST_CANDIDATES).map(|(.., tid)| Thread::Waiting(tid)).collect();
    if force {
        let living = threads.into_iter().filter(|tid| process.thread_is_alive(*tid));
        candidates.extend(living.take(MOST_CANDIDATES).map(Thread::Any));
    }
    candidates
}

/// Whether some thread may have been given a chain by an attacher that is gone.
fn is_starting_a_call(process: &Process) -> bool {
    // A thread that runs does not show its stack pointer, but one that is stuck soon sleeps again.
    let sleep = |tid| (0..3).find_map(|_| process.sleep_of(tid));
    let Ok(threads) = process.threads() else { return process.is_alive() };
    let mut sleeps = threads.into_iter().filter_map(sleep);
    sleeps.any(|sleep| lies_under_a_chain(process, sleep.stack_pointer..u64::MAX))
}

/// Gives the job the mapping, with a header that says that nothing has happened.
fn map(caller: &Caller<'_>, threads: impl Fn() -> Vec<Thread> + Copy) -> Result<Region, Error> {
    let (job, process) = (caller.job, caller.job.process());
    let (environ, pid) = (job.libc.environment.address(), process.status().inner_pid);
    let region = match Region::find(process, environ).map_err(|error| process.explain(error))? {
        Some(inherited) => Region::new(inherited.base, pid, inherited.get(Word::Used)),
        None => Region::new(map_blank(caller, threads)?, pid, 0),
    };
    caller.prepare(threads, &|stopped, _| stopped.write(region.base, &region.bytes()))?;
    Ok(region)
}

fn map_blank(caller: &Caller<'_>, threads: impl Fn() -> Vec<Thread> + Copy) -> Result<u64, Error> {
    for base in region::places(caller.job.libc.environment.address()) {
        if map_at(caller, threads, base, 0)? {
            return Ok(base);
        }
    }
    Err(no_address_space(caller.job).into())
}

/// Maps [`region::SIZE`] bytes at `base` with these further `flags`, and says whether they are there now.
pub fn map_at(
    caller: &Caller<'_>,
    threads: impl Fn() -> Vec<Thread>,
    base: u64,
    flags: i32,
) -> Result<bool, Error> {
    let (process, mmap) = (caller.job.process(), caller.job.libc_function("mmap")?);
    let access = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags =
        flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    // An attacher may have died between the mapping and its record of that.
    if !region::is_blank(process, base) {
        caller.prepare(threads, &|_, chain| {
            chain.call(mmap, &[base, region::SIZE, access, flags as u64, u64::MAX, 0], None);
            Ok(())
        })?;
    }
    Ok(region::is_blank(process, base))
}

/// The problem of a job in which [`map_at`] has failed.
pub fn no_address_space(job: &Job) -> Problem {
    let pid = job.process().pid();
    let problem = Problem::new(Cause::System, format!("pid {pid} cannot map memory for the session"))
        .detail(format!("It needs {} MiB of address space, once.", (2 * region::SIZE) >> 20))
        .fix(format!("if its address space is limited, raise that: `prlimit --pid {pid} --as=unlimited`."));
    explain::departure(job).unwrap_or(problem)
}

fn start_helper(
    caller: &Caller<'_>,
    region: Region,
    threads: impl Fn() -> Vec<Thread>,
) -> Result<Pid, Error> {
    let (job, process) = (caller.job, caller.job.process());
    let waits_on_mutex = |tid: &Pid| {
        let call = process.sleep_of(*tid).and_then(|sleep| sleep.call);
        call.is_some_and(|(number, [address, ..])| {
            number == libc::SYS_futex as u64 && region.mutex().contains(&address)
        })
    };
    let find = || process.threads().ok()?.into_iter().rev().find(waits_on_mutex);
    // An attacher may have died between the thread's start and its entry in the record.
    let mut found = find();
    if found.is_none() {
        create_thread(caller, region, threads)?;
        wait_for(|| {
            found = find();
            found.is_some()
        });
    }
    let Some((tid, status)) = found.and_then(|tid| Some((tid, process.thread_status(tid).ok()?))) else {
        let problem =
            Problem::new(Cause::NoThread, format!("the new thread in pid {} has not started", process.pid()));
        return Err(explain::departure(job).unwrap_or(problem.fix("try again.")).into());
    };
    caller.prepare(CallSite { region, helper: tid }.threads(), &|_, chain| {
        chain.store(region.address(Word::Helper), status.inner_tid as u64);
        // The name is a courtesy, and a filter may answer `prctl` by killing the job.
        if status.filters == 0 {
            let name = chain.push(NAME);
            chain.call(caller.code.syscall, &[libc::SYS_prctl as u64, libc::PR_SET_NAME as u64, name], None);
        }
        Ok(())
    })?;
    Ok(tid)
}

fn create_thread(
    caller: &Caller<'_>,
    region: Region,
    threads: impl Fn() -> Vec<Thread>,
) -> Result<(), Error> {
    let (job, process) = (caller.job, caller.job.process());
    let function = |name| job.libc_function(&format!("pthread_{name}"));
    let (trylock, lock) = (function("mutex_trylock")?, function("mutex_lock")?);
    let (init, set_stack, create) =
        (function("attr_init")?, function("attr_setstacksize")?, function("create")?);
    // musl has neither the function nor, in this call, a need for `malloc`.
    let probe = if job.libc.musl {
        None
    } else {
        function("attr_setaffinity_np").ok().zip(function("attr_destroy").ok())
    };
    let (mutex, result) = (region.mutex().start, region.address(Word::Result));
    caller.prepare(threads, &|_, chain| {
        // The new thread inherits the mask. The C library needs its own signals, for `seteuid` and the like.
        chain.step_mask = !(if job.libc.musl { 0b111 } else { 0b11 } << 31);
        let (attributes, handle) = (chain.push(&[0; 64]), chain.push(&[0; 8]));
        chain.allow_withdrawal();
        // A thread that holds the lock of `malloc` gets stuck in this, where nothing is half done yet.
        if let Some((set_affinity, destroy)) = probe {
            let processors = chain.push(&[0; PROBE]);
            chain.call(init, &[attributes], None);
            chain.call(set_affinity, &[attributes, PROBE as u64, processors], None);
            chain.call(destroy, &[attributes], None);
        }
        chain.call(trylock, &[mutex], None);
        chain.call(init, &[attributes], None);
        chain.call(set_stack, &[attributes, STACK], None);
        chain.call(create, &[handle, attributes, lock, mutex], Some(result));
        Ok(())
    })?;
    match process.read_word(result).map_err(|error| process.explain(error))? as i32 {
        0 => Ok(()),
        errno => Err(Problem::new(
            Cause::NoThread,
            format!("pid {} cannot start a thread for the call", process.pid()),
        )
        .detail(format!("Reason: {}.", nix::errno::Errno::from_raw(errno).desc()))
        .fix("raise its limit on threads (`ulimit -u`, or its cgroup's pids.max) or on address space.")
        .into()),
    }
}
