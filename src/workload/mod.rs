//! The command after `--`, which runs while the processes are attached.
//!
//! Its process is made first of all, so that it has the limits and signal settings that we were given.
//! That process checks that it could run the command, and then waits for the word to become it.

mod standby;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use attach_lib::internal::launch::with_given_signals;
use attach_lib::internal::text::{for_json, quoted};
use attach_lib::{Cause, Problem};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use crate::console;
use crate::interrupts::Interrupts;
use crate::results::Ran;

pub use standby::stand_by;

/// The name under which this program is the command's process.
pub const STANDBY: &str = "rocattach-standby";

/// A command that is ready to run, or runs.
#[derive(Debug)]
pub struct Workload {
    words: Vec<OsString>,
    child: RefCell<Child>,
    /// A byte starts the command. If this closes first, its process just ends.
    go: PipeWriter,
    started: Cell<bool>,
    /// Readable once the command has ended.
    ended: (PipeReader, PipeWriter),
    had_sigint: Arc<AtomicBool>,
}

impl Workload {
    /// Gets a command ready, or says why it could not run. With `keep_stdout` its output goes to stderr.
    ///
    /// This process must have no other thread yet, and have changed no limit and no signal's handling.
    pub fn prepare(words: &[OsString], keep_stdout: bool) -> Result<Self, Problem> {
        let failed = |error: io::Error| Problem::new(Cause::System, format!("cannot run a command: {error}"));
        let (this, answer) = Self::spawn(words, keep_stdout).map_err(failed)?;
        let checked = serde_json::from_slice::<Result<(), Problem>>(&answer);
        checked.map_err(|_| failed(io::Error::other("its process ended too soon")))?.map(|()| this)
    }

    fn spawn(words: &[OsString], keep_stdout: bool) -> io::Result<(Self, Vec<u8>)> {
        let ((waiting, go), (mut answers, answering)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new("/proc/self/exe");
        command.arg0(STANDBY);
        for end in [waiting.as_fd(), answering.as_fd()] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::empty()))?;
            command.arg(end.as_raw_fd().to_string());
        }
        if keep_stdout {
            command.stdout(io::stderr());
        }
        let child = RefCell::new(with_given_signals(&mut command).args(words).spawn()?);
        drop((waiting, answering));
        let mut answer = Vec::new();
        answers.read_to_end(&mut answer)?;
        let (started, ended, had_sigint) = (Cell::new(false), io::pipe()?, Arc::default());
        Ok((Self { words: words.into(), child, go, started, ended, had_sigint }, answer))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.borrow().id() as i32)
    }

    fn name(&self) -> String {
        quoted(&self.words[0])
    }

    /// Starts the command. Its end asks the capture to finish.
    pub fn start(&self, interrupts: &Arc<Interrupts>) -> Result<(), Problem> {
        let start = || {
            signal_hook::flag::register(signal_hook::consts::SIGINT, self.had_sigint.clone())?;
            let (pid, mut ended, interrupts) = (self.pid(), self.ended.1.try_clone()?, interrupts.clone());
            // It is not reaped there, so its pid stays its own for as long as we may signal it.
            std::thread::Builder::new().spawn(move || {
                while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {
                }
                // Nobody reads it only once we are gone.
                let _ = ended.write(&[0]);
                interrupts.finish();
            })?;
            (&self.go).write_all(&[0])
        };
        start()
            .map_err(|error| Problem::new(Cause::System, format!("cannot run {}: {error}", self.name())))?;
        self.started.set(true);
        Ok(())
    }

    /// Whether the command has ended, or does within this many milliseconds.
    fn ends_within(&self, milliseconds: u8) -> bool {
        poll(&mut [PollFd::new(self.ended.0.as_fd(), PollFlags::POLLIN)], milliseconds) == Ok(1)
    }

    /// Waits for the command's end, and says how it went.
    ///
    /// A request to finish is passed on as SIGTERM, unless it is a Ctrl-C, which the command has had too.
    pub fn finish(&self, interrupts: &Interrupts) -> Ran {
        let mut ran = Ran { command: self.words.iter().map(for_json).collect(), ..Ran::default() };
        let problem = |cause, what: &str| Some(Problem::new(cause, format!("{} {what}", self.name())));
        if !self.started.get() {
            ran.error =
                problem(Cause::Abandoned, "was not started: it runs only once every process is attached");
            return ran;
        }
        let (mut said, mut passed_on) = (false, false);
        while !self.ends_within(100) {
            if interrupts.engine.must_abandon() {
                ran.error = problem(Cause::Abandoned, &format!("is still running, as pid {}", self.pid()));
                return ran;
            }
            if interrupts.must_finish() && !passed_on {
                passed_on = true;
                if !(self.had_sigint.load(Ordering::SeqCst) && has_terminal()) {
                    let _ = kill(self.pid(), Signal::SIGTERM);
                }
            } else if !said {
                said = true;
                console::status(&format!("The capture has ended. Waiting for {}.", self.name()));
            }
        }
        let status = self.child.borrow_mut().wait();
        match status {
            Ok(status) => {
                (ran.exit_code, ran.signal) = (status.code(), status.signal());
                ran.error = failure(status).and_then(|what| problem(Cause::Status, &what));
            }
            Err(error) => {
                ran.error = problem(Cause::System, &format!("has ended, nobody knows how: {error}"))
            }
        }
        ran
    }
}

/// Whether our process group is the one that its terminal's keys signal.
fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

fn failure(status: ExitStatus) -> Option<String> {
    match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (Some(code), _) => Some(format!("failed with exit code {code}")),
        (None, number) => {
            let number = number.unwrap_or_default();
            let name = Signal::try_from(number).map_or(format!("signal {number}"), |it| it.to_string());
            Some(format!("was ended by {name}"))
        }
    }
}
