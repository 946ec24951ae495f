//! What one GPU did over time: how long it was busy, when, and where it was idle.

use std::sync::Arc;

use super::intervals::{Interval, Intervals, Union, merge};
use super::model::{Activity, Gap, GpuTime, GpuTrace, Load, Slice};

/// Into how many parts a GPU's span is cut for the comparison of ranks.
const BINS: u64 = 256;
/// How many of its longest gaps are named.
const LONGEST_GAPS: usize = 10;
/// At how many moments the other gaps are sampled. A prime number keeps out of step with the job.
const SAMPLES: u64 = 127;

/// The kernels of one GPU.
#[derive(Default)]
pub struct Gpu {
    pub agent: u32,
    first: Option<u64>,
    last: u64,
    collectives: u64,
    compute: Intervals,
    communication: Intervals,
    /// By the kernel's number.
    loads: Vec<Load>,
}

/// How much of each part of a span is covered.
struct Bins {
    first: u64,
    width: u64,
    covered: Vec<u64>,
    /// The part in which the last piece ended.
    current: usize,
}

impl Bins {
    fn new(first: u64, last: u64) -> Self {
        Self { first, width: (last - first) / BINS + 1, covered: vec![0; BINS as usize], current: 0 }
    }

    #[inline(always)]
    fn add(&mut self, Interval { mut start, end, .. }: Interval) {
        loop {
            let edge = self.first + (self.current as u64 + 1) * self.width;
            self.covered[self.current] += end.min(edge).saturating_sub(start);
            if end <= edge {
                return;
            }
            (start, self.current) = (start.max(edge), self.current + 1);
        }
    }

    fn shares(&self) -> Vec<u16> {
        let share =
            |covered: &u64| (*covered as f64 / self.width as f64 * f64::from(u16::MAX)).round() as u16;
        self.covered.iter().map(share).collect()
    }
}

/// Keeps the longest gaps, and those in which a sampled moment falls.
struct GapFinder {
    previous: Option<Interval>,
    count: u64,
    /// Each gap's length, and the kernels on either side, longest first.
    longest: Vec<(u64, Interval, Interval)>,
    sampled: Vec<Gap>,
    next_sample: u64,
    step: u64,
}

impl GapFinder {
    #[inline(always)]
    fn add(&mut self, next: Interval) {
        let Some(previous) = self.previous.replace(next).filter(|it| it.end < next.start) else { return };
        let length = next.start - previous.end;
        self.count += 1;
        if self.longest.get(LONGEST_GAPS - 1).is_none_or(|least| length > least.0) {
            self.longest
                .insert(self.longest.partition_point(|gap| gap.0 >= length), (length, previous, next));
            self.longest.truncate(LONGEST_GAPS);
        }
        let mut weight = 0;
        while self.next_sample < next.start {
            weight += self.step * u64::from(self.next_sample >= previous.end);
            self.next_sample += self.step;
        }
        if weight > 0 {
            self.sampled.push(Gap { start: previous.end, end: next.start, weight, ..Gap::default() });
        }
    }

    fn finish(mut self, name: impl Fn(u32) -> Arc<str>) -> Vec<Gap> {
        self.sampled.retain(|gap| self.longest.iter().all(|(_, previous, _)| previous.end != gap.start));
        for (weight, previous, next) in self.longest {
            let between = Some([name(previous.name), name(next.name)]);
            self.sampled.push(Gap {
                start: previous.end,
                end: next.start,
                weight,
                between,
                ..Gap::default()
            });
        }
        self.sampled.sort_by_key(|gap| gap.start);
        self.sampled
    }
}

impl Gpu {
    /// A GPU with no kernels yet.
    pub fn new(agent: u32) -> Self {
        Self { agent, ..Self::default() }
    }

    /// Adds a kernel.
    #[inline(always)]
    pub fn add(&mut self, Slice { start, end, name, .. }: Slice, is_communication: bool) {
        (self.first, self.last) = (Some(self.first.map_or(start, |it| it.min(start))), self.last.max(end));
        self.collectives += u64::from(is_communication);
        if is_communication { &mut self.communication } else { &mut self.compute }.add(Interval {
            start,
            end,
            name,
        });
        if self.loads.len() <= name as usize {
            self.loads.resize(name as usize + 1, Load::default());
        }
        let load = &mut self.loads[name as usize];
        (load.calls, load.max_ns) = (load.calls + 1, load.max_ns.max(end - start));
        load.total_ns = load.total_ns.saturating_add(end - start);
    }

    /// Its figures and its gaps. `name` gives the name of the kernel with some number.
    pub fn finish(&mut self, name: impl Fn(u32) -> Arc<str>) -> (GpuTrace, Vec<Gap>) {
        self.compute.pack();
        self.communication.pack();
        let (first, last) = (self.first.unwrap_or(0), self.last);
        let (mut busy, mut compute) = (Bins::new(first, last), Bins::new(first, last));
        let step = (last - first) / SAMPLES + 1;
        let (longest, sampled) = Default::default();
        let mut gaps =
            GapFinder { previous: None, count: 0, longest, sampled, next_sample: first + step / 2, step };
        let time = walk(
            std::slice::from_ref(self),
            |piece| {
                busy.add(piece);
                gaps.add(piece);
            },
            |piece| compute.add(piece),
        );
        let trace = GpuTrace {
            agent: self.agent,
            time,
            collectives: self.collectives,
            gap_count: gaps.count,
            activity: Activity {
                first,
                last,
                width: busy.width,
                busy: busy.shares(),
                compute: compute.shares(),
            },
            loads: std::mem::take(&mut self.loads),
        };
        (trace, gaps.finish(name))
    }
}

/// The time of some GPUs together. The pieces of their busy time, and of their compute, are visited in order.
pub fn walk(
    gpus: &[Gpu],
    mut on_busy: impl FnMut(Interval),
    mut on_compute: impl FnMut(Interval),
) -> GpuTime {
    let [mut busy, mut compute, mut communication] = <[Union; 3]>::default();
    merge(
        gpus.iter().flat_map(|gpu| [(&gpu.compute, true), (&gpu.communication, false)]),
        |interval, computes| {
            if let Some(piece) = busy.add(interval) {
                on_busy(piece);
            }
            if !computes {
                communication.add(interval);
            } else if let Some(piece) = compute.add(interval) {
                on_compute(piece);
            }
        },
    );
    let first = gpus.iter().filter_map(|gpu| gpu.first).min().unwrap_or(0);
    let span = gpus.iter().map(|gpu| gpu.last).max().unwrap_or(0) - first;
    GpuTime::new(span, busy.length, compute.length, communication.length)
}
