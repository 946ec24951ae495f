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

    /// Packs what was added last. [`union`] sees only what is packed.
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

/// The length of the union of these sets. `visit` gets its pieces in order, each without what came before it.
pub fn union<'a>(sets: impl IntoIterator<Item = &'a Intervals>, mut visit: impl FnMut(Interval)) -> u64 {
    let mut runs: Vec<&[u8]> = sets.into_iter().flat_map(|set| &set.runs).map(|run| &**run).collect();
    let mut heads = BinaryHeap::new();
    for (index, run) in runs.iter().enumerate() {
        heads.extend(next(&mut &**run, 0).map(|first| Reverse((first.start, 0, index))));
    }
    let (mut reached, mut covered) = (0, 0);
    while let Some(Reverse((_, mut previous, index))) = heads.pop() {
        // Runs barely overlap, so one is followed for as long as it leads.
        let rival = heads.peek().map_or(u64::MAX, |head| head.0.0);
        let mut rest = runs[index];
        while let Some(interval) = next(&mut rest, previous) {
            if interval.start > rival {
                heads.push(Reverse((interval.start, previous, index)));
                break;
            }
            if interval.end >= reached {
                let start = interval.start.max(reached);
                visit(Interval { start, ..interval });
                covered += interval.end - start;
                reached = interval.end;
            }
            (runs[index], previous) = (rest, interval.end);
        }
    }
    covered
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
            let covered = union(&sets, |piece| visited.extend(piece.start - base..piece.end - base));
            assert_eq!(visited, Vec::from_iter((0..2400).filter(|point| points[*point as usize])));
            assert_eq!(covered, visited.len() as u64);
        }
    }
}
