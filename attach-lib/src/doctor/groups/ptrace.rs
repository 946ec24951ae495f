//! Whether this process may trace at all.

use super::prelude::*;
use crate::doctor::viewpoint::kernel_file;
use crate::process::CAP_SYS_PTRACE;

pub(super) const CHECKS: &[Check] = &[
    Check::new("ptrace.yama", "Yama lets this login trace", yama),
    Check::new("ptrace.capability", "root has CAP_SYS_PTRACE", capability),
    Check::new("ptrace.seccomp", "no seccomp filter denies tracing", seccomp).probing(Probe::Process),
    Check::new("ptrace.hidepid", "/proc shows other users' jobs", hidepid),
    Check::new("ptrace.kernel", "the kernel is Linux 4.18 or later", kernel),
];

const PRIVILEGED: &str = "run rocattach with sudo; in a container, start that with --cap-add SYS_PTRACE.";

fn yama(cx: &Context<'_>) -> CheckResult {
    let scope = kernel_file(cx.options, "/proc/sys/kernel/yama/ptrace_scope", 64);
    let Some(scope) = scope.and_then(|text| text.parse::<u8>().ok()) else {
        return Ok(pass("Yama is not active"));
    };
    let setting = format!("kernel.yama.ptrace_scope is {scope}");
    Ok(match scope {
        0 => pass(setting),
        3.. => fail("Yama forbids all tracing, also for root")
            .detail(format!("{setting}."))
            .fix("ask the administrator: that setting can be lowered only by a reboot."),
        1 | 2 if cx.us.status.can(CAP_SYS_PTRACE) => {
            pass(format!("{setting}, which CAP_SYS_PTRACE overrides"))
        }
        // Reading a job's memory is under the same rule as tracing it.
        1 | 2 if cx.job().is_some() => pass(format!("{setting}, and this job may be traced all the same")),
        1 => warn("Yama lets this login trace only its own descendants")
            .detail(format!("{setting}."))
            .fix("run rocattach with sudo, or have the job allow it with prctl(PR_SET_PTRACER)."),
        2 => fail("Yama lets only CAP_SYS_PTRACE trace").detail(format!("{setting}.")).fix(PRIVILEGED),
    })
}

fn capability(cx: &Context<'_>) -> CheckResult {
    let status = &cx.us.status;
    if status.can(CAP_SYS_PTRACE) {
        return Ok(pass("CAP_SYS_PTRACE reaches any user's job"));
    }
    Ok(match status.uids[1] {
        // For a job that was named, target.process has the kernel's own answer.
        0 if cx.selected.is_none() => warn("root lacks CAP_SYS_PTRACE here, so it reaches only root's jobs")
            .fix("run rocattach as the job's user, or start the container with --cap-add SYS_PTRACE."),
        uid => pass(format!("without CAP_SYS_PTRACE, the jobs of uid {uid} are in reach")),
    })
}

fn seccomp(cx: &Context<'_>) -> CheckResult {
    if cx.us.status.filters == 0 {
        return Ok(pass("there is no filter on rocattach"));
    }
    let calls = [
        ("ptrace", libc::SYS_ptrace),
        ("process_vm_readv", libc::SYS_process_vm_readv),
        ("process_vm_writev", libc::SYS_process_vm_writev),
    ];
    let mut denied = Vec::new();
    for (name, number) in calls {
        let allowed = crate::sys::probes::filter_allows(number)
            .map_err(|errno| warn(format!("a seccomp filter is on, and cannot be tried out: {errno}")))?;
        if !allowed {
            denied.push(name);
        }
    }
    if denied.is_empty() {
        return Ok(pass("the filter on rocattach allows tracing"));
    }
    let message = format!("a seccomp filter on rocattach denies {}", denied.join(" and "));
    // Memory can also be read through /proc.
    let finding = if denied == ["process_vm_readv"] { warn(message) } else { fail(message) };
    Ok(finding.fix("run rocattach outside its sandbox, or start the container with --cap-add SYS_PTRACE."))
}

fn hidepid(cx: &Context<'_>) -> CheckResult {
    let mounts = kernel_file(cx.options, "/proc/self/mounts", 16 << 20).unwrap_or_default();
    let mut fields = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let options = fields.rfind(|fields| fields.get(1..3) == Some(&["/proc", "proc"]));
    let options = options.and_then(|fields| fields.get(3).copied()).unwrap_or_default();
    let value = |name| options.split(',').find_map(|option| option.strip_prefix(name));
    let Some(mode) = value("hidepid=").filter(|mode| !["0", "off"].contains(mode)) else {
        return Ok(pass("/proc hides no process"));
    };
    let status = &cx.us.status;
    let exempt = value("gid=").and_then(|gid| gid.parse().ok()).is_some_and(|gid| status.has_group(gid));
    if exempt || status.can(CAP_SYS_PTRACE) || cx.job().is_some() {
        return Ok(pass(format!("hidepid={mode} is not in this login's way")));
    }
    Ok(warn(format!("/proc hides other users' jobs (hidepid={mode})"))
        .fix("run rocattach as the job's user, or with sudo."))
}

fn kernel(cx: &Context<'_>) -> CheckResult {
    let release = kernel_file(cx.options, "/proc/sys/kernel/osrelease", 256).unwrap_or_default();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    let version = numbers.next().flatten().zip(numbers.next().flatten());
    let release = clipped(&release, 60);
    let newer = "use a node with Linux 4.18 or later.";
    Ok(match version {
        None => warn(format!("the kernel's version cannot be read from '{release}'")),
        Some(version) if version < (3, 15) => {
            fail(format!("Linux {release} lacks the locks that keep two attachers apart")).fix(newer)
        }
        Some(version) if version < (4, 18) => {
            warn(format!("Linux {release} is older than rocattach is made for")).fix(newer)
        }
        Some(_) => pass(format!("Linux {release}")),
    })
}
