//! What our stand-ins for AMD's two attach commands share: one capture, with results left in place.

use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::DEFAULT_TIMEOUT;
use attach_lib::discover::Selection;
use attach_lib::problem::{Cause, Problem};
use attach_lib::rocm::AttachStatus;
use attach_lib::session::{Attacher, Error, Worker};

use crate::console;
use crate::crew::Crew;
use crate::interrupts::Interrupts;
use crate::results::Results;

/// Sessions that are open.
pub struct Held<'a> {
    crew: Crew<'a>,
    interrupts: &'a Arc<Interrupts>,
    /// The processes that were attached to.
    pub pids: Vec<i32>,
}

/// Starts to listen for signals, or says why that failed.
pub fn listen() -> Result<Arc<Interrupts>, AttachStatus> {
    super::prepare().map_err(|problem| {
        console::error(&problem);
        AttachStatus::Error
    })
}

/// Attaches to what is selected. It is a success if any process is attached to.
pub fn attach<'a>(
    selection: &Selection,
    check: impl Fn(Worker) -> Result<Attacher, Error> + Sync,
    interrupts: &'a Arc<Interrupts>,
) -> Result<Held<'a>, AttachStatus> {
    let selected = selection.find(None, &|| interrupts.must_finish());
    let mut crew = Crew::check(selected, check, interrupts, DEFAULT_TIMEOUT, true);
    if !interrupts.must_finish() {
        crew.attach();
    }
    let attached = crew.active().filter(|(_, attacher)| attacher.attached_since().is_some());
    let pids: Vec<_> = attached.map(|(row, _)| row.who.pid).collect();
    if pids.is_empty() {
        let Results { errors, processes, .. } = crew.finish(false);
        let first: Option<Problem> = processes.into_iter().filter_map(|row| row.error).chain(errors).next();
        return Err(first.map_or(Cause::NotFound, |problem| problem.cause).into());
    }
    Ok(Held { crew, interrupts, pids })
}

impl Held<'_> {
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
        self.crew.hold(duration.map(|duration| Instant::now() + duration), at_terminal);
    }

    /// Detaches, and gives each process with how that went.
    pub fn detach(mut self) -> Vec<(i32, AttachStatus)> {
        self.crew.detach();
        let rows =
            self.crew.finish(false).processes.into_iter().filter(|row| self.pids.contains(&row.who.pid));
        rows.map(|row| (row.who.pid, row.error.map_or(AttachStatus::Success, |problem| problem.cause.into())))
            .collect()
    }
}
