//! Says on stderr that some work takes long. One thread does that for all work, since most is over in no time.

use std::io::{self, IsTerminal};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use attach_lib::internal::text::clipped;
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::console;

/// Progress appears only for waits that are longer than this, and is drawn as often.
const NOTICEABLE: Duration = Duration::from_millis(400);
/// Without a terminal, a wait is mentioned after this long, and then ever more rarely.
const FIRST_REMINDER: Duration = Duration::from_secs(5);
const BETWEEN_REMINDERS: Duration = Duration::from_secs(120);

static SHARED: Mutex<Shared> = Mutex::new(Shared { wait: None, watcher: Watcher::Absent });
static WAIT_BEGUN: Condvar = Condvar::new();

struct Shared {
    wait: Option<Wait>,
    watcher: Watcher,
}

/// What the thread is doing.
enum Watcher {
    Absent,
    /// It sleeps until it is told of a wait.
    Parked,
    /// It will look again by itself within [`NOTICEABLE`].
    Looking,
}

/// Work that is going on.
struct Wait {
    line: Box<dyn Fn(Duration) -> String + Send>,
    start: Instant,
    next: Instant,
    /// The time before the latest reminder. Nothing, if the line is drawn over.
    pause: Option<Duration>,
    is_drawn: bool,
}

/// Runs `work`. If it takes a while, a terminal shows what `line` says of the time so far.
pub fn with_progress<T>(line: impl Fn(Duration) -> String + Send + 'static, work: impl FnOnce() -> T) -> T {
    if can_draw() { watched(Box::new(line), None, work) } else { work() }
}

/// The same for work whose length nobody knows. Without a terminal, it is mentioned now and then.
pub fn with_reminders<T>(line: impl Fn(Duration) -> String + Send + 'static, work: impl FnOnce() -> T) -> T {
    if console::is_node() {
        return work();
    }
    watched(Box::new(line), (!can_draw()).then_some(FIRST_REMINDER), work)
}

fn watched<T>(
    line: Box<dyn Fn(Duration) -> String + Send>,
    pause: Option<Duration>,
    work: impl FnOnce() -> T,
) -> T {
    let (start, mut shared) = (Instant::now(), lock());
    let next = start + pause.unwrap_or(NOTICEABLE);
    let outer = shared.wait.replace(Wait { line, start, next, pause, is_drawn: false });
    match shared.watcher {
        // If no thread is to be had, nothing is ever shown. The next free one may be needed for a detach.
        Watcher::Absent => {
            let _ = std::thread::Builder::new().spawn(watch);
            shared.watcher = Watcher::Looking;
        }
        Watcher::Parked => WAIT_BEGUN.notify_one(),
        Watcher::Looking => {}
    }
    drop(shared);

    let result = work();

    let wait = std::mem::replace(&mut lock().wait, outer);
    if wait.is_some_and(|wait| wait.is_drawn) && !is_in_background() {
        console::draw("\r\x1b[K");
    }
    result
}

fn lock() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch() {
    let mut shared = lock();
    loop {
        shared.watcher = Watcher::Looking;
        if let Some(wait) = &mut shared.wait {
            if wait.next <= Instant::now() {
                wait.show();
            }
            let nap = wait.next.saturating_duration_since(Instant::now()).min(NOTICEABLE);
            shared = WAIT_BEGUN.wait_timeout(shared, nap).unwrap_or_else(PoisonError::into_inner).0;
        } else {
            shared.watcher = Watcher::Parked;
            shared = WAIT_BEGUN.wait(shared).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Wait {
    fn show(&mut self) {
        let (line, is_seen) = ((self.line)(self.start.elapsed()), !is_in_background());
        if let Some(pause) = &mut self.pause {
            *pause = (*pause * 2).min(BETWEEN_REMINDERS);
            if is_seen {
                console::status(&line);
            }
        } else {
            let text = clipped(&line, console::width(io::stderr()).unwrap_or(80).saturating_sub(3));
            self.is_drawn = is_seen;
            if is_seen {
                console::draw(&format!("\r{text}\x1b[K"));
            }
        }
        self.next = Instant::now() + self.pause.unwrap_or(NOTICEABLE);
    }
}

/// Whether stderr is a terminal on which a line can be drawn over.
fn can_draw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Whether stderr is our terminal, and another job has it.
fn is_in_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp())
}
