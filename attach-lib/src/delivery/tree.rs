//! Walks and copies a directory tree that a job controls, by descriptors and through no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::owner::Owner;
use crate::process::Entry;

/// Thread trace writes some thousands of files.
const MOST_ENTRIES: usize = 200_000;
const DEEPEST: usize = 32;

/// Opens a directory in `parent`, not through a link.
pub(super) fn open_directory(parent: &OwnedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    openat(
        parent,
        name,
        OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
        Mode::empty(),
    )
}

/// Opens a directory in `parent`, first making it for `owner` if it is not there.
pub(super) fn make_directory(parent: &OwnedFd, name: &OsStr, owner: Owner) -> nix::Result<OwnedFd> {
    match mkdirat(parent, name, Mode::from_bits_truncate(0o777)) {
        Err(Errno::EEXIST) => open_directory(parent, name),
        made => made
            .and_then(|()| open_directory(parent, name))
            .inspect(|directory| _ = owner.take(directory, geteuid().as_raw())),
    }
}

/// Creates a file in `parent` for `owner`. It is an error if the name is taken.
pub(super) fn create_file(parent: &OwnedFd, name: &OsStr, owner: Owner) -> nix::Result<File> {
    let file = openat(
        parent,
        name,
        OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC,
        Mode::from_bits_truncate(0o666),
    )?;
    owner.take(&file, geteuid().as_raw());
    Ok(file.into())
}

/// Something in a tree. Its entry's path starts at the top of the tree.
pub(super) struct Item<'a> {
    parent: &'a OwnedFd,
    name: &'a OsStr,
    pub entry: &'a Entry,
}

impl Item<'_> {
    /// Removes it, if it is not a directory with something in it, and says whether that worked.
    pub fn remove(&self) -> bool {
        let kind =
            if self.entry.is_directory() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        unlinkat(self.parent, self.name, kind).is_ok()
    }

    /// Copies a regular file to the same place below `top`, and makes sure that it has arrived.
    pub fn copy_into(&self, top: &OwnedFd, owner: Owner) -> io::Result<()> {
        let mut directory = top.try_clone()?;
        for name in self.entry.path.parent().into_iter().flatten() {
            directory = make_directory(&directory, name, owner)?;
        }
        // A sparse file of any size costs the job nothing.
        let (size, disk) = (self.entry.stat.st_size as u64, fstatvfs(&directory)?);
        if disk.blocks() > 0 && size > disk.blocks_free().saturating_mul(disk.fragment_size()) {
            return Err(Errno::ENOSPC.into());
        }
        let (from, mut to) = (self.entry.open()?, create_file(&directory, self.name, owner)?);
        // A network file system reports a full disk only when the data is flushed.
        let copied =
            io::copy(&mut from.take(size), &mut to).and_then(|length| to.sync_data().map(|()| length));
        let whole = copied.and_then(|length| {
            if length == size { Ok(()) } else { Err(io::Error::other("it changed while it was copied")) }
        });
        whole.inspect_err(|_| _ = unlinkat(&directory, self.name, UnlinkatFlags::NoRemoveDir))
    }
}

/// A walk of a tree.
pub(super) struct Walk<'a> {
    /// Whether a directory is looked into.
    pub enter: &'a dyn Fn(&Entry) -> bool,
    /// What is done with each item. A directory comes after what is in it.
    pub visit: &'a mut dyn FnMut(&Item<'_>) -> io::Result<()>,
}

impl Walk<'_> {
    /// Visits all that is below `top`.
    pub fn below(mut self, top: &OwnedFd) -> io::Result<()> {
        self.descend(top, Path::new(""), &mut 0)
    }

    fn descend(&mut self, directory: &OwnedFd, path: &Path, seen: &mut usize) -> io::Result<()> {
        if path.iter().count() > DEEPEST {
            return Err(io::Error::other(format!("it is over {DEEPEST} directories deep")));
        }
        let mut names = Vec::<OsString>::new();
        for entry in Dir::openat(directory, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?.iter() {
            let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
            *seen += 1;
            if *seen > MOST_ENTRIES {
                return Err(io::Error::other(format!("it holds over {MOST_ENTRIES} files")));
            }
            if name != "." && name != ".." {
                names.push(name);
            }
        }
        names.sort();
        for name in names {
            let descriptor = match openat(
                directory,
                name.as_os_str(),
                OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
                Mode::empty(),
            ) {
                Err(Errno::ENOENT) => continue,
                opened => opened?,
            };
            let entry =
                Entry { stat: fstat(&descriptor)?, descriptor, path: PathBuf::from(path).join(&name) };
            if entry.is_directory() && (self.enter)(&entry) {
                self.descend(&entry.descriptor, &entry.path, seen)?;
            }
            (self.visit)(&Item { parent: directory, name: &name, entry: &entry })?;
        }
        Ok(())
    }
}
