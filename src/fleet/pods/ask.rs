//! Has pods run a command that only looks, and gathers their answers.

use std::collections::BTreeMap;

use attach_lib::{Cause, Problem};
use serde::de::DeserializeOwned;

use super::reach::{PodTask, reach};
use crate::fleet::wire::Message;
use crate::interrupts::Interrupts;

/// Each pod's name and answer, and why there are no more.
pub fn ask<T: DeserializeOwned>(
    pod_task: &PodTask<'_>,
    interrupts: &Interrupts,
) -> (BTreeMap<String, T>, Vec<Problem>) {
    let mut answers = BTreeMap::new();
    let mut roster = match reach(pod_task, None, interrupts) {
        Ok(roster) => roster,
        Err(problem) => return (answers, vec![problem]),
    };
    while !interrupts.must_finish()
        && roster.names().any(|name| !answers.contains_key(name) && !roster.is_silent(name))
    {
        if let Some((name, Message::End(answer))) = roster.hear() {
            // One that cannot be read counts as none, once the link has closed.
            answers.extend(serde_json::from_value(answer).map(|answer| (name, answer)));
        }
    }
    let missing: Vec<_> = roster.names().filter(|name| !answers.contains_key(*name)).cloned().collect();
    let complaints = roster.end(missing.is_empty());
    for name in missing {
        let problem = Problem::new(Cause::Abandoned, format!("no result from pod {name}"));
        roster.unreached.push(problem.details(complaints(&name)));
    }
    (answers, roster.unreached)
}
