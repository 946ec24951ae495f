//! Judges a job as a whole, of which each node sees only a part.

use attach_lib::{Cause, Event, Problem, Ranks};

use crate::cycle::RunPlan;
use crate::results::{Results, Update};

/// Whether a node's update says no more than that it has none of what is meant, which others may have.
pub fn is_partial_view(update: &Update, outline: RunPlan<'_>) -> bool {
    let (select, is_stop) = (&outline.common.select, outline.start.is_none());
    let is_absence = |cause| {
        matches!(cause, Cause::NotFound | Cause::NotRocm)
            && (select.ranks.is_some() || select.name.is_some() || is_stop)
    };
    match update {
        Update::Event(None, Event::Failed(error)) => is_absence(error.cause()),
        Update::Event(None, Event::Warning(problem)) => outline.follows() && is_absence(problem.cause),
        Update::Event(Some(_), Event::Failed(error)) => {
            is_stop && (error.cause() == Cause::NoSession || error.cause().is_not_listening())
        }
        _ => false,
    }
}

/// The ranks that all nodes together lack, if it is known which there must be. Pods need not be all of a job.
pub fn missing_ranks(results: &Results, outline: RunPlan<'_>, has_pods: bool) -> Option<Option<Problem>> {
    let (select, ranks) = (&outline.common.select, results.processes.iter().filter_map(|row| row.who.rank));
    let is_whole_job = select.name.is_none() && !has_pods;
    let wanted = select.ranks.clone().or_else(|| is_whole_job.then(|| Ranks::up_to(ranks.clone().max())));
    outline.start.and(wanted).map(|wanted| wanted.missing(ranks))
}

/// The problem of nodes that have not been heard to the end. Those that are `lost` may have attached.
pub fn no_result(noun: &str, names: &[&str], lost: bool, outline: RunPlan<'_>) -> Problem {
    let fix = match (outline.common.select.slurm_job, lost) {
        (Some(job), true) => format!(
            "a session may still be open there: `rocattach stop --slurm-job {job}` ends it and delivers \
                 its results."
        ),
        (Some(_), false) => {
            "run this as the job's user, with rocattach at a path that every node has.".into()
        }
        (None, true) => format!(
            "a pod that is cut off detaches by itself, and keeps its results: `rocattach stop {} -d DIR` \
                 fetches them.",
            outline.common.select.selector()
        ),
        (None, false) => "try again, or with another --image.".into(),
    };
    Problem::new(Cause::Abandoned, format!("no result from {noun} {}", names.join(", "))).fix(fix)
}
