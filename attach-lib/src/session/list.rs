//! Every ROCm process that we may see, and where it stands. Nothing is traced.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{call_site, explain};
use crate::delivery::OpenCapture;
use crate::discover::{Identity, Selection, name_containers, pod_names};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::ProcessRef;
use crate::rocm::{Call, Job, Listener, State, can_start_late};
use crate::text::for_json;

/// Whether a process can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ListState {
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
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listed {
    /// Who it is.
    #[serde(flatten)]
    pub identity: Identity,
    /// Its Kubernetes pod, as `NAMESPACE/NAME`, where this machine is that pod's node.
    pub pod: Option<String>,
    /// The root of its ROCm install, as it sees it.
    pub install: Option<String>,
    /// Its command line.
    pub command: String,
    /// Whether it can be attached to.
    pub state: ListState,
    /// Why it is unavailable, or how its last call failed.
    pub reason: Option<Problem>,
    /// Whether it does not listen for an attach, and its API calls can be captured all the same.
    pub api_only: bool,
    /// When its unfinished session began, if it has one and that is known.
    #[serde(with = "crate::text::time_as_text")]
    pub attached_at: Option<SystemTime>,
    /// Where that session's results will go, as its attacher spelled it, if that is known.
    pub directory: Option<String>,
}

/// The selected ROCm processes, or with the default selection all that we may look into, and what kept us from seeing more.
pub fn list(selection: &Selection) -> (Vec<Listed>, Diagnostics) {
    let mut processes = Vec::new();
    let unseen = selection.survey(|identity, seen, job| processes.extend(listed(identity, seen, job)));
    name_containers(processes.iter_mut().map(|listed| &mut listed.identity).collect());
    let pods = pod_names();
    for listed in &mut processes {
        listed.pod = listed.identity.container_id.as_ref().and_then(|id| pods.get(id)).cloned();
    }
    (processes, unseen)
}

fn listed(identity: Identity, seen: &ProcessRef, job: Result<Job, Problem>) -> Option<Listed> {
    let (state, reason) = match job.as_ref().map_err(Clone::clone).and_then(state) {
        Ok(state) => state,
        Err(problem) if matches!(problem.cause, Cause::Gone | Cause::NotRocm) => return None,
        Err(problem) => (ListState::Unavailable, Some(problem)),
    };
    let mark = match (state, &job) {
        (ListState::Attached | ListState::InFlight | ListState::Undelivered, Ok(job)) => {
            job.record().ok().and_then(|record| record.description.mark)
        }
        _ => None,
    };
    let attached_at = mark.as_ref().and_then(|mark| mark.since);
    let directory = mark.and_then(|mark| mark.paths).map(|(directory, _)| for_json(directory));
    let api_only = job.as_ref().is_ok_and(|job| match &reason {
        Some(reason) => reason.cause.is_not_listening() && can_start_late(job),
        None => job.is_late_started(),
    });
    let install = job.ok().map(|job| for_json(job.install()));
    let command = for_json(seen.open().and_then(|process| process.command()).unwrap_or_default());
    Some(Listed { identity, pod: None, install, command, state, reason, api_only, attached_at, directory })
}

fn state(job: &Job) -> Result<(ListState, Option<Problem>), Problem> {
    let listener = Listener::of(job, &mut Diagnostics::default());
    let (listener, refusal) = match listener {
        Err(problem) if job.is_late_started() => (Listener::Absent, Some(problem)),
        listener => (listener?, None),
    };
    let record = job.record()?;
    let state = record.state;
    match state {
        State::Attached => return Ok((ListState::Attached, None)),
        State::Running(_) => return Ok((ListState::InFlight, None)),
        _ => explain::check_state(job, state, Call::Attach)?,
    }
    job.process().check_condition(listener.thread().unwrap_or(job.process().pid()))?;
    call_site::check_threads(job, listener, record.region)?;
    if has_unfinished_session(job) {
        return Ok((ListState::Undelivered, explain::last_failure(job, state)));
    }
    refusal.map_or_else(|| Ok((ListState::Ready, explain::last_failure(job, state))), Err)
}

/// Whether there is anything for `stop` to do or to report: a session, a call, or results to deliver.
pub(super) fn has_unfinished_session(job: &Job) -> bool {
    let Ok(record) = job.record() else { return true };
    let latest = |mark| OpenCapture::from_job(job, &Identity::default(), Some(mark));
    !matches!(record.state, State::Idle | State::Failed(..))
        || record.description.mark.as_ref().is_some_and(|mark| latest(mark).is_undelivered())
}
