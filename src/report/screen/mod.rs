//! The report for the terminal.

mod change;
mod gpus;
mod idle;
mod names;
mod night;
mod tables;
mod units;
mod verdict;

use std::collections::BTreeSet;

use anstyle::Style;
use attach_lib::internal::text::{clipped, counted, for_terminal};

use super::process::{Process, combined};
use super::read::Timing;
use super::window::Window;
use crate::console::{SCREEN, paragraph};
pub use change::change_text;
use idle::Idler;
pub use night::night_text;
pub use verdict::described;

const FEWEST_KERNELS: usize = 3;
const MOST_KERNELS: usize = 15;

/// How much room there is.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The terminal's columns.
    pub width: usize,
    /// The rows of each table, if the user chose.
    pub top: Option<usize>,
}

impl Layout {
    fn width(self) -> usize {
        self.width.clamp(60, 160)
    }

    /// A paragraph, or nothing for no text.
    fn styled(self, style: Style, text: &str) -> String {
        let lines = paragraph("", Style::new(), text, Some(self.width()));
        if text.is_empty() { String::new() } else { format!("{style}{}{style:#}\n", lines.trim_end()) }
    }

    fn wrapped(self, text: &str) -> String {
        self.styled(Style::new(), text)
    }
}

fn calls_in<'a>(rows: impl IntoIterator<Item = &'a Timing>) -> u64 {
    rows.into_iter().map(|row| row.calls).fold(0, u64::saturating_add)
}

fn headline(window: &Window, layout: Layout) -> String {
    let processes: Vec<_> = window.together().collect();
    let hosts: BTreeSet<_> = processes.iter().filter_map(|process| process.host.as_ref()).collect();
    let mut who = match &processes[..] {
        [only] => described(only),
        _ => counted(processes.len() as u64, "process"),
    };
    if hosts.len() > 1 {
        who += &format!(" on {} hosts", hosts.len());
    }
    if let Some(number) = window.number {
        who = format!("Window {number}, {who}");
    }
    let mut what = counted(calls_in(processes.iter().flat_map(|process| &process.kernels)), "kernel");
    let models: BTreeSet<_> =
        processes.iter().flat_map(|process| &process.gpus).map(|gpu| &gpu.model).collect();
    if let [Some(model)] = Vec::from_iter(models)[..] {
        what += &format!(" on {}", clipped(&for_terminal(model), 30));
    }
    let calls =
        calls_in(processes.iter().flat_map(|process| process.api_calls.iter().chain(&process.markers)));
    if calls > 0 {
        what += &format!(", {}", counted(calls, "call"));
    }
    layout.wrapped(&format!("{who}: {what}"))
}

/// The verdict, the time of each GPU, and why one is idle.
fn overview(window: &Window, idler: Option<&Idler<'_>>, layout: Layout) -> String {
    let mut text = verdict::text(window, layout);
    text += &layout.wrapped(&idler.map(Idler::sentence).unwrap_or_default());
    if window.together().any(|process| process.kernel_count > 0) {
        text += &gpus::gpu_times(window, layout);
    }
    text
}

/// The whole report. Unless the user chose a number of rows, the tables shrink to fit one screen.
pub fn text(window: &Window, layout: Layout) -> String {
    let all = |table: fn(&Process) -> &Vec<Timing>| combined(window.together().flat_map(table));
    let (kernels, calls) = (all(|process| &process.kernels), all(|process| &process.api_calls));
    let (markers, copies) = (all(|process| &process.markers), all(|process| &process.copies));
    let idler = Idler::of(window);
    let start = headline(window, layout) + &overview(window, idler.as_ref(), layout);
    let with = |most_kernels: usize, most_others: usize, idler: Option<&Idler<'_>>| {
        let tables = [
            tables::differences(window, most_others, layout),
            idler.map(|idler| idler.table(most_others, layout)).unwrap_or_default(),
            tables::kernels(&kernels, most_kernels, layout),
            tables::others("API CALLS", &calls, tables::api_of, most_others, layout),
            tables::others("MARKERS", &markers, |_| "", most_others, layout),
            tables::others("COPIES", &copies, |_| "", most_others, layout),
            tables::counters(window, &kernels, most_kernels, layout),
        ];
        start.clone() + &tables.concat()
    };
    if let Some(top) = layout.top {
        return with(top, top, idler.as_ref());
    }
    let sizes = (FEWEST_KERNELS..=MOST_KERNELS)
        .rev()
        .map(|most| (most, (2 * most / 3).max(2)))
        .chain([(FEWEST_KERNELS, 1), (2, 1)]);
    let fitting = sizes
        .map(|(kernels, others)| with(kernels, others, idler.as_ref()))
        .find(|text| text.lines().count() <= SCREEN);
    // The gaps give way only where that helps.
    let without_gaps = || Some(with(FEWEST_KERNELS, 1, None)).filter(|text| text.lines().count() <= SCREEN);
    fitting.or_else(without_gaps).unwrap_or_else(|| with(FEWEST_KERNELS, 1, idler.as_ref()))
}

/// The verdict, each GPU's time and the top kernels, if any kernel ran.
pub fn first_lines(window: &Window, layout: Layout) -> Option<String> {
    let kernels = combined(window.together().flat_map(|process| &process.kernels));
    if kernels.is_empty() {
        return None;
    }
    let text = overview(window, Idler::of(window).as_ref(), layout)
        + &tables::kernels(&kernels, FEWEST_KERNELS, layout);
    Some(text.trim_start_matches('\n').to_owned())
}
