//! A capture between its attach and its delivery.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::claim::Claim;
use super::flaws::Flaws;
use super::job_user::JobUser;
use super::receipt::Receipt;
use super::record::CaptureRecord;
use super::room::{FULL, LEAST, room};
use super::temporary::Temporary;
use super::watch::{Disk, Usage};
use super::working::{Survey, Working, is_needed_later};
use crate::problem::Diagnostics;
use crate::process::{Entry, Pid, View};
use crate::rocm::LatestCapture;
use crate::text::{for_terminal, size};

/// An open capture: one that we have begun, or have found through a job or a receipt.
///
/// Dropping it leaves everything for a later `stop`.
pub struct OpenCapture {
    /// The random number that stands for it.
    pub token: u64,
    pub(super) job_user: JobUser,
    pub(super) staging: Staging,
    pub(super) temporary: Option<Arc<Temporary>>,
    pub(super) record: CaptureRecord,
    /// Its stored form, if we have one.
    pub(super) receipt: Option<Receipt>,
    /// What has been seen to go wrong, which the files may not show.
    pub(super) flaws: Flaws,
    pub(super) watch: Watch,
}

/// What [`OpenCapture::usage`] measures against.
#[derive(Default)]
pub(super) struct Watch {
    pub max_size: Option<u64>,
    /// The size of the buffers that earlier captures have left.
    pub earlier: u64,
    /// What it had written at the last look.
    pub written: u64,
}

/// How a capture's files get from the job to the user.
pub(super) enum Staging {
    /// They stay where the job writes them, which is in or below this directory.
    InPlace(Option<Entry>),
    /// The job writes them into the capture's directory, as format 1 has it.
    Straight(Claim),
    /// The job writes them into a working directory.
    Working(Claim, Working),
    /// The same, but the capture's directory, which had this path, is not here.
    Unclaimed(PathBuf, Option<Working>),
}

impl Staging {
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::InPlace(_) | Self::Unclaimed(..) => None,
            Self::Straight(claim) | Self::Working(claim, _) => Some(claim),
        }
    }

    pub fn working(&self) -> Option<&Working> {
        match self {
            Self::InPlace(_) | Self::Straight(_) => None,
            Self::Working(_, working) => Some(working),
            Self::Unclaimed(_, working) => working.as_ref(),
        }
    }

    /// The directory that the job writes.
    fn written(&self) -> Option<&Entry> {
        match self {
            Self::InPlace(directory) => directory.as_ref(),
            Self::Straight(claim) => Some(&claim.directory),
            _ => self.working()?.held.as_ref(),
        }
    }
}

impl OpenCapture {
    /// The capture's directory.
    pub fn directory(&self) -> Option<&Path> {
        Some(self.staging.claim()?.path())
    }

    /// What the job is to remember of it. The job was selected through the process `via`.
    pub fn mark(&self, via: Option<(Pid, u64)>) -> LatestCapture {
        let working = self.staging.working().map(|working| working.path.clone());
        LatestCapture {
            token: self.token,
            via,
            paths: self.directory().map(|directory| (directory.into(), working)),
            since: Some(SystemTime::now()),
            window: self.record.window_id.map(|id| id.to_string()),
        }
    }

    /// Whether it has files that nobody has delivered.
    pub fn is_undelivered(&self) -> bool {
        match &self.staging {
            Staging::Unclaimed(_, Some(Working { held: Some(directory), .. })) => {
                let survey = Survey::of(directory, &self.job_user.credentials);
                !survey.is_ok_and(|survey| survey.files.iter().all(|file| is_needed_later(&file.path)))
            }
            staging => staging.claim().is_some_and(Claim::exists),
        }
    }

    /// Notes when its attach returned.
    pub fn began(&mut self, at: SystemTime, diagnostics: &mut Diagnostics) {
        self.record.began(Some(at));
        self.store_receipt(diagnostics);
    }

