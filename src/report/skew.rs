//! Finds the rank that the others wait for.
//!
//! A collective's kernel runs until the last rank has joined it. So the slow rank is the one with
//! the *least* time in communication. WindowChoice are cut at other places in each rank, so only shares
//! and means are compared, never sums.

use std::collections::HashMap;

use serde::Serialize;

use super::process::Process;
use super::read::Timing;

/// A rank with fewer collectives is not compared.
const FEWEST_COLLECTIVES: u64 = 3;
/// A difference counts if it is this share of the figure that differs,
const CLEAR: f64 = 0.10;
/// and a difference in waiting if it is also this share of the others' busy time.
const WORTH_NAMING: f64 = 0.05;
const MOST_DIFFERENCES: usize = 10;

/// What the comparison of the ranks rests on, or why it has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// One rank waits clearly least in communication.
    OthersWait,
    /// There is no communication to go by, and one rank takes clearly longer for the same kernels.
    SlowerKernels,
    /// One rank takes longer for the same kernels, but the others do not wait longer than it does.
    NobodyWaits,
    /// Several ranks are slow, and none of them stands out.
    Several,
    /// No rank differs clearly.
    Even,
    /// The processes have neither collectives nor most of their kernels in common.
    Unlike,
    /// By their clocks the processes did not run at the same time.
    NotConcurrent,
}

/// A kernel on which the slow rank spends more time than the others.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub name: String,
    /// How much more, over the slow rank's span.
    pub extra_ns: u64,
    pub calls: u64,
    pub mean_ns: f64,
    /// The median of the others' means, if they run it.
    pub others_mean_ns: Option<f64>,
}

/// How the processes of a window differ.
#[derive(Debug, Serialize)]
pub struct Skew {
    pub finding: Finding,
    /// The slow process, as an index into the window's.
    pub slowest: Option<usize>,
    /// The processes of which the finding speaks, slowest first.
    pub suspects: Vec<usize>,
    /// The processes that were compared.
    pub compared: Vec<usize>,
    /// Whether they were compared by their time in communication.
    pub by_communication: bool,
    /// The share of its span that the first suspect spends in communication, and the others' median.
    pub communication_share: Option<(f64, f64)>,
    /// Its time for the kernels that all have in common, over the others' median.
    pub kernel_time_ratio: Option<f64>,
    /// Whether its kernels account for at least half of the others' waiting. If not, its GPU idles.
    pub is_explained_by_kernels: bool,
    pub kernels: Vec<Difference>,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// The median of all values but one.
fn others(values: &[f64], but: usize) -> f64 {
    median(values[..but].iter().chain(&values[but + 1..]).copied()).unwrap_or(0.0)
}

/// The places of the values that are at least half as far from the usual one as the most extreme is,
/// that one first, and how far it is. The usual value is the middle one, or the better of two.
fn outliers(values: &[f64], are_low: bool) -> (Vec<usize>, f64) {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|a, b| values[*a].total_cmp(&values[*b]));
    if !are_low {
        order.reverse();
    }
    let usual = values[order[order.len() / 2]];
    let gap = (values[order[0]] - usual).abs();
    let far =
        order.iter().take(order.len() / 2).take_while(|place| (values[**place] - usual).abs() > gap / 2.0);
    (order[..far.count().max(1)].to_vec(), gap)
}

/// A rank's time in communication, without its longest collective: a window's edge or a single
/// stall can put that into one trace and not into another.
struct Waiting {
    share: f64,
    mean: f64,
}

impl Waiting {
    fn of(process: &Process) -> Option<Self> {
        let (mut calls, mut total, mut longest) = (0_u64, 0.0, 0.0_f64);
        for kernel in process.kernels_that(true) {
            calls = calls.saturating_add(kernel.calls);
            total += kernel.total_ns as f64;
            longest = longest.max(kernel.max_ns as f64);
        }
        if calls < FEWEST_COLLECTIVES {
            return None;
        }
        // Where the longest is like the rest, this gives the plain share.
        let mean = (total - longest) / (calls - 1) as f64;
        let excess = longest - mean;
        let share =
            (process.time.communication_ns as f64 - excess) / (process.time.span_ns as f64 - excess).max(1.0);
        Some(Self { share: share.max(0.0), mean })
    }
}

