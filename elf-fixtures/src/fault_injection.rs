//! Running the attacher under adverse conditions.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::cc::{Cc, c_file};
use crate::files::{self, OrPanic};

/// A command that runs `program` with these system calls failing with ENOSYS.
///
/// It knows `openat2`, `pidfd_open`, `pidfd_send_signal`, `faccessat2`, `statx`,
/// `process_vm_readv`, `process_vm_writev`, `ioctl`, `setns` and `ptrace`.
pub fn deny(system_calls: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(Cc::program("deny", c_file!("tools/deny.c")).build());
    command.args(system_calls).arg("--").arg(program);
    command
}

/// Has a program SIGKILLed right after its Nth step: a call of libc's `ptrace` or
/// `process_vm_writev`, on any of its threads.
#[derive(Debug)]
pub struct KillAt {
    step: usize,
    on_files: bool,
    scratch: TempDir,
}

impl KillAt {
    /// Steps count from 1. With 0 they are only recorded.
    pub fn step(step: usize) -> Self {
        let kill_at = Self { step, on_files: false, scratch: files::scratch_dir() };
        files::write(&kill_at.log(), "", 0o666);
        kill_at
    }

    /// The same, where a step is a call of `mkdirat`, `renameat`, `unlinkat` or `fdatasync`.
    pub fn file_step(step: usize) -> Self {
        Self { on_files: true, ..Self::step(step) }
    }

    /// A command that runs `program` in this way.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        self.apply(&mut command);
        command
    }

    /// Sets the variables that make an existing command run in this way.
    pub fn apply(&self, command: &mut Command) {
        let preload = Cc::library("libkill-at.so", c_file!("tools/kill_at.c")).flags(["-ldl"]);
        command.env("LD_PRELOAD", preload.flags(self.on_files.then_some("-DON_FILES")).build());
        command.env("KILL_AT", self.step.to_string()).env("KILL_AT_LOG", self.log());
    }

    /// The steps taken so far, such as `ptrace 0x4206` and `process_vm_writev`.
    pub fn steps(&self) -> Vec<String> {
        let log = fs::read_to_string(self.log()).or_panic("read", self.log());
        log.lines().map(str::to_owned).collect()
    }

    fn log(&self) -> PathBuf {
        self.scratch.path().join("steps")
    }
}
