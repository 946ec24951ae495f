//! A window's report for the terminal.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::{AnsiColor, Style};
use attach_lib::internal::text::{clipped, counted, for_terminal, grouped};

use super::explain::{described, explain};
use super::load::Window;
use super::names::{kernel_names, plain_names};
use super::process::{Process, combined};
use super::read::{GpuTime, Timing};
use super::skew::Skew;
use super::units::{amount, percent, time};
use crate::console::{BOLD, WARNING, paragraph};

/// The lines of a terminal, less one for the prompt.
const SCREEN: usize = 23;
const FEWEST_KERNELS: usize = 3;
const MOST_KERNELS: usize = 15;
const MOST_GPUS: usize = 8;
const COMPUTE: (&str, Style) = ("█", AnsiColor::Green.on_default());
const COMMUNICATION: (&str, Style) = ("▒", AnsiColor::Yellow.on_default());
const IDLE: (&str, Style) = ("·", Style::new().dimmed());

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
}

/// A table with names at the left and figures, flush right, after them.
struct Figures {
    /// What the names are, and the titles of the figures.
    title: String,
    titles: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Figures {
    /// Each column is at least this wide, so that the tables line up.
    const NARROWEST: usize = 7;

    /// The table as lines. `names` gives the rows' names within a width.
    fn render(self, layout: Layout, names: impl FnOnce(usize) -> Vec<String>) -> String {
        let titles: Vec<_> = self.titles.iter().map(ToString::to_string).collect();
        let widest = |column: usize| {
            let cells = self.rows.iter().chain([&titles]).map(|row| row[column].chars().count());
            cells.max().unwrap_or(0).max(Self::NARROWEST) + 2
        };
        let widths: Vec<_> = (0..titles.len()).map(widest).collect();
        let room = layout.width().saturating_sub(widths.iter().sum()).max(12);
        let line = |name: &str, cells: &[String]| {
            let cells: String =
                cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
            format!("{name:room$}{cells}")
        };
        let mut text = format!("\n{BOLD}{}{BOLD:#}\n", line(&clipped(&self.title, room), &titles));
        for (name, row) in names(room).iter().zip(&self.rows) {
            text += &(line(name, row) + "\n");
        }
        text
    }
}

fn title(what: &str, shown: usize, all: usize) -> String {
    if shown < all { format!("{what} (top {shown} of {})", grouped(all as u64)) } else { what.into() }
}

fn timings(what: &str, all: &[Timing], most: usize, layout: Layout) -> String {
    if all.is_empty() {
        return String::new();
    }
    let whole: f64 = all.iter().map(|row| row.total_ns as f64).sum();
    let top = &all[..all.len().min(most)];
    let cells = |row: &Timing| {
        vec![
            grouped(row.calls),
            time(row.total_ns as f64),
            time(row.mean_ns),
            percent(row.total_ns as f64, whole),
        ]
    };
    let table = Figures {
        title: title(what, top.len(), all.len()),
        titles: &["CALLS", "TOTAL", "MEAN", "SHARE"],
        rows: top.iter().map(cells).collect(),
    };
    let names = top.iter().map(|row| row.name.as_str());
    table.render(
        layout,
        |room| if what == "KERNELS" { kernel_names(names, room) } else { plain_names(names, room) },
    )
}

/// The counters of all processes, those of the kernels that take longest first.
fn counters(processes: &[Process], kernels: &[Timing], most: usize, layout: Layout) -> String {
    let order: BTreeMap<_, _> =
        kernels.iter().enumerate().map(|(place, row)| (row.name.as_str(), place)).collect();
    let mut sums: BTreeMap<_, (u64, f64)> = BTreeMap::new();
    for counter in processes.iter().flat_map(|process| &process.counters) {
        let place = order.get(counter.kernel.as_str()).copied().unwrap_or(usize::MAX);
        let sum = sums.entry((place, counter.kernel.as_str(), counter.name.as_str())).or_default();
        *sum = (sum.0.saturating_add(counter.dispatches), sum.1 + counter.total);
    }
    if sums.is_empty() {
        return String::new();
    }
    let top: Vec<_> = sums.iter().take(most).collect();
    let cells = |(calls, total): (u64, f64)| vec![grouped(calls), amount(total / calls.max(1) as f64)];
    let table = Figures {
        title: title("COUNTERS", top.len(), sums.len()),
        titles: &["CALLS", "MEAN"],
        rows: top.iter().map(|(_, sum)| cells(**sum)).collect(),
    };
    table.render(layout, |room| {
        let names: BTreeSet<_> = top.iter().map(|((.., name), _)| *name).collect();
        let names: BTreeMap<_, _> = names.iter().zip(plain_names(names.iter().copied(), room / 2)).collect();
        let width = names.values().map(|name| name.chars().count()).max().unwrap_or(0);
        let kernels: BTreeSet<_> = top.iter().map(|((_, kernel, _), _)| *kernel).collect();
        let kernels: BTreeMap<_, _> =
            kernels.iter().zip(kernel_names(kernels.iter().copied(), room - width - 2)).collect();
        top.iter()
            .map(|((_, kernel, name), _)| format!("{:width$}  {}", names[name], kernels[kernel]))
            .collect()
    })
}

fn differences(processes: &[Process], skew: &Skew, most: usize, layout: Layout) -> String {
    let Some(slow) = skew.suspects.first() else { return String::new() };
    let top = &skew.kernels[..skew.kernels.len().min(most)];
    if top.is_empty() {
        return String::new();
    }
    let mut rows = Vec::new();
    for kernel in top {
        let others = kernel.others_mean_ns.map_or("-".into(), time);
        rows.push(vec![grouped(kernel.calls), time(kernel.extra_ns as f64), time(kernel.mean_ns), others]);
    }
    let title = format!("WHERE {} DIFFERS", for_terminal(&processes[*slow].label).to_uppercase());
    Figures { title, titles: &["CALLS", "EXTRA", "MEAN", "OTHERS"], rows }
        .render(layout, |room| kernel_names(top.iter().map(|kernel| kernel.name.as_str()), room))
}

fn bar(time: GpuTime, width: usize) -> String {
    let cells =
        |part: u64| ((part as f64 / time.span_ns.max(1) as f64 * width as f64).round() as usize).min(width);
    let (compute, busy) = (cells(time.compute_ns), cells(time.busy_ns).max(cells(time.compute_ns)));
    let parts = [(COMPUTE, compute), (COMMUNICATION, busy - compute), (IDLE, width - busy)];
    parts.map(|((sign, style), count)| format!("{style}{}{style:#}", sign.repeat(count))).concat()
}

/// A line for each GPU of each process. Of many, those that wait least are shown, and the suspects.
fn gpu_times(window: &Window, layout: Layout) -> String {
    let suspects = window.skew.as_ref().map_or(&[][..], |skew| &skew.suspects);
    let mut rows = Vec::new();
    for (index, process) in window.processes.iter().enumerate() {
        let label = clipped(&for_terminal(&process.label), 16);
        for gpu in &process.gpus {
            rows.push((index, label.clone(), process.gpu_name(gpu.agent), Some(gpu.time)));
        }
        if process.gpus.is_empty() {
            rows.push((index, label, String::new(), None));
        }
    }
    let (all, most) = (rows.len(), layout.top.unwrap_or(0).max(MOST_GPUS));
    if all > most {
        let waiting =
            |time: GpuTime| (time.communication_ns as f64 / time.span_ns.max(1) as f64 * 1e9) as u64;
        rows.sort_by_key(|(index, _, _, time)| (!suspects.contains(index), time.map_or(u64::MAX, waiting)));
        rows.truncate(most);
        rows.sort_by_key(|(index, ..)| *index);
    }
    let label_width = rows.iter().map(|row| row.1.chars().count()).max().unwrap_or(0);
    let gpu_width = rows.iter().map(|row| row.2.len()).max().unwrap_or(0);
    let hidden = |time: GpuTime| time.communication_ns.saturating_sub(time.exposed_communication_ns);
    let has_overlap = rows.iter().filter_map(|row| row.3).any(|time| hidden(time) > time.span_ns / 2000);
    let figures = |cells: [String; 5]| {
        let [compute, communication, idle, overlap, span] = cells;
        let overlap = if has_overlap { format!("{overlap:>9}") } else { String::new() };
        format!("{compute:>10}{communication:>8}{idle:>8}{overlap}{span:>9}")
    };
    let titles = figures(["█ COMPUTE", "▒ COMM", "· IDLE", "OVERLAP", "SPAN"].map(String::from));
    let room = layout.width() - titles.chars().count();
    let bar_width = room.saturating_sub(label_width + gpu_width + 4);
    let mut text = format!("\n{BOLD}{:room$}{titles}{BOLD:#}\n", "GPU TIME");
    for (index, label, gpu, gpu_time) in &rows {
        let is_slowest = window.skew.as_ref().is_some_and(|skew| skew.slowest == Some(*index));
        let style = if is_slowest { WARNING } else { Style::new() };
        text += &format!("{style}{label:label_width$}{style:#}  ");
        let Some(own) = *gpu_time else {
            text += "no kernels\n";
            continue;
        };
        let share = |part: u64| percent(part as f64, own.span_ns as f64);
        let [compute, exposed, idle, overlap] =
            [own.compute_ns, own.exposed_communication_ns, own.idle_ns, hidden(own)].map(share);
        let cells = figures([compute, exposed, idle, overlap, time(own.span_ns as f64)]);
        text += &format!("{gpu:gpu_width$}  {}{cells}\n", bar(own, bar_width));
    }
    if all > most {
        text += &format!("and {} more that wait at least as long; `--top all` shows them\n", all - most);
    }
    text
}

fn calls_in<'a>(rows: impl IntoIterator<Item = &'a Timing>) -> u64 {
    rows.into_iter().map(|row| row.calls).fold(0, u64::saturating_add)
}

