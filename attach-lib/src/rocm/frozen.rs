//! The settings that a job's first attach has frozen, read from its live environment.
//!
//! rocprofv3's tool aborts the job when a re-attach changes what it collects. Variables stay in the
//! job, so leaving one out is safe, and adding or changing one is not.

use std::ffi::{OsStr, OsString};

use super::libraries::entries;
use super::{Job, Settings, Tool, is_true, names};
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::Environment;
use crate::text::{clipped, shown};

/// Frozen on-off switches, besides those that end in `_TRACE`.
const SWITCHES: [&str; 7] = [
    "COUNTER_COLLECTION",
    "SPM_COUNTER_COLLECTION",
    "SELECTED_REGIONS",
    "SELECTED_REGIONS_REF_COUNT",
    "ATT_NO_INTERCEPT",
    "ATT_PARAM_SERIALIZE_ALL",
    "ATT_PARAM_NO_DETAIL",
];
/// Other frozen settings, besides the parameters of thread trace.
const VALUES: [&str; 10] = [
    "ATT_LIBRARY_PATH",
    "PC_SAMPLING_METHOD",
    "PC_SAMPLING_UNIT",
    "KERNEL_FILTER_INCLUDE_REGEX",
    "KERNEL_FILTER_EXCLUDE_REGEX",
    "KERNEL_FILTER_RANGE",
    "EXTRA_COUNTERS_CONTENTS",
    "COUNTER_GROUPS_RANDOM_SEED",
    "COUNTER_GROUPS_INTERVAL",
    "BENCHMARK_MODE",
];

fn short(name: &OsStr) -> &str {
    name.to_str().and_then(|name| name.strip_prefix("ROCPROF_")).unwrap_or("")
}

/// Whether a variable turns some collection on.
pub(super) fn collects((name, value): (&OsStr, &OsStr)) -> bool {
    let name = short(name);
    (name.ends_with("_TRACE") || name.ends_with("COUNTER_COLLECTION") || name == "PC_SAMPLING_METHOD")
        && is_true(Some(value))
        && value != "none"
}

/// Whether sending `new` to a job that has `old` aborts it.
fn aborts(name: &OsStr, old: Option<&OsStr>, new: &OsStr) -> bool {
    let name = short(name);
    if SWITCHES.contains(&name) || (name.ends_with("_TRACE") && !name.starts_with("KFD_")) {
        return is_true(old) != is_true(Some(new));
    }
    let parameter = name
        .strip_prefix("ATT_PARAM_")
        .is_some_and(|parameter| !["GPU_INDEX", "TARGET_ONLY"].contains(&parameter));
    (parameter || VALUES.contains(&name)) && old != Some(new)
}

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
        // The variables alone may be inherited.
        job.environment.get(names::TOOL_ATTACHED).and(job.loaded(names::SDK_LIBRARY))?;
        let tools = job.environment.filled(names::TOOL_LIBRARIES)?;
        Some(Self {
            job,
            path: job.environment.filled(names::ATTACH_TOOL_LIBRARY).unwrap_or(tools).into(),
            tools: tools.into(),
        })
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
        .detail("These settings froze at its first attach, and ROCm aborts the job if one changes.")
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
    let changed = wanted.iter().filter(|(name, value)| aborts(name, had.get(name), value));
    changed
        .map(|(name, value)| {
            format!("{}: was {}, now {}", shown(name), show(had.get(name)), show(Some(value)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_a_compared_setting_aborts() {
        for (name, old, new, expected) in [
            ("KERNEL_TRACE", None, "1", true),
            ("KERNEL_TRACE", Some("1"), "0", true),
            ("KERNEL_TRACE", Some("1"), "true", false),
            ("KERNEL_TRACE", None, "0", false),
            ("ADVANCED_THREAD_TRACE", None, "1", true),
            ("KFD_QUEUE_TRACE", None, "1", false),
            ("OMPT_TRACE_OPERATIONS", None, "all", false),
            ("COUNTER_COLLECTION", None, "1", true),
            ("COUNTERS", Some("pmc: A"), "pmc: B", false),
            ("ATT_PARAM_TARGET_CU", Some("1"), "2", true),
            ("ATT_PARAM_GPU_INDEX", Some("1"), "2", false),
            ("PC_SAMPLING_UNIT", Some("time"), "cycles", true),
            ("PC_SAMPLING_INTERVAL", Some("1"), "2", false),
            ("KERNEL_FILTER_INCLUDE_REGEX", None, "gemm", true),
            ("OUTPUT_FORMAT", Some("csv"), "json", false),
        ] {
            assert_eq!(
                aborts(format!("ROCPROF_{name}").as_ref(), old.map(OsStr::new), new.as_ref()),
                expected,
                "{name}"
            );
        }
    }
}
