//! `rocattach doctor`.

mod text;

use std::path::Path;

use attach_lib::doctor::{self, CheckList, CheckStatus, DoctorOptions, DoctorReport, UnknownPattern};
use attach_lib::text::{clipped, shown};
use attach_lib::{Cause, Options, Problem};
use serde_json::json;

use crate::args::DoctorArgs;
use crate::exit::Exit;
use crate::results::Envelope;
use crate::{console, spelling};
use text::Detail;

pub fn run(args: &DoctorArgs) -> Exit {
    if let Some(library) = &args.load_library {
        return doctor::load_library(library)
            .inspect_err(|message| eprintln!("{message}"))
            .map_or(Exit::Failed, |()| Exit::Done);
    }
    if args.no_color {
        anstream::ColorChoice::Never.write_global();
    }
    let (exit, report) = answer(args).unwrap_or_else(|problem| {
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
fn answer(args: &DoctorArgs) -> Result<(Exit, String), Problem> {
    let listing_all = args.list_checks && args.only.is_empty();
    let mut only = args.only.clone();
    // Otherwise a mistyped pid would have this login checked in the job's place, without a word.
    if !only.is_empty() && args.selection().is_some() {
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
    super::node::raise_descriptor_limit();
    let options = options(args)?;
    let line = |elapsed| format!("checking: {}", crate::render::seconds(elapsed));
    let mut report = console::with_progress(line, || doctor::examine(&checks, &options))?;
    name_our_flags(&mut report);
    let exit = exit_of(report.count(CheckStatus::Fail), report.count(CheckStatus::Error));
    let detail = match (args.verbose, args.quiet) {
        (true, _) => Detail::All,
        (_, true) => Detail::Trouble,
        _ if args.only.is_empty() => Detail::Needed,
        _ => Detail::Groups,
    };
    Ok((exit, if args.json() { as_json(exit, &report) } else { text::report(&report, detail) }))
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

fn options(args: &DoctorArgs) -> Result<DoctorOptions, Problem> {
    let mut attach = Options::new().forward_environment();
    if let Some(library) = &args.tool_library {
        attach = attach.tool_library(library);
    }
    if let Some(root) = &args.rocm_root {
        attach = attach.option("--rocm-root", [root]);
    }
    if let Some(directory) = &args.output_directory {
        attach = attach.output_directory(directory);
    }
    let mut options = DoctorOptions::new(&attach)?;
    options.selection = args.selection();
    options.timeout = args.timeout;
    options.machine = args.machine_root.clone();
    options.spelling = spelling::rocattach;
    if let Ok(own) = std::env::current_exe() {
        options.loader = vec![own.into(), "doctor".into(), "--load-library".into()];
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
        Problem::new(Cause::Output, format!("cannot write the report to {}: {error}", shown(path)))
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
