//! What our versions of AMD's two attach commands share: one capture, with results left in place.

use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::{AttachStatus, Cause, Plan, Selection, Spelling};

use crate::console;
use crate::interrupts::Interrupts;
use crate::results::Results;
use crate::runner::Runner;

/// Sessions that are open.
pub struct OpenSessions<'a> {
    runner: Runner<'a>,
    interrupts: &'a Arc<Interrupts>,
    /// The processes that were attached to.
    pub pids: Vec<i32>,
}

/// Starts to listen for signals, or says why that failed.
pub fn listen() -> Result<Arc<Interrupts>, AttachStatus> {
    super::node::prepare().map_err(|problem| {
        console::error(&problem);
        AttachStatus::Error
    })
}

/// Attaches to what is selected. It is a success if any process is attached to.
pub fn attach<'a>(
    selection: &Selection,
    plan: &Plan,
    spelling: Spelling,
    interrupts: &'a Arc<Interrupts>,
) -> Result<OpenSessions<'a>, AttachStatus> {
    let mut runner = Runner::new(interrupts, spelling, true);
    runner.check(selection, plan);
    if !interrupts.must_finish() {
        runner.attach();
        if !runner.is_empty() {
            return Ok(OpenSessions { pids: runner.pids(), runner, interrupts });
        }
    }
    let Results { errors, processes, .. } = runner.finish();
    let first = processes.into_iter().filter_map(|row| row.error).chain(errors).next();
    Err(first.map_or(Cause::NotFound, |problem| problem.cause).into())
}

impl OpenSessions<'_> {
    /// Waits for `duration`, or else for a line on stdin or the end of a pipe or file there. A signal ends either.
    pub fn hold(&mut self, duration: Option<Duration>) {
        let at_terminal = duration.is_none() && io::stdin().is_terminal();
        if duration.is_none() && !at_terminal {
            let interrupts = self.interrupts.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                let _ = io::stdin().lock().skip_until(b'\n');
                interrupts.finish();
            });
        }
        self.runner.hold(duration.map(|duration| Instant::now() + duration), at_terminal);
    }

    /// Detaches, and gives each process with how that went.
    pub fn detach(mut self) -> Vec<(i32, AttachStatus)> {
        self.runner.detach();
        let rows = self.runner.finish().processes.into_iter().filter(|row| self.pids.contains(&row.who.pid));
        rows.map(|row| (row.who.pid, row.error.map_or(AttachStatus::Success, |problem| problem.cause.into())))
            .collect()
    }
}
