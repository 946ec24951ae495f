//! Gathers the answers of nodes or pods to a command that only looks.

use std::collections::BTreeMap;

use attach_lib::{Cause, Problem};
use serde::de::DeserializeOwned;

use super::roster::Roster;
use super::wire::Message;
use crate::interrupts::Interrupts;

/// Each one's name and answer, and why there are no more.
pub type Answers<T> = (BTreeMap<String, T>, Vec<Problem>);

impl Roster {
    /// Waits for each one's answer.
    pub fn answers<T: DeserializeOwned>(mut self, interrupts: &Interrupts) -> Answers<T> {
        let mut answers = BTreeMap::new();
        while !interrupts.must_finish()
            && self.names().any(|name| !answers.contains_key(name) && !self.is_silent(name))
        {
            if let Some((name, Message::End(answer))) = self.hear() {
                // One that cannot be read counts as none, once the link has closed.
                answers.extend(serde_json::from_value(answer).map(|answer| (name, answer)));
            }
        }
        let missing: Vec<_> = self.names().filter(|name| !answers.contains_key(*name)).cloned().collect();
        let complaints = self.end(missing.is_empty());
        for name in missing {
            let problem = Problem::new(Cause::Abandoned, format!("no result from {} {name}", self.noun()));
            self.unreached.push(problem.details(complaints(&name)));
        }
        (answers, self.unreached)
    }
}
