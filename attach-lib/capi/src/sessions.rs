//! The sessions that this process has opened. No lock is held during a call into a job.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use attach_lib::{
    AttachStatus, Cause, Control, Error, Event, Group, Identity, Interrupt, Options, Problem, Selection,
};

use crate::log::{self, Level};

/// What a pid stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Process,
    Tree,
}

#[derive(Default)]
struct Sessions {
    group: Group,
    /// For each process that was attached to as part of a tree, the root of that tree.
    roots: HashMap<i32, i32>,
}

fn sessions() -> MutexGuard<'static, Sessions> {
    static OPEN: LazyLock<Mutex<Sessions>> = LazyLock::new(Mutex::default);
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A C caller steers by variables alone.
fn spelling(control: Control) -> Option<&'static str> {
    match control {
        Control::ToolLibrary => Some("ROCPROF_ATTACH_TOOL_LIBRARY"),
        Control::OutputDirectory => Some("ROCPROF_OUTPUT_PATH"),
        Control::Stop => Some("rocattach stop --pid"),
        _ => None,
    }
}

fn failure(error: Error) -> AttachStatus {
    log::write(Level::Error, error.worded(spelling));
    error.cause().into()
}

/// Logs an event, and notes how its process's step has ended.
fn record(statuses: &mut Vec<AttachStatus>, process: Option<&Identity>, event: Event) {
    let pid = process.map_or(0, |process| process.pid);
    let mut succeeded = |what| {
        log::write(Level::Info, format_args!("{what} pid {pid}"));
        statuses.push(AttachStatus::Success);
    };
    match event {
        Event::Note(note) => log::write(Level::Note, note),
        Event::LeftOut(reason) => log::write(Level::Note, format_args!("left out: {}", reason.message)),
        Event::Warning(problem) => log::write(Level::Warning, problem.worded(spelling)),
        Event::Attached { .. } => succeeded("attached to"),
        Event::Detached => succeeded("detached from"),
        Event::Failed(error) => statuses.push(failure(error)),
        _ => {}
    }
}

/// Attaches to all that `pid` stands for. It is a success if any process is attached to, unless another
/// was missed for a failure of ours, such as a limit of the host's. Then no session is left open.
///
/// The job itself knows whether it has a session, so a second attach is refused without our table.
pub fn attach(pid: i32, reach: Reach) -> AttachStatus {
    let plan = match Options::new().forward_environment().in_place().plan() {
        Ok(plan) => plan,
        Err(problem) => return failure(problem.into()),
    };
    let mut selection = Selection::default();
    (selection.pids, selection.children) = (vec![pid], reach == Reach::Tree);
    let mut statuses = Vec::new();
    let is_our_fault = Cell::new(false);
    let mut report = |process: Option<&Identity>, event| {
        if matches!(&event, Event::Failed(error) if error.cause() == Cause::System) {
            is_our_fault.set(true);
        }
        record(&mut statuses, process, event);
    };
    let mut group = Group::check(&selection, &plan, &Interrupt::default(), &mut report);
    if !is_our_fault.get() {
        group.attach(&mut report);
    }
    if is_our_fault.get() {
        group.detach(&mut report);
        // A session whose detach has failed stays, so that the caller may try again.
        let ended: Vec<_> = group.processes().map(|process| process.pid).collect();
        sessions().group.merge(group.extract(|process| !ended.contains(&process.pid)));
        return AttachStatus::Error;
    }

    let mut sessions = sessions();
    for process in group.processes() {
        match reach {
            Reach::Tree => sessions.roots.insert(process.pid, pid),
            Reach::Process => sessions.roots.remove(&process.pid),
        };
    }
    sessions.group.merge(group);
    let success = statuses.iter().find(|status| **status == AttachStatus::Success);
    success.or(statuses.first()).copied().unwrap_or(AttachStatus::Error)
}

/// Detaches from all that `pid` stands for, and gives the first failure.
pub fn detach(pid: i32, reach: Reach) -> AttachStatus {
    let statuses =
        detach_where(|own, root| if reach == Reach::Tree { root == Some(pid) } else { own == pid });
    let failed = statuses.iter().find(|status| **status != AttachStatus::Success);
    failed.or(statuses.first()).copied().unwrap_or_else(|| {
        let what = if reach == Reach::Tree { "the tree of pid" } else { "pid" };
        let problem =
            Problem::new(Cause::NoSession, format!("this process has not attached to {what} {pid}"));
        failure(
            problem.fix(format!("`rocattach stop --pid {pid}` ends a session that another began.")).into(),
        )
    })
}

/// Detaches from everything. As in AMD's library, a failure is only logged.
pub fn detach_all() -> AttachStatus {
    detach_where(|_, _| true);
    AttachStatus::Success
}

/// Detaches from the processes that `is_meant` picks by their pid and their tree's root.
fn detach_where(is_meant: impl Fn(i32, Option<i32>) -> bool) -> Vec<AttachStatus> {
    let mut meant = {
        let Sessions { group, roots } = &mut *sessions();
        group.extract(|process| is_meant(process.pid, roots.get(&process.pid).copied()))
    };
    let mut statuses = Vec::new();
    meant.detach(|process, event| record(&mut statuses, process, event));
    let detached: Vec<_> = meant.processes().map(|process| process.pid).collect();
    let mut sessions = sessions();
    sessions.roots.retain(|pid, _| !detached.contains(pid));
    // The sessions that are still open stay, so that the caller may try again.
    sessions.group.merge(meant.extract(|process| !detached.contains(&process.pid)));
    statuses
}
