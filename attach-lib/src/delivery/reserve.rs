//! Holds the disk space that a detach needs, from the attach on. The tool aborts the job when a disk is full.
//!
//! A reserve is a file, so that it outlasts the attacher, and whoever ends the session can free it.

use std::fs::File;
use std::io::{self, Read};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::resource::{Resource, getrlimit};

use super::job_user::JobUser;
use super::owner::Owner;
use crate::process::Entry;

/// How far above a directory its reserve may be: the tool makes a missing temporary directory only later.
const LEVELS: usize = 4;

fn name(job_user: &JobUser) -> String {
    let digest =
        job_user.fingerprint.bytes().fold(0_u64, |sum, byte| sum.wrapping_mul(131).wrapping_add(byte.into()));
    format!(".rocattach-reserve-{digest:016x}")
}

/// Takes so many bytes in a directory. It fails only for a lack of room, such as a quota, which nothing else shows.
pub fn take(directory: &Entry, job_user: &JobUser, bytes: u64) -> io::Result<()> {
    free(directory, job_user);
    // A larger file would get us a signal.
    let bytes = bytes.min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
    let user = &job_user.credentials;
    let fill = |mut file: File| {
        Owner { uid: user.uid, gid: user.gid }.take_open(&file);
        let allocate = || fallocate(&file, FallocateFlags::empty(), 0, bytes as i64);
        // No quota binds root.
        let as_its_user =
            (user.uid != 0 && nix::unistd::geteuid().is_root()).then(|| user.act(|| Ok(allocate())));
        match as_its_user.and_then(Result::ok).unwrap_or_else(allocate) {
            Err(Errno::EOPNOTSUPP) => {
                io::copy(&mut io::repeat(1).take(bytes), &mut file).and_then(|_| file.sync_data())
            }
            allocated => Ok(allocated?),
        }
    };
    match directory.make_file(name(job_user), 0o600).map_err(Into::into).and_then(fill) {
        Err(error) => {
            free(directory, job_user);
            let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            if is_full { Err(error) } else { Ok(()) }
        }
        filled => filled,
    }
}

/// The reserve of a directory, and the directory that it is in.
fn find(directory: &Entry, job_user: &JobUser) -> Option<(Entry, Entry)> {
    let is_ours = directory.name().to_string_lossy().trim_start_matches('.').starts_with("rocattach-");
    let above = std::iter::successors(directory.again().ok(), |inner| inner.parent().ok());
    above
        .take(if is_ours { 1 } else { LEVELS })
        .find_map(|parent| Some((parent.child(name(job_user)).ok()?, parent)))
}

/// How many bytes are held in a directory.
pub fn held(directory: &Entry, job_user: &JobUser) -> u64 {
    find(directory, job_user)
        .map_or(0, |(file, _)| (file.stat.st_blocks as u64 * 512).min(file.stat.st_size as u64))
}

/// Gives them back.
pub fn free(directory: &Entry, job_user: &JobUser) {
    if let Some((file, parent)) = find(directory, job_user) {
        // If it stays, the check of the room shows that.
        let _ = parent.remove(&file);
    }
}
