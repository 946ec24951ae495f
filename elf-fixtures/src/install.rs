//! A ROCm install on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use crate::cc::Libc;
use crate::files::{self, OrPanic};
use crate::rocr;
use crate::standins::{self, REGISTER_FILE, REGISTER_SONAME};
use crate::victim::Victim;

/// Names the directory that `.ci/fetch-amd-register` has filled.
pub const AMD_ROOT_VARIABLE: &str = "ROCATTACH_TEST_AMD_ROOT";

const LOADER: &str = "ld-linux-x86-64.so.2";

/// The directory with AMD's real libraries and the glibc that they need.
pub(crate) fn amd_libraries() -> PathBuf {
    let Some(root) = std::env::var_os(AMD_ROOT_VARIABLE) else {
        panic!("run `.ci/fetch-amd-register DIR` and set {AMD_ROOT_VARIABLE}=DIR");
    };
    let dir = Path::new(&root).join("usr/lib/x86_64-linux-gnu");
    dir.canonicalize().or_panic("find AMD's library in", &dir)
}

/// The choices for an [`Install`]. By default: all stand-ins, glibc, with the helper thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct InstallBuilder {
    pub(crate) without_helper_thread: bool,
    wheel: bool,
    sdk_without_attach: bool,
    pub(crate) libc: Libc,
    pub(crate) amd_register: bool,
    pub(crate) real_rocr: bool,
}

impl InstallBuilder {
    /// As ROCm 7.1 and 7.2: the attach library starts no `rocp-bg-attach` thread, and the rocpd writer is frail.
    pub fn rocm_7_2(mut self) -> Self {
        self.without_helper_thread = true;
        self
    }

    /// As before ROCm 7.1: the SDK has no `rocprofiler_attach` and no `rocprofiler_detach`.
    pub fn sdk_without_attach(mut self) -> Self {
        self.sdk_without_attach = true;
        self
    }

    /// Builds everything with `musl-gcc`.
    pub fn musl(mut self) -> Self {
        self.libc = Libc::Musl;
        self
    }

    /// As a pip wheel: each library exists under its SONAME only.
    ///
    /// The register library looks for unversioned names, so on its own it finds neither the attach
    /// library nor the SDK. [`Install::link_unversioned`] makes up for that, one name at a time.
    pub fn wheel(mut self) -> Self {
        self.wheel = true;
        self
    }

    /// Uses AMD's real register library and runs jobs on its glibc. Needs [`AMD_ROOT_VARIABLE`].
    pub fn amd_register(mut self) -> Self {
        self.amd_register = true;
        self
    }

    /// Runs jobs on AMD's real ROCr with a modelled gfx942, through the real register library. Their
    /// worker submits packets, and the SDK wraps the real HSA table. ROCr's event threads spin in
    /// this mode. Needs `g++`, and is not for a [`RootFs`](crate::RootFs).
    pub fn real_rocr(mut self) -> Self {
        self.real_rocr = true;
        self.amd_register()
    }

    /// Writes the install into a fresh temporary directory.
    pub fn build(self) -> Install {
        let prefix = files::temp_dir_in(&files::temp_root(), 0o755);
        self.write_libraries(&prefix.path().join("lib"));
        Install { prefix: Arc::new(prefix), options: self }
    }

    pub(crate) fn write_libraries(self, lib: &Path) {
        let musl = self.libc == Libc::Musl;
        assert!(!(musl && self.amd_register), "AMD's library needs glibc");
        let register = match self.amd_register {
            true => amd_libraries().join(REGISTER_FILE),
            false => standins::register(self.libc),
        };
        let attach = standins::attach(self.libc, !self.without_helper_thread);
        let sdk = standins::sdk(self.libc).flags(self.sdk_without_attach.then_some("-DWITHOUT_ATTACH"));
        let sdk = if self.real_rocr { rocr::sdk(&amd_libraries(), sdk) } else { sdk.build() };
        let libraries = [
            (register, REGISTER),
            (attach, ATTACH),
            (sdk, SDK),
            (standins::tool(self.libc, self.without_helper_thread), TOOL),
        ];
        for (source, library) in libraries {
            let dir = lib.join(library.dir);
            files::copy(&source, &self.file(lib, library));
            if !self.wheel {
                files::symlink(library.file, &dir.join(library.soname));
                files::symlink(library.soname, &dir.join(library.unversioned()));
            }
        }
    }

