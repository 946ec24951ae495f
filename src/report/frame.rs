//! Places the processes of a window in time: who ran together, when the window began, and how long each was watched.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::clocks;
use super::process::Process;

/// Processes ran together if no more than this lies between them.
const SLACK_NS: i64 = 20_000_000;
/// What AMD's tool may take for a detach: in any case, for each kernel, and for each call.
const DETACH_NS: [u64; 3] = [300_000_000, 20_000, 150_000];

/// The part of a window that the user has asked for, since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub from: Option<Duration>,
    pub to: Option<Duration>,
}

impl Part {
    /// The same in the times of a process's trace.
    pub fn of(self, process: &Process) -> Option<Range<u64>> {
        let time = |since: Duration| process.in_trace(since.as_nanos() as i64);
        (self != Self::default()).then(|| self.from.map_or(0, time)..self.to.map_or(u64::MAX, time))
    }
}

/// A moment of a capture's record in the times of its traces.
pub fn in_trace(time: Option<SystemTime>, clock_offset: Option<i64>) -> Option<u64> {
    let since_1970 = time?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos();
    i64::try_from(since_1970).ok()?.checked_sub(clock_offset?)?.try_into().ok()
}

/// The time in which a process was captured, if its record tells and its traces agree.
fn captured_time(process: &Process) -> Option<Range<u64>> {
    let (record, (first, last)) = (&process.capture.as_ref()?.record, process.extent?);
    let time = |time| in_trace(time, record.clock_offset());
    let start = time(record.attached_at)?;
    let end = time(record.ending_at).or_else(|| {
        // Nothing is recorded during the detach, and an older record tells only when that was over.
        let calls = process.api_calls.iter().map(|row| row.calls).fold(0, u64::saturating_add);
        let detach = [1, process.kernel_count, calls]
            .into_iter()
            .zip(DETACH_NS)
            .map(|(count, each)| count.saturating_mul(each));
        let end = time(record.detached_at)?;
        Some(if end.saturating_sub(last) > detach.fold(0, u64::saturating_add) { end } else { last.min(end) })
    })?;
    (first < end && start < last).then(|| start.min(first)..end.max(last))
}

/// Gives each process its window and its origin, and marks those that did not run with the rest.
pub fn place(processes: &mut [Process]) {
    let (offsets, _) = clocks::offsets(&Vec::from_iter(processes.iter()));
    let mut times = Vec::new();
    for (index, process) in processes.iter_mut().enumerate() {
        process.window = captured_time(process);
        let own = process.window.clone().map(|window| (window.start, window.end)).or(process.extent);
        let common = |time: u64| offsets[index].saturating_add_unsigned(time);
        times.extend(own.map(|(start, end)| (common(start), common(end), index)));
    }
    times.sort_unstable();
    let has_id = |process: &Process| process.capture.as_ref().is_some_and(|it| it.record.window_id.is_some());
    let are_one_window = processes.iter().all(has_id);
    let (mut runs, mut reached): (Vec<(i64, Vec<usize>)>, _) = (Vec::new(), i64::MIN);
    for (start, end, index) in times {
        match runs.last_mut() {
            Some((_, run)) if are_one_window || start <= reached.saturating_add(SLACK_NS) => run.push(index),
            _ => runs.push((start, vec![index])),
        }
        reached = reached.max(end);
    }
    // The report is on the newest run of several processes, or else on the newest that has kernels.
    let active =
        |run: &[usize]| run.iter().filter(|index| processes[**index].kernel_count > 0).count().min(2);
    let chosen = (0..runs.len()).max_by_key(|place| active(&runs[*place].1));
    for (place, (start, run)) in runs.iter().enumerate() {
        for index in run {
            processes[*index].origin_ns = start.saturating_sub(offsets[*index]);
            processes[*index].ran_apart = Some(place) != chosen;
        }
    }
    processes.iter_mut().for_each(Process::fit_to_window);
}

/// Places a process that was read again, for `part`, as it was placed when it was whole.
pub fn place_like(process: &mut Process, whole: &Process, part: Part) {
    (process.origin_ns, process.ran_apart, process.extent) = (whole.origin_ns, whole.ran_apart, whole.extent);
    (process.window, process.part) = (whole.window.clone(), part.of(whole));
    if let (Some(part), Some((first, last))) = (&process.part, whole.extent) {
        let window = process.window.take().unwrap_or(first..last);
        process.window = Some(window.start.max(part.start)..window.end.min(part.end));
    }
    process.fit_to_window();
}
