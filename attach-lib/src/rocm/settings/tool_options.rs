//! What the user asks of the profiler in every job.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::kinds::is_tool_setting;
use crate::problem::{Cause, Problem};
use crate::process::Environment;
use crate::rocm::loading::libraries::entries;
use crate::rocm::record::LeftBehind;
use crate::rocm::{Job, Settings, Tool, names};

/// The tool and its settings, before they are checked against a job. A path is no `PathBuf`, which JSON cannot always hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolOptions {
    /// The tool libraries, as a colon list. Without one, each job's own is used.
    pub libraries: Option<OsString>,
    /// The tool libraries for a job that has none of its own.
    pub fallback: Option<OsString>,
    /// The variables to send.
    pub settings: Settings,
    /// The profiler. Without one it follows from the libraries, or from the job's first attach.
    pub tool: Option<Tool>,
    /// The install to take the tool from, in place of the job's own.
    pub rocm_root: Option<OsString>,
    /// The directories below which the trace decoder must be.
    pub decoder_directories: Vec<OsString>,
    /// The variables of switches that the user turned off, which no default may turn on.
    pub declined: Vec<String>,
}

impl ToolOptions {
    /// What our own `ROCP*` variables ask, as AMD's attach library reads them, and warnings about that.
    /// Those that an attach left in an ancestor of ours ask nothing.
    pub fn from_environment() -> (Self, Vec<Problem>) {
        // The environment of a set-id process is its caller's.
        if crate::sys::is_secure_execution() {
            return Default::default();
        }
        let mut environment: Environment = std::env::vars_os().collect();
        let left = LeftBehind::of(&environment);
        let dropped: Vec<OsString> = environment
            .iter()
            .filter(|(name, value)| left.holds(name, value))
            .map(|(name, _)| name.into())
            .collect();
        environment.retain(|name| dropped.binary_search_by(|other| other.as_os_str().cmp(name)).is_err());
        let libraries = environment.get(names::ATTACH_TOOL_LIBRARY).map(OsString::from);
        // AMD's front ends name the tool twice, which is no reason to warn.
        let is_repeat = |name: &OsStr, value: &OsStr| {
            name == names::TOOL_LIBRARIES
                && libraries.as_deref().is_some_and(|list| entries(list) == entries(value))
        };
        let own = environment.iter().filter(|(name, value)| !is_repeat(name, value));
        let (mut settings, mut warnings) =
            Settings::forwarded(own.map(|(name, value)| (name.into(), value.into())));
        if left == LeftBehind::Unknown && dropped.iter().any(|name| is_tool_setting(name)) {
            warnings.push(
                Problem::new(Cause::Settings, "no ROCP* variable is forwarded to the job")
                    .detail(
                        "This process descends from one that was profiled, and has inherited that capture's.",
                    )
                    .fix("give your settings as options, or start from a fresh shell."),
            );
        }
        settings.take(names::ATTACH_TOOL_LIBRARY);
        (Self { libraries, settings, ..Self::default() }, warnings)
    }

    /// The profiler that these options name, by itself or by its library.
    pub fn named_tool(&self) -> Tool {
        self.tool.or(self.libraries.as_deref().map(Tool::of)).unwrap_or(Tool::Rocprofv3)
    }

    /// Removes the variables that say where results go, and gives the directory that they name.
    pub fn take_output_directory(&mut self) -> Option<PathBuf> {
        let named =
            [self.named_tool().output_variable(), names::OUTPUT_PATH].map(|name| self.settings.take(name));
        named.into_iter().flatten().find(|path| !path.is_empty()).map(PathBuf::from)
    }

    /// The library directories of the install that the tool comes from.
    pub fn library_directories(&self, job: &Job) -> Vec<PathBuf> {
        match &self.rocm_root {
            Some(root) => ["lib", "lib64"].map(|lib| job.absolute(root).join(lib)).into(),
            None => job.library_directories(),
        }
    }
}
