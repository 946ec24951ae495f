//! Walks and makes directory trees that a job may meddle with, by descriptors and through no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::geteuid;

use super::owner::Owner;
use crate::process::Entry;

/// Thread trace writes some thousands of files.
pub const MOST_ENTRIES: usize = 200_000;
pub const DEEPEST: usize = 32;

/// The directory with this name in `parent`, not through a link.
pub fn open_directory(parent: &Entry, name: impl AsRef<OsStr>) -> nix::Result<Entry> {
    let entry = parent.child(name)?;
    if entry.is_directory() { Ok(entry) } else { Err(Errno::ENOTDIR) }
}

/// The same, or nothing if certainly no directory has the name.
pub fn find_directory(parent: &Entry, name: impl AsRef<OsStr>) -> nix::Result<Option<Entry>> {
    match open_directory(parent, name) {
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
        found => found.map(Some),
    }
}

/// Opens a directory that we have just made. Whoever can write `parent` may have put another in its
/// place, and only with an empty one is nothing gained by that.
pub fn open_new_directory(parent: &Entry, name: impl AsRef<OsStr>) -> nix::Result<Entry> {
    let directory = open_directory(parent, name)?;
    if directory.list(1)?.is_empty() { Ok(directory) } else { Err(Errno::EEXIST) }
}

/// Makes a directory in `parent` for `owner`. It is an error if the name is taken.
pub fn create_directory(parent: &Entry, name: impl AsRef<OsStr>, owner: Owner) -> nix::Result<Entry> {
    create_directory_with(0o777, parent, name, owner)
}

/// The same, or the directory that has the name already.
pub fn ensure_directory(parent: &Entry, name: impl AsRef<OsStr>, owner: Owner) -> nix::Result<Entry> {
    match create_directory(parent, &name, owner) {
        Err(Errno::EEXIST) => open_directory(parent, name),
        made => made,
    }
}

/// Makes a directory with this mode, as [`create_directory`] does.
pub fn create_directory_with(
    mode: u32,
    parent: &Entry,
    name: impl AsRef<OsStr>,
    owner: Owner,
) -> nix::Result<Entry> {
    parent.make_directory(&name, mode)?;
    let directory = open_new_directory(parent, name)?;
    if directory.stat.st_uid != owner.uid && owner.take(&directory) {
        directory.again()
    } else {
        Ok(directory)
    }
}

/// Creates a file in `parent` for `owner`. It is an error if the name is taken.
pub fn create_file(parent: &Entry, name: impl AsRef<OsStr>, owner: Owner) -> nix::Result<File> {
    create_file_like(0o666, parent, name, owner)
}

/// The same for the copy of a file that has this mode, which nobody else can then read who could not read that.
pub fn create_file_like(
    mode: u32,
    parent: &Entry,
    name: impl AsRef<OsStr>,
    owner: Owner,
) -> nix::Result<File> {
    let file = parent.make_file(name, mode & 0o066 | 0o600)?;
    if owner.uid != geteuid().as_raw() {
        owner.take_open(&file);
    }
    Ok(file)
}

/// Something in a tree.
pub struct Item<'a> {
    pub parent: &'a Entry,
    pub entry: &'a Entry,
    /// Its path from the top of the tree.
    pub path: &'a Path,
}

impl Item<'_> {
    /// Removes it, if it is not a directory with something in it, and says whether that worked.
    pub fn remove(&self) -> bool {
        self.parent.remove(self.entry).is_ok()
    }
}

/// Visits all that is below `top`, a directory after what is in it. It looks into those that `enter`
/// allows, and never into another mount.
pub fn walk(
    top: &Entry,
    enter: impl Fn(&Entry) -> bool,
    mut visit: impl FnMut(&Item<'_>) -> io::Result<()>,
) -> io::Result<()> {
    Walk { enter: &enter, visit: &mut visit, left: MOST_ENTRIES }.descend(top, PathBuf::new())
}

struct Walk<'a> {
    enter: &'a dyn Fn(&Entry) -> bool,
    visit: &'a mut dyn FnMut(&Item<'_>) -> io::Result<()>,
    /// How many more entries there may be.
    left: usize,
}

impl Walk<'_> {
    fn descend(&mut self, directory: &Entry, path: PathBuf) -> io::Result<()> {
        if path.iter().count() > DEEPEST {
            return Err(io::Error::other(format!("it is over {DEEPEST} directories deep")));
        }
        let mut names = match directory.list(self.left + 1) {
            Err(Errno::ENOENT) => return Ok(()),
            names => names?,
        };
        let too_many = || io::Error::other(format!("it holds over {MOST_ENTRIES} files"));
        self.left = self.left.checked_sub(names.len()).ok_or_else(too_many)?;
        names.sort();
        for name in names {
            let entry = match directory.child(&name) {
                Err(Errno::ENOENT) => continue,
                entry => entry?,
            };
            let path = path.join(name);
            if entry.is_directory() && entry.stat.st_dev == directory.stat.st_dev && (self.enter)(&entry) {
                self.descend(&entry, path.clone())?;
            }
            (self.visit)(&Item { parent: directory, entry: &entry, path: &path })?;
        }
        Ok(())
    }
}

/// Removes the directory `name` from `parent`, with all that is in it and in the directories that
/// `enter` allows. What cannot be removed stays.
pub fn remove_tree(parent: &Entry, name: impl AsRef<OsStr>, enter: impl Fn(&Entry) -> bool) {
    let Ok(top) = open_directory(parent, name) else { return };
    if enter(&top) {
        let _ = walk(&top, enter, |item| {
            item.remove();
            Ok(())
        });
    }
    let _ = parent.remove(&top);
}

/// Removes a directory if it is empty, and still has its name. Says whether it has.
pub fn remove_if_empty(directory: &Entry) -> bool {
    directory.parent().and_then(|parent| parent.remove(directory)).is_ok()
}
