//! `--keep`: removes the older windows of this run, and nothing else.
//!
//! Each file is noted as it is delivered, and removed only while it is still that file. Below the
//! output directory no link is followed, and a directory goes only once it is empty.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use attach_lib::text::shown;
use attach_lib::{Capture, Cause, Problem};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::report::{RECORD, is_unfinished};

/// The windows of this run that are still on disk, oldest first.
pub struct Keeper {
    most: usize,
    windows: VecDeque<Vec<Noted>>,
}

/// What became of a window that was due to go.
#[derive(Default)]
pub struct Removal {
    /// The captures whose files are gone.
    pub directories: Vec<PathBuf>,
    /// Why something stays.
    pub warnings: Vec<Problem>,
}

/// A capture as it was delivered.
struct Noted {
    directory: PathBuf,
    /// Its files, by their paths from the output directory.
    files: Vec<(PathBuf, Stamp)>,
}

/// Tells a file from one that has its name later, and from itself after an edit.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: (u64, u64),
    bytes: i64,
    modified: (i64, i64),
}

impl Keeper {
    /// Keeps the newest `most` windows.
    pub fn new(most: usize) -> Self {
        Self { most, windows: VecDeque::new() }
    }

    /// Takes in a window, and removes the oldest if there are too many. One without files does not count.
    pub fn add(&mut self, captures: &[Capture]) -> Removal {
        let window: Vec<_> = captures.iter().filter_map(Noted::of).collect();
        if !window.is_empty() {
            self.windows.push_back(window);
        }
        let mut removal = Removal::default();
        let surplus = self.windows.len().saturating_sub(self.most);
        for noted in self.windows.drain(..surplus).flatten() {
            noted.remove(&mut removal);
        }
        removal
    }
}

impl Noted {
    /// Nothing if the capture has no files, or if `stop` has still to finish it.
    fn of(capture: &Capture) -> Option<Self> {
        let output = capture.directory.parent()?;
        if capture.files.is_empty() || is_unfinished(&capture.directory) {
            return None;
        }
        let record = capture.directory.join(RECORD);
        let mut files = Vec::new();
        for path in capture.files.iter().map(|file| &file.path).chain([&record]) {
            if path.starts_with(&capture.directory)
                && let Ok(below) = path.strip_prefix(output)
                && let Ok((_, stamp)) = look(output, below)
            {
                files.push((below.to_owned(), stamp));
            }
        }
        Some(Self { directory: capture.directory.clone(), files })
    }

    fn remove(self, removal: &mut Removal) {
        let Some(output) = self.directory.parent() else { return };
        let (mut removed, mut failure) = (0, None);
        for (path, stamp) in &self.files {
            match remove_file(output, path, *stamp) {
                Ok(true) => removed += 1,
                Ok(false) | Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => {}
                Err(errno) => failure = Some(errno),
            }
        }
        if self.directory.symlink_metadata().is_ok() {
            let why = failure.map_or("it holds something else than this run delivered", Errno::desc);
            let message = format!("--keep leaves {}: {why}", shown(&self.directory));
            removal.warnings.push(Problem::new(Cause::Output, message));
        }
        if removed == self.files.len() {
            removal.directories.push(self.directory);
        }
    }
}

/// The directories from `output` down to the file at `path` below it, and that file's stamp.
fn look(output: &Path, path: &Path) -> nix::Result<(Vec<OwnedFd>, Stamp)> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut way = vec![open(output, flags, Mode::empty())?];
    for name in path.parent().into_iter().flatten() {
        way.push(openat(&way[way.len() - 1], name, flags | OFlag::O_NOFOLLOW, Mode::empty())?);
    }
    let name = path.file_name().ok_or(Errno::ENOENT)?;
    let stat = fstatat(&way[way.len() - 1], name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    let modified = (stat.st_mtime, stat.st_mtime_nsec);
    Ok((way, Stamp { inode: (stat.st_dev, stat.st_ino), bytes: stat.st_size, modified }))
}

/// Removes a file if it still has `stamp`, and then the directories that this leaves empty.
fn remove_file(output: &Path, path: &Path, stamp: Stamp) -> nix::Result<bool> {
    let (way, now) = look(output, path)?;
    if now != stamp {
        return Ok(false);
    }
    let names: Vec<&OsStr> = path.iter().collect();
    let mut upwards = way.iter().zip(names).rev();
    if let Some((parent, name)) = upwards.next() {
        unlinkat(parent, name, UnlinkatFlags::NoRemoveDir)?;
    }
    for (parent, name) in upwards {
        if unlinkat(parent, name, UnlinkatFlags::RemoveDir).is_err() {
            break;
        }
    }
    Ok(true)
}
