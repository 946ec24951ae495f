//! What our versions of AMD's two attach commands share: one capture, with results left in place.

use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::{AttachStatus, Cause, Plan, Problem, Selection, Spelling};

use crate::console;
use crate::cycle::Runner;
use crate::interrupts::Interrupts;
use crate::render::Terminal;

/// Starts to listen for signals, or says why that failed.
pub fn listen() -> Result<Arc<Interrupts>, AttachStatus> {
    Interrupts::listen(|problem| console::warning(&problem)).map_err(|problem| {
        console::error(&problem);
        AttachStatus::Error
    })
}

/// Attaches to what is selected, and has `hold` wait with those that are attached to, if any is.
///
/// Gives each of them with how its detach went.
pub fn capture(
    selection: &Selection,
    plan: &Plan,
    spelling: Spelling,
    interrupts: &Arc<Interrupts>,
    hold: impl FnOnce(&mut Runner<'_>),
) -> Result<Vec<(i32, AttachStatus)>, AttachStatus> {
    let mut terminal = Terminal::default();
    let mut runner = Runner::new(interrupts, &mut terminal, spelling, None);
    runner.check(selection, plan);
    if interrupts.must_finish() {
        runner.withdraw("interrupted before the attach");
    }
    runner.attach();
    let pids = runner.pids();
    if !pids.is_empty() {
        hold(&mut runner);
        runner.detach();
    }
    drop(runner);
    let results = terminal.close();
    if pids.is_empty() {
        let first =
            results.processes.iter().filter_map(|row| row.error.as_ref()).chain(&results.errors).next();
        return Err(first.map_or(Cause::NotFound, |problem| problem.cause).into());
    }
    let rows = results.processes.iter().filter(|row| pids.contains(&row.who.pid));
    Ok(rows
        .map(|row| (row.who.pid, row.error.as_ref().map_or(AttachStatus::Success, |it| it.cause.into())))
        .collect())
}

/// Waits for `duration`, or else for a line on stdin or the end of a pipe or file there. A signal ends either.
pub fn wait(runner: &mut Runner<'_>, duration: Option<Duration>) {
    let at_terminal = duration.is_none() && io::stdin().is_terminal();
    if duration.is_none() && !at_terminal {
        let interrupts = runner.interrupts.clone();
        let reader = std::thread::Builder::new().spawn(move || {
            // An error ends the input too.
            let _ = io::stdin().lock().skip_until(b'\n');
            interrupts.finish();
        });
        if let Err(error) = reader {
            console::warning(&Problem::new(
                Cause::System,
                format!("only a signal will end the capture: {error}"),
            ));
        }
    }
    runner.hold(duration.map(|duration| Instant::now() + duration), at_terminal, true);
}
