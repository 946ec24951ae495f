//! Finds the collectives whose names say nothing: they start apart on different ranks, and end together.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::member::Member;
use crate::report::process::Process;
use crate::report::read::{Ask, Focus, Kind, Task};
use crate::report::sandbox::{TimeLimit, parse_all};

/// A kernel is looked at if it has this share of some rank's time.
const WEIGHTY: f64 = 0.02;
const MOST_KERNELS: usize = 16;
/// How far apart the clocks of two hosts may be.
const CLOCK_ERROR_NS: f64 = 25e6;
/// How many calls must agree, and how many are looked at.
const FEWEST_CALLS: usize = 6;
const MOST_CALLS: usize = 64;

/// The start and the end of some calls of one kernel since the window's start, in the order of their ends.
type Calls = Vec<(f64, f64)>;

/// The kernels of these processes that behave like collectives, and do not count as such yet.
pub fn by_behaviour(processes: &[Process], limit: TimeLimit) -> Vec<Arc<str>> {
    let members = Member::all(processes);
    if members.len() < 2 {
        return Vec::new();
    }
    // For each kernel, the least and the largest share of a rank's time, and whose they are.
    let mut extremes: HashMap<&str, [(f64, usize); 2]> = HashMap::new();
    for (place, member) in members.iter().enumerate() {
        for (name, row) in member.compute_kernels() {
            let own = (member.share(row.total_ns), place);
            let [least, most] = extremes.entry(name).or_insert([own; 2]);
            (*least, *most) =
                (if own < *least { own } else { *least }, if own > *most { own } else { *most });
        }
    }
    // Beside collectives that are known, another matters only if some rank waits longer in it, and is not slow in the rest too.
    let has_known = members.iter().any(|member| member.gpu.collectives > 0);
    let rest =
        |(share, place): (f64, usize)| members[place].share(members[place].gpu.time.compute_ns) - share;
    let matters = |[least, most]: [(f64, usize); 2]| match has_known {
        true => most.0 - least.0 >= WEIGHTY && rest(most) < rest(least) + WEIGHTY,
        false => most.0 >= WEIGHTY,
    };
    let mut kernels: Vec<_> = extremes.into_iter().filter(|(_, extremes)| matters(*extremes)).collect();
    kernels.sort_by(|a, b| (b.1[1].0 - b.1[0].0).total_cmp(&(a.1[1].0 - a.1[0].0)).then(a.0.cmp(b.0)));
    kernels.truncate(MOST_KERNELS);
    let Some((_, [least, most])) = kernels.first() else { return Vec::new() };
    // Ranks that share a collective are neighbours, or a pipeline's stage apart.
    let count = members.len();
    let stages = [2, 4, 8, count / 4, count / 2].into_iter().filter(|_| !has_known);
    let places = BTreeSet::from_iter(
        [least.1, most.1, most.1 ^ 1, 0, 1].into_iter().chain(stages).filter(|place| *place < count),
    );
    let chosen: Vec<_> = places.into_iter().map(|place| members[place]).collect();
    let samples = sample(&chosen, limit);
    let is_collective = |name: &str| {
        let calls = || {
            chosen
                .iter()
                .zip(&samples)
                .filter_map(|(member, all)| Some((member.process.origin_ns, all.get(name)?)))
        };
        calls()
            .enumerate()
            .any(|(place, a)| calls().skip(place + 1).any(|b| end_together(a.1, b.1, a.0 == b.0)))
    };
    kernels.into_iter().filter(|(name, _)| is_collective(name)).map(|(name, _)| name.into()).collect()
}

/// Each member's kernels by name, for a while after all members have begun. A file that fails now gives none.
fn sample(members: &[Member<'_>], limit: TimeLimit) -> Vec<HashMap<Arc<str>, Calls>> {
    let from = members.iter().map(|member| member.span().start).fold(0.0, f64::max) as i64;
    let mut asks = BTreeMap::new();
    for member in members {
        let Some(origin) = member.process.kernels_origin() else { continue };
        let (_, ask) = asks.entry(&origin.source.real).or_insert((&*origin.source, Ask::from(Task::Sample)));
        let part = Some(member.process.in_trace(from)..u64::MAX);
        ask.processes.insert(origin.key.clone(), Focus { part, ..Focus::default() });
    }
    let sources: Vec<_> = asks.values().map(|(source, _)| *source).collect();
    let answers: HashMap<_, _> =
        asks.keys().copied().zip(parse_all(&sources, |source| asks[&source.real].1.clone(), limit)).collect();
    let calls_of = |member: &Member<'_>| {
        let origin = member.process.kernels_origin()?;
        let part = answers[&origin.source.real].iter().flatten().find(|part| part.key == origin.key)?;
        let table = part.table(Kind::Kernel);
        let mut slices: Vec<_> =
            table.slices.iter().filter(|slice| slice.place == member.gpu.agent).collect();
        slices.sort_by_key(|slice| slice.end);
        let mut calls = vec![Calls::new(); table.rows.len()];
        let time = |time| member.process.since_origin(time) as f64;
        slices.iter().for_each(|slice| calls[slice.name as usize].push((time(slice.start), time(slice.end))));
        Some(table.rows.iter().map(|row| row.name.clone()).zip(calls).collect())
    };
    members.iter().map(|member| calls_of(member).unwrap_or_default()).collect()
}

/// Whether many calls on two ranks can be paired so that their ends agree far better than their starts.
///
/// The ends then differ by one constant, which is the clocks' error. In a pipeline only some calls are with this partner.
fn end_together(a: &[(f64, f64)], b: &[(f64, f64)], have_one_clock: bool) -> bool {
    let a = &a[..a.len().min(MOST_CALLS)];
    let [(_, first), .., (_, last)] = a else { return false };
    let (spacing, count) = ((last - first) / a.len() as f64, FEWEST_CALLS.max(a.len() / 4));
    // By how much the ends and the starts differ, for each pair that might be one collective.
    let mut pairs = Vec::new();
    let reach = if have_one_clock { spacing.min(CLOCK_ERROR_NS) } else { CLOCK_ERROR_NS };
    for (start, end) in a {
        let near = b[b.partition_point(|call| call.1 < end - reach)..]
            .iter()
            .take_while(|call| call.1 <= end + reach);
        pairs.extend(near.map(|call| (end - call.1, start - call.0)));
    }
    pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    pairs.windows(count).any(|pairs| {
        let ends = pairs[count - 1].0 - pairs[0].0;
        // By chance so many pairs would lie a quarter of the spacing apart.
        if ends > spacing / 50.0 {
            return false;
        }
        // With one clock, a steady difference of the starts tells as much as their jitter does.
        let is_at_once = have_one_clock && pairs[0].0.abs() <= ends + 1000.0;
        let mut starts: Vec<_> = pairs.iter().map(|pair| pair.1).collect();
        let usual =
            if is_at_once { 0.0 } else { *starts.select_nth_unstable_by(count / 2, f64::total_cmp).1 };
        2 * starts.iter().filter(|start| (*start - usual).abs() > 12.0 * ends + spacing / 500.0).count()
            > count
    })
}