    fn file(self, lib: &Path, library: Library) -> PathBuf {
        let name = if self.wheel { library.soname } else { library.file };
        lib.join(library.dir).join(name)
    }
}

#[derive(Clone, Copy)]
struct Library {
    dir: &'static str,
    soname: &'static str,
    file: &'static str,
}

impl Library {
    fn unversioned(self) -> &'static str {
        self.soname.rsplit_once('.').expect("a versioned name").0
    }
}

const REGISTER: Library = Library { dir: "", soname: REGISTER_SONAME, file: REGISTER_FILE };
const ATTACH: Library =
    Library { dir: "", soname: "librocprofiler-sdk-attach.so.1", file: "librocprofiler-sdk-attach.so.1.1.0" };
const SDK: Library =
    Library { dir: "", soname: "librocprofiler-sdk.so.1", file: "librocprofiler-sdk.so.1.1.0" };
const TOOL: Library = Library {
    dir: "rocprofiler-sdk",
    soname: "librocprofiler-sdk-tool.so.1",
    file: "librocprofiler-sdk-tool.so.1.1.0",
};

/// A ROCm under `<prefix>/lib`. The libraries are private copies, free to be deleted or damaged.
///
/// The tree lasts until this value, its clones and its jobs are all dropped.
#[derive(Clone, Debug)]
pub struct Install {
    prefix: Arc<TempDir>,
    pub(crate) options: InstallBuilder,
}

impl Default for Install {
    fn default() -> Self {
        Self::new()
    }
}

impl Install {
    /// The default install.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts to describe another one.
    pub fn builder() -> InstallBuilder {
        InstallBuilder::default()
    }

    /// The top of the tree.
    pub fn prefix(&self) -> &Path {
        self.prefix.path()
    }

    /// `<prefix>/lib`.
    pub fn lib(&self) -> PathBuf {
        self.prefix().join("lib")
    }

    /// The register library's real file, as maps show it.
    pub fn register_file(&self) -> PathBuf {
        self.options.file(&self.lib(), REGISTER)
    }

    /// The attach library's real file.
    pub fn attach_file(&self) -> PathBuf {
        self.options.file(&self.lib(), ATTACH)
    }

    /// The SDK's real file.
    pub fn sdk_file(&self) -> PathBuf {
        self.options.file(&self.lib(), SDK)
    }

    /// The tool's real file.
    pub fn tool_file(&self) -> PathBuf {
        self.options.file(&self.lib(), TOOL)
    }

    /// The tool under its shortest name: the unversioned link, or in a wheel the file.
    pub fn tool(&self) -> PathBuf {
        match self.options.wheel {
            true => self.tool_file(),
            false => self.tool_file().with_file_name(TOOL.unversioned()),
        }
    }

    /// Gives one of a wheel's files, such as [`Install::attach_file`], its unversioned name.
    pub fn link_unversioned(&self, file: &Path) {
        files::symlink(file.file_name().expect("a file"), &file.with_extension(""));
    }

    /// Adds a tool that aborts in its constructor, and gives its path.
    pub fn aborting_tool(&self) -> PathBuf {
        standins::aborting_tool(self.options.libc).build_into(self.lib().join(TOOL.dir))
    }

    /// Adds the plain job under `<prefix>/bin`, for something else to start, and gives its path.
    pub fn job_program(&self) -> PathBuf {
        self.program(Victim::Plain)
    }

    pub(crate) fn program(&self, victim: Victim) -> PathBuf {
        let job = if self.options.amd_register {
            let dir = amd_libraries();
            let search_path = format!("$ORIGIN/../lib:{}", dir.display());
            let loader = format!("-Wl,--dynamic-linker={}", dir.join(LOADER).display());
            let job = standins::job(victim, self.options.libc, &search_path).flags([loader]);
            if self.options.real_rocr { rocr::link(&dir, job) } else { job }
        } else {
            standins::job(victim, self.options.libc, "$ORIGIN/../lib")
        };
        let path = self.prefix().join("bin").join(victim.name());
        files::link_executable(&job.build(), &path);
        path
    }
}
