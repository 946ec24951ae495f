//! The libraries that a first attach makes the job load. It aborts if one of them does not.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Job, names};
use crate::problem::{Cause, Diagnostics, Fix, Problem};
use crate::process::{MappedFile, PathError, View};
use crate::resolve::{LoadError, Loader, Opened};
use crate::text::shown;

const SYMBOLS: [&str; 3] = [names::SET_API_TABLE, names::CONFIGURE, names::CONFIGURE_ATTACH];
const ABORTS: &str = "ROCm aborts the job when it cannot load it.";

/// A job's libraries, in its own view and by its own loader's rules.
pub struct Libraries<'a> {
    job: &'a Job,
    view: &'a View,
    loader: Loader<'a>,
    register: Opened,
    sdk: Option<Opened>,
}

/// The file that serves for the library at `path`: itself, its SONAME, or its highest version.
pub(super) fn any_version(view: &View, path: &Path) -> Option<PathBuf> {
    if !matches!(view.find(path), Err(PathError::Missing)) {
        return Some(path.into());
    }
    let (directory, name) = (path.parent()?, path.file_name()?);
    let version = |file: &OsStr| -> Option<Vec<u32>> {
        file.to_str()?.get(name.len() + 1..)?.split('.').map(|part| part.parse().ok()).collect()
    };
    let files =
        view.find(directory).ok()?.names().into_iter().filter(|file| MappedFile::name_matches(file, name));
    let versions = files
        .filter_map(|file| Some((version(&file)?, directory.join(file))))
        .filter(|(_, path)| view.find(path).is_ok());
    versions.max_by_key(|(version, _)| (version.len() == 1, version.clone())).map(|(_, path)| path)
}

impl<'a> Libraries<'a> {
    /// The libraries of a job whose files we can see.
    pub fn of(job: &'a Job) -> Option<Self> {
        let view = job.view.as_ref().ok()?;
        let loader = Loader::new(&job.maps, view, &job.environment, job.libc.musl, &SYMBOLS);
        Some(Self { job, view, register: loader.caller(&job.register), loader, sdk: None })
    }

    /// Opens a library as the register library does: by the usual search, then in its own directory.
    fn open_for_register(&mut self, name: &OsStr) -> Result<Opened, LoadError> {
        let beside = self.register.path.with_file_name(name);
        match self.loader.open(name, Some(&self.register)) {
            Err(error @ (LoadError::NotFound { needed_by: None, .. } | LoadError::Unknown(_)))
                if !name.as_bytes().contains(&b'/') =>
            {
                match self.loader.open(beside.as_os_str(), Some(&self.register)) {
                    Err(LoadError::Absent(_)) if matches!(error, LoadError::Unknown(_)) => Err(error),
                    result => result,
                }
            }
            result => result,
        }
    }

    /// Whether the register library finds `name`. If not: where it looks last, and any versioned file there.
    pub fn find_for_register(&mut self, name: &str) -> Result<(), (PathBuf, Option<PathBuf>)> {
        match self.open_for_register(name.as_ref()) {
            Err(LoadError::Absent(expected)) => {
                let mut others = self
                    .job
                    .library_directories()
                    .into_iter()
                    .filter_map(|directory| any_version(self.view, &directory.join(name)));
                Err((expected, others.next()))
            }
            _ => Ok(()),
        }
    }

    /// Checks that the SDK would load: the file `named`, or else the usual one.
    ///
    /// Gives a path to send as `ROCPROFILER_REGISTER_LIBRARY` where the SDK is only to be had under
    /// a versioned name, which a register library before 10.2 does not try.
    pub fn check_sdk(
        &mut self,
        named: Option<&OsStr>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<PathBuf>, Problem> {
        let versioned =
            named.is_none().then(|| self.find_for_register(names::SDK_LIBRARY).err()?.1).flatten();
        let name = named.or(versioned.as_deref().map(Path::as_os_str)).unwrap_or(names::SDK_LIBRARY.as_ref());
        let fix = &Fix::from("install the rocprofiler-sdk of the job's ROCm release where the job runs.");
        let opened = self.open_for_register(name);
        self.sdk = self.require(opened, "rocprofiler-sdk", names::SET_API_TABLE, fix, diagnostics)?;
        Ok(versioned)
    }

    /// Checks that the SDK could load the tool `name`. `fix` is for when it cannot.
    pub fn check_tool(
        &mut self,
        name: &OsStr,
        fix: &Fix,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Problem> {
        let opened = self.loader.open(name, self.sdk.as_ref());
        let tool = self.require(opened, "the tool library", names::CONFIGURE, fix, diagnostics)?;
        if let Some(tool) = tool.filter(|tool| !tool.exports.contains(&names::CONFIGURE_ATTACH)) {
            diagnostics.warn(
                Problem::new(Cause::Library, format!("{} cannot be detached", shown(tool.path))).detail(
                    format!("It lacks {}, so it stays active until the job exits.", names::CONFIGURE_ATTACH),
                ),
            );
        }
        Ok(())
    }

    /// Refuses what is certain to fail, guesses at what is likely to, and warns of what is unknown.
    fn require(
        &self,
        opened: Result<Opened, LoadError>,
        what: &str,
        symbol: &str,
        fix: &Fix,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<Opened>, Problem> {
        let pid = self.job.process().pid();
        let problem = |verb, why: &dyn std::fmt::Display| {
            Problem::new(Cause::Library, format!("pid {pid} cannot {verb} {what}")).detail(format!("{why}."))
        };
        match opened {
            Ok(opened) if opened.exports.contains(&symbol) => return Ok(Some(opened)),
            Ok(opened) => {
                return Err(problem("use", &format!("{} does not export {symbol}", shown(opened.path)))
                    .fix(fix.clone()));
            }
            Err(error @ LoadError::Absent(_)) => return Err(problem("see", &error).fix(fix.clone())),
            Err(error @ (LoadError::Unusable { .. } | LoadError::Version { .. })) => {
                return Err(problem("load", &error).detail(ABORTS).fix(fix.clone()));
            }
            Err(error @ LoadError::NotFound { .. }) => {
                diagnostics.guess(problem("load", &error).detail(ABORTS).fix(fix.clone()))?
            }
            Err(LoadError::Unknown(why)) => {
                diagnostics.warn(
                    Problem::new(Cause::Library, format!("it is not certain that pid {pid} can load {what}"))
                        .detail(format!("{why}."))
                        .detail(ABORTS),
                );
            }
        }
        Ok(None)
    }
}

/// The entries of a colon list of tools.
pub(super) fn entries(list: &OsStr) -> Vec<OsString> {
    list.as_bytes()
        .split(|b| *b == b':')
        .filter(|entry| !entry.is_empty())
        .map(|entry| OsStr::from_bytes(entry).into())
        .collect()
}
