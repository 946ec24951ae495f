//! The thread that traces, and how long it waits.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::unistd::gettid;

use super::CallError;
use crate::problem::Problem;
use crate::process::ProcessError;

/// Small enough for glibc to keep many for reuse.
const STACK: usize = 256 << 10;
/// How long a thread that cannot be started is tried again, once no other tracer is at work.
const FOR_ROOM: Duration = Duration::from_secs(1);
/// How long the kernel may take over a tracer's exit. Among hundreds on busy processors that is seconds, and
/// until then the next call would find the thread traced.
const FOR_ITS_END: Duration = Duration::from_secs(60);
/// How many tracers this process has at work.
static TRACERS: AtomicU32 = AtomicU32::new(0);

/// Proof that the current thread exists only to trace, and will end soon.
///
/// A running thread can be detached only by stopping it again, which would interrupt whatever it
/// has gone on to do, and cannot be done at all while it is frozen or waits for a disk. When its
/// tracer exits, the kernel lets it go as it is. So every call has a tracer thread of its own, and
/// letting go takes the same path through the kernel as our death does.
pub struct Tracer(PhantomData<*const ()>);

impl Tracer {
    /// Runs `work` on a new thread, and returns once all that it traced has been let go.
    ///
    /// If no thread can be started, it waits for another tracer to end and make room.
    pub fn run<T: Send>(work: impl FnOnce(&Self) -> T + Send) -> Result<T, CallError> {
        let mut work = Some(work);
        let mut waiting = Instant::now();
        let (tid, result) = loop {
            let ended = std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || {
                    // By default the kernel may add 50 µs to each nap, which is more than a whole stop takes.
                    let _ = nix::sys::prctl::set_timerslack(1);
                    TRACERS.fetch_add(1, Ordering::Relaxed);
                    work.take().map(|work| (gettid(), work(&Self(PhantomData))))
                });
                thread.map(|thread| {
                    let ended = thread.join();
                    TRACERS.fetch_sub(1, Ordering::Relaxed);
                    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
            });
            match ended {
                Ok(Some(ended)) => break ended,
                Err(error) if waiting.elapsed() > FOR_ROOM => {
                    return Err(ProcessError::NoThreads(error).into());
                }
                _ => std::thread::sleep(Duration::from_millis(2)),
            }
            if TRACERS.load(Ordering::Relaxed) > 0 {
                waiting = Instant::now();
            }
        };
        // A join returns a moment before the kernel releases the thread's tracees.
        let mut backoff = Backoff::new();
        while crate::sys::own_thread_exists(tid) && backoff.elapsed() < FOR_ITS_END {
            if backoff.elapsed() < Duration::from_micros(30) {
                std::hint::spin_loop()
            } else {
                backoff.pause()
            }
        }
        Ok(result)
    }
}

/// How long to wait for a call.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    /// The longest wait.
    pub timeout: Duration,
    /// Ends the wait early once it is set.
    pub give_up: &'a AtomicBool,
    /// Takes a warning that cannot wait for the call's end.
    pub alert: &'a (dyn Fn(Problem) + Sync),
}

impl Deadline<'_> {
    /// Whether a wait that has lasted `elapsed` is to end.
    pub fn is_over(&self, elapsed: Duration) -> bool {
        elapsed >= self.timeout || self.give_up.load(Ordering::Relaxed)
    }
}

/// Paces a polling loop. A library may install no handler for SIGCHLD, and a blocking wait has no
/// time-out, so waiting is polling: eagerly at first, then ever more rarely.
pub(super) struct Backoff {
    start: Instant,
    news: Instant,
}

impl Backoff {
    const EAGER: Duration = Duration::from_micros(300);
    const SHORTEST_NAP: Duration = Duration::from_micros(8);
    const LONGEST_NAP: Duration = Duration::from_millis(5);

    pub fn new() -> Self {
        let now = Instant::now();
        Self { start: now, news: now }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Notes that something happened, so that more is likely to.
    pub fn quicken(&mut self) {
        self.news = Instant::now();
    }

    /// Whether nothing has happened for longer than a thread takes to react.
    pub fn is_slow(&self) -> bool {
        self.news.elapsed() > Self::EAGER
    }

    /// Waits a little, so that noticing late adds an eighth at most.
    ///
    /// It never yields: on a node whose cores are all busy that gives away a whole time slice, while
    /// a thread that wakes from a nap runs at once.
    pub fn pause(&mut self) {
        // Many tracers that all polled eagerly would take the processors from the threads they wait for.
        let shortest = Self::SHORTEST_NAP * (4 * TRACERS.load(Ordering::Relaxed)).saturating_sub(3).max(1);
        std::thread::sleep((self.news.elapsed() / 8).max(shortest).min(Self::LONGEST_NAP));
    }
}
