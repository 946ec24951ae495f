//! A capture that the job is still writing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::capture::Capture;
use super::claim::Claim;
use super::label::Label;
use super::landing::{Delivered, Ending, Landing};
use super::outside::our_path;
use super::receipt::{self, Place, Receipt};
use super::room::{LEAST, allowance, room, size};
use super::temporary::Temporary;
use super::tree::remove_if_empty;
use super::watch::{Disk, Usage};
use super::working::{Survey, Working};
use super::writer::Writer;
use crate::call::Deadline;
use crate::discover::Identity;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Entry, View};
use crate::rocm::Job;
use crate::text::shown;

/// A capture between its attach and its delivery. Dropping it leaves everything for a later `stop`.
pub struct Pending {
    token: u64,
    writer: Writer,
    way: Way,
    temporary: Option<Arc<Temporary>>,
    label: Label,
    max_size: Option<u64>,
    /// The size of the buffers that earlier captures have left.
    earlier: u64,
    /// What it had written at the last look.
    written: u64,
}

/// How a capture's files get from the job to the user.
#[allow(clippy::large_enum_variant, reason = "nearly every one is the largest")]
pub(super) enum Way {
    /// They stay where the job writes them, which is in or below this directory.
    InPlace(Option<Entry>),
    /// The job writes them into the capture's directory, as format 1 has it.
    Straight(Claim),
    /// The job writes them into a working directory.
    Working(Claim, Working),
}

impl Way {
    fn claim(&self) -> Option<&Claim> {
        match self {
            Self::InPlace(_) => None,
            Self::Straight(claim) | Self::Working(claim, _) => Some(claim),
        }
    }

    pub fn working_path(&self) -> Option<&Path> {
        match self {
            Self::Working(_, working) => Some(&working.path),
            _ => None,
        }
    }
}

impl Pending {
    pub(super) fn new(
        token: u64,
        writer: Writer,
        way: Way,
        temporary: Option<Arc<Temporary>>,
        label: Label,
    ) -> Self {
        Self { token, writer, way, temporary, label, max_size: None, earlier: 0, written: 0 }
    }

    /// Notes, before the attach, what [`Self::usage`] measures against.
    pub(super) fn begin_watch(&mut self, job: &Job, max_size: Option<u64>) {
        (self.max_size, self.earlier) = (max_size, total(&self.buffers(job.view.as_ref().ok())));
    }

    /// The random number that stands for it.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// The capture's directory.
    pub fn directory(&self) -> Option<&Path> {
        Some(self.way.claim()?.path())
    }

    /// The capture's directory, and the one that the job writes.
    pub fn paths(&self) -> Option<(PathBuf, Option<PathBuf>)> {
        Some((self.directory()?.into(), self.way.working_path().map(Into::into)))
    }

    /// Whether it has files that nobody has delivered.
    pub fn is_owed(&self) -> bool {
        self.way.claim().is_some_and(Claim::stands)
    }

    /// Notes when its attach returned.
    pub fn began(&mut self, at: SystemTime) {
        self.label.began(Some(at));
    }

    /// Notes that its detach has returned.
    pub fn ended(&mut self) {
        self.label.ended();
    }

    /// Notes whose it is, and leaves a receipt, by which a later `stop` finds it even if the job has exited.
    pub fn leave_receipt(&mut self, process: &Identity, via: Option<i32>, diagnostics: &mut Diagnostics) {
        self.label.name(process);
        let (Way::Working(claim, working), Some(job)) = (&self.way, &self.writer.process) else { return };
        let place = |path: &Path, directory: Option<&Entry>| {
            let ours = directory.and_then(|directory| our_path(job, directory));
            Place { theirs: path.into(), our_parent: ours.and_then(|ours| Some(ours.parent()?.into())) }
        };
        let temporary = self.temporary.as_ref().filter(|temporary| temporary.is_ours());
        let receipt = Receipt {
            version: receipt::VERSION,
            token: self.token,
            process: process.clone(),
            via,
            label: self.label.clone(),
            fingerprint: self.writer.fingerprint.clone(),
            uid: self.writer.user.uid,
            gid: self.writer.user.gid,
            file_limit: self.writer.file_limit,
            directory: claim.path().into(),
            working: place(&working.path, working.held.as_ref()),
            temporary: temporary.map(|temporary| place(&temporary.path, Some(&temporary.directory))),
        };
        if let Err(error) = receipt.store() {
            diagnostics.note(format!(
                "no receipt could be stored ({error}), so `stop` cannot fetch results once the job has exited"
            ));
        }
    }

