//! Keeps a first attach from mixing two releases of ROCm in one job.

use std::path::{Path, PathBuf};

use crate::elf::Source;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Entry, MappedFile, Object, View};
use crate::resolve::{Added, Library, Opened};
use crate::rocm::install::{Install, Kind};
use crate::rocm::{Job, names};
use crate::text::for_terminal;

/// The start of a library holds its headers and its build id.
const COMPARED: u64 = 4096;
const MAY_CRASH: &str = "Libraries of two releases can crash the job.";

/// The ROCm that a job runs on.
pub struct JobRelease<'a> {
    job: &'a Job,
    view: &'a View,
    /// The loaded part of rocprofiler-sdk, with which the other parts must agree.
    anchor: Option<&'a Object>,
    /// The directory of its libraries.
    lib: PathBuf,
}

impl<'a> JobRelease<'a> {
    pub fn of(job: &'a Job, view: &'a View) -> Self {
        let anchor = job.loaded(names::SDK_LIBRARY).or(job.loaded(names::ATTACH_LIBRARY));
        let path = job.spelled(&anchor.map_or(&job.register.file, |object| &object.file).path);
        Self { job, view, anchor, lib: path.parent().unwrap_or(&path).into() }
    }

    /// Refuses an install that was upgraded in place while the job ran.
    pub fn check_unchanged(&self, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
        let Some(anchor) = self.anchor.filter(|anchor| anchor.file.deleted) else { return Ok(()) };
        let Ok(library) = Library::of(&self.job.maps, anchor) else { return Ok(()) };
        let path = self.job.spelled(&anchor.file.path);
        // Where nothing has taken its place, nothing can be mixed with it.
        let name = library.image.soname().ok().flatten().map_or(path.clone(), |name| self.lib.join(name));
        let Ok(successor) = self.view.find(name) else { return Ok(()) };
        if is_same_build(&library, &successor) {
            return Ok(());
        }
        diagnostics.guess(
            Problem::new(
                Cause::Library,
                format!("the ROCm of pid {} was replaced while it ran", self.job.process().pid()),
            )
            .detail(format!(
                "It has loaded another build of {} than the one that is there now.",
                for_terminal(path)
            ))
            .detail(MAY_CRASH)
            .fix("install the job's release again, or start the job on the new one."),
        )
    }

    /// Refuses, or warns of, the files of another install among those that `opened` would add.
    pub fn check_added(&self, opened: &Opened, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
        let (pid, lib) = (self.job.process().pid(), for_terminal(&self.lib));
        for (index, added) in opened.added.iter().enumerate() {
            let Some(other) = self.other_install(added) else { continue };
            let problem =
                Problem::new(Cause::Library, format!("pid {pid} would load a library of another ROCm"))
                    .detail(format!("Its own is in {lib}, and it would load {}.", for_terminal(&added.file)))
                    .detail(MAY_CRASH);
            let name = added.path.file_name().unwrap_or_default();
            if index == 0 {
                // The user chose this file, and only AMD's own are tied to a release.
                if MappedFile::name_matches(name, names::SDK_LIBRARY.as_ref())
                    || name.as_encoded_bytes().starts_with(b"librocprofiler-sdk-tool.so")
                {
                    diagnostics.warn(problem);
                }
            } else if self.view.find(self.lib.join(name)).is_ok() {
                let searched = for_terminal(added.path.parent().unwrap_or(&added.path));
                diagnostics
                    .guess(problem.detail(format!("Its loader looks in {searched} first.")).fix(format!(
                    "if a link there has changed, make it lead to {lib} again; else start the job with that \
                     directory first in LD_LIBRARY_PATH."
                )))?;
            } else if other.kind != Kind::Distribution {
                diagnostics.warn(problem);
            }
        }
        Ok(())
    }

    /// The install that holds a file, unless that is the job's own or there is none.
    fn other_install(&self, added: &Added) -> Option<Install> {
        let mut directory = added.file.parent()?;
        if directory.ends_with("rocprofiler-sdk") {
            directory = directory.parent()?;
        }
        let id = |path: &Path| self.view.find(path).ok().map(|entry| entry.id());
        let twin = self.lib.join(added.file.strip_prefix(directory).ok()?);
        if directory == self.lib || id(&twin) == id(&added.file) {
            return None;
        }
        Install::with_libraries_in(self.view, directory).filter(|other| other.lib != self.lib)
    }
}

fn is_same_build(loaded: &Library, file: &Entry) -> bool {
    let Some(first) = loaded.image.headers().segments.first() else { return false };
    let mut in_memory = vec![0; first.size.min(COMPARED) as usize];
    let mut on_disk = in_memory.clone();
    loaded.image.read(first.address, &mut in_memory, "headers").is_ok()
        && file.source().is_ok_and(|file| file.read_at(first.offset, &mut on_disk))
        && in_memory == on_disk
}
