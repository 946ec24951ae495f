//! The user's output directory, and the captures' directories in it.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::lstat;
use nix::unistd::{AccessFlags, faccessat};

use super::claim::Claim;
use super::names::stem;
use super::owner::Owner;
use super::room::{LEAST, room};
use super::tree::ensure_directory;
use super::window::{Window, next_number};
use crate::discover::Identity;
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::{Credentials, Entry};
use crate::rocm::names;
use crate::text::{for_terminal, size};

/// Where results go.
#[derive(Clone, Debug)]
pub enum OutputChoice {
    /// They stay where the job's settings put them.
    InPlace,
    /// To the current directory, or for another attacher's capture to where that one was told.
    Default,
    /// To the directory that the user named.
    To(Output),
}

/// Where the user wants results.
#[derive(Clone, Debug)]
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
            Problem::new(
                Cause::Output,
                format!("{} cannot be the output directory: {error}", for_terminal(given)),
            )
            .caused_by(error)
        })
    }

    fn split(given: &Path) -> io::Result<Self> {
        let plain = |part: &Component<'_>| !names::has_placeholder(part);
        // A directory that exists is meant as it is spelled.
        let existing = deepest(given, |path| Entry::directory_at(path).map(drop))
            .map_or(0, |path| path.components().count());
        let literal = existing + given.components().skip(existing).take_while(plain).count();
        let pattern: PathBuf = given.components().skip(literal).collect();
        if !stays_inside(&pattern) {
            return Err(io::Error::other("`..` cannot follow a placeholder"));
        }
        let directory =
            std::path::absolute(Path::new(".").join(given.components().take(literal).collect::<PathBuf>()))?;
        Ok(Self { directory: directory.components().collect(), pattern })
    }

    /// The number that the directory would give the next window.
    pub fn next_window(&self) -> u32 {
        Entry::directory_at(&self.directory).map_or(1, |directory| next_number(&directory))
    }

    /// What is left of an absolute path below the directory, however either spells the way there.
    pub(super) fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_it = |above: &&Path| *above == self.directory || resolved(above) == resolved(&self.directory);
        let rest = path.strip_prefix(path.ancestors().skip(1).find(is_it)?).ok()?;
        Some(rest.strip_prefix(&self.pattern).unwrap_or(rest))
    }
}

/// The longest start of a path that passes a test.
fn deepest(path: &Path, test: fn(&Path) -> nix::Result<()>) -> Option<&Path> {
    path.ancestors().find(|above| Credentials::or_as_sudo_user(|| test(above)).is_ok())
}

/// An absolute path without links, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}

/// Whether a relative path stays below where it starts.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Numbered capture directories for one process, in the user's output directory.
pub struct OutputDirectory {
    pub path: PathBuf,
    /// The captures' names, up to their number.
    stem: String,
    pub owner: Owner,
}

impl OutputDirectory {
    pub fn new(process: &Identity, output: &Output) -> Self {
        let place = process.container.as_ref().unwrap_or(&process.host);
        Self { path: output.directory.clone(), stem: stem(place, process.pid), owner: Owner::caller() }
    }

    /// The deepest directory of the path that exists, if we can create files in it.
    pub fn writable_base(&self) -> Result<&Path, Problem> {
        let base = deepest(&self.path, |path| lstat(path).map(drop)).unwrap_or(&self.path);
        let (inside, wanted) = (base.join("."), AccessFlags::W_OK | AccessFlags::X_OK);
        let writable =
            Credentials::or_as_sudo_user(|| faccessat(AT_FDCWD, &inside, wanted, AtFlags::AT_EACCESS));
        writable.map(|()| base).map_err(|errno| self.unwritable(base, errno.into()))
    }

    fn unwritable(&self, path: &Path, error: io::Error) -> Problem {
        Problem::new(Cause::Output, format!("cannot write results to {}", for_terminal(&self.path)))
            .detail(format!("{}: {error}.", for_terminal(path)))
            .fix(fix!["name a directory that you can write with ", Control::OutputDirectory, "."])
            .caused_by(error)
    }

    /// Refuses a directory that has too little room for a capture. `base` is on its file system.
    pub fn check_room(&self, base: &Entry) -> Result<(), Problem> {
        let left = room(base);
        if left >= LEAST {
            return Ok(());
        }
        Err(Problem::new(Cause::Output, format!("{} has no room for results", for_terminal(&self.path)))
            .detail(format!("Its file system has {} free.", size(left)))
            .fix(
                fix!["free some space there, or name another directory with ", Control::OutputDirectory, "."]
                    .or("free some space there."),
            ))
    }

    /// Opens the directory, first making it if it is not there.
    pub fn open(&self) -> Result<Entry, Problem> {
        if let Ok(directory) = Entry::directory_at(&self.path) {
            return Ok(directory);
        }
        let base = self.writable_base()?;
        let mut names = self.path.iter().skip(base.iter().count());
        // Another process's capture may be making it too.
        let made = Entry::directory_at(base)
            .and_then(|base| names.try_fold(base, |it, name| ensure_directory(&it, name, self.owner)));
        made.map_err(|errno| self.unwritable(&self.path, errno.into()))
    }

    /// Makes a capture's directory in `parent`, which is this one, and claims it for the process
    /// that has this fingerprint. `announce` is told its path before it is made.
    pub fn claim(
        &self,
        parent: &Entry,
        window: &Arc<Window>,
        token: u64,
        fingerprint: &str,
        announce: &dyn Fn(&Path),
    ) -> Result<Claim, Problem> {
        let claimed = || {
            let directory = window.add(parent, &self.stem, self.owner, announce)?;
            Claim { directory, token, owner: self.owner, window: Some(window.clone()) }.write(fingerprint)
        };
        claimed().map_err(|error| self.unwritable(&self.path, error))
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
