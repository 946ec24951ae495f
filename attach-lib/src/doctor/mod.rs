//! Names what stands between a user and a trace. It changes nothing and never traces a job.
//!
//! Checks are data, in `groups`. Each judges a site: a job from the job's own view, or without one
//! this process.

mod check;
mod children;
mod choice;
mod diagnosis;
mod groups;
mod patient;
mod place;
mod rocm;
mod site;

use std::collections::HashMap;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

pub use check::{Check, Finding, Probe, Status};
pub use choice::{Chosen, choose};
pub use diagnosis::{Confidence, Diagnosis};
pub use groups::load_here;

use crate::discover::Selection;
use crate::problem::Problem;
use crate::rocm::ToolOptions;
use crate::rocm::install::Kind;
use check::{blocked_by, skip};
use patient::Patient;
use place::Place;
use site::Site;

/// What the doctor is asked.
#[derive(Clone, Debug)]
pub struct Options {
    /// The checks.
    pub checks: Vec<Chosen>,
    /// The jobs to judge, if any.
    pub selection: Option<Selection>,
    /// The install to judge, in place of the one that would be found.
    pub rocm_root: Option<PathBuf>,
    /// What an attach would ask of a job.
    pub tool_options: ToolOptions,
    /// Where an attach would put its results.
    pub output_directory: PathBuf,
    /// How long one child process may take.
    pub timeout: Duration,
    /// A command that calls [`load_here`] with one further argument.
    pub loader: Vec<OsString>,
    /// The directory that holds the machine's `dev`, `sys`, `proc`, `etc` and `opt`: `/`, but for tests.
    pub machine: PathBuf,
}

/// All that the doctor found.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The processes that were judged.
    pub pids: Vec<i32>,
    /// The install that was judged; with several jobs, the first one's.
    pub rocm: Option<RocmSummary>,
    /// One entry a check.
    pub checks: Vec<Outcome>,
}

/// Which install was judged.
#[derive(Debug, Serialize)]
pub struct RocmSummary {
    /// Its root, as whoever uses it sees it.
    pub root: String,
    /// How it got there.
    pub kind: Kind,
    /// What led to it.
    pub found_by: &'static str,
}

/// A check and what it found.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The check.
    #[serde(flatten)]
    pub check: Check,
    /// Its group.
    pub group: &'static str,
    /// The finding; with several jobs, the worst.
    #[serde(flatten)]
    pub finding: Finding,
    /// With several jobs, the finding for each.
    pub processes: Vec<ProcessFinding>,
}

/// What a check found for one of several jobs.
#[derive(Debug, Serialize)]
pub struct ProcessFinding {
    /// The job, unless it was not found.
    pub pid: Option<i32>,
    /// The finding.
    #[serde(flatten)]
    pub finding: Finding,
}

impl Report {
    /// How many checks ended with `status`.
    pub fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|outcome| outcome.finding.status == status).count()
    }
}

/// Runs the chosen checks. It fails only if this process cannot look at itself.
pub fn examine(options: &Options) -> Result<Report, Problem> {
    let us = Place::ours(options)?;
    let patients = options.selection.as_ref().map(|selection| Patient::all(selection, options));
    let pids: Vec<_> = patients.iter().flatten().filter_map(Patient::pid).collect();
    let ran = children::Ran::default();
    let sites: Vec<_> = match &patients {
        Some(patients) => {
            patients.iter().map(|patient| Site::new(options, &us, Some(patient), &pids, &ran)).collect()
        }
        None => vec![Site::new(options, &us, None, &pids, &ran)],
    };

    let findings: Vec<_> = sites.iter().map(judge).collect();
    let outcome = |(n, chosen): (usize, &Chosen)| {
        let each = sites.iter().zip(&findings).map(|(site, findings)| ProcessFinding {
            pid: site.patient.and_then(Patient::pid).map(|pid| pid.as_raw()),
            finding: findings[n].clone(),
        });
        let mut processes: Vec<_> = each.collect();
        let finding = processes.iter().rev().max_by_key(|each| each.finding.status)?.finding.clone();
        processes.retain(|_| sites.len() > 1);
        Some(Outcome { check: chosen.check, group: chosen.check.group(), finding, processes })
    };
    let checks = options.checks.iter().enumerate().filter_map(outcome).collect();
    let pids = pids.iter().map(|pid| pid.as_raw()).collect();
    Ok(Report { pids, rocm: sites.iter().find_map(Site::rocm_summary), checks })
}

