//! Keeps a reader that has stopped reading, as after Ctrl-S, from holding up a job.
//!
//! A write to a terminal can block whatever `poll` has said, so each stream has a thread of its own for that.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// For how long a write is waited for that gets no further. That keeps the order of the two streams.
const MOMENT: Duration = Duration::from_millis(200);
/// The same at the end, once a signal has asked for that.
const LAST_CHANCE: Duration = Duration::from_secs(2);
/// How much is written at a time, so that a slow reader shows as one.
const PIECE: usize = 4096;

/// Results. They are kept until they are read.
pub static STDOUT: Outlet =
    Outlet::new(usize::MAX, |bytes| io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()));
/// Messages. Past a megabyte of them that nobody has read, the oldest are dropped.
pub static STDERR: Outlet = Outlet::new(1 << 20, |bytes| io::stderr().write_all(bytes));

static NEVER_WAITS: AtomicBool = AtomicBool::new(false);
static HURRIES: AtomicBool = AtomicBool::new(false);

/// From now on, no write waits for a reader. The thread for messages starts now, while one is to be had.
pub fn never_wait() {
    NEVER_WAITS.store(true, Ordering::Relaxed);
    STDERR.start(&mut STDERR.lock());
}

/// From now on, not even the end waits long for one.
pub fn hurry() {
    HURRIES.store(true, Ordering::Relaxed);
}

/// One of the two streams.
pub struct Outlet {
    most: usize,
    emit: fn(&[u8]) -> io::Result<()>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    queue: VecDeque<Vec<u8>>,
    /// The bytes in the queue and in the write that is under way.
    behind: usize,
    has_thread: bool,
    error: Option<io::Error>,
}

impl Outlet {
    const fn new(most: usize, emit: fn(&[u8]) -> io::Result<()>) -> Self {
        let state = State { queue: VecDeque::new(), behind: 0, has_thread: false, error: None };
        Self { most, emit, state: Mutex::new(state), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&'static self, state: &mut State) -> bool {
        if !state.has_thread && NEVER_WAITS.load(Ordering::Relaxed) {
            state.has_thread =
                std::thread::Builder::new().stack_size(64 << 10).spawn(|| self.serve()).is_ok();
        }
        state.has_thread
    }

    /// Writes bytes, or leaves them to the thread if the reader does not take them.
    pub fn write(&'static self, bytes: Vec<u8>) {
        let mut state = self.lock();
        if bytes.is_empty() {
            return;
        }
        if !self.start(&mut state) {
            drop(state);
            return self.send(&bytes);
        }
        while state.behind > self.most
            && let Some(oldest) = state.queue.pop_front()
        {
            state.behind -= oldest.len();
        }
        let was_idle = state.behind == 0;
        state.behind += bytes.len();
        state.queue.push_back(bytes);
        self.changed.notify_all();
        drop(state);
        if was_idle {
            self.advances_to(0, MOMENT);
        }
    }

    fn send(&self, bytes: &[u8]) {
        match (self.emit)(bytes) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => self.fail(error),
            _ => {}
        }
    }

    fn serve(&self) {
        loop {
            let waited = self.changed.wait_while(self.lock(), |state| state.queue.is_empty());
            let Some(bytes) = waited.unwrap_or_else(PoisonError::into_inner).queue.pop_front() else {
                continue;
            };
            for piece in bytes.chunks(PIECE) {
                self.send(piece);
                self.lock().behind -= piece.len();
                self.changed.notify_all();
            }
        }
    }

    /// Waits until no more than `behind` bytes are left, unless nothing is written for a time.
    fn advances_to(&self, behind: usize, patience: Duration) -> bool {
        let mut state = self.lock();
        while state.behind > behind {
            let before = state.behind;
            let waited = self.changed.wait_timeout_while(state, patience, |state| state.behind == before);
            let (now, waited) = waited.unwrap_or_else(PoisonError::into_inner);
            if waited.timed_out() {
                return false;
            }
            state = now;
        }
        true
    }

    /// Waits until no more than `behind` bytes are left, unless a signal has asked for the end and nobody reads.
    pub fn drain_to(&self, behind: usize) {
        while !self.advances_to(behind, LAST_CHANCE) && !HURRIES.load(Ordering::Relaxed) {}
    }

    /// Notes that something could not be written.
    pub fn fail(&self, error: io::Error) {
        self.lock().error.get_or_insert(error);
    }

    /// Why something has not been written, if that is so.
    pub fn failure(&self) -> Option<String> {
        let state = self.lock();
        state
            .error
            .as_ref()
            .map(io::Error::to_string)
            .or((state.behind > 0).then(|| "nobody reads it".into()))
    }
}
