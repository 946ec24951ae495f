//! The directory into which the job writes one capture.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::claim::is_reserved;
use super::job_user::JobUser;
use super::places::is_token_name;
use super::tree::{find_directory, walk};
use super::trust::{is_its_own, may_fill};
use crate::process::{Access, Credentials, Entry, PathError, View};
use crate::rocm::names;

const PREFIX: &str = ".rocattach-";
/// What the name of a staging directory of format 1 starts with.
pub const FORMAT_1: &str = "rocattach-";
/// What a working directory's name gains once its files have all been copied.
const RETIRED: &str = ".delivered";

/// The name of the working directory of the attach that has this token.
pub fn name(token: &str) -> String {
    format!("{PREFIX}{token}")
}

/// Whether a path ends in the name of a working directory.
pub fn is_named_so(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_token_name(name, PREFIX) || is_token_name(name, FORMAT_1))
}

/// The name under which a working directory is emptied.
pub fn retired_name(name: &OsStr) -> OsString {
    [name, RETIRED.as_ref()].into_iter().collect()
}

/// Whether a path in a capture is neither ours nor one of the tool's temporary files.
pub fn is_result(path: &Path) -> bool {
    !is_reserved(path) && !path.starts_with(names::TEMPORARY_FILES)
}

/// Whether the tool will look for a file again: thread trace dumps each code object only once.
pub fn is_needed_later(path: &Path) -> bool {
    let is_code = path.file_name().is_some_and(|name| name.to_string_lossy().contains("_code_object_id_"));
    is_code || path.starts_with(names::TEMPORARY_FILES)
}

/// A working directory.
pub struct Working {
    /// Its path, as the job spells it.
    pub path: PathBuf,
    /// What was last there. The descriptor keeps it within reach after the job has exited.
    pub held: Option<Entry>,
}

impl Working {
    /// The working directory that a job names, as it is found in `parent`: if it is named like one of
    /// ours and the job could have filled it. With `retired`, also under the name that it gets last.
    pub fn find_in(
        parent: &Entry,
        path: &Path,
        user: &Credentials,
        retired: bool,
    ) -> io::Result<Option<Entry>> {
        let name = path.file_name().unwrap_or_default();
        if !is_named_so(path) {
            return Ok(None);
        }
        let mut found = if retired { find_directory(parent, retired_name(name))? } else { None };
        if found.is_none() {
            found = find_directory(parent, name)?;
        }
        Ok(found.filter(|directory| may_fill(user, directory)))
    }

    /// The same, as the job would find it.
    pub fn find(view: &View, path: &Path, retired: bool) -> io::Result<Option<Entry>> {
        match view.find(path.parent().unwrap_or(path)) {
            Ok(parent) if view.allows(Access::Search, &parent) == Some(false) => Ok(None),
            Ok(parent) => Self::find_in(&parent, path, &view.user, retired),
            Err(PathError::Missing | PathError::Barred(_)) => Ok(None),
            Err(PathError::Unknown(error)) => Err(error),
        }
    }

    /// Every directory that the job may have written. If ours has been moved or removed, as by a
    /// cleaner of `/tmp`, the tool makes another at the same path.
    pub fn sources(&self, view: Option<&View>, job_user: &JobUser) -> io::Result<Sources> {
        let is_in_place = |held: &Entry| view.is_some_and(|view| view.leads_to(&self.path, held));
        let held = match self.held.as_ref().map(Entry::again).transpose() {
            // A FUSE root ends with its container.
            Err(_) if job_user.alive().is_none() => None,
            held => held?,
        };
        let mut directories = Vec::from_iter(held.filter(|held| held.stat.st_nlink > 0));
        let was_removed = directories.is_empty();
        if let Some(view) = view
            && !directories.first().is_some_and(is_in_place)
        {
            match Self::find(view, &self.path, false) {
                Err(_) if job_user.alive().is_none() => {}
                found => directories.extend(found?),
            }
        }
        Ok(Sources { directories, was_removed })
    }
}

/// The directories from which a capture is delivered.
pub struct Sources {
    pub directories: Vec<Entry>,
    /// Whether the one that was made for it is no more.
    pub was_removed: bool,
}

/// A file at one moment.
#[derive(PartialEq, Eq)]
pub struct Surveyed {
    pub path: PathBuf,
    pub bytes: u64,
    modified: (i64, i64),
}

/// What is in a directory that the job writes.
#[derive(Default, PartialEq, Eq)]
pub struct Survey {
    /// The job's regular files.
    pub files: Vec<Surveyed>,
    /// Whether it holds anything but directories and results that could be handed over as they are.
    pub is_untidy: bool,
}

impl Survey {
    pub fn of(top: &Entry, user: &Credentials) -> io::Result<Self> {
        let (mut survey, its_own) = (Self::default(), |entry: &Entry| is_its_own(user, top, entry));
        walk(top, its_own, |item| {
            let (entry, stat) = (item.entry, &item.entry.stat);
            let is_plain_file = entry.is_file() && stat.st_nlink == 1 && stat.st_mode & 0o7000 == 0;
            let is_plain = is_plain_file || (entry.is_directory() && stat.st_dev == top.stat.st_dev);
            survey.is_untidy |=
                !(is_plain && its_own(entry) && is_result(item.path)) || is_needed_later(item.path);
            if entry.is_file() && its_own(entry) && !is_reserved(item.path) {
                survey.files.push(Surveyed {
                    path: item.path.into(),
                    bytes: stat.st_size as u64,
                    modified: (stat.st_mtime, stat.st_mtime_nsec),
                });
            }
            Ok(())
        })?;
        Ok(survey)
    }
}
