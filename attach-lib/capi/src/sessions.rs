//! The sessions that this process has opened. No lock is held during a call into a job.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use attach_lib::DEFAULT_TIMEOUT;
use attach_lib::call::Deadline;
use attach_lib::discover::{Found, Selection};
use attach_lib::problem::{Cause, Diagnostics, Problem};
use attach_lib::process::Pid;
use attach_lib::rocm::{AttachStatus, ToolOptions};
use attach_lib::session::{Attacher, Error, Plan, in_parallel};

use crate::log::{self, Level};

/// What a pid stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Process,
    Tree,
}

struct Open {
    pid: i32,
    /// The root of the tree with which it was attached.
    root: Option<i32>,
    attacher: Attacher,
}

static NEVER: AtomicBool = AtomicBool::new(false);
static PATIENCE: Deadline<'static> = Deadline { timeout: DEFAULT_TIMEOUT, give_up: &NEVER };

fn table() -> MutexGuard<'static, Vec<Open>> {
    static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tell(diagnostics: &mut Diagnostics) {
    diagnostics.notes.drain(..).for_each(|note| log::write(Level::Note, note));
    diagnostics.warnings.drain(..).for_each(|warning| log::write(Level::Warning, warning));
}

fn failure(error: Error) -> AttachStatus {
    log::write(Level::Error, &error);
    error.cause().into()
}

/// Attaches to all that `pid` stands for. It is a success if any process is attached to.
pub fn attach(pid: i32, reach: Reach) -> AttachStatus {
    let (tool_options, warnings) = ToolOptions::from_environment();
    warnings.iter().for_each(|warning| log::write(Level::Warning, warning));
    let plan = Plan { tool_options, ..Plan::default() };
    let children = reach == Reach::Tree;
    let mut selected =
        Selection { pids: vec![Pid::from_raw(pid)], children, ..Selection::default() }.find(None, &|| false);
    tell(&mut selected.diagnostics);

    let mut statuses = in_parallel(selected.found, |found| {
        attach_one(found, &plan, children.then_some(pid)).map_or_else(failure, |()| AttachStatus::Success)
    });
    statuses.extend(selected.missing.into_iter().map(Error::refused).map(failure));
    let success = statuses.iter().find(|status| **status == AttachStatus::Success);
    success.or(statuses.first()).copied().unwrap_or(AttachStatus::Error)
}

/// The job itself knows whether it has a session, so a second attach is refused without the table.
fn attach_one(found: Found, plan: &Plan, root: Option<i32>) -> Result<(), Error> {
    let pid = found.identity.pid.as_raw();
    let mut attacher = Attacher::check(found.subject.map_err(Error::refused)?, plan)?;
    let attached = attacher.attach(PATIENCE);
    tell(&mut attacher.diagnostics);
    attached?;
    log::write(Level::Info, format_args!("attached to pid {pid}"));
    let mut table = table();
    // Whatever had this pid before has exited, or someone else has ended its session.
    table.retain(|open| open.pid != pid);
    table.push(Open { pid, root, attacher });
    Ok(())
}

/// Detaches from all that `pid` stands for, and gives the first failure.
pub fn detach(pid: i32, reach: Reach) -> AttachStatus {
    let statuses =
        detach_where(|open| if reach == Reach::Tree { open.root == Some(pid) } else { open.pid == pid });
    let failed = statuses.iter().find(|status| **status != AttachStatus::Success);
    failed.or(statuses.first()).copied().unwrap_or_else(|| {
        let what = if reach == Reach::Tree { "the tree of pid" } else { "pid" };
        let problem =
            Problem::new(Cause::NoSession, format!("this process has not attached to {what} {pid}"));
        failure(Error::refused(
            problem.fix(format!("`rocattach stop --pid {pid}` ends a session that another began.")),
        ))
    })
}

/// Detaches from everything. As in AMD's library, a failure is only logged.
pub fn detach_all() -> AttachStatus {
    detach_where(|_| true);
    AttachStatus::Success
}

fn detach_where(is_meant: impl Fn(&Open) -> bool) -> Vec<AttachStatus> {
    let meant: Vec<_> = table().extract_if(.., |open| is_meant(open)).collect();
    in_parallel(meant, |mut open| {
        let detached = open.attacher.detach(PATIENCE);
        tell(&mut open.attacher.diagnostics);
        if detached.is_ok() {
            log::write(Level::Info, format_args!("detached from pid {}", open.pid));
        } else if open.attacher.attached_since().is_some() {
            // The session is still open, so the caller may try again.
            table().push(open);
        }
        detached.map_or_else(failure, |()| AttachStatus::Success)
    })
}
