//! Adds up the records of one process as they are read.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use attach_lib::internal::text::for_json;

use super::communication::is_communication;
use super::gpu::{Gpu, walk};
use super::histogram::Histogram;
use super::model::{Ask, Counter, Fault, Kind, MOST_SLICES, ProcessTrace, SAMPLE, Slice, Task, Timing};

const MOST_NAMES: usize = 1_000_000;
const MOST_NAME_BYTES: usize = 128 << 20;
const MOST_GPUS: usize = 256;
/// No clock gets this far, and two such times add up without overflow.
const END_OF_TIME: u64 = 1 << 62;

/// The tool records from a little before the attach returns, so a kernel that began no earlier than this is whole.
const ATTACH_NS: u64 = 10_000_000;
/// What ended this long before the attach returned was open at an earlier detach,
const EARLIER_NS: u64 = 200_000_000;
/// unless there is this much of it, or nothing else. The trace then has another clock than its record.
const MOST_EARLIER: usize = 1024;

/// Text from a file.
pub fn text(bytes: &[u8]) -> String {
    for_json(OsStr::from_bytes(bytes))
}

/// The running figures of one name.
#[derive(Default)]
struct Sums {
    timing: Timing,
    histogram: Histogram,
    /// Whether it is a call that launches kernels.
    launches: bool,
    /// Deviations are summed from the first duration, which keeps their squares small.
    origin: f64,
    deviations: f64,
    squares: f64,
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, duration: u64) {
        let timing = &mut self.timing;
        if timing.calls == 0 {
            (timing.min_ns, self.origin) = (duration, duration as f64);
        }
        timing.calls += 1;
        timing.total_ns = timing.total_ns.saturating_add(duration);
        timing.min_ns = timing.min_ns.min(duration);
        timing.max_ns = timing.max_ns.max(duration);
        self.histogram.add(duration);
        let deviation = duration as f64 - self.origin;
        self.deviations += deviation;
        self.squares += deviation * deviation;
    }

    fn finish(self) -> Timing {
        let calls = (self.timing.calls as f64).max(1.0);
        let variance = (self.squares - self.deviations * self.deviations / calls) / (calls - 1.0).max(1.0);
        Timing {
            mean_ns: self.timing.total_ns as f64 / calls,
            median_ns: self.histogram.median().clamp(self.timing.min_ns as f64, self.timing.max_ns as f64),
            stddev_ns: variance.max(0.0).sqrt(),
            ..self.timing
        }
    }
}

/// A [`ProcessTrace`] in the making.
#[derive(Default)]
pub struct Collector {
    /// What the parser knows of the process besides its records.
    pub part: ProcessTrace,
    task: Task,
    began: u64,
    earlier: Vec<(Kind, Slice)>,
    only: Option<Range<u64>>,
    collectives: Vec<Arc<str>>,
    names: [HashMap<Box<[u8]>, u32>; 4],
    name_bytes: usize,
    sums: [Vec<Sums>; 4],
    gpus: Vec<Gpu>,
    counter_names: HashMap<Box<[u8]>, u32>,
    /// By kernel and counter.
    counters: BTreeMap<(u32, u32), Counter>,
    impossible: u64,
}

impl Collector {
    /// A collector with no records yet, for the process with this [`ProcessTrace::key`].
    pub fn new(ask: &Ask, key: String) -> Self {
        let focus = ask.processes.get(&key).cloned().unwrap_or_default();
        Self {
            part: ProcessTrace { key, gaps: focus.gaps, ..ProcessTrace::default() },
            task: ask.task,
            began: ask.began,
            only: focus.part,
            collectives: ask.collectives.clone(),
            ..Self::default()
        }
    }

    /// Whether some of a record lies in the time that is asked for.
    #[inline(always)]
    pub fn wants(&self, slice: &Slice) -> bool {
        self.only.as_ref().is_none_or(|only| {
            slice.start < only.end && (slice.end > only.start || slice.start >= only.start)
        })
    }

