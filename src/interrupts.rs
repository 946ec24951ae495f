//! Turns signals into requests: to finish cleanly, then to let go at once, or to be suspended.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use attach_lib::internal::without_tracing;
use attach_lib::{Cause, Interrupt, Problem};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::console;

/// What a detach is given after the second Ctrl-C, so that a doubled key cannot cut a quick one short.
const LAST_MOMENT: Duration = Duration::from_millis(150);
/// `timeout` and systemd each send two signals for one request.
const ONE_REQUEST: Duration = Duration::from_secs(1);
/// How long a parent or a wrapper takes to pass on a Ctrl-C that we have had ourselves.
const ECHO: Duration = Duration::from_millis(250);

/// What the user has asked for so far.
pub struct Interrupts {
    /// The requests, as the engine takes them.
    pub engine: Interrupt,
    /// When the first SIGINT or SIGTERM came. Nothing else counts towards letting go.
    first: OnceLock<Instant>,
    finished: Once,
    pipe: (PipeReader, PipeWriter),
    stdout_watch: Once,
}

impl Interrupts {
    /// Starts to listen for SIGINT, SIGTERM, SIGHUP and the signals that suspend. Under `nohup` SIGHUP stays ignored.
    ///
    /// This process must have no other thread yet. `alert` takes the warnings that cannot wait for a call's end.
    pub fn listen(alert: fn(Problem)) -> Result<Arc<Self>, Problem> {
        raise_descriptor_limit();
        let this = Self::start(alert).map_err(|error| {
            let problem = Problem::new(Cause::System, format!("cannot listen for signals: {error}"));
            match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EMFILE) => {
                    problem.fix("raise the limit on open files (RLIMIT_NOFILE): `ulimit -n 1024`.")
                }
                Some(Errno::EAGAIN) => problem
                    .fix("raise the limit on threads: `ulimit -u` (RLIMIT_NPROC), or the cgroup's pids.max."),
                _ => problem,
            }
        })?;
        if !console::is_node() {
            console::never_wait();
        }
        Ok(this)
    }

    fn start(alert: fn(Problem)) -> io::Result<Arc<Self>> {
        let this = Arc::new(Self {
            engine: Interrupt::alerting(alert),
            first: OnceLock::new(),
            finished: Once::new(),
            pipe: io::pipe()?,
            stdout_watch: Once::new(),
        });
        // Every thread inherits the mask. The signal is never read: it stays pending until it can act, and a
        // SIGCONT that comes first takes it back.
        suspending().thread_block()?;
        let suspension = SignalFd::with_flags(&suspending(), SfdFlags::SFD_CLOEXEC)?;
        let (reader, writer) = UnixStream::pair()?;
        let mut signals = SignalDelivery::with_pipe(reader, writer, SignalOnly, [SIGINT, SIGTERM])?;
        if !is_ignored(SIGHUP) {
            signals.handle().add_signal(SIGHUP)?;
        }
        let listener = this.clone();
        std::thread::Builder::new().spawn(move || {
            loop {
                let descriptors = [suspension.as_fd(), signals.get_read().as_fd()];
                let mut watched = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
                let _ = poll(&mut watched, PollTimeout::NONE);
                if watched[0].any() == Some(true) {
                    suspendable(|| ());
                }
                for signal in signals.pending() {
                    listener.take(signal);
                }
            }
        })?;
        Ok(this)
    }

    fn take(&self, signal: i32) {
        // A terminal that closes asks for no haste.
        let is_second = signal != SIGHUP && self.first.set(Instant::now()).is_err();
        console::hurry();
        self.finish();
        let same_request = if signal == SIGINT { ECHO } else { ONE_REQUEST };
        if is_second && self.first.get().is_some_and(|first| first.elapsed() >= same_request) {
            self.let_go();
        }
    }

    /// Whether the next Ctrl-C is the second.
    pub fn was_interrupted(&self) -> bool {
        self.first.get().is_some()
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
        self.finished.call_once(|| drop((&self.pipe.1).write(&[0])));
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

/// Lets us open as many files as we may: each process takes about twelve descriptors.
pub fn raise_descriptor_limit() {
    // Too low a limit is refused where the processes are counted.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}

fn suspending() -> SigSet {
    SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU])
}

/// Runs `work` while nothing is traced and Ctrl-Z acts at once. A program that is started elsewhere
/// inherits a mask under which it cannot be suspended.
pub fn suspendable<T>(work: impl FnOnce() -> T) -> T {
    let mut result = None;
    without_tracing(|| {
        let _ = suspending().thread_unblock();
        result = Some(work());
        let _ = suspending().thread_block();
    });
    result.expect("the work has run")
}

fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals >> (signal - 1) & 1 == 1)
}
