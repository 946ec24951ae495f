//! A capture that the job is still writing, and its delivery.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::capture::{Capture, CapturedFile};
use super::claim::Claim;
use super::staging::Staging;
use super::transfer::{adopt, clear, files_below, is_result, move_out};
use super::trust;
use crate::call::Deadline;
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::path_of;
use crate::rocm::Job;
use crate::text::shown;

/// How long files that the job keeps open may go without growing before we stop waiting for them.
const QUIET: Duration = Duration::from_secs(3);

/// A capture between its attach and its delivery. Dropping it leaves everything for a later `stop`.
pub struct Pending {
    token: u64,
    /// Nothing, if the results stay where the job writes them.
    directories: Option<Directories>,
}

struct Directories {
    claim: Claim,
    staging: Option<Staging>,
}

impl Pending {
    pub(super) fn new(token: u64, claim: Claim, staging: Option<Staging>) -> Self {
        Self { token, directories: Some(Directories { claim, staging }) }
    }

    pub(super) fn in_place(token: u64) -> Self {
        Self { token, directories: None }
    }

    /// The random number that stands for it.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The capture's directory.
    pub fn directory(&self) -> Option<&Path> {
        Some(&self.directories.as_ref()?.claim.path)
    }

    /// The capture's directory, and the staging directory if there is one.
    pub fn paths(&self) -> Option<(PathBuf, Option<PathBuf>)> {
        let Directories { claim, staging } = self.directories.as_ref()?;
        Some((claim.path.clone(), staging.as_ref().map(|staging| staging.path.clone())))
    }

    /// Whether it has files that nobody has delivered.
    pub fn is_owed(&self) -> bool {
        self.directories.as_ref().is_some_and(|directories| directories.claim.stands())
    }

    /// Hands the files to the user. After an error the originals and the claim are still there.
    pub fn deliver(
        &mut self,
        job: &Job,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Capture, Problem> {
        match &mut self.directories {
            Some(directories) => directories.deliver(job, deadline, diagnostics),
            None => Ok(Capture::default()),
        }
    }

    /// Ends a capture whose attach has failed.
    pub fn discard(&mut self, job: &Job, deadline: Deadline<'_>) {
        let _ = self.deliver(job, deadline, &mut Diagnostics::default());
    }
}

impl Directories {
    /// The directory that the job writes, as it spells it.
    fn written_path(&self) -> &Path {
        self.staging.as_ref().map_or(&self.claim.path, |staging| &staging.path)
    }

    fn written(&self) -> &OwnedFd {
        self.staging.as_ref().map_or(&self.claim.directory, |staging| &staging.directory)
    }

    fn deliver(
        &mut self,
        job: &Job,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Capture, Problem> {
        let pid = job.process().pid();
        self.follow_removal(job)?;
        let (mut files, mut odd) = (Vec::new(), Vec::new());
        let delivered = self.wait_for_writers(job, deadline).and_then(|()| match &self.staging {
            Some(staging) => move_out(&self.claim, job, staging, &mut files, &mut odd)
                .map(|()| clear(job, staging, diagnostics)),
            None => adopt(&self.claim, job, &mut files, &mut odd),
        });
        delivered.map_err(|error| {
            let problem = Problem::new(
                Cause::Output,
                format!("the results of pid {pid} could not be delivered to {}", shown(&self.claim.path)),
            )
            .detail(format!("Reason: {error}."))
            .caused_by(error);
            let originals = format!("The originals stay in {} in the job's root", shown(self.written_path()));
            if !job.process().is_alive() {
                return problem.detail(format!("{originals}, if that has outlived it."));
            }
            problem.detail(format!("{originals}: /proc/{pid}/root{}", shown(self.written_path()))).fix(fix![
                "`",
                Control::Stop,
                format!(" {pid}` tries again, with "),
                Control::OutputDirectory,
                " into another directory."
            ])
        })?;
        self.claim.release();
        if !odd.is_empty() {
            let count = if odd.len() == 1 { "an entry".into() } else { format!("{} entries", odd.len()) };
            let problem = Problem::new(
                Cause::Output,
                format!("pid {pid} left {count} that cannot be delivered safely"),
            );
            diagnostics.warn(
                problem
                    .details(odd.iter().take(5).map(shown))
                    .detail("Only regular files that belong to the job are results."),
            );
        }
        if files.is_empty() {
            diagnostics.warn(
                Problem::new(Cause::Output, format!("a capture of pid {pid} wrote nothing"))
                    .detail("The job did none of what is collected while the profiler was attached."),
            );
        }
        let files = files
            .into_iter()
            .map(|(path, bytes)| CapturedFile { path: self.claim.path.join::<PathBuf>(path), bytes })
            .collect();
        Ok(Capture { directory: self.claim.path.clone(), files, ..Capture::default() })
    }

    /// Notices that the directory which the job writes was removed meanwhile, as by a cleaner of
    /// `/tmp`. The tool then makes a new one at the same path, and the one that we hold stays empty.
    fn follow_removal(&mut self, job: &Job) -> Result<(), Problem> {
        if !nix::sys::stat::fstat(self.written()).is_ok_and(|stat| stat.st_nlink == 0) {
            return Ok(());
        }
        if let Some(again) = self.staging.as_ref().and_then(|staging| trust::staging(job, &staging.path)) {
            self.staging = Some(again);
            return Ok(());
        }
        self.claim.release();
        let message = format!(
            "the directory for the results of pid {} was removed during the capture",
            job.process().pid()
        );
        Err(Problem::new(Cause::Output, message).detail(format!(
            "Whatever the job wrote after that is in {}, as it sees it.",
            shown(self.written_path())
        )))
    }

    /// Waits while the job still writes, as a tool does that knows no synchronous output.
    fn wait_for_writers(&self, job: &Job, deadline: Deadline<'_>) -> io::Result<()> {
        let start = Instant::now();
        let (mut before, mut changed) = (Vec::new(), start);
        loop {
            let files = files_below(self.written())?;
            if files.is_empty() {
                return Ok(());
            }
            // The job's descriptors are spelled without links, as is this.
            let top = std::fs::read_link(path_of(self.written()))?;
            let open = job.process().files_being_written().unwrap_or_default();
            let writing =
                open.iter().filter_map(|path| path.strip_prefix(&top).ok()).find(|path| is_result(path));
            let buffered = files.iter().any(|(path, _)| !is_result(path)) && job.process().is_alive();
            if files != before {
                (before, changed) = (files, Instant::now());
            }
            let is_quiet = changed.elapsed() > QUIET;
            if writing.is_none() && (!buffered || is_quiet) {
                return Ok(());
            }
            if is_quiet || deadline.is_over(start.elapsed()) {
                return Err(io::Error::other(match writing {
                    Some(path) => format!("the job still has {} open for writing", shown(path)),
                    None => "the job is still writing them".into(),
                }));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
