//! `rocattach doctor`.

mod text;

use std::path::Path;

use attach_lib::internal::doctor::{
    self, CheckList, CheckStatus, DoctorOptions, DoctorReport, UnknownPattern,
};
use attach_lib::internal::text::{clipped, for_terminal};
use attach_lib::{Cause, Options, Problem};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::args::{DoctorArgs, Task};
use crate::exit::Exit;
use crate::fleet::Placement;
use crate::fleet::pods::{self, PodTask};
use crate::interrupts::{Interrupts, raise_descriptor_limit};
use crate::progress;
use crate::results::Envelope;
use crate::{console, spelling};
use text::Detail;

/// What a pod sends back.
#[derive(Serialize, Deserialize)]
pub struct Verdict {
    exit: Exit,
    /// The report, as lines of text or else as JSON.
    lines: Vec<String>,
    json: Value,
}

/// What the lead has asked of a pod.
type InPod<'a> = Option<(&'a Options, &'a Placement)>;

/// The answer of a pod, whose lead asks `options` of each job.
pub fn verdict(args: &DoctorArgs, options: &Options, pod: Option<&Placement>) -> Result<Verdict, Problem> {
    let (exit, report) =
        answer(args, pod.map(|pod| (options, pod))).map_err(|it| it.worded(spelling::rocattach))?;
    let plain = anstream::adapter::strip_str(&report).to_string();
    // A report in text has no JSON.
    Ok(Verdict {
        exit,
        lines: plain.lines().map(Into::into).collect(),
        json: serde_json::from_str(&report).unwrap_or_default(),
    })
}

pub fn run(args: &DoctorArgs) -> Exit {
    if let Some(library) = &args.load_library {
        return doctor::load_library(library)
            .inspect_err(|message| eprintln!("{message}"))
            .map_or(Exit::Failed, |()| Exit::Done);
    }
    if args.no_color {
        anstream::ColorChoice::Never.write_global();
    }
    let (exit, report) = answer(args, None).unwrap_or_else(|problem| {
        console::error(&problem);
        let body = json!({ "checks": [], "errors": [problem.worded(spelling::rocattach)] });
        (Exit::Usage, if args.json() { as_json(Exit::Usage, &body) } else { String::new() })
    });
    console::print(&report);
    if !report.is_empty()
        && let Some(path) = &args.output
        && let Err(problem) = save(path, &report)
    {
        console::error(&problem);
        return if exit == Exit::Failed { exit } else { Exit::Usage };
    }
    exit
}

/// The exit code, and the report in the form that was asked for.
fn answer(args: &DoctorArgs, pod: InPod<'_>) -> Result<(Exit, String), Problem> {
    let listing_all = args.list_checks && args.only.is_empty();
    let mut only = args.only.clone();
    // Otherwise a mistyped pid would have this login checked in the job's place, without a word.
    if !only.is_empty() && (args.selection().is_some() || pod.is_some()) {
        only.push("target.process".into());
    }
    let checks =
        CheckList::new(&only, &args.skip, args.run_smoke_test || listing_all).map_err(unknown_pattern)?;
    if args.list_checks {
        let listed: Vec<_> = checks.running().copied().collect();
        if args.json() {
            return Ok((Exit::Done, as_json(Exit::Done, &json!({ "checks": listed }))));
        }
        return Ok((Exit::Done, text::list(&listed, args.verbose)));
    }
    if args.pods.are_given() {
        return answer_of_pods(args);
    }
    raise_descriptor_limit();
    let options = options(args, pod)?;
    let line = |elapsed| format!("checking: {}", crate::render::seconds(elapsed));
    let mut report = progress::with_progress(line, || doctor::examine(&checks, &options))?;
    name_our_flags(&mut report);
    let exit = exit_of(report.count(CheckStatus::Fail), report.count(CheckStatus::Error));
    let detail = if args.verbose {
        Detail::All
    } else if args.quiet {
        Detail::Trouble
    } else if args.only.is_empty() {
        Detail::Needed
    } else {
        Detail::Groups
    };
    Ok((exit, if args.json() { as_json(exit, &report) } else { text::report(&report, detail) }))
}

