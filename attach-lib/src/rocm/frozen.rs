//! The settings that a job's first attach has frozen.
//!
//! rocprofv3's tool aborts the job when a re-attach changes what it collects, or ignores the change. Variables
//! stay in the job, so leaving one out is safe, and adding or changing one is not.

use std::ffi::{OsStr, OsString};

use super::libraries::entries;
use super::setting_kinds::{collects, short, thaws};
use super::{FirstTool, Job, Settings, Tool};
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::Environment;
use crate::text::{clipped, shown};

/// The first attach to a job, whoever made it.
pub struct FirstAttach<'a> {
    job: &'a Job,
    /// The string that ROCm remembers, and compares byte for byte.
    pub path: OsString,
    /// The tools that it loaded. AMD's 7.2 front end passes another path than these.
    pub tools: OsString,
}

impl<'a> FirstAttach<'a> {
    /// The first attach to `job`, if there has been one.
    pub fn of(job: &'a Job) -> Option<Self> {
        let FirstTool { path, libraries } = job.first_tool.clone()?;
        Some(Self { job, path, tools: libraries })
    }

    /// The short names of what it turned on.
    pub fn collected(&self) -> Vec<&str> {
        self.job.environment.iter().filter(|pair| collects(*pair)).map(|(name, _)| short(name)).collect()
    }

    /// Refuses other tools than the first attach's. The same files under other names will do.
    pub fn check_tools(&self, wanted: &[OsString]) -> Result<(), Problem> {
        let id = |path: &OsStr| self.job.view.as_ref().ok()?.find(path).ok().map(|entry| entry.id());
        let same =
            |(old, new): (&OsString, &OsString)| old == new || (id(old).is_some() && id(old) == id(new));
        let equal = |list: Vec<OsString>| list.len() == wanted.len() && list.iter().zip(wanted).all(same);
        if equal(entries(&self.tools)) || equal(entries(&self.path)) {
            return Ok(());
        }
        Err(self.other_tool(&shown(wanted.join(":".as_ref())), Control::ToolLibrary))
    }

    /// Refuses another profiler than the first attach's.
    pub(super) fn check_profiler(&self, wanted: Tool) -> Result<(), Problem> {
        if wanted == Tool::of(&self.tools) {
            return Ok(());
        }
        Err(self.other_tool(wanted.name(), Control::Profiler))
    }

    fn other_tool(&self, wanted: &str, control: Control) -> Problem {
        Problem::new(Cause::Settings, format!("pid {} has another tool already", self.job.process().pid()))
            .detail(format!("first attach: {}", clipped(&shown(&self.tools), 400)))
            .detail(format!("now:          {wanted}"))
            .detail("ROCm loads tools once in a process's life.")
            .fix(
                fix!["leave out ", control, ", and the first attach's tool is used."]
                    .or("attach with the first attach's profiler."),
            )
    }

    /// Refuses settings that would abort the job, and shows the difference.
    pub fn check_settings(&self, wanted: &Settings) -> Result<(), Problem> {
        let differences = differences(&self.job.environment, wanted);
        if differences.is_empty() {
            return Ok(());
        }
        Err(Problem::new(
            Cause::Settings,
            format!("pid {} cannot change what it collects", self.job.process().pid()),
        )
        .details(differences)
        .detail("These settings froze at its first attach, and ROCm ignores a change or aborts the job.")
        .fix(
            "leave out the options and ROCPROF_* variables that say what to collect, and the first attach's \
             are kept.",
        ))
    }
}

fn differences(had: &Environment, wanted: &Settings) -> Vec<String> {
    let show = |value: Option<&OsStr>| {
        value.map_or("unset".into(), |value| format!("'{}'", clipped(&shown(value), 60)))
    };
    let changed = wanted.iter().filter(|(name, value)| thaws(name, had.get(name), value));
    changed
        .map(|(name, value)| {
            format!("{}: was {}, now {}", shown(name), show(had.get(name)), show(Some(value)))
        })
        .collect()
}
