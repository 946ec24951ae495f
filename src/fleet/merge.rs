//! Makes one report of the nodes' reports, and names what is missing from it.

use std::collections::BTreeMap;

use attach_lib::Ranks;
use attach_lib::{Cause, Problem};

use super::Orders;
use super::roster::Roster;
use crate::args::CommonArgs;
use crate::history::History;
use crate::keep::Keeper;
use crate::results::{Outcome, Results, Row, Totals};

/// What a node has said.
#[derive(Default)]
pub struct Node {
    /// Whether it has run its checks.
    pub ready: bool,
    /// To how many processes it has attached.
    pub attached: Option<usize>,
    /// Its report, once it is done.
    pub report: Option<Results>,
    /// Whether we have said that it does not answer.
    pub was_silent: bool,
    /// The windows that have arrived from a pod.
    pub history: History,
    /// Those of them that are still on our disk.
    pub keeper: Option<Keeper>,
}

impl Node {
    pub fn new(orders: &Orders) -> Self {
        let history = History { listed: orders.listed.unwrap_or(usize::MAX), ..History::default() };
        Self { history, keeper: orders.keep.map(|most| Keeper::new(most as usize)), ..Self::default() }
    }

    /// Whether it has attached to all that it should, which may be nothing.
    pub fn is_whole(&self, args: &CommonArgs, orders: &Orders) -> bool {
        let had_nothing = |report: &Results| {
            report.processes.is_empty() && report.errors.iter().all(|it| is_partial_view(it, args, orders))
        };
        self.attached.is_some() || self.report.as_ref().is_some_and(had_nothing)
    }
}

/// A pod's report, with the captures that have arrived in place of those that it lists.
fn with_arrivals(mut history: History, mut report: Results) -> Results {
    for row in &mut report.processes {
        (row.captures, row.totals) = (Vec::new(), Totals::default());
    }
    // A dry run's rows are no part of any history.
    let checked: Vec<_> = report.processes.extract_if(.., |row| row.outcome == Outcome::Checked).collect();
    history.add(report);
    history.results.processes.extend(checked);
    history.results
}

/// A node has only its own ranks, and may have nothing to stop. The whole is judged by [`merge`].
fn is_partial_view(problem: &Problem, args: &CommonArgs, orders: &Orders) -> bool {
    matches!(problem.cause, Cause::NotFound | Cause::NotRocm)
        && (args.select.ranks.is_some() || args.select.name.is_some() || orders.stopping)
}

/// Makes a node's own problems part of the whole. It gives those that may only be a partial view.
pub fn localize(name: &str, results: &mut Results, args: &CommonArgs, orders: &Orders) -> Vec<Problem> {
    for problem in results.errors.iter_mut().chain(&mut results.warnings) {
        problem.message.insert_str(0, &format!("{name}: "));
    }
    if orders.follow {
        results.warnings.retain(|problem| !is_partial_view(problem, args, orders));
    }
    results.errors.extract_if(.., |problem| is_partial_view(problem, args, orders)).collect()
}

pub fn merge(
    heard: BTreeMap<String, Node>,
    complaints: impl Fn(&str) -> Vec<String>,
    roster: &Roster,
    args: &CommonArgs,
    orders: &Orders,
) -> Results {
    let mut merged = Results { errors: roster.unreached.clone(), ..Results::default() };
    let (mut silent, mut absent) = (Vec::new(), Vec::new());
    for (name, node) in heard {
        let Some(mut report) = node.report else {
            merged.lost |= node.ready || orders.stopping;
            merged.extend(node.history.results);
            silent.push(name);
            continue;
        };
        absent.extend(localize(&name, &mut report, args, orders));
        merged.extend(if roster.has_pods { with_arrivals(node.history, report) } else { report });
    }
    if orders.stopping && merged.processes.iter().any(Row::had_session) {
        merged.processes.retain(Row::had_session);
    }
    let ranks = merged.processes.iter().filter_map(|row| row.who.rank);
    // Pods need not be all of a job.
    let is_whole_job = args.select.name.is_none() && !roster.has_pods;
    if !orders.stopping && (args.select.ranks.is_some() || is_whole_job) {
        let wanted = args.select.ranks.clone().unwrap_or_else(|| Ranks::up_to(ranks.clone().max()));
        merged.errors.extend(wanted.missing(ranks));
    } else if merged.processes.is_empty() {
        merged.errors.extend(absent);
    }
    if let Some(first) = silent.first() {
        let message = format!("no result from {} {}", roster.noun(), silent.join(", "));
        let fix = match (args.select.slurm_job, merged.lost) {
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
                args.select.selector()
            ),
            (None, false) => "try again, or with another --image.".into(),
        };
        merged.errors.push(Problem::new(Cause::Abandoned, message).details(complaints(first)).fix(fix));
    }
    merged
}