    fn buffers(&self, view: Option<&View>) -> Vec<u64> {
        let buffers = self.temporary.as_ref().map(|temporary| temporary.buffers(view)).unwrap_or_default();
        buffers.into_iter().map(|(bytes, _)| bytes).collect()
    }

    /// Looks at what the job has written so far, and at the room for the rest.
    pub fn usage(&mut self, job: &Job) -> Usage {
        let (mut sizes, writer) = (self.buffers(job.view.as_ref().ok()), &self.writer);
        let buffered = total(&sizes);
        let disk = |directory: &Entry, writer: Option<&Writer>, buffered, copied| Disk {
            device: directory.stat.st_dev,
            place: shown(&directory.path),
            room: room(directory, writer).min(allowance(directory, writer.is_some())),
            buffered,
            copied,
        };
        let mut disks = Vec::new();
        disks.extend(self.temporary.as_ref().map(|temporary| disk(&temporary.directory, Some(writer), 0, 0)));
        match &self.way {
            Way::InPlace(Some(directory)) => disks.push(disk(directory, Some(writer), buffered, 0)),
            Way::Working(claim, Working { held: Some(held), .. }) => {
                let survey = Survey::of(held, &writer.user).unwrap_or_default();
                sizes.extend(survey.files.iter().map(|(_, bytes)| *bytes));
                disks.push(disk(held, Some(writer), buffered, 0));
                if held.path.parent() != claim.path().parent() {
                    disks.push(disk(&claim.directory, None, buffered, survey.bytes()));
                }
            }
            _ => {}
        }
        let written = total(&sizes).saturating_sub(self.earlier);
        let growth = written.saturating_sub(std::mem::replace(&mut self.written, written));
        Usage {
            pid: writer.pid,
            written,
            growth,
            max_size: self.max_size,
            file_limit: job.process().file_size_limit(),
            largest: sizes.into_iter().max().unwrap_or(0),
            disks,
        }
    }

    /// What it had written at the last look.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// A sentence about a disk that the tool writes, if one is full or nearly so.
    pub fn nearly_full_disk(&self) -> Option<String> {
        let working = match &self.way {
            Way::InPlace(directory) => directory.as_ref(),
            Way::Straight(claim) => Some(&claim.directory),
            Way::Working(_, working) => working.held.as_ref(),
        };
        let directories =
            self.temporary.as_ref().map(|temporary| &temporary.directory).into_iter().chain(working);
        let (free, directory) =
            directories.map(|it| (room(it, Some(&self.writer)), it)).min_by_key(|(free, _)| *free)?;
        (free < LEAST).then(|| format!("The disk of {} has {} free.", shown(&directory.path), size(free)))
    }

    /// Looks at what a detach will hide.
    pub fn before_detach(&self) {
        if let Some(temporary) = &self.temporary {
            temporary.look_at_disk();
        }
    }

    /// Hands the files to the user. After an error nothing is lost, and it can be tried again.
    pub fn deliver(
        &mut self,
        view: Option<&View>,
        ending: Ending,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Delivered, Problem> {
        let pid = self.writer.pid;
        let (claim, working) = match &mut self.way {
            Way::InPlace(_) => {
                let message =
                    format!("the disk of the buffers of pid {pid} was full, so records may be missing");
                let was_full = self.temporary.as_deref().is_some_and(Temporary::was_full);
                let flaw = was_full.then(|| Problem::new(Cause::Output, message));
                return Ok(Delivered { capture: Capture::default(), flaw });
            }
            Way::Straight(claim) => (claim, None),
            Way::Working(claim, working) => (claim, Some(&*working)),
        };
        if let Some(old) = claim.follow_rename() {
            diagnostics.note(format!("{} has been renamed, and the results follow it", shown(old)));
        }
        let _lock = match self.writer.alive() {
            Some(process) => {
                self.writer.file_limit = process.file_size_limit();
                None
            }
            None => Receipt::lock(self.token, &self.writer.fingerprint),
        };
        let landing = Landing {
            claim,
            working,
            writer: &self.writer,
            view,
            temporary: self.temporary.as_deref(),
            label: &self.label,
            ending,
        };
        landing.run(deadline, diagnostics)
    }

    /// Ends a capture whose attach has failed.
    pub fn discard(&mut self, job: &Job, deadline: Deadline<'_>) {
        let _ = self.deliver(job.view.as_ref().ok(), Ending::Badly, deadline, &mut Diagnostics::default());
        // The next attach makes it again.
        if let Some(temporary) = self.temporary.as_ref().filter(|temporary| temporary.is_ours()) {
            remove_if_empty(&temporary.directory);
        }
    }
}

fn total(sizes: &[u64]) -> u64 {
    sizes.iter().copied().fold(0, u64::saturating_add)
}
