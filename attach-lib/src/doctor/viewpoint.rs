//! The machine as one process sees it.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::options::DoctorOptions;
use crate::problem::{Cause, Problem};
use crate::process::{Access, Entry, Environment, Process, Status, View, path_of};
use crate::rocm::install::listed;

/// The most that is read of a file. A large site's `/etc/group` fits.
const LONGEST_FILE: u64 = 4 << 20;

/// One process's files, user and variables.
pub(super) struct Viewpoint {
    pub view: View,
    pub variables: Environment,
    pub status: Status,
    /// Whether the process is this one.
    pub is_ours: bool,
    /// What stands for `/` in [`Self::find`].
    pub machine: PathBuf,
}

/// The start of one of the kernel's files about the machine or about this process.
pub(super) fn kernel_file(options: &DoctorOptions, path: &str, most: u64) -> Option<String> {
    text_of(std::fs::File::open(below(&options.machine, path.as_ref())).ok()?, most)
}

fn below(top: &Path, path: &Path) -> PathBuf {
    top.join(path.strip_prefix("/").unwrap_or(path))
}

fn text_of(file: std::fs::File, most: u64) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

impl Viewpoint {
    /// That of this process.
    pub fn ours(options: &DoctorOptions) -> Result<Self, Problem> {
        let unreadable = |error| {
            Problem::new(Cause::System, format!("rocattach cannot look at itself in /proc: {error}"))
                .fix("mount a /proc of this pid namespace: `mount -t proc proc /proc`")
        };
        let process = Process::ours().map_err(unreadable)?;
        let status = kernel_file(options, "/proc/self/status", LONGEST_FILE);
        let status = status.and_then(|text| Status::parse(text.as_bytes()).ok());
        let status = status.unwrap_or_else(|| process.status().clone());
        let (view, variables) = (View::of(&process).map_err(unreadable)?, std::env::vars_os().collect());
        Ok(Self { view, variables, status, is_ours: true, machine: options.machine.clone() })
    }

    /// The entries of one of its colon lists.
    pub fn paths(&self, variable: &str) -> Vec<PathBuf> {
        listed(&self.variables, variable)
    }

    /// One of the machine's files, such as `/dev/kfd`, as the process finds it.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<Entry> {
        self.view.find(below(&self.machine, path.as_ref())).ok()
    }

    /// The names in one of the machine's directories, sorted.
    pub fn names(&self, path: &str) -> Vec<String> {
        let names = self.find(path).map(|directory| directory.names()).unwrap_or_default();
        let mut names: Vec<_> = names.into_iter().filter_map(|name| name.into_string().ok()).collect();
        names.sort();
        names
    }

    /// The text of one of the machine's files.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        read(&self.find(path)?)
    }

    /// Whether the process may read and write a device, or nothing if that cannot be told from outside.
    pub fn may_use(&self, device: &Entry) -> Option<bool> {
        if !self.is_ours {
            return self.view.allows(Access::ReadWrite, device);
        }
        // The kernel's own answer takes in ACLs and the device cgroup, and opens nothing.
        let both = nix::unistd::AccessFlags::R_OK | nix::unistd::AccessFlags::W_OK;
        Some(nix::unistd::access(&path_of(&device.descriptor), both).is_ok())
    }

    /// What to call the process in a sentence.
    pub fn who(&self) -> &'static str {
        if self.is_ours { "this login" } else { "the job" }
    }
}

/// The start of a regular file as text, without the space around it.
pub(super) fn read(file: &Entry) -> Option<String> {
    // A job can lead us to a file of /proc whose reading blocks. Those have no size.
    let open = file.open().ok()?;
    file.reading(|| text_of(open, LONGEST_FILE.min(file.stat.st_size as u64))).ok()?
}
