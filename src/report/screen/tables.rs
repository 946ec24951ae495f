//! The tables of kernels, calls and counters.

use std::collections::{BTreeMap, BTreeSet};

use attach_lib::internal::text::{clipped, for_terminal, grouped};

use super::Layout;
use super::names::{kernel_names, plain_names};
use super::units::{amount, percent, time};
use crate::console::BOLD;
use crate::report::read::Timing;
use crate::report::window::Window;

/// A mean misleads if it is this many times the median, or the other way round,
const MISLEADING: f64 = 1.5;
/// in a kernel with this share of the time.
const WEIGHTY: f64 = 0.05;

/// A table with names at the left and figures, flush right, after them.
pub struct Figures {
    /// What the names are, and the titles of the figures.
    pub title: String,
    pub titles: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Figures {
    /// Each column is at least this wide, so that the tables line up.
    const NARROWEST: usize = 7;

    /// The table as lines. `names` gives the rows' names within a width.
    pub fn render(self, layout: Layout, names: impl FnOnce(usize) -> Vec<String>) -> String {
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

/// A table's title, which tells if rows are left out.
pub fn title(what: &str, shown: usize, all: usize) -> String {
    if shown < all { format!("{what} (top {shown} of {})", grouped(all as u64)) } else { what.into() }
}

fn cells(row: &Timing, whole: f64) -> Vec<String> {
    vec![
        grouped(row.calls),
        time(row.total_ns as f64),
        time(row.mean_ns),
        percent(row.total_ns as f64, whole),
    ]
}

/// The first of all kernels, with their medians and their longest calls if a mean misleads.
pub fn kernels(all: &[Timing], most: usize, layout: Layout) -> String {
    if all.is_empty() {
        return String::new();
    }
    let whole: f64 = all.iter().map(|row| row.total_ns as f64).sum();
    let top = &all[..all.len().min(most)];
    let misleads =
        |row: &Timing| row.mean_ns.max(row.median_ns) >= MISLEADING * row.mean_ns.min(row.median_ns);
    let has_medians =
        top.iter().any(|row| row.total_ns as f64 >= WEIGHTY * whole && row.total_ns > 0 && misleads(row));
    let mut rows: Vec<_> = top.iter().map(|row| cells(row, whole)).collect();
    let mut titles: &[_] = &["CALLS", "TOTAL", "MEAN", "SHARE"];
    if has_medians {
        titles = &["CALLS", "TOTAL", "MEAN", "MEDIAN", "MAX", "SHARE"];
        rows.iter_mut()
            .zip(top)
            .for_each(|(cells, row)| drop(cells.splice(3..3, [row.median_ns, row.max_ns as f64].map(time))));
    }
    Figures { title: title("KERNELS", top.len(), all.len()), titles, rows }
        .render(layout, |room| kernel_names(top.iter().map(|row| &*row.name), room))
}

/// Which API a call belongs to: `hip`, `hsa`, `nccl` and so on. One API's calls lie within another's.
pub fn api_of(call: &str) -> &str {
    ["hip", "hsa", "nccl", "rocDec", "rocJpeg", "omp"]
        .into_iter()
        .find(|api| call.trim_start_matches('_').starts_with(api))
        .unwrap_or("")
}

/// The first of some calls, markers or copies. Each has its share of those that are in its `group`.
pub fn others(what: &str, all: &[Timing], group: fn(&str) -> &str, most: usize, layout: Layout) -> String {
    if all.is_empty() {
        return String::new();
    }
    let mut wholes: BTreeMap<_, f64> = BTreeMap::new();
    all.iter().for_each(|row| *wholes.entry(group(&row.name)).or_default() += row.total_ns as f64);
    let top = &all[..all.len().min(most)];
    let titles = if wholes.len() > 1 {
        &["CALLS", "TOTAL", "MEAN", "OF API"]
    } else {
        &["CALLS", "TOTAL", "MEAN", "SHARE"]
    };
    Figures {
        title: title(what, top.len(), all.len()),
        titles,
        rows: top.iter().map(|row| cells(row, wholes[group(&row.name)])).collect(),
    }
    .render(layout, |room| plain_names(top.iter().map(|row| &*row.name), room))
}

/// The counters of all processes, those of the kernels that take longest first.
pub fn counters(window: &Window, kernels: &[Timing], most: usize, layout: Layout) -> String {
    let order: BTreeMap<_, _> = kernels.iter().enumerate().map(|(place, row)| (&*row.name, place)).collect();
    let mut sums: BTreeMap<_, (u64, f64)> = BTreeMap::new();
    for counter in window.together().flat_map(|process| &process.counters) {
        let place = order.get(&*counter.kernel).copied().unwrap_or(usize::MAX);
        let sum = sums.entry((place, &*counter.kernel, counter.name.as_str())).or_default();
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

/// The kernels on which the slow rank spends more time than the others.
pub fn differences(window: &Window, most: usize, layout: Layout) -> String {
    let Some((skew, slow)) = window.skew.as_ref().and_then(|skew| Some((skew, skew.delays.first()?))) else {
        return String::new();
    };
    let top = &skew.kernels[..skew.kernels.len().min(most)];
    if top.is_empty() {
        return String::new();
    }
    let mut rows = Vec::new();
    for kernel in top {
        let others = kernel.others_mean_ns.map_or("-".into(), time);
        rows.push(vec![grouped(kernel.calls), time(kernel.extra_ns as f64), time(kernel.mean_ns), others]);
    }
    let title =
        format!("WHERE {} DIFFERS", for_terminal(window.name_of(slow.process, slow.agent)).to_uppercase());
    Figures { title, titles: &["CALLS", "EXTRA", "MEAN", "OTHERS"], rows }
        .render(layout, |room| kernel_names(top.iter().map(|kernel| &*kernel.name), room))
}
