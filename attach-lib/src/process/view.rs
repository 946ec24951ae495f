//! The file system as a process sees it: its root, its mounts and its user.
//!
//! Paths are walked a component at a time from the process's root, so that no link and no `..` leads
//! out of it, on any kernel, and each directory on the way is checked against the process's user.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::{Access, Credentials, Process, ProcessError};
use crate::text::shown;

/// The kernel's own limit on the links in one lookup.
const MOST_LINKS: usize = 40;
/// Each directory on the way holds a descriptor.
const DEEPEST: usize = 128;
const MOST_NAMES: usize = 1 << 16;

/// Why a path does not lead the process to a file.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    /// Certainly nothing is there.
    #[error("does not exist")]
    Missing,
    /// The process's user may not pass through this directory.
    #[error("lies behind {}, which the job's user may not enter", shown(.0))]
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

/// A file or directory that was found, held so that it cannot be swapped for another.
#[derive(Debug)]
pub struct Entry {
    /// An `O_PATH` descriptor of it.
    pub descriptor: OwnedFd,
    /// Its metadata.
    pub stat: FileStat,
    /// Its path in the process's root, with no links in it.
    pub path: PathBuf,
}

/// A path that leads to exactly what `descriptor` refers to.
pub fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

impl Entry {
    fn new(descriptor: OwnedFd, path: PathBuf) -> nix::Result<Self> {
        Ok(Self { stat: fstat(&descriptor)?, descriptor, path })
    }

    fn is(&self, kind: libc::mode_t) -> bool {
        self.stat.st_mode & libc::S_IFMT == kind
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.is(libc::S_IFREG)
    }

    /// Whether it is a directory.
    pub fn is_directory(&self) -> bool {
        self.is(libc::S_IFDIR)
    }

    /// Its device and inode.
    pub fn id(&self) -> (u64, u64) {
        (self.stat.st_dev, self.stat.st_ino)
    }

    /// Whether the mount through which it was reached has `flag`, such as read-only or noexec.
    pub fn is_mounted(&self, flag: FsFlags) -> bool {
        fstatvfs(&self.descriptor).is_ok_and(|mount| mount.flags().contains(flag))
    }

    /// Opens it for reading if it is a regular file. A device or a FIFO is never opened.
    pub fn open(&self) -> io::Result<File> {
        if self.is_file() {
            File::open(path_of(&self.descriptor))
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    /// The names in it, if it is a directory that can be read.
    pub fn names(&self) -> Vec<OsString> {
        let entries = std::fs::read_dir(path_of(&self.descriptor)).into_iter().flatten();
        entries.map_while(Result::ok).take(MOST_NAMES).map(|entry| entry.file_name()).collect()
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
        let root = Entry::new(process.open_live("root", OFlag::O_PATH | OFlag::O_DIRECTORY)?, "/".into())?;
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
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let next = Entry::new(
                openat(&here.descriptor, name.as_os_str(), flags, Mode::empty())?,
                here.path.join(&name),
            )?;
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
            None => {
                Ok(Entry::new(self.root.descriptor.try_clone().map_err(PathError::Unknown)?, "/".into())?)
            }
        }
    }

    /// Finds `path`, or else the nearest directory above it that exists.
    pub fn find_nearest(&self, path: impl AsRef<Path>) -> Result<Entry, PathError> {
        let path = self.absolute(path);
        let mut found = path.ancestors().map(|ancestor| self.find(ancestor));
        found.find(|result| !matches!(result, Err(PathError::Missing))).unwrap_or(Err(PathError::Missing))
    }

    /// Why the process cannot create files in a directory, if it cannot.
    pub fn why_unwritable(&self, directory: &Entry) -> Option<String> {
        let path = shown(&directory.path);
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
    if fstatfs(&link.descriptor)?.filesystem_type() == PROC_SUPER_MAGIC {
        return Err(PathError::Unknown(io::Error::other("it leads through /proc")));
    }
    Ok(readlinkat(&link.descriptor, "")?.into())
}

/// Puts a path's components on a stack, so that the first is taken first.
fn push_components(pending: &mut Vec<OsString>, path: &Path) {
    let named =
        path.components().rev().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    pending.extend(named.map(Component::as_os_str).map(OsStr::to_owned));
}
