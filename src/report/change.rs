//! What has changed between two windows, which may differ in length, in ranks and in format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::process::{Shares, combined};
use super::read::Timing;
use super::window::Window;

/// A kernel's time has changed if it is this many standard errors from what it was,
const ERRORS: f64 = 4.0;
/// and differs by this share. Two healthy GPUs differ by less, but the waiting in a collective differs by more.
const CLEAR: f64 = 0.07;
const CLEAR_IN_COMMUNICATION: f64 = 0.5;
/// Its calls have changed if they differ by this share, and by more than a window's edges can cut off.
const CLEAR_IN_CALLS: f64 = 0.15;
/// A change is listed if it is this share of all kernels' time, and a new or vanished kernel at a fifth of that.
const WORTH_LISTING: f64 = 0.005;
/// The least change of the whole job's pace that counts.
const CLEAR_IN_PACE: f64 = 0.05;

/// What a comparison needs of a window.
pub struct Totals {
    kernels: Vec<Timing>,
    shares: Shares,
}

/// How a kernel has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Slower,
    Faster,
    MoreCalls,
    FewerCalls,
    New,
    Vanished,
}

/// A kernel that has changed by more than noise.
#[derive(Debug, Serialize)]
pub struct KernelChange {
    pub name: Arc<str>,
    /// The larger part of its change.
    pub how: How,
    /// Its time now, less what the baseline would have taken for the same work.
    pub added_ns: i64,
    pub mean_ns: Option<f64>,
    pub baseline_mean_ns: Option<f64>,
    pub calls: u64,
    /// The baseline's calls for the same work.
    pub baseline_calls: f64,
    pub is_communication: bool,
}

/// The comparison with a baseline.
#[derive(Debug, Serialize)]
pub struct Change {
    /// The GPUs' time for the same work, over the baseline's. `None` if no kernel is in both.
    pub time_ratio: Option<f64>,
    /// Whether that ratio is more than noise.
    pub is_clear: bool,
    /// Those that add most come first.
    pub kernels: Vec<KernelChange>,
    pub now: Shares,
    pub baseline: Shares,
}

impl Totals {
    /// Those of the processes that ran together.
    pub fn of(window: &Window) -> Self {
        Self {
            kernels: combined(window.together().flat_map(|it| &it.kernels)),
            shares: Shares::of(window.together()),
        }
    }

    /// Whether any kernel ran.
    pub fn has_kernels(&self) -> bool {
        !self.kernels.is_empty()
    }
}

/// How much work was done now for each unit of the baseline's, by the calls of the usual kernel, and those calls.
fn work_ratio(pairs: &[(&Timing, &Timing)], time_ratio: f64) -> Option<(f64, u64)> {
    let mut ratios: Vec<_> = pairs
        .iter()
        .map(|(now, old)| (now.calls as f64 / old.calls as f64, now.calls.min(old.calls)))
        .collect();
    // A rare kernel says little of that, as long as there are others.
    let fewest = ratios.iter().map(|(_, calls)| *calls).max()?.min(10);
    ratios.retain(|(_, calls)| *calls >= fewest);
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let surprise = |ratio: f64| (ratio / time_ratio).max(time_ratio / ratio);
    [ratios[(ratios.len() - 1) / 2], ratios[ratios.len() / 2]]
        .into_iter()
        .min_by(|a, b| surprise(a.0).total_cmp(&surprise(b.0)))
}