    /// The first moment that is asked for.
    pub fn earliest(&self) -> u64 {
        self.only.as_ref().map_or(0, |only| only.start.min(END_OF_TIME))
    }

    /// Whether it has all that is asked for, so that the rest of the file need not be read.
    pub fn is_full(&self) -> bool {
        self.task == Task::Sample && self.part.table(Kind::Kernel).count >= SAMPLE
    }

    fn make_room(&mut self, names: usize, bytes: usize) -> Result<(), Fault> {
        self.name_bytes += bytes;
        if names >= MOST_NAMES || self.name_bytes > MOST_NAME_BYTES {
            return Err(Fault::unreadable("it has more than a million different names, or 128 MB of them"));
        }
        Ok(())
    }

    /// The number that stands for `name` in a [`Slice`] of this kind.
    pub fn name(&mut self, kind: Kind, name: &[u8]) -> Result<u32, Fault> {
        if let Some(index) = self.names[kind as usize].get(name) {
            return Ok(*index);
        }
        let index = self.sums[kind as usize].len();
        self.make_room(index, name.len())?;
        self.names[kind as usize].insert(name.into(), index as u32);
        let name: Arc<str> = text(name).into();
        let is_communication =
            kind == Kind::Kernel && (is_communication(&name) || self.collectives.contains(&name));
        let launches = kind == Kind::Call && name.contains("Launch");
        let timing = Timing { name, is_communication, ..Timing::default() };
        self.sums[kind as usize].push(Sums { timing, launches, ..Sums::default() });
        Ok(index as u32)
    }

    /// Adds a record, or that part of it which is asked for.
    #[inline(always)]
    pub fn add(&mut self, kind: Kind, mut slice: Slice) -> Result<(), Fault> {
        if slice.end < slice.start || slice.end >= END_OF_TIME {
            self.impossible += 1;
            return Ok(());
        }
        if !self.wants(&slice) || (self.task == Task::Sample && (kind != Kind::Kernel || self.is_full())) {
            return Ok(());
        }
        if slice.end + EARLIER_NS < self.began {
            self.earlier.push((kind, slice));
            return if self.earlier.len() < MOST_EARLIER { Ok(()) } else { self.take_earlier() };
        }
        let leeway = if kind >= Kind::Kernel { ATTACH_NS } else { 0 };
        if slice.start + leeway < self.began && self.began < slice.end {
            slice.start = self.began;
        }
        if let Some(only) = &self.only {
            slice.end = slice.end.min(only.end);
            slice.start = slice.start.max(only.start).min(slice.end);
        }
        let Slice { start, end, .. } = slice;
        let (first, last) = self.part.extent.unwrap_or((start, end));
        self.part.extent = Some((first.min(start), last.max(end)));
        let sums = &mut self.sums[kind as usize][slice.name as usize];
        sums.add(end - start);
        if kind == Kind::Kernel {
            let is_communication = sums.timing.is_communication;
            self.gpu(slice.place)?.add(slice, is_communication);
        } else {
            self.cover_gaps(kind, slice);
        }
        self.part.tables[kind as usize].count += 1;
        if self.task >= Task::Sample {
            if self.part.tables.iter().map(|table| table.count).sum::<u64>() > MOST_SLICES {
                return Err(Fault::unreadable(format!("it has more than {MOST_SLICES} records")));
            }
            self.part.tables[kind as usize].slices.push(slice);
        }
        Ok(())
    }

    #[cold]
    fn take_earlier(&mut self) -> Result<(), Fault> {
        self.began = 0;
        std::mem::take(&mut self.earlier).into_iter().try_for_each(|(kind, slice)| self.add(kind, slice))
    }

