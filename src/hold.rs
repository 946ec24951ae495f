//! Sleeps between an attach and its detach, using no CPU, until something ends the hold.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::process::Process;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::interrupts::Interrupts;

/// How often a process is looked at on kernels that cannot wake us when it exits.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Why a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Its time is up, or Enter was pressed.
    Done,
    /// A signal came, or nobody reads our output any more.
    Interrupted,
    /// The process with this index has exited.
    Exited(usize),
}

/// Whether Enter can reach us: stdin is a terminal, and reading it would not stop us.
pub fn enter_works() -> bool {
    io::stdin().is_terminal() && tcgetpgrp(io::stdin()).is_ok_and(|group| group == getpgrp())
}

/// What a hold waits for, besides an interrupt.
pub struct Hold<'a> {
    /// When it ends by itself.
    pub until: Option<Instant>,
    /// Whether a line on stdin ends it. The end of stdin never does.
    pub enter: bool,
    /// The processes whose exit ends it.
    pub processes: &'a [Arc<Process>],
}

impl Hold<'_> {
    /// Waits.
    pub fn wait(mut self, interrupts: &Interrupts) -> End {
        let left = |until: Instant| until.saturating_duration_since(Instant::now());
        let (stdin, stdout) = (io::stdin(), io::stdout());
        let mut exits: Option<Vec<OwnedFd>> = None;
        loop {
            if interrupts.must_finish() {
                return End::Interrupted;
            }
            if self.until.map(left) == Some(Duration::ZERO) {
                return End::Done;
            }
            if let Some(index) = self.processes.iter().position(|process| !process.is_alive()) {
                return End::Exited(index);
            }
            let exits = exits.get_or_insert_with(|| {
                self.processes.iter().filter_map(|process| process.exit_descriptor()).collect()
            });

            let readable = |descriptor| PollFd::new(descriptor, PollFlags::POLLIN);
            // With no events asked for, a pipe's writing end still reports that its reader has gone.
            let mut watched =
                vec![PollFd::new(stdout.as_fd(), PollFlags::empty()), readable(interrupts.descriptor())];
            watched.extend(self.enter.then(|| readable(stdin.as_fd())));
            watched.extend(exits.iter().map(|exit| readable(exit.as_fd())));
            let timeout = self
                .until
                .map(left)
                .into_iter()
                .chain((exits.len() < self.processes.len()).then_some(LOOK_EVERY))
                .min();
            let _ = ppoll(&mut watched, timeout.map(Into::into), None);

            if watched[0].any() == Some(true) {
                interrupts.finish();
            } else if self.enter && watched[2].any() == Some(true) {
                let mut line = [0; 1024];
                // Sent to the background meanwhile, we would be stopped by reading.
                let in_background = stdin.is_terminal() && !enter_works();
                match if in_background { Ok(0) } else { nix::unistd::read(&stdin, &mut line) } {
                    Ok(length) if line[..length].contains(&b'\n') => return End::Done,
                    Ok(1..) | Err(nix::errno::Errno::EINTR) => {}
                    Ok(0) if stdin.is_terminal() && !in_background => {}
                    _ => self.enter = false,
                }
            }
        }
    }
}
