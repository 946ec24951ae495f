//! Splits counters into few groups, each of which fits one pass.
//!
//! This is bin packing in which items may share what they need. First fit gives an answer, and a search
//! of bounded length tries to do with fewer groups. Nothing depends on time or chance.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// How many times the search may try a counter in a group.
const MOST_TRIES: usize = 20_000;

/// A register: its block's index among the limits, and its own number.
pub type Need = (usize, usize);

/// What one group holds.
#[derive(Clone)]
struct Group {
    /// How many of its counters need each register.
    users: BTreeMap<Need, usize>,
    /// How many registers of each block are taken.
    taken: Vec<usize>,
}

impl Group {
    fn new(blocks: usize) -> Self {
        Self { users: BTreeMap::new(), taken: vec![0; blocks] }
    }

    /// Adds a counter if it fits, and says whether it did.
    fn try_add(&mut self, needs: &[Need], limits: &[usize]) -> bool {
        for block in needs.chunk_by(|a, b| a.0 == b.0) {
            let new = block.iter().filter(|need| !self.users.contains_key(need)).count();
            if self.taken[block[0].0] + new > limits[block[0].0] {
                return false;
            }
        }
        for need in needs {
            let users = self.users.entry(*need).or_default();
            self.taken[need.0] += usize::from(*users == 0);
            *users += 1;
        }
        true
    }

    fn remove(&mut self, needs: &[Need]) {
        for need in needs {
            match self.users.get_mut(need) {
                Some(users @ 2..) => *users -= 1,
                _ => {
                    self.users.remove(need);
                    self.taken[need.0] -= 1;
                }
            }
        }
    }
}

/// The group of each counter, numbered from 0. Each counter's needs are sorted, and fit a pass alone.
pub fn pack(counters: &[Vec<Need>], limits: &[usize]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..counters.len()).collect();
    let share = |needs: &[Need]| needs.iter().map(|(block, _)| 1024 / limits[*block]).sum::<usize>();
    order.sort_by_key(|index| Reverse(share(&counters[*index])));

    let (mut best, mut groups) = (vec![0; counters.len()], Vec::<Group>::new());
    for &index in &order {
        let fitting = groups.iter_mut().position(|group| group.try_add(&counters[index], limits));
        best[index] = fitting.unwrap_or(groups.len());
        if fitting.is_none() {
            groups.push(Group::new(limits.len()));
            groups[best[index]].try_add(&counters[index], limits);
        }
    }

    let mut tries = MOST_TRIES;
    for count in (fewest_possible(counters, limits)..groups.len()).rev() {
        let Some(better) = search(counters, &order, limits, count, &mut tries) else { break };
        best = better;
    }
    best
}

/// No split has fewer groups than its fullest block asks for.
fn fewest_possible(counters: &[Vec<Need>], limits: &[usize]) -> usize {
    let distinct: Vec<&Need> = counters.iter().flatten().collect::<BTreeSet<_>>().into_iter().collect();
    let blocks = distinct.chunk_by(|a, b| a.0 == b.0);
    blocks.map(|block| block.len().div_ceil(limits[block[0].0])).max().unwrap_or(1)
}

/// Looks for a split into `count` groups, by backtracking.
fn search(
    counters: &[Vec<Need>],
    order: &[usize],
    limits: &[usize],
    count: usize,
    tries: &mut usize,
) -> Option<Vec<usize>> {
    let (mut groups, mut chosen) = (vec![Group::new(limits.len()); count], vec![0; counters.len()]);
    let (mut placed, mut next) = (0, 0);
    while let Some(&index) = order.get(placed) {
        *tries = tries.checked_sub(1)?;
        // Empty groups are all alike, so only the first of them is tried.
        if next == count || (next > 0 && groups[next - 1].users.is_empty()) {
            placed = placed.checked_sub(1)?;
            let last = order[placed];
            groups[chosen[last]].remove(&counters[last]);
            next = chosen[last] + 1;
        } else if groups[next].try_add(&counters[index], limits) {
            chosen[index] = next;
            (placed, next) = (placed + 1, 0);
        } else {
            next += 1;
        }
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const LIMITS: [usize; 2] = [4, 3];

    fn fits(counters: &[Vec<Need>], groups: &[usize]) -> bool {
        let taken: BTreeSet<_> = counters
            .iter()
            .zip(groups)
            .flat_map(|(needs, group)| needs.iter().map(move |need| (*group, *need)))
            .collect();
        taken.iter().all(|(group, (block, _))| {
            taken.iter().filter(|(other, need)| other == group && need.0 == *block).count() <= LIMITS[*block]
        })
    }

    proptest! {
        #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_small_set_gets_the_fewest_groups_there_can_be(sets in vec(btree_set((0..2_usize, 0..7_usize), 0..4), 1..8)) {
            let counters: Vec<Vec<Need>> = sets.into_iter().map(Vec::from_iter).collect();
            let groups = pack(&counters, &LIMITS);
            prop_assert!(fits(&counters, &groups));
            let (fewer, length) = (*groups.iter().max().unwrap(), counters.len() as u32);
            for code in 0..fewer.pow(length) {
                let other: Vec<_> = (0..length).map(|place| code / fewer.pow(place) % fewer).collect();
                prop_assert!(!fits(&counters, &other), "{other:?} beats {groups:?}");
            }
        }
    }
}
