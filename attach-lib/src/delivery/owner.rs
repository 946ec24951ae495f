//! Who results belong to.

use nix::unistd::{getegid, geteuid};

/// A user and a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    /// This process's user, or under sudo the user who ran sudo.
    pub fn caller() -> Self {
        let own = Self { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        if own.uid != 0 || crate::sys::is_secure_execution() {
            return own;
        }
        let id = |name| std::env::var(name).ok()?.parse().ok();
        Self { uid: id("SUDO_UID").unwrap_or(own.uid), gid: id("SUDO_GID").unwrap_or(own.gid) }
    }

    /// Gives a file that is `uid`'s now to this owner. Some file systems have no owners, so it may not work.
    pub fn take(self, descriptor: impl std::os::fd::AsFd, uid: u32) -> bool {
        uid == self.uid
            || nix::unistd::fchownat(
                descriptor,
                "",
                Some(self.uid.into()),
                Some(self.gid.into()),
                nix::fcntl::AtFlags::AT_EMPTY_PATH,
            )
            .is_ok()
    }
}
