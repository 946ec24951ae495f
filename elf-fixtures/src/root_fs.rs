//! A root file system with a job and a ROCm in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use crate::cc::Libc;
use crate::files::{self, OrPanic};
use crate::install::{InstallBuilder, amd_libraries};
use crate::standins;
use crate::victim::Victim;

pub(crate) const LAUNCHER: &str = "/usr/bin/launcher";
pub(crate) const TORCH: &str = "/opt/torch/lib/libtorch_cpu.so";
pub(crate) const LOG: &str = "/var/log/standin";
pub(crate) const WORK: &str = "/work";

/// A tree for `chroot`, `unshare` or [`Image::import`](crate::Image::import).
///
/// It holds `/usr/bin/job`, a C library, and ROCm in [`RootFs::LIB`], to which `/opt/rocm` is an
/// absolute link. Anyone can write in `/tmp` and in `/work`, where jobs start. It has no shell.
#[derive(Clone, Debug)]
pub struct RootFs {
    dir: Arc<TempDir>,
    pub(crate) options: InstallBuilder,
}

impl InstallBuilder {
    /// Writes the install into a fresh root file system. With AMD's register library that has the
    /// glibc which came with it, and otherwise the host's C library.
    pub fn root_fs(self) -> RootFs {
        assert!(!self.real_rocr, "real ROCr runs on the host only");
        let dir = Arc::new(files::temp_dir_in(&files::temp_root(), 0o755));
        let root = RootFs { dir, options: self };
        root.write_skeleton();
        self.write_libraries(&root.outside(RootFs::LIB));
        files::copy(&standins::torch(self.libc), &root.outside(TORCH));
        files::link_executable(&standins::launcher(self.libc), &root.outside(LAUNCHER));
        let job = root.add_victim(Victim::Plain);

        if self.amd_register {
            root.add_amd_glibc();
        } else if self.libc == Libc::Musl {
            root.add_if_missing(Path::new("/lib/ld-musl-x86_64.so.1"));
        } else {
            root.add_libraries_of(&root.outside(job));
        }
        root
    }
}

impl RootFs {
    /// The directory of ROCm's libraries, inside.
    pub const LIB: &str = "/opt/rocm-7.2.4/lib";

    /// The tool, inside, spelled through the `/opt/rocm` link.
    pub const TOOL: &str = "/opt/rocm/lib/rocprofiler-sdk/librocprofiler-sdk-tool.so";

    /// The top of the tree.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Our name for a path inside. Absolute links in it are not translated.
    pub fn outside(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        self.path().join(inside.strip_prefix("/").unwrap_or(inside))
    }

    /// Copies a program of the host to `inside`, with those of its libraries that are missing.
    pub fn add_program(&self, program: impl AsRef<Path>, inside: impl AsRef<Path>) {
        files::copy_executable(program.as_ref(), &self.outside(inside));
        self.add_libraries_of(program.as_ref());
    }

    /// Adds a victim's program and gives its path inside. Only an image needs this done beforehand.
    pub fn add_victim(&self, victim: Victim) -> PathBuf {
        let inside = Self::program(victim);
        let job = standins::job(victim, self.options.libc, "/opt/rocm/lib");
        files::link_executable(&job.build(), &self.outside(&inside));
        inside
    }

    pub(crate) fn program(victim: Victim) -> PathBuf {
        Path::new("/usr/bin").join(victim.name())
    }

    fn write_skeleton(&self) {
        for dir in ["/dev", "/proc", "/usr/lib", "/usr/lib64", "/tmp", WORK] {
            files::make_dirs(&self.outside(dir));
        }
        files::set_mode(&self.outside("/tmp"), 0o1777);
        files::set_mode(&self.outside(WORK), 0o777);
        files::symlink("usr/lib", &self.outside("/lib"));
        files::symlink("usr/lib64", &self.outside("/lib64"));
        files::symlink("/opt/rocm-7.2.4", &self.outside("/opt/rocm"));
        files::write(&self.outside("/etc/passwd"), "root:x:0:0::/:/\n", 0o644);
        files::write(&self.outside(LOG), "", 0o666);
    }

    fn add_amd_glibc(&self) {
        let from = amd_libraries();
        let entries = fs::read_dir(&from).or_panic("list", &from).flatten();
        let others =
            entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with("librocprofiler"));
        let to = self.outside("/usr/lib/x86_64-linux-gnu");
        files::make_dirs(&to);
        files::run(Command::new("cp").arg("-dp").args(others.map(|entry| entry.path())).arg(to));
        let loader = "ld-linux-x86-64.so.2";
        files::symlink(format!("../lib/x86_64-linux-gnu/{loader}"), &self.outside("/usr/lib64").join(loader));
    }

    fn add_libraries_of(&self, program: &Path) {
        let listing = files::run(Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH"));
        let paths = listing.split_whitespace().filter(|word| word.starts_with('/'));
        for path in paths.filter(|path| !path.contains("librocprofiler")) {
            self.add_if_missing(Path::new(path));
        }
    }

    fn add_if_missing(&self, library: &Path) {
        if !self.outside(library).exists() {
            files::copy_executable(library, &self.outside(library));
        }
    }
}
