//! Whether the job, or this login, is in a container or a virtual machine.

use super::prelude::*;
use crate::doctor::facts::{driver_of, kernel_has_driver, render_node_names};
use crate::doctor::viewpoint::kernel_file;
use crate::rocm::devices::Driver;

pub(super) const CHECKS: &[Check] = &[
    Check::new("container.detected", "whether this is a container is known", detected),
    Check::new("container.devices", "a container has the GPU's devices", devices),
    Check::new("container.hypervisor", "whether this is a virtual machine is known", hypervisor),
];

const KUBERNETES: &str = "Kubernetes";
const APPTAINER: &str = "Apptainer";
/// What each runtime leaves in a container's root.
const MARKS: [(&str, &str); 4] = [
    ("/run/secrets/kubernetes.io", KUBERNETES),
    ("/run/.containerenv", "Podman"),
    ("/.dockerenv", "Docker"),
    ("/.singularity.d", APPTAINER),
];
/// What each runtime puts in a container's cgroup path.
const CGROUPS: [(&str, &str); 4] =
    [("kubepods", KUBERNETES), ("/libpod-", "Podman"), ("/docker/", "Docker"), ("/docker-", "Docker")];

/// The runtime whose container the process is in, if it is in one.
pub(super) fn kind(cx: &Context<'_>) -> Option<&'static str> {
    let marked = MARKS.iter().find(|(path, _)| cx.viewpoint.find(path).is_some()).map(|(_, name)| *name);
    let by_cgroup = || {
        if !cx.viewpoint.is_ours {
            return cx.selected?.identity.as_ref()?.container.as_ref().map(|_| "OCI");
        }
        let cgroups = kernel_file(cx.options, "/proc/self/cgroup", 64 << 10)?;
        CGROUPS.iter().find(|(part, _)| cgroups.contains(part)).map(|(_, name)| *name)
    };
    marked.or_else(by_cgroup)
}

/// Adds to a finding how the container gets the GPU's devices.
pub(super) fn pass_devices(cx: &Context<'_>, finding: Finding) -> Finding {
    let devices = if driver_of(cx.us) == Driver::Dxg {
        "--device /dev/dxg"
    } else {
        "--device /dev/kfd --device /dev/dri"
    };
    finding.fix(match kind(cx) {
        Some(KUBERNETES) => "request the resource amd.com/gpu in the pod's limits.".into(),
        Some(APPTAINER) => "start the container with `--rocm`.".into(),
        _ => format!("start the container with `{devices}`."),
    })
}

fn detected(cx: &Context<'_>) -> CheckResult {
    let container = kind(cx).map_or("no container".into(), |kind| format!("a container ({kind})"));
    Ok(pass(format!("{} is in {container}", cx.viewpoint.who())))
}

fn devices(cx: &Context<'_>) -> CheckResult {
    if kind(cx).is_none() {
        return Ok(pass("there is no container to pass them to"));
    }
    // The driver group has the failure. This says that the container is where to fix it.
    let lacks = |what| pass_devices(cx, warn(format!("the container was not given {what}")));
    Ok(match driver_of(cx.viewpoint) {
        Driver::Neither if kernel_has_driver(cx) => lacks("the GPU's devices"),
        Driver::Neither => blocked_by("driver.device"),
        Driver::Kfd if render_node_names(cx.viewpoint).is_empty() => lacks("/dev/dri"),
        Driver::Kfd | Driver::Dxg => pass("the container has them"),
    })
}

fn hypervisor(cx: &Context<'_>) -> CheckResult {
    // The first processor's entry is enough, and reading all of them is slow on a large machine.
    let cpu = kernel_file(cx.options, "/proc/cpuinfo", 8 << 10).unwrap_or_default();
    let flags = cpu.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    if !flags.split(' ').any(|flag| flag == "hypervisor") {
        return Ok(pass("the processor reports no hypervisor"));
    }
    let vendor = cx.us.read("/sys/class/dmi/id/sys_vendor").filter(|vendor| !vendor.is_empty());
    let vendor = vendor.map(|vendor| format!(" ({})", clipped(&vendor, 40))).unwrap_or_default();
    Ok(pass(format!("this is a virtual machine{vendor}"))
        .detail("That says nothing about how a GPU is attached."))
}
