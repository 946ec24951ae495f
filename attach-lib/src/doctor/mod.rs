//! Names what stands between a user and a trace. It changes nothing and never traces a job.
//!
//! Choose the checks with [`CheckList::new`] and run them with [`examine`]. A job is checked with its
//! own files, user and variables; without a job, this process is.

mod check;
mod children;
mod choice;
mod context;
mod diagnosis;
mod facts;
mod finding;
mod groups;
mod options;
mod report;
mod rocm;
mod selected;
mod viewpoint;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use check::Check;
pub use choice::{CheckList, UnknownPattern};
pub use finding::{CheckStatus, Diagnosis, Finding};
pub use groups::load_library;
pub use options::DoctorOptions;
pub use report::{CheckReport, DoctorReport};

use crate::problem::Problem;
use context::{Context, Shared};
use finding::{Origin, blocked_by, skip};
use report::ProcessFinding;
use selected::SelectedProcess;
use viewpoint::Viewpoint;

/// One job's findings, by the check's id.
type Findings = HashMap<&'static str, Finding>;

/// Runs the checks. It fails only if this process cannot look at itself.
pub fn examine(list: &CheckList, options: &DoctorOptions) -> Result<DoctorReport, Problem> {
    let us = Viewpoint::ours(options)?;
    let selected = SelectedProcess::all(options);
    let shared = Shared {
        options,
        us: &us,
        pids: selected.iter().filter_map(SelectedProcess::pid).collect(),
        running: list.running().map(|check| check.id).collect(),
        python_is_named: list.named.iter().any(|id| id.starts_with("python.")),
        children: Default::default(),
    };
    let mut contexts: Vec<_> = selected.iter().map(|one| Context::new(&shared, Some(one))).collect();
    if contexts.is_empty() {
        contexts.push(Context::new(&shared, None));
    }

    let mut found = vec![Findings::new(); contexts.len()];
    let mut checks = Vec::new();
    for check in &list.checks {
        let mut processes = Vec::new();
        for (cx, found) in contexts.iter().zip(&mut found) {
            let pid = cx.selected.and_then(SelectedProcess::pid).map(|pid| pid.as_raw());
            processes.push(ProcessFinding { pid, finding: run_once(cx, list, check, found) });
        }
        let Some(worst) = processes.iter().rev().max_by_key(|each| each.finding.status) else { continue };
        let finding = worst.finding.clone();
        if contexts.len() == 1 {
            processes.clear();
        }
        checks.push(CheckReport { check: *check, group: check.group(), finding, processes });
    }
    let rocm = contexts.iter().find_map(Context::rocm_summary);
    Ok(DoctorReport { pids: shared.pids.iter().map(|pid| pid.as_raw()).collect(), rocm, checks })
}

/// Runs a check after its prerequisites, unless it has run already.
fn run_once(cx: &Context<'_>, list: &CheckList, check: &Check, found: &mut Findings) -> Finding {
    if let Some(finding) = found.get(check.id) {
        return finding.clone();
    }
    let mut finding = if list.left_out.contains(&check.id) {
        Finding { origin: Origin::LeftOut, ..skip("left out") }
    } else if let Some(id) = blocker(cx, list, check, found) {
        blocked_by(id)
    } else {
        run_catching_panics(cx, check).worded(cx.options.spelling)
    };
    // A problem that two checks meet is reported by the first.
    let is_same = |other: &Finding| other.status == CheckStatus::Fail && other.origin == finding.origin;
    let first = found.iter().find(|(_, other)| is_same(other));
    if let (Origin::Attach(_), Some((id, _))) = (&finding.origin, first) {
        finding = blocked_by(id);
    }
    found.insert(check.id, finding.clone());
    finding
}

/// Runs a check's prerequisites, and gives the id of the check that keeps it from running.
fn blocker(cx: &Context<'_>, list: &CheckList, check: &Check, found: &mut Findings) -> Option<&'static str> {
    for id in check.prerequisites {
        let finding = run_once(cx, list, list.checks.iter().find(|other| other.id == *id)?, found);
        if finding.blocks {
            return Some(finding.blocked_by.unwrap_or(id));
        }
    }
    None
}

fn run_catching_panics(cx: &Context<'_>, check: &Check) -> Finding {
    match catch_unwind(AssertUnwindSafe(|| (check.run)(cx))) {
        Ok(result) => result.unwrap_or_else(|finding| *finding),
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Finding::new(CheckStatus::Error, "the check broke, which says nothing about this machine")
                .details(text.map(str::to_owned))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::finding::{fail, pass, warn};
    use super::{CheckStatus::*, *};

    fn findings(checks: &[Check]) -> Vec<(CheckStatus, Option<&'static str>)> {
        let list = CheckList { checks: checks.into(), named: Vec::new(), left_out: Vec::new() };
        let report = examine(&list, &DoctorOptions::new(&crate::Options::new()).unwrap()).unwrap();
        report.checks.iter().map(|entry| (entry.finding.status, entry.finding.blocked_by)).collect()
    }

    #[test]
    fn a_broken_check_costs_only_itself_and_what_needs_it() {
        let found = findings(&[
            Check::new("a.broken", "", |_| panic!("a bug")),
            Check::new("a.after", "", |_| Ok(pass(""))).after(&["a.broken"]),
            Check::new("a.other", "", |_| Ok(pass(""))),
        ]);
        assert_eq!(found, [(Error, None), (Skip, Some("a.broken")), (Pass, None)]);
    }

    #[test]
    fn a_skip_names_the_first_cause_and_a_warning_stops_nothing() {
        let found = findings(&[
            Check::new("a.third", "", |_| Ok(pass(""))).after(&["a.second"]),
            Check::new("a.second", "", |_| Ok(pass(""))).after(&["a.first"]),
            Check::new("a.first", "", |_| Ok(fail("no"))).after(&["a.doubt"]),
            Check::new("a.doubt", "", |_| Ok(warn(""))),
        ]);
        let skipped = (Skip, Some("a.first"));
        assert_eq!(found, [skipped, skipped, (Fail, None), (Warn, None)]);
    }

    #[test]
    fn ids_are_unique_and_prerequisites_exist_and_form_no_cycle() {
        fn depth(all: &[Check], id: &str, left: usize) {
            assert!(left > 0, "{id} needs itself");
            let [check] = &all.iter().filter(|check| check.id == id).collect::<Vec<_>>()[..] else {
                panic!("{id}")
            };
            for id in check.prerequisites {
                depth(all, id, left - 1);
            }
        }
        let all = groups::all();
        for check in &all {
            depth(&all, check.id, all.len());
        }
    }
}