/// Each rank's compute kernels by name.
type Kernels<'a> = Vec<HashMap<&'a str, &'a Timing>>;

/// What each rank would take for the same calls of the kernels that all of them run, if those
/// are at least half of everyone's compute.
fn costs(kernels: &Kernels<'_>) -> Option<Vec<f64>> {
    let (mut costs, mut shared) = (vec![0.0; kernels.len()], vec![0.0; kernels.len()]);
    let mut names: Vec<_> = kernels[0].keys().collect();
    names.sort();
    for name in names {
        let Some(rows) = kernels.iter().map(|own| own.get(name)).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let calls = median(rows.iter().map(|row| row.calls as f64))?;
        for (place, row) in rows.iter().enumerate() {
            // One stalled call makes no slow rank.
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

/// The kernels on which the rank at `slow` spends more than the others, with the largest excess first.
fn differences(ranks: &[&Process], kernels: &Kernels<'_>, slow: usize, in_step: bool) -> Vec<Difference> {
    // Ranks that are in step do the same work in each collective, and others in each kernel call.
    let work = |place: usize| -> f64 {
        let rank = ranks[place];
        rank.kernels_that(in_step).map(|kernel| kernel.calls as f64).sum::<f64>().max(1.0)
    };
    let work: Vec<_> = (0..ranks.len()).map(work).collect();
    let mut found = Vec::new();
    for (name, own) in &kernels[slow] {
        let rows =
            || (0..ranks.len()).filter(|place| *place != slow).map(|place| (place, kernels[place].get(name)));
        let scaled =
            rows().map(|(place, row)| row.map_or(0.0, |row| row.total_ns as f64 * work[slow] / work[place]));
        let usual = median(scaled).unwrap_or(0.0);
        let extra = own.total_ns as f64 - usual;
        if extra > usual * CLEAR / 2.0 {
            let others_mean_ns = median(rows().filter_map(|(_, row)| Some(row?.mean_ns)));
            let (name, extra_ns) = (own.name.clone(), extra as u64);
            found.push(Difference { name, extra_ns, calls: own.calls, mean_ns: own.mean_ns, others_mean_ns });
        }
    }
    found.sort_by(|a, b| b.extra_ns.cmp(&a.extra_ns).then_with(|| a.name.cmp(&b.name)));
    found
}

/// Whether the recorded clocks show that some process had ended before another began.
fn are_apart(ranks: &[&Process]) -> bool {
    let (mut last_start, mut first_end) = (i128::MIN, i128::MAX);
    for rank in ranks {
        if let Some((start, end)) = rank.extent
            && let Some(offset) = rank.capture.as_ref().and_then(|capture| capture.record.clock_offset())
        {
            last_start = last_start.max(i128::from(start) + i128::from(offset));
            first_end = first_end.min(i128::from(end) + i128::from(offset));
        }
    }
    // A second allows for hosts whose clocks disagree.
    last_start > first_end.saturating_add(1_000_000_000)
}

/// Compares the processes that ran kernels, if there are several.
pub fn compare(processes: &[Process]) -> Option<Skew> {
    let active: Vec<_> = (0..processes.len()).filter(|index| processes[*index].kernel_count > 0).collect();
    if active.len() < 2 {
        return None;
    }
    let (communicating, waiting): (Vec<_>, Vec<_>) =
        active.iter().filter_map(|index| Some((*index, Waiting::of(&processes[*index])?))).unzip();
    let by_communication = communicating.len() >= 2;
    let compared = if by_communication { communicating } else { active };
    let ranks: Vec<_> = compared.iter().map(|index| &processes[*index]).collect();
    let kernels: Kernels<'_> = ranks
        .iter()
        .map(|rank| rank.kernels_that(false).map(|row| (row.name.as_str(), row)).collect())
        .collect();
    let costs = costs(&kernels);
    let (finding, suspects) = if are_apart(&ranks) {
        (Finding::NotConcurrent, Vec::new())
    } else if by_communication {
        by_waiting(&ranks, &waiting, costs.as_deref())
    } else {
        costs.as_deref().map_or((Finding::Unlike, Vec::new()), by_cost)
    };
    let mut skew = Skew {
        finding,
        slowest: None,
        suspects: suspects.iter().map(|place| compared[*place]).collect(),
        compared: compared.clone(),
        by_communication,
        communication_share: None,
        kernel_time_ratio: None,
        is_explained_by_kernels: false,
        kernels: Vec::new(),
    };
    let Some(&slow) = suspects.first() else { return Some(skew) };
    let shares: Vec<_> = ranks
        .iter()
        .map(|rank| rank.time.communication_ns as f64 / rank.time.span_ns.max(1) as f64)
        .collect();
    if by_communication {
        skew.communication_share = Some((shares[slow], others(&shares, slow)));
    }
    skew.kernel_time_ratio = costs.map(|costs| costs[slow] / others(&costs, slow));
    if matches!(finding, Finding::OthersWait | Finding::SlowerKernels) {
        skew.slowest = Some(compared[slow]);
    }
    if finding != Finding::Several {
        skew.kernels = differences(&ranks, &kernels, slow, by_communication);
        let extra: f64 = skew.kernels.iter().map(|kernel| kernel.extra_ns as f64).sum();
        let waited = (others(&shares, slow) - shares[slow]) * ranks[slow].time.span_ns as f64;
        skew.is_explained_by_kernels = !by_communication || 2.0 * extra >= waited;
        skew.kernels.retain(|kernel| kernel.extra_ns as f64 >= extra.max(waited) / 100.0);
        skew.kernels.truncate(MOST_DIFFERENCES);
    }
    Some(skew)
}

fn by_cost(costs: &[f64]) -> (Finding, Vec<usize>) {
    let (suspects, gap) = outliers(costs, false);
    if gap < CLEAR * (costs[suspects[0]] - gap) {
        return (Finding::Even, Vec::new());
    }
    (if suspects.len() == 1 { Finding::SlowerKernels } else { Finding::Several }, suspects)
}

fn by_waiting(ranks: &[&Process], waiting: &[Waiting], costs: Option<&[f64]>) -> (Finding, Vec<usize>) {
    let shares: Vec<_> = waiting.iter().map(|waiting| waiting.share).collect();
    let means: Vec<_> = waiting.iter().map(|waiting| waiting.mean).collect();
    let share_of = |time: u64, rank: &Process| time as f64 / rank.time.span_ns.max(1) as f64;
    let busy: Vec<_> = ranks.iter().map(|rank| share_of(rank.time.busy_ns, rank)).collect();
    let (mut suspects, gap) = outliers(&shares, true);
    let usual = shares[suspects[0]] + gap;
    if gap >= CLEAR * usual && gap >= WORTH_NAMING * others(&busy, suspects[0]) {
        // A rank that merely takes part in fewer collectives, or idles at its window's end, waits as long in each.
        suspects.retain(|place| means[*place] <= (1.0 - CLEAR / 2.0) * others(&means, *place));
        match suspects.len() {
            0 => {}
            1 => return (Finding::OthersWait, suspects),
            _ => return (Finding::Several, suspects),
        }
    }
    // Where transfers take most of the communication, a small difference in it counts if the same
    // rank computes clearly longer, and by about as much.
    let Some(costs) = costs else { return (Finding::Even, Vec::new()) };
    let (Finding::SlowerKernels, suspects) = by_cost(costs) else { return (Finding::Even, Vec::new()) };
    let slow = suspects[0];
    let extra =
        share_of(ranks[slow].time.compute_ns, ranks[slow]) * (1.0 - others(costs, slow) / costs[slow]);
    let waits_least = outliers(&shares, true).0 == suspects && means[slow] < others(&means, slow);
    let is_waited_for = waits_least && 2.0 * (others(&shares, slow) - shares[slow]) >= extra;
    (if is_waited_for { Finding::OthersWait } else { Finding::NobodyWaits }, suspects)
}
