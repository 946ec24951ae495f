//! Puts the processes of several hosts on one clock.

use std::collections::{BTreeSet, HashMap};

use attach_lib::internal::text::for_terminal;
use attach_lib::{Cause, Problem};

use super::process::Process;

/// What to add to the times of each process, and a warning if some of that is a guess.
///
/// A capture's record ties its host's clock, which counts from boot, to the wall clock. All processes
/// of one boot get the same offset, so that their times stay as exact as they were recorded.
pub fn offsets(processes: &[&Process]) -> (Vec<i64>, Option<Problem>) {
    let (mut by_boot, mut by_host) = (HashMap::new(), HashMap::new());
    let mut offsets = Vec::new();
    for process in processes {
        let record = process.capture.as_ref().map(|capture| &capture.record);
        let mut offset = record.and_then(|record| record.clock_offset());
        if let (Some(own), Some(boot)) = (offset, record.and_then(|record| record.boot_id.as_ref())) {
            offset = Some(*by_boot.entry(boot).or_insert(own));
        }
        if let (Some(offset), Some(host)) = (offset, &process.host) {
            by_host.entry(Some(host)).or_insert(offset);
        }
        offsets.push(offset);
    }
    let start_of = |index: usize| Some(processes[index].extent?.0 as i64);
    // The first process with a recorded clock sets the time, or else the first with any record.
    let recorded = (0..processes.len()).find(|index| offsets[*index].is_some() && start_of(*index).is_some());
    let Some(reference) = recorded.or((0..processes.len()).find(|index| start_of(*index).is_some())) else {
        return (vec![0; processes.len()], None);
    };
    let base = offsets[reference].unwrap_or(0);
    let (first, last) = processes[reference].extent.unwrap_or_default();
    by_host.entry(processes[reference].host.as_ref()).or_insert(base);
    let mut guessed = BTreeSet::new();
    let mut all = Vec::new();
    for (process, offset) in processes.iter().zip(offsets) {
        let boot = process.capture.as_ref().and_then(|capture| capture.record.boot_id.as_ref());
        let host = process.host.as_ref();
        let known = offset.or_else(|| by_boot.get(boot?).copied()).or_else(|| by_host.get(&host).copied());
        let (Some((start, end)), None) = (process.extent, known) else {
            all.push(known.unwrap_or(base));
            continue;
        };
        // Containers of one host have names of their own, and times that overlap.
        let overlaps = start <= last && first <= end;
        let offset = if overlaps { base } else { base.saturating_add(first as i64 - start as i64) };
        by_host.insert(host, offset);
        guessed.insert(for_terminal(host.unwrap_or(&process.label)));
        all.push(offset);
    }
    if guessed.is_empty() {
        return (all, None);
    }
    let hosts = Vec::from_iter(guessed.into_iter().take(5)).join(", ");
    let problem = Problem::new(Cause::Output, format!("the timeline's clock is a guess for {hosts}"))
        .detail("No capture's record ties these traces to the wall clock. Times that overlap the others' are kept, and the rest start with them.");
    (all, Some(problem))
}
