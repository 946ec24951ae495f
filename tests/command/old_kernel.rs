//! Linux 5.10 under emulation. It has Yama, and no `PROCMAP_QUERY`.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::BINARY;
use elf_fixtures::{Cc, Install, RootFs, scratch_dir};

/// For a job that does not invite a tracer, as the stand-in does by itself.
const UNWILLING: &str = "#include <sys/syscall.h>\n#include <unistd.h>
    int prctl(int what, long a, long b, long c, long d) {
        return what == 0x59616d61 ? 0 : syscall(SYS_prctl, what, a, b, c, d);
    }";

/// Boots the kernel in `tools` with `root` as its initramfs, and gives what it prints.
fn boot(tools: &Path, root: &RootFs) -> String {
    let (scratch, busybox) = (scratch_dir(), tools.join("bin/busybox"));
    let image = scratch.path().join("initramfs");
    let mut pack = Command::new("sh");
    pack.args(["-c", "find . | \"$0\" cpio -o -H newc >\"$1\""]).args([&busybox, &image]);
    assert!(pack.current_dir(root.path()).output().unwrap().status.success());

    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|path| tools.join(path));
    let mut qemu = Command::new("timeout");
    qemu.arg("300").arg(tools.join("usr/bin/qemu-system-x86_64"));
    qemu.env("LD_LIBRARY_PATH", std::env::join_paths(&libraries).unwrap());
    qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    for (option, path) in [("-L", "usr/share/qemu"), ("-L", "usr/share/seabios"), ("-kernel", "vmlinuz")] {
        qemu.arg(option).arg(tools.join(path));
    }
    qemu.args(
        "-accel tcg -cpu max -m 768 -nodefaults -nic none -display none -serial stdio -no-reboot".split(' '),
    );
    qemu.args(["-append", "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off", "-initrd"]).arg(image);
    let output = qemu.output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).replace('\r', "")
}

#[test]
#[ignore = "needs the old kernel and QEMU that .ci/fetch-old-kernel fetches, in ROCATTACH_TEST_KERNEL"]
fn a_capture_a_kill_in_the_call_and_each_scope_of_yama() {
    let tools = PathBuf::from(std::env::var_os("ROCATTACH_TEST_KERNEL").unwrap());
    let root = Install::builder().root_fs();
    root.add_program(BINARY, "/usr/bin/rocattach");
    assert!(Command::new("strip").arg(root.outside("/usr/bin/rocattach")).status().unwrap().success());
    Cc::library("libunwilling.so", UNWILLING).build_into(root.outside("/usr/lib"));
    fs::create_dir(root.outside("/bin")).unwrap();
    fs::copy(tools.join("bin/busybox"), root.outside("/bin/busybox")).unwrap();
    fs::write(root.outside("/init"), include_str!("old_kernel.sh")).unwrap();
    fs::set_permissions(root.outside("/init"), Permissions::from_mode(0o755)).unwrap();

    let console = boot(&tools, &root);
    let (mut steps, mut output) = (BTreeMap::new(), String::new());
    for line in console.lines() {
        match line.strip_prefix("@ ").and_then(|rest| rest.split_once(' ')) {
            Some((name, code)) => drop(steps.insert(name, (code, std::mem::take(&mut output)))),
            None => output += &format!("{line}\n"),
        }
    }
    for (name, code, says) in [
        ("kernel", "0", "5.10."),
        ("capture", "0", "-capture2/"),
        ("killed", "137", ""),
        ("stop", "0", "-capture3/"),
        ("user-1", "3", "ptrace_scope = 1"),
        ("root-1", "0", "-capture"),
        ("user-2", "3", "ptrace_scope = 2"),
        ("root-2", "0", "-capture"),
        ("job", "0", "ok"),
        ("willing-1", "0", "-capture1/"),
        ("root-3", "3", "ptrace_scope = 3"),
        ("willing-job", "0", "ok"),
    ] {
        let step = steps.get(name);
        assert!(step.is_some_and(|step| step.0 == code && step.1.contains(says)), "{name}, in:\n{console}");
    }
}
