//! The user's output directory, and the captures' directories in it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::geteuid;

use super::claim::Claim;
use super::owner::Owner;
use super::tree::{make_directory, open_directory};
use crate::problem::{Cause, Control, Problem, fix};
use crate::rocm::{Job, names};
use crate::text::shown;

/// Where results go.
#[derive(Clone, Debug)]
pub enum Route {
    /// They stay where the job's settings put them.
    InPlace,
    /// To the current directory, or for another attacher's capture to where that one was told.
    Default,
    /// To the directory that the user named.
    To(Output),
}

/// Where the user wants results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The directory, as an absolute path in our own view.
    pub directory: PathBuf,
    /// The end of the user's path, from its first placeholder on. The tool expands it, inside each capture.
    pub(super) pattern: PathBuf,
}

impl Output {
    /// Results go below `directory`, a path as this process sees it. It need not exist.
    pub fn new(directory: impl AsRef<Path>) -> Result<Self, Problem> {
        let given = directory.as_ref();
        // No shell expands the tilde in `--output-directory=~/out`.
        let path = match (given.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) if !Path::new("~").exists() => home.join(rest),
            _ => given.into(),
        };
        Self::split(&path).map_err(|error| {
            Problem::new(Cause::Output, format!("{} cannot be the output directory: {error}", shown(given)))
                .caused_by(error)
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

/// Whether a relative path stays below where it starts.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// The most captures of one process in one directory.
const MOST_CAPTURES: u32 = 10_000_000;

/// Numbered capture directories for one process, in the user's output directory.
pub struct OutputDirectory {
    pub path: PathBuf,
    /// The directory, once it has been made.
    directory: Option<OwnedFd>,
    /// The captures' names, up to their number.
    stem: String,
    next: u32,
    pub owner: Owner,
}

impl OutputDirectory {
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
    pub fn writable_base(&self) -> Result<&Path, Problem> {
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
            .fix(fix!["name a directory that you can write with ", Control::OutputDirectory, "."])
            .caused_by(error)
    }

    /// The path of a capture's directory, with `N` for its number.
    pub fn example(&self) -> PathBuf {
        self.path.join(format!("{}N", self.stem))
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
