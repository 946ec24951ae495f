//! Adds up the records of one process as they are read.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use attach_lib::internal::text::for_json;

use super::intervals::{Intervals, union};
use super::model::{Counter, Fault, GpuTime, Kind, MOST_SLICES, ProcessTrace, Slice, Task, Timing};

const MOST_NAMES: usize = 1_000_000;
const MOST_NAME_BYTES: usize = 128 << 20;
const MOST_GPUS: usize = 256;
/// No clock gets this far, and two such times add up without overflow.
const END_OF_TIME: u64 = 1 << 62;

/// Whether a kernel moves data between ranks: RCCL's, and those that inference servers bring.
pub fn is_communication(kernel: &str) -> bool {
    const SIGNS: [&str; 8] = [
        "nccl",
        "rccl",
        "msccl",
        "cross_device_reduce",
        "allgather_vec",
        "quickreduce",
        "quick_reduce",
        "deep_ep",
    ];
    // A parameter's type says nothing of what the kernel does.
    let name = kernel.replace("(anonymous namespace)", "");
    let name = name.split('(').next().unwrap_or_default();
    let (bytes, lower) = (name.as_bytes(), name.to_ascii_lowercase());
    // `FuncClamp` holds "nccl".
    let starts_a_word = |at: usize| {
        at == 0
            || !bytes[at - 1].is_ascii_alphabetic()
            || (bytes[at - 1].is_ascii_lowercase() && bytes[at].is_ascii_uppercase())
    };
    SIGNS.iter().any(|sign| lower.match_indices(sign).any(|(at, _)| starts_a_word(at)))
        || lower.split([' ', ':']).any(|word| word.starts_with("ar_ll"))
}

/// Text from a file.
pub fn text(bytes: &[u8]) -> String {
    for_json(OsStr::from_bytes(bytes))
}

/// The running figures of one name.
#[derive(Default)]
struct Sums {
    timing: Timing,
    is_communication: bool,
    /// Deviations are summed from the first duration, which keeps their squares small.
    origin: f64,
    deviations: f64,
    squares: f64,
}

impl Sums {
    #[inline]
    fn add(&mut self, duration: u64) {
        let timing = &mut self.timing;
        if timing.calls == 0 {
            (timing.min_ns, self.origin) = (duration, duration as f64);
        }
        timing.calls += 1;
        timing.total_ns = timing.total_ns.saturating_add(duration);
        timing.min_ns = timing.min_ns.min(duration);
        timing.max_ns = timing.max_ns.max(duration);
        let deviation = duration as f64 - self.origin;
        self.deviations += deviation;
        self.squares += deviation * deviation;
    }

    fn finish(self) -> Timing {
        let calls = (self.timing.calls as f64).max(1.0);
        let variance = (self.squares - self.deviations * self.deviations / calls) / (calls - 1.0).max(1.0);
        Timing {
            mean_ns: self.timing.total_ns as f64 / calls,
            stddev_ns: variance.max(0.0).sqrt(),
            ..self.timing
        }
    }
}

#[derive(Default)]
struct Gpu {
    agent: u32,
    compute: Intervals,
    communication: Intervals,
}

fn time_of(gpus: &[Gpu]) -> GpuTime {
    let all = union(gpus.iter().flat_map(|gpu| [&gpu.compute, &gpu.communication]));
    let communication_ns = union(gpus.iter().map(|gpu| &gpu.communication)).covered;
    let compute_ns = match communication_ns {
        0 => all.covered,
        _ => union(gpus.iter().map(|gpu| &gpu.compute)).covered,
    };
    GpuTime {
        span_ns: all.span,
        busy_ns: all.covered,
        idle_ns: all.span - all.covered,
        compute_ns,
        communication_ns,
        exposed_communication_ns: all.covered - compute_ns,
    }
}

/// A [`ProcessTrace`] in the making.
#[derive(Default)]
pub struct Collector {
    /// What the parser knows of the process besides its records.
    pub part: ProcessTrace,
    keeps_slices: bool,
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
    /// A collector with no records yet.
    pub fn new(task: Task) -> Self {
        Self { keeps_slices: task == Task::Slices, ..Self::default() }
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
        let timing = Timing { name: text(name), ..Timing::default() };
        let is_communication = kind == Kind::Kernel && is_communication(&timing.name);
        self.sums[kind as usize].push(Sums { timing, is_communication, ..Sums::default() });
        Ok(index as u32)
    }

    /// Adds a record.
    #[inline]
    pub fn add(&mut self, kind: Kind, slice: Slice) -> Result<(), Fault> {
        let Slice { start, end, .. } = slice;
        if end < start || end >= END_OF_TIME {
            self.impossible += 1;
            return Ok(());
        }
        let (first, last) = self.part.extent.unwrap_or((start, end));
        self.part.extent = Some((first.min(start), last.max(end)));
        let sums = &mut self.sums[kind as usize][slice.name as usize];
        sums.add(end - start);
        if kind == Kind::Kernel {
            let is_communication = sums.is_communication;
            let gpu = self.gpu(slice.place)?;
            if is_communication { &mut gpu.communication } else { &mut gpu.compute }.add(start, end);
        }
        self.part.tables[kind as usize].count += 1;
        if self.keeps_slices {
            if self.part.tables.iter().map(|table| table.count).sum::<u64>() > MOST_SLICES {
                return Err(Fault::unreadable(format!("it has more than {MOST_SLICES} records")));
            }
            self.part.tables[kind as usize].slices.push(slice);
        }
        Ok(())
    }

    #[inline]
    fn gpu(&mut self, agent: u32) -> Result<&mut Gpu, Fault> {
        let index = self.gpus.iter().position(|gpu| gpu.agent == agent).unwrap_or(self.gpus.len());
        if index == MOST_GPUS {
            return Err(Fault::unreadable(format!("it has kernels on more than {MOST_GPUS} GPUs")));
        }
        if index == self.gpus.len() {
            self.gpus.push(Gpu { agent, ..Gpu::default() });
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

    /// The figures of all that was added.
    pub fn finish(mut self) -> ProcessTrace {
        let mut part = self.part;
        for (table, sums) in part.tables.iter_mut().zip(self.sums) {
            table.rows = sums.into_iter().map(Sums::finish).collect();
        }
        self.gpus.sort_by_key(|gpu| gpu.agent);
        for gpu in &mut self.gpus {
            gpu.compute.pack();
            gpu.communication.pack();
            part.gpus.push((gpu.agent, time_of(std::slice::from_ref(gpu))));
        }
        part.time = match part.gpus[..] {
            [(_, only)] => only,
            _ => time_of(&self.gpus),
        };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communication_is_told_by_the_kernels_own_name() {
        for name in [
            "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)",
            "void rcclGenericKernel<2, false>(ncclDevKernelArgsStorage<4096ul>)",
            "void (anonymous namespace)::mscclKernel_Sum_half(int)",
            "_ZN5aiter26cross_device_reduce_1stageIDF16bLi8EEEvPNS_8RankDataE",
            "void aiter::ar_ll128<8>(int)",
        ] {
            assert!(is_communication(name), "{name}");
        }
        for name in
            ["__amd_rocclr_copyBuffer", "linear_llama", "reduce_kernel<4>(int)", "cast(ncclDataType_t)"]
        {
            assert!(!is_communication(name), "{name}");
        }
    }
}
