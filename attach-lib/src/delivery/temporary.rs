//! The directory in which the tool keeps its buffers. The first attach's stays in force for the job's life.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::unistd::geteuid;

use super::places::{self, is_token_name, make_private};
use super::room::{FULL, LEAST, room, size};
use super::tree::{MOST_ENTRIES, open_directory, remove_if_empty, remove_tree};
use super::trust::{is_its_own, may_fill};
use super::working;
use super::writer::Writer;
use crate::problem::{Cause, Problem};
use crate::process::{Entry, PathError, View};
use crate::rocm::names;
use crate::text::shown;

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
    writer: Writer,
    /// The working directory that was last delivered from it, which the tool makes again as it exits.
    pub spent: OnceLock<OsString>,
    /// Whether its disk has been seen full.
    was_full: AtomicBool,
}

impl Temporary {
    /// The temporary directory `path`, found as `directory`.
    pub fn new(path: &Path, directory: Entry, writer: &Writer) -> Self {
        Self {
            path: path.into(),
            directory,
            writer: writer.clone(),
            spent: OnceLock::new(),
            was_full: false.into(),
        }
    }

    /// Looks at its disk before a detach, which deletes the buffers and so hides that it was full.
    pub fn look_at_disk(&self) {
        self.was_full.fetch_or(room(&self.directory, None) < FULL, Ordering::Relaxed);
    }

    /// Whether records may have been dropped for want of room.
    pub fn was_full(&self) -> bool {
        self.was_full.load(Ordering::Relaxed)
    }

    /// Finds the directory, or what it would be made in. Refuses one that would make the tool abort the job.
    pub fn check(view: &View, path: &Path, writer: &Writer, is_final: bool) -> Result<Entry, Problem> {
        let refusal = |why: String, step: &str| {
            let fix = if is_final {
                format!("{step}: the first attach chose it for the life of the job.")
            } else {
                format!("{step}, or set {} to another that the job can write.", names::TMPDIR)
            };
            Problem::new(
                Cause::Output,
                format!("pid {} cannot use its temporary directory {}", writer.pid, shown(path)),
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
        if is_ours(path) && !is_safe(view, path, &entry, writer) {
            return Err(refusal(
                "that name is taken by something that is not the job's".into(),
                "remove that",
            ));
        }
        match room(&entry, Some(writer)) {
            LEAST.. => Ok(entry),
            left => Err(refusal(
                format!("{} has {} free", shown(&entry.path), size(left)),
                "free some space there",
            )),
        }
    }

    /// Checks the directory for an attach, and makes it if it is ours and missing.
    pub fn prepare(view: &View, path: &Path, writer: &Writer, is_final: bool) -> Result<Self, Problem> {
        let mut directory = Self::check(view, path, writer, is_final)?;
        if is_ours(path) {
            let base = directory.path.clone();
            for name in path.strip_prefix(&base).unwrap_or("".as_ref()) {
                directory = make_private(&directory, name, &writer.user)
                    .map_err(|errno| places::unmade(writer.pid, &base, errno))?;
            }
        }
        Ok(Self::new(path, directory, writer))
    }

    /// Whether it is one that we have made for this job.
    pub fn is_ours(&self) -> bool {
        is_ours(&self.path)
            && self.path.file_name() == Some(self.directory.name())
            && may_fill(&self.writer.user, &self.directory)
    }

    /// The sizes of the job's buffers, each with whether it goes when a capture has been written.
    pub fn buffers(&self, view: Option<&View>) -> Vec<(u64, bool)> {
        let buffers = if self.directory.path == self.path {
            open_directory(&self.directory, names::TEMPORARY_FILES).ok()
        } else {
            view.and_then(|view| view.find(self.path.join(names::TEMPORARY_FILES)).ok())
        };
        let Some(buffers) = buffers else { return Vec::new() };
        let (pid, mut sizes) = (self.writer.inner_pid.to_string(), Vec::new());
        for name in buffers.list(MOST_ENTRIES).unwrap_or_default() {
            // Other processes may share the directory. A name is `PARENT-PID-KIND.dat`.
            let text = name.to_string_lossy();
            if text.rsplit('-').find(|part| part.parse::<u32>().is_ok()) == Some(&pid)
                && let Ok(file) = buffers.child(&name)
            {
                sizes.push((file.stat.st_size as u64, !text.contains(LASTING)));
            }
        }
        sizes
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_ours() || self.writer.alive().is_some() {
            return;
        }
        let its_own = |entry: &Entry| is_its_own(&self.writer.user, &self.directory, entry);
        remove_tree(&self.directory, names::TEMPORARY_FILES, its_own);
        if let Some(name) = self.spent.get() {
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
fn is_safe(view: &View, path: &Path, nearest: &Entry, writer: &Writer) -> bool {
    if nearest.path == path && [writer.user.uid, geteuid().as_raw(), 0].contains(&nearest.stat.st_uid) {
        return true;
    }
    let Some(Ok(parent)) = path.parent().map(|parent| view.find(parent)) else { return true };
    match parent.child(path.file_name().unwrap_or_default()) {
        // The parent's owner could replace it anyway, and owns everything on a file system without owners.
        Ok(entry) => {
            entry.is_directory() && [writer.user.uid, parent.stat.st_uid].contains(&entry.stat.st_uid)
        }
        Err(errno) => errno == nix::errno::Errno::ENOENT,
    }
}
