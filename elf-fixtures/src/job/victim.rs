//! The questions that each kind of victim answers.

use std::time::Duration;

use super::Job;
#[cfg(doc)]
use crate::Victim;

/// A signal that reached the handler of [`Victim::Signals`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Its number.
    pub signal: i32,
    /// `si_code`.
    pub code: i32,
    /// `si_pid`.
    pub sender: i32,
    /// `si_value`, as an integer.
    pub value: i32,
    /// The thread that ran the handler.
    pub tid: i32,
}

/// What [`Victim::Wakeups`] has counted since it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wakeups {
    /// Pings answered.
    pub rounds: u64,
    /// Pings that the thread slept through. The command `lose-one` causes one.
    pub lost: u64,
    /// EINTRs from the thread's futex wait.
    pub futex_interrupts: u64,
    /// EINTRs from a sibling's `epoll_wait`.
    pub epoll_interrupts: u64,
    /// EINTRs from a sibling's `nanosleep`.
    pub sleep_interrupts: u64,
    /// The longest that a sibling's 0.2 ms sleep has taken since the last report.
    pub longest_pause: Duration,
}

impl Wakeups {
    /// Whether nothing was lost or interrupted.
    pub fn undisturbed(&self) -> bool {
        self.lost + self.futex_interrupts + self.epoll_interrupts + self.sleep_interrupts == 0
    }
}

impl Job {
    /// Wakes an exact victim, which checks itself and parks again. The answer is `exact`, `stuck`,
    /// or `differs:` and a list. It covers the time since the last `verify`, and leaves out `errno`.
    #[track_caller]
    pub fn verify(&self) -> String {
        let answer = self.ask("verify");
        self.settle();
        answer
    }

    /// Whether the last [`Job::verify`] found `errno` as it had been.
    #[track_caller]
    pub fn errno_kept(&self) -> bool {
        let answer = self.ask("errno");
        assert!(answer == "kept" || answer == "changed", "errno: {answer}");
        answer == "kept"
    }

    /// Every signal that [`Victim::Signals`] has handled, in order.
    #[track_caller]
    pub fn signals_received(&self) -> Vec<Arrival> {
        let arrival = |text| {
            let [signal, code, sender, value, tid] = numbers(text, ',');
            Arrival { signal, code, sender, value, tid }
        };
        let answer = self.ask("received");
        answer.split_whitespace().map(arrival).collect()
    }

    /// The counts of [`Victim::Wakeups`], once it has answered one more ping.
    #[track_caller]
    pub fn wakeups(&self) -> Wakeups {
        let [rounds, lost, futex_interrupts, epoll_interrupts, sleep_interrupts, pause] =
            numbers(&self.ask("report"), ' ');
        let longest_pause = Duration::from_nanos(pause);
        Wakeups { rounds, lost, futex_interrupts, epoll_interrupts, sleep_interrupts, longest_pause }
    }
}

#[track_caller]
pub(super) fn numbers<T: std::str::FromStr, const N: usize>(text: &str, separator: char) -> [T; N] {
    let numbers: Vec<T> = text.split(separator).map_while(|word| word.parse().ok()).collect();
    numbers.try_into().unwrap_or_else(|_| panic!("the victim answered: {text}"))
}
