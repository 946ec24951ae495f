//! The way by which one job's files reach the user.

use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::output::{Output, OutputDirectory, Route, stays_inside};
use super::pending::Pending;
use super::staging::Staging;
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{Access, Entry, PathError, View};
use crate::rocm::options::option;
use crate::rocm::{Job, Mark, Request, Settings, Tool, names};
use crate::text::shown;

/// Where one job's captures go, and how they get there.
pub struct Destination {
    /// Nothing, if they stay where the job writes them.
    directory: Option<OutputDirectory>,
    pattern: PathBuf,
    tool: Tool,
    /// A directory of the job's in which to stage them, unless it can write the user's itself.
    staging: Option<Entry>,
}

impl Destination {
    /// Chooses the way, or refuses if there is none. Nothing is created.
    pub fn check(
        job: &Job,
        request: &Request,
        route: &Route,
        place: &str,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let output = match route {
            Route::To(output) => output,
            Route::Default => &Output::new(".")?,
            Route::InPlace => {
                check_in_place(job, request, diagnostics)?;
                return Ok(Self {
                    directory: None,
                    pattern: PathBuf::new(),
                    tool: request.tool,
                    staging: None,
                });
            }
        };
        if let Some(name) = request.effective(job, names::OUTPUT_FILE_NAME)
            && !stays_inside(Path::new(name))
        {
            let message = format!("the output file name {} leads out of the output directory", shown(name));
            let fix = fix![
                "give the directory to ",
                Control::OutputDirectory,
                ", and only a name to ",
                option("output-file"),
                "."
            ];
            return Err(Problem::new(Cause::Settings, message).fix(fix));
        }
        let temporary = request.settings.get(names::TMPDIR).map(Path::new);
        if let Some(path) = temporary {
            check_writable(job, path, "temporary", names::TMPDIR, diagnostics)?;
        }
        let directory = OutputDirectory::new(job, output, place);
        let direct = is_direct(job, &directory, directory.writable_base()?);
        let staging = if direct { None } else { Some(Staging::base(job, temporary)?) };
        Ok(Self { directory: Some(directory), pattern: output.pattern.clone(), tool: request.tool, staging })
    }

    /// Sets the output variables as an attach would, with placeholders for what is chosen only then.
    pub fn preview(&self, settings: &mut Settings) {
        let Some(directory) = &self.directory else { return };
        let staged = self.staging.as_ref().map(|base| base.path.join("rocattach-XXXXXXXXXXXXXXXX"));
        self.point(&staged.unwrap_or_else(|| directory.example()), settings);
    }

    fn point(&self, directory: &Path, settings: &mut Settings) {
        settings.set(
            self.tool.output_variable(),
            directory.join(&self.pattern).components().collect::<PathBuf>(),
        );
        if self.tool == Tool::Rocprofv3 && settings.get(names::TMPDIR).is_none() {
            settings.set(names::TMPDIR, directory);
        }
    }

    /// Makes the directories of one capture, and points the settings at them.
    pub fn begin(
        &mut self,
        job: &Job,
        earlier: Option<&Mark>,
        settings: &mut Settings,
    ) -> Result<Pending, Problem> {
        let token = crate::sys::random().map_err(|errno| job.process().explain(errno.into()))?;
        let Some(directory) = &mut self.directory else { return Ok(Pending::in_place(token)) };
        let claim = directory.claim(token)?;
        // The tool keeps the paths of its first temporary files, so the name stays the same.
        let before = earlier.and_then(|mark| mark.paths.as_ref()?.1.as_ref()?.file_name());
        let staging = self.staging.as_ref().map(|base| Staging::make(job, base, before, token));
        let staging = staging.transpose().inspect_err(|_| claim.release())?;
        self.point(staging.as_ref().map_or(&claim.path, |staging| &staging.path), settings);
        Ok(Pending::new(token, claim, staging))
    }
}

/// Whether the job sees the user's directory under the same path, and could write a capture in it.
fn is_direct(job: &Job, output: &OutputDirectory, base: &Path) -> bool {
    let Ok(view) = &job.view else { return true };
    let (Ok(theirs), Ok(ours)) = (view.find(base), nix::sys::stat::stat(base)) else { return false };
    let unmade = output.path.strip_prefix(base).ok().and_then(|rest| rest.iter().next());
    theirs.id() == (ours.st_dev, ours.st_ino)
        && unmade.is_none_or(|name| matches!(view.find(base.join(name)), Err(PathError::Missing)))
        && !names::has_placeholder(&output.path)
        && !theirs.is_mounted(nix::sys::statvfs::FsFlags::ST_RDONLY)
        && view.allows(Access::Search, &theirs) == Some(true)
        && view.user.allow(Access::Create, output.owner.uid, output.owner.gid, 0o700)
        // Only root can hand another user's files over afterwards.
        && (view.user.uid == output.owner.uid || geteuid().is_root())
}

/// Why a process could not make and write the directory `path`, or nothing if it could.
fn why_unwritable(view: &View, path: &Path) -> Result<Option<String>, PathError> {
    match view.find_nearest(path) {
        Ok(entry) => Ok(view.why_unwritable(&entry)),
        Err(error @ PathError::Unknown(_)) => Err(error),
        Err(error) => Ok(Some(format!("{} {error}", shown(path)))),
    }
}

/// Refuses a directory that the job is told to write and cannot: the tool would abort it.
fn check_writable(
    job: &Job,
    path: &Path,
    what: &str,
    variable: &str,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let (Ok(view), pid) = (&job.view, job.process().pid()) else { return Ok(()) };
    let certain: PathBuf = path.components().take_while(|part| !names::has_placeholder(part)).collect();
    match why_unwritable(view, &certain) {
        Ok(None) => {}
        Ok(Some(why)) => {
            return Err(Problem::new(Cause::Output, format!("pid {pid} cannot write its {what} directory"))
                .detail(format!("In its view, {why}."))
                .fix(format!("set {variable} to a directory that the job can write.")));
        }
        Err(error) => diagnostics
            .warn(Problem::new(Cause::Output, format!("the {what} directory of pid {pid} {error}"))),
    }
    Ok(())
}

/// Checks the directories of a request whose results stay where the job writes them.
fn check_in_place(job: &Job, request: &Request, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
    let mut check = |what, variable| {
        let path = request.effective(job, variable).unwrap_or(".".as_ref());
        check_writable(job, Path::new(path), what, variable, diagnostics)
    };
    check("output", request.tool.output_variable())?;
    if request.tool == Tool::Rocprofv3 {
        check("temporary", names::TMPDIR)?;
    }
    Ok(())
}
