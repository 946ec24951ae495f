//! Copies the registers and the stacks of a job's threads. It runs none of the job's code, and writes nothing into it.
//!
//! The kernel tells where a sleeping thread stands, so such a thread is never stopped: a stop would end
//! some waits, such as `epoll_wait`. Only one that keeps running in its own code is held, for as long as the copy takes.
//! One that works in a system call looks the same at a glance, and a stop would cut its `write` short.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::call::{CallError, while_stopped};
use crate::discover::{Identity, Selection, name_containers};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Maps, Pid, Process, ProcessError, ProcessRef, ThreadCopy, unless_gone};
use crate::text::for_json;

const MOST_THREADS: usize = 16_384;
/// The most that is copied of one stack, and of all stacks of a process.
const MOST_OF_ONE: u64 = 512 << 10;
const MOST_OF_ALL: u64 = 32 << 20;
/// Below the stack pointer lies this much that a function may use.
const RED_ZONE: u64 = 128;
/// A thread is stopped once it has run for this long without sleeping.
const SPINNING: Duration = Duration::from_millis(2);
/// One that yields on a crowded processor hardly runs. It is stopped once it has been awake for this long.
const STARVING: Duration = Duration::from_millis(200);
/// How long running threads are watched for that or for a sleep, and the time between two looks.
const LONGEST_WATCH: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_micros(300);

/// A selected process.
#[derive(Clone, Debug)]
pub struct Subject {
    /// Who it is.
    pub identity: Identity,
    seen: ProcessRef,
}

/// The selected ROCm processes, whether or not they listen, and what kept us from seeing more.
pub fn subjects(selection: &Selection) -> (Vec<Subject>, Diagnostics) {
    let mut all = Vec::new();
    let unseen = selection.survey(|identity, seen, _| all.push(Subject { identity, seen: *seen }));
    name_containers(all.iter_mut().map(|subject| &mut subject.identity).collect());
    (all, unseen)
}

impl Subject {
    /// The pid of its parent.
    pub fn parent(&self) -> i32 {
        self.seen.parent
    }

    /// Its threads now, oldest first, and its address space.
    pub fn copy_threads(&self) -> Result<(Vec<ThreadCopy>, Maps), Problem> {
        let pid = self.identity.pid;
        let process =
            self.seen.open().map_err(|error| error.into_problem(&format!("pid {pid} cannot be examined")))?;
        let explain = |error| process.explain(error);
        let (maps, tids) = (Maps::read(&process).map_err(explain)?, process.threads().map_err(explain)?);
        if tids.len() > MOST_THREADS {
            return Err(Problem::new(
                Cause::Unsupported,
                format!("pid {pid} has more than {MOST_THREADS} threads"),
            ));
        }
        let copier = Copier {
            process: &process,
            maps: &maps,
            most: MOST_OF_ONE.min(MOST_OF_ALL / tids.len().max(1) as u64),
        };
        let mut threads: Vec<_> = tids
            .into_iter()
            .map(|tid| (ThreadCopy { tid: tid.as_raw(), ..ThreadCopy::default() }, Watch::New))
            .collect();
        let start = Instant::now();
        loop {
            for (copy, watch) in
                threads.iter_mut().filter(|(_, watch)| !matches!(watch, Watch::Done | Watch::Gone))
            {
                *watch = unless_gone(copier.look(copy, *watch)).map_err(explain)?.unwrap_or(Watch::Gone);
            }
            if threads.iter().all(|(_, watch)| matches!(watch, Watch::Done | Watch::Gone))
                || start.elapsed() > LONGEST_WATCH
            {
                break;
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
        Ok((
            threads
                .into_iter()
                .filter(|(_, watch)| !matches!(watch, Watch::Gone))
                .map(|(copy, _)| copy)
                .collect(),
            maps,
        ))
    }
}

/// How far the watch on one thread is.
#[derive(Clone, Copy)]
enum Watch {
    New,
    /// It has not slept since this moment, when it had these counts: its sleeps, its time on a processor, and that in its own code.
    Running(Instant, u64, Duration, Duration),
    Done,
    Gone,
}

struct Copier<'a> {
    process: &'a Arc<Process>,
    maps: &'a Maps,
    most: u64,
}

impl Copier<'_> {
    /// Copies a thread if it sleeps, or has shown that it spins.
    fn look(&self, copy: &mut ThreadCopy, watch: Watch) -> Result<Watch, ProcessError> {
        let tid = Pid::from_raw(copy.tid);
        let status = self.process.thread_status(tid)?;
        if status.is_dead() {
            return Ok(Watch::Gone);
        }
        (copy.name, copy.state, copy.sleeps) = (for_json(&status.name), status.state, status.sleeps);
        if let Some(sleep) = self.process.try_sleep_of(tid)? {
            let stack = self.stack(sleep.stack_pointer)?;
            // It may have woken meanwhile.
            if self.process.try_sleep_of(tid)? != Some(sleep) {
                return Ok(Watch::New);
            }
            // The arguments are in rdi, rsi, rdx, r10, r8 and r9.
            for (register, value) in
                [5, 4, 1, 10, 8, 9].into_iter().zip(sleep.call.iter().flat_map(|call| call.1))
            {
                copy.registers[register] = Some(value);
            }
            (copy.registers[7], copy.registers[16]) =
                (Some(sleep.stack_pointer), Some(sleep.instruction_pointer));
            (copy.system_call, (copy.stack_start, copy.stack)) = (sleep.call.map(|call| call.0), stack);
            return Ok(Watch::Done);
        }
        if status.tracer != 0 {
            return Ok(Watch::Done);
        }
        let stat = self.process.thread_stat(tid)?;
        let time = self.process.thread_run_time(tid).unwrap_or(stat.processor_time);
        let (awake, since, user_time) = match watch {
            Watch::Running(at, sleeps, since, user_time) if sleeps == status.sleeps => {
                (at.elapsed(), since, user_time)
            }
            _ => return Ok(Watch::Running(Instant::now(), status.sleeps, time, stat.user_time)),
        };
        let spins = time >= since + SPINNING || (time > since && awake >= STARVING);
        // One that has lived in the kernel must be seen to leave it.
        let is_in_its_own_code = stat.user_time > user_time || stat.user_time > stat.processor_time / 20;
        if !spins || !is_in_its_own_code {
            return Ok(watch);
        }
        match while_stopped(self.process, tid, |r| (*r, self.stack(r.rsp))) {
            Ok((r, stack)) => {
                let all = [
                    r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12,
                    r.r13, r.r14, r.r15, r.rip,
                ];
                (copy.registers, (copy.stack_start, copy.stack)) = (all.map(Some), stack?);
                Ok(Watch::Done)
            }
            Err(CallError::Process(error)) => Err(error),
            // The next look tells what has become of it.
            Err(_) => Ok(Watch::New),
        }
    }

    fn stack(&self, pointer: u64) -> Result<(u64, Vec<u8>), ProcessError> {
        let Some(mapping) = self.maps.at(pointer)? else { return Ok((pointer, Vec::new())) };
        let start = pointer.saturating_sub(RED_ZONE).max(mapping.start);
        let mut bytes = vec![0; (mapping.end - start).min(self.most) as usize];
        let length = self.process.read_some_memory(start, &mut bytes)?;
        bytes.truncate(length);
        Ok((start, bytes))
    }
}
