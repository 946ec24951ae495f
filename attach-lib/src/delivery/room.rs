//! How much more a file system takes.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use nix::sys::statfs::{EXT4_SUPER_MAGIC, FsType, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC};

use crate::process::Entry;

/// With less room than this, a capture is not begun. A database with no rows takes 1 MB.
pub const LEAST: u64 = 4_000_000;
/// With less than this, a write may have failed: file systems refuse a little before they show none.
pub const FULL: u64 = 64 << 10;

/// A detach makes a buffer and a result for each kind of record, and their directories.
const LEAST_INODES: u64 = 32;
/// The second is XFS.
const COUNT_INODES: [FsType; 4] = [EXT4_SUPER_MAGIC, FsType(0x5846_5342), TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC];

/// A place with this much room is taken without a look at later ones.
pub const AMPLE: u64 = 1_000_000_000;

type Measure = dyn Fn(&Path, bool) -> u64 + Send + Sync + RefUnwindSafe;

/// Limits that no file system shows, such as those of a Kubernetes pod. Passing one loses no write, so they
/// matter only in advance.
#[derive(Clone, Default)]
pub struct RoomLimit(Option<Arc<Measure>>);

impl RoomLimit {
    /// `measure` gives the bytes that may be added below a directory. It is told whether the path is a job's or ours.
    pub fn new(measure: impl Fn(&Path, bool) -> u64 + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self(Some(Arc::new(measure)))
    }

    pub(super) fn below(&self, directory: &Entry, is_the_jobs: bool) -> u64 {
        self.0.as_ref().map_or(u64::MAX, |measure| measure(&directory.path, is_the_jobs))
    }
}

impl fmt::Debug for RoomLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RoomLimit").field(&self.0.is_some()).finish()
    }
}

/// The bytes that can be added below a directory without the reserve that is kept for root.
///
/// A file system that does not say has no limit.
pub fn room(directory: &Entry) -> u64 {
    let Ok(disk) = directory.space() else { return u64::MAX };
    // File systems over a network or an object store make up their counts of inodes, and some say that none is free.
    let counts_inodes =
        || directory.file_system().is_ok_and(|it| COUNT_INODES.contains(&it.filesystem_type()));
    if disk.files() > 0 && disk.files_free() < LEAST_INODES && counts_inodes() {
        return 0;
    }
    if disk.blocks() > 0 { disk.blocks_available().saturating_mul(disk.fragment_size()) } else { u64::MAX }
}
