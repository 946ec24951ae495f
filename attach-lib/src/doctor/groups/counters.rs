//! What hardware counters need beyond what traces do.

use super::driver::native_only;
use super::tools::{avail, gpus_listed};
use crate::doctor::check::{Check, Probe, Status, Verdict, counted, pass, warn};
use crate::doctor::children;
use crate::doctor::site::Site;
use crate::process::{self, Maps, Pid, Process};
use crate::rocm::Job;
use crate::session::{Marker, State};
use crate::text::shown;

const DEVICE: &[&str] = &["driver.device"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("counters.perfmon", "the GPU may be locked for counting", perfmon).after(DEVICE),
    Check::new("counters.other-profiler", "no other profiler is on the GPU", other_profiler).after(DEVICE),
    Check::new("counters.enumeration", "rocprofv3-avail lists counters", enumeration)
        .after(&["driver.access", "tools.avail-runs"])
        .probing(Probe::Gpu),
];

const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
/// One directory for each process that has the GPU open, named by its pid on the host.
const GPU_PROCESSES: &str = "/sys/class/kfd/kfd/proc";
/// The libraries of the profilers that collect counters.
pub(super) const PROFILERS: [&str; 5] = [
    "librocprofiler-sdk-tool.so",
    "librocprof-sys.so",
    "librocprof-sys-dl.so",
    "librocprofiler64.so",
    "librocprofiler64v2.so",
];

/// Whether the driver lets a process lock the GPU's counters.
pub(in crate::doctor) fn may_lock(status: &process::Status) -> bool {
    status.can(CAP_PERFMON) || status.can(CAP_SYS_ADMIN)
}

fn perfmon(site: &Site<'_>) -> Verdict {
    native_only(site.place)?;
    if may_lock(&site.place.status) {
        return Ok(pass(format!("{} has the capability", site.place.who())));
    }
    Ok(warn(format!("{} lacks CAP_PERFMON", site.place.who()))
        .detail("Traces do not need it. Counters may be inexact while others use the GPU.")
        .fix("for exact counters, start the job with CAP_PERFMON: in a container, by `--cap-add PERFMON`."))
}

/// The other processes on the GPU that have a profiler loaded, and how many could not be looked at.
pub(in crate::doctor) fn profiled(site: &Site<'_>) -> (Vec<String>, usize) {
    let pids =
        site.us.names(GPU_PROCESSES).into_iter().filter_map(|name| name.parse().ok().map(Pid::from_raw));
    let others = pids.filter(|pid| !site.judged.contains(pid)).take(4096);
    let (mut found, mut unseen) = (Vec::new(), 0);
    for pid in others {
        let Ok(maps) = Process::open(pid).and_then(|process| Maps::read(&process)) else {
            unseen += 1;
            continue;
        };
        let name = format!("pid {pid} ({})", shown(&maps.process().status().name));
        let has_one =
            maps.objects().iter().any(|object| PROFILERS.iter().any(|name| object.file.is_called(name)));
        // A tool stays loaded after a detach.
        let is_detached = |job: Job| {
            Marker::of(&job).capture().is_ok_and(|mark| mark.is_some())
                && Marker::of(&job).state() == Ok(State::Idle)
        };
        found.extend((has_one && !Job::inspect(maps, None).is_ok_and(is_detached)).then_some(name));
    }
    (found, unseen)
}

fn other_profiler(site: &Site<'_>) -> Verdict {
    native_only(site.place)?;
    let (found, unseen) = profiled(site);
    let unseen = (unseen > 0).then(|| format!("{unseen} of the GPU's processes could not be looked at."));
    if found.is_empty() {
        return Ok(pass("none was seen among the GPU's processes").details(unseen));
    }
    Ok(warn("another process on the GPU has a profiler loaded")
        .details(found.into_iter().take(8))
        .detail("If it collects counters on the same GPU, yours may be inexact.")
        .fix("collect counters when it has finished."))
}

fn enumeration(site: &Site<'_>) -> Verdict {
    let what = "`rocprofv3-avail info --pmc`";
    let listed = children::succeed(site, avail(site)?.args(["info", "--pmc"]), what, Status::Warn)?;
    let counters =
        listed.stdout.lines().any(|line| line.trim_start().to_ascii_lowercase().starts_with("counter_name"));
    Ok(match gpus_listed(&listed.stdout) {
        gpus @ 1.. if counters => pass(format!("it lists counters for {}", counted(gpus, "GPU"))),
        _ => children::explained(site, warn(format!("{what} lists no counter")), &listed),
    })
}
