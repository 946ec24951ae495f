//! Compares the GPUs of a window: by their waiting if they communicate, and else by their kernels.

use std::ops::Range;

use serde::Serialize;

use super::kernels::{Difference, costliest, costs, differences, others, steps};
use super::member::{Kernels, Member, median};
use super::rule::{FEWEST_STEPS, Lead, PARTS, judge};
use crate::report::process::Process;

/// A GPU with fewer collectives is not compared with those that have more.
const FEWEST_COLLECTIVES: u64 = 3;
const MOST_DIFFERENCES: usize = 10;
/// The steps that a window should have.
const ENOUGH_STEPS: f64 = 10.0;

/// What the comparison of the ranks rests on, or why it has no result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// One rank waits clearly least in communication.
    OthersWait,
    /// There is no communication to go by, and one rank takes clearly longer for the same kernels.
    SlowerKernels,
    /// One rank takes longer for the same kernels, but the others do not wait longer than it does.
    NobodyWaits,
    /// Several ranks are slow, together or in turn.
    Several,
    /// No rank differs clearly.
    #[default]
    Even,
    /// The window has too few steps to tell a slow rank from the job's rhythm.
    TooShort,
    /// The processes have neither collectives nor most of their kernels in common.
    Unlike,
    /// By their clocks the processes did not run at the same time.
    NotConcurrent,
}

/// How one GPU has held the others up.
#[derive(Debug, Serialize)]
pub struct Delay {
    /// An index into the window's processes.
    pub process: usize,
    pub agent: u32,
    /// When most of it happened.
    pub start_ns: u64,
    pub duration_ns: u64,
    /// How much longer the usual GPU waited than this one, or without communication, how much longer this one computed.
    pub cost_ns: u64,
    pub is_explained_by_kernels: bool,
}

