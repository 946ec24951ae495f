//! The install that is checked: which it is, what is in it, and how it is repaired.

use std::path::{Path, PathBuf};

use super::finding::Finding;
use super::options::DoctorOptions;
use super::selected::SelectedProcess;
use super::viewpoint::Viewpoint;
use crate::process::{Entry, Process};
use crate::rocm::install::{HIP_LIBRARY, HSA_LIBRARY, Install, Kind, search, versions_of};
use crate::text::{for_terminal, quoted};

/// An install, and the process in whose view it lies.
pub(super) struct Rocm<'a> {
    pub install: Install,
    pub viewpoint: &'a Viewpoint,
    pub found_by: &'static str,
    /// Whether its code may be run. A job chooses its own libraries, and we may be root.
    pub may_run: bool,
}

#[derive(Debug, serde::Serialize)]
pub(super) struct RocmSummary {
    pub root: String,
    pub kind: Kind,
    pub found_by: &'static str,
}

impl<'a> Rocm<'a> {
    pub fn find(
        options: &DoctorOptions,
        us: &'a Viewpoint,
        selected: Option<&'a SelectedProcess>,
    ) -> Option<Self> {
        let viewpoint = selected.and_then(|selected| selected.viewpoint.as_ref()).unwrap_or(us);
        let ours = |(install, found_by)| Self { install, viewpoint: us, found_by, may_run: true };
        if let Some(root) = options.plan.tool_options.rocm_root.as_ref().map(Path::new) {
            // As for an attach, it may be a path that only the job has.
            let found_by = "--rocm-root";
            if let Some(install) = Install::at_or_in(&us.view, root) {
                return Some(ours((install, found_by)));
            }
            let install = Install::at_or_in(&viewpoint.view, root)?;
            return Some(Self { install, viewpoint, found_by, may_run: false });
        }
        let usual = || search(&us.view, &us.variables, &us.machine);
        let Some((install, process)) = selected.and_then(of_job) else { return usual().map(ours) };
        let is_ours_too =
            || usual().is_some_and(|(usual, _)| usual.lib == install.lib && usual.has_files_of(&install));
        let may_run = has_our_rights(process) || is_ours_too();
        Some(Self { install, viewpoint, found_by: "the job's libraries", may_run })
    }

    /// The library `name` below the library directory, under its best name, and its file.
    pub fn library(&self, name: &str) -> Option<(PathBuf, Entry)> {
        versions_of(&self.viewpoint.view, &self.install.lib.join(name)).into_iter().next()
    }

    /// The program `name`, as spelled in the install, and its file.
    pub fn program(&self, name: &str) -> Option<(PathBuf, Entry)> {
        let mut paths = self.install.program_directories().into_iter().map(|directory| directory.join(name));
        let file = |path: &Path| self.viewpoint.view.find(path).ok().filter(Entry::is_file);
        paths.find_map(|path| file(&path).map(|file| (path, file)))
    }

    /// The interpreter of the Python environment that holds the install.
    pub fn python(&self) -> Option<PathBuf> {
        Some(self.install.python_prefix()?.join("bin/python3"))
            .filter(|path| self.viewpoint.view.find(path).is_ok())
    }

    /// Adds to a finding how `package`, by its name in AMD's repositories, is put back.
    pub fn repair(&self, package: &str, finding: Finding) -> Finding {
        let there = if self.viewpoint.is_ours { "" } else { " where the job runs" };
        let has = |program| self.viewpoint.find(Path::new("/usr/bin").join(program)).is_some();
        match self.install.kind {
            kind @ (Kind::SystemPackages | Kind::TheRockPackages) => {
                let package = if kind == Kind::TheRockPackages { "amdrocm-core-sdk" } else { package };
                finding.fix(format!("install its package{there}:")).command(if has("dnf") {
                    format!("sudo dnf install {package} && sudo dnf reinstall {package}")
                } else if has("zypper") {
                    format!("sudo zypper install --force {package}")
                } else {
                    format!("sudo apt install --reinstall {package}")
                })
            }
            Kind::Wheel => finding
                .fix(format!("install ROCm's wheels again{there}, with the --index-url that they came from:"))
                .command(format!(
                    "{} -m pip install --force-reinstall 'rocm[libraries]'",
                    self.python().map_or("python3".into(), quoted)
                )),
            Kind::Distribution => finding.fix(format!(
                "install the distribution's package of {package}{there}, or AMD's ROCm if it has none."
            )),
            Kind::Standalone => finding.fix(format!(
                "unpack or build {package} into {} again{there}.",
                for_terminal(&self.install.root)
            )),
        }
    }
}

/// The install from which the job has loaded ROCm, and the job.
fn of_job(selected: &SelectedProcess) -> Option<(Install, &Process)> {
    let (view, maps) = (&selected.viewpoint.as_ref()?.view, selected.maps.as_ref()?);
    let runtime = || {
        let is_runtime = |name| maps.objects().iter().find(|object| object.file.is_called(name));
        [HSA_LIBRARY, HIP_LIBRARY].into_iter().find_map(is_runtime).map(|object| &object.file)
    };
    let file = selected.job.as_ref().ok().map(|job| &job.register.file).or_else(runtime)?;
    Some((Install::holding(view, &view.inside(&file.path)?), maps.process()))
}

/// Whether a process has our user and our files, so that running its code gives it nothing new.
fn has_our_rights(process: &Process) -> bool {
    Process::ours().is_ok_and(|us| {
        let same =
            |link| process.link(link).is_ok_and(|theirs| us.link(link).is_ok_and(|ours| ours == theirs));
        let (ours, theirs) = (us.status(), process.status());
        ours.uids == theirs.uids
            && ours.permitted & !theirs.permitted == 0
            && ["ns/mnt", "ns/user", "root"].into_iter().all(same)
    })
}
