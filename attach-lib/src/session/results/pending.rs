//! A capture that the job is still writing, and its delivery.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{AtFlags, OFlag, open};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::destination::Shelf;
use super::staging::Staging;
use super::tree::{Item, Walk, create_file};
use super::{Capture, CapturedFile, Output, Owner};
use crate::call::Patience;
use crate::problem::{Cause, Problem, Remarks};
use crate::process::{Entry, path_of};
use crate::rocm::{Job, names};
use crate::session::CaptureMark;
use crate::text::shown;

/// How long files that the job keeps open may go without growing before we stop waiting for them.
const QUIET: Duration = Duration::from_secs(3);
const CLAIM_PREFIX: &str = ".rocattach-incomplete-";

/// A capture's directory, and the file in it that says that the capture is not complete.
pub(super) struct Claim {
    directory: OwnedFd,
    path: PathBuf,
    name: String,
    owner: Owner,
}

impl Claim {
    pub fn stake(directory: OwnedFd, path: PathBuf, token: u64, owner: Owner) -> nix::Result<Self> {
        let name = format!("{CLAIM_PREFIX}{token:016x}");
        create_file(&directory, name.as_ref(), owner)?;
        Ok(Self { directory, path, name, owner })
    }

    /// The claim that a mark speaks of. Whoever could forge it could write that directory anyway,
    /// and gets files that belong to the forged claim's owner.
    fn find(mark: &CaptureMark) -> Option<Self> {
        let (path, name) = (mark.paths.as_ref()?.0.clone(), format!("{CLAIM_PREFIX}{:016x}", mark.token));
        let directory =
            open(&path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let stat = fstatat(&directory, name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        let genuine = stat.st_mode & libc::S_IFMT == libc::S_IFREG && stat.st_nlink == 1 && stat.st_size == 0;
        genuine.then_some(Self { directory, path, name, owner: Owner { uid: stat.st_uid, gid: stat.st_gid } })
    }

    /// Removes the claim, and the directory too if nothing else is in it.
    pub fn release(&self) {
        let _ = unlinkat(&self.directory, self.name.as_str(), UnlinkatFlags::NoRemoveDir);
        let _ = std::fs::remove_dir(&self.path);
    }
}

/// A capture between its attach and its delivery. Dropping it leaves everything for a later `stop`.
pub struct Pending {
    claim: Claim,
    staging: Option<Staging>,
}

impl Pending {
    pub(super) fn new(claim: Claim, staging: Option<Staging>) -> Self {
        Self { claim, staging }
    }

    fn staging_of(job: &Job, mark: &CaptureMark) -> Option<Staging> {
        Staging::find(job, mark.paths.as_ref()?.1.as_ref()?)
    }

    /// Whether the capture that a mark speaks of has not been delivered.
    pub fn is_owed(job: &Job, mark: &CaptureMark) -> bool {
        let holds_results = |staging: Staging| {
            files_below(&staging.directory).is_ok_and(|files| files.iter().any(|(path, _)| is_result(path)))
        };
        Claim::find(mark).is_some() || Self::staging_of(job, mark).is_some_and(holds_results)
    }

    /// Takes over the capture that a mark speaks of, sending it to `output` instead if that is given.
    pub fn resume(
        job: &Job,
        mark: &CaptureMark,
        output: Option<&Output>,
        place: &str,
        remarks: &mut Remarks,
    ) -> Option<Self> {
        let (directory, staged) = mark.paths.as_ref()?;
        let (claim, staging) = (Claim::find(mark), Self::staging_of(job, mark));
        let lost = |what: String| {
            Problem::new(Cause::Output, format!("the results of pid {} {what}", job.process().pid()))
        };
        if staged.is_none() {
            match (&claim, output) {
                (None, _) => remarks.warn(
                    lost("cannot be listed from here".into())
                        .detail(format!("The job writes them to {} itself.", shown(directory))),
                ),
                (Some(_), Some(_)) => remarks
                    .note(format!("-d has no effect: the job writes straight into {}", shown(directory))),
                (Some(_), None) => {}
            }
            return claim.map(|claim| Self { claim, staging: None });
        }
        let Some(staging) = staging else {
            remarks.warn(
                lost("are gone".into())
                    .detail(format!("{} is no longer in its root.", shown(staged.as_ref()?))),
            );
            claim.iter().for_each(Claim::release);
            return None;
        };
        let (old, output) = match (claim, output) {
            (Some(claim), None) => return Some(Self { claim, staging: Some(staging) }),
            (claim, Some(output)) => (claim, Ok(output.clone())),
            (None, None) => {
                remarks.warn(
                    lost("go to the current directory".into())
                        .detail(format!("{}, which was made for them, is not here.", shown(directory))),
                );
                (None, Output::new("."))
            }
        };
        let made = output
            .map_err(|error| lost(error.to_string()))
            .and_then(|output| Shelf::new(job, &output, place).claim(mark.token));
        let claim = match (made, old) {
            (Ok(new), old) => {
                old.iter().for_each(Claim::release);
                new
            }
            (Err(problem), old) => {
                remarks.warn(problem.detail(format!("The job has them in {}.", shown(&staging.path))));
                old?
            }
        };
        Some(Self { claim, staging: Some(staging) })
    }

    /// The capture's directory.
    pub fn directory(&self) -> &Path {
        &self.claim.path
    }

    /// The capture's directory, and the staging directory if there is one.
    pub fn paths(&self) -> (PathBuf, Option<PathBuf>) {
        (self.claim.path.clone(), self.staging.as_ref().map(|staging| staging.path.clone()))
    }

    /// The directory that the job writes, as it spells it.
    pub(super) fn written_path(&self) -> &Path {
        self.staging.as_ref().map_or(&self.claim.path, |staging| &staging.path)
    }

    fn written(&self) -> &OwnedFd {
        self.staging.as_ref().map_or(&self.claim.directory, |staging| &staging.directory)
    }

    /// Hands the files to the user. After an error the originals and the claim are still there.
    pub fn deliver(
        self,
        job: &Job,
        patience: Patience<'_>,
        remarks: &mut Remarks,
    ) -> Result<Capture, Problem> {
        let pid = job.process().pid();
        let (mut files, mut odd) = (Vec::new(), Vec::new());
        let delivered = self.wait_for_writers(job, patience).and_then(|()| match &self.staging {
            Some(staging) => self.move_out(job, staging, &mut files, &mut odd),
            None => self.adopt(job, &mut files, &mut odd),
        });
        delivered.map_err(|error| {
            let problem = Problem::new(
                Cause::Output,
                format!("the results of pid {pid} could not be delivered to {}", shown(&self.claim.path)),
            )
            .detail(format!("Reason: {error}."));
            let originals = format!("The originals stay in {} in the job's root", shown(self.written_path()));
            if !job.process().is_alive() {
                return problem.detail(format!("{originals}, if that has outlived it."));
            }
            problem
                .detail(format!("{originals}: /proc/{pid}/root{}", shown(self.written_path())))
                .fix(format!("`rocattach stop --pid {pid}` tries again, with -d into another directory."))
        })?;
        self.claim.release();
        if !odd.is_empty() {
            let names = odd.iter().take(5).map(shown);
            remarks.warn(
                Problem::new(
                    Cause::Output,
                    format!(
                        "left out {} results of pid {pid} that are not regular files of its own",
                        odd.len()
                    ),
                )
                .details(names),
            );
        }
        if files.is_empty() {
            remarks.warn(
                Problem::new(Cause::Output, format!("a capture of pid {pid} wrote nothing"))
                    .detail("The job did none of what is collected while the profiler was attached."),
            );
        }
        let files = files
            .into_iter()
            .map(|(path, bytes)| CapturedFile { path: self.claim.path.join::<PathBuf>(path), bytes })
            .collect();
        Ok(Capture { directory: self.claim.path, files, ..Capture::default() })
    }

    /// Waits while the job still writes, as a tool does that knows no synchronous output.
    fn wait_for_writers(&self, job: &Job, patience: Patience<'_>) -> io::Result<()> {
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
            match writing {
                None if !buffered || changed.elapsed() > QUIET => return Ok(()),
                _ if changed.elapsed() <= QUIET && !patience.is_over(start.elapsed()) => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                Some(path) => {
                    return Err(io::Error::other(format!(
                        "the job still has {} open for writing",
                        shown(path)
                    )));
                }
                None => return Err(io::Error::other("the job is still writing them")),
            }
        }
    }

    /// Makes files that the job wrote in place harmless and the user's. Only the job's own are changed.
    fn adopt(&self, job: &Job, files: &mut Vec<(PathBuf, u64)>, odd: &mut Vec<PathBuf>) -> io::Result<()> {
        let [.., uid] = job.process().status().uids;
        let mut visit = |item: &Item<'_>| {
            let Entry { descriptor, stat, path } = item.entry;
            if item.entry.is_file() && is_result(path) {
                files.push((path.clone(), stat.st_size as u64));
            }
            if stat.st_uid != uid || path.as_os_str() == self.claim.name.as_str() {
                return Ok(());
            }
            if item.entry.is_directory() || (item.entry.is_file() && stat.st_nlink == 1 && is_result(path)) {
                self.claim.owner.take(descriptor, stat.st_uid);
            }
            if item.entry.is_file() && stat.st_mode & 0o6000 != 0 {
                std::fs::set_permissions(
                    path_of(descriptor),
                    PermissionsExt::from_mode(stat.st_mode & 0o777),
                )?;
            } else if !item.entry.is_file() {
                odd.extend(Some(path.clone()).filter(|_| !item.entry.is_directory()));
                item.remove();
            }
            Ok(())
        };
        Walk { enter: &|_| true, visit: &mut visit }.below(&self.claim.directory)
    }

