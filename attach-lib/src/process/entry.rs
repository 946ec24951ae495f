//! A file or directory that is held by a descriptor, and what can be done with it and in it.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, fchmodat, fstat, fstatat, mkdirat};
use nix::sys::statfs::{Statfs, fstatfs};
use nix::sys::statvfs::{FsFlags, Statvfs, fstatvfs};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::access::Credentials;
use super::namespace::Namespace;
use crate::elf::{Buffered, Source};

const MOST_NAMES: usize = 1 << 16;

/// A file or directory that was found, held so that it cannot be swapped for another.
#[derive(Debug)]
pub struct Entry {
    /// An `O_PATH` descriptor of it.
    pub descriptor: OwnedFd,
    /// Its metadata when it was found.
    pub stat: FileStat,
    /// The path at which it was found. One from a [`View`](super::View) has no links in it.
    pub path: PathBuf,
    /// The user namespace from which alone it can be reached, if there is one.
    namespace: Option<Arc<Namespace>>,
}

/// A path that leads to exactly what `descriptor` refers to.
pub fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

fn c_string(name: impl AsRef<OsStr>) -> nix::Result<CString> {
    CString::new(name.as_ref().as_bytes()).map_err(|_| Errno::EINVAL)
}

impl Entry {
    pub(super) fn new(
        descriptor: OwnedFd,
        path: PathBuf,
        namespace: Option<Arc<Namespace>>,
    ) -> nix::Result<Self> {
        let stat = match &namespace {
            Some(namespace) => namespace.translate(namespace.call(|| fstat(&descriptor))?),
            None => fstat(&descriptor)?,
        };
        Ok(Self { descriptor, stat, path, namespace })
    }

