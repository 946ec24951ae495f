//! Finds ROCm installs, and tells their kinds apart.

mod release;
mod search;

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use release::Release;
pub use search::{ROOT_VARIABLES, listed, on_path, search};

use super::names;
use crate::process::{Entry, MappedFile, View};

/// The HSA runtime.
pub const HSA_LIBRARY: &str = "libhsa-runtime64.so";
/// The HIP runtime.
pub const HIP_LIBRARY: &str = "libamdhip64.so";
/// A directory that holds one of these is an install's library directory.
const LANDMARKS: [&str; 4] = [names::SDK_LIBRARY, names::REGISTER_LIBRARY, HSA_LIBRARY, HIP_LIBRARY];
/// Where an install keeps its libraries. The last is Debian's.
const LIBRARY_DIRECTORIES: [&str; 3] = ["lib", "lib64", "lib/x86_64-linux-gnu"];

/// How an install got there, and so how it is repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// AMD's packages up to 7.2, in `/opt/rocm-X.Y.Z`.
    SystemPackages,
    /// AMD's later packages, in `/opt/rocm/core-X.Y`.
    #[serde(rename = "therock_packages")]
    TheRockPackages,
    /// A Python wheel: AMD's own, or one that bundles ROCm.
    Wheel,
    /// A Linux distribution's packages, in `/usr`.
    Distribution,
    /// A tarball or a build.
    Standalone,
}

impl Kind {
    /// The kind of the install whose files are below `root`, a path without links.
    pub fn of(root: &Path) -> Self {
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        let below = |directory| root.parent().is_some_and(|parent| parent.ends_with(directory));
        if name.starts_with("_rocm_sdk_") || root.iter().any(is_package_directory) {
            Self::Wheel
        } else if below("opt/rocm") && (name == "core" || name.starts_with("core-")) {
            Self::TheRockPackages
        } else if below("opt") && (name == "rocm" || name.starts_with("rocm-")) {
            Self::SystemPackages
        } else if name == "usr" {
            Self::Distribution
        } else {
            Self::Standalone
        }
    }
}

fn is_package_directory(name: &OsStr) -> bool {
    name == "site-packages" || name == "dist-packages"
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SystemPackages => "system packages",
            Self::TheRockPackages => "TheRock packages",
            Self::Wheel => "wheel",
            Self::Distribution => "distribution packages",
            Self::Standalone => "standalone",
        })
    }
}

/// One ROCm install. Its paths are those of the view in which it was found, and hold no links.
#[derive(Clone, Debug)]
pub struct Install {
    /// The top of its tree.
    pub root: PathBuf,
    /// The directory of its libraries.
    pub lib: PathBuf,
    /// How it got there.
    pub kind: Kind,
    /// The device and inode of the library by which it was recognised.
    identity: Option<(u64, u64)>,
}

impl Install {
    /// The install whose root is `root`, if that is one.
    pub fn at(view: &View, root: &Path) -> Option<Self> {
        // The best landmark decides, since a distribution may fill more than one of the directories.
        let directories = LIBRARY_DIRECTORIES.map(|lib| root.join(lib));
        LANDMARKS.iter().find_map(|name| directories.iter().find_map(|lib| Self::by(view, &lib.join(name))))
    }

    /// The install whose libraries are in `directory`, if it holds any.
    pub fn with_libraries_in(view: &View, directory: &Path) -> Option<Self> {
        LANDMARKS.iter().find_map(|name| Self::by(view, &directory.join(name)))
    }

    /// The install to which the loaded library `file` belongs, even if that has been deleted.
    pub fn holding(view: &View, file: &Path) -> Self {
        let directory = library_directory(file);
        Self::with_libraries_in(view, directory).unwrap_or_else(|| Self::new(directory, None))
    }

    /// A tree of links, such as TheRock's `/opt/rocm`, is the install into which they lead.
    fn by(view: &View, landmark: &Path) -> Option<Self> {
        let (_, file) = versions_of(view, landmark).into_iter().next()?;
        Some(Self::new(file.path.parent()?, Some(file.id())))
    }

