//! Why a GPU is idle, in a sentence and a table.

use attach_lib::internal::text::{for_terminal, grouped};

use super::Layout;
use super::names::{kernel_names, plain_names};
use super::units::{percent, time};
use crate::console::BOLD;
use crate::report::idle::{LongGap, Wait};
use crate::report::process::{Gpu, Process};
use crate::report::window::Window;

/// Idle time between kernels is explained from this share of the window on.
const WORTH_EXPLAINING: f64 = 0.1;
/// A gap is a stall if it holds this share of the idle time.
const STALL: f64 = 0.02;

/// The GPU whose idle time is explained.
pub struct Idler<'a> {
    /// What it is called, if there are others.
    name: Option<String>,
    process: &'a Process,
    gpu: &'a Gpu,
}

impl<'a> Idler<'a> {
    /// The GPU that holds the others up by idling, or else the one that idles most, if that is much.
    pub fn of(window: &'a Window) -> Option<Self> {
        let all = window.processes.iter().enumerate().filter(|(_, process)| !process.ran_apart);
        let all: Vec<_> = all
            .flat_map(|(index, process)| process.gpus.iter().map(move |gpu| (index, process, gpu)))
            .collect();
        let delay =
            window.skew.iter().flat_map(|skew| &skew.delays).find(|delay| !delay.is_explained_by_kernels);
        let slow = delay
            .and_then(|it| all.iter().find(|(index, _, gpu)| (*index, gpu.agent) == (it.process, it.agent)));
        let share = |gpu: &Gpu| gpu.time.idle_ns as f64 / gpu.window_ns.max(1) as f64;
        let idlest = all.iter().rev().max_by(|a, b| share(a.2).total_cmp(&share(b.2)));
        let (index, process, gpu) = *slow.or(idlest.filter(|it| share(it.2) >= WORTH_EXPLAINING))?;
        let name = (all.len() > 1).then(|| for_terminal(window.name_of(index, gpu.agent)));
        (!gpu.idle.gaps.is_empty()).then_some(Self { name, process, gpu })
    }

    /// Whether it idles in a few stalls or in many small gaps, and for what it waits.
    pub fn sentence(&self) -> String {
        let (idle, all) = (&self.gpu.idle, self.gpu.time.idle_ns as f64);
        let lengths = idle.gaps.iter().map(|gap| gap.duration_ns as f64);
        let stalls: Vec<_> = lengths.take_while(|length| *length >= STALL * all).collect();
        let (held, who) = (stalls.iter().sum::<f64>(), self.name.as_deref().unwrap_or("the GPU"));
        let shape = if held > all / 2.0 {
            let some = if stalls.len() == 1 {
                "One stall holds".into()
            } else {
                format!("{} stalls hold", stalls.len())
            };
            format!("{some} {} of the {} that {who} idles", time(held), time(all))
        } else {
            let small = if all < 1e7 * idle.gap_count as f64 { "small " } else { "" };
            let (count, mean) = (grouped(idle.gap_count), time(all / idle.gap_count.max(1) as f64));
            format!("The {} that {who} idles are many {small}gaps, {count} of {mean} on average", time(all))
        };
        let waits = [
            (idle.waits.queue_ns, "with its next kernel launched already, so not for the host"),
            (idle.waits.copy_ns, "for copies"),
            (idle.waits.host_ns, "for the host to launch"),
        ];
        let (most, what) = waits.into_iter().max_by_key(|(time, _)| *time).unwrap_or_default();
        let share = if most as f64 >= 0.9 * all {
            String::new()
        } else {
            format!("for {} of that ", percent(most as f64, all))
        };
        let doubt = if self.process.copies.is_empty() && most == idle.waits.host_ns {
            ", or for a copy that is not in the trace"
        } else {
            ""
        };
        format!("{shape}: {share}it waits {what}{doubt}.")
    }

    /// Its longest gaps.
    pub fn table(&self, most: usize, layout: Layout) -> String {
        let gaps = &self.gpu.idle.gaps[..self.gpu.idle.gaps.len().min(most)];
        let cover = |gap: &LongGap| {
            let copy = (gap.waits_for == Wait::Copy).then_some("a copy");
            Vec::from_iter([gap.call.as_deref().or(copy), gap.marker.as_deref()].into_iter().flatten())
                .join(" in ")
        };
        let covers: Vec<_> = gaps.iter().map(cover).collect();
        let columns = if covers.iter().all(String::is_empty) { 2 } else { 3 };
        let width = (layout.width() - 18) / columns - 2;
        let mut kernels: Vec<_> =
            gaps.iter().flat_map(|gap| [&*gap.previous_kernel, &*gap.next_kernel]).collect();
        kernels.sort_unstable();
        kernels.dedup();
        let short = kernel_names(kernels.iter().copied(), width);
        let short = |name: &str| &short[kernels.partition_point(|other| *other < name)];
        let line = |[at, length, after, before, cover]: [&str; 5]| {
            format!("{at:>9}{length:>9}  {after:width$}  {before:width$}  {cover}").trim_end().to_owned()
        };
        let titles = line(["GAP AT", "LENGTH", "AFTER", "BEFORE", if columns == 3 { "DURING" } else { "" }]);
        let mut text = format!("\n{BOLD}{titles}{BOLD:#}\n");
        for (gap, cover) in gaps.iter().zip(&covers) {
            let [at, length] = [gap.start_ns, gap.duration_ns].map(|ns| time(ns as f64));
            let cover = plain_names([cover.as_str()], width).concat();
            text +=
                &(line([&at, &length, short(&gap.previous_kernel), short(&gap.next_kernel), &cover]) + "\n");
        }
        text
    }
}
