//! Finds a capture that another attacher began: through the job, or through our receipt once the job has exited.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::claim::Claim;
use super::flaws::Flaws;
use super::job_user::{JobUser, fingerprint};
use super::open::{OpenCapture, Staging, Watch};
use super::output::{Output, OutputChoice, OutputDirectory, resolved};
use super::outside::open_without_links;
use super::receipt::{Place, Receipt};
use super::record::CaptureRecord;
use super::reserve;
use super::temporary::{Temporary, nearest};
use super::transfer::gathered;
use super::tree::{open_directory, remove_if_empty};
use super::trust;
use super::window::Windows;
use super::working::Working;
use crate::discover::Identity;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Entry, Process, View};
use crate::rocm::{Job, LatestCapture, State, names, room_for_buffers};
use crate::text::{for_terminal, quoted};

/// Whether a delivery has got all files out of the working directory.
fn is_gathered(claim: Option<&Claim>, job_user: &JobUser) -> bool {
    claim.is_some_and(|claim| matches!(gathered(claim, &job_user.credentials), Ok(Some(_))))
}

impl OpenCapture {
    /// The latest capture of a job, as far as its `mark` can be believed. Finding it changes nothing.
    pub fn from_job(job: &Job, process: &Identity, mark: Option<&LatestCapture>) -> Self {
        let (own, token) = (CaptureRecord::of(job, process, None), mark.map_or(0, |mark| mark.token));
        let job_user = JobUser { buffers: room_for_buffers(job, &own.collected), ..JobUser::of(job) };
        let mut receipt = Receipt::find(token, &job_user.fingerprint);
        let staging = match mark.and_then(|mark| mark.paths.clone()) {
            Some(paths) => locate(job.files(), &job_user, token, paths, receipt.as_mut()),
            None => Staging::InPlace(None),
        };
        let temporary = job.files().zip(job.environment.filled(names::TMPDIR)).and_then(|(view, path)| {
            Some(Arc::new(Temporary::new(path.as_ref(), nearest(view, path.as_ref()).ok()?, &job_user)))
        });
        let mut record = receipt.as_ref().map_or(own, |it| it.record.clone());
        record.window_id = record.window_id.or_else(|| mark?.window.as_ref()?.parse().ok());
        if record.attached_at.is_none() {
            record.began(mark.and_then(|mark| mark.since));
        }
        let flaws = Flaws::recall(&job_user, token);
        Self { token, job_user, staging, temporary, record, receipt, flaws, watch: Watch::default() }
    }

    /// The capture of a job that has exited, wherever its files can still be reached.
    pub fn from_receipt(mut receipt: Receipt) -> Result<Self, Problem> {
        receipt.follow_rename();
        let (job_user, token) = (receipt.job_user(), receipt.token);
        let (successor, path) = (successor(&receipt.process), Path::new(&receipt.working.theirs));
        let claim = trust::claim(receipt.directory.as_ref(), token, &job_user, None);
        let is_gathered = is_gathered(claim.as_ref(), &job_user);
        let find =
            |parent: &Entry| Working::find_in(parent, path, &job_user.credentials, is_gathered).ok()?;
        let working = Working {
            path: path.into(),
            held: parents(&receipt.working, successor.as_ref()).iter().find_map(find),
        };
        if !is_gathered && working.held.is_none() {
            return Err(out_of_reach(&receipt));
        }
        let temporary = receipt.temporary.as_ref().and_then(|place| {
            let path = Path::new(&place.theirs);
            let open = |parent: &Entry| open_directory(parent, path.file_name()?).ok();
            let directory = parents(place, successor.as_ref()).iter().find_map(open)?;
            Some(Arc::new(Temporary::new(path, directory, &job_user)))
        });
        let staging = match claim {
            Some(claim) => Staging::Working(claim, working),
            None => Staging::Unclaimed(receipt.directory.clone().into(), Some(working)),
        };
        let (record, flaws, watch) = (receipt.record.clone(), Flaws::default(), Watch::default());
        Ok(Self { token, job_user, staging, temporary, record, receipt: Some(receipt), flaws, watch })
    }

    /// Removes the empty working directory that an earlier capture has left for the tool, which now has another.
    pub fn retire_earlier(&self, job: &Job, earlier: Option<&LatestCapture>) {
        if let (Ok(view), Some((_, Some(path)))) = (&job.view, earlier.and_then(|mark| mark.paths.as_ref()))
            && self.staging.working().is_none_or(|own| own.path != *path)
            && let Ok(Some(empty)) = Working::find(view, path, false)
        {
            remove_if_empty(&empty);
        }
    }

