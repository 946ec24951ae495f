//! The kernel driver and its devices, as the job or this login finds them. No device is opened.

use super::container;
use super::prelude::*;
use crate::doctor::facts::{MODULE, driver_of, kernel_has_driver, main_device, render_node_names};
use crate::doctor::viewpoint::Viewpoint;
use crate::process::Entry;
use crate::rocm::devices::{DXG, Driver, Gfx, KFD};
use crate::rocm::install::versions_of;

const DEVICE: &[&str] = &["driver.device"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("driver.device", "/dev/kfd exists, or on WSL2 /dev/dxg", device),
    Check::new("driver.access", "that device may be read and written", access).after(DEVICE),
    Check::new("driver.render-nodes", "a render node may be used", render_nodes).after(&["driver.access"]),
    Check::new("driver.render-group", "the login is in the render group", |cx| membership(cx, "render"))
        .after(DEVICE),
    Check::new("driver.video-group", "the login is in the video group", |cx| membership(cx, "video"))
        .after(DEVICE),
    Check::new("driver.amdgpu", "the amdgpu driver is loaded", amdgpu).after(DEVICE),
    Check::new("driver.topology", "the driver lists a GPU", topology).after(&["driver.amdgpu"]),
    Check::new("driver.wsl", "on WSL2, ROCm can reach Windows' driver", wsl).after(DEVICE),
];

const DETECTION: &str = "HSA_ENABLE_DXG_DETECTION";

/// Skips a check that is about the native driver.
pub(super) fn native_only(viewpoint: &Viewpoint) -> Result<(), Box<Finding>> {
    if driver_of(viewpoint) == Driver::Dxg { Err(skip("not used on WSL2").into()) } else { Ok(()) }
}

fn device(cx: &Context<'_>) -> CheckResult {
    if let Some((path, _)) = main_device(cx.viewpoint) {
        return Ok(pass(format!("{path} exists{}", if path == DXG { ", so this is WSL2" } else { "" })));
    }
    let missing =
        fail(format!("{KFD} does not exist{}", if cx.viewpoint.is_ours { "" } else { " in the job's view" }));
    Ok(match (kernel_has_driver(cx), container::kind(cx).is_some()) {
        (true, true) => container::pass_devices(
            cx,
            missing.detail("The host has the driver, and the container lacks its device."),
        ),
        (true, false) => missing
            .detail("The amdgpu driver is loaded, but its compute device is not here.")
            .fix("see what the driver says:")
            .command("sudo dmesg | grep -i -E 'amdgpu|kfd'"),
        (false, in_container) => missing
            .detail("This machine has no AMD GPU, or its amdgpu driver is not loaded.")
            .fix(if in_container {
                "if the host has an AMD GPU, load the driver there, and pass /dev/kfd and /dev/dri to the \
                 container:"
            } else {
                "if it has an AMD GPU, load the driver:"
            })
            .command("sudo modprobe amdgpu"),
    })
}

/// The fields of the first line of `/etc/passwd` or `/etc/group` that has `value` in field `index`.
fn record(viewpoint: &Viewpoint, file: &str, index: usize, value: &str) -> Option<Vec<String>> {
    let text = viewpoint.read(file)?;
    let line = text.lines().find(|line| line.split(':').nth(index) == Some(value))?;
    Some(line.splitn(5, ':').map(str::to_owned).collect())
}

/// Adds to a finding how its process gets the group `gid`.
fn with_group_fix(cx: &Context<'_>, gid: u32, finding: Finding) -> Finding {
    let (viewpoint, uid) = (cx.viewpoint, cx.viewpoint.status.uids[1]);
    if container::kind(cx).is_some() {
        return finding.fix(format!(
            "start the container with `--group-add {gid}`, or under rootless Podman with `--group-add \
             keep-groups`."
        ));
    }
    let group = record(viewpoint, "/etc/group", 2, &gid.to_string()).unwrap_or_default();
    let account = record(viewpoint, "/etc/passwd", 2, &uid.to_string()).unwrap_or_default();
    let (name, user) =
        (group.first().map_or(gid.to_string(), |name| quoted(clipped(name, 64))), account.first());
    let listed =
        group.get(3).zip(user).is_some_and(|(members, user)| members.split(',').any(|member| member == user));
    if listed || account.get(3) == Some(&gid.to_string()) {
        return finding
            .detail(format!("The account is in {name}, but {} began before it was added.", viewpoint.who()))
            .fix("log in again, or start the job from this shell:")
            .command(format!("newgrp {name}"));
    }
    let unnamed = format!("\"$(id -un {uid})\"");
    let user = user.map_or(unnamed, |user| quoted(clipped(user, 64)));
    let fix = "add the account to the group, then log in again:";
    finding.fix(fix).command(format!("sudo usermod -aG {name} {user}"))
}

/// The failure of a process that may not use `device`.
fn denied(cx: &Context<'_>, path: &str, device: &Entry) -> Finding {
    let (mode, gid) = (device.stat.st_mode & 0o777, device.stat.st_gid);
    let finding = fail(format!("{} may not read and write {path}", cx.viewpoint.who()))
        .detail(format!("It has mode {mode:03o}, uid {} and gid {gid}.", device.stat.st_uid));
    match mode & 0o060 {
        0o060 if !cx.viewpoint.status.has_group(gid) => with_group_fix(cx, gid, finding),
        0o060 => finding.fix(
            "its mode allows it, so a device cgroup denies it: ask the scheduler for a GPU, or pass the \
             device to the container.",
        ),
        _ => finding
            .fix("give the render group the device, as AMD's udev rules do:")
            .command(format!("sudo chgrp render {0} && sudo chmod g+rw {0}", quoted(path))),
    }
}

