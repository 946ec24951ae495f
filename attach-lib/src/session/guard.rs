//! Keeps a tool from taking the job's signal handlers.
//!
//! The helper thread gets a seccomp filter, under which setting a handler for a signal that ends a job, or reports
//! a fault, does nothing. The tool's threads inherit the filter, and a crash handler of the job's may run on one of
//! them. So it holds only for an action that lies on one stack, on which nothing but the tool's start runs.

use std::ops::Range;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL,
    SIGINT, SIGQUIT, SIGSEGV, SIGSYS, SIGTERM, SIGTRAP,
};

use super::call_site::{CallSite, map_at, no_address_space};
use super::caller::{Caller, Thread};
use super::error::Error;
use crate::call::{Chain, seccomp};
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::Process;
use crate::rocm::region::{GUARDED, Word, guarded_stack};

/// What a callee can bring on itself.
const FAULTS: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];
/// The signals whose handlers stay the job's. Those with which rocprof-sys takes samples are not among them.
const KEPT: [i32; 10] = [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP];

const NO_NEW_PRIVILEGES: [u64; 7] = [libc::SYS_prctl as u64, libc::PR_SET_NO_NEW_PRIVS as u64, 1, 0, 0, 0, 0];
/// Without the flag, kernels before 5.16 would slow the thread down against speculation attacks.
const SET_FILTER: [u64; 7] = [
    libc::SYS_seccomp as u64,
    libc::SECCOMP_SET_MODE_FILTER as u64,
    libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
    0,
    0,
    0,
    0,
];

/// Refuses a job whose own filters may forbid ours, and may kill it for trying.
///
/// Where filters can be read, that takes a stopped thread. Without `threads` the answer is then left for later.
pub fn check(
    process: &Process,
    threads: Option<(&Caller<'_>, &dyn Fn() -> Vec<Thread>)>,
) -> Result<(), Problem> {
    let filters = process.status().filters;
    if filters == 0 {
        return Ok(());
    }
    let ours = Process::ours().map_err(|error| process.explain(error))?;
    let read = match threads {
        _ if !seccomp::can_read(ours.status()) => None,
        Some((caller, threads)) => caller.may_make(&threads(), &[NO_NEW_PRIVILEGES, SET_FILTER]),
        None => Some(true),
    };
    // Those that we have too are the sandbox's, and one more is a container runtime's, which allows further ones.
    let is_contained = process.link("ns/mnt").ok() != ours.link("ns/mnt").ok();
    if read.unwrap_or(filters <= ours.status().filters + u32::from(is_contained)) {
        return Ok(());
    }
    Err(unguarded(process, "It runs under a seccomp filter of its own, which may not let it add another."))
}

fn unguarded(process: &Process, why: &str) -> Problem {
    Problem::new(
        Cause::Unsupported,
        format!("the signal handlers of pid {} cannot be protected", process.pid()),
    )
    .detail(why)
    .detail("The tool would take over SIGTERM and the faults for good: no checkpoint, and a JVM would crash.")
    .fix(
        fix!["if the job handles none of these signals, use ", Control::Force, ". Otherwise "]
            .then("start it with `prctl` and `seccomp` allowed.")
            .or("start the job with `prctl` and `seccomp` allowed."),
    )
}

/// Gives the helper thread the filter unless it has it, and gives the top of the stack on which that holds.
///
/// The inner error is the kernel's refusal.
pub fn raise(caller: &Caller<'_>, call_site: CallSite) -> Result<Result<u64, Problem>, Error> {
    let (process, word) = (caller.job.process(), call_site.region.address(Word::Guard));
    let stack = guarded_stack(call_site.region.base);
    let is_guarded =
        || process.read_word(word).map(|it| it == GUARDED).map_err(|error| process.explain(error));
    if is_guarded()? {
        return Ok(Ok(stack.end));
    }
    if !map_at(caller, call_site.threads(), stack.start, libc::MAP_STACK)? {
        return Err(no_address_space(caller.job).into());
    }
    caller.prepare(call_site.threads(), &|_, chain| {
        let code = filter(&stack);
        let program = [code.len() as u64 / 8, chain.push(&code)].map(u64::to_le_bytes).concat();
        let [number, operation, flags, ..] = SET_FILTER;
        let program = chain.push(&program);
        chain.store(word, GUARDED | u64::from(u32::MAX));
        chain.call(caller.code.syscall, &NO_NEW_PRIVILEGES[..6], None);
        chain.call(caller.code.syscall, &[number, operation, flags, program], Some(word));
        Ok(())
    })?;
    Ok(if is_guarded()? {
        Ok(stack.end)
    } else {
        Err(unguarded(process, "It could not add a seccomp filter."))
    })
}

/// The filter for a stack whose size is a power of two, and its alignment.
fn filter(stack: &Range<u64>) -> Vec<u8> {
    // The offsets of the number, the architecture and the halves of the arguments in `seccomp_data`.
    let tests = [
        (4, u32::MAX, seccomp::ARCHITECTURE),
        (0, u32::MAX, libc::SYS_rt_sigaction as u32),
        (28, u32::MAX, (stack.start >> 32) as u32),
        (24, !(stack.end - stack.start - 1) as u32, stack.start as u32),
    ];
    let (allow, mut code) = (3 * tests.len() + 1 + KEPT.len(), Vec::new());
    for (offset, mask, value) in tests {
        code.extend([(BPF_LD | BPF_ABS, 0, 0, offset), (BPF_ALU | BPF_AND, 0, 0, mask)]);
        code.push((BPF_JMP | BPF_JEQ, 0, allow - code.len() - 1, value));
    }
    code.push((BPF_LD | BPF_ABS, 0, 0, 16));
    for signal in KEPT {
        code.push((BPF_JMP | BPF_JEQ, allow - code.len(), 0, signal as u32));
    }
    code.extend([(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW), (BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO)]);
    let word = |(kind, yes, no, value): (u32, usize, usize, u32)| {
        u64::from(kind) | (yes as u64) << 16 | (no as u64) << 24 | u64::from(value) << 32
    };
    code.into_iter().map(word).flat_map(u64::to_le_bytes).collect()
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Lets a chain take the faults that its steps may cause, and gives the number of those that the job blocks.
pub fn unblock_faults(process: &Process, chain: &mut Chain) -> u64 {
    // A signal that the job blocks may be pending, or may come, and must not find a thread that takes it.
    // While a thread waits for signals, its mask does not show them.
    let call = process.sleep_of(process.pid()).and_then(|sleep| sleep.call);
    let is_waiting = call.is_some_and(|(number, _)| number == libc::SYS_rt_sigtimedwait as u64);
    let main = process.thread_status(process.pid()).ok();
    let blocked = main.as_ref().filter(|_| !is_waiting).map_or(u64::MAX, |main| main.blocked);
    // But a fault that meets a blocked signal makes the kernel reset the handler.
    let handled = main.map_or(0, |main| main.caught) & !bit(SIGABRT);
    let faults = FAULTS.into_iter().map(bit).sum::<u64>();
    chain.step_mask &= !(faults & (!blocked | handled));
    (faults & blocked).count_ones().into()
}
