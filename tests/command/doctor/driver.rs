//! The ptrace, driver, counters and container groups: what the kernel and its devices allow.

use elf_fixtures::{Install, deny};

use super::machine::{CAP_SYS_PTRACE, Doctor, Machine};
use crate::support::{BINARY, start, stop};

#[test]
fn yama_counts_by_its_scope_and_our_capability() {
    let machine = Machine::bare();
    for (capabilities, statuses) in
        [(0, ["pass", "warn", "fail", "fail"]), (CAP_SYS_PTRACE, ["pass", "pass", "pass", "fail"])]
    {
        machine.login(1000, 1000, &[], capabilities);
        for (scope, status) in statuses.iter().enumerate() {
            machine.write("proc/sys/kernel/yama/ptrace_scope", format!("{scope}\n"));
            machine.check("ptrace.yama").has("ptrace.yama", status, &[&format!("ptrace_scope is {scope}")]);
        }
    }
    let job = Install::new().job().spawn();
    machine.check(&format!("target -p {}", job.pid())).fails_only("ptrace.yama", &["reboot"]).has(
        "target.tool",
        "skip",
        &["ptrace.yama"],
    );
}

#[test]
fn root_without_the_capability_warns() {
    let machine = Machine::bare();
    machine.login(0, 0, &[], 0);
    machine.check("ptrace").has("ptrace.capability", "warn", &["--cap-add SYS_PTRACE"]);
    machine.login(0, 0, &[], CAP_SYS_PTRACE);
    machine.check("ptrace").has("ptrace.capability", "pass", &[]);
}

#[test]
fn a_real_seccomp_filter_is_tried_out() {
    let machine = Machine::bare();
    machine.remove("proc/self/status");
    let under = |calls: &[&str]| machine.through(deny(calls, BINARY), "--only ptrace.seccomp").report();
    under(&["statx"]).has("ptrace.seccomp", "pass", &["allows"]);
    under(&["ptrace"]).fails_only("ptrace.seccomp", &["denies ptrace"]);
    under(&["process_vm_writev"]).fails_only("ptrace.seccomp", &["denies process_vm_writev"]);
}

#[test]
fn hidepid_warns_unless_the_login_is_exempt() {
    let machine = Machine::bare();
    for (options, status) in [
        ("rw,hidepid=invisible", "warn"),
        ("hidepid=2,gid=7", "warn"),
        ("hidepid=2,gid=44", "pass"),
        ("hidepid=off", "pass"),
    ] {
        machine.write("proc/self/mounts", format!("proc /proc proc rw 0 0\nproc /proc proc {options} 0 0\n"));
        machine.check("ptrace.hidepid").has("ptrace.hidepid", status, &[]);
    }
}

#[test]
fn an_old_kernel_is_named() {
    let machine = Machine::bare();
    for (release, status) in
        [("4.18.0-553.el8_10", "pass"), ("4.15.0", "warn"), ("3.10.0-1160.el7", "fail"), ("odd", "warn")]
    {
        machine.write("proc/sys/kernel/osrelease", release);
        machine.check("ptrace.kernel").has("ptrace.kernel", status, &[release]);
    }
}

#[test]
fn each_missing_part_of_the_driver_is_one_failure() {
    for (part, id) in [
        ("dev/kfd", "driver.device"),
        ("dev/dri", "driver.render-nodes"),
        ("sys/module/amdgpu", "driver.amdgpu"),
        ("sys/class/kfd/kfd/topology/nodes/1", "driver.topology"),
    ] {
        let machine = Machine::with_gpu();
        machine.remove(part);
        machine.check("driver").fails_only(id, &[]);
    }
    let machine = Machine::with_gpu();
    machine.remove("sys/module/amdgpu/version");
    machine.check("driver").has("driver.amdgpu", "pass", &["kernel's own"]);
}

#[test]
fn a_closed_device_names_the_group_to_join() {
    let machine = Machine::with_gpu();
    machine.login(1000, machine.gid() + 1, &[], 0);
    machine.write("etc/passwd", format!("ann:x:1000:{}::/home/ann:/bin/sh\n", machine.gid() + 1));
    machine.write("etc/group", format!("render:x:{}:bob\n", machine.gid()));
    machine.chmod("dev/dri/renderD128", 0o060);
    let check = || machine.unprivileged("--only driver").report();
    check().fails_only("driver.render-nodes", &["renderD128", "sudo usermod -aG render ann"]);
    machine.chmod("dev/kfd", 0o060);
    check().fails_only("driver.access", &["/dev/kfd", "sudo usermod -aG render ann"]);
    let text = machine.unprivileged("--only driver").exits(1).stdout;
    assert_eq!(text.matches("usermod").count(), 1, "{text}");
    machine.chmod("dev/kfd", 0o000);
    check().fails_only("driver.access", &["chmod g+rw /dev/kfd"]);
}

