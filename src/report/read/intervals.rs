//! The length of a union of intervals that arrive in any order, in a few bytes for each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many intervals are sorted at a time.
const BATCH: usize = if cfg!(test) { 16 } else { 1 << 15 };

/// A set of intervals.
#[derive(Default)]
pub struct Intervals {
    batch: Vec<(u64, u64)>,
    /// Sorted runs, in which each interval is its gap and its length, seven bits a byte.
    runs: Vec<Box<[u8]>>,
}

impl Intervals {
    /// Adds an interval, whose end is not before its start.
    #[inline]
    pub fn add(&mut self, start: u64, end: u64) {
        self.batch.push((start, end));
        if self.batch.len() == BATCH {
            self.pack();
        }
    }

    /// Packs what was added last. [`union`] sees only what is packed.
    pub fn pack(&mut self) {
        // The stable sort is the faster one on records that are nearly in order.
        self.batch.sort_by_key(|interval| interval.0);
        let mut run = Vec::with_capacity(5 * self.batch.len());
        let mut reached = 0;
        for (start, end) in self.batch.drain(..) {
            let start = start.max(reached);
            if end >= start {
                put(&mut run, start - reached);
                put(&mut run, end - start);
                reached = end;
            }
        }
        self.runs.push(run.into());
    }
}

fn put(run: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        run.push(number as u8 | 0x80);
        number >>= 7;
    }
    run.push(number as u8);
}

fn take(run: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let (byte, rest) = run.split_first()?;
        *run = rest;
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}

/// The interval of `run` that follows the one that ended at `reached`.
fn next(run: &mut &[u8], reached: u64) -> Option<(u64, u64)> {
    let start = reached + take(run)?;
    Some((start, start + take(run)?))
}

/// The size of a union.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Union {
    /// From its first start to its last end.
    pub span: u64,
    /// How much of that it covers.
    pub covered: u64,
}

/// The union of all these sets.
pub fn union<'a>(sets: impl IntoIterator<Item = &'a Intervals>) -> Union {
    let mut runs: Vec<&[u8]> = sets.into_iter().flat_map(|set| &set.runs).map(|run| &**run).collect();
    let mut heads = BinaryHeap::new();
    for (index, run) in runs.iter().enumerate() {
        if let Some((start, _)) = next(&mut &**run, 0) {
            heads.push(Reverse((start, 0, index)));
        }
    }
    let Some(&Reverse((first, ..))) = heads.peek() else { return Union::default() };
    let (mut reached, mut covered) = (first, 0);
    while let Some(Reverse((_, mut previous, index))) = heads.pop() {
        // Runs barely overlap, so one is followed for as long as it leads.
        let rival = heads.peek().map_or(u64::MAX, |head| head.0.0);
        let mut rest = runs[index];
        while let Some((start, end)) = next(&mut rest, previous) {
            if start > rival {
                heads.push(Reverse((start, previous, index)));
                break;
            }
            covered += end.saturating_sub(start.max(reached));
            reached = reached.max(end);
            (runs[index], previous) = (rest, end);
        }
    }
    Union { span: reached - first, covered }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_equals_a_count_of_the_covered_points() {
        let mut seed = 1_u64;
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) % limit
        };
        for round in 0..300 {
            let base = [0, 1 << 61][round % 2];
            let mut sets = [Intervals::default(), Intervals::default()];
            let mut points = [false; 2400];
            let (mut first, mut last) = (u64::MAX, 0);
            let longest = 1 + below(300);
            for _ in 0..below(100) {
                let start = below(2000);
                let end = start + below(longest);
                sets[below(2) as usize].add(base + start, base + end);
                points[start as usize..end as usize].fill(true);
                (first, last) = (first.min(start), last.max(end));
            }
            for set in &mut sets {
                set.pack();
            }
            let covered = points.iter().filter(|point| **point).count() as u64;
            assert_eq!(union(&sets), Union { span: last.saturating_sub(first), covered });
        }
    }
}
