//! Facts about the machine that several groups, or a group and the diagnosis of a child, need.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::context::Context;
use super::rocm::Rocm;
use super::viewpoint::Viewpoint;
use crate::elf::Image;
use crate::process::{self, CAP_SYS_ADMIN, Entry, Environment, Maps, Pid, Process};
use crate::rocm::Job;
use crate::rocm::State;
use crate::rocm::devices::{DXG, Driver, KFD};
use crate::rocm::install::{Install, ROOT_VARIABLES, on_path};
use crate::text::for_terminal;

pub(super) const MODULE: &str = "/sys/module/amdgpu";
pub(super) const ROCR_MASK: &str = "ROCR_VISIBLE_DEVICES";
pub(super) const HIP_MASK: &str = "HIP_VISIBLE_DEVICES";
pub(super) const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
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

pub(super) fn driver_of(viewpoint: &Viewpoint) -> Driver {
    Driver::below(&viewpoint.view, &viewpoint.machine)
}

/// Whether the kernel has an AMD driver to offer, with or without its device here.
pub(super) fn kernel_has_driver(cx: &Context<'_>) -> bool {
    cx.us.find(MODULE).is_some() || driver_of(cx.us) != Driver::Neither
}

pub(super) fn main_device(viewpoint: &Viewpoint) -> Option<(&'static str, Entry)> {
    let path = if driver_of(viewpoint) == Driver::Dxg { DXG } else { KFD };
    Some((path, viewpoint.find(path)?))
}

pub(super) fn render_node_names(viewpoint: &Viewpoint) -> Vec<String> {
    let names = viewpoint.names("/dev/dri").into_iter().filter(|name| name.starts_with("renderD"));
    names.take(1024).map(|name| format!("/dev/dri/{name}")).collect()
}

/// What keeps a process from opening the GPU, if anything is seen to.
pub(super) fn gpu_obstacle(viewpoint: &Viewpoint) -> Option<String> {
    let Some((path, device)) = main_device(viewpoint) else { return Some(format!("{KFD} does not exist")) };
    (viewpoint.may_use(&device) == Some(false)).then(|| format!("{} may not open {path}", viewpoint.who()))
}

/// The variable that hides every GPU, if one does.
pub(super) fn hiding_mask(variables: &Environment) -> Option<&'static str> {
    // A list ends at its first invalid entry.
    let starts_invalid = |name| {
        variables
            .get(name)
            .is_some_and(|list| list.to_string_lossy().split(',').next().map(str::trim) == Some("-1"))
    };
    if variables.get(ROCR_MASK).is_some_and(OsStr::is_empty) || starts_invalid(ROCR_MASK) {
        return Some(ROCR_MASK);
    }
    let mask = if variables.filled(HIP_MASK).is_some() { HIP_MASK } else { CUDA_MASK };
    starts_invalid(mask).then_some(mask)
}

/// Whether the driver lets a process lock the GPU's counters.
pub(super) fn may_lock(status: &process::Status) -> bool {
    status.can(CAP_PERFMON) || status.can(CAP_SYS_ADMIN)
}

/// The other processes on the GPU that have a profiler loaded, and how many could not be looked at.
pub(super) fn profiled(cx: &Context<'_>) -> (Vec<String>, usize) {
    let pids = cx.us.names(GPU_PROCESSES).into_iter().filter_map(|name| name.parse().ok().map(Pid::from_raw));
    let others = pids.filter(|pid| !cx.shared.pids.contains(pid)).take(4096);
    let (mut found, mut unseen) = (Vec::new(), 0);
    for pid in others {
        let Ok(maps) = Process::open(pid).and_then(|process| Maps::read(&process)) else {
            unseen += 1;
            continue;
        };
        let name = format!("pid {pid} ({})", for_terminal(&maps.process().status().name));
        let has_one =
            maps.objects().iter().any(|object| PROFILERS.iter().any(|name| object.file.is_called(name)));
        // A tool stays loaded after a detach.
        let is_detached = |job: Job| {
            job.record().is_ok_and(|record| record.description.mark.is_some() && record.state == State::Idle)
        };
        if has_one && !Job::inspect(maps, None).is_ok_and(is_detached) {
            found.push(name);
        }
    }
    (found, unseen)
}

/// What is wrong with a library file, as the rest of a sentence.
pub(super) fn damage(file: &Entry) -> Option<String> {
    match Image::from_file(file.source().ok()?) {
        Ok(image) => (image.headers().file_size() > file.stat.st_size as u64).then(|| "is cut short".into()),
        Err(error) => Some(format!("is corrupt: {error}")),
    }
}

/// The variables of `viewpoint` that lead to another install than `rocm`, each with that install.
pub(super) fn other_installs(rocm: &Rocm<'_>, viewpoint: &Viewpoint) -> Vec<(&'static str, Install)> {
    let view = &viewpoint.view;
    let roots = ROOT_VARIABLES.into_iter().filter_map(|name| {
        Some((name, Install::at_or_in(view, Path::new(viewpoint.variables.filled(name)?))?))
    });
    let directories = viewpoint.paths("LD_LIBRARY_PATH").into_iter().take(256);
    let libraries = directories
        .filter_map(|directory| Some(("LD_LIBRARY_PATH", Install::with_libraries_in(view, &directory)?)));
    // A job's PATH is not ours to show, and an attach does not use it.
    let launcher = if viewpoint.is_ours { on_path(view, &viewpoint.variables, "rocprofv3") } else { None };
    let launcher = launcher.and_then(|program| Some(("PATH", Install::of_program(view, &program)?)));
    let all = roots.chain(libraries).chain(launcher);
    all.filter(|(_, install)| !install.is_same(&rocm.install)).take(8).collect()
}

/// The directories in which an install keeps its Python packages.
pub(super) fn package_directories(cx: &Context<'_>, rocm: &Rocm<'_>) -> Vec<PathBuf> {
    let mut names = cx.us.view.find(&rocm.install.lib).map(|lib| lib.names()).unwrap_or_default();
    names.retain(|name| name.as_encoded_bytes().starts_with(b"python3"));
    names.sort();
    names.into_iter().take(32).map(|name| rocm.install.lib.join(name).join("site-packages")).collect()
}

/// Why Python did not find `module`, if it is AMD's and the install shows why.
pub(super) fn missing_package(cx: &Context<'_>, module: &str) -> Option<String> {
    let name = module.split('.').next().filter(|name| ["rocprofv3", "rocpd"].contains(name))?;
    for directory in package_directories(cx, cx.rocm().ok()?) {
        if cx.us.view.find(directory.join(name)).is_ok() {
            return Some(format!("{} is not on PYTHONPATH", for_terminal(directory)));
        }
    }
    Some(format!("the install lacks its {name} package"))
}
