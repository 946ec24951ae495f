//! The waits in which a thread of the job's own can be borrowed for one short call.
//!
//! Such a wait is issued again afterwards with the same arguments, so it must have done nothing yet, and
//! must have no time-out that would begin anew, or only a short one.

use crate::process::{Process, is_untimed_futex_wait};

/// By how many milliseconds a wait may be lengthened.
const SHORT: u64 = 250;
/// The type and number of `AMDKFD_IOC_WAIT_EVENTS`, in which ROCr's event threads wait.
const KFD_WAIT_EVENTS: u64 = 0x4b0c;

/// A wait that can be issued again, from the best kind to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// On a futex or for the GPU, with nothing to lose.
    Parked,
    /// For input, a child, a signal or a point in time.
    Blocked,
    /// For a short time, which begins anew.
    Napping,
    /// For a lock, so that it may well hold another.
    Contending,
}

impl Wait {
    /// The wait that a system call with these arguments is, if it can be issued again.
    pub fn of(process: &Process, number: u64, arguments: [u64; 6]) -> Option<Self> {
        let [first, second, third, fourth, ..] = arguments;
        if is_untimed_futex_wait(number, second, fourth) {
            // A mutex that has waiters holds 2.
            let is_for_a_mutex =
                second as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAIT && third as u32 == 2;
            return Some(if is_for_a_mutex { Self::Contending } else { Self::Parked });
        }
        let milliseconds = |time: u64| match time as i32 {
            ..0 => Some(Self::Blocked),
            time => (time as u64 <= SHORT).then_some(Self::Napping),
        };
        let timespec = |address: u64| {
            let (seconds, nanoseconds) =
                (process.read_word(address).ok()?, process.read_word(address + 8).ok()?);
            (seconds == 0 && nanoseconds <= SHORT * 1_000_000).then_some(Self::Napping)
        };
        let futex_command = second as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
        match number as i64 {
            libc::SYS_ioctl if second & 0xffff == KFD_WAIT_EVENTS => Some(Self::Parked),
            libc::SYS_futex if futex_command == libc::FUTEX_WAIT_BITSET => Some(Self::Blocked),
            libc::SYS_futex if futex_command == libc::FUTEX_WAIT => timespec(fourth),
            libc::SYS_clock_nanosleep if second as i32 & libc::TIMER_ABSTIME != 0 => Some(Self::Blocked),
            libc::SYS_clock_nanosleep => timespec(third),
            libc::SYS_nanosleep => timespec(first),
            libc::SYS_poll => milliseconds(third),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => milliseconds(fourth),
            libc::SYS_recvfrom if fourth as i32 & libc::MSG_WAITALL == 0 => Some(Self::Blocked),
            // The kernel writes the time that is left back into the arguments of these.
            libc::SYS_select | libc::SYS_pselect6 | libc::SYS_ppoll => Some(Self::Blocked),
            libc::SYS_read | libc::SYS_accept | libc::SYS_accept4 => Some(Self::Blocked),
            libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_pause | libc::SYS_rt_sigsuspend => {
                Some(Self::Blocked)
            }
            _ => None,
        }
    }
}
