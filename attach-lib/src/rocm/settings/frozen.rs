//! The settings that a job's first attach has frozen.
//!
//! rocprofv3's tool aborts the job when a re-attach changes what it collects, or ignores the change. Variables
//! stay in the job, so leaving one out is safe, and adding or changing one is not.

use std::ffi::{OsStr, OsString};

use super::kinds::thaws;
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::Environment;
use crate::rocm::loading::libraries::entries;
use crate::rocm::options::in_frozen_words;
use crate::rocm::{FirstTool, Job, Settings, Tool};
use crate::text::{clipped, for_terminal};

/// A command that is longer than this is not shown.
const LONGEST_COMMAND: usize = 4000;

impl FirstTool {
    /// Refuses other tools than the first attach's. The same files under other names will do.
    pub fn check_tools(&self, job: &Job, wanted: &[OsString]) -> Result<(), Problem> {
        let id = |path: &OsStr| job.files()?.find(path).ok().map(|entry| entry.id());
        let same =
            |(old, new): (&OsString, &OsString)| old == new || (id(old).is_some() && id(old) == id(new));
        let equal = |list: Vec<OsString>| list.len() == wanted.len() && list.iter().zip(wanted).all(same);
        if equal(entries(&self.libraries)) || equal(entries(&self.path)) {
            return Ok(());
        }
        Err(self.other_tool(job, &for_terminal(wanted.join(":".as_ref())), Control::ToolLibrary))
    }

    /// Refuses another profiler than the first attach's.
    pub fn check_profiler(&self, job: &Job, wanted: Tool) -> Result<(), Problem> {
        if wanted == Tool::of(&self.libraries) {
            return Ok(());
        }
        Err(self.other_tool(job, wanted.name(), Control::Profiler))
    }

    fn other_tool(&self, job: &Job, wanted: &str, control: Control) -> Problem {
        Problem::new(Cause::Settings, format!("pid {} has another tool already", job.process().pid()))
            .detail(format!("first attach: {}", clipped(&for_terminal(&self.libraries), 400)))
            .detail(format!("now:          {wanted}"))
            .detail("ROCm loads tools once in a process's life.")
            .fix(
                fix!["leave out ", control, ", and the first attach's tool is used."]
                    .or("attach with the first attach's profiler."),
            )
    }
}

/// Refuses settings that would abort the job, and shows the difference.
pub fn check_frozen(job: &Job, wanted: &Settings) -> Result<(), Problem> {
    let differences = differences(&job.environment, wanted);
    if differences.is_empty() {
        return Ok(());
    }
    Err(Problem::new(Cause::Settings, format!("pid {} cannot change what it collects", job.process().pid()))
        .details(differences)
        .detail("These settings froze at its first attach, and ROCm ignores a change or aborts the job.")
        .fix(both_next_time(job, wanted)))
}

/// What to do now, and the command that collects the first attach's choice and `wanted` together.
fn both_next_time(job: &Job, wanted: &Settings) -> Fix {
    let now = "leave out the options and ROCPROF_* variables that say what to collect, and the first \
                   attach's are kept.";
    let mut fix = fix![now, " After the job's next start, `rocattach ", Control::Pid, " PID"];
    let words = in_frozen_words(job.environment.iter().chain(wanted.iter()));
    if words.iter().map(String::len).sum::<usize>() > LONGEST_COMMAND {
        return now.into();
    }
    for word in words {
        let is_option = word.starts_with('-');
        fix = fix.then(if is_option { fix![" ", word] } else { fix![" ", Control::Variable, " ", word] });
    }
    fix.then("` collects both.").or(now)
}

fn differences(had: &Environment, wanted: &Settings) -> Vec<String> {
    let show = |value: Option<&OsStr>| {
        value.map_or("unset".into(), |value| format!("'{}'", clipped(&for_terminal(value), 60)))
    };
    let changed = wanted.iter().filter(|(name, value)| thaws(name, had.get(name), value));
    changed
        .map(|(name, value)| {
            format!("{}: was {}, now {}", for_terminal(name), show(had.get(name)), show(Some(value)))
        })
        .collect()
}
