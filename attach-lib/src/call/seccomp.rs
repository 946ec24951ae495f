//! What a stopped thread's seccomp filters would do to a system call.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET,
    sock_filter,
};
use nix::errno::Errno;

use crate::process::{CAP_SYS_ADMIN, Pid, Status};
use crate::sys::ptrace::seccomp_filter;

/// How a filter is told that a call is one of x86-64.
pub const ARCHITECTURE: u32 = 0xc000_003e;
/// systemd and a container's runtime add a few dozen.
const MOST_FILTERS: usize = 256;

/// Whether a process with this status may read the filters of another.
pub fn can_read(reader: &Status) -> bool {
    reader.filters == 0 && reader.can(CAP_SYS_ADMIN)
}

/// Whether every filter lets each call through, which is a number and six arguments.
pub(super) fn allow(tid: Pid, calls: &[[u64; 7]]) -> Option<bool> {
    for index in 0..MOST_FILTERS {
        let filter = match seccomp_filter(tid, index) {
            Ok(filter) => filter,
            Err(Errno::ENOENT) => return Some(true),
            Err(_) => return None,
        };
        for call in calls {
            let action = run(&filter, call)? & libc::SECCOMP_RET_ACTION_FULL;
            if ![libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG].contains(&action) {
                return Some(false);
            }
        }
    }
    None
}

/// What a filter answers, if it gets there by the instructions that libseccomp uses.
fn run(filter: &[sock_filter], [number, arguments @ ..]: &[u64; 7]) -> Option<u32> {
    let mut data = vec![*number as u32, ARCHITECTURE, 0, 0];
    data.extend(arguments.iter().flat_map(|argument| [*argument as u32, (argument >> 32) as u32]));
    let (mut next, mut value) = (0, 0);
    // Every jump goes forward.
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(next)?;
        let branch = |holds| usize::from(if holds { jt } else { jf });
        next += 1;
        match (u32::from(code) & 7, u32::from(code) & !7) {
            (BPF_LD, BPF_ABS) => value = *data.get(k as usize / 4)?,
            (BPF_ALU, BPF_AND) => value &= k,
            (BPF_JMP, BPF_JA) => next += k as usize,
            (BPF_JMP, BPF_JEQ) => next += branch(value == k),
            (BPF_JMP, BPF_JGT) => next += branch(value > k),
            (BPF_JMP, BPF_JGE) => next += branch(value >= k),
            (BPF_JMP, BPF_JSET) => next += branch(value & k != 0),
            (BPF_RET, 0) => return Some(k),
            _ => return None,
        }
    }
}
