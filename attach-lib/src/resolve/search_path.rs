//! The places in which a process's loader looks for a library, in its order.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

use super::LoaderCache;
use crate::elf::Needs;
use crate::process::{Environment, PathError, Process, View};

/// The built-in directories of glibc on Debian, Red Hat and their kin.
const GLIBC_DEFAULTS: [&str; 6] =
    ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"];
const MUSL_DEFAULTS: &str = "/lib:/usr/local/lib:/usr/lib";
/// Spack's search paths have a few hundred.
const MOST_DIRECTORIES: usize = 4096;

/// What leads the loader to a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// A `DT_RPATH`.
    Rpath,
    /// `LD_LIBRARY_PATH`.
    LibraryPath,
    /// A `DT_RUNPATH`.
    Runpath,
    /// `ld.so.cache`.
    Cache,
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rpath => "RPATH",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::Runpath => "RUNPATH",
            Self::Cache => "ld.so.cache",
        })
    }
}

/// The search paths of an object that asks for a library.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    /// Its own RPATH, then those of the objects that loaded it.
    pub rpath: Vec<PathBuf>,
    runpath: Option<Vec<PathBuf>>,
    no_defaults: bool,
    /// Whether one of them has a part that cannot be worked out from outside.
    pub vague: bool,
}

impl Requester {
    /// Whether any RPATH counts for it. A RUNPATH turns off those that are handed down too.
    pub fn uses_rpath(&self) -> bool {
        self.runpath.is_none()
    }

    /// The search paths of the object at `path`, which `self` loads.
    pub fn loading(&self, path: &Path, needs: &Needs, musl: bool) -> Self {
        let mut vague = self.vague;
        let mut expand = |list: &OsString| split(list, b":", path.parent().unwrap_or(path), &mut vague);
        let (mut rpath, mut runpath) = (
            needs.rpath.as_ref().map(&mut expand).unwrap_or_default(),
            needs.runpath.as_ref().map(&mut expand),
        );
        if musl {
            // musl makes no difference between the two, and hands both down.
            rpath.extend(runpath.take().into_iter().flatten());
        }
        rpath.extend(self.rpath.iter().take(MOST_DIRECTORIES).cloned());
        Self { rpath, runpath, no_defaults: needs.no_defaults && !musl, vague }
    }
}

/// Splits a list of directories and fills in `$ORIGIN`. Other tokens make the list vague.
fn split(list: &OsStr, separators: &[u8], origin: &Path, vague: &mut bool) -> Vec<PathBuf> {
    let mut parts = list.as_bytes().split(|b| separators.contains(b));
    let directories = parts.by_ref().take(MOST_DIRECTORIES).map(|part| {
        let rest = part.strip_prefix(b"$ORIGIN").or_else(|| part.strip_prefix(b"${ORIGIN}"));
        *vague |= rest.unwrap_or(part).contains(&b'$');
        PathBuf::from(OsString::from_vec(
            rest.map_or_else(|| part.to_vec(), |rest| [origin.as_os_str().as_bytes(), rest].concat()),
        ))
    });
    let directories = directories.collect();
    *vague |= parts.next().is_some();
    directories
}

/// The part of the search that is the same for every object in a process.
pub struct SearchPath<'a> {
    view: &'a View,
    /// Whether the loader is musl's.
    pub musl: bool,
    library_path: Vec<PathBuf>,
    vague: bool,
    /// When the process started, and the directories in which its loader may have looked then.
    start: Option<(SystemTime, HashSet<PathBuf>)>,
    /// The loader's configuration file: empty if there is none, nothing if it cannot be read.
    configuration: OnceCell<Option<Vec<u8>>>,
}

/// The variables that a process's loader read at its start. The `live` ones serve where that copy is wiped.
pub fn loader_variables(process: &Process, live: &Environment) -> Environment {
    start_environment(process, live).unwrap_or_else(|| live.clone())
}

/// The variables with which a process started, unless it has wiped them, as `setproctitle` does.
pub fn start_environment(process: &Process, live: &Environment) -> Option<Environment> {
    let at_start = Environment::at_start(process).ok()?;
    let is_intact = at_start.iter().any(|(name, value)| live.get(name) == Some(value));
    (is_intact || at_start.filled("LD_LIBRARY_PATH").is_some()).then_some(at_start)
}

