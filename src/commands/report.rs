//! `rocattach report`: says what is slow, from the files of a capture.

use std::io;

use attach_lib::Problem;
use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::{for_json, for_terminal, grouped, size};
use serde::Serialize;

use crate::args::ReportArgs;
use crate::console;
use crate::exit::Exit;
use crate::progress;
use crate::render::reading;
use crate::report::{self, Layout, Report, Scrubbed, Window};
use crate::results::Envelope;

/// What `--json` prints. Its fields are a promise.
#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    window: &'a Window,
    /// The windows before that one, with `--window all`.
    earlier: &'a [Window],
    /// The numbers of all windows that were found.
    windows: &'a [u32],
    timeline: Option<String>,
    #[serde(flatten)]
    messages: &'a Diagnostics,
}

#[derive(Serialize)]
struct ScrubJson<'a> {
    scrubbed: &'a [Scrubbed],
    #[serde(flatten)]
    messages: &'a Diagnostics,
}

pub fn run(args: &ReportArgs) -> Exit {
    if let Some(task) = args.child {
        report::serve(task);
        return Exit::Done;
    }
    if args.scrub {
        return scrub(args);
    }
    if let Some(path) = &args.timeline
        && let Err(problem) = report::check_timeline_path(path)
    {
        return finish(args, &Report::of_error(problem), None, Exit::Usage);
    }
    let mut report = progress::with_progress(reading, || Report::read(&args.paths, args.window));
    if !args.json {
        let layout = Layout { width: console::width(io::stdout()).unwrap_or(80), top: args.top };
        let texts: Vec<_> = report.windows.iter().map(|window| report::text(window, layout)).collect();
        console::print(&texts.join("\n"));
    }
    let mut timeline = None;
    if let Some(path) = &args.timeline
        && !report.windows.is_empty()
    {
        let writing = |time| format!("Writing the timeline ({})", crate::render::seconds(time));
        match progress::with_progress(writing, || report.write_timeline(path)) {
            Ok(written) => {
                console::status(&format!(
                    "Wrote {} slices to {} ({}). Open it at https://ui.perfetto.dev.",
                    grouped(written.slices),
                    for_terminal(path),
                    size(written.bytes)
                ));
                timeline = Some(for_json(path));
            }
            Err(problem) => report.messages.errors.push(problem),
        }
    }
    finish(args, &report, timeline, exit_of(&report.messages.errors))
}

fn exit_of(errors: &[Problem]) -> Exit {
    if errors.is_empty() { Exit::Done } else { Exit::Failed }
}

fn tell(messages: &Diagnostics) {
    for note in &messages.notes {
        console::note(note);
    }
    for warning in &messages.warnings {
        console::warning(warning);
    }
    for error in &messages.errors {
        console::error(error);
    }
}

fn finish(args: &ReportArgs, report: &Report, timeline: Option<String>, exit: Exit) -> Exit {
    tell(&report.messages);
    if args.json {
        let empty = Window::default();
        let (window, earlier) = report.windows.split_last().unwrap_or((&empty, &[]));
        let json = Json { window, earlier, windows: &report.numbers, timeline, messages: &report.messages };
        console::print_json(&Envelope::new("report", exit, json));
    }
    exit
}

fn scrub(args: &ReportArgs) -> Exit {
    let (scrubbed, messages) = report::scrub(&args.paths);
    let exit = exit_of(&messages.errors);
    if args.json {
        console::print_json(&Envelope::new(
            "report",
            exit,
            ScrubJson { scrubbed: &scrubbed, messages: &messages },
        ));
    } else {
        for file in &scrubbed {
            console::print(&format!(
                "Removed the environment and the arguments from {}\n",
                for_terminal(&file.path)
            ));
        }
    }
    tell(&messages);
    exit
}
