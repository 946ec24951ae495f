//! What a check is.

use serde::Serialize;

use super::context::Context;
use super::finding::CheckResult;

/// What a check does to find its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Probe {
    /// It only reads, or creates and removes one empty file.
    Passive,
    /// It may start a child process.
    Process,
    /// It starts a child that opens the GPU.
    Gpu,
}

/// One check.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Check {
    /// `group.name`.
    pub id: &'static str,
    /// What holds when it passes.
    pub title: &'static str,
    probe: Probe,
    /// The checks without which it has nothing to say.
    pub prerequisites: &'static [&'static str],
    #[serde(skip)]
    pub(super) run: fn(&Context<'_>) -> CheckResult,
}

impl Check {
    /// A passive check without prerequisites.
    pub(super) const fn new(
        id: &'static str,
        title: &'static str,
        run: fn(&Context<'_>) -> CheckResult,
    ) -> Self {
        Self { id, title, probe: Probe::Passive, prerequisites: &[], run }
    }

    pub(super) const fn after(self, prerequisites: &'static [&'static str]) -> Self {
        Self { prerequisites, ..self }
    }

    pub(super) const fn probing(self, probe: Probe) -> Self {
        Self { probe, ..self }
    }

    /// What it does to find its answer: `passive`, `process` or `gpu`.
    pub fn probe(&self) -> &'static str {
        match self.probe {
            Probe::Passive => "passive",
            Probe::Process => "process",
            Probe::Gpu => "gpu",
        }
    }

    /// The part of its id before the dot.
    pub fn group(&self) -> &'static str {
        self.id.split('.').next().unwrap_or(self.id)
    }
}
