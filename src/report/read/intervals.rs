//! The union of named intervals that arrive in any order, in a few bytes for each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::varint::{put, take};

/// How many intervals are sorted at a time.
const BATCH: usize = if cfg!(test) { 16 } else { 1 << 14 };

/// A time in which the kernel with this number ran.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub start: u64,
    pub end: u64,
    pub name: u32,
}

/// A set of intervals.
#[derive(Default)]
pub struct Intervals {
    batch: Vec<Interval>,
    /// Sorted runs, in which each interval is its gap, its length and its name.
    runs: Vec<Box<[u8]>>,
}

impl Intervals {
    /// Adds an interval, whose end is not before its start.
    #[inline(always)]
    pub fn add(&mut self, interval: Interval) {
        self.batch.push(interval);
        if self.batch.len() == BATCH {
            self.pack();
        }
    }

    /// Packs what was added last. [`merge`] sees only what is packed.
    pub fn pack(&mut self) {
        // The stable sort is the faster one on records that are nearly in order.
        self.batch.sort_by_key(|interval| interval.start);
        let mut run = Vec::with_capacity(6 * self.batch.len());
        let mut reached = 0;
        for Interval { start, end, name } in self.batch.drain(..) {
            let start = start.max(reached);
            if end >= start {
                put(&mut run, start - reached);
                put(&mut run, end - start);
                put(&mut run, name.into());
                reached = end;
            }
        }
        self.runs.push(run.into());
    }
}

/// The interval of `run` that follows the one that ended at `reached`.
#[inline(always)]
fn next(run: &mut &[u8], reached: u64) -> Option<Interval> {
    let start = reached + take(run)?;
    Some(Interval { start, end: start + take(run)?, name: take(run)? as u32 })
}

/// The union of intervals that come in the order of their starts.
#[derive(Default)]
pub struct Union {
    reached: u64,
    pub length: u64,
}

impl Union {
    /// Adds an interval, and gives the piece of it that is new.
    #[inline(always)]
    pub fn add(&mut self, interval: Interval) -> Option<Interval> {
        let start = interval.start.max(self.reached);
        self.length += interval.end.checked_sub(start)?;
        self.reached = interval.end;
        Some(Interval { start, ..interval })
    }
}

/// Visits the intervals of these sets in the order of their starts, each with its set's tag.
pub fn merge<'a, T: Copy>(
    sets: impl IntoIterator<Item = (&'a Intervals, T)>,
    mut visit: impl FnMut(Interval, T),
) {
    let mut runs: Vec<(&[u8], T)> =
        sets.into_iter().flat_map(|(set, tag)| set.runs.iter().map(move |run| (&**run, tag))).collect();
    let mut heads = BinaryHeap::new();
    for (index, (run, _)) in runs.iter().enumerate() {
        heads.extend(next(&mut &**run, 0).map(|first| Reverse((first.start, 0, index))));
    }
    while let Some(Reverse((_, mut previous, index))) = heads.pop() {
        // Runs barely overlap, so one is followed for as long as it leads.
        let rival = heads.peek().map_or(u64::MAX, |head| head.0.0);
        let (mut rest, tag) = runs[index];
        while let Some(interval) = next(&mut rest, previous) {
            if interval.start > rival {
                heads.push(Reverse((interval.start, previous, index)));
                break;
            }
            visit(interval, tag);
            (runs[index].0, previous) = (rest, interval.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_visits_each_covered_point_once() {
        let mut random = elf_fixtures::Random::new(1);
        for round in 0..300 {
            let base = [0, 1 << 61][round % 2];
            let mut sets = [Intervals::default(), Intervals::default()];
            let (mut points, mut visited) = (vec![false; 2400], Vec::new());
            let longest = 1 + random.below(300);
            for name in 0..random.below(100) as u32 {
                let start = random.below(2000);
                let end = start + random.below(longest);
                sets[random.below(2) as usize].add(Interval { start: base + start, end: base + end, name });
                points[start as usize..end as usize].fill(true);
            }
            sets.iter_mut().for_each(Intervals::pack);
            let mut union = Union::default();
            merge(sets.iter().map(|set| (set, ())), |interval, ()| {
                visited.extend(
                    union.add(interval).into_iter().flat_map(|piece| piece.start - base..piece.end - base),
                );
            });
            assert_eq!(visited, Vec::from_iter((0..2400).filter(|point| points[*point as usize])));
            assert_eq!(union.length, visited.len() as u64);
        }
    }
}
