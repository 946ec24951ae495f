//! Why a GPU was idle between its kernels.

use std::sync::Arc;

use serde::Serialize;

use super::read::Gap;

/// What a GPU waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// The next launch. Without a trace of the calls and the copies, that is all one can tell.
    Host,
    /// A copy, which ran for at least half of the gap.
    Copy,
    /// Something else: the next kernel had been launched already.
    Queue,
}

/// One of the longest times between two kernels.
#[derive(Debug, Serialize)]
pub struct LongGap {
    /// Since the window's start.
    pub start_ns: u64,
    pub duration_ns: u64,
    pub previous_kernel: Arc<str>,
    pub next_kernel: Arc<str>,
    /// The innermost call and marker that cover half of it.
    pub call: Option<Arc<str>>,
    pub marker: Option<Arc<str>>,
    pub waits_for: Wait,
}

/// The idle time by what was waited for. That of the short gaps is estimated from a sample.
#[derive(Debug, Default, Serialize)]
pub struct Waits {
    pub host_ns: u64,
    pub copy_ns: u64,
    pub queue_ns: u64,
}

/// A GPU's gaps.
#[derive(Debug, Default, Serialize)]
pub struct Idle {
    pub gap_count: u64,
    /// The longest, in that order.
    pub gaps: Vec<LongGap>,
    pub waits: Waits,
}

/// Adds to `gaps` what another file of the process has found in them.
pub fn merge(gaps: &mut [Gap], more: &[Gap]) {
    for (gap, more) in gaps.iter_mut().zip(more).filter(|(gap, more)| gap.start == more.start) {
        gap.call = gap.call.take().into_iter().chain(more.call.clone()).min();
        gap.marker = gap.marker.take().into_iter().chain(more.marker.clone()).min();
        (gap.copy_ns, gap.has_launch) = (gap.copy_ns.max(more.copy_ns), gap.has_launch || more.has_launch);
    }
}

impl Idle {
    /// Sums up the gaps of a GPU that has `gap_count` of them, with `idle_ns` in all. Their starts are still the trace's.
    pub fn new(gaps: Vec<Gap>, (gap_count, idle_ns): (u64, u64), are_launches_traced: bool) -> Self {
        let (mut idle, mut weights) = (Self { gap_count, ..Self::default() }, [0.0; 3]);
        for gap in gaps {
            let duration_ns = gap.end.saturating_sub(gap.start);
            let waits_for = if gap.copy_ns > duration_ns / 2 {
                Wait::Copy
            } else if gap.has_launch || !are_launches_traced {
                Wait::Host
            } else {
                Wait::Queue
            };
            weights[waits_for as usize] += gap.weight as f64;
            if let Some([previous_kernel, next_kernel]) = gap.between {
                let [call, marker] = [gap.call, gap.marker].map(|best| Some(best?.1));
                idle.gaps.push(LongGap {
                    start_ns: gap.start,
                    duration_ns,
                    previous_kernel,
                    next_kernel,
                    call,
                    marker,
                    waits_for,
                });
            }
        }
        idle.gaps.sort_by_key(|gap| std::cmp::Reverse(gap.duration_ns));
        let all = weights.iter().sum::<f64>().max(1.0);
        let [host_ns, copy_ns, queue_ns] =
            weights.map(|weight| (weight / all * idle_ns as f64).round() as u64);
        Self { waits: Waits { host_ns, copy_ns, queue_ns }, ..idle }
    }
}
