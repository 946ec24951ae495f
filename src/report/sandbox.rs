//! Has files parsed by children of this program, several at a time and each within a deadline.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::find::Source;
use super::read::{Ask, Fault, ProcessTrace};
use super::wire::{self, Answer};
use crate::confined::{self, on_all_cores};

/// How much time there is.
#[derive(Clone, Copy, Debug)]
pub enum TimeLimit {
    /// As much as the file's size warrants.
    Thorough,
    /// A capture waits for the result, until this moment.
    Until(Instant),
}

/// Asks something of each file.
pub fn parse_all(sources: &[&Source], ask: impl Fn(&Source) -> Ask + Sync, limit: TimeLimit) -> Vec<Answer> {
    let mut largest_first: Vec<_> = sources.iter().enumerate().collect();
    largest_first.sort_by_key(|(_, source)| std::cmp::Reverse(source.bytes));
    let names = Mutex::new(HashSet::new());
    let parse = |source: &Source| {
        let mut parts = ask_child(source.open()?, &ask(source), limit)?;
        if let Ok(mut names) = names.lock() {
            parts.iter_mut().for_each(|part| share_names(part, &mut names));
        }
        Ok(parts)
    };
    let mut answers = on_all_cores(&largest_first, |(index, source)| (*index, parse(source)));
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// Keeps one copy of each name. The ranks of a job run the same kernels, whose names are long.
fn share_names(part: &mut ProcessTrace, names: &mut HashSet<Arc<str>>) {
    let rows = part.tables.iter_mut().flat_map(|table| &mut table.rows).map(|row| &mut row.name);
    let beside_gaps =
        part.gaps.iter_mut().flat_map(|(_, gaps)| gaps).flat_map(|gap| &mut gap.between).flatten();
    for name in rows.chain(beside_gaps).chain(part.counters.iter_mut().map(|counter| &mut counter.kernel)) {
        match names.get(name) {
            Some(known) => *name = known.clone(),
            None => drop(names.insert(name.clone())),
        }
    }
}

/// Asks a child about an open file.
pub fn ask_child(file: File, ask: &Ask, limit: TimeLimit) -> Answer {
    let allowance = wire::allowance(ask.task, file.metadata()?.len());
    let deadline = match limit {
        // The rest is for slow disks and busy machines.
        TimeLimit::Thorough => Instant::now() + 6 * allowance.cpu_time,
        TimeLimit::Until(deadline) => deadline,
    };
    confined::ask(
        ("report", file.into()),
        (allowance, deadline),
        |socket| socket.write_all(&[serde_json::to_vec(ask)?, vec![b'\n']].concat()),
        |answer| wire::receive(ask.task, answer),
    )
    .map_err(|why| Fault::unreadable(format!("its reader {why}")))?
}
