//! The user's output directory, and the route by which one job's files reach it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::geteuid;

use super::pending::Claim;
use super::staging::Staging;
use super::tree::{make_directory, open_directory};
use super::{Output, Owner, Pending, check_writable, stays_inside};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Access, Entry, PathError};
use crate::rocm::{Job, Request, Settings, Tool, names};
use crate::session::CaptureMark;
use crate::text::shown;

/// The most captures of one process in one directory.
const MOST_CAPTURES: u32 = 10_000_000;

/// Numbered capture directories for one process, in the user's output directory.
pub(super) struct Shelf {
    path: PathBuf,
    /// The directory, once it has been made.
    directory: Option<OwnedFd>,
    /// The captures' names, up to their number.
    stem: String,
    next: u32,
    owner: Owner,
}

impl Shelf {
    pub fn new(job: &Job, output: &Output, place: &str) -> Self {
        let place: String = place
            .chars()
            .take(64)
            .map(|c| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' })
            .collect();
        let stem = format!("{}-pid{}-capture", place.trim_start_matches(['.', '-']), job.process().pid());
        Self { path: output.directory.clone(), directory: None, stem, next: 1, owner: Owner::caller() }
    }

    /// The deepest directory of the path that exists, if we can create files in it.
    fn writable_base(&self) -> Result<&Path, Problem> {
        let base = self.path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&self.path);
        let writable = nix::unistd::eaccess(
            &base.join("."),
            nix::unistd::AccessFlags::W_OK | nix::unistd::AccessFlags::X_OK,
        );
        writable.map(|()| base).map_err(|errno| self.unwritable(base, errno.into()))
    }

    fn unwritable(&self, path: &Path, error: io::Error) -> Problem {
        Problem::new(Cause::Output, format!("cannot write results to {}", shown(&self.path)))
            .detail(format!("{}: {error}.", shown(path)))
            .fix("name a directory that you can write with -d.")
    }

    fn make(&self) -> Result<OwnedFd, Problem> {
        let base = self.writable_base()?;
        let made = || {
            let mut directory =
                open(base, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
            for name in self.path.iter().skip(base.iter().count()) {
                directory = make_directory(&directory, name, self.owner)?;
            }
            Ok(directory)
        };
        made().map_err(|errno: Errno| self.unwritable(&self.path, errno.into()))
    }

    /// Makes the first capture directory whose name is free, and claims it.
    pub fn claim(&mut self, token: u64) -> Result<Claim, Problem> {
        let parent = self.directory.take().map_or_else(|| self.make(), Ok)?;
        let mut claimed = || {
            while self.next < MOST_CAPTURES {
                let name = format!("{}{}", self.stem, self.next);
                self.next += 1;
                match mkdirat(&parent, name.as_str(), Mode::from_bits_truncate(0o777)) {
                    Err(Errno::EEXIST) => continue,
                    made => made?,
                }
                let directory = open_directory(&parent, name.as_ref())?;
                self.owner.take(&directory, geteuid().as_raw());
                return Claim::stake(directory, self.path.join(name), token, self.owner);
            }
            Err(Errno::EMLINK)
        };
        let claim = claimed().map_err(|errno| self.unwritable(&self.path, errno.into()))?;
        self.directory = Some(parent);
        Ok(claim)
    }
}

/// Where one job's captures go, and how they get there.
pub struct Destination {
    shelf: Shelf,
    pattern: PathBuf,
    tool: Tool,
    /// A directory of the job's in which to stage them, unless it can write the user's itself.
    staging: Option<Entry>,
    /// The name of the last staging directory. The tool keeps the paths of its first temporary files.
    staging_name: Option<std::ffi::OsString>,
}

impl Destination {
    /// Chooses the route, or refuses if there is none. Nothing is created.
    pub fn check(
        job: &Job,
        request: &Request,
        output: &Output,
        place: &str,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        if let Some(name) =
            request.effective(job, names::OUTPUT_FILE_NAME).filter(|name| !stays_inside(Path::new(name)))
        {
            return Err(Problem::new(
                Cause::Settings,
                format!("the output file name {} leads out of the output directory", shown(name)),
            )
            .fix("give the directory to -d, and only a name to -o."));
        }
        let temporary = request.settings.get(names::TMPDIR).map(Path::new);
        temporary
            .map_or(Ok(()), |path| check_writable(job, path, "temporary", names::TMPDIR, diagnostics))?;
        let shelf = Shelf::new(job, output, place);
        let direct = is_direct(job, &shelf, shelf.writable_base()?);
        let staging = if direct { None } else { Some(Staging::base(job, temporary)?) };
        Ok(Self { shelf, pattern: output.pattern.clone(), tool: request.tool, staging, staging_name: None })
    }

    /// Sets the output variables as an attach would, with stand-ins for what is chosen only then.
    pub(crate) fn preview(&self, settings: &mut Settings) {
        let staged = self.staging.as_ref().map(|base| base.path.join("rocattach-XXXXXXXXXXXXXXXX"));
        self.point(
            &staged.unwrap_or_else(|| self.shelf.path.join(format!("{}N", self.shelf.stem))),
            settings,
        );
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
    pub(in crate::session) fn open(
        &mut self,
        job: &Job,
        token: u64,
        earlier: Option<&CaptureMark>,
        settings: &mut Settings,
    ) -> Result<Pending, Problem> {
        let claim = self.shelf.claim(token)?;
        let before = earlier
            .and_then(|mark| mark.paths.as_ref()?.1.as_ref()?.file_name())
            .or(self.staging_name.as_deref());
        let staging =
            match self.staging.as_ref().map(|base| Staging::make(job, base, before, token)).transpose() {
                Ok(staging) => staging,
                Err(problem) => {
                    claim.release();
                    return Err(problem);
                }
            };
        self.staging_name = staging.as_ref().and_then(|staging| staging.path.file_name()).map(Into::into);
        let pending = Pending::new(claim, staging);
        self.point(pending.written_path(), settings);
        Ok(pending)
    }
}

/// Whether the job sees the user's directory under the same path, and could write a capture in it.
fn is_direct(job: &Job, shelf: &Shelf, base: &Path) -> bool {
    let Ok(view) = &job.view else { return true };
    let (Ok(theirs), Ok(ours)) = (view.find(base), nix::sys::stat::stat(base)) else { return false };
    let unmade = shelf.path.strip_prefix(base).ok().and_then(|rest| rest.iter().next());
    theirs.id() == (ours.st_dev, ours.st_ino)
        && unmade.is_none_or(|name| matches!(view.find(base.join(name)), Err(PathError::Missing)))
        && !names::has_placeholder(&shelf.path)
        && !theirs.is_mounted(nix::sys::statvfs::FsFlags::ST_RDONLY)
        && view.allows(Access::Search, &theirs) == Some(true)
        && view.user.allow(Access::Create, shelf.owner.uid, shelf.owner.gid, 0o700)
        // Only root can hand another user's files over afterwards.
        && (view.user.uid == shelf.owner.uid || geteuid().is_root())
}