/// How the GPUs of a window differ.
#[derive(Debug, Default, Serialize)]
pub struct Skew {
    pub finding: Finding,
    /// The slow process, as an index into the window's.
    pub slowest: Option<usize>,
    /// The processes of which the finding speaks, slowest first.
    pub suspects: Vec<usize>,
    /// Their GPUs.
    pub delays: Vec<Delay>,
    /// The processes that were compared.
    pub compared: Vec<usize>,
    /// The length of the time in which all of them ran.
    pub compared_ns: u64,
    /// How long a window would do, if this one is too short.
    pub enough_ns: Option<u64>,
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

/// Keeps the members that pass a test if two or more do, and tells whether they did.
fn narrow<'a>(members: &mut Vec<Member<'a>>, test: impl Fn(&Member<'a>) -> bool) -> bool {
    let are_enough = members.iter().filter(|member| test(member)).count() >= 2;
    members.retain(|member| !are_enough || test(member));
    are_enough
}

/// The time in which all members ran. One that ran for a small part of the usual time is left out.
fn shared_time(members: &mut Vec<Member<'_>>) -> Range<f64> {
    let usual = |edge: fn(Range<f64>) -> f64| {
        median(members.iter().map(|member| edge(member.watched()))).unwrap_or(0.0)
    };
    let (start, end) = (usual(|span| span.start), usual(|span| span.end));
    narrow(members, |member| {
        2.0 * (member.watched().end.min(end) - member.watched().start.max(start)) >= end - start
    });
    members
        .iter()
        .map(Member::watched)
        .fold(f64::MIN..f64::MAX, |all, own| all.start.max(own.start)..all.end.min(own.end))
}

/// Compares the GPUs that ran kernels, if there are several.
pub fn compare(processes: &[Process]) -> Option<Skew> {
    let mut members = Member::all(processes);
    if members.len() < 2 {
        let are_several = processes.iter().filter(|process| process.kernel_count > 0).count() > 1;
        return are_several.then(|| Skew { finding: Finding::NotConcurrent, ..Skew::default() });
    }
    let by_communication = narrow(&mut members, |member| member.gpu.collectives >= FEWEST_COLLECTIVES);
    let window = if by_communication { shared_time(&mut members) } else { shared_time(&mut members.clone()) };
    let length = (window.end - window.start).max(0.0);
    let kernels: Vec<_> = members.iter().map(Member::compute_kernels).collect();
    let (costs, steps) = (costs(&kernels), steps(&kernels));
    // Of a rank whose kernels take longer, the share of its time that this adds.
    let slower = |costs: &Vec<f64>| -> Vec<_> {
        let extra = |rank: usize| {
            members[rank].share(members[rank].gpu.time.compute_ns) * (1.0 - others(costs, rank) / costs[rank])
        };
        costliest(costs)
            .into_iter()
            .map(|rank| Lead { rank, share: extra(rank), stretch: (0, PARTS), is_in_kernels: true })
            .collect()
    };
    let slower = costs.as_ref().map(slower);
    let mut skew = Skew { by_communication, compared_ns: length as u64, ..Skew::default() };
    let leads;
    (skew.finding, leads) = match slower {
        _ if by_communication && length == 0.0 => (Finding::NotConcurrent, Vec::new()),
        _ if by_communication => by_waiting(&members, steps, &window, slower.unwrap_or_default()),
        _ if members.iter().all(|it| it.gpu.collectives > 0) && steps < FEWEST_STEPS => {
            (Finding::TooShort, Vec::new())
        }
        None => (Finding::Unlike, Vec::new()),
        Some(slower) => (by_count(&slower, Finding::SlowerKernels), slower),
    };
    if skew.finding == Finding::TooShort {
        skew.enough_ns = Some((length * ENOUGH_STEPS / steps.clamp(1, 2) as f64) as u64);
    }
    skew.compared = members.iter().map(|member| member.index).collect();
    skew.compared.dedup();
    for lead in &leads {
        let (member, time) = (members[lead.rank], |parts: usize| length * parts as f64 / PARTS as f64);
        skew.suspects.extend((!skew.suspects.contains(&member.index)).then_some(member.index));
        skew.delays.push(Delay {
            process: member.index,
            agent: member.gpu.agent,
            start_ns: (window.start + time(lead.stretch.0)) as u64,
            duration_ns: time(lead.stretch.1 - lead.stretch.0) as u64,
            cost_ns: (lead.share * length) as u64,
            is_explained_by_kernels: lead.is_in_kernels,
        });
    }
    if let Some(first) = leads.first() {
        skew.kernel_time_ratio = costs.map(|costs| costs[first.rank] / others(&costs, first.rank));
        describe(&mut skew, &members, &kernels, first);
    }
    Some(skew)
}

fn by_count(leads: &[Lead], if_one: Finding) -> Finding {
    match leads.len() {
        0 => Finding::Even,
        1 => if_one,
        _ => Finding::Several,
    }
}

/// `slower` has the ranks that take clearly longer for the same kernels.
fn by_waiting(
    members: &[Member<'_>],
    steps: u64,
    window: &Range<f64>,
    slower: Vec<Lead>,
) -> (Finding, Vec<Lead>) {
    let curves: Vec<_> = members.iter().map(|member| member.curves(window)).collect();
    let collectives = median(members.iter().map(|member| member.gpu.collectives as f64)).unwrap_or(0.0);
    let ruling = judge(&curves, steps, collectives as u64);
    if !ruling.leads.is_empty() {
        return (by_count(&ruling.leads, Finding::OthersWait), ruling.leads);
    }
    if ruling.is_too_short {
        return (Finding::TooShort, Vec::new());
    }
    // A smaller lead counts if the same rank takes longer for its kernels, and by about as much.
    let waiting: Vec<_> = curves.iter().map(|curves| curves.waiting[PARTS] - curves.waiting[0]).collect();
    let if_waited_for = |lead: &Lead| {
        let share = others(&waiting, lead.rank) - waiting[lead.rank];
        (2.0 * share >= lead.share).then_some(Lead { share, ..*lead })
    };
    let waited_for: Vec<_> = slower.iter().filter_map(if_waited_for).collect();
    match (waited_for.is_empty(), slower.len()) {
        (true, 1) => (Finding::NobodyWaits, slower),
        _ => (by_count(&waited_for, Finding::OthersWait), waited_for),
    }
}

/// Adds what sets the first suspect apart.
fn describe(skew: &mut Skew, members: &[Member<'_>], kernels: &[Kernels<'_>], slow: &Lead) {
    skew.is_explained_by_kernels = slow.is_in_kernels;
    if skew.by_communication {
        let shares: Vec<_> =
            members.iter().map(|member| member.share(member.gpu.time.communication_ns)).collect();
        skew.communication_share = Some((shares[slow.rank], others(&shares, slow.rank)));
    }
    if matches!(skew.finding, Finding::OthersWait | Finding::SlowerKernels) {
        skew.slowest = Some(members[slow.rank].index);
    }
    if skew.finding != Finding::Several && slow.is_in_kernels {
        // Ranks that are in step do the same work in each collective, and others in each kernel call.
        let work = |(member, kernels): (&Member<'_>, &Kernels<'_>)| match skew.by_communication {
            true => member.gpu.collectives as f64,
            false => kernels.values().map(|row| row.calls as f64).sum::<f64>().max(1.0),
        };
        skew.kernels =
            differences(kernels, &Vec::from_iter(members.iter().zip(kernels).map(work)), slow.rank);
        let extra: f64 = skew.kernels.iter().map(|kernel| kernel.extra_ns as f64).sum();
        let least = extra.max(slow.share * skew.compared_ns as f64) / 100.0;
        skew.kernels.retain(|kernel| kernel.extra_ns as f64 >= least);
        skew.kernels.truncate(MOST_DIFFERENCES);
    }
}
