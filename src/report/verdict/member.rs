//! One GPU of one process, as it is compared with the others.

use std::collections::HashMap;
use std::ops::Range;

use super::rule::{Curve, Curves, PARTS};
use crate::report::process::{Gpu, Process};
use crate::report::read::Timing;

/// A GPU that ran kernels.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Its process's place in the window.
    pub index: usize,
    pub process: &'a Process,
    pub gpu: &'a Gpu,
}

/// A member's compute kernels by name.
pub type Kernels<'a> = HashMap<&'a str, &'a Timing>;

/// The middle value, or the mean of the two in the middle.
pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

impl<'a> Member<'a> {
    /// The GPUs of those processes that ran together.
    pub fn all(processes: &'a [Process]) -> Vec<Self> {
        let together = processes.iter().enumerate().filter(|(_, process)| !process.ran_apart);
        together
            .flat_map(|(index, process)| process.gpus.iter().map(move |gpu| Self { index, process, gpu }))
            .collect()
    }

    /// From its first kernel to the end of its last, since the window's start.
    pub fn span(&self) -> Range<f64> {
        self.process.since_origin(self.gpu.activity.first) as f64
            ..self.process.since_origin(self.gpu.activity.last) as f64
    }

    /// The same, from the start of its window if that is known: until its first kernel it was then idle.
    pub fn watched(&self) -> Range<f64> {
        let start = self.process.window.as_ref().map(|window| self.process.since_origin(window.start) as f64);
        start.unwrap_or(self.span().start)..self.span().end
    }

    /// A time of its own as a share of its span.
    pub fn share(&self, time: u64) -> f64 {
        time as f64 / self.gpu.time.span_ns.max(1) as f64
    }

    /// Its kernels that do not communicate.
    pub fn compute_kernels(&self) -> Kernels<'a> {
        let all = if self.process.gpus.len() > 1 { &self.gpu.kernels } else { &self.process.kernels };
        all.iter().filter(|row| !row.is_communication).map(|row| (&*row.name, row)).collect()
    }

    /// What it did in a time since the window's start.
    pub fn curves(&self, window: &Range<f64>) -> Curves {
        let (activity, length) = (&self.gpu.activity, window.end - window.start);
        let (first, width) = (self.span().start, activity.width.max(1) as f64);
        let curve = |shares: &[u16]| -> Curve {
            let (mut part, mut sum) = (0, 0.0);
            std::array::from_fn(|edge| {
                let place = ((window.start + length * edge as f64 / PARTS as f64 - first) / width).max(0.0);
                while part < (place as usize).min(shares.len()) {
                    (sum, part) = (sum + f64::from(shares[part]), part + 1);
                }
                let rest = shares.get(part).map_or(0.0, |share| f64::from(*share) * place.fract());
                (sum + rest) / f64::from(u16::MAX) * width / length
            })
        };
        let (compute, busy) = (curve(&activity.compute), curve(&activity.busy));
        Curves { waiting: std::array::from_fn(|edge| busy[edge] - compute[edge]), compute }
    }
}
