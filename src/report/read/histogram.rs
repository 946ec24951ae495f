//! Counts durations in buckets that are at most a 64th wide, so that a median is within 1%.

use serde::{Deserialize, Serialize};

use super::varint::{put, take};

/// The bucket of the longest duration.
const LAST: usize = bucket_of(u64::MAX);

/// Up to 127 each duration has its own bucket. Beyond that, each doubling has 64.
const fn bucket_of(duration: u64) -> usize {
    let shift = (duration | 64).ilog2() - 6;
    (shift as usize) * 64 + (duration >> shift) as usize
}

fn middle_of(bucket: usize) -> f64 {
    let shift = (bucket / 64).saturating_sub(1);
    let width = (1_u64 << shift) as f64;
    (bucket - shift * 64) as f64 * width + (width - 1.0) / 2.0
}

/// The counts of the buckets from the first to the last that is used.
#[derive(Default)]
pub struct Histogram {
    first: usize,
    counts: Vec<u64>,
}

/// A histogram in about two bytes for each bucket that is used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PackedHistogram(Box<[u8]>);

impl Histogram {
    /// Counts a duration.
    #[inline(always)]
    pub fn add(&mut self, duration: u64) {
        self.count(bucket_of(duration), 1);
    }

    #[inline(always)]
    fn count(&mut self, bucket: usize, count: u64) {
        if bucket.wrapping_sub(self.first) >= self.counts.len() {
            self.widen_to(bucket);
        }
        let total = &mut self.counts[bucket - self.first];
        *total = total.saturating_add(count);
    }

    #[cold]
    fn widen_to(&mut self, bucket: usize) {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        self.counts.splice(..0, (bucket..self.first).map(|_| 0));
        self.first = self.first.min(bucket);
        self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
    }

    /// Counts all that another has counted.
    pub fn add_all(&mut self, other: &PackedHistogram) {
        let (mut bytes, mut bucket) = (&*other.0, 0_usize);
        while let Some((step, count)) = take(&mut bytes).zip(take(&mut bytes)) {
            bucket = bucket.saturating_add(step as usize).min(LAST);
            self.count(bucket, count);
        }
    }

    /// The same in little room.
    pub fn pack(&self) -> PackedHistogram {
        let (mut bytes, mut previous) = (Vec::new(), 0);
        for (bucket, count) in (self.first..).zip(&self.counts).filter(|(_, count)| **count > 0) {
            put(&mut bytes, (bucket - previous) as u64);
            put(&mut bytes, *count);
            previous = bucket;
        }
        PackedHistogram(bytes.into())
    }

    /// The middle duration, or the mean of the two in the middle.
    pub fn median(&self) -> f64 {
        let all = self.counts.iter().copied().fold(0, u64::saturating_add);
        let nth = |n: u64| {
            let mut seen = 0_u64;
            let reaches = |count: &u64| {
                seen = seen.saturating_add(*count);
                seen > n
            };
            self.counts.iter().position(reaches).map_or(0.0, |place| middle_of(self.first + place))
        };
        (nth(all.saturating_sub(1) / 2) + nth(all / 2)) / 2.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_within_one_percent_also_of_two_histograms_together() {
        let mut random = elf_fixtures::Random::new(1);
        for _ in 0..300 {
            let (count, bits) = (1 + random.below(200), 1 + random.below(61));
            let mut durations: Vec<_> =
                (0..count).map(|_| random.below(1 << bits) >> random.below(20)).collect();
            let mut halves = [Histogram::default(), Histogram::default()];
            for duration in &durations {
                halves[random.below(2) as usize].add(*duration);
            }
            let [mut both, other] = halves;
            both.add_all(&other.pack());
            durations.sort_unstable();
            let exact = (durations[(durations.len() - 1) / 2] + durations[durations.len() / 2]) as f64 / 2.0;
            assert!((both.median() - exact).abs() <= exact / 100.0, "{} for {exact}", both.median());
        }
    }
}