    /// Notes a call, a marker or a copy in the gaps that it overlaps.
    fn cover_gaps(&mut self, kind: Kind, Slice { start, end, name, place, .. }: Slice) {
        let sums = &self.sums[kind as usize][name as usize];
        // The shortest says most, but HSA's calls are only the inside of HIP's.
        let misfit = end - start + END_OF_TIME * u64::from(sums.timing.name.starts_with("hsa_"));
        for (_, gaps) in self.part.gaps.iter_mut().filter(|(agent, _)| kind != Kind::Copy || *agent == place)
        {
            let first = gaps.partition_point(|gap| gap.end <= start);
            for gap in gaps[first..].iter_mut().take_while(|gap| gap.start < end) {
                let overlap = end.min(gap.end) - start.max(gap.start);
                gap.has_launch |= sums.launches;
                let best = if kind == Kind::Marker { &mut gap.marker } else { &mut gap.call };
                if kind == Kind::Copy {
                    gap.copy_ns = gap.copy_ns.saturating_add(overlap);
                } else if 2 * overlap >= gap.end - gap.start
                    && best.as_ref().is_none_or(|best| misfit < best.0)
                {
                    *best = Some((misfit, sums.timing.name.clone()));
                }
            }
        }
    }

    #[inline(always)]
    fn gpu(&mut self, agent: u32) -> Result<&mut Gpu, Fault> {
        let index = self.gpus.iter().position(|gpu| gpu.agent == agent).unwrap_or(self.gpus.len());
        if index == MOST_GPUS {
            return Err(Fault::unreadable(format!("it has kernels on more than {MOST_GPUS} GPUs")));
        }
        if index == self.gpus.len() {
            self.gpus.push(Gpu::new(agent));
        }
        Ok(&mut self.gpus[index])
    }

    /// The figures of a counter for the kernel that [`Self::name`] gave this number, and the counter's number.
    pub fn counter(&mut self, kernel: u32, name: &[u8]) -> Result<(&mut Counter, u32), Fault> {
        let index = match self.counter_names.get(name) {
            Some(index) => *index,
            None => {
                let index = self.counter_names.len() as u32;
                self.counter_names.insert(name.into(), index);
                index
            }
        };
        let kernels = Kind::Kernel as usize;
        if !self.counters.contains_key(&(kernel, index)) {
            let bytes = name.len() + self.sums[kernels][kernel as usize].timing.name.len();
            self.make_room(self.counters.len(), bytes)?;
        }
        let counter = self.counters.entry((kernel, index)).or_insert_with(|| Counter {
            name: text(name),
            kernel: self.sums[kernels][kernel as usize].timing.name.clone(),
            dispatches: 0,
            total: 0.0,
        });
        Ok((counter, index))
    }

    /// Works out the GPUs' figures once all kernels are there, so that later records can be placed in their gaps.
    pub fn close_kernels(&mut self) {
        if self.part.extent.is_none() && !self.earlier.is_empty() && self.take_earlier().is_err() {
            self.part.errors.push("it has kernels on too many GPUs".into());
        }
        let (mut gpus, part) = (std::mem::take(&mut self.gpus), &mut self.part);
        let has_several = gpus.len() > 1;
        gpus.sort_by_key(|gpu| gpu.agent);
        for gpu in &mut gpus {
            let (mut trace, gaps) =
                gpu.finish(|name| self.sums[Kind::Kernel as usize][name as usize].timing.name.clone());
            if !has_several {
                (part.time, trace.loads) = (trace.time, Vec::new());
            }
            part.gaps.push((gpu.agent, gaps));
            part.gpus.push(trace);
        }
        if has_several {
            part.time = walk(&gpus, drop, drop);
        }
    }

    /// The figures of all that was added.
    pub fn finish(mut self) -> ProcessTrace {
        self.close_kernels();
        let mut part = self.part;
        for (table, sums) in part.tables.iter_mut().zip(self.sums) {
            table.histograms = sums.iter().map(|sums| sums.histogram.pack()).collect();
            table.rows = sums.into_iter().map(Sums::finish).collect();
        }
        for counter in self.counters.into_values() {
            if counter.total.is_finite() {
                part.counters.push(counter);
            } else if part.warnings.is_empty() {
                part.warnings
                    .push(format!("values of {} are not finite; such counters are left out", counter.name));
            }
        }
        if self.impossible > 0 {
            part.errors.push(format!(
                "records that end before they start, or at no possible time, are left out: {} of them",
                self.impossible
            ));
        }
        part
    }
}
