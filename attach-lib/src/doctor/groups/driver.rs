//! The kernel driver and its devices, as the job or this login finds them. No device is opened.

use std::path::Path;

use super::container;
use crate::doctor::check::{Check, Finding, Verdict, counted, fail, pass, skip, warn};
use crate::doctor::place::Place;
use crate::doctor::site::Site;
use crate::process::Entry;
use crate::rocm::devices::{DXG, Driver, Gfx, KFD};
use crate::rocm::install::versions_of;
use crate::text::{clipped, quoted, shown};

const DEVICE: &[&str] = &["driver.device"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("driver.device", "/dev/kfd exists, or on WSL2 /dev/dxg", device),
    Check::new("driver.access", "that device may be read and written", access).after(DEVICE),
    Check::new("driver.render-nodes", "a render node may be used", render_nodes).after(&["driver.access"]),
    Check::new("driver.render-group", "the login is in the render group", |site| membership(site, "render"))
        .after(DEVICE),
    Check::new("driver.video-group", "the login is in the video group", |site| membership(site, "video"))
        .after(DEVICE),
    Check::new("driver.amdgpu", "the amdgpu driver is loaded", amdgpu).after(DEVICE),
    Check::new("driver.topology", "the driver lists a GPU", topology).after(&["driver.amdgpu"]),
    Check::new("driver.wsl", "on WSL2, ROCm can reach Windows' driver", wsl).after(DEVICE),
];

const MODULE: &str = "/sys/module/amdgpu";
const DETECTION: &str = "HSA_ENABLE_DXG_DETECTION";

pub(super) fn driver_of(place: &Place) -> Driver {
    Driver::below(&place.view, &place.machine)
}

/// Whether the kernel has an AMD driver to offer, with or without its device here.
pub(super) fn kernel_has_driver(site: &Site<'_>) -> bool {
    site.us.find(MODULE).is_some() || driver_of(site.us) != Driver::Neither
}

/// Skips a check that is about the native driver.
pub(super) fn native_only(place: &Place) -> Result<(), Box<Finding>> {
    if driver_of(place) == Driver::Dxg { Err(skip("not used on WSL2").into()) } else { Ok(()) }
}

fn main_device(place: &Place) -> Option<(&'static str, Entry)> {
    let path = if driver_of(place) == Driver::Dxg { DXG } else { KFD };
    Some((path, place.find(path)?))
}

pub(super) fn render_node_names(place: &Place) -> Vec<String> {
    let names = place.names("/dev/dri").into_iter().filter(|name| name.starts_with("renderD"));
    names.take(1024).map(|name| format!("/dev/dri/{name}")).collect()
}

/// What keeps a process from opening the GPU, if anything is seen to.
pub(in crate::doctor) fn obstacle(place: &Place) -> Option<String> {
    let Some((path, device)) = main_device(place) else { return Some(format!("{KFD} does not exist")) };
    (place.may_use(&device) == Some(false)).then(|| format!("{} may not open {path}", place.who()))
}

fn device(site: &Site<'_>) -> Verdict {
    if let Some((path, _)) = main_device(site.place) {
        return Ok(pass(format!("{path} exists{}", if path == DXG { ", so this is WSL2" } else { "" })));
    }
    let missing =
        fail(format!("{KFD} does not exist{}", if site.place.is_ours { "" } else { " in the job's view" }));
    Ok(match (kernel_has_driver(site), container::kind(site).is_some()) {
        (true, true) => container::pass_devices(
            site,
            missing.detail("The host has the driver, and the container lacks its device."),
        ),
        (true, false) => missing
            .detail("The amdgpu driver is loaded, but its compute device is not here.")
            .fix("see what the driver says:")
            .command("sudo dmesg | grep -i -E 'amdgpu|kfd'"),
        (false, contained) => missing
            .detail("This machine has no AMD GPU, or its amdgpu driver is not loaded.")
            .fix(if contained {
                "if the host has an AMD GPU, load the driver there, and pass /dev/kfd and /dev/dri to the \
                 container:"
            } else {
                "if it has an AMD GPU, load the driver:"
            })
            .command("sudo modprobe amdgpu"),
    })
}

