//! The file system as a process sees it: its root, its mounts and its user.
//!
//! Paths are walked a component at a time from the process's root, so that no link and no `..` leads
//! out of it, on any kernel, and each directory on the way is checked against the process's user.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlinkat};
use nix::sys::statfs::PROC_SUPER_MAGIC;
use nix::sys::statvfs::FsFlags;

use super::namespace::Namespace;
use super::{Access, Credentials, Entry, Process, ProcessError, path_of};
use crate::text::for_terminal;

/// The kernel's own limit on the links in one lookup.
const MOST_LINKS: usize = 40;
/// Each directory on the way holds a descriptor.
const DEEPEST: usize = 128;

/// Why a path does not lead the process to a file.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// Certainly nothing is there.
    #[error("does not exist")]
    Missing,
    /// The process's user may not pass through this directory.
    #[error("lies behind {}, which the job's user may not enter", for_terminal(.0))]
    Barred(PathBuf),
    /// We cannot tell.
    #[error("cannot be checked: {0}")]
    Unknown(io::Error),
}

impl From<Errno> for PathError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENAMETOOLONG => Self::Missing,
            _ => Self::Unknown(errno.into()),
        }
    }
}

/// One process's view of the file system.
#[derive(Debug)]
pub struct View {
    root: Entry,
    /// The root's path as we see it: `/`, unless the process is in a chroot.
    prefix: PathBuf,
    working_directory: PathBuf,
    /// The process's user.
    pub user: Credentials,
}

impl View {
    /// The view of a process.
    pub fn of(process: &Process) -> Result<Self, ProcessError> {
        let open = || process.open_live("root", OFlag::O_PATH | OFlag::O_DIRECTORY);
        let root = match Entry::new(open()?, "/".into(), None) {
            Err(Errno::EACCES) => {
                let namespace = Arc::new(Namespace::of(process)?);
                Entry::new(open()?, "/".into(), Some(namespace)).map_err(|_| ProcessError::Denied)?
            }
            root => root?,
        };
        let mut view = Self {
            root,
            prefix: process.link("root")?,
            working_directory: PathBuf::new(),
            user: Credentials::of(process),
        };
        view.working_directory = view.inside(&process.link("cwd")?).unwrap_or_else(|| "/".into());
        Ok(view)
    }

    /// Respells a path from the process's maps or links for the process itself, if it can reach it.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        path.strip_prefix(&self.prefix).ok().map(|rest| Path::new("/").join(rest))
    }

    /// `path` made absolute against the process's working directory.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.working_directory.join(path).components().collect()
    }

    /// Whether the process's user has `access` to an entry, or nothing if an ACL decides that.
    pub fn allows(&self, access: Access, entry: &Entry) -> Option<bool> {
        let allowed = self.user.allow(access, entry.stat.st_uid, entry.stat.st_gid, entry.stat.st_mode);
        (allowed || !crate::sys::has_xattr(&path_of(&entry.descriptor), c"system.posix_acl_access"))
            .then_some(allowed)
    }

    /// Finds what the process would find at `path`.
    pub fn find(&self, path: impl AsRef<Path>) -> Result<Entry, PathError> {
        let mut trail: Vec<Entry> = Vec::new();
        let mut pending = Vec::new();
        push_components(&mut pending, &self.absolute(path));
        let mut links = 0;
        while let Some(name) = pending.pop() {
            let here = trail.last().unwrap_or(&self.root);
            if !here.is_directory() {
                return Err(PathError::Missing);
            }
            if self.allows(Access::Search, here) == Some(false) {
                return Err(PathError::Barred(here.path.clone()));
            }
            if name == ".." {
                trail.pop();
                continue;
            }
            let next = here.child(&name)?;
            if next.is(libc::S_IFLNK) {
                links += 1;
                let target = link_target(&next, links)?;
                if target.is_absolute() {
                    trail.clear();
                }
                push_components(&mut pending, &target);
            } else if trail.len() == DEEPEST {
                return Err(PathError::Unknown(io::Error::other(format!(
                    "it is over {DEEPEST} directories deep"
                ))));
            } else {
                trail.push(next);
            }
        }
        match trail.pop() {
            Some(entry) => Ok(entry),
            None => Ok(self.root.again()?),
        }
    }

    /// Whether `path` still leads to `entry`. Where it does, that usually takes one system call.
    pub fn leads_to(&self, path: &Path, entry: &Entry) -> bool {
        let quick = path.strip_prefix("/").is_ok_and(|rest| self.root.id_of(rest) == Ok(entry.id()));
        quick || self.find(path).is_ok_and(|found| found.id() == entry.id())
    }

    /// Finds `path`, or else the nearest directory above it that exists.
    pub fn find_nearest(&self, path: impl AsRef<Path>) -> Result<Entry, PathError> {
        let path = self.absolute(path);
        let mut found = path.ancestors().map(|ancestor| self.find(ancestor));
        found.find(|result| !matches!(result, Err(PathError::Missing))).unwrap_or(Err(PathError::Missing))
    }

    /// Why the process cannot create files in a directory, if it cannot.
    pub fn why_unwritable(&self, directory: &Entry) -> Option<String> {
        let path = for_terminal(&directory.path);
        if !directory.is_directory() {
            Some(format!("{path} is not a directory"))
        } else if directory.is_mounted(FsFlags::ST_RDONLY) {
            Some(format!("{path} is on a read-only mount"))
        } else if self.allows(Access::Create, directory) == Some(false) {
            Some(format!("{path} is not writable for uid {}", self.user.uid))
        } else {
            None
        }
    }
}

fn link_target(link: &Entry, count: usize) -> Result<PathBuf, PathError> {
    if count > MOST_LINKS {
        return Err(Errno::ELOOP.into());
    }
    // A link in /proc means something else to each reader.
    if link.file_system()?.filesystem_type() == PROC_SUPER_MAGIC {
        return Err(PathError::Unknown(io::Error::other("it leads through /proc")));
    }
    Ok(link.reading(|| readlinkat(&link.descriptor, ""))??.into())
}

/// Puts a path's components on a stack, so that the first is taken first.
fn push_components(pending: &mut Vec<OsString>, path: &Path) {
    let named =
        path.components().rev().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    pending.extend(named.map(Component::as_os_str).map(OsStr::to_owned));
}
