//! What of a job's word is believed. A job can write anything into its mark and its directories.

use std::path::Path;

use nix::fcntl::{AtFlags, OFlag, open};
use nix::sys::stat::{Mode, fstat, fstatat};
use nix::unistd::geteuid;

use super::claim::{Claim, claim_name};
use super::owner::Owner;
use super::staging::{Staging, is_staging_name};
use super::tree::open_directory;
use crate::process::Entry;
use crate::rocm::Job;

/// The capture's directory that a job names, if the claim of this token is in it.
///
/// Whoever could forge the claim could write that directory anyway, and the files go to its owner.
pub fn claim(path: &Path, token: u64) -> Option<Claim> {
    let directory = open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    let name = claim_name(token);
    let stat = fstatat(&directory, name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
    let genuine = stat.st_mode & libc::S_IFMT == libc::S_IFREG && stat.st_nlink == 1 && stat.st_size == 0;
    let owner = Owner { uid: stat.st_uid, gid: stat.st_gid };
    genuine.then_some(Claim { directory, path: path.into(), name, owner })
}

/// The staging directory that a job names, if it is named like one of ours and is the job's own.
pub fn staging(job: &Job, path: &Path) -> Option<Staging> {
    let (view, name) = (job.view.as_ref().ok()?, path.file_name().filter(|name| is_staging_name(name))?);
    let parent = view.find(path.parent()?).ok()?;
    let directory = open_directory(&parent.descriptor, name).ok()?;
    let stat = fstat(&directory).ok()?;
    let lent = stat.st_uid == geteuid().as_raw() && stat.st_mode & 0o777 == 0o733;
    (stat.st_uid == view.user.uid || lent).then(|| Staging {
        path: parent.path.join(name),
        parent: parent.descriptor,
        directory,
    })
}

/// Whether a staged entry may be read for the job. Root must not read what the job could only link to.
pub fn is_its_own(job: &Job, entry: &Entry) -> bool {
    entry.stat.st_uid == job.process().status().uids[3] || !geteuid().is_root()
}