    /// Brings its receipt up to date, by which a later `stop` finds it even if the job has exited.
    pub(super) fn store_receipt(&mut self, diagnostics: &mut Diagnostics) {
        let (Some(receipt), Some(claim)) = (&mut self.receipt, self.staging.claim()) else { return };
        (receipt.record, receipt.directory) = (self.record.clone(), claim.path().into());
        if let Err(error) = receipt.store() {
            diagnostics.note(format!(
                "no receipt could be stored ({error}), so `stop` cannot fetch results once the job has exited"
            ));
        }
    }

    /// The sizes of the tool's buffers.
    pub(super) fn buffers(&self, view: Option<&View>) -> io::Result<Vec<u64>> {
        let buffers = self.temporary.as_ref().map(|temporary| temporary.buffers(view)).transpose()?;
        Ok(buffers.into_iter().flatten().map(|(bytes, _)| bytes).collect())
    }

    /// Looks at what the job has written so far, and at the room for the rest.
    pub fn usage(&mut self, view: Option<&View>) -> io::Result<Usage> {
        let (mut sizes, job_user) = (self.buffers(view)?, &self.job_user);
        let buffered = total(&sizes);
        let disk = |directory: &Entry, room, buffered, copied| Disk {
            device: directory.stat.st_dev,
            place: for_terminal(&directory.path),
            room,
            buffered,
            copied,
        };
        let mut disks = Vec::new();
        disks.extend(
            self.temporary.as_ref().map(|it| disk(&it.directory, job_user.room(&it.directory), 0, 0)),
        );
        disks.extend(self.staging.written().map(|it| disk(it, job_user.room(it), buffered, 0)));
        if let Staging::Working(claim, Working { held: Some(held), .. }) = &self.staging {
            let files: Vec<_> =
                Survey::of(held, &job_user.credentials)?.files.iter().map(|file| file.bytes).collect();
            if held.path.parent() != claim.path().parent() {
                let left = room(&claim.directory).min(job_user.limit.below(&claim.directory, false));
                disks.push(disk(&claim.directory, left, buffered, total(&files)));
            }
            sizes.extend(files);
        }
        let written = total(&sizes).saturating_sub(self.watch.earlier);
        Ok(Usage {
            pid: job_user.pid,
            written,
            growth: written.saturating_sub(std::mem::replace(&mut self.watch.written, written)),
            max_size: self.watch.max_size,
            file_limit: job_user.alive().and_then(|process| process.file_size_limit()),
            largest: sizes.into_iter().max().unwrap_or(0),
            disks,
        })
    }

    /// What it had written at the last look.
    pub fn written(&self) -> u64 {
        self.watch.written
    }

    /// A sentence about a disk that the tool writes, if one is full or nearly so.
    pub fn nearly_full_disk(&self) -> Option<String> {
        let directories =
            self.temporary.iter().map(|temporary| &temporary.directory).chain(self.staging.written());
        let (free, directory) =
            directories.map(|it| (self.job_user.room(it), it)).min_by_key(|(free, _)| *free)?;
        (free < LEAST)
            .then(|| format!("The disk of {} has {} free.", for_terminal(&directory.path), size(free)))
    }

    /// Notes what the detach will hide: it deletes the buffers, and makes the working directory again.
    pub fn before_detach(&mut self) {
        let is_removed = |held: &Entry| held.again().is_ok_and(|now| now.stat.st_nlink == 0);
        self.note(Flaws {
            disk_was_full: self.temporary.as_ref().is_some_and(|it| room(&it.directory) < FULL),
            was_removed: self.staging.working().is_some_and(|it| it.held.as_ref().is_none_or(is_removed)),
            ..Flaws::default()
        });
    }

    /// Adds to its flaws. The job remembers them for a later `stop`, since a full disk is the usual one.
    pub(super) fn note(&mut self, flaws: Flaws) {
        self.flaws = self.flaws.and(flaws);
        self.flaws.remember(&self.job_user, self.token);
    }
}

pub(super) fn total(sizes: &[u64]) -> u64 {
    sizes.iter().copied().fold(0, u64::saturating_add)
}