    /// Whether its files are certainly gone.
    pub fn is_lost(&self) -> bool {
        self.staging.working().is_some_and(|working| working.held.is_none())
            && !is_gathered(self.staging.claim(), &self.job_user)
    }

    /// Makes a capture that was found ours to deliver: to where it was meant to go, unless `output_choice` names a directory.
    pub fn take_over(
        &mut self,
        output_choice: &OutputChoice,
        windows: &Windows,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Problem> {
        let about = |what: &str| {
            Problem::new(Cause::Output, format!("the results of pid {} {what}", self.job_user.pid))
        };
        let mut has_no_effect = |why: String| {
            if matches!(output_choice, OutputChoice::To(_)) {
                diagnostics.note(format!("the output directory has no effect: {why}"));
            }
        };
        let (output, working) = match (&self.staging, output_choice) {
            (Staging::InPlace(_), _) => {
                diagnostics.note(
                    "the session was not begun by the rocattach command, so its results are where its settings \
                     made the job write them",
                );
                return Ok(());
            }
            (Staging::Unclaimed(directory, None), _) => {
                let why = format!("The job writes them to {} itself.", for_terminal(directory));
                diagnostics.warn(about("cannot be listed from here").detail(why));
                return Ok(());
            }
            (Staging::Straight(claim), _) => {
                has_no_effect(format!("the job writes straight into {}", for_terminal(claim.path())));
                return Ok(());
            }
            // Once files have begun to arrive, the originals may no longer be a whole set.
            (Staging::Working(claim, _), _) if claim.is_being_filled() => {
                has_no_effect(format!("a delivery to {} had begun", for_terminal(claim.path())));
                return Ok(());
            }
            (
                Staging::Working(_, working) | Staging::Unclaimed(_, Some(working)),
                OutputChoice::To(output),
            ) => (Ok(output.clone()), working),
            (Staging::Working(..), _) => return Ok(()),
            (Staging::Unclaimed(directory, Some(working)), _) => {
                let why = format!("{}, which was made for them, is not here.", for_terminal(directory));
                diagnostics.warn(about("go to the current directory").detail(why));
                (Output::new("."), working)
            }
        };
        let claim = output.and_then(|output| {
            let (window, place) = (
                windows.of(&output.directory, self.record.window_id),
                OutputDirectory::new(&self.record.process, &output),
            );
            place.claim(&place.open()?, &window, self.token, &self.job_user.fingerprint, &|_| ())
        });
        let claim = claim.map_err(|problem| {
            problem.detail(format!("The job has them in {}.", for_terminal(&working.path)))
        })?;
        let (old, working) = match std::mem::replace(&mut self.staging, Staging::InPlace(None)) {
            Staging::Working(old, working) => (Some(old), working),
            Staging::Unclaimed(_, Some(working)) => (None, working),
            _ => return Ok(()),
        };
        self.staging = Staging::Working(claim, working);
        self.store_receipt(diagnostics);
        old.iter().for_each(Claim::release);
        Ok(())
    }
}

/// Finds the capture's directory and the working one, which a job says have these paths.
fn locate(
    view: Option<&View>,
    job_user: &JobUser,
    token: u64,
    (mut directory, working): (PathBuf, Option<PathBuf>),
    mut receipt: Option<&mut Receipt>,
) -> Staging {
    let working = working.filter(|working| *working != directory);
    // An earlier `stop` may have chosen another directory.
    if let (Some(receipt), Some(_)) = (&mut receipt, &working) {
        receipt.follow_rename();
        directory = PathBuf::from(&receipt.directory);
    }
    let is_ours = receipt.as_ref().is_some_and(|receipt| receipt.directory == directory);
    let claim = trust::claim(&directory, token, job_user, view)
        .filter(|claim| is_ours || trust::is_within_reach(claim, &job_user.credentials));
    let is_gathered = is_gathered(claim.as_ref(), job_user);
    // The delivery looks again, and fails with the reason for which nothing could be found here.
    let find = |path: &Path| {
        // One in the output directory is renamed with that, away from the job's path.
        if let Some(Receipt { working: place, .. }) = &receipt
            && place.theirs == path
            && let Some(ours) = place.our_parent.as_ref().map(Path::new)
            && directory.parent().is_some_and(|output| resolved(output) == ours)
            && let Ok(parent) = open_without_links(ours)
            && let Ok(Some(moved)) = Working::find_in(&parent, path, &job_user.credentials, is_gathered)
        {
            return Some(moved);
        }
        Working::find(view?, path, is_gathered).ok()?
    };
    match (claim, working.map(|path| Working { held: find(&path), path })) {
        (Some(claim), Some(working)) => Staging::Working(claim, working),
        (Some(claim), None) => Staging::Straight(claim),
        (None, working) => Staging::Unclaimed(directory, working),
    }
}

/// Our receipts for a job other than that of its latest capture, which has this `token`.
fn unused_receipts(job: &Job, token: Option<u64>) -> Result<Vec<Receipt>, Problem> {
    let mut receipts =
        fingerprint(job.process()).map(|it| Receipt::all_of(Some(&it))).transpose()?.unwrap_or_default();
    receipts.retain(|receipt| Some(receipt.token) != token);
    Ok(receipts)
}

/// Whether [`clear_unused_claims`] may have anything to do.
pub fn has_unused_claims(job: &Job, token: Option<u64>) -> bool {
    !unused_receipts(job, token).is_ok_and(|receipts| receipts.is_empty())
}

/// Removes what attachers had prepared who died before their call. It needs the job's lock.
pub fn clear_unused_claims(job: &Job, token: Option<u64>) -> Result<(), Problem> {
    for mut receipt in unused_receipts(job, token)? {
        let (job_user, token) = (JobUser::of(job), receipt.token);
        let paths = (receipt.directory.clone().into(), Some(receipt.working.theirs.clone().into()));
        let staging = locate(job.files(), &job_user, token, paths, Some(&mut receipt));
        staging.written().iter().for_each(|working| reserve::free(working, &job_user));
        let temporary = receipt.temporary.as_ref().and_then(|place| job.files()?.find(&place.theirs).ok());
        if job.record()?.state == State::Idle {
            temporary.iter().for_each(|directory| reserve::free(directory, &job_user));
        }
        let is_empty =
            staging.working().and_then(|working| working.held.as_ref()).is_none_or(remove_if_empty);
        match &staging {
            Staging::Working(claim, _) if is_empty && !claim.is_being_filled() => claim.release(),
            Staging::Working(..) => continue,
            // It may have been made, and not yet claimed.
            _ => _ = open_without_links(&resolved(receipt.directory.as_ref())).map(|it| remove_if_empty(&it)),
        }
        if job.first_tool.is_none() {
            temporary.iter().for_each(|unused| _ = remove_if_empty(unused));
        }
        Receipt::remove(token, &job_user.fingerprint);
    }
    Ok(())
}

/// The view of a process that now runs in the job's container, which has been restarted or outlives it.
fn successor(job: &Identity) -> Option<View> {
    job.container_id.as_ref()?;
    Process::all()
        .ok()?
        .filter(|it| it.container().is_ok_and(|id| id == job.container_id))
        .find_map(|it| View::of(&it).ok())
}

/// The ways to the directory above one of the job's. A layer that is mounted is best changed through its mount.
fn parents(place: &Place, successor: Option<&View>) -> Vec<Entry> {
    let inside = successor.and_then(|view| view.find(Path::new(&place.theirs).parent()?).ok());
    let outside = place.our_parent.as_ref().and_then(|path| open_without_links(path.as_ref()).ok());
    [inside, outside].into_iter().flatten().collect()
}

fn out_of_reach(receipt: &Receipt) -> Problem {
    let (process, path) = (&receipt.process, &receipt.working.theirs);
    let problem =
        Problem::new(Cause::Output, format!("the results of pid {} cannot be reached", process.pid));
    let forget = format!("`rm -r {}` gives them up.", quoted(&receipt.directory));
    match &process.container {
        Some(container) => problem
            .detail(format!("It wrote them to {} in container {container}.", for_terminal(path)))
            .detail("They are lost if that was in memory, or if the container has been removed.")
            .fix(format!("if the container is only stopped, start it and run this again. {forget}")),
        None => {
            problem.detail(format!("It wrote them to {}, as it saw that.", for_terminal(path))).fix(forget)
        }
    }
}
