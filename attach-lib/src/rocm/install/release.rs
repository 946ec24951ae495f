//! The releases of ROCm that matter to an attach, told by the version of their SDK.

use std::path::PathBuf;

use crate::process::View;
use crate::rocm::names;

/// A release of ROCm.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// Its number.
    pub name: &'static str,
    /// The version of its SDK.
    pub sdk: [u32; 3],
}

impl Release {
    /// The first that keeps a thread for attachers.
    pub const HELPER_THREAD: Self = Self { name: "7.13", sdk: [1, 3, 0] };
    /// The first in which an attach can start PC sampling.
    pub const PC_SAMPLING: Self = Self { name: "7.13", sdk: [1, 3, 0] };
    /// The first in which an attach can start thread trace.
    pub const THREAD_TRACE: Self = Self { name: "10.0.1", sdk: [1, 4, 1] };

    /// The version of the SDK in the first of `directories` that has one, if its file's name tells it.
    ///
    /// No release with a helper thread has an SDK before 1.3. Such a build is a snapshot, whose
    /// version says nothing.
    pub fn sdk_version(view: &View, directories: &[PathBuf], has_helper_thread: bool) -> Option<[u32; 3]> {
        let mut files =
            directories.iter().flat_map(|lib| super::versions_of(view, &lib.join(names::SDK_LIBRARY)));
        let (_, file) = files.next()?;
        let version = *super::version_of(file.path.file_name()?).first_chunk()?;
        let is_snapshot = has_helper_thread && version < Self::HELPER_THREAD.sdk;
        (!is_snapshot).then_some(version)
    }
}
