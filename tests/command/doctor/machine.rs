//! A machine on disk for `--machine-root`, on which every check passes, and the doctor's report on it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf_fixtures::{Cc, Install, scratch_dir};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{BINARY, Run, public_binary};

/// The install, below the machine's root.
pub const ROCM: &str = "opt/rocm-7.2.4";
pub const AVAIL: &str = r#"printf 'GPU : 0\nName : gfx942\nCounter_Name : SQ_WAVES\n'"#;
pub const CAP_SYS_PTRACE: u64 = 1 << 19;
pub const CAP_PERFMON: u64 = 1 << 38;

pub struct Machine {
    _directory: TempDir,
    root: PathBuf,
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

impl Machine {
    /// No GPU, no ROCm and no Python.
    pub fn bare() -> Self {
        let directory = scratch_dir();
        let machine = Self { root: directory.path().into(), _directory: directory };
        machine.write("proc/sys/kernel/osrelease", "6.8.0-45-generic\n");
        machine.login(1000, 1000, &[44], CAP_PERFMON);
        machine
    }

    /// A GPU, and a login that may use it.
    pub fn with_gpu() -> Self {
        let machine = Self::bare();
        for device in ["dev/kfd", "dev/dri/renderD128"] {
            machine.write(device, "");
            machine.chmod(device, 0o666);
        }
        machine.write("sys/module/amdgpu/version", "6.12.12\n");
        machine.write("sys/class/kfd/kfd/topology/nodes/0/properties", "gfx_target_version 0\n");
        machine.write("sys/class/kfd/kfd/topology/nodes/1/properties", "gfx_target_version 90402\n");
        machine
    }

    /// A GPU, a whole ROCm and a Python.
    pub fn new() -> Self {
        let machine = Self::with_gpu();
        machine.install(ROCM);
        machine.link("rocm-7.2.4", "opt/rocm");
        machine.script("usr/bin/python3", "echo 3.12.3");
        machine
    }

    pub fn path(&self, below: impl AsRef<Path>) -> PathBuf {
        self.root.join(below)
    }

    /// A path as a report spells it.
    pub fn text(&self, below: &str) -> String {
        self.path(below).to_str().unwrap().into()
    }

    /// `below`, with the directories above it made and open to all.
    fn place(&self, below: impl AsRef<Path>) -> PathBuf {
        let path = self.path(below);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        for directory in path.ancestors().skip(1).take_while(|directory| *directory != self.root) {
            fs::set_permissions(directory, Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    pub fn write(&self, below: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(below), contents).unwrap();
        self.chmod(below, 0o644);
    }

    pub fn chmod(&self, below: &str, mode: u32) {
        fs::set_permissions(self.path(below), Permissions::from_mode(mode)).unwrap();
    }

    pub fn link(&self, target: impl AsRef<Path>, below: &str) {
        let _ = fs::remove_file(self.path(below));
        symlink(target, self.place(below)).unwrap();
    }

    /// Removes all whose path begins with `start`, such as every name of a library.
    pub fn remove(&self, start: &str) {
        let start = self.path(start);
        for entry in fs::read_dir(start.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path()) {
            if entry.to_str().unwrap().starts_with(start.to_str().unwrap()) {
                fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry)).unwrap();
            }
        }
    }

    /// Writes a shell script. Another process makes the file, so that no fork of ours holds it open.
    pub fn script(&self, below: &str, body: &str) {
        self.write("script", format!("#!/bin/sh\n{body}\n"));
        run(Command::new("install").arg(self.path("script")).arg(self.place(below)));
    }

    /// Puts a library at `below`.
    pub fn library(&self, below: &str, library: Cc) {
        let _ = fs::remove_file(self.path(below));
        fs::copy(library.build(), self.place(below)).unwrap();
    }

