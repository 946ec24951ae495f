//! The figures of one process, from all of its files. They are what `--json` prints, and so a promise.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use attach_lib::internal::text::for_json;
use serde::Serialize;

use super::files::Piece;
use super::find::{FoundCapture, Source};
use super::idle::{self, Idle};
use super::read::{Activity, Agent, Counter, GpuTime, GpuTrace, Histogram, Kind, ProcessTrace, Timing};

/// One of the GPUs on which a process ran kernels.
#[derive(Debug, Serialize)]
pub struct Gpu {
    /// Its number in the trace, which counts CPUs too.
    pub agent: u32,
    /// Its number among the host's GPUs.
    pub index: Option<u32>,
    pub model: Option<String>,
    #[serde(flatten)]
    pub time: GpuTime,
    /// For how long it was watched: the capture's window where that is known, or else its span.
    pub window_ns: u64,
    #[serde(flatten)]
    pub idle: Idle,
    #[serde(skip)]
    pub collectives: u64,
    #[serde(skip)]
    pub activity: Activity,
    /// Its own kernels, if the process has other GPUs too.
    #[serde(skip)]
    pub kernels: Vec<Timing>,
}

/// How some GPUs have spent the time for which they were watched.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Shares {
    pub gpus: usize,
    /// The sum of their windows.
    pub gpu_time_ns: u64,
    pub compute_share: f64,
    /// That of communication with no compute beside it.
    pub communication_share: f64,
    pub idle_share: f64,
}

impl Shares {
    /// Those of all GPUs of these processes.
    pub fn of<'a>(processes: impl Iterator<Item = &'a Process>) -> Self {
        let gpus: Vec<_> = processes.flat_map(|process| &process.gpus).collect();
        let sum = |time: fn(&Gpu) -> u64| gpus.iter().map(|gpu| time(gpu)).fold(0, u64::saturating_add);
        let gpu_time_ns = sum(|gpu| gpu.window_ns);
        let share = |time| sum(time) as f64 / gpu_time_ns.max(1) as f64;
        let (compute_share, communication_share) =
            (share(|gpu| gpu.time.compute_ns), share(|gpu| gpu.time.exposed_communication_ns));
        Self {
            gpus: gpus.len(),
            gpu_time_ns,
            compute_share,
            communication_share,
            idle_share: (1.0 - compute_share - communication_share).max(0.0),
        }
    }
}

/// Where some of a process's records are.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Arc<Source>,
    /// Which [`ProcessTrace`] of that file.
    pub key: String,
    /// Whether its kernels count. They do not where a counter file repeats a kernel trace.
    pub gives_kernels: bool,
}

/// One process in one window.
#[derive(Debug, Default, Serialize)]
pub struct Process {
    /// What the report calls it, which no other process of the window is called.
    pub label: String,
    pub rank: Option<u32>,
    pub host: Option<String>,
    pub container: Option<String>,
    pub pid: Option<u32>,
    pub title: Option<String>,
    pub files: Vec<String>,
    /// Whether it ran at another time than the processes that are compared.
    pub ran_apart: bool,
    /// When the window began, in the times of its trace.
    pub origin_ns: i64,
    /// The time of all its GPUs together.
    #[serde(flatten)]
    pub time: GpuTime,
    pub gpus: Vec<Gpu>,
    /// How many kernels it ran.
    pub kernel_count: u64,
    /// Each of these lists has the largest total first.
    pub kernels: Vec<Timing>,
    pub api_calls: Vec<Timing>,
    pub markers: Vec<Timing>,
    pub copies: Vec<Timing>,
    pub counters: Vec<Counter>,
    #[serde(skip)]
    pub origins: Vec<Origin>,
    #[serde(skip)]
    pub agents: Vec<Agent>,
    /// The first start and the last end among all its records, since its host's boot.
    #[serde(skip)]
    pub extent: Option<(u64, u64)>,
    /// The time in which it was captured, and the part of that which the user has asked for, by the same clock.
    #[serde(skip)]
    pub window: Option<Range<u64>>,
    #[serde(skip)]
    pub part: Option<Range<u64>>,
    #[serde(skip)]
    pub capture: Option<Arc<FoundCapture>>,
}

/// The rows of several tables as one table, with the largest total first.
pub fn combined<'a>(rows: impl IntoIterator<Item = &'a Timing>) -> Vec<Timing> {
    let mut by_name: BTreeMap<&str, Vec<&Timing>> = BTreeMap::new();
    rows.into_iter()
        .filter(|row| row.calls > 0)
        .for_each(|row| by_name.entry(&row.name).or_default().push(row));
    let together = |rows: Vec<&Timing>| {
        let (mut sum, mut histogram) = (rows[0].clone(), Histogram::default());
        if rows.len() > 1 {
            rows[1..].iter().for_each(|row| add(&mut sum, row));
            rows.iter().for_each(|row| histogram.add_all(&row.histogram));
            sum.median_ns = histogram.median().max(sum.min_ns as f64).min(sum.max_ns as f64);
            sum.histogram = histogram.pack();
        }
        sum
    };
    let mut rows: Vec<_> = by_name.into_values().map(together).collect();
    rows.sort_by_key(|row| std::cmp::Reverse((row.total_ns, row.calls)));
    rows
}

