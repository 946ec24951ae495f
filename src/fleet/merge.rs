//! Makes one report of the nodes' reports, and names what is missing from it.

use std::collections::BTreeMap;

use attach_lib::Ranks;
use attach_lib::{Cause, Problem};

use super::Orders;
use super::nodes::Nodes;
use crate::args::CommonArgs;
use crate::results::{Results, Row};

/// What a node has said.
#[derive(Default)]
pub struct Node {
    /// Whether it has run its checks.
    pub ready: bool,
    /// To how many processes it has attached.
    pub attached: Option<usize>,
    /// The pieces of its next update, or of its report.
    pub json: String,
    /// Whether its report is complete.
    pub ended: bool,
}

impl Node {
    /// Whether it has attached to all that it should, which may be nothing.
    pub fn is_whole(&self, args: &CommonArgs, orders: &Orders) -> bool {
        let had_nothing = |report: Results| {
            report.processes.is_empty() && report.errors.iter().all(|it| is_partial_view(it, args, orders))
        };
        self.attached.is_some() || (self.ended && serde_json::from_str(&self.json).is_ok_and(had_nothing))
    }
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
    complaints: &[String],
    nodes: &Nodes,
    args: &CommonArgs,
    orders: &Orders,
) -> Results {
    let (mut merged, mut silent, mut absent) = (Results::default(), Vec::new(), Vec::new());
    for (name, node) in heard {
        let (true, Ok(mut report)) = (node.ended, serde_json::from_str::<Results>(&node.json)) else {
            merged.lost |= node.ready || orders.stopping;
            silent.push(name);
            continue;
        };
        absent.extend(localize(&name, &mut report, args, orders));
        merged.errors.extend(report.errors);
        merged.warnings.extend(report.warnings);
        merged.processes.extend(report.processes);
        merged.left_out.extend(report.left_out);
    }
    let had_session = |row: &Row| {
        row.error
            .as_ref()
            .is_none_or(|problem| problem.cause != Cause::NoSession && !problem.cause.is_not_listening())
    };
    if orders.stopping && merged.processes.iter().any(had_session) {
        merged.processes.retain(had_session);
    }
    let ranks = merged.processes.iter().filter_map(|row| row.who.rank);
    if !orders.stopping && (args.select.ranks.is_some() || args.select.name.is_none()) {
        let wanted = args.select.ranks.clone().unwrap_or_else(|| Ranks::up_to(ranks.clone().max()));
        merged.errors.extend(wanted.missing(ranks));
    } else if merged.processes.is_empty() {
        merged.errors.extend(absent);
    }
    if !silent.is_empty() {
        let problem = Problem::new(Cause::Abandoned, format!("no result from node {}", silent.join(", ")));
        let fix = if merged.lost {
            format!(
                "a session may still be open there: `rocattach stop --slurm-job {}` ends it and delivers \
                 its results.",
                nodes.job
            )
        } else {
            "run this as the job's user, with rocattach at a path that every node has.".into()
        };
        merged.errors.push(problem.details(complaints.iter().cloned()).fix(fix));
    }
    merged
}
