//! Compares ranks by the kernels that they run.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::member::{Kernels, median};

/// A difference counts if it is this share of the figure that differs.
const CLEAR: f64 = 0.10;

/// A kernel on which the slow rank spends more time than the others.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub name: Arc<str>,
    /// How much more, over the slow rank's span.
    pub extra_ns: u64,
    pub calls: u64,
    pub mean_ns: f64,
    /// The median of the others' means, if they run it.
    pub others_mean_ns: Option<f64>,
}

/// The median of all values but one.
pub fn others(values: &[f64], but: usize) -> f64 {
    median(values[..but].iter().chain(&values[but + 1..]).copied()).unwrap_or(0.0)
}

/// How many steps the job seems to have made: the calls of the rarest kernel that half of the ranks run.
pub fn steps(kernels: &[Kernels<'_>]) -> u64 {
    let mut by_name: HashMap<&str, (usize, u64)> = HashMap::new();
    for (name, row) in kernels.iter().flatten() {
        let (ranks, calls) = by_name.entry(name).or_default();
        (*ranks, *calls) = (*ranks + 1, row.calls.max(*calls));
    }
    let common = by_name.into_values().filter(|(ranks, _)| 2 * ranks >= kernels.len());
    common.map(|(_, calls)| calls).min().unwrap_or(u64::MAX)
}

/// What each rank would take for the same calls of the kernels that all of them run, if those
/// are at least half of everyone's compute.
pub fn costs(kernels: &[Kernels<'_>]) -> Option<Vec<f64>> {
    let (mut costs, mut shared) = (vec![0.0; kernels.len()], vec![0.0; kernels.len()]);
    let mut names: Vec<_> = kernels.first()?.keys().collect();
    names.sort();
    for name in names {
        let Some(rows) = kernels.iter().map(|own| own.get(name)).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let calls = median(rows.iter().map(|row| row.calls as f64))?;
        for (place, row) in rows.iter().enumerate() {
            // One stalled call makes no slow kernel.
            let mean = match row.calls {
                0..3 => row.mean_ns,
                _ => row.total_ns.saturating_sub(row.max_ns) as f64 / (row.calls - 1) as f64,
            };
            costs[place] += calls * mean;
            shared[place] += row.total_ns as f64;
        }
    }
    for ((own, shared), cost) in kernels.iter().zip(shared).zip(&costs) {
        if *cost == 0.0 || 2.0 * shared < own.values().map(|row| row.total_ns as f64).sum() {
            return None;
        }
    }
    Some(costs)
}

/// The ranks whose cost is clearly above the usual one, and more than half as far from it as the highest, which is first.
pub fn costliest(costs: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..costs.len()).collect();
    order.sort_by(|a, b| costs[*b].total_cmp(&costs[*a]));
    let usual = costs[order[order.len() / 2]];
    let gap = costs[order[0]] - usual;
    order.retain(|place| gap >= CLEAR * usual && costs[*place] - usual > gap / 2.0);
    order
}

/// The kernels on which the rank at `slow` spends more than the others for the same `work`, the largest excess first.
pub fn differences(kernels: &[Kernels<'_>], work: &[f64], slow: usize) -> Vec<Difference> {
    let mut found = Vec::new();
    for (name, own) in &kernels[slow] {
        let places = (0..kernels.len()).filter(|place| *place != slow);
        let rows: Vec<_> = places.map(|place| (place, kernels[place].get(name))).collect();
        let scaled = rows
            .iter()
            .map(|(place, row)| row.map_or(0.0, |row| row.total_ns as f64 * work[slow] / work[*place]));
        let usual = median(scaled).unwrap_or(0.0);
        let extra = own.total_ns as f64 - usual;
        if extra > usual * CLEAR / 2.0 {
            let others_mean_ns = median(rows.iter().filter_map(|(_, row)| Some(row.as_ref()?.mean_ns)));
            let (name, extra_ns) = (own.name.clone(), extra as u64);
            found.push(Difference { name, extra_ns, calls: own.calls, mean_ns: own.mean_ns, others_mean_ns });
        }
    }
    found.sort_by(|a, b| b.extra_ns.cmp(&a.extra_ns).then_with(|| a.name.cmp(&b.name)));
    found
}
