//! Whether the job, or this login, is in a container or a virtual machine.

use super::driver::{driver_of, kernel_has_driver, render_node_names};
use crate::doctor::check::{Check, Finding, Verdict, blocked_by, pass, warn};
use crate::doctor::place::kernel_file;
use crate::doctor::site::Site;
use crate::rocm::devices::Driver;
use crate::text::clipped;

pub(super) const CHECKS: &[Check] = &[
    Check::new("container.detected", "whether this is a container is known", detected),
    Check::new("container.devices", "a container has the GPU's devices", devices),
    Check::new("container.hypervisor", "whether this is a virtual machine is known", hypervisor),
];

/// What each runtime leaves in a container's root.
const MARKS: [(&str, &str); 4] = [
    ("/run/secrets/kubernetes.io", "Kubernetes"),
    ("/run/.containerenv", "Podman"),
    ("/.dockerenv", "Docker"),
    ("/.singularity.d", "Apptainer"),
];
/// What each runtime puts in a container's cgroup path.
const CGROUPS: [(&str, &str); 4] =
    [("kubepods", "Kubernetes"), ("/libpod-", "Podman"), ("/docker/", "Docker"), ("/docker-", "Docker")];

/// The runtime whose container the site is in, if it is in one.
pub(super) fn kind(site: &Site<'_>) -> Option<&'static str> {
    let marked = MARKS.iter().find(|(path, _)| site.place.find(path).is_some()).map(|(_, name)| *name);
    let by_cgroup = || match site.patient.filter(|_| !site.place.is_ours) {
        Some(patient) => patient.identity.as_ref()?.container.as_ref().map(|_| "OCI"),
        None => {
            let cgroups = kernel_file(site.options, "/proc/self/cgroup", 64 << 10)?;
            CGROUPS.iter().find(|(part, _)| cgroups.contains(part)).map(|(_, name)| *name)
        }
    };
    marked.or_else(by_cgroup)
}

/// Adds to a finding how the site's container gets the GPU's devices.
pub(super) fn pass_devices(site: &Site<'_>, finding: Finding) -> Finding {
    let devices = if driver_of(site.us) == Driver::Dxg {
        "--device /dev/dxg"
    } else {
        "--device /dev/kfd --device /dev/dri"
    };
    finding.fix(match kind(site) {
        Some("Kubernetes") => "request the resource amd.com/gpu in the pod's limits.".into(),
        Some("Apptainer") => "start the container with `--rocm`.".into(),
        _ => format!("start the container with `{devices}`."),
    })
}

fn detected(site: &Site<'_>) -> Verdict {
    let who = site.place.who();
    Ok(pass(
        kind(site)
            .map_or(format!("{who} is in no container"), |kind| format!("{who} is in a container ({kind})")),
    ))
}

fn devices(site: &Site<'_>) -> Verdict {
    if kind(site).is_none() {
        return Ok(pass("there is no container to pass them to"));
    }
    // The driver group has the failure. This says that the container is where to mend it.
    let lacks = |what| pass_devices(site, warn(format!("the container was not given {what}")));
    Ok(match driver_of(site.place) {
        Driver::Neither if kernel_has_driver(site) => lacks("the GPU's devices"),
        Driver::Neither => blocked_by("driver.device"),
        Driver::Kfd if render_node_names(site.place).is_empty() => lacks("/dev/dri"),
        Driver::Kfd | Driver::Dxg => pass("the container has them"),
    })
}

fn hypervisor(site: &Site<'_>) -> Verdict {
    // The first processor's entry is enough, and reading all of them is slow on a large machine.
    let cpu = kernel_file(site.options, "/proc/cpuinfo", 8 << 10).unwrap_or_default();
    let flags = cpu.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    if !flags.split(' ').any(|flag| flag == "hypervisor") {
        return Ok(pass("the processor reports no hypervisor"));
    }
    let vendor = site.us.read("/sys/class/dmi/id/sys_vendor").filter(|vendor| !vendor.is_empty());
    let vendor = vendor.map(|vendor| format!(" ({})", clipped(&vendor, 40))).unwrap_or_default();
    Ok(pass(format!("this is a virtual machine{vendor}"))
        .detail("That says nothing about how a GPU is attached."))
}
