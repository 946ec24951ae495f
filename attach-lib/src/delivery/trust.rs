//! What of a job's word is believed. A job can write anything into its mark and its directories.

use std::path::Path;

use nix::unistd::geteuid;

use super::claim::{Claim, claim_name};
use super::job_user::JobUser;
use super::names::parse_name;
use super::owner::Owner;
use super::tree::open_directory;
use crate::process::{Access, Credentials, Entry, View};

/// The capture's directory that a job names, if its owner has claimed it for this job.
///
/// A claim that the job forges is its user's, and so counts only in a directory of that user's. One
/// that it moves counts only in a capture's directory, and only for the process that it names.
pub fn claim(path: &Path, token: u64, job_user: &JobUser, view: Option<&View>) -> Option<Claim> {
    let directory = open_directory(&Entry::directory_at(path.parent()?).ok()?, path.file_name()?).ok()?;
    let file = directory.child(claim_name(token)).ok()?;
    let owner = Owner { uid: file.stat.st_uid, gid: file.stat.st_gid };
    // In a sticky directory, we could replace files that the job cannot.
    let is_plain = directory.stat.st_mode & libc::S_ISVTX == 0 && file.is_file() && file.stat.st_nlink == 1;
    if !is_plain || owner.uid != directory.stat.st_uid {
        return None;
    }
    let pid = parse_name(directory.name()).map(|(_, pid, _)| pid);
    let is_for_the_job = if file.stat.st_size == 0 {
        // Format 1 names no process.
        let is_its_own =
            owner.uid == job_user.credentials.uid && view.is_some_and(|view| view.leads_to(path, &directory));
        pid == Some(job_user.pid) || is_its_own
    } else {
        pid.is_some() && file.read_start(256).ok()? == job_user.fingerprint.as_bytes()
    };
    is_for_the_job.then_some(Claim { directory, token, owner, window: None })
}

/// Whether the job's user can get to a claim that the job may have written itself.
pub fn is_within_reach(claim: &Claim, user: &Credentials) -> bool {
    if claim.owner.uid != user.uid || user.uid == 0 || !geteuid().is_root() {
        return true;
    }
    user.act(|| Entry::directory_at(claim.path())).is_ok_and(|found| found.id() == claim.directory.id())
}

/// Whether the job's user could fill and empty a directory, or give itself the right to.
pub fn may_fill(user: &Credentials, directory: &Entry) -> bool {
    let stat = &directory.stat;
    stat.st_uid == user.uid || user.allow(Access::Create, stat.st_uid, stat.st_gid, stat.st_mode)
}

/// Whether something below the directory `top` is the job's, and so may be read and removed for it.
///
/// A file system that has no owners, or squashes root's, gives the job's files to the owner of `top`.
pub fn is_its_own(user: &Credentials, top: &Entry, entry: &Entry) -> bool {
    let stat = &entry.stat;
    let allows = |access| user.allow(access, stat.st_uid, stat.st_gid, stat.st_mode);
    let could_change_it = allows(Access::ReadWrite) && (!entry.is_directory() || allows(Access::Search));
    stat.st_uid == user.uid || (stat.st_uid == top.stat.st_uid && could_change_it)
}
