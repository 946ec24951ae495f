//! The places in which ROCm is looked for when nobody names it. No program is run.

use std::path::{Path, PathBuf};

use super::Install;
use crate::process::{Entry, Environment, View};

/// The variables that name an install's root, best first.
pub const ROOT_VARIABLES: [&str; 3] = ["ROCM_PATH", "ROCM_HOME", "ROCM_DIR"];
/// The package of AMD's runtime wheel.
const WHEEL: &str = "_rocm_sdk_core";
/// Spack's search paths have a few hundred.
const MOST_DIRECTORIES: usize = 1024;

/// The entries of the colon list in the variable `name`, without the empty ones.
pub fn listed(variables: &Environment, name: &str) -> Vec<PathBuf> {
    let entries = std::env::split_paths(variables.get(name).unwrap_or_default());
    entries.filter(|path| !path.as_os_str().is_empty()).take(MOST_DIRECTORIES).collect()
}

/// The program `name` on `PATH`, as spelled there. The working directory is never searched.
pub fn on_path(view: &View, variables: &Environment, name: &str) -> Option<PathBuf> {
    let places = listed(variables, "PATH").into_iter().filter(|directory| directory.is_absolute());
    let runs = |file: Entry| file.is_file() && file.stat.st_mode & 0o111 != 0;
    places.map(|directory| directory.join(name)).find(|path| view.find(path).is_ok_and(runs))
}

/// The first install in the usual places, and what led to it. `top` is the directory above `opt`.
pub fn search(view: &View, variables: &Environment, top: &Path) -> Option<(Install, &'static str)> {
    let named = |name| Some((Install::at_or_in(view, Path::new(variables.filled(name)?))?, name));
    let launched =
        || Some((Install::of_program(view, &on_path(view, variables, "rocprofv3")?)?, "rocprofv3 on PATH"));
    let packaged = || {
        let rocm = top.join("opt/rocm");
        let roots = [rocm.clone()].into_iter().chain(newest_first(view, &rocm, "core-"));
        // Where the link is missing, the versioned trees are still there.
        let mut roots = roots.chain(newest_first(view, &top.join("opt"), "rocm-")).chain([top.join("usr")]);
        roots.find_map(|root| Some((Install::at(view, &root)?, "a look in the usual places")))
    };
    ROOT_VARIABLES
        .into_iter()
        .find_map(named)
        .or_else(launched)
        .or_else(|| Some((wheel(view, variables)?, "the Python environment")))
        .or_else(packaged)
}

impl Install {
    /// The install that a user means by `path`: its root, its library directory, or a Python environment.
    pub fn at_or_in(view: &View, path: &Path) -> Option<Self> {
        Self::at(view, path).or_else(|| Self::with_libraries_in(view, path)).or_else(|| wheel_in(view, path))
    }

    /// The install that a program such as `rocprofv3` runs on.
    pub fn of_program(view: &View, program: &Path) -> Option<Self> {
        let file = view.find(program).ok()?.path;
        let top = file.parent()?.parent()?;
        Self::at(view, top).or_else(|| wheel_in(view, top))
    }
}

/// The wheel that the user's Python would import.
fn wheel(view: &View, variables: &Environment) -> Option<Install> {
    let python =
        on_path(view, variables, "python3").and_then(|path| Some(path.parent()?.parent()?.to_owned()));
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|name| variables.filled(name).map(PathBuf::from))
        .chain(variables.filled("HOME").map(|home| Path::new(home).join(".local")))
        .chain(python.iter().flat_map(|prefix| [prefix.join("local"), prefix.clone()]));
    let paths = listed(variables, "PYTHONPATH").into_iter().filter(|path| path.is_absolute());
    paths
        .filter_map(|path| Install::at(view, &path.join(WHEEL)))
        .chain(prefixes.filter_map(|prefix| wheel_in(view, &prefix)))
        .next()
}

fn wheel_in(view: &View, prefix: &Path) -> Option<Install> {
    let pythons =
        ["lib", "lib64"].into_iter().flat_map(|lib| newest_first(view, &prefix.join(lib), "python3"));
    let mut roots = pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site).join(WHEEL)));
    roots.find_map(|root| Install::at(view, &root))
}

/// What is in `directory` under a name that begins with `start`, by the numbers in the names.
fn newest_first(view: &View, directory: &Path, start: &str) -> Vec<PathBuf> {
    let mut names = view.find(directory).map(|directory| directory.names()).unwrap_or_default();
    names.retain(|name| name.as_encoded_bytes().starts_with(start.as_bytes()));
    names.sort_by_cached_key(|name| {
        let text = name.to_string_lossy();
        std::cmp::Reverse(
            text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect::<Vec<u32>>(),
        )
    });
    names.into_iter().take(64).map(|name| directory.join(name)).collect()
}
