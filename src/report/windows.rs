//! Sorts captures into the windows in which they were made, and those from the oldest to the newest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use attach_lib::Ranks;
use attach_lib::internal::CaptureRecord;

use super::find::FoundCapture;

/// How far apart the starts of one window may be, by the clocks of several hosts, in records of version 1.
const SLACK: Duration = Duration::from_secs(60);
/// With how many windows such a record is compared. They are the ones that began just before it.
const MOST_COMPARED: usize = 64;

/// The captures of one window.
#[derive(Default)]
pub struct Captured(pub Vec<Arc<FoundCapture>>);

impl Captured {
    fn records(&self) -> impl Iterator<Item = &CaptureRecord> {
        self.0.iter().map(|capture| &capture.record)
    }

    /// Its number. Each output directory counts for itself, and the highest count is the least likely to repeat.
    pub fn number(&self) -> Option<u32> {
        self.records().filter_map(|record| record.window).max()
    }

    /// Whether one of its captures has this number.
    pub fn has_number(&self, number: u32) -> bool {
        self.records().any(|record| record.window == Some(number))
    }

    /// When it began.
    pub fn start(&self) -> Option<SystemTime> {
        self.records().filter_map(|record| record.attached_at).min()
    }

    /// Who was to be in it and is not, in words.
    pub fn lacks(&self) -> Option<String> {
        let expected =
            self.records().filter_map(|record| record.expected.as_ref()).max_by_key(|it| it.processes)?;
        let count = expected.processes.checked_sub(self.0.len()).filter(|count| *count > 0)?;
        let ranks = expected.ranks.as_ref().and_then(|ranks| ranks.parse::<Ranks>().ok());
        let absent =
            ranks.and_then(|ranks| ranks.without(self.records().filter_map(|record| record.process.rank)));
        Some(absent.map_or(format!("{count} of its {} processes", expected.processes), |ranks| {
            format!("rank {ranks}")
        }))
    }

    /// Whether a record that has times, and no window's id, belongs here.
    fn takes(&self, new: &CaptureRecord) -> bool {
        let Some((first, (start, new_start))) = self.records().next().zip(self.start().zip(new.attached_at))
        else {
            return false;
        };
        let is_near = first.window == new.window && new_start < start + SLACK;
        // Hosts that were given one start time took a number each.
        let overlaps = first.detached_at.is_some_and(|end| new_start < end)
            && self.records().all(|old| old.process.host != new.process.host || old.window == new.window);
        let who = |record: &CaptureRecord| (record.process.host.clone(), record.process.pid);
        (is_near || overlaps) && self.records().all(|old| who(old) != who(new))
    }
}

/// A capture's output directory, and its number there.
fn place(capture: &FoundCapture) -> (Option<&Path>, Option<u32>) {
    (capture.path.parent(), capture.record.window)
}

/// The windows of those captures that have a number, with the newest last.
pub fn windows(captures: &[Arc<FoundCapture>]) -> Vec<Captured> {
    let mut captures: Vec<_> = captures.iter().filter(|capture| capture.record.window.is_some()).collect();
    // Those of which least is known come last.
    captures.sort_by_key(|capture| (capture.record.attached_at.is_none(), capture.record.attached_at));
    let mut windows: Vec<Captured> = Vec::new();
    let (mut by_id, mut by_place, mut by_number, mut by_time) =
        (HashMap::new(), HashMap::new(), HashMap::new(), Vec::new());
    for capture in captures {
        let (record, new) = (&capture.record, windows.len());
        let index = if let Some(id) = record.window_id {
            *by_id.entry(id).or_insert(new)
        } else if record.attached_at.is_some() {
            let recent = by_time
                .iter()
                .rev()
                .take(MOST_COMPARED)
                .copied()
                .find(|index: &usize| windows[*index].takes(record));
            by_time.extend(recent.is_none().then_some(new));
            recent.unwrap_or(new)
        } else {
            by_place
                .get(&place(capture))
                .copied()
                .unwrap_or_else(|| *by_number.entry(record.window).or_insert(new))
        };
        windows.resize_with(new.max(index + 1), Captured::default);
        windows[index].0.push(capture.clone());
        by_place.insert(place(capture), index);
        by_number.insert(record.window, index);
    }
    in_order(windows)
}

/// Within one output directory the numbers decide, since a clock can be set back. Otherwise, and in
/// records of version 1, the times do.
fn in_order(windows: Vec<Captured>) -> Vec<Captured> {
    let mut times: Vec<_> = windows.iter().map(Captured::start).collect();
    let mut directories: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, window) in windows.iter().enumerate() {
        for (directory, number) in HashSet::<_>::from_iter(window.0.iter().map(|capture| place(capture))) {
            directories.entry(directory).or_default().push((number, index));
        }
    }
    for mut sequence in directories.into_values() {
        sequence.sort();
        let mut latest = None;
        for (_, index) in sequence {
            let is_counted =
                times[index].is_none() || windows[index].records().any(|it| it.window_id.is_some());
            latest = if is_counted { latest.max(times[index]) } else { times[index] };
            times[index] = latest;
        }
    }
    let mut timed: Vec<_> = times.into_iter().zip(windows).collect();
    timed.sort_by_cached_key(|(time, window)| (*time, window.number()));
    timed.into_iter().map(|(_, window)| window).collect()
}
