//! A bar for each GPU's time.

use anstyle::{AnsiColor, Style};
use attach_lib::internal::text::{clipped, for_terminal};

use super::Layout;
use super::units::{percent, time};
use crate::console::{BOLD, WARNING};
use crate::report::process::Gpu;
use crate::report::verdict::Delay;
use crate::report::window::Window;

const MOST_GPUS: usize = 8;
pub const COMPUTE: (&str, Style) = ("█", AnsiColor::Green.on_default());
pub const COMMUNICATION: (&str, Style) = ("▒", AnsiColor::Yellow.on_default());
pub const IDLE: (&str, Style) = ("·", Style::new().dimmed());

fn bar(Gpu { time, window_ns, .. }: &Gpu, width: usize) -> String {
    let cells =
        |part: u64| ((part as f64 / *window_ns.max(&1) as f64 * width as f64).round() as usize).min(width);
    let (compute, busy) = (cells(time.compute_ns), cells(time.busy_ns).max(cells(time.compute_ns)));
    let parts = [(COMPUTE, compute), (COMMUNICATION, busy - compute), (IDLE, width - busy)];
    parts.map(|((sign, style), count)| format!("{style}{}{style:#}", sign.repeat(count))).concat()
}

/// A line for each GPU of each process. Of many, those that wait least are shown, and the suspects.
pub fn gpu_times(window: &Window, layout: Layout) -> String {
    let suspects = window.skew.as_ref().map_or(&[][..], |skew| &skew.suspects);
    let mut rows = Vec::new();
    for (index, process) in window.processes.iter().enumerate().filter(|(_, process)| !process.ran_apart) {
        let label = clipped(&for_terminal(&process.label), 16);
        for gpu in &process.gpus {
            rows.push((index, label.clone(), process.gpu_name(gpu.agent), Some(gpu)));
        }
        if process.gpus.is_empty() {
            rows.push((index, label, String::new(), None));
        }
    }
    let (all, most) = (rows.len(), layout.top.unwrap_or(0).max(MOST_GPUS));
    if all > most {
        let waiting =
            |gpu: &Gpu| (gpu.time.communication_ns as f64 / gpu.window_ns.max(1) as f64 * 1e9) as u64;
        rows.sort_by_key(|(index, _, _, gpu)| (!suspects.contains(index), gpu.map_or(u64::MAX, waiting)));
        rows.truncate(most);
        rows.sort_by_key(|(index, ..)| *index);
    }
    let label_width = rows.iter().map(|row| row.1.chars().count()).max().unwrap_or(0);
    let gpu_width = rows.iter().map(|row| row.2.len()).max().unwrap_or(0);
    let hidden = |gpu: &Gpu| gpu.time.communication_ns.saturating_sub(gpu.time.exposed_communication_ns);
    let gpus = || rows.iter().filter_map(|row| row.3);
    let has_overlap = gpus().any(|gpu| hidden(gpu) > gpu.window_ns / 2000);
    let length = if gpus().all(|gpu| gpu.window_ns == gpu.time.span_ns) { "SPAN" } else { "WINDOW" };
    let figures = |cells: [String; 5]| {
        let [compute, communication, idle, overlap, span] = cells;
        let overlap = if has_overlap { format!("{overlap:>9}") } else { String::new() };
        format!("{compute:>10}{communication:>8}{idle:>8}{overlap}{span:>9}")
    };
    let titles = figures(["█ COMPUTE", "▒ COMM", "· IDLE", "OVERLAP", length].map(String::from));
    let room = layout.width() - titles.chars().count();
    let bar_width = room.saturating_sub(label_width + gpu_width + 4);
    let mut text = format!("\n{BOLD}{:room$}{titles}{BOLD:#}\n", "GPU TIME");
    for (index, label, gpu, own) in &rows {
        let is_slow =
            |delay: &Delay| delay.process == *index && own.is_some_and(|own| own.agent == delay.agent);
        let style = if window.skew.iter().flat_map(|skew| &skew.delays).any(is_slow) {
            WARNING
        } else {
            Style::new()
        };
        text += &format!("{style}{label:label_width$}{style:#}  ");
        let Some(own) = *own else {
            text += "no kernels\n";
            continue;
        };
        let (share, idle) = (
            |part: u64| percent(part as f64, own.window_ns as f64),
            own.window_ns.saturating_sub(own.time.busy_ns),
        );
        let [compute, exposed, idle, overlap] =
            [own.time.compute_ns, own.time.exposed_communication_ns, idle, hidden(own)].map(share);
        let cells = figures([compute, exposed, idle, overlap, time(own.window_ns as f64)]);
        text += &format!("{gpu:gpu_width$}  {}{cells}\n", bar(own, bar_width));
    }
    if all > most {
        text += &format!("and {} more that wait at least as long; `--top all` shows them\n", all - most);
    }
    text
}
