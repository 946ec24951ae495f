//! The group for a `stop`: processes with a session or results, and those that left results as they exited.

use super::attached::{Attached, Stage};
use super::caller::GRACE;
use super::event::Event;
use super::group::{Group, Member};
use super::interrupt::Interrupt;
use super::list::has_unfinished_session;
use super::options::Plan;
use super::target::Target;
use crate::delivery::{Receipt, clear_unused_claims, has_unused_claims};
use crate::discover::{Found, Identity, Selected, Selection, SlurmJob, Worker, host_name, tidy_name};
use crate::problem::{Cause, Problem};
use crate::process::Lock;
use crate::rocm::Job;

impl Group {
    /// Finds the processes in which another attacher has left a session or results, for [`Self::detach`].
    ///
    /// The results go where that attacher was told, unless `plan` names an output directory.
    pub fn take_over(
        selection: &Selection,
        plan: &Plan,
        interrupt: &Interrupt,
        mut report: impl FnMut(Option<&Identity>, Event),
    ) -> Self {
        let selection = Selection { orphans: true, force: plan.force, ..selection.clone() };
        let mut selected = selection.find(&|| interrupt.must_finish());
        for worker in selected.found.iter().flat_map(|found| &found.worker) {
            selected.diagnostics.warnings.extend(clear_claims(&worker.job).err());
        }
        // Where some processes have something to stop, those that do not are no failure.
        let is_open = |found: &Found| match &found.worker {
            Ok(worker) => has_unfinished_session(&worker.job),
            Err(problem) => !problem.cause.is_not_listening(),
        };
        let mut exited = Receipt::of_exited_jobs().unwrap_or_else(|problem| {
            selected.missing.push(problem);
            Vec::new()
        });
        exited.retain(|receipt| is_meant(receipt, &selection, &selected));
        if !exited.is_empty() {
            selected.missing = still_missing(&selection, &exited);
            selected.found.retain(|found| !found.worker.as_ref().is_err_and(is_no_job));
        }
        if !exited.is_empty() || selected.found.iter().any(is_open) {
            selected.found.retain(is_open);
        }
        let check = |worker: Worker, _: &Identity, diagnostics: &mut _| {
            Attached::of_another(Target::new(worker.job, worker.listener, plan.force)?, diagnostics)
                .map(Stage::Attached)
        };
        let mut group = Self::of(selected, plan, interrupt, check, &mut report);
        for receipt in exited {
            let who = receipt.process.clone();
            report(Some(&who), Event::Checked);
            group.members.push(Member { who, stage: Stage::Attached(Attached::of_exited(receipt)) });
        }
        group
    }
}

/// Removes what attachers had prepared for a job who died before their call.
fn clear_claims(job: &Job) -> Result<(), Problem> {
    let (process, token) = (job.process(), || Ok(job.record()?.description.mark.map(|mark| mark.token)));
    // A job whose record cannot be read is refused for that.
    if !token().is_ok_and(|token| has_unused_claims(job, token)) {
        return Ok(());
    }
    // Whoever holds the lock may be about to use them.
    let lock = Lock::open(process).map_err(|error| process.explain(error))?;
    let guard = lock.take(GRACE).map_err(|error| process.explain(error))?;
    if guard.is_some() { clear_unused_claims(job, token()?) } else { Ok(()) }
}

/// Whether a selection names `pid`, and a capture is of that process or of one that it had launched.
fn is_of(receipt: &Receipt, pid: i32, selection: &Selection) -> bool {
    let own = if selection.container.is_some() { receipt.process.inner_pid } else { receipt.process.pid };
    own == pid || (selection.children && selection.container.is_none() && receipt.origin.via == Some(pid))
}

/// Whether a selection means the process of a receipt, which has exited.
fn is_meant(receipt: &Receipt, selection: &Selection, selected: &Selected) -> bool {
    let Receipt { process, origin, .. } = receipt;
    let is_in = |container: &str| {
        let (Some(id), container) = (&process.container_id, tidy_name(container)) else { return false };
        process.container.as_deref() == Some(container)
            || (container.len() >= 12 && id.starts_with(&container.to_ascii_lowercase()))
            || selected.found.iter().any(|found| found.identity.container_id.as_ref() == Some(id))
    };
    // One machine can be several of Slurm's nodes.
    let is_of_job =
        |job: SlurmJob| origin.slurm_job.is_some_and(|own| job.includes(own)) && process.host == host_name();
    let has_scope =
        selection.container.is_some() || selection.name.is_some() || selection.slurm_job.is_some();
    let is_named = selection.pids.iter().any(|pid| is_of(receipt, *pid, selection));
    (is_named || (selection.pids.is_empty() && has_scope))
        && selection
            .name
            .as_ref()
            .is_none_or(|name| name.matches(&process.title) || name.matches(&origin.command))
        && selection.container.as_deref().is_none_or(is_in)
        && selection.slurm_job.is_none_or(is_of_job)
        && selection.ranks.as_ref().is_none_or(|ranks| process.rank.is_some_and(|rank| ranks.contains(rank)))
}

/// What a selection points at in vain, if processes that have left results count as found.
fn still_missing(selection: &Selection, exited: &[Receipt]) -> Vec<Problem> {
    let mut rest = Selection { ranks: None, ..selection.clone() };
    rest.pids.retain(|pid| !exited.iter().any(|receipt| is_of(receipt, *pid, selection)));
    if rest.pids.is_empty() { Vec::new() } else { rest.find(&|| true).missing }
}

/// Whether a problem is that of a dead job's pid, or of a launcher that has outlived its workers.
fn is_no_job(problem: &Problem) -> bool {
    matches!(problem.cause, Cause::Gone | Cause::NotRocm)
}