    /// The directory at a path of our own.
    pub fn directory_at(path: &Path) -> nix::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Self::new(Credentials::or_as_sudo_user(|| open(path, flags, Mode::empty()))?, path.into(), None)
    }

    /// Makes one system call from where the entry can be reached. `call` must not allocate.
    fn call<T>(&self, call: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
        match &self.namespace {
            Some(namespace) => namespace.call(call),
            None => Credentials::or_as_sudo_user(call),
        }
    }

    /// Runs `read`, which reads what has been opened of it. A file system of another user namespace
    /// answers only users who have an id there.
    pub fn reading<T>(&self, read: impl FnOnce() -> T) -> nix::Result<T> {
        match &self.namespace {
            Some(namespace) => namespace.as_member(read),
            None => Ok(read()),
        }
    }

    /// Whether all that is done with it is done as its process's user, from inside that one's namespace.
    pub fn is_in_namespace(&self) -> bool {
        self.namespace.is_some()
    }

    /// A second hold on it, with its metadata as that is now.
    pub fn again(&self) -> nix::Result<Self> {
        let descriptor = self.descriptor.try_clone().map_err(|_| Errno::EMFILE)?;
        Self::new(descriptor, self.path.clone(), self.namespace.clone())
    }

    pub(super) fn is(&self, kind: libc::mode_t) -> bool {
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

    /// The last part of its path.
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// Whether the mount through which it was reached has `flag`, such as read-only or noexec.
    pub fn is_mounted(&self, flag: FsFlags) -> bool {
        self.space().is_ok_and(|mount| mount.flags().contains(flag))
    }

    /// The kind and the use of its file system.
    pub fn file_system(&self) -> nix::Result<Statfs> {
        self.call(|| fstatfs(&self.descriptor))
    }

    /// The size and the use of its file system, in units that it names.
    pub fn space(&self) -> nix::Result<Statvfs> {
        self.call(|| fstatvfs(&self.descriptor))
    }

    /// Opens it for reading if it is a regular file. A device or a FIFO is never opened.
    pub fn open(&self) -> io::Result<File> {
        self.open_for(OFlag::O_RDONLY)
    }

    /// The same, for reading and writing.
    pub fn open_to_change(&self) -> io::Result<File> {
        self.open_for(OFlag::O_RDWR)
    }

    fn open_for(&self, access: OFlag) -> io::Result<File> {
        if !self.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let path = c_string(path_of(&self.descriptor))?;
        // Without O_NONBLOCK, a lease on the file would hold us up.
        let flags = access | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        Ok(self.call(|| open(path.as_c_str(), flags, Mode::empty()))?.into())
    }

    /// Up to `most` of the first bytes of this regular file.
    pub fn read_start(&self, most: u64) -> io::Result<Vec<u8>> {
        let (file, mut bytes) = (self.open()?, Vec::new());
        self.reading(|| file.take(most).read_to_end(&mut bytes))??;
        Ok(bytes)
    }

    /// This regular file as a source of bytes. It is never mapped, so one that shrinks raises no SIGBUS.
    pub fn source(&self) -> io::Result<Buffered<OnDisk>> {
        Ok(Buffered::new(OnDisk { file: self.open()?, namespace: self.namespace.clone() }))
    }

    /// The names in it, if it is a directory that can be read.
    pub fn names(&self) -> Vec<OsString> {
        self.list(MOST_NAMES).unwrap_or_default()
    }

    /// Up to `most` of the names in this directory.
    pub fn list(&self, most: usize) -> nix::Result<Vec<OsString>> {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let directory = self.call(|| openat(&self.descriptor, c".", flags, Mode::empty()))?;
        self.reading(|| crate::sys::files::names_in(directory.as_fd(), most))?
    }

    fn reach(&self, name: &OsStr, path: PathBuf) -> nix::Result<Self> {
        let (name, flags) = (c_string(name)?, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
        let descriptor = self.call(|| openat(&self.descriptor, name.as_c_str(), flags, Mode::empty()))?;
        Self::new(descriptor, path, self.namespace.clone())
    }

    /// What has this name in this directory. A link is not followed.
    pub fn child(&self, name: impl AsRef<OsStr>) -> nix::Result<Self> {
        self.reach(name.as_ref(), self.path.join(name.as_ref()))
    }

    /// The directory that this one is in, provided that it still has its name there.
    pub fn parent(&self) -> nix::Result<Self> {
        let parent = self.reach("..".as_ref(), self.path.parent().unwrap_or(&self.path).into())?;
        if parent.id_of(self.name())? == self.id() { Ok(parent) } else { Err(Errno::ENOENT) }
    }

    /// The device and inode of what a relative path leads to from this directory.
    pub fn id_of(&self, path: impl AsRef<OsStr>) -> nix::Result<(u64, u64)> {
        let path = c_string(path)?;
        let stat = self.call(|| fstatat(&self.descriptor, path.as_c_str(), AtFlags::AT_SYMLINK_NOFOLLOW))?;
        Ok((stat.st_dev, stat.st_ino))
    }

    /// Makes a directory in this one.
    pub fn make_directory(&self, name: impl AsRef<OsStr>, mode: u32) -> nix::Result<()> {
        let name = c_string(name)?;
        self.call(|| mkdirat(&self.descriptor, name.as_c_str(), Mode::from_bits_truncate(mode)))
    }

    /// Makes a file in this directory, for writing. It is an error if the name is taken.
    pub fn make_file(&self, name: impl AsRef<OsStr>, mode: u32) -> nix::Result<File> {
        let (name, flags) =
            (c_string(name)?, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC);
        Ok(self
            .call(|| openat(&self.descriptor, name.as_c_str(), flags, Mode::from_bits_truncate(mode)))?
            .into())
    }

    /// Sets its permissions. It must not be a link.
    pub fn set_mode(&self, mode: u32) -> nix::Result<()> {
        let (path, mode) = (c_string(path_of(&self.descriptor))?, Mode::from_bits_truncate(mode));
        let set = || fchmodat(AT_FDCWD, path.as_c_str(), mode, FchmodatFlags::FollowSymlink);
        self.call(|| set().map_err(|errno| if errno == Errno::EPERM { Errno::EACCES } else { errno }))
    }

    /// Removes a file or an empty directory from this directory.
    pub fn remove(&self, child: &Self) -> nix::Result<()> {
        let kind = if child.is_directory() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        let name = c_string(child.name())?;
        self.call(|| unlinkat(&self.descriptor, name.as_c_str(), kind))
    }

    /// Moves something from this directory into `to`, under the name `new`.
    pub fn rename(&self, old: impl AsRef<OsStr>, to: &Self, new: impl AsRef<OsStr>) -> nix::Result<()> {
        let (old, new) = (c_string(old)?, c_string(new)?);
        self.call(|| renameat(&self.descriptor, old.as_c_str(), &to.descriptor, new.as_c_str()))
    }
}

/// An open file's bytes.
pub struct OnDisk {
    file: File,
    namespace: Option<Arc<Namespace>>,
}

impl Source for OnDisk {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> bool {
        let mut read = || self.file.read_exact_at(buffer, position).is_ok();
        match &self.namespace {
            Some(namespace) => namespace.as_member(read) == Ok(true),
            None => read(),
        }
    }
}
