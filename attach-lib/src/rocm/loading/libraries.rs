//! The libraries that a first attach makes the job load. It aborts if one of them does not.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::release::JobRelease;
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::{MappedFile, PathError, View};
use crate::resolve::{Added, LoadError, Loader, Opened};
use crate::rocm::{Job, install, names};
use crate::text::{for_terminal, quoted};

const SYMBOLS: [&str; 5] =
    [names::SET_API_TABLE, names::SDK_ATTACH, names::SDK_DETACH, names::CONFIGURE, names::CONFIGURE_ATTACH];
const MOST_DOUBTS: usize = 8;
const ABORTS: &str = "ROCm aborts the job when it cannot load it.";

/// A job's libraries, in its own view and by its own loader's rules.
pub struct Libraries<'a> {
    job: &'a Job,
    view: &'a View,
    loader: Loader<'a>,
    register: Opened,
    sdk: Option<Opened>,
    release: JobRelease<'a>,
    /// The files that the checked libraries would add to the job.
    pub added: Vec<Added>,
}

/// The file that serves for the library at `path`: itself, its SONAME, or its highest version.
pub fn any_version(view: &View, path: &Path) -> Option<PathBuf> {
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

/// Opens a library as the `register` library does: by the usual search, then in its own directory.
fn open_for_register(loader: &mut Loader<'_>, register: &Opened, name: &OsStr) -> Result<Opened, LoadError> {
    let first = loader.open(name, Some(register));
    let (Err(error), false) = (&first, name.as_bytes().contains(&b'/')) else { return first };
    match loader.open(register.path.with_file_name(name).as_os_str(), Some(register)) {
        Err(LoadError::Absent(_)) if !matches!(error, LoadError::NotFound { needed_by: None, .. }) => first,
        second => second,
    }
}

/// Why a register library would not get the attach library.
pub struct NoAttachLibrary {
    /// What was seen, a sentence each.
    pub details: Vec<String>,
    /// The step that mends it, without a full stop.
    pub step: String,
    /// Whether that holds for every release of ROCm.
    pub is_certain: bool,
}

/// Opens the attach library for `register`. It gives nothing where that cannot be told.
fn open_attach_library(
    loader: &mut Loader<'_>,
    view: &View,
    register: &Opened,
) -> Result<Option<Opened>, NoAttachLibrary> {
    let step = "install rocprofiler-sdk 1.1 or later beside the job's ROCm".into();
    let expected = match open_for_register(loader, register, names::ATTACH_LIBRARY.as_ref()) {
        Ok(opened) => return Ok(Some(opened)),
        Err(LoadError::Unknown(_)) => return Ok(None),
        Err(LoadError::Absent(expected)) => expected,
        Err(error) => {
            let is_certain = !matches!(error, LoadError::NotFound { .. });
            return Err(NoAttachLibrary { details: vec![format!("{error}.")], step, is_certain });
        }
    };
    let Some(versioned) = any_version(view, &expected) else {
        let detail =
            format!("{} does not exist, so ROCP_TOOL_ATTACH=1 has no effect.", for_terminal(expected));
        return Err(NoAttachLibrary { details: vec![detail], step, is_certain: true });
    };
    Err(NoAttachLibrary {
        details: vec![
            format!(
                "{} does not exist; there is only {}.",
                for_terminal(&expected),
                for_terminal(&versioned)
            ),
            "Before ROCm 10.2 only the unversioned name is tried, in spite of ROCP_TOOL_ATTACH=1.".into(),
        ],
        step: format!("run `ln -s {} {}`", quoted(&versioned), quoted(&expected)),
        is_certain: false,
    })
}

impl<'a> Libraries<'a> {
    /// The libraries of a job whose files we can see.
    pub fn of(job: &'a Job) -> Option<Self> {
        let view = job.files()?;
        let loader = Loader::new(&job.maps, view, &job.environment, job.libc.musl, &SYMBOLS);
        let (register, release) = (loader.caller(&job.register), JobRelease::of(job, view));
        Some(Self { job, view, loader, register, sdk: None, release, added: Vec::new() })
    }

    /// Why the job's register library would not get the attach library, if it would not.
    pub fn check_attach_library(&mut self) -> Result<(), NoAttachLibrary> {
        let Err(mut lack) = open_attach_library(&mut self.loader, self.view, &self.register) else {
            return Ok(());
        };
        // pytorch.org's wheels bring a register library, and neither the attach library nor the tool.
        if lack.is_certain && self.register.path.parent().is_some_and(|lib| lib.ends_with("torch/lib")) {
            let (variables, is_complete) = (&self.job.environment, |lib: &PathBuf| {
                self.view.find(lib.join(names::ATTACH_LIBRARY)).is_ok()
            });
            lack.step = match install::search(self.view, variables, Path::new("/"))
                .map(|(it, _)| it.lib)
                .filter(is_complete)
            {
                Some(lib) => {
                    let list = install::listed(variables, "LD_LIBRARY_PATH")
                        .into_iter()
                        .chain([lib])
                        .map(OsString::from);
                    format!(
                        "run `export LD_LIBRARY_PATH={}`",
                        quoted(Vec::from_iter(list).join(":".as_ref()))
                    )
                }
                None => {
                    "install the ROCm release that PyTorch was built for, and add its lib to LD_LIBRARY_PATH"
                        .into()
                }
            };
        }
        Err(lack)
    }

    /// Chooses the SDK and checks that it would load. Gives what to send as `ROCPROFILER_REGISTER_LIBRARY`.
    ///
    /// Left to itself, the register library would search by paths that may lead elsewhere by now.
    pub fn check_sdk(
        &mut self,
        named: Option<&OsStr>,
        diagnostics: &mut Diagnostics,
    ) -> Result<PathBuf, Problem> {
        self.release.check_unchanged(diagnostics)?;
        let path = match self.job.loaded(names::SDK_LIBRARY) {
            // A second SDK in one process would be fatal. One whose file is gone answers to its SONAME.
            Some(loaded) if loaded.file.deleted => {
                let soname = crate::rocm::load(&self.job.maps, loaded)?.image.soname().ok().flatten();
                soname.map_or_else(|| self.job.spelled(&loaded.file.path), PathBuf::from)
            }
            Some(loaded) => self.job.spelled(&loaded.file.path),
            None => {
                let path = match named {
                    Some(name) => self.search(name).unwrap_or_else(|| name.into()),
                    None => self.own_sdk(diagnostics)?,
                };
                match self.view.find(&path) {
                    Ok(entry) if path.as_os_str().as_bytes().contains(&b'/') => entry.path,
                    _ => path,
                }
            }
        };
        if named.is_some_and(|named| named != path) && self.job.loaded(names::SDK_LIBRARY).is_some() {
            diagnostics
                .note(format!("the job has loaded {} already, so that SDK is used", for_terminal(&path)));
        }
        let fix = &Fix::from("install the rocprofiler-sdk of the job's ROCm release where the job runs.");
        let opened = open_for_register(&mut self.loader, &self.register, path.as_os_str());
        self.sdk = self.require(opened, "rocprofiler-sdk", names::SET_API_TABLE, fix, diagnostics)?;
        Ok(path)
    }

    /// Refuses a chosen SDK that could be started and never be stopped.
    pub fn check_sdk_detaches(&self) -> Result<(), Problem> {
        let Some(sdk) = &self.sdk else { return Ok(()) };
        if sdk.exports.contains(&names::SDK_ATTACH) && sdk.exports.contains(&names::SDK_DETACH) {
            return Ok(());
        }
        let message = format!("the SDK of pid {} cannot be detached", self.job.process().pid());
        Err(Problem::new(Cause::Library, message)
            .detail(format!("{} lacks {}.", for_terminal(&sdk.path), names::SDK_DETACH))
            .fix("start the job on ROCm 7.1 or later, with ROCP_TOOL_ATTACH=1."))
    }

    /// Where the register library would find `name`. Nothing counts as loaded afterwards.
    fn search(&self, name: &OsStr) -> Option<PathBuf> {
        let mut trial = Self::of(self.job)?;
        open_for_register(&mut trial.loader, &trial.register, name).ok().map(|opened| opened.path)
    }

    /// The SDK of the job's own install, or where that would be.
    fn own_sdk(&self, diagnostics: &mut Diagnostics) -> Result<PathBuf, Problem> {
        let mut places: Vec<_> = self
            .job
            .library_directories()
            .iter()
            .map(|directory| directory.join(names::SDK_LIBRARY))
            .collect();
        if let Some(own) = places.iter().find_map(|place| any_version(self.view, place)) {
            return Ok(own);
        }
        let expected = places.swap_remove(0);
        let Some(other) = self.search(names::SDK_LIBRARY.as_ref()) else { return Ok(expected) };
        let install = "install the rocprofiler-sdk of the job's ROCm release where the job runs";
        let setting = format!(" {}={}", names::REGISTER_SDK, quoted(&other));
        diagnostics.guess(
            Problem::new(
                Cause::Library,
                format!("pid {} has no rocprofiler-sdk in its own ROCm", self.job.process().pid()),
            )
            .detail(format!("{} does not exist.", for_terminal(expected)))
            .detail(format!(
                "Its loader would find {}, which may be of another release.",
                for_terminal(&other)
            ))
            .fix(
                fix![
                    install,
                    "; if the other is of that release, choose it with ",
                    Control::Variable,
                    setting
                ]
                .or(format!("{install}.")),
            ),
        )?;
        Ok(other)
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
                Problem::new(Cause::Library, format!("{} cannot be detached", for_terminal(tool.path)))
                    .detail(format!(
                        "It lacks {}, so it stays active until the job exits.",
                        names::CONFIGURE_ATTACH
                    )),
            );
        }
        Ok(())
    }

    /// Refuses what is certain to fail, guesses at what is likely to, and warns of what is unknown.
    fn require(
        &mut self,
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
        let uncertain = |doubts: &[String]| {
            Problem::new(Cause::Library, format!("it is not certain that pid {pid} can load {what}"))
                .details(doubts.iter().take(MOST_DOUBTS).map(|why| format!("{why}.")))
                .detail(ABORTS)
        };
        match opened {
            Ok(opened) if opened.exports.contains(&symbol) => {
                if !opened.doubts.is_empty() {
                    diagnostics.warn(uncertain(&opened.doubts));
                }
                self.release.check_added(&opened, diagnostics)?;
                self.added.extend(opened.added.iter().cloned());
                return Ok(Some(opened));
            }
            Ok(opened) => {
                return Err(problem(
                    "use",
                    &format!("{} does not export {symbol}", for_terminal(opened.path)),
                )
                .fix(fix.clone()));
            }
            Err(error @ LoadError::Absent(_)) => return Err(problem("see", &error).fix(fix.clone())),
            Err(error @ (LoadError::Unusable { .. } | LoadError::Version { .. })) => {
                return Err(problem("load", &error).detail(ABORTS).fix(fix.clone()));
            }
            Err(ref error @ LoadError::NotFound { ref late, .. }) => {
                let fix = match late {
                    Some(_) => "start the job again, now that the directory exists.".into(),
                    None => fix.clone(),
                };
                diagnostics.guess(problem("load", error).detail(ABORTS).fix(fix))?
            }
            Err(LoadError::Unknown(why)) => diagnostics.warn(uncertain(&[why])),
        }
        Ok(None)
    }
}

/// The entries of a colon list of tools.
pub fn entries(list: &OsStr) -> Vec<OsString> {
    list.as_bytes()
        .split(|b| *b == b':')
        .filter(|entry| !entry.is_empty())
        .map(|entry| OsStr::from_bytes(entry).into())
        .collect()
}
