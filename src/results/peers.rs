//! Finds the workers that a window lacks, which shows only beside their peers, on any host.
//!
//! A whole job may be idle, or may end. One rank that writes nothing, or one worker that goes while the others run
//! on, leaves a window that looks whole and is not.

use std::collections::{BTreeMap, HashMap};

use attach_lib::{Cause, Identity, Problem};

use super::{Outcome, Results, Row, Update};

/// How many cycles the slowest host may lag behind.
const MOST_CYCLES: usize = 1000;

/// What the hosts' windows have shown so far.
#[derive(Default)]
pub struct Peers {
    /// For each cycle, the ranks that wrote nothing, and the workers that have gone.
    cycles: BTreeMap<u64, [Suspects; 2]>,
    /// The processes that each host captured in its latest window.
    latest: HashMap<String, Vec<Identity>>,
}

/// Failures that count once a peer is known to have done better.
#[derive(Default)]
struct Suspects {
    has_peer: bool,
    failures: Vec<Update>,
}

impl Suspects {
    fn add(&mut self, has_peer: bool, failures: impl Iterator<Item = Update>) -> Vec<Update> {
        self.has_peer |= has_peer;
        self.failures.extend(failures);
        if self.has_peer { std::mem::take(&mut self.failures) } else { Vec::new() }
    }
}

impl Peers {
    /// Takes in the window of one host, and gives the failures that it shows, there or elsewhere.
    pub fn judge(&mut self, host: &str, cycle: u64, window: &Results) -> Vec<Update> {
        if self.cycles.len() > MOST_CYCLES {
            self.cycles.pop_first();
        }
        let ([silent, gone], rows) = (self.cycles.entry(cycle).or_default(), &window.processes);
        let done = || rows.iter().filter(|row| row.outcome == Outcome::Done);
        let ranked = |row: &&Row| row.who.rank.is_some();
        let has_written = rows.iter().filter(ranked).any(|row| row.totals.files > 0);
        let mut failures =
            silent.add(has_written, done().filter(ranked).filter(|row| row.wrote_nothing).map(wrote_nothing));

        let earlier =
            self.latest.insert(host.into(), done().map(|row| row.who.clone()).collect()).unwrap_or_default();
        let mut earlier: BTreeMap<_, _> = earlier.into_iter().map(|who| (who.pid, who)).collect();
        let (stayed, mut new): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| earlier.remove(&row.who.pid).is_some());
        // One that has been started again has a successor of its rank.
        earlier.retain(|_, who| {
            new.iter().position(|row| row.who.rank == who.rank).map(|at| new.remove(at)).is_none()
        });
        failures.extend(
            gone.add(stayed.iter().any(|row| row.totals.captures > 0), earlier.values().map(has_gone)),
        );
        failures
    }
}

fn name(who: &Identity) -> String {
    who.rank.map_or(format!("pid {}", who.pid), |rank| format!("rank {rank} (pid {})", who.pid))
}

fn wrote_nothing(row: &Row) -> Update {
    let problem =
        Problem::new(Cause::Output, format!("{} wrote nothing, while other ranks did", name(&row.who)))
            .detail("It may be stuck, or its detach may have failed, which ROCm does not always report.")
            .fix("`rocattach stacks` shows where it stands. Look at its stderr too; if it is meant to be idle, leave it out with --ranks.");
    Update::failure(&row.who, problem)
}

fn has_gone(who: &Identity) -> Update {
    let problem = Problem::new(Cause::Gone, format!("{} has gone between two windows", name(who)));
    Update::failure(who, problem.detail("Its peers run on, so their windows lack it."))
}