    /// Copies every staged file, and only then removes the originals.
    fn move_out(
        &self,
        job: &Job,
        staging: &Staging,
        files: &mut Vec<(PathBuf, u64)>,
        odd: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let [.., uid] = job.process().status().uids;
        // As root we must not read for the job what it could only link to.
        let its_own = |entry: &Entry| entry.stat.st_uid == uid || !geteuid().is_root();
        let mut copy = |item: &Item<'_>| {
            let Entry { stat, path, .. } = item.entry;
            if !its_own(item.entry) || !(item.entry.is_file() || item.entry.is_directory()) || is_claim(path)
            {
                odd.push(path.clone());
            } else if item.entry.is_file() && is_result(path) {
                item.copy_into(&self.claim.directory, self.claim.owner)
                    .map_err(|error| io::Error::other(format!("{}: {error}", shown(path))))?;
                files.push((path.clone(), stat.st_size as u64));
            }
            Ok(())
        };
        if let Err(error) = (Walk { enter: &its_own, visit: &mut copy }).below(&staging.directory) {
            let copies: std::collections::HashSet<_> = files.iter().map(|(path, _)| path).collect();
            let mut undo = |item: &Item<'_>| {
                if copies.contains(&item.entry.path) || item.entry.is_directory() {
                    item.remove();
                }
                Ok(())
            };
            let _ = Walk { enter: &|_| true, visit: &mut undo }.below(&self.claim.directory);
            return Err(error);
        }
        // A tool that outlives the detach may still need its temporary files.
        let alive = job.process().is_alive();
        let mut clear = |item: &Item<'_>| {
            if !(alive && item.entry.is_file() && is_temporary(&item.entry.path)) {
                item.remove();
            }
            Ok(())
        };
        let _ = Walk { enter: &its_own, visit: &mut clear }.below(&staging.directory);
        staging.remove();
        Ok(())
    }
}

fn is_claim(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(CLAIM_PREFIX.as_bytes()))
}

fn is_temporary(path: &Path) -> bool {
    path.starts_with(names::TEMPORARY_FILES)
}

fn is_result(path: &Path) -> bool {
    !is_claim(path) && !is_temporary(path)
}

/// The regular files below a directory, other than claims, with their sizes.
fn files_below(top: &OwnedFd) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    let mut visit = |item: &Item<'_>| {
        if item.entry.is_file() && !is_claim(&item.entry.path) {
            files.push((item.entry.path.clone(), item.entry.stat.st_size as u64));
        }
        Ok(())
    };
    Walk { enter: &|_| true, visit: &mut visit }.below(top).map(|()| files)
}
