//! A capture's directory as others see it: its name, its files and its record.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::sys::stat::FileStat;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::claim::{is_claim, is_reserved};
use super::names::parse_name;
use super::record::{CaptureRecord, RECORD};
use super::tree::{MOST_ENTRIES, open_directory, remove_if_empty, remove_tree, walk};
use super::window::COUNTER;
use crate::problem::{Cause, Problem};
use crate::process::Entry;
use crate::text::{path_as_text, time_as_text};

/// Beside a record of version 1, in a pod: why the capture has failed.
const FLAW: &str = ".rocattach-flaw.json";
const LONGEST_RECORD: u64 = 256 << 10;

/// One file of a capture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CapturedFile {
    /// Its absolute path.
    #[serde(with = "path_as_text")]
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
}

/// What one attach and detach wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Capture {
    /// The directory that holds the files. It is removed again if there are none.
    #[serde(with = "path_as_text")]
    pub directory: PathBuf,
    /// When the attach returned, if this process saw that.
    #[serde(rename = "attached_at", with = "time_as_text")]
    pub attached: Option<SystemTime>,
    /// When the detach returned.
    #[serde(rename = "detached_at", with = "time_as_text")]
    pub detached: Option<SystemTime>,
    /// The files, sorted by path.
    pub files: Vec<CapturedFile>,
    /// What the delivery warned of. A [`Group`](crate::Group) reports these as events instead.
    #[serde(skip)]
    pub warnings: Vec<Problem>,
    /// How it ended.
    #[doc(hidden)]
    #[serde(skip)]
    pub record: Box<CaptureRecord>,
}

/// Whether a name in an output directory is that of a working directory or of our other bookkeeping.
pub fn is_own_name(name: &OsStr) -> bool {
    is_reserved(name.as_ref())
}

/// A directory that may be a capture's. No link at or below it is followed.
pub struct CaptureDir(Entry);

impl CaptureDir {
    /// A pattern for a shell that matches the captures in the current directory.
    pub const PATTERN: &str = "./*-pid*-capture*";

    /// Opens it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ENOTDIR)?;
        Ok(Self(open_directory(&Entry::directory_at(parent)?, name)?))
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// What the name at the end of `path` says, if it is a capture's.
    pub fn record_by_name(path: &Path) -> Option<CaptureRecord> {
        let mut record = CaptureRecord::default();
        record.fill_from(parse_name(path.file_name()?)?);
        Some(record)
    }

    /// Its record, if it has one. What that lacks is taken from the directory's name.
    pub fn record(&self) -> io::Result<Option<CaptureRecord>> {
        let Some(mut record) = self.read::<CaptureRecord>(RECORD)? else { return Ok(None) };
        record.version = record.version.max(1);
        if let (None, Some(flaw)) = (record.outcome, self.read(FLAW).transpose()) {
            // It could not be written on a full disk, which is the usual flaw.
            let unknown =
                |_| Problem::new(Cause::Output, "the capture had failed, for a reason that was not kept");
            record.end(true, Some(flaw.unwrap_or_else(unknown)));
        }
        if let Some(name) = parse_name(self.0.name()) {
            record.fill_from(name);
        }
        Ok(Some(record))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match self.0.child(name) {
            Err(Errno::ENOENT) => Ok(None),
            file => Ok(Some(serde_json::from_slice(&file?.read_start(LONGEST_RECORD)?)?)),
        }
    }

    /// Whether it holds a claim: the capture is open, or its files are not all there yet.
    pub fn is_claimed(&self) -> io::Result<bool> {
        Ok(self.0.list(MOST_ENTRIES)?.iter().any(|name| is_claim(name)))
    }

    /// Its regular files but for our own, by their paths from here, in order.
    pub fn files(&self) -> io::Result<Vec<(PathBuf, FileStat)>> {
        let mut files = Vec::new();
        walk(
            &self.0,
            |directory| !is_own_name(directory.name()),
            |item| {
                if item.entry.is_file() && !is_reserved(item.path) {
                    files.push((item.path.into(), item.entry.stat));
                }
                Ok(())
            },
        )?;
        Ok(files)
    }

    /// Opens one of those.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        path.iter().try_fold(self.0.again()?, |directory, name| directory.child(name))?.open()
    }

    /// Removes the files that `is_meant` picks, and the directories that this leaves empty. Gives their number.
    ///
    /// The record goes first, so that the rest is never taken for a whole capture.
    pub fn remove(&self, is_meant: impl Fn(&Path, &FileStat) -> bool) -> io::Result<usize> {
        let mut removed: Vec<PathBuf> = Vec::new();
        walk(
            &self.0,
            |directory| !is_own_name(directory.name()),
            |item| {
                let is_emptied = removed.last().is_some_and(|file| file.starts_with(item.path));
                if item.entry.is_directory() && (is_emptied || is_reserved(item.path)) {
                    item.remove();
                } else if item.entry.is_file() && is_meant(item.path, &item.entry.stat) {
                    if removed.is_empty()
                        && let Ok(record) = self.0.child(RECORD)
                    {
                        self.0.remove(&record)?;
                    }
                    match item.parent.remove(item.entry) {
                        Ok(()) | Err(Errno::ENOENT) => removed.push(item.path.into()),
                        Err(errno) => return Err(errno.into()),
                    }
                }
                Ok(())
            },
        )?;
        if !removed.is_empty() {
            remove_if_empty(&self.0);
        }
        Ok(removed.len())
    }

    /// Removes an output directory in which nothing is left but the count of its windows.
    pub fn remove_unused_output(path: &Path) -> io::Result<()> {
        let Self(output) = Self::open(path)?;
        if output.list(2)?.iter().all(|name| name == COUNTER) {
            remove_tree(&output, COUNTER, |_| true);
            remove_if_empty(&output);
        }
        Ok(())
    }
}
