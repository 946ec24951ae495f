//! The file that ties a capture's directory to one attach.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::owner::Owner;
use super::tree::create_file;

const PREFIX: &str = ".rocattach-incomplete-";

/// A capture's directory, and the file in it that says that the capture is not complete.
pub struct Claim {
    pub directory: OwnedFd,
    pub path: PathBuf,
    pub name: String,
    pub owner: Owner,
}

/// The name of the claim of the attach that has this token.
pub fn claim_name(token: u64) -> String {
    format!("{PREFIX}{token:016x}")
}

/// Whether a path in a capture is a claim, or leads through something named like one.
pub fn is_claim(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

impl Claim {
    pub fn stake(directory: OwnedFd, path: PathBuf, token: u64, owner: Owner) -> nix::Result<Self> {
        let name = claim_name(token);
        create_file(&directory, name.as_ref(), owner)?;
        Ok(Self { directory, path, name, owner })
    }

    /// Whether nobody has released it.
    pub fn stands(&self) -> bool {
        fstatat(&self.directory, self.name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).is_ok()
    }

    /// Removes the claim, and the directory too if nothing else is in it.
    pub fn release(&self) {
        let _ = unlinkat(&self.directory, self.name.as_str(), UnlinkatFlags::NoRemoveDir);
        let _ = std::fs::remove_dir(&self.path);
    }
}
