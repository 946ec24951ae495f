//! Compiling C at run time, with a cache that parallel test processes share.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::files::{self, OrPanic};

/// The text of a file under `c/`.
macro_rules! c_file {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/c/", $path))
    };
}
pub(crate) use c_file;

const HEADERS: [(&str, &str); 3] =
    [("common.h", c_file!("common.h")), ("rocm.h", c_file!("rocm.h")), ("seccomp.h", c_file!("seccomp.h"))];

/// The C library to build against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Libc {
    /// The host's, through `cc`.
    #[default]
    Glibc,
    /// Needs `musl-gcc`.
    Musl,
}

/// One library or program to compile. Its source may include `common.h` and `rocm.h`.
///
/// ```
/// # use elf_fixtures::Cc;
/// let dependency = Cc::library("libdep.so", "int dep(void) { return 1; }").soname("libdep.so");
/// let source = "int dep(void); int rocprofiler_configure(void) { return dep(); }";
/// let tool = Cc::library("libtool.so", source).link(dependency.build()).build();
/// ```
#[derive(Clone, Debug, Hash)]
pub struct Cc {
    name: String,
    libc: Libc,
    files: Vec<(String, String)>,
    flags: Vec<OsString>,
}

impl Cc {
    /// A program with the file name `name`.
    pub fn program(name: &str, source: &str) -> Self {
        Self {
            name: name.to_owned(),
            libc: Libc::Glibc,
            files: vec![("main.c".to_owned(), source.to_owned())],
            flags: Vec::new(),
        }
    }

    /// A shared library with the file name `name`, and no SONAME.
    pub fn library(name: &str, source: &str) -> Self {
        Self::program(name, source).flags(["-shared", "-fPIC"])
    }

    /// Chooses the C library.
    pub fn libc(mut self, libc: Libc) -> Self {
        self.libc = libc;
        self
    }

    /// Adds a file: more source if its name ends in `.c`, else a header or a version script.
    /// It replaces an earlier file of that name.
    pub fn file(mut self, name: &str, text: &str) -> Self {
        self.files.retain(|(earlier, _)| earlier != name);
        self.files.push((name.to_owned(), text.to_owned()));
        self
    }

    /// Adds compiler arguments. They follow the sources, and can name the added files.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let flags = flags.into_iter().map(|flag| flag.as_ref().to_owned());
        self.flags.extend(flags);
        self
    }

    /// Sets the SONAME.
    pub fn soname(self, soname: &str) -> Self {
        self.flags([format!("-Wl,-soname,{soname}")])
    }

    /// Makes `library` a dependency, used or not. The cache knows it by its path alone.
    pub fn link(self, library: impl AsRef<Path>) -> Self {
        self.flags(["-Wl,--no-as-needed"]).flags([library.as_ref()])
    }

    /// Compiles, unless cached, and gives the cached file, which must not be changed.
    pub fn build(&self) -> PathBuf {
        build_once((self, HEADERS, COMMON_FLAGS), &self.name, |work| self.compile(work))
    }

    /// Compiles and gives a private copy in `dir`, which is created if need be.
    pub fn build_into(&self, dir: impl AsRef<Path>) -> PathBuf {
        let copy = dir.as_ref().join(&self.name);
        files::copy_executable(&self.build(), &copy);
        copy
    }

    fn compile(&self, work: &Path) {
        let own_files = self.files.iter().map(|(name, text)| (&**name, &**text));
        for (name, text) in HEADERS.into_iter().chain(own_files.clone()) {
            files::write(&work.join(name), text, 0o644);
        }
        let compiler = match self.libc {
            Libc::Glibc => "cc",
            Libc::Musl => "musl-gcc",
        };
        let names = own_files.map(|(name, _)| name);
        files::run(
            Command::new(compiler)
                .current_dir(work)
                .args(COMMON_FLAGS)
                .args(["-o", &self.name])
                .args(names.filter(|name| name.ends_with(".c")))
                .args(&self.flags),
        );
    }
}

/// The cached file `name` for `recipe`. If there is none, `make` writes it into the empty directory that it is given.
pub(crate) fn build_once(recipe: impl Hash, name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    // Tests that start together would otherwise all compile the same file.
    static COMPILING: Mutex<()> = Mutex::new(());

    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let output = CACHE.join(format!("{:016x}", hasher.finish())).join(name);
    if !output.exists() {
        let _turn = COMPILING.lock().unwrap_or_else(PoisonError::into_inner);
        if !output.exists() {
            let work = files::temp_dir_in(&CACHE, 0o755);
            make(work.path());
            let built = work.path().join(name);
            files::set_mode(&built, 0o755);
            files::make_dirs(output.parent().expect("a cache entry"));
            fs::rename(&built, &output).or_panic("create", &output);
        }
    }
    output
}

/// Some distributions mark code as fit for a shadow stack by default, and a job is refused under one.
const COMMON_FLAGS: [&str; 3] = ["-O1", "-Wall", "-fcf-protection=none"];

static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let uid = nix::unistd::geteuid().as_raw();
    let dir = files::temp_root().join(format!("elf-fixtures-{uid}"));
    files::make_dirs(&dir);
    let owner = fs::symlink_metadata(&dir).or_panic("inspect", &dir).uid();
    assert_eq!(owner, uid, "{} is another user's", dir.display());
    dir
});