fn add(sum: &mut Timing, row: &Timing) {
    let (a, b) = (sum.calls as f64, row.calls as f64);
    let squares = sum.stddev_ns.powi(2) * (a - 1.0)
        + row.stddev_ns.powi(2) * (b - 1.0)
        + (sum.mean_ns - row.mean_ns).powi(2) * a * b / (a + b);
    sum.stddev_ns = (squares / (a + b - 1.0)).sqrt();
    sum.calls = sum.calls.saturating_add(row.calls);
    sum.total_ns = sum.total_ns.saturating_add(row.total_ns);
    sum.mean_ns = sum.total_ns as f64 / (a + b);
    sum.min_ns = sum.min_ns.min(row.min_ns);
    sum.max_ns = sum.max_ns.max(row.max_ns);
}

impl Gpu {
    /// `rows` are those of its process's kernels, in the order of the file.
    fn new(trace: GpuTrace, rows: &[Timing]) -> Self {
        let loads = trace.loads.iter().zip(rows).filter(|(load, _)| load.calls > 0);
        let kernels = loads.map(|(load, row)| Timing {
            name: row.name.clone(),
            calls: load.calls,
            total_ns: load.total_ns,
            mean_ns: load.total_ns as f64 / load.calls as f64,
            max_ns: load.max_ns,
            is_communication: row.is_communication,
            ..Timing::default()
        });
        let (kernels, idle) = (kernels.collect(), Idle { gap_count: trace.gap_count, ..Idle::default() });
        let GpuTrace { agent, time, collectives, activity, .. } = trace;
        Self {
            agent,
            index: None,
            model: None,
            time,
            window_ns: time.span_ns,
            idle,
            collectives,
            activity,
            kernels,
        }
    }
}

impl Process {
    /// The process of which these files speak.
    fn of(parts: Vec<Piece>) -> Self {
        let has_kernels = |part: &ProcessTrace| part.table(Kind::Kernel).count > 0;
        let with_kernels = parts.iter().enumerate().filter(|(_, (_, part))| has_kernels(part));
        let giver =
            with_kernels.min_by_key(|(_, (_, part))| part.kernels_are_counted_ones).map(|(index, _)| index);
        let table = |kind| combined(parts.iter().flat_map(|(_, part)| &part.table(kind).rows));
        let mut process = Self {
            api_calls: table(Kind::Call),
            markers: table(Kind::Marker),
            copies: table(Kind::Copy),
            ..Self::default()
        };
        let (mut gpus, mut gaps, mut covers) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (source, mut part)) in parts.into_iter().enumerate() {
            let gives_kernels = giver == Some(index);
            if gives_kernels {
                let table = std::mem::take(&mut part.tables[Kind::Kernel as usize]);
                (process.kernel_count, process.kernels) = (table.count, combined(&table.rows));
                gpus = Vec::from_iter(part.gpus.into_iter().map(|trace| Gpu::new(trace, &table.rows)));
                (process.time, gaps) = (part.time, part.gaps);
            } else {
                covers.extend(part.gaps);
            }
            process.rank = process.rank.or(part.rank);
            process.host = process.host.or(part.host);
            process.pid = process.pid.or(part.pid).or_else(|| source.prefix()?.parse().ok());
            process.title = process.title.or(part.program);
            process.agents.extend(part.agents);
            process.counters.extend(part.counters);
            if let Some((start, end)) = part.extent {
                let (first, last) = process.extent.unwrap_or((start, end));
                process.extent = Some((first.min(start), last.max(end)));
            }
            process.files.push(for_json(&source.path));
            process.capture = source.capture.clone();
            process.origins.push(Origin { source, key: part.key, gives_kernels });
        }
        let are_launches_traced = process.api_calls.iter().any(|call| call.name.contains("Launch"));
        for (mut gpu, (_, mut gaps)) in gpus.into_iter().zip(gaps) {
            covers
                .iter()
                .filter(|(agent, _)| *agent == gpu.agent)
                .for_each(|(_, more)| idle::merge(&mut gaps, more));
            gpu.idle = Idle::new(gaps, (gpu.idle.gap_count, gpu.time.idle_ns), are_launches_traced);
            if let Some(known) = process.agent(gpu.agent) {
                (gpu.index, gpu.model) = (Some(known.index), known.model.clone());
            }
            process.gpus.push(gpu);
        }
        process
    }

    /// Who it is and where its records are, which takes little memory.
    pub fn without_figures(&self) -> Self {
        Self {
            label: self.label.clone(),
            host: self.host.clone(),
            container: self.container.clone(),
            title: self.title.clone(),
            origins: self.origins.clone(),
            agents: self.agents.clone(),
            window: self.window.clone(),
            part: self.part.clone(),
            capture: self.capture.clone(),
            rank: self.rank,
            pid: self.pid,
            ran_apart: self.ran_apart,
            origin_ns: self.origin_ns,
            extent: self.extent,
            ..Self::default()
        }
    }

    /// What tells it from all other processes, whichever of its files were read.
    pub fn id(&self) -> Option<(PathBuf, String)> {
        self.origins.first().map(|origin| (origin.source.family(), origin.key.clone()))
    }

    /// Where its kernels are.
    pub fn kernels_origin(&self) -> Option<&Origin> {
        self.origins.iter().find(|origin| origin.gives_kernels)
    }

    /// A time of its trace as the time since the window's start.
    pub fn since_origin(&self, time: u64) -> i64 {
        self.origin_ns.saturating_neg().saturating_add_unsigned(time)
    }

    /// A time since the window's start as a time of its trace.
    pub fn in_trace(&self, since: i64) -> u64 {
        self.origin_ns.saturating_add(since).max(0) as u64
    }

    /// Makes its GPUs' figures refer to its window, once that and its origin are known.
    pub fn fit_to_window(&mut self) {
        let watched = self.window.as_ref().map_or(0, |window| window.end.saturating_sub(window.start));
        for gpu in &mut self.gpus {
            gpu.window_ns = watched.max(gpu.time.span_ns);
            gpu.idle.gaps.iter_mut().for_each(|gap| {
                gap.start_ns = gap.start_ns.saturating_add_signed(self.origin_ns.saturating_neg())
            });
        }
    }

    fn agent(&self, id: u32) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.id == id)
    }

    /// What an agent is called: `GPU 0`, or `agent 2` if the files do not list the GPUs.
    pub fn gpu_name(&self, id: u32) -> String {
        self.agent(id).map_or(format!("agent {id}"), |agent| format!("GPU {}", agent.index))
    }

    /// Prefers what the capture's record says. It speaks of this process if the capture has no other.
    fn take_from_record(&mut self, is_alone: bool) {
        let Some(capture) = &self.capture else { return };
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let [pid, inner_pid] = [capture.record.process.pid, capture.record.process.inner_pid]
            .map(|pid| u32::try_from(pid).ok().filter(|pid| *pid > 0));
        let recorded = &capture.record.process;
        // Without a record there is only the directory's name, which may be a container's.
        self.host = if capture.record.is_stored() {
            known(&recorded.host).or(self.host.take())
        } else {
            self.host.take().or(known(&recorded.host))
        };
        self.container = recorded.container.clone();
        if is_alone || (self.pid.is_some() && self.pid == inner_pid.or(pid)) {
            // A variable that the process had merely inherited is no rank. Only a record with an outcome knows.
            self.rank = recorded.rank.or(self.rank.filter(|_| capture.record.outcome.is_none()));
            self.pid = pid.or(self.pid);
            self.title = known(&recorded.title).or(self.title.take());
        }
    }
}