/// How a kernel that is in both windows has changed, if it has. Each of `gpus` may have lost a call at each edge.
fn how_changed(now: &Timing, old: &Timing, work: f64, gpus: f64) -> Option<How> {
    let (calls, expected) = (now.calls as f64, old.calls as f64 * work);
    let error = (now.stddev_ns.powi(2) / calls + old.stddev_ns.powi(2) / old.calls as f64).sqrt();
    let differs = |now: f64, old: f64, share: f64| (now - old).abs() >= share * now.min(old);
    let share = if now.is_communication { CLEAR_IN_COMMUNICATION } else { CLEAR };
    let longer = now.mean_ns - old.mean_ns;
    let is_timed_otherwise = longer.abs() > ERRORS * error && differs(now.mean_ns, old.mean_ns, share);
    let is_called_otherwise = (calls - expected).abs() > 2.0 * gpus * work.max(1.0).sqrt()
        && differs(calls, expected, CLEAR_IN_CALLS);
    let is_mostly_time = (calls * longer).abs() >= ((calls - expected) * old.mean_ns).abs();
    if is_timed_otherwise && (is_mostly_time || !is_called_otherwise) {
        return Some(if longer > 0.0 { How::Slower } else { How::Faster });
    }
    is_called_otherwise.then_some(if calls > expected { How::MoreCalls } else { How::FewerCalls })
}

impl Change {
    /// Compares a window with an earlier one.
    pub fn between(now: &Totals, baseline: &Totals) -> Self {
        let mut by_name: BTreeMap<&str, [Option<&Timing>; 2]> = BTreeMap::new();
        for (side, totals) in [now, baseline].into_iter().enumerate() {
            for row in &totals.kernels {
                // Formats and releases differ in these endings.
                let name = row.name.trim_end_matches(" [clone .kd]").trim_end_matches(".kd");
                by_name.entry(name).or_default()[side].get_or_insert(row);
            }
        }
        let pairs: Vec<_> = by_name.values().filter_map(|[now, old]| now.zip(*old)).collect();
        let time_ratio = now.shares.gpu_time_ns.max(1) as f64 / baseline.shares.gpu_time_ns.max(1) as f64;
        let usual = work_ratio(&pairs, time_ratio);
        let (work, gpus) =
            (usual.map_or(time_ratio, |usual| usual.0), now.shares.gpus.min(baseline.shares.gpus) as f64);
        let least = WORTH_LISTING * now.kernels.iter().map(|row| row.total_ns as f64).sum::<f64>();
        let time_ratio = usual.map(|_| time_ratio / work);
        let noise = CLEAR_IN_PACE + usual.map_or(0.0, |(_, calls)| gpus / calls as f64);
        let is_clear = time_ratio.is_some_and(|ratio| ratio.max(1.0 / ratio) >= 1.0 + noise);
        // However unsteady a kernel is, it has changed if it holds a third of a clear change of the whole.
        let whole = now.shares.gpu_time_ns as f64 - work * baseline.shares.gpu_time_ns as f64;
        let by_its_part = |now: &Timing, old: &Timing| {
            let part = now.calls as f64 * (now.mean_ns - old.mean_ns) / whole;
            (is_clear && part >= 1.0 / 3.0).then_some(if whole > 0.0 { How::Slower } else { How::Faster })
        };
        let mut kernels = Vec::new();
        for [now, old] in by_name.into_values() {
            let (row, how, least) = match (now, old) {
                (Some(now), Some(old)) => {
                    (now, how_changed(now, old, work, gpus).or(by_its_part(now, old)), least)
                }
                (Some(now), None) => (now, Some(How::New), least / 5.0),
                (None, Some(old)) => (old, Some(How::Vanished), least / 5.0),
                (None, None) => continue,
            };
            let added =
                now.map_or(0.0, |it| it.total_ns as f64) - work * old.map_or(0.0, |it| it.total_ns as f64);
            kernels.extend(how.filter(|_| added.abs() >= least).map(|how| KernelChange {
                name: row.name.clone(),
                how,
                added_ns: added as i64,
                mean_ns: now.map(|it| it.mean_ns),
                baseline_mean_ns: old.map(|it| it.mean_ns),
                calls: now.map_or(0, |it| it.calls),
                baseline_calls: work * old.map_or(0.0, |it| it.calls as f64),
                is_communication: row.is_communication,
            }));
        }
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.added_ns));
        Self { time_ratio, is_clear, kernels, now: now.shares, baseline: baseline.shares }
    }
}
