//! Data-, tensor- and pipeline-parallel jobs with a known fault, from a seed.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use elf_fixtures::Random;
use serde_json::json;

use super::fixtures::{BOOT, Kind, RCCL, Trace, capture};

const MS: f64 = 1e6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Data,
    Tensor,
    Pipeline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// A rank's kernels take longer: always, for a quarter of the steps, on two ranks, or on one rank after another.
    Kernels,
    Episode,
    Two,
    Moving,
    /// A rank's host pauses: in each step, or once.
    Host,
    Stall,
}

pub const FAULTS: [Fault; 7] =
    [Fault::None, Fault::Kernels, Fault::Episode, Fault::Two, Fault::Moving, Fault::Host, Fault::Stall];

#[derive(Clone)]
enum Work {
    Compute(&'static str, f64),
    /// It ends a transfer's time after so many ranks have reached the meeting with this key.
    Meet([usize; 4], usize, f64),
    /// The same, but the rank goes on once it has sent.
    Send([usize; 4]),
    EndOfStep,
}

/// One rank's fault in some steps: a factor for its kernels, and a pause in each step.
struct Slowness(usize, Range<usize>, f64, f64);

#[derive(Clone, Debug)]
pub struct Simulated {
    pub shape: Shape,
    pub fault: Fault,
    pub steps: usize,
    pub collective: &'static str,
    pub seed: u64,
}

/// What a simulated job did.
pub struct Outcome {
    pub traces: Vec<Trace>,
    pub slow: Vec<usize>,
    /// How much longer it took than without its fault, as a share.
    pub cost: f64,
}

/// What each rank does in one step.
fn programs(shape: Shape, random: &mut Random) -> Vec<Vec<Work>> {
    let (layers, time, transfer) =
        (random.among(&[4, 6, 8]), random.between(2.0, 20.0) * MS, random.between(0.05, 0.4));
    let (groups, size) = match shape {
        Shape::Data => (1, random.among(&[2, 4, 8])),
        Shape::Tensor => (random.among(&[1, 2]), random.among(&[2, 4])),
        Shape::Pipeline => (random.among(&[1, 2]), random.among(&[2, 4])),
    };
    let program = |rank: usize| {
        let (group, place, mut work) = (rank / size, rank % size, Vec::new());
        let meet = |phase, layer| Work::Meet([phase, layer, group, 0], size, transfer * time);
        if shape == Shape::Pipeline {
            // After its warm-up a stage makes one forward pass for each backward pass. `layers` counts microbatches.
            let ahead = (size - 1 - place).min(layers);
            for turn in 0..layers + ahead {
                let passes = [
                    (0, turn, place.checked_sub(1), Some(place + 1)),
                    (1, turn.wrapping_sub(ahead), Some(place + 1), place.checked_sub(1)),
                ];
                for (phase, batch, from, to) in passes.into_iter().filter(|pass| pass.1 < layers) {
                    work.extend(
                        from.filter(|it| *it < size)
                            .map(|_| Work::Meet([phase, batch, group, place], 2, transfer * time / 4.0)),
                    );
                    work.push(Work::Compute(["forward", "backward"][phase], (1 + phase) as f64 * time));
                    work.extend(to.filter(|it| *it < size).map(|to| Work::Send([phase, batch, group, to])));
                }
            }
        } else {
            for (phase, name) in ["forward", "backward"].into_iter().enumerate() {
                for layer in 0..layers {
                    work.extend([
                        Work::Compute("norm", time / 10.0),
                        Work::Compute(name, (1 + phase) as f64 * time),
                    ]);
                    work.extend((shape == Shape::Tensor || phase == 1).then(|| meet(phase, layer)));
                }
            }
        }
        work.extend([
            Work::Meet([2, 0, 0, 0], groups * size, transfer * time),
            Work::Compute("optimizer", time / 2.0),
            Work::EndOfStep,
        ]);
        work
    };
    (0..groups * size).map(program).collect()
}

impl Simulated {
    pub fn new(shape: Shape, fault: Fault, seed: u64) -> Self {
        Self { shape, fault, steps: 8 + Random::new(!seed).below(10) as usize, collective: RCCL, seed }
    }

