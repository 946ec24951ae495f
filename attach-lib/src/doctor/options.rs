//! What the doctor is asked.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::delivery::OutputChoice;
use crate::discover::Selection;
use crate::problem::{Problem, Spelling};
use crate::session::{Options, Plan};

/// What the doctor is asked.
#[derive(Clone, Debug)]
pub struct DoctorOptions {
    /// The jobs to check, if any.
    pub selection: Option<Selection>,
    /// What an attach would ask of a job.
    pub(super) plan: Plan,
    /// How long one child process may take.
    pub timeout: Duration,
    /// A command that calls [`load_library`](super::load_library) with one further argument.
    pub loader: Vec<OsString>,
    /// The directory that holds the machine's `dev`, `sys`, `proc`, `etc` and `opt`: `/`, but for tests.
    pub machine: PathBuf,
    /// The caller's names for what a fix refers to.
    pub spelling: Spelling,
}

impl DoctorOptions {
    /// The defaults, for an attach with these options. Their `--rocm-root` is also the install to check.
    pub fn new(attach: &Options) -> Result<Self, Problem> {
        Ok(Self {
            selection: None,
            plan: attach.unchecked_plan()?,
            timeout: Duration::from_secs(30),
            loader: Vec::new(),
            machine: "/".into(),
            spelling: |_| None,
        })
    }

    /// Where an attach would put its results.
    pub(super) fn output_directory(&self) -> &Path {
        match &self.plan.output_choice {
            OutputChoice::To(output) => &output.directory,
            OutputChoice::Default | OutputChoice::InPlace => Path::new("."),
        }
    }
}
