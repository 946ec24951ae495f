//! What is kept of each window of a long run, so that all of them can be shown together.

use std::collections::BTreeMap;
use std::time::SystemTime;

use attach_lib::internal::text::time_as_text;
use serde::Serialize;

use super::process::Shares;
use super::verdict::Finding;
use super::window::{Window, WindowFiles};

/// One window in a few figures.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub window: Option<u32>,
    #[serde(with = "time_as_text")]
    pub attached_at: Option<SystemTime>,
    pub finding: Option<Finding>,
    pub slowest_rank: Option<u32>,
    /// The labels of those who hold the others up, and of the first that fell silent.
    pub suspects: Vec<String>,
    pub first_silent: Option<String>,
    #[serde(flatten)]
    pub shares: Shares,
    /// Who has another process than before, and who was in the previous window and is not in this one.
    pub restarted: Vec<String>,
    pub lost: Vec<String>,
    pub lacks: Vec<String>,
}

/// Sums up one window after another.
#[derive(Default)]
pub struct Night {
    pub summaries: Vec<Summary>,
    /// Each worker's latest host and pid, and whether it was in the latest window. It goes by its rank if it has one.
    workers: BTreeMap<Result<u32, Worker>, (Worker, bool)>,
}

type Worker = (String, i64);

fn name(key: &Result<u32, Worker>) -> String {
    key.as_ref().map_or_else(|(_, pid)| format!("pid {pid}"), |rank| format!("rank {rank}"))
}

impl Night {
    /// Adds the next window.
    pub fn add(&mut self, files: &WindowFiles, window: &Window) {
        let worker = |(place, pid): (&String, i32)| (place.clone(), i64::from(pid));
        let recorded = files
            .captures
            .iter()
            .map(|it| &it.record.process)
            .map(|it| (it.rank, worker((&it.host, it.pid))));
        let present: BTreeMap<_, _> = recorded.map(|(rank, who)| (rank.ok_or(who.clone()), who)).collect();
        let is_new = |key| !self.workers.contains_key(key);
        let has_changed =
            |(key, who): &(&_, &Worker)| self.workers.get(*key).is_some_and(|(old, _)| old != *who);
        let mut restarted: Vec<_> = present.iter().filter(has_changed).map(|(key, _)| name(key)).collect();
        let mut lost: Vec<_> = self
            .workers
            .iter()
            .filter(|(key, (_, was))| *was && !present.contains_key(key))
            .map(|it| it.0)
            .collect();
        // Without ranks, a new process stands for one that has gone.
        for key in present.keys().filter(|key| key.is_err() && is_new(key)) {
            if let Some(gone) = lost.pop_if(|gone| gone.is_err()) {
                restarted.push(format!("{} as {}", name(gone), name(key)));
            }
        }
        let lost = lost.into_iter().map(name).collect();
        self.workers.retain(|key, _| key.is_ok());
        self.workers.values_mut().for_each(|(_, was)| *was = false);
        self.workers.extend(present.into_iter().map(|(key, who)| (key, (who, true))));

        let skew = window.skew.as_ref();
        let delays =
            skew.filter(|it| it.finding != Finding::NobodyWaits).into_iter().flat_map(|it| &it.delays);
        self.summaries.push(Summary {
            window: window.number,
            attached_at: files.captures.iter().filter_map(|it| it.record.attached_at).min(),
            finding: skew.map(|skew| skew.finding),
            slowest_rank: window.slowest_rank,
            suspects: delays.map(|delay| window.name_of(delay.process, delay.agent)).collect(),
            first_silent: window.silent.first().map(|it| window.name_of(it.process, it.agent)),
            shares: Shares::of(window.together()),
            restarted,
            lost,
            lacks: window.lacks.clone(),
        });
    }
}
