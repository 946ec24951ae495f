//! The hardware counters that a job's GPUs have. Nothing is traced, and none of ROCm's code is run.

use std::path::Path;

use glob::{MatchOptions, Pattern};
use serde::Serialize;

use crate::discover::{Selection, maps_of};
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::{Environment, Process, View};
use crate::rocm::counters::{Catalog, Sources};
use crate::rocm::devices::Gfx;
use crate::rocm::options::Rule;
use crate::rocm::{Job, Settings, install};
use crate::text::clipped;

/// A counter of one architecture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counter {
    /// Its name.
    pub name: String,
    /// The architecture, as in `gfx942`.
    pub gpu: String,
    /// The hardware block that counts it, unless it is derived.
    pub block: Option<String>,
    /// How it is derived from others, if it is.
    pub expression: Option<String>,
    /// What it counts.
    pub description: String,
}

/// The counters that a job's ROCm defines for the job's GPUs, or without a pid this machine's.
///
/// `pattern` is a part of the name, or the whole name with `*` and `?`, in any letter case.
pub fn list(pid: Option<u32>, pattern: Option<&str>) -> Result<Vec<Counter>, Problem> {
    let text = pattern.unwrap_or_default().trim();
    let whole = if text.contains(['*', '?', '[']) { text.to_owned() } else { format!("*{text}*") };
    let pattern = crate::text::glob(&whole).map_err(|error| {
        Problem::new(Cause::Settings, format!("invalid pattern '{}': {}", clipped(text, 60), error.msg))
    })?;
    let settings = &Settings::default();
    if let Some(pid) = pid {
        return matching(&Sources::of(&job_at(pid)?, settings)?, &pattern);
    }
    let view = &Process::ours().and_then(|process| View::of(&process)).map_err(|error| {
        Problem::new(Cause::System, "this machine's files cannot be read").detail(format!("{error}."))
    })?;
    let environment: &Environment = &std::env::vars_os().collect();
    let roots =
        Vec::from_iter(install::search(view, environment, Path::new("/")).map(|(found, _)| found.root));
    let sources = Sources { view, environment, settings, roots };
    let of_a_job =
        fix!["for a job's own ROCm and GPUs, as in a container, name the job with ", Control::Pid, "."];
    if sources.directories().is_empty() {
        return Err(Problem::new(Cause::NotFound, "no ROCm was found on this machine")
            .detail("ROCM_PATH names an install that is not in the usual places.")
            .fix(of_a_job));
    }
    matching(&sources, &pattern).map_err(|problem| problem.fix(of_a_job))
}

/// The process if it uses ROCm, or else the first worker that it has started.
fn job_at(pid: u32) -> Result<Job, Problem> {
    let maps = maps_of(pid)?;
    let pid = maps.process().pid().as_raw();
    Job::inspect(maps, None).or_else(|problem| {
        let tree = Selection { pids: vec![pid], children: true, ..Selection::default() };
        let worker = tree.find(&|| true).found.into_iter().find_map(|found| found.worker.ok());
        worker.map(|worker| worker.job).ok_or(problem)
    })
}

fn matching(sources: &Sources<'_>, pattern: &Pattern) -> Result<Vec<Counter>, Problem> {
    let (gpus, definitions) = (sources.gpus()?, sources.definitions()?);
    let catalogs: Vec<_> = Gfx::kinds(&gpus).into_iter().map(|gfx| Catalog::new(&definitions, gfx)).collect();
    if catalogs.iter().all(|catalog| catalog.counters.is_empty()) {
        return Err(Problem::new(
            Cause::NotFound,
            format!("this ROCm defines no counters for {}", Gfx::listed(&gpus)),
        )
        .detail(format!("Its definitions are in {}.", definitions.path.display())));
    }
    let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
    let mut counters = Vec::new();
    for catalog in &catalogs {
        for (name, (description, rules)) in &catalog.counters {
            let (block, expression) = match rules.first() {
                Some(Rule::Hardware { block, .. }) => (Some(block.clone()), None),
                Some(Rule::Derived(expression)) => (None, Some(expression.clone())),
                None => continue,
            };
            if pattern.matches_with(name, any_case) {
                let (name, description) = ((*name).into(), (*description).into());
                counters.push(Counter { name, gpu: catalog.gfx.to_string(), block, expression, description });
            }
        }
    }
    Ok(counters)
}
