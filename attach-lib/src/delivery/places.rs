//! Where in its own root a job can write, and the private directories that are made for it there.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::geteuid;

use super::job_user::JobUser;
use super::owner::Owner;
use super::room::AMPLE;
use super::tree::{open_directory, open_new_directory};
use super::trust::may_fill;
use crate::problem::{Cause, Problem};
use crate::process::{Access, Credentials, Entry, Process, View};
use crate::rocm::{Job, names};
use crate::text::{for_terminal, size};

/// Mounts that are no place for files.
const SYSTEM_PATHS: [&str; 3] = ["/proc", "/sys", "/dev"];
const MOST_MOUNTS: usize = 256;

/// A directory that the job can write: the first with ample room, or else the one with most.
///
/// One in the directory `avoid` is taken only where there is no other.
pub fn choose(job: &Job, view: &View, job_user: &JobUser, avoid: Option<&Path>) -> Result<Entry, Problem> {
    let usual = job.environment.filled("TMPDIR").map(Path::new).into_iter();
    let usual = usual.chain(["/tmp", "/var/tmp", "."].map(Path::new)).map(Path::to_owned);
    let mounts = std::iter::once_with(|| job.process().mounts()).flatten().map(|mount| mount.mount_point);
    let is_system = |path: &PathBuf| SYSTEM_PATHS.iter().any(|system| path.starts_with(system));
    // Docker gives /dev/shm only 64 MB, and jobs need it for themselves.
    let places =
        usual.chain(mounts.filter(|path| !is_system(path)).take(MOST_MOUNTS)).chain(["/dev/shm".into()]);

    let mut best: Option<(_, Entry)> = None;
    for entry in places.filter_map(|path| view.find(path).ok()) {
        if view.why_unwritable(&entry).is_some() || names::has_placeholder(&entry.path) {
            continue;
        }
        let (room, is_outside) = (job_user.room(&entry), avoid.is_none_or(|it| !entry.path.starts_with(it)));
        if room >= AMPLE && is_outside {
            return Ok(entry);
        }
        let merit = (room >= job_user.least_room(), is_outside, room.min(AMPLE));
        if best.as_ref().is_none_or(|(other, _)| merit > *other) {
            best = Some((merit, entry));
        }
    }
    let problem =
        Problem::new(Cause::Output, format!("pid {} has nowhere to write its results", job_user.pid));
    match best {
        Some(((true, ..), entry)) => Ok(entry),
        Some(((.., room), entry)) => Err(problem
            .detail(format!("The best place, {} in its root, has {} free.", for_terminal(&entry.path), size(room)))
            .detail(job_user.why_room())
            .fix("free some space there, or set ROCPROF_TMPDIR to a directory with room, as the job spells it.")),
        None => Err(problem
            .detail(format!(
                "As uid {} it can write none of /tmp, /var/tmp, /dev/shm, its working directory and its mounts.",
                view.user.uid
            ))
            .fix("set ROCPROF_TMPDIR to a directory that the job can write, as the job spells it.")),
    }
}

/// Makes a directory in `base` for the job alone. It is an error if the job's user could not have.
pub fn make_private(base: &Entry, name: &OsStr, user: &Credentials) -> nix::Result<Entry> {
    let make = || base.make_directory(name, 0o700);
    let us = geteuid();
    if base.is_in_namespace() || us.as_raw() == user.uid {
        make()?;
        let directory = open_directory(base, name)?;
        // Root was refused there, as by NFS, and so would a job of root's be.
        if user.uid == 0
            && Credentials::of_sudo_user().is_some_and(|it| it.uid != 0 && it.uid == directory.stat.st_uid)
        {
            return base.remove(&directory).and(Err(Errno::EACCES));
        }
        return Ok(directory);
    }
    let can_get_back_in =
        Process::ours().is_ok_and(|us| Credentials::of(&us).allow(Access::Create, user.uid, user.gid, 0o700));
    if us.is_root() && can_get_back_in {
        match user.act(make) {
            Ok(()) => return open_directory(base, name),
            // The job may have a capability, or we may lack the one to change ids.
            Err(Errno::EACCES | Errno::EPERM) => {}
            Err(errno) => return Err(errno),
        }
    }
    if !may_fill(user, base) {
        return Err(Errno::EACCES);
    }
    make()?;
    let directory = open_new_directory(base, name)?;
    if directory.stat.st_uid != user.uid
        && !(can_get_back_in && Owner { uid: user.uid, gid: user.gid }.take(&directory))
    {
        // We may trace the job and yet have no say over its files. Others cannot list what is inside.
        directory.set_mode(0o1733).map_err(|_| Errno::EPERM)?;
    }
    directory.again()
}

/// The problem of a directory that could not be made in `base`.
pub fn unmade(pid: i32, base: &Path, errno: Errno) -> Problem {
    Problem::new(Cause::Output, format!("cannot make a directory for the results of pid {pid}"))
        .detail(format!("{} in its root: {}.", for_terminal(base), errno.desc()))
        .fix("set ROCPROF_TMPDIR to another directory that the job can write, as the job spells it.")
}

/// Whether a name is `prefix` and 16 hexadecimal digits.
pub fn is_token_name(name: &OsStr, prefix: &str) -> bool {
    let token = name.to_str().and_then(|name| name.strip_prefix(prefix));
    token.is_some_and(|token| token.len() == 16 && token.bytes().all(|b| b.is_ascii_hexdigit()))
}
