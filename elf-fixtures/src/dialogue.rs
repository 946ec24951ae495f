//! A child process that answers one-line commands.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::files::OrPanic;
use crate::process::Process;
use crate::wait::{LONGEST_WAIT, poll, wait_for};

/// Why a command got no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// The process has ended.
    Ended,
    /// The time ran out.
    TimedOut,
}

#[derive(Debug)]
struct Pipes {
    commands: Option<ChildStdin>,
    answers: Receiver<String>,
    /// Answers still to come for commands that timed out.
    overdue: usize,
}

/// Kills and reaps the child when dropped.
#[derive(Debug)]
pub(crate) struct Dialogue {
    pub(crate) process: Process,
    child: Mutex<Child>,
    pipes: Mutex<Pipes>,
    stderr: std::fs::File,
}

impl Dialogue {
    pub(crate) fn start(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().expect("a file for stderr");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(stderr.try_clone().expect("a second descriptor"));
        let mut child = command.spawn().or_panic("start", command.get_program());

        let stdout = BufReader::new(child.stdout.take().expect("a pipe"));
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = stdout.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self {
            process: Process::new(child.id() as i32),
            pipes: Mutex::new(Pipes { commands: child.stdin.take(), answers, overdue: 0 }),
            child: Mutex::new(child),
            stderr,
        }
    }

    /// Waits for the line `ready`, and gives those before it.
    #[track_caller]
    pub(crate) fn greeting(&self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match receive(&lock(&self.pipes).answers, LONGEST_WAIT) {
                Ok(line) if line == "ready" => return lines,
                Ok(line) => lines.push(line),
                Err(reason) => self.give_up("start-up", reason),
            }
        }
    }

    #[track_caller]
    pub(crate) fn ask(&self, command: &str) -> String {
        match self.try_ask(command, LONGEST_WAIT) {
            Ok(answer) => answer,
            Err(reason) => self.give_up(command, reason),
        }
    }

    pub(crate) fn try_ask(&self, command: &str, limit: Duration) -> Result<String, NoAnswer> {
        assert!(!command.contains('\n'), "a command is one line");
        let mut pipes = lock(&self.pipes);
        let commands = pipes.commands.as_mut().ok_or(NoAnswer::Ended)?;
        let sent = commands.write_all(format!("{command}\n").as_bytes());
        sent.map_err(|_| NoAnswer::Ended)?;
        pipes.overdue += 1;
        loop {
            let answer = receive(&pipes.answers, limit)?;
            pipes.overdue -= 1;
            if pipes.overdue == 0 {
                return Ok(answer);
            }
        }
    }

    pub(crate) fn close_stdin(&self) {
        lock(&self.pipes).commands = None;
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("our own child")
    }

    #[track_caller]
    pub(crate) fn wait(&self) -> ExitStatus {
        wait_for("the process to end", || self.exit_status())
    }

    pub(crate) fn stderr(&self) -> String {
        // The child shares the file's position, so leave that alone.
        let length = self.stderr.metadata().map_or(0, |file| file.len());
        let mut bytes = vec![0; length as usize];
        self.stderr.read_exact_at(&mut bytes, 0).expect("stderr");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    fn give_up(&self, command: &str, reason: NoAnswer) -> ! {
        let status = match reason {
            NoAnswer::Ended => self.wait().to_string(),
            NoAnswer::TimedOut => format!("timed out in state {:?}", self.process.state()),
        };
        let (pid, stderr) = (self.process.pid(), self.stderr());
        panic!("no answer from process {pid} to `{command}`: {status}\n{stderr}");
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        self.close_stdin();
        let mut child = lock(&self.child);
        let _ = child.kill();
        // A tracer that never reaps it would hold up a plain `wait` for ever.
        poll(|| child.try_wait().transpose());
    }
}

fn receive(answers: &Receiver<String>, limit: Duration) -> Result<String, NoAnswer> {
    answers.recv_timeout(limit).map_err(|error| match error {
        RecvTimeoutError::Timeout => NoAnswer::TimedOut,
        RecvTimeoutError::Disconnected => NoAnswer::Ended,
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
