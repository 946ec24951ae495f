//! Gets a capture's files from wherever the job can write them to the directory that the user named.
//!
//! Each capture has a directory of its own there, created before the attach. Until its files are
//! complete it holds a claim: an empty file named after the attach's token. A later `stop` learns
//! the directory's path from the job, which may lie, and believes it only if the claim is there.

mod destination;
mod pending;
mod staging;
mod tree;

use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::geteuid;

pub use destination::Destination;
pub(super) use pending::Pending;

use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{PathError, View};
use crate::rocm::{Job, Request, Tool, names};
use crate::text::shown;

/// Where the user wants results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The directory, as an absolute path in our own view.
    directory: PathBuf,
    /// The end of the user's path, from its first placeholder on. The tool expands it, inside each capture.
    pattern: PathBuf,
}

impl Output {
    /// Results go below `directory`, a path as this process sees it. It need not exist.
    pub fn new(directory: impl AsRef<Path>) -> Result<Self, Problem> {
        let given = directory.as_ref();
        // No shell expands the tilde in `--output-directory=~/out`.
        let at_home =
            given.strip_prefix("~").ok().filter(|_| !Path::new("~").exists()).zip(std::env::home_dir());
        Self::split(&at_home.map_or_else(|| given.into(), |(rest, home)| home.join(rest))).map_err(|error| {
            Problem::new(Cause::Output, format!("{} cannot be the output directory: {error}", shown(given)))
        })
    }

    fn split(given: &Path) -> io::Result<Self> {
        let plain = |part: &Component<'_>| !names::has_placeholder(part);
        // A directory that exists is meant as it is spelled.
        let existing =
            given.ancestors().find(|path| path.is_dir()).map_or(0, |path| path.components().count());
        let literal = existing + given.components().skip(existing).take_while(plain).count();
        let pattern: PathBuf = given.components().skip(literal).collect();
        if !stays_inside(&pattern) {
            return Err(io::Error::other("`..` cannot follow a placeholder"));
        }
        let directory =
            std::path::absolute(Path::new(".").join(given.components().take(literal).collect::<PathBuf>()))?;
        Ok(Self { directory: directory.components().collect(), pattern })
    }
}

/// One file of a capture.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapturedFile {
    /// Its absolute path.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
}

/// What one attach and detach wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capture {
    /// The directory that holds the files. It is removed again if there are none.
    pub directory: PathBuf,
    /// The files, sorted by path.
    pub files: Vec<CapturedFile>,
    /// When the attach returned, if this process saw that.
    pub attached: Option<SystemTime>,
    /// When the detach returned.
    pub detached: Option<SystemTime>,
}

/// A user and a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Owner {
    uid: u32,
    gid: u32,
}

impl Owner {
    /// Who results belong to: this process's user, or under sudo the user who ran sudo.
    fn caller() -> Self {
        let id = |name| {
            std::env::var(name)
                .ok()?
                .parse()
                .ok()
                .filter(|_| geteuid().is_root() && !crate::sys::is_secure_execution())
        };
        Self {
            uid: id("SUDO_UID").unwrap_or(geteuid().as_raw()),
            gid: id("SUDO_GID").unwrap_or(nix::unistd::getegid().as_raw()),
        }
    }

    /// Gives a file that is `uid`'s now to this owner. Some file systems have no owners, so it may not work.
    fn take(self, descriptor: impl std::os::fd::AsFd, uid: u32) -> bool {
        uid == self.uid
            || nix::unistd::fchownat(
                descriptor,
                "",
                Some(self.uid.into()),
                Some(self.gid.into()),
                nix::fcntl::AtFlags::AT_EMPTY_PATH,
            )
            .is_ok()
    }
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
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
pub fn check_in_place(job: &Job, request: &Request, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
    let temporary = (request.tool == Tool::Rocprofv3).then_some(("temporary", names::TMPDIR));
    for (what, variable) in [("output", request.tool.output_variable())].into_iter().chain(temporary) {
        check_writable(
            job,
            Path::new(request.effective(job, variable).unwrap_or(".".as_ref())),
            what,
            variable,
            diagnostics,
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_left_to_the_tool() {
        let output = Output::new("/no/such//dir/%hostname%/run/").unwrap();
        assert_eq!(
            (output.directory.to_str(), output.pattern.to_str()),
            (Some("/no/such/dir"), Some("%hostname%/run"))
        );
        assert!(Output::new("/no/{pid}/../..").is_err());
    }
}
