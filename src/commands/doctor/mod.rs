//! `rocattach doctor`.

mod text;

use std::path::Path;

use attach_lib::doctor::{self, Chosen, Options, Report, Status};
use attach_lib::problem::{Cause, Problem};
use attach_lib::rocm::ToolOptions;
use attach_lib::text::shown;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

use crate::args::DoctorArgs;
use crate::console;
use crate::exit::Exit;
use crate::results::Envelope;
use text::Detail;

pub fn run(args: &DoctorArgs) -> Exit {
    if let Some(library) = &args.load_library {
        return doctor::load_here(library)
            .inspect_err(|message| eprintln!("{message}"))
            .map_or(Exit::Failed, |()| Exit::Done);
    }
    if args.no_color {
        anstream::ColorChoice::Never.write_global();
    }
    let (exit, report) = answer(args).unwrap_or_else(|problem| {
        console::error(&problem);
        let body = json!({ "checks": [], "errors": [problem] });
        (Exit::Usage, if args.json() { as_json(Exit::Usage, &body) } else { String::new() })
    });
    console::print(&report);
    match args.output.as_deref().filter(|_| !report.is_empty()).map_or(Ok(()), |path| save(path, &report)) {
        Ok(()) => exit,
        Err(problem) => {
            console::error(&problem);
            if exit == Exit::Failed { exit } else { Exit::Usage }
        }
    }
}

/// The exit code, and the report in the form that was asked for.
fn answer(args: &DoctorArgs) -> Result<(Exit, String), Problem> {
    let listing_all = args.list_checks && args.only.is_empty();
    let mut only = args.only.clone();
    // Otherwise a mistyped pid would have this login judged in the job's place, without a word.
    only.extend(args.selection().filter(|_| !args.only.is_empty()).map(|_| "target.process".into()));
    let checks = doctor::choose(&only, &args.skip, args.run_smoke_test || listing_all)?;
    if args.list_checks {
        let listed: Vec<_> =
            checks.iter().filter(|chosen| !chosen.left_out).map(|chosen| chosen.check).collect();
        let report = if args.json() {
            as_json(Exit::Done, &json!({ "checks": listed }))
        } else {
            text::list(&listed, args.verbose)
        };
        return Ok((Exit::Done, report));
    }
    // Each process takes about ten descriptors.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let options = options(args, checks);
    let line = |elapsed| format!("checking: {}", crate::render::seconds(elapsed));
    let report = console::with_progress(line, || doctor::examine(&options))?;
    let exit = exit_of(report.count(Status::Fail), report.count(Status::Error));
    let detail = match (args.verbose, args.quiet) {
        (true, _) => Detail::All,
        (_, true) => Detail::Trouble,
        _ => Detail::Groups,
    };
    Ok((exit, if args.json() { as_json::<Report>(exit, &report) } else { text::report(&report, detail) }))
}

fn options(args: &DoctorArgs, checks: Vec<Chosen>) -> Options {
    let (mut tool_options, _) = ToolOptions::from_environment();
    (tool_options.tools, tool_options.rocm_root) = (args.tool_library.clone(), args.rocm_root.clone());
    let inherited = tool_options.take_output_directory();
    Options {
        checks,
        selection: args.selection(),
        rocm_root: args.rocm_root.clone(),
        tool_options,
        output_directory: args.output_directory.clone().or(inherited).unwrap_or_else(|| ".".into()),
        timeout: args.timeout,
        loader: std::env::current_exe()
            .map(|own| vec![own.into(), "doctor".into(), "--load-library".into()])
            .unwrap_or_default(),
        machine: args.machine_root.clone(),
    }
}

/// A failure is news about the machine, and so outranks a bug of ours.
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