/// The finding of each chosen check at one site.
fn judge(site: &Site<'_>) -> Vec<Finding> {
    let mut found = HashMap::new();
    site.options.checks.iter().map(|chosen| settle(site, chosen, &mut found)).collect()
}

/// Runs a check after its prerequisites, once.
fn settle(site: &Site<'_>, chosen: &Chosen, found: &mut HashMap<&'static str, Finding>) -> Finding {
    let check = &chosen.check;
    if let Some(finding) = found.get(check.id) {
        return finding.clone();
    }
    let mut needed = check
        .prerequisites
        .iter()
        .filter_map(|id| site.options.checks.iter().find(|other| other.check.id == *id));
    let obstacle = |other: &Chosen| {
        let finding = settle(site, other, found);
        finding.blocks.then(|| blocked_by(finding.blocked_by.unwrap_or(other.check.id)))
    };
    let finding = if chosen.left_out {
        skip("left out by --skip")
    } else {
        needed.find_map(obstacle).unwrap_or_else(|| contained(check, site))
    };
    // Two checks can come upon one cause by different ways.
    let is_same = |other: &Finding| other.status == Status::Fail && other.message == finding.message;
    let first = found.iter().find(|(_, other)| is_same(other)).map(|(id, _)| *id);
    let finding = first.map_or(finding, blocked_by);
    found.insert(check.id, finding.clone());
    finding
}

/// Runs a check, so that a bug in it costs that check only.
fn contained(check: &Check, site: &Site<'_>) -> Finding {
    match catch_unwind(AssertUnwindSafe(|| (check.run)(site))) {
        Ok(verdict) => verdict.unwrap_or_else(|finding| *finding),
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Finding::new(Status::Error, "the check broke, which says nothing about this machine")
                .details(text.map(str::to_owned))
                .fix("report this as a bug in rocattach, with the output of:")
                .command(format!("rocattach doctor -v --only {}", check.id))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::check::{fail, pass, warn};
    use super::*;

    fn findings(checks: &[Check]) -> Vec<(Status, Option<&'static str>)> {
        let options = Options {
            checks: checks.iter().map(|&check| Chosen { check, named: false, left_out: false }).collect(),
            selection: None,
            rocm_root: None,
            tool_options: ToolOptions::default(),
            output_directory: ".".into(),
            timeout: Duration::ZERO,
            loader: Vec::new(),
            machine: "/".into(),
        };
        let report = examine(&options).unwrap();
        report.checks.iter().map(|outcome| (outcome.finding.status, outcome.finding.blocked_by)).collect()
    }

    #[test]
    fn a_broken_check_costs_only_itself_and_what_needs_it() {
        let found = findings(&[
            Check::new("a.broken", "", |_| panic!("a bug")),
            Check::new("a.after", "", |_| Ok(pass(""))).after(&["a.broken"]),
            Check::new("a.other", "", |_| Ok(pass(""))),
        ]);
        assert_eq!(found, [(Status::Error, None), (Status::Skip, Some("a.broken")), (Status::Pass, None)]);
    }

    #[test]
    fn a_skip_names_the_first_cause_and_a_warning_stops_nothing() {
        let found = findings(&[
            Check::new("a.third", "", |_| Ok(pass(""))).after(&["a.second"]),
            Check::new("a.second", "", |_| Ok(pass(""))).after(&["a.first"]),
            Check::new("a.first", "", |_| Ok(fail("no"))).after(&["a.doubt"]),
            Check::new("a.doubt", "", |_| Ok(warn(""))),
        ]);
        let skipped = (Status::Skip, Some("a.first"));
        assert_eq!(found, [skipped, skipped, (Status::Fail, None), (Status::Warn, None)]);
    }

    #[test]
    fn ids_are_unique_and_prerequisites_exist_and_form_no_cycle() {
        fn depth(all: &[Check], id: &str, left: usize) {
            assert!(left > 0, "{id} needs itself");
            let [check] = &all.iter().filter(|check| check.id == id).collect::<Vec<_>>()[..] else {
                panic!("{id}")
            };
            check.prerequisites.iter().for_each(|id| depth(all, id, left - 1));
        }
        let all = groups::all();
        all.iter().for_each(|check| depth(&all, check.id, all.len()));
    }
}
