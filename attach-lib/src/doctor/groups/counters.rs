//! What hardware counters need beyond what traces do.

use super::driver::native_only;
use super::prelude::*;
use super::tools::{avail, gpus_listed};
use crate::doctor::facts::{may_lock, profiled};

const DEVICE: &[&str] = &["driver.device"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("counters.perfmon", "the GPU may be locked for counting", perfmon).after(DEVICE),
    Check::new("counters.other-profiler", "no other profiler is on the GPU", other_profiler).after(DEVICE),
    Check::new("counters.enumeration", "rocprofv3-avail lists counters", enumeration)
        .after(&["driver.access", "tools.avail-runs"])
        .probing(Probe::Gpu),
];

fn perfmon(cx: &Context<'_>) -> CheckResult {
    native_only(cx.viewpoint)?;
    if may_lock(&cx.viewpoint.status) {
        return Ok(pass(format!("{} has the capability", cx.viewpoint.who())));
    }
    Ok(warn(format!("{} lacks CAP_PERFMON", cx.viewpoint.who()))
        .detail("Traces do not need it. Counters may be inexact while others use the GPU.")
        .fix("for exact counters, start the job with CAP_PERFMON: in a container, by `--cap-add PERFMON`."))
}

fn other_profiler(cx: &Context<'_>) -> CheckResult {
    native_only(cx.viewpoint)?;
    let (found, unseen) = profiled(cx);
    if found.is_empty() {
        let passed = pass("none was seen among the GPU's processes");
        let line = format!("{unseen} of the GPU's processes could not be looked at.");
        return Ok(if unseen > 0 { passed.detail(line) } else { passed });
    }
    Ok(warn("another process on the GPU has a profiler loaded")
        .details(found.into_iter().take(8))
        .detail("If it collects counters on the same GPU, yours may be inexact.")
        .fix("collect counters when it has finished."))
}

fn enumeration(cx: &Context<'_>) -> CheckResult {
    let what = "`rocprofv3-avail info --pmc`";
    let listed = children::run_ok(cx, avail(cx)?.args(["info", "--pmc"]), what, Warn)?;
    let counters =
        listed.stdout.lines().any(|line| line.trim_start().to_ascii_lowercase().starts_with("counter_name"));
    Ok(match gpus_listed(&listed.stdout) {
        gpus @ 1.. if counters => pass(format!("it lists counters for {}", counted(gpus, "GPU"))),
        _ => children::explained(cx, warn(format!("{what} lists no counter")), &listed),
    })
}