#[test]
fn membership_compares_the_account_with_the_login() {
    let machine = Machine::with_gpu();
    machine.chmod("dev/kfd", 0o660);
    for group in ["render", "video"] {
        let id = format!("driver.{group}-group");
        let with = |primary: u32, members: &str, (uid, gid, groups): (u32, u32, &[u32])| {
            machine.write("etc/passwd", format!("ann:x:1000:{primary}::/:/bin/sh\n"));
            machine.write("etc/group", format!("{group}:x:110:{members}\n"));
            machine.login(uid, gid, groups, 0);
            machine.check(&id)
        };
        with(100, "anna", (1000, 100, &[])).has(&id, "warn", &[&format!("usermod -aG {group} ann")]);
        with(100, "bob,ann", (1000, 100, &[])).has(&id, "warn", &[&format!("newgrp {group}")]);
        with(110, "", (1000, 100, &[])).has(&id, "warn", &["newgrp"]);
        with(100, "ann", (1000, 100, &[110])).has(&id, "pass", &[]);
        with(110, "", (1000, 110, &[])).has(&id, "pass", &[]);
        with(100, "", (0, 0, &[])).has(&id, "pass", &["root"]);
    }
}

#[test]
fn on_wsl_the_bridge_stands_in_and_kfd_wins() {
    const DETECTION: &str = "HSA_ENABLE_DXG_DETECTION";
    let machine = Machine::bare();
    machine.write("dev/dxg", "");
    machine.chmod("dev/dxg", 0o666);
    let with = |value| machine.doctor("--only driver").env(DETECTION, value).report();
    with("1").fails_only("driver.wsl", &["libdxcore.so"]);
    machine.write("usr/lib/wsl/lib/libdxcore.so", "");
    with("1").fails_only("driver.wsl", &["librocdxg.so"]);
    machine.write("opt/rocm/lib/librocdxg.so.1", "");
    assert_eq!(with("1").with("pass"), ["driver.device", "driver.access", "driver.wsl"]);
    with("1").has("driver.amdgpu", "skip", &["WSL2"]);
    with("0").fails_only("driver.wsl", &["export HSA_ENABLE_DXG_DETECTION=1"]);
    machine.check("driver").has("driver.wsl", "warn", &[DETECTION]);
    machine.write("dev/kfd", "");
    with("0").has("driver.wsl", "pass", &[]).has("driver.amdgpu", "fail", &[]);
}

#[test]
fn counters_want_cap_perfmon() {
    let machine = Machine::with_gpu();
    machine.login(1000, 1000, &[], 0);
    machine.check("counters.perfmon").has("counters.perfmon", "warn", &["CAP_PERFMON"]);
}

#[test]
fn another_profiler_on_the_gpu_is_named_while_it_is_attached() {
    const ID: &str = "counters.other-profiler";
    let (machine, job) = (Machine::with_gpu(), Install::new().job().spawn());
    machine.write(&format!("sys/class/kfd/kfd/proc/{}/pasid", job.pid()), "");
    machine.check(ID).has(ID, "pass", &[]);
    let _started = start(&job).exits(0);
    machine.check(ID).has(ID, "warn", &[&format!("pid {}", job.pid())]);
    stop(&job).exits(0);
    machine.check(ID).has(ID, "pass", &[]);
}

#[test]
fn a_container_is_detected_and_told_how_to_get_its_devices() {
    let machine = Machine::with_gpu();
    machine.check("container").has("container.detected", "pass", &["no container"]);
    machine.write(".dockerenv", "");
    machine.check("container").has("container.detected", "pass", &["Docker"]).has(
        "container.devices",
        "pass",
        &[],
    );
    machine.remove("dev/dri");
    machine.check("container").has("container.devices", "warn", &["/dev/dri"]);
    machine.remove("dev/kfd");
    let flags = ["--device /dev/kfd --device /dev/dri"];
    machine.check("container,driver").fails_only("driver.device", &flags).has(
        "container.devices",
        "warn",
        &flags,
    );
    machine.remove(".dockerenv");
    machine.write("proc/self/cgroup", "0::/kubepods.slice/pod1\n");
    machine.check("container").has("container.devices", "warn", &["amd.com/gpu"]);
}

#[test]
fn a_hypervisor_is_reported_without_a_claim_about_the_gpu() {
    let machine = Machine::bare();
    machine.write("proc/cpuinfo", "flags\t: fpu sse\n");
    machine.check("container").has("container.hypervisor", "pass", &["no hypervisor"]);
    machine.write("proc/cpuinfo", "flags\t: fpu hypervisor sse\n");
    machine.write("sys/class/dmi/id/sys_vendor", "QEMU\n");
    machine.check("container").has(
        "container.hypervisor",
        "pass",
        &["virtual machine (QEMU)", "says nothing"],
    );
}