fn access(cx: &Context<'_>) -> CheckResult {
    let (path, device) = main_device(cx.viewpoint).ok_or_else(|| fail("the device has just disappeared"))?;
    Ok(match cx.viewpoint.may_use(&device) {
        Some(true) => pass(format!("{} may use {path}", cx.viewpoint.who())),
        Some(false) => denied(cx, path, &device),
        None => warn(format!("an ACL decides whether the job may use {path}"))
            .fix("see whether it names the job's user:")
            .command(format!("getfacl {path}")),
    })
}

fn render_nodes(cx: &Context<'_>) -> CheckResult {
    native_only(cx.viewpoint)?;
    let nodes: Vec<_> = render_node_names(cx.viewpoint)
        .into_iter()
        .filter_map(|path| Some((cx.viewpoint.find(&path)?, path)))
        .collect();
    let usable = nodes.iter().filter(|(node, _)| cx.viewpoint.may_use(node) != Some(false)).count();
    let none = || fail("there is no render node in /dev/dri");
    Ok(match nodes.first() {
        None if container::kind(cx).is_some() => container::pass_devices(cx, none()),
        None => none().fix("see what the driver says:").command("sudo dmesg | grep -i amdgpu"),
        Some((node, path)) if usable == 0 => denied(cx, path, node),
        // A scheduler hands out some GPUs by denying the others.
        Some(_) => pass(format!("{usable} of {} may be used", counted(nodes.len(), "render node"))),
    })
}

fn membership(cx: &Context<'_>, name: &str) -> CheckResult {
    let viewpoint = cx.viewpoint;
    native_only(viewpoint)?;
    if viewpoint.status.uids[1] == 0 {
        return Ok(pass("root needs no group"));
    }
    let Some(gid) = record(viewpoint, "/etc/group", 0, name).and_then(|group| group.get(2)?.parse().ok())
    else {
        return Ok(pass(format!("there is no {name} group")));
    };
    let mut devices =
        render_node_names(viewpoint).into_iter().chain([KFD.into()]).filter_map(|path| viewpoint.find(path));
    let open_to_all = devices.all(|device| device.stat.st_mode & 0o006 == 0o006);
    if viewpoint.status.has_group(gid) {
        return Ok(pass(format!("{} is in {name}", viewpoint.who())));
    }
    if open_to_all {
        return Ok(pass(format!("the devices are open to all, so {name} is not needed")));
    }
    Ok(with_group_fix(cx, gid, warn(format!("{} is not in the {name} group", viewpoint.who()))))
}

fn amdgpu(cx: &Context<'_>) -> CheckResult {
    native_only(cx.viewpoint)?;
    if cx.us.find(MODULE).is_none() {
        return Ok(fail("the amdgpu driver is not loaded")
            .detail(format!("{MODULE} does not exist."))
            .fix("load it on the host:")
            .command("sudo modprobe amdgpu"));
    }
    // Only the driver that DKMS builds has a version.
    let version = cx.us.read(format!("{MODULE}/version")).filter(|version| !version.is_empty());
    let name = version.map(|version| format!("amdgpu {}", clipped(&version, 40)));
    Ok(pass(name.unwrap_or("the kernel's own amdgpu".into())))
}

fn topology(cx: &Context<'_>) -> CheckResult {
    let gpus = Gfx::below(&cx.viewpoint.view, &cx.viewpoint.machine);
    if gpus.is_empty() {
        return Ok(fail(format!("the driver lists no GPU for {}", cx.viewpoint.who()))
            .detail("No node in /sys/class/kfd/kfd/topology is a GPU, or a cgroup hides them all.")
            .fix("ask the scheduler for a GPU, or see what the driver says:")
            .command("sudo dmesg | grep -i -E 'amdgpu|kfd'"));
    }
    Ok(pass(format!("{}: {}", counted(gpus.len(), "GPU"), Gfx::listed(&gpus))))
}

fn wsl(cx: &Context<'_>) -> CheckResult {
    let viewpoint = cx.viewpoint;
    if driver_of(viewpoint) != Driver::Dxg {
        return Ok(pass(format!("{KFD} is used, so WSL2's bridge is not needed")));
    }
    let usual = "usr/lib/wsl/lib:usr/lib:usr/lib64:usr/lib/x86_64-linux-gnu:usr/local/lib:opt/rocm/lib";
    let directories: Vec<_> = (viewpoint.paths("LD_LIBRARY_PATH").into_iter().take(256))
        .chain(usual.split(':').map(|directory| viewpoint.machine.join(directory)))
        .chain(cx.rocm().ok().map(|rocm| rocm.install.lib.clone()))
        .collect();
    let find = |name: &str| {
        directories.iter().flat_map(|directory| versions_of(&viewpoint.view, &directory.join(name))).next()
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
    Ok(match viewpoint.variables.get(DETECTION) {
        Some(value) if value == "1" => pass(format!("{} and {}", for_terminal(core), for_terminal(bridge))),
        Some(value) if value == "0" => enable(fail(format!("{DETECTION}=0 keeps ROCm from using {DXG}"))),
        _ => enable(warn(format!("{DETECTION} is not 1, which earlier ROCm releases need on WSL2"))),
    })
}
