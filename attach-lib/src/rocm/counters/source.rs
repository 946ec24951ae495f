//! Finds the counter definitions and the GPUs that a process's ROCm would use.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::problem::{Cause, Problem};
use crate::process::{Access, Environment, PathError, View};
use crate::rocm::devices::Gfx;
use crate::rocm::install::Install;
use crate::rocm::names::METRICS_PATH;
use crate::rocm::options::{Defined, defined_counters};
use crate::rocm::{Job, Settings, names};
use crate::text::{clipped, for_terminal};

const EXTRA_COUNTERS: &str = "ROCPROF_EXTRA_COUNTERS_CONTENTS";

/// AMD's has 280 kB.
const LONGEST_FILE: u64 = 4 << 20;
const MOST_DIRECTORIES: usize = 16;
/// Twice what eight MI300X have when they are partitioned.
const MOST_GPUS: usize = 128;
/// No machine has more kinds of GPU.
const MOST_KINDS: usize = 8;

/// Where a process's counters and GPUs are looked up: its files, its variables and its ROCm.
pub struct Sources<'a> {
    /// Its file system.
    pub view: &'a View,
    /// Its own variables.
    pub environment: &'a Environment,
    /// The variables that it is about to get.
    pub settings: &'a Settings,
    /// The roots of the installs that its SDK may come from, best first.
    pub roots: Vec<PathBuf>,
}

/// The counters that a process's ROCm defines, for all GPUs.
pub struct Definitions {
    /// The file that they come from.
    pub path: PathBuf,
    /// Those of the file.
    pub installed: Vec<Defined>,
    /// Those that `--extra-counters` adds.
    pub extra: Vec<Defined>,
}

impl<'a> Sources<'a> {
    /// The sources of a job that is about to get `settings`.
    pub fn of(job: &'a Job, settings: &'a Settings) -> Result<Self, Problem> {
        let view = job.view.as_ref().map_err(Clone::clone)?;
        let mut sources = Self { view, environment: &job.environment, settings, roots: Vec::new() };
        let loaded = job.loaded(names::SDK_LIBRARY).map(|sdk| job.spelled(&sdk.file.path));
        let named = sources.value(names::REGISTER_SDK).map(PathBuf::from).filter(|path| path.is_absolute());
        let files = match loaded.or(named) {
            Some(sdk) => vec![sdk],
            None => job.library_directories().iter().map(|lib| lib.join(names::SDK_LIBRARY)).collect(),
        };
        sources.roots = files.iter().map(|sdk| Install::holding(view, sdk).root).collect();
        Ok(sources)
    }

    /// The value that the process will have for a variable.
    pub fn value(&self, name: &str) -> Option<&'a OsStr> {
        self.settings.over(self.environment, name)
    }

    /// Its GPUs, by index.
    pub fn gpus(&self) -> Result<Vec<Gfx>, Problem> {
        let gpus = Gfx::seen_with(self.view, Path::new("/"), &|name| self.value(name));
        let why = match Gfx::kinds(&gpus).len() {
            0 => "The driver's topology in /sys/class/kfd is missing, or shows none.".to_owned(),
            1..=MOST_KINDS if gpus.len() <= MOST_GPUS => return Ok(gpus),
            kinds => format!("The driver's topology shows {} of {kinds} kinds, which cannot be.", gpus.len()),
        };
        Err(Problem::new(Cause::NotFound, "no AMD GPU was found").detail(why))
    }

    /// The directories in which the install keeps its definitions.
    pub fn install_directories(&self) -> Vec<PathBuf> {
        self.roots.iter().map(|root| root.join("share/rocprofiler-sdk")).collect()
    }

    /// The files of definitions that lie in `directories`, or may.
    pub fn files_in(&self, directories: &[PathBuf]) -> Vec<PathBuf> {
        let files =
            directories.iter().flat_map(|directory| names::COUNTER_FILES.map(|name| directory.join(name)));
        files.filter(|path| !matches!(self.view.find(path), Err(PathError::Missing))).collect()
    }

    /// The directories in which ROCm looks for definitions.
    pub fn directories(&self) -> Vec<PathBuf> {
        match self.value(METRICS_PATH) {
            Some(list) => std::env::split_paths(list).take(MOST_DIRECTORIES).collect(),
            None => self.install_directories(),
        }
    }

    /// Reads its definitions.
    pub fn definitions(&self) -> Result<Definitions, Problem> {
        let directories = self.directories();
        let Some(path) = self.files_in(&directories).into_iter().next() else {
            let places = directories.iter().map(for_terminal).collect::<Vec<_>>().join(" or ");
            return Err(Problem::new(Cause::Library, "ROCm's counter definitions were not found").detail(
                format!("There is no {} in {}.", names::COUNTER_FILES.join(" or "), clipped(&places, 400)),
            ));
        };
        let unusable = |what: &str, why: String| {
            Problem::new(Cause::Library, "ROCm's counter definitions cannot be read").detail(format!(
                "{}: {}.",
                clipped(what, 400),
                clipped(&why, 200)
            ))
        };
        let installed = self.text_of(&path).and_then(|text| defined_counters(&text));
        let installed = installed.map_err(|why| unusable(&for_terminal(&path), why))?;
        let extra = match self.value(EXTRA_COUNTERS).filter(|text| !text.is_empty()) {
            Some(text) => {
                defined_counters(&text.to_string_lossy()).map_err(|why| unusable(EXTRA_COUNTERS, why))?
            }
            None => Vec::new(),
        };
        Ok(Definitions { path, installed, extra })
    }

    /// Reads a file with no more than the process's own rights.
    fn text_of(&self, path: &Path) -> Result<String, String> {
        let entry = self.view.find(path).map_err(|error| format!("it {error}"))?;
        if self.view.allows(Access::Read, &entry) != Some(true) {
            return Err(format!("its mode does not let uid {} read it", self.view.user.uid));
        }
        let bytes = entry.read_start(LONGEST_FILE + 1).map_err(|error| error.to_string())?;
        if bytes.len() as u64 > LONGEST_FILE {
            return Err(format!("it is longer than {LONGEST_FILE} bytes"));
        }
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
    }
}
