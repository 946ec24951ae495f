//! What an attacher keeps on its own side of an open capture, for a `stop` that has no job to ask.
//!
//! Receipts lie in a directory that only our user can enter, so unlike a job's mark they are believed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{UnlinkatFlags, getegid, geteuid, unlinkat};
use serde::{Deserialize, Serialize};

use super::owner::Owner;
use super::tree::{MOST_ENTRIES, create_file, open_directory};
use crate::discover::Identity;
use crate::process::Entry;

pub const VERSION: u32 = 1;

/// A directory of a job's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Its path, as the job spells it.
    pub theirs: OsString,
    /// Our path of the directory above it, if that has one.
    pub our_parent: Option<OsString>,
}

/// One open capture.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub version: u32,
    pub token: u64,
    pub process: Identity,
    /// The pid of the launcher through which the process was selected.
    pub via: Option<i32>,
    pub fingerprint: String,
    pub uid: u32,
    pub gid: u32,
    pub file_limit: Option<u64>,
    /// The capture's directory.
    pub directory: OsString,
    pub working: Place,
    pub temporary: Option<Place>,
}

/// The directory of our user's receipts. Root's is where no other user can take its name.
fn shelf(make: bool) -> nix::Result<Entry> {
    let uid = geteuid().as_raw();
    let open = |parent: &str, name: &str| {
        let parent = Entry::directory_at(Path::new(parent))?;
        let shelf = match open_directory(&parent, name) {
            Err(Errno::ENOENT) if make => {
                let _ = parent.make_directory(name, 0o700);
                open_directory(&parent, name)?
            }
            found => found?,
        };
        if shelf.stat.st_uid == uid && shelf.stat.st_mode & 0o077 == 0 {
            Ok(shelf)
        } else {
            Err(Errno::EEXIST)
        }
    };
    let in_tmp = || open("/tmp", &format!(".rocattach-{uid}"));
    if uid == 0 { open("/run", "rocattach").or_else(|_| in_tmp()) } else { in_tmp() }
}

fn name(token: u64) -> String {
    format!("{token:016x}.json")
}

impl Receipt {
    /// Stores it, in place of an earlier one of its capture.
    pub fn store(&self) -> io::Result<()> {
        let (shelf, us) = (shelf(true)?, Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() });
        let mut file = match create_file(&shelf, name(self.token), us) {
            Err(Errno::EEXIST) => {
                Self::remove(self.token);
                create_file(&shelf, name(self.token), us)?
            }
            file => file?,
        };
        file.write_all(&serde_json::to_vec(self)?).inspect_err(|_| Self::remove(self.token))
    }

    /// The receipt of the capture that has this token.
    pub fn find(token: u64) -> Option<Self> {
        Self::read(&shelf(false).ok()?.child(name(token)).ok()?)
    }

    /// All of our user's.
    pub fn all() -> Vec<Self> {
        let Ok(shelf) = shelf(false) else { return Vec::new() };
        let names = shelf.list(MOST_ENTRIES).unwrap_or_default();
        names.iter().filter_map(|name| Self::read(&shelf.child(name).ok()?)).collect()
    }

    fn read(file: &Entry) -> Option<Self> {
        let mut text = Vec::new();
        file.open().ok()?.take(1 << 20).read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok().filter(|receipt: &Self| receipt.version == VERSION)
    }

    /// Waits until no other attacher of our user's delivers a capture, and keeps them from it. A job
    /// that has exited has no lock to take.
    pub fn lock(token: u64) -> Option<Flock<File>> {
        Flock::lock(shelf(false).ok()?.child(name(token)).ok()?.open().ok()?, FlockArg::LockExclusive).ok()
    }

    /// Removes the receipt of a capture, if we have one.
    pub fn remove(token: u64) {
        if let Ok(shelf) = shelf(false) {
            let _ = unlinkat(&shelf.descriptor, name(token).as_str(), UnlinkatFlags::NoRemoveDir);
        }
    }
}
