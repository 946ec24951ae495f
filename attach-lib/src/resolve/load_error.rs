//! Why a library would not load.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::elf::VersionNeed;
use crate::text::for_terminal;

/// Why a library would not load.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// Nothing is at the path.
    #[error("{} does not exist in its root", for_terminal(.0))]
    Absent(PathBuf),
    /// The file is there and will not do.
    #[error("{} {why}", for_terminal(.path))]
    Unusable {
        /// The file.
        path: PathBuf,
        /// The rest of the sentence.
        why: String,
    },
    /// A bare name is in none of the places that are known to be searched.
    #[error("{}{} is not loaded and {}", for_terminal(.name),
        .needed_by.as_ref().map(|by| format!(", which {} needs,", for_terminal(by))).unwrap_or_default(),
        .late.as_ref().map_or("not in its library search path".into(), |directory| format!(
            "only in {}, which was made after the job started: glibc remembers a missing directory",
            for_terminal(directory))))]
    NotFound {
        /// The name.
        name: OsString,
        /// The library that depends on it, unless it is the one asked for.
        needed_by: Option<PathBuf>,
        /// A directory of the search path that has it, and is younger than the process.
        late: Option<PathBuf>,
    },
    /// A dependency is too old.
    #[error("{} needs version {} of {}, and the job's copy lacks it", for_terminal(.needed_by), for_terminal(&.need.version), for_terminal(&.need.library))]
    Version {
        /// What is needed.
        need: VersionNeed,
        /// The library that needs it.
        needed_by: PathBuf,
    },
    /// It cannot be told.
    #[error("{0}")]
    Unknown(String),
}
