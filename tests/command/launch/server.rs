//! A real Python that runs `serve.py` on a stand-in for libtorch, on this machine or in an image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf_fixtures::{AMD_ROOT_VARIABLE, Cc, Install, RootFs, scratch_dir};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::{BINARY, Run, Running};

const PYTHON: &str = "/usr/bin/python3";
const SCRIPT: &str = include_str!("serve.py");
const REGISTER: &str = "librocprofiler-register.so.0";

/// As PyTorch's, it exports a tool's symbol, and starts the GPU runtime only when asked.
const LIBTORCH: &str = r#"#include "rocm.h"
    static void unprofiled(const char *kind, const char *name) {}
    static struct api_table table = {sizeof table, unprofiled};
    void *rocprofiler_configure(void) { return 0; }
    void allow_tracing(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
    void use_gpu(void) {
        static void *tables[] = {&table};
        uint64_t id;
        if (!getenv("HSA_TOOLS_DISABLE_REGISTER")) rocprofiler_register_library_api_table("hsa", NULL, 10100, tables, 1, &id);
    }"#;

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Builds a libtorch into a directory. It finds ROCm there, or else in `rocm`.
pub fn libtorch(directory: &Path, rocm: &Path) -> PathBuf {
    let stub = Cc::library(REGISTER, "void rocprofiler_register_library_api_table(void) {}").soname(REGISTER);
    let search = format!("-Wl,--disable-new-dtags,-rpath,$ORIGIN:{}", rocm.display());
    Cc::library("libtorch_cpu.so", LIBTORCH)
        .soname("libtorch_cpu.so")
        .link(stub.build())
        .flags([search])
        .build_into(directory)
}

/// The server's files on this machine.
pub struct Server {
    pub top: TempDir,
    pub python: PathBuf,
}

impl Server {
    pub fn new(rocm: &Install) -> Self {
        let top = scratch_dir();
        libtorch(&top.path().join("torch/lib"), &rocm.lib());
        fs::write(top.path().join("serve.py"), SCRIPT).unwrap();
        Self { top, python: PYTHON.into() }
    }

    /// The same with a Python on the glibc that AMD's library needs.
    pub fn on_amds_glibc(mut self) -> Self {
        let lib = Path::new(&std::env::var_os(AMD_ROOT_VARIABLE).unwrap()).join("usr/lib/x86_64-linux-gnu");
        self.python = self.top.path().join("bin/python3");
        succeed(Command::new("install").arg("-D").arg(PYTHON).arg(&self.python));
        let patch = |option: &[&str], value: &Path| {
            succeed(Command::new("patchelf").args(option).arg(value).arg(&self.python))
        };
        patch(&["--set-interpreter"], &lib.join("ld-linux-x86-64.so.2"));
        patch(&["--force-rpath", "--set-rpath"], &lib);
        self
    }

    /// Runs a line of a shell in its directory, in which `$RUN` is `rocattach run --`.
    pub fn start(&self, line: &str) -> Serving {
        let mut run = Run::of(Command::new("sh"), "-c")
            .arg(format!("exec {line}"))
            .env("RUN", format!("{BINARY} run --"));
        run.command.current_dir(&self.top).env("PYTHON", &self.python).env("HOME", self.top.path());
        Serving(
            run.env("LIBTORCH", self.top.path().join("torch/lib/libtorch_cpu.so"))
                .spawn()
                .once_it_says("serving"),
        )
    }
}

/// A server that runs. All its processes end with it.
pub struct Serving(pub Running);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.process().tree().iter().for_each(|process| process.signal(Signal::SIGKILL));
    }
}

/// The tree of an image in which `/usr/bin/python3 /serve.py` works, with `LIBTORCH=/torch/libtorch_cpu.so`.
pub fn image() -> RootFs {
    let root = Install::builder().amd_register().root_fs();
    root.add_program(PYTHON, PYTHON);
    root.add_program(BINARY, "/usr/bin/rocattach");
    let copy = "tar -cC /usr/lib python3.11 python3/dist-packages/setproctitle | tar -xC \"$0/usr/lib\" &&
        cp -a /usr/lib/x86_64-linux-gnu/libffi.so.8* \"$0/usr/lib/x86_64-linux-gnu\"";
    succeed(Command::new("sh").args(["-c", copy]).arg(root.path()));
    libtorch(&root.outside("/torch"), RootFs::LIB.as_ref());
    fs::write(root.outside("/serve.py"), SCRIPT).unwrap();
    root
}
