//! A capture between its attach and its delivery.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::claim::Claim;
use super::flaws::Flaws;
use super::job_user::JobUser;
use super::receipt::Receipt;
use super::record::CaptureRecord;
use super::temporary::Temporary;
use super::working::{Survey, Working, is_needed_later};
use crate::problem::Diagnostics;
use crate::process::{Entry, Pid};
use crate::rocm::LatestCapture;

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
    pub fn written(&self) -> Option<&Entry> {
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

    /// Adds to its flaws. The job remembers them for a later `stop`, since a full disk is the usual one.
    pub(super) fn note(&mut self, flaws: Flaws) {
        self.flaws = self.flaws.and(flaws);
        self.flaws.remember(&self.job_user, self.token);
    }
}
