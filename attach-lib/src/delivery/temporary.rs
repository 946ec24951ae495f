//! The directory in which the tool keeps its buffers. The first attach's stays in force for the job's life.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::unistd::geteuid;

use super::job_user::JobUser;
use super::places::{self, is_token_name, make_private};
use super::reserve;
use super::tree::{MOST_ENTRIES, find_directory, remove_if_empty, remove_tree};
use super::trust::{is_its_own, may_fill};
use super::working;
use crate::problem::{Cause, Problem};
use crate::process::{Entry, PathError, View};
use crate::rocm::names;
use crate::text::{for_terminal, size};

const PREFIX: &str = "rocattach-tmp-";
/// In the name of the one buffer that the tool keeps from capture to capture.
const LASTING: &str = "counter_values";

/// The name of a new temporary directory.
pub fn name(token: &str) -> String {
    format!("{PREFIX}{token}")
}

/// Whether a temporary directory is named as ours are. In format 1, a staging directory was one too.
pub fn is_ours(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_token_name(name, PREFIX) || is_token_name(name, working::FORMAT_1))
}

/// A job's temporary directory. If it is ours, dropping it after the job has exited removes it.
pub struct Temporary {
    /// Its path, as the job spells it.
    pub path: PathBuf,
    /// It, or the nearest directory above it if the tool has yet to make it.
    pub directory: Entry,
    job_user: JobUser,
    /// The working directory that was last delivered from it, which the tool makes again as it exits.
    pub last_delivered: OnceLock<OsString>,
}

impl Temporary {
    /// The temporary directory `path`, found as `directory`.
    pub fn new(path: &Path, directory: Entry, job_user: &JobUser) -> Self {
        Self { path: path.into(), directory, job_user: job_user.clone(), last_delivered: OnceLock::new() }
    }

    /// Finds the directory, or what it would be made in. Refuses one that would make the tool abort the job.
    pub fn check(view: &View, path: &Path, job_user: &JobUser, is_final: bool) -> Result<Entry, Problem> {
        let refusal = |why: String, step: &str| {
            let fix = if is_final {
                format!("{step}: the first attach chose it for the life of the job.")
            } else {
                format!("{step}, or set {} to another that the job can write.", names::TMPDIR)
            };
            Problem::new(
                Cause::Output,
                format!("pid {} cannot use its temporary directory {}", job_user.pid, for_terminal(path)),
            )
            .detail(format!("In its view, {why}."))
            .fix(fix)
        };
        let restore = "make that a directory that the job can write";
        let entry = nearest(view, path).map_err(|error| refusal(format!("it {error}"), restore))?;
        if let Some(why) = view.why_unwritable(&entry) {
            return Err(refusal(why, restore));
        }
        // Its name is known, so another user can take it once it has been cleaned away.
        if is_ours(path) && !is_safe(view, path, &entry, job_user) {
            return Err(refusal(
                "that name is taken by something that is not the job's".into(),
                "remove that",
            ));
        }
        let left = job_user.room(&entry).saturating_add(reserve::held(&entry, job_user));
        if left < job_user.least_room() {
            let why = format!("{} has {} free", for_terminal(&entry.path), size(left));
            return Err(refusal(why, "free some space there").detail(job_user.why_room()));
        }
        Ok(entry)
    }

    /// Checks the directory for an attach, and makes it if it is ours and missing.
    pub fn prepare(view: &View, path: &Path, job_user: &JobUser, is_final: bool) -> Result<Self, Problem> {
        let mut directory = Self::check(view, path, job_user, is_final)?;
        if is_ours(path) {
            let base = directory.path.clone();
            for name in path.strip_prefix(&base).unwrap_or("".as_ref()) {
                directory = make_private(&directory, name, &job_user.credentials)
                    .map_err(|errno| places::unmade(job_user.pid, &base, errno))?;
            }
        }
        Ok(Self::new(path, directory, job_user))
    }

    /// Whether it is one that we have made for this job.
    pub fn is_ours(&self) -> bool {
        is_ours(&self.path)
            && self.path.file_name() == Some(self.directory.name())
            && may_fill(&self.job_user.credentials, &self.directory)
    }

    /// The sizes of the job's buffers, each with whether it goes when a capture has been written.
    pub fn buffers(&self, view: Option<&View>) -> io::Result<Vec<(u64, bool)>> {
        let buffers = match view.filter(|_| self.directory.path != self.path) {
            Some(view) => match view.find(self.path.join(names::TEMPORARY_FILES)) {
                Err(PathError::Unknown(error)) => Err(error),
                found => Ok(found.ok().filter(Entry::is_directory)),
            },
            None => find_directory(&self.directory, names::TEMPORARY_FILES).map_err(Into::into),
        };
        let (buffers, names) = match buffers
            .and_then(|it| it.map(|it| Ok((it.list(MOST_ENTRIES)?, it))).transpose())
        {
            Ok(Some((names, buffers))) => (buffers, names),
            // A job's private directory is closed to one who may only trace it.
            Err(error)
                if ![io::ErrorKind::NotFound, io::ErrorKind::PermissionDenied].contains(&error.kind())
                    && self.job_user.alive().is_some() =>
            {
                return Err(error);
            }
            _ => return Ok(Vec::new()),
        };
        let (pid, mut sizes) = (self.job_user.inner_pid.to_string(), Vec::new());
        for name in names {
            // Other processes may share the directory. A name is `PARENT-PID-KIND.dat`.
            let text = name.to_string_lossy();
            if text.rsplit('-').find(|part| part.parse::<u32>().is_ok()) == Some(&pid)
                && let Ok(file) = buffers.child(&name)
            {
                sizes.push((file.stat.st_size as u64, !text.contains(LASTING)));
            }
        }
        Ok(sizes)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_ours() || self.job_user.alive().is_some() {
            return;
        }
        let its_own = |entry: &Entry| is_its_own(&self.job_user.credentials, &self.directory, entry);
        remove_tree(&self.directory, names::TEMPORARY_FILES, its_own);
        if let Some(name) = self.last_delivered.get() {
            remove_tree(&self.directory, name, its_own);
        }
        remove_if_empty(&self.directory);
    }
}

/// The deepest directory of a path that exists, up to its first placeholder.
pub fn nearest(view: &View, path: &Path) -> Result<Entry, PathError> {
    view.find_nearest(path.components().take_while(|part| !names::has_placeholder(part)).collect::<PathBuf>())
}

/// Whether nothing is at `path`, or a directory that the job or an attacher like us has made.
fn is_safe(view: &View, path: &Path, nearest: &Entry, job_user: &JobUser) -> bool {
    if nearest.path == path
        && [job_user.credentials.uid, geteuid().as_raw(), 0].contains(&nearest.stat.st_uid)
    {
        return true;
    }
    let Some(Ok(parent)) = path.parent().map(|parent| view.find(parent)) else { return true };
    match parent.child(path.file_name().unwrap_or_default()) {
        // The parent's owner could replace it anyway, and owns everything on a file system without owners.
        Ok(entry) => {
            entry.is_directory()
                && [job_user.credentials.uid, parent.stat.st_uid].contains(&entry.stat.st_uid)
        }
        Err(errno) => errno == nix::errno::Errno::ENOENT,
    }
}
