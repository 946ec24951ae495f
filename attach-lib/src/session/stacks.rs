//! Copies the registers and the stacks of a job's threads. It runs none of the job's code, and writes nothing into it.
//!
//! The kernel tells where a sleeping thread stands, so such a thread is never stopped: a stop would end
//! some waits, such as `epoll_wait`. Only one that keeps running is held, for as long as the copy takes.

use std::sync::Arc;
use std::time::Duration;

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
/// How often a running thread is looked at before it is stopped, and the time in between.
const LOOKS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_micros(100);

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
        let mut threads = Vec::new();
        for tid in tids {
            threads.extend(unless_gone(copier.thread(tid)).map_err(explain)?.flatten());
        }
        Ok((threads, maps))
    }
}

struct Copier<'a> {
    process: &'a Arc<Process>,
    maps: &'a Maps,
    most: u64,
}

impl Copier<'_> {
    /// A thread, unless it has exited.
    fn thread(&self, tid: Pid) -> Result<Option<ThreadCopy>, ProcessError> {
        let mut copy = ThreadCopy { tid: tid.as_raw(), ..ThreadCopy::default() };
        for look in 0..2 * LOOKS {
            let status = self.process.thread_status(tid)?;
            if status.is_dead() {
                return Ok(None);
            }
            (copy.name, copy.state) = (for_json(&status.name), status.state);
            if let Some(sleep) = self.process.try_sleep_of(tid)? {
                let stack = self.stack(sleep.stack_pointer)?;
                // It may have woken meanwhile.
                if self.process.try_sleep_of(tid)? == Some(sleep) {
                    // The arguments are in rdi, rsi, rdx, r10, r8 and r9.
                    for (register, value) in
                        [5, 4, 1, 10, 8, 9].into_iter().zip(sleep.call.iter().flat_map(|call| call.1))
                    {
                        copy.registers[register] = Some(value);
                    }
                    (copy.registers[7], copy.registers[16]) =
                        (Some(sleep.stack_pointer), Some(sleep.instruction_pointer));
                    (copy.system_call, (copy.stack_start, copy.stack)) =
                        (sleep.call.map(|call| call.0), stack);
                    break;
                }
            } else if look + 1 >= LOOKS && status.state == 'R' && status.tracer == 0 {
                match while_stopped(self.process, tid, |r| (*r, self.stack(r.rsp))) {
                    Ok((r, stack)) => {
                        let all = [
                            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
                            r.r12, r.r13, r.r14, r.r15, r.rip,
                        ];
                        (copy.registers, (copy.stack_start, copy.stack)) = (all.map(Some), stack?);
                        break;
                    }
                    Err(CallError::Process(error)) => return Err(error),
                    // The next look tells what has become of it.
                    Err(_) => {}
                }
            }
            std::thread::sleep(BETWEEN_LOOKS);
        }
        Ok(Some(copy))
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