fn headline(window: &Window, layout: Layout) -> String {
    let processes = &window.processes;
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
    paragraph("", Style::new(), &format!("{who}: {what}"), Some(layout.width()))
}

/// The slow rank, and the time of each GPU.
fn overview(window: &Window, layout: Layout) -> String {
    let mut text = String::new();
    if let Some(skew) = &window.skew {
        let (finding, reasons) = explain(&window.processes, skew);
        let style = if skew.slowest.is_some() { WARNING } else { BOLD };
        let wrapped = |text: &str| paragraph("", Style::new(), text, Some(layout.width()));
        text += &format!("{style}{}{style:#}\n{}", wrapped(&finding).trim_end(), wrapped(&reasons));
    }
    if window.processes.iter().any(|process| process.kernel_count > 0) {
        text += &gpu_times(window, layout);
    }
    text
}

/// The whole report. Unless the user chose a number of rows, the tables shrink to fit one screen.
pub fn text(window: &Window, layout: Layout) -> String {
    let processes = &window.processes;
    let all = |table: fn(&Process) -> &Vec<Timing>| combined(processes.iter().flat_map(table));
    let kernels = all(|process| &process.kernels);
    let lesser = [
        ("API CALLS", all(|process| &process.api_calls)),
        ("MARKERS", all(|process| &process.markers)),
        ("COPIES", all(|process| &process.copies)),
    ];
    let start = headline(window, layout) + &overview(window, layout);
    let with = |most_kernels: usize, most_others: usize| {
        let mut text = start.clone();
        if let Some(skew) = &window.skew {
            text += &differences(processes, skew, most_others, layout);
        }
        text += &timings("KERNELS", &kernels, most_kernels, layout);
        for (what, rows) in &lesser {
            text += &timings(what, rows, most_others, layout);
        }
        text + &counters(processes, &kernels, most_kernels, layout)
    };
    if let Some(top) = layout.top {
        return with(top, top);
    }
    for most_kernels in (FEWEST_KERNELS..=MOST_KERNELS).rev() {
        let text = with(most_kernels, (most_kernels / 2).max(2));
        if text.lines().count() <= SCREEN {
            return text;
        }
    }
    with(FEWEST_KERNELS, 1)
}

/// The slow rank, each GPU's time and the top kernels, if any kernel ran.
pub fn first_lines(window: &Window, layout: Layout) -> Option<String> {
    let kernels = combined(window.processes.iter().flat_map(|process| &process.kernels));
    if kernels.is_empty() {
        return None;
    }
    let text = overview(window, layout) + &timings("KERNELS", &kernels, FEWEST_KERNELS, layout);
    Some(text.trim_start_matches('\n').to_owned())
}
