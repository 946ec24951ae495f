//! The file that ties a capture's directory to one attach.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::fcntl::{AtFlags, OFlag, open};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::session::CaptureMark;
use crate::session::results::Owner;
use crate::session::results::tree::create_file;

pub(super) const CLAIM_PREFIX: &str = ".rocattach-incomplete-";

/// A capture's directory, and the file in it that says that the capture is not complete.
pub(in crate::session::results) struct Claim {
    pub(super) directory: OwnedFd,
    pub(super) path: PathBuf,
    pub(super) name: String,
    pub(super) owner: Owner,
}

impl Claim {
    pub fn stake(directory: OwnedFd, path: PathBuf, token: u64, owner: Owner) -> nix::Result<Self> {
        let name = format!("{CLAIM_PREFIX}{token:016x}");
        create_file(&directory, name.as_ref(), owner)?;
        Ok(Self { directory, path, name, owner })
    }

    /// The claim that a mark speaks of. Whoever could forge it could write that directory anyway,
    /// and gets files that belong to the forged claim's owner.
    pub(super) fn find(mark: &CaptureMark) -> Option<Self> {
        let (path, name) = (mark.paths.as_ref()?.0.clone(), format!("{CLAIM_PREFIX}{:016x}", mark.token));
        let directory =
            open(&path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let stat = fstatat(&directory, name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        let genuine = stat.st_mode & libc::S_IFMT == libc::S_IFREG && stat.st_nlink == 1 && stat.st_size == 0;
        genuine.then_some(Self { directory, path, name, owner: Owner { uid: stat.st_uid, gid: stat.st_gid } })
    }

    /// Removes the claim, and the directory too if nothing else is in it.
    pub fn release(&self) {
        let _ = unlinkat(&self.directory, self.name.as_str(), UnlinkatFlags::NoRemoveDir);
        let _ = std::fs::remove_dir(&self.path);
    }
}
