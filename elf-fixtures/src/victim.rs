//! The application half of a job.

use crate::cc::c_file;

/// What a job's application thread does. Unless said otherwise it is named `app-thread`, and on
/// [ROCm 7.2](crate::InstallBuilder::rocm_7_2) it is the only thread in an untimed futex wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Victim {
    /// Waits on a condition variable for ever.
    #[default]
    Plain,
    /// Waits with known contents in its registers, flags, red zone, `errno`, signal mask, alternate
    /// stack and fault handlers; see [`Job::verify`](crate::Job::verify). A handler exits with 128 plus the signal.
    Exact,
    /// [`Victim::Exact`], named `rocp-bg-attach` and blocking every signal. Needs ROCm 7.2.
    ExactAsHelper,
    /// [`Victim::Exact`], named `app-spinning` and spinning in user code instead of waiting.
    ExactSpinning,
    /// Alone takes SIGUSR1 and real-time signals. `send N` queues N more numbered ones to it,
    /// and `report` answers `each once` or what went wrong; see also [`Job::signals_received`](crate::Job::signals_received).
    Signals,
    /// Plays futex ping-pong, beside threads that notice being stopped; see [`Job::wakeups`](crate::Job::wakeups).
    Wakeups,
    /// Twelve threads wait on small stacks inside the heap. [`Job::verify`](crate::Job::verify) looks at the data
    /// below those.
    Fibers,
    /// Waits while it holds a lock of `malloc`, until [`Job::verify`](crate::Job::verify). The job cannot fork meanwhile.
    InMalloc,
}

impl Victim {
    pub(crate) fn name(self) -> &'static str {
        self.program().0
    }

    pub(crate) fn source(self) -> &'static str {
        self.program().1
    }

    pub(crate) fn option(self) -> Option<&'static str> {
        match self {
            Self::ExactAsHelper => Some("--as-helper"),
            Self::ExactSpinning => Some("--spin"),
            _ => None,
        }
    }

    fn program(self) -> (&'static str, &'static str) {
        match self {
            Self::Plain => ("job", c_file!("job/plain.c")),
            Self::Exact | Self::ExactAsHelper | Self::ExactSpinning => ("exact", c_file!("job/exact.c")),
            Self::Signals => ("signals", c_file!("job/signals.c")),
            Self::Wakeups => ("wakeups", c_file!("job/wakeups.c")),
            Self::Fibers => ("fibers", c_file!("job/fiber.c")),
            Self::InMalloc => ("in-malloc", c_file!("job/allocator.c")),
        }
    }
}