/// The same for pods, each of which is judged from inside. One that cannot be reached has failed.
fn answer_of_pods(args: &DoctorArgs) -> Result<(Exit, String), Problem> {
    let (options, _) = args.options().portable(spelling::rocattach)?;
    let task = Task::Doctor(Box::new(args.clone()));
    let pod_task =
        PodTask { pods: &args.pods, container: args.container.as_deref(), task: &task, options: &options };
    let (answers, mut errors) = pods::ask::<Result<Verdict, Problem>>(&pod_task, &*Interrupts::listen(drop)?);
    let (mut exits, mut texts, mut reports) = (Vec::new(), Vec::new(), Vec::new());
    for (name, answer) in answers {
        match answer {
            Ok(verdict) => {
                exits.push(verdict.exit);
                texts.push(format!("Pod {name}\n{}\n", verdict.lines.join("\n")));
                reports.push(json!({ "pod": name, "report": verdict.json }));
            }
            Err(problem) => errors.push(problem),
        }
    }
    errors.iter().for_each(console::error);
    let count = |exit| exits.iter().filter(|own| **own == exit).count();
    let exit = exit_of(errors.len() + count(Exit::Failed), count(Exit::Usage));
    Ok((
        exit,
        if args.json() {
            as_json(exit, &json!({ "pods": reports, "errors": errors }))
        } else {
            texts.join("\n")
        },
    ))
}

fn unknown_pattern(error: UnknownPattern) -> Problem {
    let flag = if error.in_skip { "--skip" } else { "--only" };
    Problem::new(Cause::NotFound, format!("{flag} '{}' matches no check", clipped(&error.pattern, 60)))
        .detail(format!("The groups are {}.", error.groups.join(", ")))
        .fix("`rocattach doctor --list-checks` shows every id.")
}

/// Words the findings that refer to this command's own flags.
fn name_our_flags(report: &mut DoctorReport) {
    for entry in &mut report.checks {
        let id = entry.check.id;
        for finding in entry.findings_mut() {
            if finding.is_left_out() {
                finding.message = "left out by --skip".into();
            } else if finding.status == CheckStatus::Error {
                finding.fix = Some("report this as a bug in rocattach, with the output of:".into());
                finding.commands.push(format!("rocattach doctor -v --only {id}"));
            }
        }
    }
}

fn options(args: &DoctorArgs, pod: InPod<'_>) -> Result<DoctorOptions, Problem> {
    let mut options =
        DoctorOptions::new(&pod.map_or_else(|| args.options(), |(options, _)| options.clone()))?;
    options.selection = args.selection();
    options.timeout = args.timeout;
    options.machine = args.machine_root.clone();
    options.spelling = spelling::rocattach;
    if let Ok(own) = crate::ourselves::words() {
        options.loader = own.into_iter().chain(["doctor".into(), "--load-library".into()]).collect();
    }
    if let Some((_, placement)) = pod {
        let mut selection = placement.narrow(args.selection().unwrap_or_default());
        selection.children = true;
        options.selection = Some(selection);
    }
    Ok(options)
}

/// A failed check outranks a broken one.
fn exit_of(failed: usize, broken: usize) -> Exit {
    match (failed, broken) {
        (0, 0) => Exit::Done,
        (0, _) => Exit::Usage,
        _ => Exit::Failed,
    }
}

fn as_json<T: serde::Serialize>(exit: Exit, body: &T) -> String {
    serde_json::to_string_pretty(&Envelope::new("doctor", exit, body)).unwrap_or_default() + "\n"
}

fn save(path: &Path, report: &str) -> Result<(), Problem> {
    std::fs::write(path, anstream::adapter::strip_str(report).to_string()).map_err(|error| {
        Problem::new(Cause::Output, format!("cannot write the report to {}: {error}", for_terminal(path)))
            .fix("--output names the report's file; -d names the directory for an attach's results.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_outranks_a_broken_check() {
        assert_eq!([exit_of(0, 0), exit_of(0, 1), exit_of(1, 1)], [Exit::Done, Exit::Usage, Exit::Failed]);
    }
}
