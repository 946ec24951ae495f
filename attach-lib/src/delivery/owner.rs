//! Who results belong to.

use nix::fcntl::AtFlags;
use nix::unistd::{fchownat, getegid, geteuid};

use crate::process::{Credentials, Entry};

/// A user and a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    /// This process's user.
    pub fn ours() -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }

    /// The same, or under sudo the user who ran sudo.
    pub fn caller() -> Self {
        Credentials::of_sudo_user().map_or(Self::ours(), |user| Self { uid: user.uid, gid: user.gid })
    }

    /// Gives an entry to this owner. Some file systems have no owners, so it may not work.
    pub fn take(self, entry: &Entry) -> bool {
        entry.stat.st_uid == self.uid || self.take_open(&entry.descriptor)
    }

    /// The same for a file that is open, whoever's it is.
    pub fn take_open(self, file: impl std::os::fd::AsFd) -> bool {
        fchownat(file, "", Some(self.uid.into()), Some(self.gid.into()), AtFlags::AT_EMPTY_PATH).is_ok()
    }
}
