//! The file that ties a capture's directory to one attach to one process.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;

use super::owner::Owner;
use super::tree::{MOST_ENTRIES, create_directory_with, create_file, remove_if_empty, remove_tree};
use super::window::Window;
use crate::process::{Entry, path_of};

/// What every name of ours in a capture starts with.
const OURS: &str = ".rocattach-";

/// A capture's directory, and the file in it that says that the capture is not complete.
pub struct Claim {
    pub directory: Entry,
    pub token: u64,
    pub owner: Owner,
    /// The window that it was made for, if we have made it.
    pub window: Option<Arc<Window>>,
}

/// The name of the claim of the attach that has this token.
pub fn claim_name(token: u64) -> String {
    format!("{OURS}incomplete-{token:016x}")
}

/// Whether a name is that of any claim.
pub fn is_claim(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(format!("{OURS}incomplete-").as_bytes())
}

/// Whether a path in a capture is named like one of our own files, or leads through such a name.
pub fn is_reserved(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(OURS.as_bytes()))
}

impl Claim {
    /// Writes the claim, for the process that has this fingerprint.
    pub fn write(self, fingerprint: &str) -> std::io::Result<Self> {
        let file = create_file(&self.directory, claim_name(self.token), self.owner).map_err(Into::into);
        file.and_then(|mut file| file.write_all(fingerprint.as_bytes())).inspect_err(|_| self.release())?;
        Ok(self)
    }

    /// The directory's path.
    pub fn path(&self) -> &Path {
        &self.directory.path
    }

    /// The name of the directory in it that holds an unfinished copy of the files.
    pub fn part_name(&self) -> String {
        format!("{OURS}part-{:016x}", self.token)
    }

    /// Makes that directory. Nobody else can look into it, since the files are not clean yet.
    pub fn make_part(&self) -> nix::Result<Entry> {
        create_directory_with(0o700, &self.directory, self.part_name(), self.owner)
    }

    /// What that directory is called once it has them all. Where it cannot be renamed, an empty file gets this name.
    pub fn whole_name(&self) -> String {
        format!("{OURS}whole-{:016x}", self.token)
    }

    /// Whether nobody has released it.
    pub fn exists(&self) -> bool {
        self.directory.id_of(claim_name(self.token)) != Err(Errno::ENOENT)
    }

    /// Whether any of the capture's files have their final names, or are about to get them.
    pub fn is_being_filled(&self) -> bool {
        let is_filling = |name: &OsString| *name == *self.whole_name() || !is_reserved(name.as_ref());
        match self.directory.list(MOST_ENTRIES) {
            Ok(names) => names.iter().any(is_filling),
            Err(errno) => errno != Errno::ENOENT,
        }
    }

    /// Takes the directory's new path, if it or one above it has been renamed. Gives the old one.
    pub fn follow_rename(&mut self) -> Option<PathBuf> {
        let there = Entry::directory_at(self.path()).map(|there| there.id());
        if there == Ok(self.directory.id()) || !self.exists() {
            return None;
        }
        let now = std::fs::read_link(path_of(&self.directory.descriptor)).ok()?;
        Some(std::mem::replace(&mut self.directory.path, now))
    }

    /// Removes an unfinished copy.
    pub fn discard_part(&self) {
        let owner = self.directory.stat.st_uid;
        remove_tree(&self.directory, self.part_name(), |entry| entry.stat.st_uid == owner);
    }

    /// Says that the capture is complete.
    pub fn complete(&self) {
        // In this order, a delivery that is killed between the two is not made again.
        for name in [claim_name(self.token), self.whole_name(), self.part_name()] {
            if let Ok(entry) = self.directory.child(name) {
                let _ = self.directory.remove(&entry);
            }
        }
    }

    /// Removes the claim, and the directory too if nothing else is in it.
    pub fn release(&self) {
        self.discard_part();
        self.complete();
        if remove_if_empty(&self.directory)
            && let Some(window) = &self.window
        {
            window.withdraw();
        }
    }
}
