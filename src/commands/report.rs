//! `rocattach report`: says what is slow, from the files of a capture.

use std::cell::{Cell, RefCell};
use std::io;

use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::{for_json, for_terminal, grouped, size};
use attach_lib::{Cause, Problem};
use serde::{Serialize, Serializer};

use crate::args::ReportArgs;
use crate::console;
use crate::exit::Exit;
use crate::progress;
use crate::render::reading;
use crate::report::{self, Change, Layout, Part, Report, Scrubbed, Summary, Totals, Window, WindowChoice};
use crate::results::Envelope;

/// What `--json` prints. Its fields are a promise.
#[derive(Serialize)]
struct Json<W, F> {
    /// The windows before the last, with `--window all`. Each is read, written and forgotten before the next.
    earlier: Vec<W>,
    #[serde(flatten)]
    rest: F,
}

#[derive(Serialize)]
struct Last {
    #[serde(flatten)]
    window: Window,
    /// The numbers of all windows that were found.
    windows: Vec<u32>,
    summary: Vec<Summary>,
    change: Option<Change>,
    timeline: Option<String>,
    #[serde(flatten)]
    messages: Diagnostics,
}

/// A value that is worked out only when it is written.
struct Later<F>(F);

impl<T: Serialize, F: Fn() -> T> Serialize for Later<F> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0().serialize(to)
    }
}

#[derive(Serialize)]
struct ScrubJson<'a> {
    scrubbed: &'a [Scrubbed],
    #[serde(flatten)]
    messages: &'a Diagnostics,
}

pub fn run(args: &ReportArgs) -> Exit {
    if args.scrub {
        return scrub(args);
    }
    let is_compared = !args.baseline.is_empty() || args.baseline_window.is_some();
    let usage = check(args, is_compared);
    let failure = if usage.is_ok() { Exit::Failed } else { Exit::Usage };
    let sums_up_all = args.window == WindowChoice::Newest && !is_compared;
    let find = || Report::find(&args.paths, args.window, sums_up_all);
    let mut report = usage.map_or_else(Report::of_error, |()| progress::with_progress(reading, find));
    let baseline = if is_compared && report.left() > 0 { baseline(args, &mut report.messages) } else { None };
    let (earlier, report, exit) =
        (report.left().saturating_sub(1), RefCell::new(report), Cell::new(Exit::Done));
    let next = || next_window(args, &mut report.borrow_mut());
    let last = || {
        let last = finish(args, next(), baseline.as_ref(), report.take());
        exit.set(if last.messages.errors.is_empty() { Exit::Done } else { failure });
        last
    };
    if args.json {
        let rest = Later(|| {
            let last = last();
            console::tell_all(&last.messages);
            Envelope::new("report", exit.get(), last)
        });
        console::print_json(&Json { earlier: (0..earlier).map(|_| Later(next)).collect(), rest });
        return exit.get();
    }
    let layout = Layout { width: console::width(io::stdout()).unwrap_or(80), top: args.top };
    let text = |window: &Window| (!window.processes.is_empty()).then(|| report::text(window, layout));
    let mut texts =
        progress::with_progress(reading, || Vec::from_iter((0..earlier).filter_map(|_| text(&next()))));
    let last = last();
    if last.summary.len() > 1 {
        texts.insert(0, report::night_text(&last.summary, layout));
    }
    texts.extend(
        last.change
            .as_ref()
            .map(|change| report::change_text(change, &last.window, layout))
            .or_else(|| text(&last.window)),
    );
    console::print(&texts.join("\n"));
    console::tell_all(&last.messages);
    exit.get()
}

/// Refuses options that contradict each other, or would lose a file.
fn check(args: &ReportArgs, is_compared: bool) -> Result<(), Problem> {
    if args.to.is_some_and(|to| to <= args.from.unwrap_or_default()) {
        let problem = Problem::new(Cause::Settings, "--to must be later than --from");
        return Err(problem.fix("count both from the window's start, as in `--from 2s --to 3.5s`."));
    }
    if is_compared && args.window == WindowChoice::All {
        return Err(Problem::new(Cause::Settings, "a baseline is compared with one window")
            .fix("choose one with `--window N`."));
    }
    args.timeline.as_deref().map_or(Ok(()), report::check_timeline_path)
}

fn next_window(args: &ReportArgs, report: &mut Report) -> Window {
    let part = Part { from: args.from, to: args.to };
    let window = progress::with_progress(reading, || report.next(part));
    if args.timeline.is_some() {
        report.keep(&window);
    }
    window
}

/// Reads the baseline, which is whole whatever --from and --to say.
fn baseline(args: &ReportArgs, messages: &mut Diagnostics) -> Option<Totals> {
    let paths = if args.baseline.is_empty() { &args.paths } else { &args.baseline };
    let mut report = Report::find(paths, args.baseline_window.unwrap_or(WindowChoice::Newest), false);
    let window = progress::with_progress(reading, || report.next(Part::default()));
    if let (Some(number), None, true) = (window.number, args.baseline_window, report.numbers.len() > 1) {
        messages.note(format!(
            "The baseline is window {number}, its newest. `--baseline-window N` chooses another."
        ));
    }
    let totals = Some(Totals::of(&window)).filter(Totals::has_kernels);
    if totals.is_none() && report.messages.errors.is_empty() {
        messages.errors.push(Problem::new(Cause::NotFound, "the baseline has no kernels to compare with"));
    }
    messages.errors.extend(report.messages.errors);
    messages.warnings.extend(report.messages.warnings);
    totals
}

/// Compares the last window with the baseline, and writes the timeline.
fn finish(args: &ReportArgs, window: Window, baseline: Option<&Totals>, mut report: Report) -> Last {
    let change =
        baseline.filter(|_| !window.processes.is_empty()).map(|it| Change::between(&Totals::of(&window), it));
    let mut timeline = None;
    if let Some(path) = &args.timeline {
        let writing = |time| format!("Writing the timeline ({})", crate::render::seconds(time));
        match progress::with_progress(writing, || report.write_timeline(path)) {
            Some(Ok(written)) => {
                console::status(&format!(
                    "Wrote {} slices to {} ({}). Open it at https://ui.perfetto.dev.",
                    grouped(written.slices),
                    for_terminal(path),
                    size(written.bytes)
                ));
                timeline = Some(for_json(path));
            }
            Some(Err(problem)) => report.messages.errors.push(problem),
            None => {}
        }
    }
    let summary = if report.numbers.is_empty() { Vec::new() } else { report.night.summaries };
    Last { window, windows: report.numbers, summary, change, timeline, messages: report.messages }
}

fn scrub(args: &ReportArgs) -> Exit {
    let (scrubbed, messages) = report::scrub(&args.paths);
    let exit = if messages.errors.is_empty() { Exit::Done } else { Exit::Failed };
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
    console::tell_all(&messages);
    exit
}
