//! A private directory in the job's own root, for a job that cannot write the user's.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, setfsgid, setfsuid, unlinkat};

use super::owner::Owner;
use super::tree::open_directory;
use crate::problem::{Cause, Problem};
use crate::process::{Access, Credentials, Entry, Process, path_of};
use crate::rocm::{Job, names};
use crate::text::shown;

const PREFIX: &str = "rocattach-";
/// Mounts that are no place for files.
const SYSTEM_PATHS: [&str; 3] = ["/proc", "/sys", "/dev"];
const MOST_MOUNTS: usize = 256;

/// A staging directory. Its descriptors keep it within reach after the job has exited.
pub(super) struct Staging {
    pub parent: OwnedFd,
    pub directory: OwnedFd,
    /// Its path in the job's root.
    pub path: PathBuf,
}

/// Whether a directory is named as ours are.
pub fn is_staging_name(name: &OsStr) -> bool {
    name.to_str()
        .and_then(|name| name.strip_prefix(PREFIX))
        .is_some_and(|token| token.len() == 16 && token.bytes().all(|b| b.is_ascii_hexdigit()))
}

impl Staging {
    /// The first directory that the job can write, of the usual places and then its mounts.
    pub fn base(job: &Job, preferred: Option<&Path>) -> Result<Entry, Problem> {
        let view = job.view.as_ref().map_err(Clone::clone)?;
        let usual = preferred
            .into_iter()
            .chain(job.environment.filled("TMPDIR").map(Path::new))
            .chain(["/tmp", "/var/tmp", "."].map(Path::new));
        let mounts = std::iter::once_with(|| job.process().mounts()).flatten().map(|mount| mount.mount_point);
        let mounts = mounts
            .filter(|path| !SYSTEM_PATHS.iter().any(|system| path.starts_with(system)))
            .take(MOST_MOUNTS);
        // Docker gives /dev/shm only 64 MB, and jobs need it for themselves.
        let places = usual.map(Path::to_owned).chain(mounts).chain(["/dev/shm".into()]);
        let usable =
            |entry: &Entry| view.why_unwritable(entry).is_none() && !names::has_placeholder(&entry.path);
        places.filter_map(|path| view.find(path).ok()).find(usable).ok_or_else(|| {
            Problem::new(
                Cause::Output,
                format!("pid {} has nowhere to write its results", job.process().pid()),
            )
            .detail(format!(
                "As uid {} it can write neither the output directory, nor /tmp, /var/tmp, /dev/shm, its \
                 working directory or any mount.",
                view.user.uid
            ))
            .fix("set ROCPROF_TMPDIR to a directory that the job can write, as the job spells it.")
        })
    }

    /// Makes a new directory in `base` that belongs to the job, under the name `before` if that is free.
    pub fn make(job: &Job, base: &Entry, before: Option<&OsStr>, token: u64) -> Result<Self, Problem> {
        let [.., uid] = job.process().status().uids;
        let [.., gid] = job.process().status().gids;
        let make = |name: &OsStr| {
            let private = || mkdirat(&base.descriptor, name, Mode::S_IRWXU);
            match private() {
                // A file system of the job's user namespace takes no file from a user it cannot name.
                Err(Errno::EOVERFLOW | Errno::EACCES) if geteuid().is_root() => {
                    as_user(Owner { uid, gid }, private)?
                }
                made => made?,
            }
            let directory = open_directory(&base.descriptor, name)?;
            let stat = fstat(&directory)?;
            if stat.st_nlink > 2 || (stat.st_uid != geteuid().as_raw() && stat.st_uid != uid) {
                return Err(Errno::EEXIST);
            }
            let can_get_back_in = || {
                Process::ours().is_ok_and(|us| Credentials::of(&us).allow(Access::Create, uid, gid, 0o700))
            };
            if stat.st_uid != uid
                && !(can_get_back_in() && (Owner { uid, gid }).take(&directory, stat.st_uid))
            {
                // We may trace the job and yet have no say over its files. Others cannot list what is inside.
                std::fs::set_permissions(
                    path_of(&directory),
                    std::os::unix::fs::PermissionsExt::from_mode(0o733),
                )
                .map_err(|_| Errno::EPERM)?;
            }
            let parent = base.descriptor.try_clone().map_err(|_| Errno::EMFILE)?;
            Ok(Self { parent, directory, path: base.path.join(name) })
        };
        let again = before.filter(|name| is_staging_name(name)).and_then(|name| make(name).ok());
        again.map_or_else(|| make(format!("{PREFIX}{token:016x}").as_ref()), Ok).map_err(|errno| {
            Problem::new(
                Cause::Output,
                format!("cannot make a directory for the results of pid {}", job.process().pid()),
            )
            .detail(format!("{} in its root: {}.", shown(&base.path), errno.desc()))
            .fix("set ROCPROF_TMPDIR to another directory that the job can write, as the job spells it.")
        })
    }

    /// Renames a directory whose files have been delivered and cannot be removed, so that they are
    /// not delivered again. Gives its path.
    pub fn retire(&self) -> PathBuf {
        let retired =
            self.path.with_extension(format!("delivered-{:x}", crate::sys::random().unwrap_or(0) as u32));
        let [old, new] = [&self.path, &retired].map(|path| path.file_name().unwrap_or_default());
        nix::fcntl::renameat(&self.parent, old, &self.parent, new)
            .map_or_else(|_| self.path.clone(), |()| retired.clone())
    }

    /// Removes the directory if it is empty.
    pub fn remove(&self) {
        let _ = unlinkat(&self.parent, self.path.file_name().unwrap_or_default(), UnlinkatFlags::RemoveDir);
    }
}

/// Runs `work` with this thread's file-system ids set to `user`'s.
fn as_user<T>(user: Owner, work: impl FnOnce() -> T) -> T {
    let (gid, uid) = (setfsgid(user.gid.into()), setfsuid(user.uid.into()));
    let result = work();
    setfsuid(uid);
    setfsgid(gid);
    result
}
