//! What a caller gets of a capture.

use std::path::PathBuf;
use std::time::SystemTime;

use crate::problem::Problem;

/// One file of a capture.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CapturedFile {
    /// Its absolute path.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
}

/// What one attach and detach wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capture {
    /// The directory that holds the files. It is removed again if there are none.
    pub directory: PathBuf,
    /// The files, sorted by path.
    pub files: Vec<CapturedFile>,
    /// When the attach returned, if this process saw that.
    pub attached: Option<SystemTime>,
    /// When the detach returned.
    pub detached: Option<SystemTime>,
    /// What the delivery warned of. A [`Group`](crate::Group) reports these as events instead.
    pub warnings: Vec<Problem>,
}
