//! The search for an object's load bias: a pure function of its segments and its file's mappings.

use std::collections::BTreeSet;
use std::fmt;

use crate::elf::{Headers, Segment};
use crate::process::Mapping;

/// Why a bias cannot be the one. Segments are numbered as in [`Headers::segments`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The segment would land, at least in part, where the file is not mapped.
    Unmapped(usize),
    /// The segment would land on other bytes of the file.
    WrongOffset(usize),
    /// The segment holds code and would land where nothing can run.
    NotExecutable(usize),
    /// The segment holds data and would land where nothing can be written.
    NotWritable(usize),
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmapped(n) => write!(f, "segment {n} would not be mapped"),
            Self::WrongOffset(n) => write!(f, "segment {n} would be at the wrong file offset"),
            Self::NotExecutable(n) => write!(f, "segment {n} would not be executable"),
            Self::NotWritable(n) => write!(f, "segment {n} would not be writable"),
        }
    }
}

/// A bias that some pair of a mapping and a segment proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// What is added to the file's addresses. It is negative for an object linked above its place.
    pub bias: i64,
    /// Why it cannot be the bias, unless it can.
    pub mismatch: Option<Mismatch>,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bias {}{:#x}: ", if self.bias < 0 { "-" } else { "" }, self.bias.unsigned_abs())?;
        match self.mismatch {
            Some(mismatch) => mismatch.fmt(f),
            None => f.write_str("fits"),
        }
    }
}

/// Adjacent mappings that continue one another in the file, so that splits do not matter.
struct Run {
    start: i128,
    end: i128,
    /// An address in the run, less its file offset.
    shift: i128,
}

/// Every bias that a (mapping, segment) pair proposes, in ascending order, each with its verdict.
///
/// `mappings` are those of the object's file, in any order. The cost is near linear in their number.
pub fn candidates(headers: &Headers, mappings: &[Mapping]) -> Vec<Candidate> {
    let mut sorted: Vec<_> = mappings.iter().collect();
    sorted.sort_by_key(|mapping| mapping.start);
    let runs_where =
        |keep: fn(&Mapping) -> bool| runs(sorted.iter().copied().filter(|mapping| keep(mapping)));
    let (mapped, executable, writable) =
        (runs_where(|_| true), runs_where(|m| m.executable), runs_where(|m| m.writable));

    let gaps: BTreeSet<_> = headers
        .segments
        .iter()
        .map(|segment| i128::from(segment.offset) - i128::from(segment.address))
        .collect();
    let proposed: BTreeSet<i64> =
        mapped.iter().flat_map(|run| gaps.iter().flat_map(|gap| i64::try_from(run.shift + gap))).collect();
    let numbered = || headers.segments.iter().enumerate();
    let misplaced = |bias| {
        numbered().find_map(|(n, segment)| match lands(&mapped, segment, bias) {
            None => Some(Mismatch::Unmapped(n)),
            Some(false) => Some(Mismatch::WrongOffset(n)),
            Some(true) => (segment.executable && lands(&executable, segment, bias) != Some(true))
                .then_some(Mismatch::NotExecutable(n)),
        })
    };
    // A plain executable mapping of the whole file has every segment in place too, when the file's
    // layout is its layout in memory. Only a real load has writable data.
    let read_only_data = |bias| {
        let mut data = numbered()
            .map(|(n, segment)| (n, last_byte(segment)))
            .filter(|(_, end)| end.writable && !headers.relro.contains(&end.address));
        data.find(|(_, end)| lands(&writable, end, bias) != Some(true)).map(|(n, _)| Mismatch::NotWritable(n))
    };
    let candidate = |bias| Candidate { bias, mismatch: misplaced(bias).or_else(|| read_only_data(bias)) };
    proposed.into_iter().map(candidate).collect()
}

fn last_byte(segment: &Segment) -> Segment {
    let last = segment.size.saturating_sub(1);
    Segment {
        offset: segment.offset.saturating_add(last),
        address: segment.address.saturating_add(last),
        size: 1,
        ..*segment
    }
}

/// The bias, if exactly one candidate survives.
pub fn unique(candidates: &[Candidate]) -> Option<i64> {
    let mut survivors = candidates.iter().filter(|candidate| candidate.mismatch.is_none());
    let first = survivors.next()?;
    survivors.next().is_none().then_some(first.bias)
}

fn runs<'a>(mappings: impl Iterator<Item = &'a Mapping>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for mapping in mappings {
        let (start, end) = (i128::from(mapping.start), i128::from(mapping.end));
        let shift = start - i128::from(mapping.offset);
        match runs.last_mut() {
            Some(run) if run.end == start && run.shift == shift => run.end = end,
            _ => runs.push(Run { start, end, shift }),
        }
    }
    runs
}

/// Whether the segment lands on its own bytes of the file, or nothing if part of it lands on none.
///
/// Where two segments share a page, the loader maps the later over the end of the earlier with the
/// same bytes, so that they form one run.
fn lands(runs: &[Run], segment: &Segment, bias: i64) -> Option<bool> {
    let start = i128::from(segment.address) + i128::from(bias);
    let run = runs.get(runs.partition_point(|run| run.end <= start)).filter(|run| run.start <= start)?;
    let right = run.shift == start - i128::from(segment.offset);
    (!right || start + i128::from(segment.size) <= run.end).then_some(right)
}