impl<'a> SearchPath<'a> {
    /// The search path of `program`, started with `variables`.
    pub fn of(view: &'a View, variables: &Environment, program: &Path, musl: bool) -> Self {
        let list = variables.filled("LD_LIBRARY_PATH");
        let mut vague = false;
        let library_path = list
            .map(|list| split(list, b":;", program.parent().unwrap_or(program), &mut vague))
            .unwrap_or_default();
        Self { view, musl, library_path, vague, start: None, configuration: OnceCell::new() }
    }

    /// Takes into account that `process`, whose program has the search paths `program`, has searched before.
    pub fn remember_start(&mut self, process: &Process, program: &Requester) {
        let (false, Ok(stat), Ok(uptime)) = (self.musl, process.stat(), ClockId::CLOCK_BOOTTIME.now()) else {
            return;
        };
        // A start time is rounded down to a tick.
        let started = Duration::from_millis((stat.starttime + 2) * 1000 / procfs::ticks_per_second());
        let lists = [&self.library_path[..], &program.rpath, program.runpath.as_deref().unwrap_or_default()];
        // glibc remembers nothing of a relative directory.
        let searched = lists.into_iter().flatten().filter(|directory| directory.is_absolute()).cloned();
        let time = (SystemTime::now() + started).checked_sub(uptime.into());
        self.start = time.map(|time| (time, searched.collect()));
    }

    /// Whether `directory` was made after the loader first looked for it, so that it may never look again.
    pub fn came_late(&self, directory: &Path) -> bool {
        let Some((start, searched)) = &self.start else { return false };
        let born = || File::from(self.view.find(directory).ok()?.descriptor).metadata().ok()?.created().ok();
        searched.contains(directory) && born().is_some_and(|born| born > *start)
    }

    fn configuration(&self) -> Option<&[u8]> {
        let read = || match self.view.find(if self.musl {
            "/etc/ld-musl-x86_64.path"
        } else {
            "/etc/ld.so.cache"
        }) {
            Ok(entry) if entry.stat.st_size as u64 <= LoaderCache::LONGEST => {
                entry.read_start(LoaderCache::LONGEST).ok()
            }
            Err(PathError::Missing | PathError::Barred(_)) => Some(Vec::new()),
            _ => None,
        };
        self.configuration.get_or_init(read).as_deref()
    }

    /// Whether the loader may look in places that [`Self::places`] does not list.
    pub fn is_vague(&self) -> bool {
        self.vague
            || self
                .configuration()
                .is_none_or(|bytes| !(self.musl || bytes.is_empty() || LoaderCache::parse(bytes).is_some()))
    }

    /// The paths that the loader tries for `name`, in order.
    pub fn places<'s>(
        &'s self,
        name: &'s OsStr,
        requester: &'s Requester,
    ) -> impl Iterator<Item = PathBuf> + 's {
        let rpath = if requester.uses_rpath() { &requester.rpath[..] } else { &[] };
        let library_path = &self.library_path[..];
        let [first, second] = if self.musl { [library_path, rpath] } else { [rpath, library_path] };
        let lists = [first, second, requester.runpath.as_deref().unwrap_or_default()];
        let listed = lists.into_iter().flatten().map(move |directory| directory.join(name));
        listed.chain(std::iter::once_with(move || self.system_places(name, requester)).flatten())
    }

    fn system_places(&self, name: &OsStr, requester: &Requester) -> Vec<PathBuf> {
        let bytes = self.configuration().unwrap_or_default();
        if self.musl {
            let list =
                if bytes.is_empty() { MUSL_DEFAULTS.as_ref() } else { OsStr::from_bytes(bytes.trim_ascii()) };
            let directories = split(list, b":\n", Path::new("/"), &mut false);
            return directories.iter().map(|directory| directory.join(name)).collect();
        }
        let mut places = Vec::new();
        if let Some(cache) = LoaderCache::parse(bytes) {
            places.extend(cache.paths(name).map(Path::to_owned));
        }
        places.extend(GLIBC_DEFAULTS.map(|directory| Path::new(directory).join(name)));
        if requester.no_defaults {
            places.retain(|path| !GLIBC_DEFAULTS.iter().any(|directory| path.starts_with(directory)));
        }
        places
    }
}