    /// Writes a whole ROCm at `root`.
    pub fn install(&self, root: &str) {
        run(Command::new("cp").arg("-a").arg(Install::new().lib()).arg(self.place(format!("{root}/lib"))));
        for name in [
            "libhsa-runtime64.so.1",
            "libamdhip64.so.7",
            "librocprof-trace-decoder.so",
            "librocprofiler-sdk-roctx.so.1",
            "rocprofiler-sdk/librocprofv3-list-avail.so.1",
            "rocprofiler-sdk/librocprofiler-sdk-tool-kokkosp.so.1",
        ] {
            self.library(&format!("{root}/lib/{name}"), Cc::library("libempty.so", "int nothing;"));
        }
        for name in ["rocprofv3", "rocprof-attach", "rocpd"] {
            self.script(&format!("{root}/bin/{name}"), "");
        }
        self.script(&format!("{root}/bin/rocprofv3-avail"), AVAIL);
        self.write(&format!("{root}/share/rocprofiler-sdk/config.yaml"), "");
        self.write(&format!("{root}/.info/version"), "7.2.4\n");
    }

    /// Says who the doctor is to take itself for.
    pub fn login(&self, uid: u32, gid: u32, groups: &[u32], capabilities: u64) {
        let groups: String = groups.iter().map(|gid| format!("{gid} ")).collect();
        let status = format!(
            "Uid:\t{uid} {uid} {uid} {uid}\nGid:\t{gid} {gid} {gid} {gid}\nGroups:\t{groups}\nCapEff:\t{capabilities:x}\n"
        );
        self.write("proc/self/status", status);
    }

    /// The group that owns the machine's files.
    pub fn gid(&self) -> u32 {
        self.root.metadata().unwrap().gid()
    }

    /// `command`, which ends in the binary, as the doctor on this machine with no variable but `PATH`.
    pub fn through(&self, mut command: Command, arguments: &str) -> Run {
        command.env_clear().env("PATH", self.path("usr/bin"));
        Run::of(command, "doctor --machine-root").arg(&self.root).args(arguments)
    }

    pub fn doctor(&self, arguments: &str) -> Run {
        self.through(Command::new(BINARY), arguments)
    }

    /// The doctor as a user for whom modes count.
    pub fn unprivileged(&self, arguments: &str) -> Run {
        let mut command = Command::new(public_binary());
        if nix::unistd::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        self.through(command, arguments)
    }

    /// The report on the checks that `only` names.
    #[track_caller]
    pub fn check(&self, only: &str) -> DoctorJson {
        self.doctor(&format!("--only {only}")).report()
    }
}

/// The doctor's JSON.
pub struct DoctorJson(pub Value);

pub trait Doctor {
    /// Runs it for its JSON, and panics unless the exit code fits that.
    fn report(self) -> DoctorJson;
}

impl Doctor for Run {
    #[track_caller]
    fn report(self) -> DoctorJson {
        let ran = self.args("--json").run();
        let report = DoctorJson(ran.json());
        assert_eq!(
            ran.code,
            Some(i32::from(!report.with("fail").is_empty())),
            "{}{}",
            ran.stdout,
            ran.stderr
        );
        assert_eq!(report.with("error"), [""; 0], "{}", ran.stdout);
        report
    }
}

impl DoctorJson {
    pub fn checks(&self) -> &[Value] {
        self.0["checks"].as_array().unwrap()
    }

    /// The ids of the checks with this status.
    pub fn with(&self, status: &str) -> Vec<&str> {
        self.checks()
            .iter()
            .filter(|check| check["status"] == status)
            .map(|check| check["id"].as_str().unwrap())
            .collect()
    }

    #[track_caller]
    pub fn get(&self, id: &str) -> &Value {
        self.checks()
            .iter()
            .find(|check| check["id"] == id)
            .unwrap_or_else(|| panic!("no {id} in {:#}", self.0))
    }

    /// Panics unless the check `id` has `status`, and each of `parts` in what it says.
    #[track_caller]
    pub fn has(&self, id: &str, status: &str, parts: &[&str]) -> &Self {
        let check = self.get(id);
        assert_eq!(check["status"], status, "{check:#}");
        let said = Value::from_iter(
            ["message", "details", "diagnoses", "fix", "commands"].map(|key| check[key].clone()),
        );
        for part in parts {
            assert!(said.to_string().contains(part), "{part:?} is not in {check:#}");
        }
        self
    }

    /// Panics unless `id` fails in this way, and no other check does.
    #[track_caller]
    pub fn fails_only(&self, id: &str, parts: &[&str]) -> &Self {
        assert_eq!(self.with("fail"), [id], "{:#}", self.0);
        self.has(id, "fail", parts)
    }
}
