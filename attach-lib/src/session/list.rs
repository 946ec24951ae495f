//! Every ROCm process that we may see, and where it stands. Nothing is traced.

use serde::Serialize;

use super::{explain, footing};
use crate::delivery::Leftover;
use crate::discover::{Identity, container_names, rocm_processes};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::Maps;
use crate::rocm::{Call, Job, Listener, State};
use crate::text::unicode;

/// Whether a process can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standing {
    /// It can.
    Ready,
    /// A session is open.
    Attached,
    /// A call has not returned.
    InFlight,
    /// It can, and it has results that nobody has fetched.
    Undelivered,
    /// It cannot.
    Unavailable,
}

/// A ROCm process.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// Who it is.
    #[serde(flatten)]
    pub identity: Identity,
    /// The root of its ROCm install, as it sees it.
    pub install: Option<String>,
    /// Its command line.
    pub command: String,
    /// Whether it can be attached to.
    pub state: Standing,
    /// Why it is unavailable, or how its last call failed.
    pub reason: Option<Problem>,
}

/// Every ROCm process that this one may look into.
pub fn list() -> Vec<Listed> {
    let mut processes: Vec<_> = rocm_processes().filter_map(listed).collect();
    if processes.iter().any(|listed| listed.identity.container.is_some()) {
        let names = container_names();
        for Listed { identity, .. } in &mut processes {
            if let Some(name) = identity.container_id.as_ref().and_then(|id| names.get(id)) {
                identity.container = Some(name.clone());
            }
        }
    }
    processes
}

fn listed(maps: Maps) -> Option<Listed> {
    let process = maps.process().clone();
    let job = Job::inspect(maps, None);
    let (state, reason) = match job.as_ref().map_err(Clone::clone).and_then(standing) {
        Ok(standing) => standing,
        Err(problem) if matches!(problem.cause, Cause::Gone | Cause::NotRocm) => return None,
        Err(problem) => (Standing::Unavailable, Some(problem)),
    };
    Some(Listed {
        identity: Identity::of(&process, job.as_ref().ok(), None),
        install: job.ok().map(|job| unicode(job.install())),
        command: unicode(process.command()),
        state,
        reason,
    })
}

fn standing(job: &Job) -> Result<(Standing, Option<Problem>), Problem> {
    let listener = Listener::of(job, &mut Diagnostics::default())?;
    let record = job.record()?;
    let state = record.state;
    match state {
        State::Attached => return Ok((Standing::Attached, None)),
        State::Running(_) => return Ok((Standing::InFlight, None)),
        _ => explain::check_state(job, state, Call::Attach)?,
    }
    job.process().check_condition(listener.thread().unwrap_or(job.process().pid()))?;
    footing::check_threads(job, listener, &record)?;
    let standing = if has_unfinished_session(job) { Standing::Undelivered } else { Standing::Ready };
    Ok((standing, explain::last_failure(job, state)))
}

/// Whether there is anything for `stop` to do or to report: a session, a call, or results to deliver.
pub(super) fn has_unfinished_session(job: &Job) -> bool {
    let Ok(record) = job.record() else { return true };
    let leftover = || Leftover::find(job, record.description.mark.as_ref()?);
    !matches!(record.state, State::Idle | State::Failed(..))
        || leftover().is_some_and(|leftover| leftover.is_owed())
}
