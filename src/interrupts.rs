//! Turns signals into two requests: to finish cleanly, and then to let go at once.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use attach_lib::call::Deadline;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// What a detach is given after the second Ctrl-C, so that a doubled key cannot cut a quick one short.
const LAST_MOMENT: Duration = Duration::from_millis(150);
/// A closing terminal, `timeout` and systemd each send two signals for one request.
const ONE_REQUEST: Duration = Duration::from_secs(1);

/// What the user has asked for so far.
pub struct Interrupts {
    first: OnceLock<Instant>,
    let_go: AtomicBool,
    pipe: (PipeReader, PipeWriter),
}

impl Interrupts {
    /// Starts to listen for SIGINT, SIGTERM and SIGHUP. Under `nohup` the last stays ignored.
    pub fn listen() -> io::Result<Arc<Self>> {
        let this =
            Arc::new(Self { first: OnceLock::new(), let_go: AtomicBool::new(false), pipe: io::pipe()? });
        let mut signals = Signals::new(
            [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| *signal != SIGHUP || !is_ignored(SIGHUP)),
        )?;
        let listener = this.clone();
        std::thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                match listener.first.get() {
                    None => listener.finish(),
                    Some(first) if signal == SIGINT || first.elapsed() > ONE_REQUEST => listener.let_go(),
                    Some(_) => {}
                }
            }
        })?;
        Ok(this)
    }

    /// Asks to finish cleanly.
    pub fn finish(&self) {
        if self.first.set(Instant::now()).is_ok() {
            let _ = (&self.pipe.1).write(&[0]);
        }
    }

    /// Asks to let go of any call in flight.
    pub fn let_go(&self) {
        std::thread::sleep(LAST_MOMENT);
        self.let_go.store(true, Ordering::Relaxed);
    }

    /// Whether we have been asked to finish.
    pub fn must_finish(&self) -> bool {
        self.first.get().is_some()
    }

    /// A descriptor that is readable once we have been asked to finish.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.pipe.0.as_fd()
    }

    /// Deadline that lasts `timeout`, or until we are asked to let go.
    pub fn deadline(&self, timeout: Duration) -> Deadline<'_> {
        Deadline { timeout, give_up: &self.let_go }
    }
}

fn is_ignored(signal: i32) -> bool {
    attach_lib::process::Process::ours()
        .is_ok_and(|process| process.status().ignored >> (signal - 1) & 1 == 1)
}
