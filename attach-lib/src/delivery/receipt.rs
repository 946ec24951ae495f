//! What an attacher keeps on its own side of an open capture, for a `stop` that has no job to ask.
//!
//! Receipts lie in a directory that only our user can enter, so unlike a job's mark they are believed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{UnlinkatFlags, getegid, geteuid, unlinkat};
use serde::{Deserialize, Serialize};

use super::claim::claim_name;
use super::label::Label;
use super::output::resolved;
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
    pub label: Label,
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

/// A job chooses the token in its mark, and so must not reach another's receipt by that alone.
fn name(token: u64, fingerprint: &str) -> String {
    let process = fingerprint.trim().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{token:016x}-{process}.json")
}

impl Receipt {
    /// Stores it, in place of an earlier one of its capture.
    pub fn store(&self) -> io::Result<()> {
        let (shelf, us) = (shelf(true)?, Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() });
        let (name, text) = (name(self.token, &self.fingerprint), serde_json::to_vec(self)?);
        let discard = |name: &str| _ = unlinkat(&shelf.descriptor, name, UnlinkatFlags::NoRemoveDir);
        let write =
            |name: &str| create_file(&shelf, name, us)?.write_all(&text).inspect_err(|_| discard(name));
        // Half a receipt counts as none, so only an earlier one needs to be replaced in one step.
        match write(&name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            written => return written,
        }
        let draft = format!("{name}.new");
        discard(&draft);
        write(&draft)?;
        Ok(shelf.rename(&draft, &shelf, name)?)
    }

    /// Finds the capture's directory again if the output directory has been renamed where it stood.
    pub fn follow_rename(&mut self) {
        let old = PathBuf::from(&self.directory);
        let (Some(output), Some(name), false) = (old.parent(), old.file_name(), old.exists()) else { return };
        let Some(Ok(above)) = output.parent().map(Entry::directory_at) else { return };
        let claim = Path::new(name).join(claim_name(self.token));
        let has_claim =
            |other: &OsString| open_directory(&above, other).is_ok_and(|it| it.id_of(&claim).is_ok());
        let Some(new) = above.names().into_iter().find(has_claim).map(|other| above.path.join(other)) else {
            return;
        };
        if Path::new(&self.working.theirs).parent() == Some(output) {
            self.working.our_parent = Some(resolved(&new).into());
        }
        self.directory = new.join(name).into();
    }

    /// The receipt of the capture that has this token.
    pub fn find(token: u64, fingerprint: &str) -> Option<Self> {
        Self::read(&shelf(false).ok()?.child(name(token, fingerprint)).ok()?)
    }

    /// All of our user's.
    pub fn all() -> Vec<Self> {
        let Ok(shelf) = shelf(false) else { return Vec::new() };
        let names = shelf.list(MOST_ENTRIES).unwrap_or_default();
        let finished = names.iter().filter(|name| name.as_encoded_bytes().ends_with(b".json"));
        finished.filter_map(|name| Self::read(&shelf.child(name).ok()?)).collect()
    }

    fn read(file: &Entry) -> Option<Self> {
        let mut text = Vec::new();
        file.open().ok()?.take(1 << 20).read_to_end(&mut text).ok()?;
        serde_json::from_slice(&text).ok().filter(|receipt: &Self| receipt.version == VERSION)
    }

    /// Waits until no other attacher of our user's delivers a capture, and keeps them from it. A job
    /// that has exited has no lock to take.
    pub fn lock(token: u64, fingerprint: &str) -> Option<Flock<File>> {
        Flock::lock(
            shelf(false).ok()?.child(name(token, fingerprint)).ok()?.open().ok()?,
            FlockArg::LockExclusive,
        )
        .ok()
    }

    /// Removes the receipt of a capture, if we have one.
    pub fn remove(token: u64, fingerprint: &str) {
        if let Ok(shelf) = shelf(false) {
            let _ =
                unlinkat(&shelf.descriptor, name(token, fingerprint).as_str(), UnlinkatFlags::NoRemoveDir);
        }
    }
}
