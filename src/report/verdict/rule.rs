//! The rule that finds who holds the others up.
//!
//! A collective's kernel runs until the last rank has joined it. So a slow rank spends *less* time in
//! communication than the usual rank, and that difference is its lead. Leads are taken over every
//! stretch of the window, so that one stall shows as well as a steady delay. No collectives are matched,
//! and the clocks need only agree to a small part of the window.

/// Into how many parts the window is cut.
pub const PARTS: usize = 100;
/// A lead counts from this share of the window on,
const WORTH_NAMING: f64 = 0.045;
/// and this many times the job's rhythm more. A pipeline's stages take turns at waiting, and that is no fault.
const RHYTHMS: f64 = 1.25;
/// The longest stretch, in parts, that may be one such turn.
const TURN: usize = 15;
/// A window is too short if two of these hold: it has fewer steps, it has fewer collectives, its turns are longer.
/// One alone proves nothing, since a kernel that ran once may pass for a step.
pub const FEWEST_STEPS: u64 = 3;
const FEWEST_COLLECTIVES: u64 = 20;
const LONGEST_TURN: f64 = 0.06;
/// Even then a lead counts if it is this share of the window more than three turns, and there were a few collectives.
const PLAIN: f64 = 0.25;

/// A time that has added up at each edge between the parts, as a share of the window.
pub type Curve = [f64; PARTS + 1];

/// What a rank did.
pub struct Curves {
    pub compute: Curve,
    /// Communication with no compute beside it.
    pub waiting: Curve,
}

/// How much less a rank waits than the usual one.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub rank: usize,
    /// As a share of the window.
    pub share: f64,
    /// The edges of the shortest stretch that holds nine tenths of it.
    pub stretch: (usize, usize),
    /// Whether the rank computes for at least half of it. If not, its GPU idles.
    pub is_in_kernels: bool,
}

/// What the rule has found.
pub struct Ruling {
    /// Those of the ranks that hold the others up, the largest first.
    pub leads: Vec<Lead>,
    pub is_too_short: bool,
}

/// All stretches, the shortest first.
fn stretches() -> impl Iterator<Item = (usize, usize)> {
    (1..=PARTS).flat_map(|length| (0..=PARTS - length).map(move |from| (from, from + length)))
}

fn nth(values: &mut [f64], n: usize) -> f64 {
    *values.select_nth_unstable_by(n, f64::total_cmp).1
}

/// The most by which a curve goes one way, then back, and then that way again.
fn swing(curve: &Curve) -> f64 {
    let mut most = 0.0_f64;
    for sign in [1.0, -1.0] {
        let (mut lowest, mut highest) = ([f64::MAX; PARTS + 2], [f64::MIN; PARTS + 2]);
        for edge in 0..=PARTS {
            lowest[edge + 1] = lowest[edge].min(sign * curve[edge]);
            highest[PARTS - edge] = highest[PARTS - edge + 1].max(sign * curve[PARTS - edge]);
        }
        for (top, bottom) in stretches() {
            let (high, low) = (sign * curve[top], sign * curve[bottom]);
            most = most.max((high - lowest[top]).min(high - low).min(highest[bottom] - low));
        }
    }
    most
}

/// Judges two or more ranks, of which the usual one has made so many steps and collectives.
pub fn judge(ranks: &[Curves], steps: u64, collectives: u64) -> Ruling {
    let mut values = vec![0.0; ranks.len()];
    let mut usual_in = |(from, to): (usize, usize), curve: fn(&Curves) -> &Curve, n: usize| {
        values.iter_mut().zip(ranks).for_each(|(value, rank)| *value = curve(rank)[to] - curve(rank)[from]);
        nth(&mut values, n)
    };
    // Of two in the middle the usual rank is the one that waits more, so that half of the ranks may be slow.
    let usual: Vec<_> =
        stretches().map(|it| (it, usual_in(it, |rank| &rank.waiting, ranks.len() / 2))).collect();
    let mut usual_curve = [0.0; PARTS + 1];
    usual.iter().filter(|((from, _), _)| *from == 0).for_each(|((_, to), time)| usual_curve[*to] = *time);
    let (mut leads, mut turn, mut least_gain, mut largest_swing) = (Vec::new(), 0.0_f64, f64::MAX, 0.0_f64);
    for (rank, Curves { waiting, .. }) in ranks.iter().enumerate() {
        let all = || {
            usual.iter().map(|((from, to), usual)| ((*from, *to), usual - (waiting[*to] - waiting[*from])))
        };
        let turns = || all().take_while(|((from, to), _)| to - from <= TURN).map(|(_, lead)| lead);
        turn = turns().fold(turn, |turn, lead| turn.max(-lead));
        least_gain = least_gain.min(turns().fold(0.0, f64::max));
        let other = if ranks.len() == 2 { &ranks[1 - rank].waiting } else { &usual_curve };
        largest_swing = largest_swing.max(swing(&std::array::from_fn(|edge| other[edge] - waiting[edge])));
        let share = all().fold(0.0, |most, (_, lead)| lead.max(most));
        // A slow rank keeps its lead. One that loses it again was only early with its work.
        let is_kept = share >= WORTH_NAMING + 2.0 * all().fold(0.0, |most: f64, (_, lead)| most.max(-lead));
        if let Some((stretch, held)) = all().find(|(_, lead)| is_kept && *lead >= 0.9 * share) {
            leads.push((Lead { rank, share, stretch, is_in_kernels: false }, held));
        }
    }
    // Of two ranks neither waits longer than the usual one. They take turns if each is ahead at some time.
    let turn = if ranks.len() == 2 { least_gain } else { turn };
    let is_too_short = match (steps < FEWEST_STEPS, collectives < FEWEST_COLLECTIVES) {
        (true, true) => true,
        (true, false) => turn.max(largest_swing) >= LONGEST_TURN / 2.0,
        (false, true) => turn >= LONGEST_TURN,
        (false, false) => false,
    };
    let least =
        if is_too_short { PLAIN + 3.0 * turn } else { WORTH_NAMING + RHYTHMS * turn.min(largest_swing) };
    leads.retain(|_| !is_too_short || 2 * collectives >= FEWEST_COLLECTIVES);
    let with_cause = |(lead, held): (Lead, f64)| {
        let (compute, (from, to)) = (&ranks[lead.rank].compute, lead.stretch);
        let extra =
            compute[to] - compute[from] - usual_in(lead.stretch, |rank| &rank.compute, (ranks.len() - 1) / 2);
        Lead { is_in_kernels: extra >= held / 2.0, ..lead }
    };
    let leads = leads.into_iter().filter(|(lead, _)| lead.share >= least).map(with_cause).collect();
    Ruling { leads: culprits(leads), is_too_short }
}

/// The leads that are not merely the shadow of a larger one.
fn culprits(mut leads: Vec<Lead>) -> Vec<Lead> {
    leads.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut found: Vec<Lead> = Vec::new();
    for lead in leads {
        let (from, to) = lead.stretch;
        let is_beside = |other: &&Lead| {
            2 * to.min(other.stretch.1).saturating_sub(from.max(other.stretch.0)) >= to - from
        };
        let counts = match found.iter().find(is_beside) {
            // One that idles while another computes for longer is a victim, whose waiting has left no kernel.
            Some(other) => lead.share >= other.share / 2.0 && (lead.is_in_kernels || !other.is_in_kernels),
            None => found.first().is_none_or(|first| lead.share >= first.share / 4.0),
        };
        found.extend(counts.then_some(lead));
    }
    found
}