/// The fields of the first line of `/etc/passwd` or `/etc/group` that has `value` in field `index`.
fn record(place: &Place, file: &str, index: usize, value: &str) -> Option<Vec<String>> {
    let text = place.read(file)?;
    let line = text.lines().find(|line| line.split(':').nth(index) == Some(value))?;
    Some(line.splitn(5, ':').map(str::to_owned).collect())
}

fn account(place: &Place) -> Option<Vec<String>> {
    record(place, "/etc/passwd", 2, &place.status.uids[1].to_string())
}

/// Adds to a finding how its process gets the group `gid`.
fn join(site: &Site<'_>, gid: u32, finding: Finding) -> Finding {
    let place = site.place;
    if container::kind(site).is_some() {
        return finding.fix(format!(
            "start the container with `--group-add {gid}`, or under rootless Podman with `--group-add \
             keep-groups`."
        ));
    }
    let group = record(place, "/etc/group", 2, &gid.to_string()).unwrap_or_default();
    let account = account(place).unwrap_or_default();
    let (name, user) =
        (group.first().map_or(gid.to_string(), |name| quoted(clipped(name, 64))), account.first());
    let listed =
        group.get(3).zip(user).is_some_and(|(members, user)| members.split(',').any(|member| member == user));
    if listed || account.get(3) == Some(&gid.to_string()) {
        return finding
            .detail(format!("The account is in {name}, but {} began before it was added.", place.who()))
            .fix("log in again, or start the job from this shell:")
            .command(format!("newgrp {name}"));
    }
    let unnamed = format!("\"$(id -un {})\"", place.status.uids[1]);
    finding.fix("add the account to the group, then log in again:").command(format!(
        "sudo usermod -aG {name} {}",
        user.map_or(unnamed, |user| quoted(clipped(user, 64)))
    ))
}

fn has_group(place: &Place, gid: u32) -> bool {
    place.status.gids[3] == gid || place.status.groups.contains(&gid)
}

/// The failure of a process that may not use `device`.
fn denied(site: &Site<'_>, path: &str, device: &Entry) -> Finding {
    let (mode, gid) = (device.stat.st_mode & 0o777, device.stat.st_gid);
    let finding = fail(format!("{} may not read and write {path}", site.place.who()))
        .detail(format!("It has mode {mode:03o}, uid {} and gid {gid}.", device.stat.st_uid));
    match mode & 0o060 {
        0o060 if !has_group(site.place, gid) => join(site, gid, finding),
        0o060 => finding.fix(
            "its mode allows it, so a device cgroup denies it: ask the scheduler for a GPU, or pass the \
             device to the container.",
        ),
        _ => finding
            .fix("give the render group the device, as AMD's udev rules do:")
            .command(format!("sudo chgrp render {0} && sudo chmod g+rw {0}", quoted(path))),
    }
}

fn access(site: &Site<'_>) -> Verdict {
    let (path, device) = main_device(site.place).ok_or_else(|| fail("the device has just disappeared"))?;
    Ok(match site.place.may_use(&device) {
        Some(true) => pass(format!("{} may use {path}", site.place.who())),
        Some(false) => denied(site, path, &device),
        None => warn(format!("an ACL decides whether the job may use {path}"))
            .fix("see whether it names the job's user:")
            .command(format!("getfacl {path}")),
    })
}

fn render_nodes(site: &Site<'_>) -> Verdict {
    native_only(site.place)?;
    let nodes: Vec<_> = render_node_names(site.place)
        .into_iter()
        .filter_map(|path| Some((site.place.find(&path)?, path)))
        .collect();
    let usable = nodes.iter().filter(|(node, _)| site.place.may_use(node) != Some(false)).count();
    let none = || fail("there is no render node in /dev/dri");
    Ok(match nodes.first() {
        None if container::kind(site).is_some() => container::pass_devices(site, none()),
        None => none().fix("see what the driver says:").command("sudo dmesg | grep -i amdgpu"),
        Some((node, path)) if usable == 0 => denied(site, path, node),
        // A scheduler hands out some GPUs by denying the others.
        Some(_) => pass(format!("{usable} of {} may be used", counted(nodes.len(), "render node"))),
    })
}

