//! Turns signals into two requests: to finish cleanly, and then to let go at once.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use attach_lib::Interrupt;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// What a detach is given after the second Ctrl-C, so that a doubled key cannot cut a quick one short.
const LAST_MOMENT: Duration = Duration::from_millis(150);
/// A closing terminal, `timeout` and systemd each send two signals for one request.
const ONE_REQUEST: Duration = Duration::from_secs(1);

/// What the user has asked for so far.
pub struct Interrupts {
    /// The requests, as the engine takes them.
    pub engine: Interrupt,
    first: OnceLock<Instant>,
    pipe: (PipeReader, PipeWriter),
    stdout_watch: Once,
}

impl Interrupts {
    /// Starts to listen for SIGINT, SIGTERM and SIGHUP. Under `nohup` the last stays ignored.
    pub fn listen() -> io::Result<Arc<Self>> {
        let (engine, pipe) = (Interrupt::default(), io::pipe()?);
        let this = Arc::new(Self { engine, first: OnceLock::new(), pipe, stdout_watch: Once::new() });
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        if !is_ignored(SIGHUP) {
            signals.add_signal(SIGHUP)?;
        }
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

    /// From now on, finishes when nobody reads our output any more.
    pub fn watch_stdout(self: &Arc<Self>) {
        let this = self.clone();
        let watch = move || {
            // With no events asked for, a pipe's writing end still reports that its reader has gone.
            let stdout = io::stdout();
            let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
            while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
            this.finish();
        };
        self.stdout_watch.call_once(|| drop(std::thread::Builder::new().spawn(watch)));
    }

    /// Asks to finish cleanly.
    pub fn finish(&self) {
        self.engine.finish();
        if self.first.set(Instant::now()).is_ok() {
            let _ = (&self.pipe.1).write(&[0]);
        }
    }

    /// Asks to let go of any call in flight.
    pub fn let_go(&self) {
        std::thread::sleep(LAST_MOMENT);
        self.engine.abandon();
    }

    /// Whether we have been asked to finish.
    pub fn must_finish(&self) -> bool {
        self.engine.must_finish()
    }

    /// A descriptor that is readable once we have been asked to finish.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.pipe.0.as_fd()
    }
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals >> (signal - 1) & 1 == 1)
}