/// The processes of one window, in the order of their ranks.
pub fn assemble(parts: Vec<Piece>) -> Vec<Process> {
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (source, part) in parts {
        families.entry((source.family(), part.key.clone())).or_default().push((source, part));
    }
    let mut processes: Vec<_> = families.into_values().map(Process::of).collect();
    let capture_of = |process: &Process| process.capture.as_ref().map(Arc::as_ptr);
    let in_capture = tally(processes.iter().map(capture_of));
    for process in &mut processes {
        process.take_from_record(in_capture[&capture_of(process)] == 1);
    }
    processes.sort_by_cached_key(|process| {
        (process.rank.is_none(), process.rank, process.host.clone(), process.pid)
    });
    label(&mut processes);
    processes
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

/// Gives each process the first of its names that is its alone.
fn label(processes: &mut [Process]) {
    let names = |process: &Process| {
        let place = process.container.as_ref().or(process.host.as_ref());
        let file = &process.origins[0].source;
        [
            process.rank.map(|rank| format!("rank {rank}")),
            process.pid.map(|pid| format!("pid {pid}")),
            place.zip(process.pid).map(|(place, pid)| format!("{place}:{pid}")),
            file.path.file_name().map(for_json),
            file.real.parent().and_then(|directory| directory.file_name()).map(for_json),
        ]
    };
    let counts = tally(processes.iter().flat_map(names).flatten());
    for (index, process) in processes.iter_mut().enumerate() {
        let own = names(process).into_iter().flatten().find(|name| counts[name] == 1);
        process.label = own.unwrap_or_else(|| format!("process {}", index + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn combined_rows_have_the_figures_of_all_their_calls() {
        // The durations are 1 and 3, and 8.
        let row = |calls, total_ns, min_ns, max_ns, stddev_ns| {
            let mean_ns = total_ns as f64 / calls as f64;
            Timing {
                name: "k".into(),
                calls,
                total_ns,
                mean_ns,
                min_ns,
                max_ns,
                stddev_ns,
                ..Timing::default()
            }
        };
        let sum = combined(&[row(2, 4, 1, 3, 2_f64.sqrt()), row(1, 8, 8, 8, 0.0)]).remove(0);
        assert!((sum.stddev_ns - 13_f64.sqrt()).abs() < 1e-9);
        assert_eq!(sum, Timing { median_ns: sum.median_ns, ..row(3, 12, 1, 8, sum.stddev_ns) });
    }
}