    pub fn run(&self) -> Outcome {
        let mut random = Random::new(self.seed);
        let programs = programs(self.shape, &mut random);
        let (ranks, steps) = (programs.len(), self.steps);
        let healthy = self.replay(&programs, &[]).1;
        let (first, from) =
            (random.below(ranks as u64) as usize, 1 + random.below(steps as u64 / 2) as usize);
        let (next, factor) =
            ((first + 1 + random.below(ranks as u64 - 1) as usize) % ranks, random.between(1.2, 1.8));
        let slowness = match self.fault {
            Fault::None => vec![],
            Fault::Two if ranks > 2 => {
                vec![Slowness(first, 0..steps, factor, 0.0), Slowness(next, 0..steps, factor, 0.0)]
            }
            Fault::Kernels | Fault::Two => vec![Slowness(first, 0..steps, factor, 0.0)],
            Fault::Episode => vec![Slowness(first, from..from + steps.div_ceil(4), factor + 0.8, 0.0)],
            Fault::Moving => vec![
                Slowness(first, 0..steps / 2, factor + 0.5, 0.0),
                Slowness(next, steps / 2..steps, factor + 0.5, 0.0),
            ],
            Fault::Host => {
                vec![Slowness(first, 0..steps, 1.0, random.between(0.08, 0.3) * healthy / steps as f64)]
            }
            Fault::Stall => vec![Slowness(first, from..from + 1, 1.0, random.between(0.1, 0.6) * healthy)],
        };
        let (mut traces, length) = self.replay(&programs, &slowness);
        // An attach cuts each rank at another place.
        for trace in &mut traces {
            let [start, end] = [random.between(0.0, 0.05), random.between(0.95, 1.0)]
                .map(|share| BOOT + (share * length) as i64);
            trace.records.retain(|record| record.start >= start && record.end <= end);
        }
        let mut slow: Vec<_> = slowness.iter().map(|slowness| slowness.0).collect();
        slow.sort_unstable();
        Outcome { traces, slow, cost: length / healthy - 1.0 }
    }

    /// Each rank's kernels, and when the last has ended.
    fn replay(&self, programs: &[Vec<Work>], slowness: &[Slowness]) -> (Vec<Trace>, f64) {
        let mut random = Random::new(self.seed ^ 0x5555);
        // Healthy GPUs differ a little, and each call does.
        let speeds: Vec<_> = programs
            .iter()
            .map(|_| (random.between(0.99, 1.01), Random::new(random.below(u64::MAX))))
            .collect();
        let noise = random.between(0.01, 0.1);
        let mut ranks: Vec<_> =
            speeds.into_iter().map(|(speed, random)| (Trace::default(), 0, 0.0, speed, random)).collect();
        let mut arrivals: HashMap<_, HashMap<usize, f64>> = HashMap::new();
        while ranks.iter().zip(programs).any(|(rank, program)| rank.1 < self.steps * program.len()) {
            for (rank, ((trace, done, time, speed, random), program)) in
                ranks.iter_mut().zip(programs).enumerate()
            {
                while *done < self.steps * program.len() {
                    let step = *done / program.len();
                    let own = slowness.iter().find(|it| it.0 == rank && it.1.contains(&step));
                    let (factor, pause) = own.map_or((1.0, 0.0), |it| (it.2, it.3));
                    let (name, end) = match program[*done % program.len()] {
                        Work::Compute(name, length) => (
                            name,
                            *time + length * factor * *speed * random.between(1.0 - noise, 1.0 + noise),
                        ),
                        Work::Send(key) => {
                            arrivals.entry((step, key)).or_default().insert(rank, *time);
                            (self.collective, *time + 0.02 * MS)
                        }
                        Work::Meet(key, members, transfer) => {
                            let arrived = arrivals.entry((step, key)).or_default();
                            arrived.insert(rank, *time);
                            if arrived.len() < members {
                                break;
                            }
                            (
                                self.collective,
                                arrived.values().fold(0.0, |a, b| b.max(a))
                                    + transfer
                                    + random.between(0.0, 3000.0),
                            )
                        }
                        Work::EndOfStep => ("", *time + pause + random.between(0.2, 0.6) * MS),
                    };
                    if !name.is_empty() {
                        trace.add(Kind::Kernel, name, *time as i64, end as i64);
                    }
                    (*done, *time) = (*done + 1, end + 4000.0);
                }
            }
        }
        let length = ranks.iter().map(|rank| rank.2).fold(0.0, f64::max);
        (ranks.into_iter().map(|rank| rank.0).collect(), length)
    }
}

/// Writes the traces as one window, each from a host of its own whose clock is up to 10 ms from the others'.
pub fn write_window(output: &Path, window: u32, traces: &[Trace]) {
    let mut random = Random::new(window.into());
    for (rank, trace) in traces.iter().enumerate() {
        let (pid, uptime) = (100 + rank as u32, random.below(1 << 44) as i64);
        let realtime_ns = 1_780_000_000_000_000_000 + random.below(10_000_000) as i64;
        let clock = json!({"boottime_ns": BOOT + uptime, "realtime_ns": realtime_ns});
        let record = json!({"rank": rank, "host": format!("node{rank}"), "boot_id": format!("{window}-{rank}"), "clock": clock});
        let mut trace = trace.clone();
        trace
            .records
            .iter_mut()
            .for_each(|record| (record.start, record.end) = (record.start + uptime, record.end + uptime));
        trace.kernels_csv(&capture(output, pid, window, record), pid);
    }
}