fn membership(site: &Site<'_>, name: &str) -> Verdict {
    let place = site.place;
    native_only(place)?;
    if place.status.uids[1] == 0 {
        return Ok(pass("root needs no group"));
    }
    let Some(gid) = record(place, "/etc/group", 0, name).and_then(|group| group.get(2)?.parse().ok()) else {
        return Ok(pass(format!("there is no {name} group")));
    };
    let devices =
        render_node_names(place).into_iter().chain([KFD.into()]).filter_map(|path| place.find(path));
    let open_to_all = devices.into_iter().all(|device| device.stat.st_mode & 0o006 == 0o006);
    Ok(match () {
        () if has_group(place, gid) => pass(format!("{} is in {name}", place.who())),
        () if open_to_all => pass(format!("the devices are open to all, so {name} is not needed")),
        () => join(site, gid, warn(format!("{} is not in the {name} group", place.who()))),
    })
}

fn amdgpu(site: &Site<'_>) -> Verdict {
    native_only(site.place)?;
    if site.us.find(MODULE).is_none() {
        return Ok(fail("the amdgpu driver is not loaded")
            .detail(format!("{MODULE} does not exist."))
            .fix("load it on the host:")
            .command("sudo modprobe amdgpu"));
    }
    // Only the driver that DKMS builds has a version.
    let version = site.us.read(format!("{MODULE}/version")).filter(|version| !version.is_empty());
    Ok(pass(
        version
            .map_or("the kernel's own amdgpu".into(), |version| format!("amdgpu {}", clipped(&version, 40))),
    ))
}

fn topology(site: &Site<'_>) -> Verdict {
    let gpus = Gfx::below(&site.place.view, &site.place.machine);
    if gpus.is_empty() {
        return Ok(fail(format!("the driver lists no GPU for {}", site.place.who()))
            .detail("No node in /sys/class/kfd/kfd/topology is a GPU, or a cgroup hides them all.")
            .fix("ask the scheduler for a GPU, or see what the driver says:")
            .command("sudo dmesg | grep -i -E 'amdgpu|kfd'"));
    }
    let mut kinds: Vec<_> = gpus.iter().map(Gfx::to_string).collect();
    kinds.sort();
    kinds.dedup();
    Ok(pass(format!("{}: {}", counted(gpus.len(), "GPU"), clipped(&kinds.join(", "), 200))))
}

fn wsl(site: &Site<'_>) -> Verdict {
    let place = site.place;
    if driver_of(place) != Driver::Dxg {
        return Ok(pass(format!("{KFD} is used, so WSL2's bridge is not needed")));
    }
    let usual = [
        "usr/lib/wsl/lib",
        "usr/lib",
        "usr/lib64",
        "usr/lib/x86_64-linux-gnu",
        "usr/local/lib",
        "opt/rocm/lib",
    ];
    let directories: Vec<_> = (place.paths("LD_LIBRARY_PATH").into_iter().take(256))
        .chain(usual.map(|directory| place.machine.join(directory)))
        .chain(site.rocm().ok().map(|rocm| rocm.install.lib.clone()))
        .collect();
    let find = |name: &str| {
        directories.iter().find_map(|directory: &_| {
            versions_of(&place.view, &Path::new(directory).join(name)).into_iter().next()
        })
    };
    let (core, _) = find("libdxcore.so").ok_or_else(|| {
        fail("libdxcore.so is missing")
            .detail("Windows provides it in /usr/lib/wsl/lib.")
            .fix("update WSL from Windows with `wsl --update`; mount the file into a container.")
    })?;
    let (bridge, _) = find("librocdxg.so").ok_or_else(|| {
        fail("librocdxg.so is missing")
            .detail(format!("Without it ROCm finds no GPU behind {DXG}."))
            .fix("install AMD's librocdxg; mount the file into a container.")
    })?;
    let enable =
        |finding: Finding| finding.fix("before the job starts:").command(format!("export {DETECTION}=1"));
    Ok(match place.variables.get(DETECTION) {
        Some(value) if value == "1" => pass(format!("{} and {}", shown(core), shown(bridge))),
        Some(value) if value == "0" => enable(fail(format!("{DETECTION}=0 keeps ROCm from using {DXG}"))),
        _ => enable(warn(format!("{DETECTION} is not 1, which earlier ROCm releases need on WSL2"))),
    })
}
