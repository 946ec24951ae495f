//! How much more a file system takes.

use std::path::Path;
use std::sync::OnceLock;

use nix::sys::statfs::TMPFS_MAGIC;

use super::writer::Writer;
use crate::process::Entry;

/// With less room than this, a capture is not begun. A database with no rows takes 1 MB.
pub const LEAST: u64 = 4_000_000;
/// With less than this, a write may have failed: file systems refuse a little before they show none.
pub const FULL: u64 = 64 << 10;

type Limit = dyn Fn(&Path, bool) -> u64 + Send + Sync;
static LIMIT: OnceLock<Box<Limit>> = OnceLock::new();

/// Tells this process, once, of limits that no file system shows, such as those of a Kubernetes pod.
///
/// `limit` gives the bytes that may be added below a directory. It is told whether the path is a job's or ours.
pub fn limit_room(limit: impl Fn(&Path, bool) -> u64 + Send + Sync + 'static) {
    let _ = LIMIT.set(Box::new(limit));
}

/// What [`limit_room`] allows below a directory. Passing that loses no write, so it matters only in advance.
pub fn allowance(directory: &Entry, is_the_jobs: bool) -> u64 {
    LIMIT.get().map_or(u64::MAX, |limit| limit(&directory.path, is_the_jobs))
}

/// The bytes that can be added below a directory without the reserve that is kept for root.
///
/// A file system that does not say has no limit. One that lives in memory has no more than the
/// `writer` can be charged for.
pub fn room(directory: &Entry, writer: Option<&Writer>) -> u64 {
    let Ok(disk) = directory.file_system() else { return u64::MAX };
    if disk.files() > 0 && disk.files_free() == 0 {
        return 0;
    }
    let mut room = if writer.is_some() { allowance(directory, true) } else { u64::MAX };
    if disk.blocks() > 0 {
        room = room.min(disk.blocks_available().saturating_mul(disk.block_size() as u64));
    }
    if disk.filesystem_type() == TMPFS_MAGIC
        && let Some(memory) = writer.and_then(|writer| writer.process.as_ref()?.memory_left())
    {
        room = room.min(memory);
    }
    room
}

/// A number of bytes for a message.
pub fn size(bytes: u64) -> String {
    for (unit, name) in [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")] {
        if bytes as f64 >= unit {
            return format!("{:.1} {name}", bytes as f64 / unit);
        }
    }
    format!("{bytes} bytes")
}
