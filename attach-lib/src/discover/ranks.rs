//! A set of ranks, as in `0,4-7`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::problem::{Cause, Control, Problem, fix};

/// Ranks of a parallel job, held as ranges in ascending order that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranks(Vec<RangeInclusive<u32>>);

impl Ranks {
    fn new(mut ranges: Vec<RangeInclusive<u32>>) -> Self {
        ranges.sort_by_key(|range| *range.start());
        let mut merged: Vec<RangeInclusive<u32>> = Vec::new();
        for range in ranges {
            match merged.last_mut() {
                Some(last) if last.end().saturating_add(1) >= *range.start() => {
                    *last = *last.start()..=*last.end().max(range.end())
                }
                _ => merged.push(range),
            }
        }
        Self(merged)
    }

    /// The ranks from 0 to `last`, or none.
    pub fn up_to(last: Option<u32>) -> Self {
        Self(last.map(|last| 0..=last).into_iter().collect())
    }

    /// Whether `rank` is one of them.
    pub(crate) fn contains(&self, rank: u32) -> bool {
        self.0
            .get(self.0.partition_point(|range| *range.end() < rank))
            .is_some_and(|range| range.contains(&rank))
    }

    /// The problem of those ranks that are not among `present`, if there are any.
    pub fn missing(&self, present: impl IntoIterator<Item = u32>) -> Option<Problem> {
        let message = format!("no GPU process was found for rank {}", self.without(present)?);
        Some(Problem::new(Cause::NotFound, message).fix(fix![
            "`",
            Control::List,
            "` shows the ranks on a node."
        ]))
    }

    /// Those that are not among `present`, if there are any.
    pub fn without(&self, present: impl IntoIterator<Item = u32>) -> Option<Self> {
        let mut present: Vec<_> = present.into_iter().map(u64::from).collect();
        present.sort_unstable();
        let mut gaps = Vec::new();
        for range in &self.0 {
            let (mut next, end) = (u64::from(*range.start()), u64::from(*range.end()) + 1);
            for rank in present[present.partition_point(|rank| *rank < next)..]
                .iter()
                .copied()
                .take_while(|rank| *rank < end)
                .chain([end])
            {
                if next < rank {
                    gaps.push(next as u32..=(rank - 1) as u32);
                }
                next = rank + 1;
            }
        }
        (!gaps.is_empty()).then_some(Self(gaps))
    }
}

impl FromIterator<u32> for Ranks {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self::new(ranks.into_iter().map(|rank| rank..=rank).collect())
    }
}

impl FromStr for Ranks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text
            .trim()
            .trim_start_matches('[')
            .trim_end_matches(']')
            .split('-')
            .map(str::trim)
            .collect::<Vec<_>>()
            .join("-");
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
                (Ok(_), Ok(_)) => Err(format!("the range {part} runs backwards")),
                _ => Err(format!("'{part}' is not a rank or a range; write them as in 0,4-7")),
            }
        };
        let parts = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|part| !part.is_empty());
        let ranges = parts.map(range).collect::<Result<Vec<_>, _>>()?;
        if ranges.is_empty() {
            Err("name at least one rank, as in 0,4-7".into())
        } else {
            Ok(Self::new(ranges))
        }
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |range: &RangeInclusive<u32>| {
            if range.start() == range.end() {
                range.start().to_string()
            } else {
                format!("{}-{}", range.start(), range.end())
            }
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_read_as_people_type_them() {
        for text in ["0,4-7", " 4 - 7, 0 ,", "[0,4-7]", "0 4 5-6 6-7\r"] {
            assert_eq!(text.parse::<Ranks>().unwrap().to_string(), "0,4-7", "{text}");
        }
        for text in ["", "7-4", "-1", "a", "1-2-3", "99999999999"] {
            assert!(text.parse::<Ranks>().is_err(), "{text}");
        }
    }

    #[test]
    fn missing_ranks_are_named_without_listing_each() {
        let ranks: Ranks = "0,2-4294967295".parse().unwrap();
        assert!(ranks.missing([0, 1, 3, 3, 4]).unwrap().message.ends_with("rank 2,5-4294967295"));
        assert_eq!("1-2".parse::<Ranks>().unwrap().missing([2, 1]), None);
    }
}
