//! How much more a file system takes.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use crate::process::Entry;

/// With less room than this, a capture is not begun. A database with no rows takes 1 MB.
pub const LEAST: u64 = 4_000_000;
/// With less than this, a write may have failed: file systems refuse a little before they show none.
pub const FULL: u64 = 64 << 10;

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
    match directory.file_system() {
        Ok(disk) if disk.files() > 0 && disk.files_free() == 0 => 0,
        Ok(disk) if disk.blocks() > 0 => disk.blocks_available().saturating_mul(disk.block_size() as u64),
        _ => u64::MAX,
    }
}
