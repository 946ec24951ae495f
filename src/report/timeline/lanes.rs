//! Places slices that overlap. Perfetto drops or bends a slice that starts within another and ends after it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use super::perfetto::{Begin, Trace, Track};

/// Perfetto nests slices only so deep.
const DEEPEST: usize = 100;

/// The tracks of one thread or one GPU. Slices come in the order of their starts, the longer first.
pub struct Lanes {
    parent: Track,
    name: String,
    /// A thread's own track, on which calls nest, with the ends of its open slices.
    nesting: Option<(Track, Vec<u64>)>,
    /// Tracks that hold one slice at a time.
    flat: Vec<Track>,
    /// Those that are taken, by the end of their slice, and those that are free.
    taken: BinaryHeap<Reverse<(u64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Lanes {
    /// Lanes of this name below `parent`. What nests goes to `thread`, if there is one.
    pub fn new(parent: Track, name: String, thread: Option<Track>) -> Self {
        let nesting = thread.map(|track| (track, Vec::new()));
        Self { parent, name, nesting, flat: Vec::new(), taken: BinaryHeap::new(), free: BinaryHeap::new() }
    }

    /// Writes a slice that ends at `end`, on the first lane that has room for it.
    pub fn place(&mut self, trace: &mut Trace<impl Write>, slice: &Begin<'_>, end: u64) -> io::Result<()> {
        self.close_until(trace, slice.time)?;
        if let Some((track, open)) = &mut self.nesting
            && open.len() < DEEPEST
            && open.last().is_none_or(|outer| end <= *outer)
        {
            if !slice.is_instant {
                open.push(end);
            }
            return trace.begin(*track, slice);
        }
        while let Some(&Reverse((until, lane))) = self.taken.peek()
            && until <= slice.time
        {
            self.taken.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self.free.pop().map_or(self.flat.len(), |lane| lane.0);
        if lane == self.flat.len() {
            self.flat.push(trace.track(self.parent, &self.name)?);
        }
        self.taken.push(Reverse((end, lane)));
        trace.begin(self.flat[lane], slice)?;
        if slice.is_instant { Ok(()) } else { trace.end(self.flat[lane], end) }
    }

    /// Ends the nested slices that are over at `time`.
    pub fn close_until(&mut self, trace: &mut Trace<impl Write>, time: u64) -> io::Result<()> {
        let Some((track, open)) = &mut self.nesting else { return Ok(()) };
        while let Some(end) = open.pop_if(|end| *end <= time) {
            trace.end(*track, end)?;
        }
        Ok(())
    }
}
