//! What the parts of the search for a command's register library share.

use std::path::{Path, PathBuf};

use crate::process::{Environment, MappedFile, View};
use crate::resolve::Opened;
use crate::rocm::names;

/// The files and variables that the command will have.
pub(super) struct Surroundings {
    pub view: View,
    pub variables: Environment,
}

/// Why nothing is preloaded.
pub(super) struct Doubt {
    pub why: String,
    pub fix: String,
}

impl Doubt {
    /// A doubt that the user settles by naming the library.
    pub fn new(why: String) -> Self {
        let fix = format!("put the path of the job's own {} in LD_PRELOAD.", names::REGISTER_LIBRARY);
        Self { why, fix }
    }
}

/// Whether a file is named as the register library is.
pub(super) fn is_register(path: &Path) -> bool {
    path.file_name().is_some_and(|name| MappedFile::name_matches(name, names::REGISTER_LIBRARY.as_ref()))
}

/// The register library among the files that were loaded for `opened`.
pub(super) fn register_among(opened: &Opened) -> Option<PathBuf> {
    opened.added.iter().find(|added| is_register(&added.path)).map(|added| added.path.clone())
}