    fn new(lib: &Path, identity: Option<(u64, u64)>) -> Self {
        let depth = LIBRARY_DIRECTORIES.iter().find(|name| lib.ends_with(name));
        let depth = depth.map_or(0, |name| Path::new(name).iter().count());
        let root = lib.ancestors().nth(depth).unwrap_or(lib);
        Self { root: root.into(), lib: lib.into(), kind: Kind::of(root), identity }
    }

    /// Whether both are the same files, by whatever paths. Both must come from one view.
    pub fn is_same(&self, other: &Self) -> bool {
        self.root == other.root || self.has_files_of(other)
    }

    /// Whether both were recognised by the very same file, in whatever views.
    pub fn has_files_of(&self, other: &Self) -> bool {
        self.identity.is_some() && self.identity == other.identity
    }

    /// The Python environment that holds it, if it is a wheel.
    pub fn python_prefix(&self) -> Option<&Path> {
        let packages = self.root.ancestors().find(|path| path.file_name().is_some_and(is_package_directory));
        packages?.ancestors().nth(3)
    }

    /// The directories of its programs, best first: a wheel's launchers set up what its scripts need.
    pub fn program_directories(&self) -> Vec<PathBuf> {
        self.python_prefix().into_iter().chain([self.root.as_path()]).map(|top| top.join("bin")).collect()
    }
}

/// The directory of an install's libraries, given one of them. Tools lie one deeper.
fn library_directory(file: &Path) -> &Path {
    let directory = file.parent().unwrap_or(file);
    if directory.ends_with("rocprofiler-sdk") { directory.parent().unwrap_or(directory) } else { directory }
}

/// The numbers that follow `.so` in a file's name. There are none in an unversioned name.
pub fn version_of(name: &OsStr) -> Vec<u32> {
    let numbers = name.to_str().and_then(|name| name.rsplit_once(".so."));
    numbers.and_then(|(_, rest)| rest.split('.').map(|part| part.parse().ok()).collect()).unwrap_or_default()
}

/// The names under which the library `path` exists, each with its file: unversioned, then newest first.
pub fn versions_of(view: &View, path: &Path) -> Vec<(PathBuf, Entry)> {
    /// More than any install has.
    const MOST: usize = 16;
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { return Vec::new() };
    let mut files = view.find(directory).map(|directory| directory.names()).unwrap_or_default();
    files.retain(|file| {
        file == name || (MappedFile::name_matches(file, name) && !version_of(file).is_empty())
    });
    files.sort_by_cached_key(|file| (file != name, std::cmp::Reverse(version_of(file))));
    let found = files.into_iter().take(MOST).map(|file| directory.join(file));
    found.filter_map(|path| view.find(&path).ok().filter(Entry::is_file).map(|file| (path, file))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_follows_from_the_place() {
        for (root, kind) in [
            ("/opt/rocm-7.2.4", Kind::SystemPackages),
            ("/opt/rocm", Kind::SystemPackages),
            ("/opt/rocm/core-7.13", Kind::TheRockPackages),
            ("/v/lib/python3.12/site-packages/_rocm_sdk_core", Kind::Wheel),
            ("/usr/lib/python3/dist-packages/torch", Kind::Wheel),
            ("/usr", Kind::Distribution),
            ("/usr/local", Kind::Standalone),
            ("/home/ann/rocm-7.2.4", Kind::Standalone),
            ("/", Kind::Standalone),
        ] {
            assert_eq!(Kind::of(Path::new(root)), kind, "{root}");
        }
    }

    #[test]
    fn only_numbers_are_a_version() {
        assert_eq!(version_of("liba.so.1.10.0".as_ref()), [1, 10, 0]);
        assert!(
            ["liba.so", "liba.so.debug", "liba.so.1.", ""]
                .iter()
                .all(|name| version_of(name.as_ref()).is_empty())
        );
    }
}
