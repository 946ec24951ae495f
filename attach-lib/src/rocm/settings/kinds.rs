//! Which of the tool's variables can change after a job's first attach.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::rocm::is_true;

/// Frozen on-off switches, besides those that end in `_TRACE`.
const SWITCHES: [&str; 5] = [
    "COUNTER_COLLECTION",
    "SPM_COUNTER_COLLECTION",
    "SELECTED_REGIONS",
    "SELECTED_REGIONS_REF_COUNT",
    "ATT_NO_INTERCEPT",
];
/// Parameters of thread trace that are switches.
const PARAMETER_SWITCHES: [&str; 3] = ["SERIALIZE_ALL", "NO_DETAIL", "TARGET_ONLY"];
/// Other frozen settings, besides the parameters of thread trace.
const VALUES: [&str; 14] = [
    "ATT_LIBRARY_PATH",
    "PC_SAMPLING_METHOD",
    "PC_SAMPLING_UNIT",
    "PC_SAMPLING_INTERVAL",
    "KERNEL_FILTER_INCLUDE_REGEX",
    "KERNEL_FILTER_EXCLUDE_REGEX",
    "KERNEL_FILTER_RANGE",
    "COUNTERS",
    "COUNTER_GROUPS",
    "EXTRA_COUNTERS_CONTENTS",
    "COUNTER_GROUPS_RANDOM_SEED",
    "COUNTER_GROUPS_INTERVAL",
    "OMPT_TRACE_OPERATIONS",
    "BENCHMARK_MODE",
];

/// The name of one of rocprofv3's variables without its prefix, or else nothing.
pub fn short(name: &OsStr) -> &str {
    name.to_str().and_then(|name| name.strip_prefix("ROCPROF_")).unwrap_or("")
}

/// Whether a variable is one of rocprofv3's or rocprof-sys's.
pub fn is_tool_setting(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b"ROCPROF_") || name.as_bytes().starts_with(b"ROCPROFSYS_")
}

fn is_switch(name: &str) -> bool {
    SWITCHES.contains(&name)
        || name.ends_with("_TRACE")
        || name.strip_prefix("ATT_PARAM_").is_some_and(|name| PARAMETER_SWITCHES.contains(&name))
}

/// Whether the first attach fixes a variable. The tool aborts the job if it changes, or reads it only once.
pub fn is_frozen(name: &OsStr) -> bool {
    let name = short(name);
    is_switch(name) || name.starts_with("ATT_PARAM_") || VALUES.contains(&name)
}

/// Whether `new` changes a frozen variable that is `old`.
pub fn thaws(name: &OsStr, old: Option<&OsStr>, new: &OsStr) -> bool {
    if is_switch(short(name)) {
        return is_true(old) != is_true(Some(new));
    }
    is_frozen(name) && old != Some(new)
}

/// Whether a variable turns some collection on.
pub fn collects((name, value): (&OsStr, &OsStr)) -> bool {
    let name = short(name);
    (name.ends_with("_TRACE") || name.ends_with("COUNTER_COLLECTION") || name == "PC_SAMPLING_METHOD")
        && is_true(Some(value))
        && value != "none"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_tool_compares_or_reads_once_cannot_change() {
        for (name, old, new, expected) in [
            ("KERNEL_TRACE", None, "1", true),
            ("KERNEL_TRACE", Some("1"), "0", true),
            ("KERNEL_TRACE", Some("1"), "true", false),
            ("KERNEL_TRACE", None, "0", false),
            ("ADVANCED_THREAD_TRACE", None, "1", true),
            ("KFD_QUEUE_TRACE", None, "1", true),
            ("OMPT_TRACE_OPERATIONS", None, "target", true),
            ("COUNTER_COLLECTION", None, "1", true),
            ("COUNTERS", Some("pmc: A"), "pmc: B", true),
            ("COUNTERS", Some("pmc: A"), "pmc: A", false),
            ("COUNTER_GROUPS", None, "pmc: A", true),
            ("ATT_PARAM_TARGET_CU", Some("1"), "2", true),
            ("ATT_PARAM_GPU_INDEX", Some("1"), "2", true),
            ("ATT_PARAM_TARGET_ONLY", None, "1", true),
            ("PC_SAMPLING_UNIT", Some("time"), "cycles", true),
            ("PC_SAMPLING_INTERVAL", Some("1"), "2", true),
            ("KERNEL_FILTER_INCLUDE_REGEX", None, "gemm", true),
            ("OUTPUT_FORMAT", Some("csv"), "json", false),
            ("STATS", Some("1"), "0", false),
        ] {
            let variable = format!("ROCPROF_{name}");
            assert_eq!(thaws(variable.as_ref(), old.map(OsStr::new), new.as_ref()), expected, "{name}");
        }
    }
}
