//! A capture that another attacher began, found again from the mark in the job.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::claim::Claim;
use super::label::Label;
use super::landing::Ending;
use super::output::{Output, OutputDirectory, Route, resolved};
use super::outside::open_without_links;
use super::pending::{Pending, Way};
use super::receipt::Receipt;
use super::temporary::{Temporary, nearest};
use super::transfer::gathered;
use super::trust;
use super::window::Window;
use super::working::{Survey, Working, is_needed_later};
use super::writer::Writer;
use crate::call::Deadline;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::Entry;
use crate::rocm::{Job, Mark, names};
use crate::text::shown;

/// As much of such a capture as is there. Finding it changes nothing.
pub struct Leftover {
    pub(super) token: u64,
    pub(super) writer: Writer,
    /// The capture's directory, by the job's word or by our receipt.
    pub(super) directory: PathBuf,
    pub(super) claim: Option<Claim>,
    /// The working directory as the job spells it, and what is there. Nothing, if the job writes
    /// straight into the capture's.
    pub(super) working: Option<(PathBuf, io::Result<Option<Entry>>)>,
    pub(super) temporary: Option<Arc<Temporary>>,
    pub(super) receipt: Option<Receipt>,
    pub(super) label: Label,
}

/// Whether a delivery has got all files out of the working directory.
pub(super) fn is_gathered(claim: Option<&Claim>, writer: &Writer) -> bool {
    claim.is_some_and(|claim| matches!(gathered(claim, &writer.user), Ok(Some(_))))
}

impl Leftover {
    /// The capture that a mark speaks of, unless its results stay where the job puts them.
    pub fn find(job: &Job, mark: &Mark) -> Option<Self> {
        Some(Self::locate(job, Writer::of(job), mark)?.with_circumstances(job, mark))
    }

    /// Finds its directories, which tell whether it is owed.
    fn locate(job: &Job, writer: Writer, mark: &Mark) -> Option<Self> {
        let ((mut directory, working), token) = (mark.paths.clone()?, mark.token);
        let view = job.view.as_ref().ok();
        let working = working.filter(|working| *working != directory);
        // An earlier `stop` may have chosen another directory.
        let mut receipt = Receipt::find(token, &writer.fingerprint);
        if let (Some(receipt), Some(_)) = (&mut receipt, &working) {
            receipt.follow_rename();
            directory = PathBuf::from(&receipt.directory);
        }
        let is_ours = receipt.as_ref().is_some_and(|receipt| receipt.directory == directory);
        let claim = trust::claim(&directory, token, &writer, view)
            .filter(|claim| is_ours || trust::is_within_reach(claim, &writer.user));
        let is_gathered = is_gathered(claim.as_ref(), &writer);
        let find = |path: &Path| {
            // One in the output directory is renamed with that, away from the job's path.
            if let Some(Receipt { working: place, .. }) = &receipt
                && place.theirs == path
                && let Some(ours) = place.our_parent.as_ref().map(Path::new)
                && directory.parent().is_some_and(|output| resolved(output) == ours)
                && let Ok(parent) = open_without_links(ours)
                && let Ok(Some(moved)) = Working::find_in(&parent, path, &writer.user, is_gathered)
            {
                return Ok(Some(moved));
            }
            match view {
                Some(view) => Working::find(view, path, is_gathered),
                None => Err(io::Error::other("its root cannot be opened")),
            }
        };
        let working = working.map(|path| (path.clone(), find(&path)));
        Some(Self {
            token,
            writer,
            directory,
            claim,
            working,
            temporary: None,
            receipt,
            label: Label::default(),
        })
    }

    /// Adds what else a delivery needs.
    fn with_circumstances(mut self, job: &Job, mark: &Mark) -> Self {
        if let (Ok(view), Some(path)) = (&job.view, job.environment.filled(names::TMPDIR))
            && let Ok(directory) = nearest(view, path.as_ref())
        {
            let temporary = Temporary::new(path.as_ref(), directory, &self.writer);
            temporary.look_at_disk();
            self.temporary = Some(Arc::new(temporary));
        }
        if let Some(receipt) = &self.receipt {
            self.label = receipt.label.clone();
        } else {
            self.label = Label::of(job, None);
            self.label.began(mark.since);
        }
        self
    }

    /// Whether it has not been delivered.
    pub fn is_owed(&self) -> bool {
        if self.claim.is_some() {
            return true;
        }
        let Some((_, Ok(Some(directory)))) = &self.working else { return false };
        match Survey::of(directory, &self.writer.user) {
            Ok(survey) => survey.files.iter().any(|(path, _)| !is_needed_later(path)),
            Err(_) => true,
        }
    }

    /// Makes it ours to deliver: to where it was meant to go, unless `route` names a directory.
    pub fn take_over(
        self,
        route: &Route,
        window: &Arc<Window>,
        place: &str,
        diagnostics: &mut Diagnostics,
    ) -> Result<Pending, Problem> {
        let Self { token, writer, directory, claim, working, temporary, receipt, label } = self;
        let (pid, directory) = (writer.pid, shown(directory));
        let about = |what: &str| Problem::new(Cause::Output, format!("the results of pid {pid} {what}"));
        let pending = |way| Ok(Pending::new(token, writer.clone(), way, temporary, label));
        let is_redirected = matches!(route, Route::To(_));
        let Some((path, found)) = working else {
            let Some(claim) = claim else {
                let why = format!("The job writes them to {directory} itself.");
                diagnostics.warn(about("cannot be listed from here").detail(why));
                return pending(Way::InPlace(None));
            };
            if is_redirected {
                diagnostics.note(format!(
                    "the output directory has no effect: the job writes straight into {directory}"
                ));
            }
            return pending(Way::Straight(claim));
        };
        let held = found.map_err(|error| {
            about("cannot be reached").detail(format!("{} in its root: {error}.", shown(&path)))
        })?;
        let working = Working { path, held };

        let mut old = None;
        if let Some(claim) = claim {
            // Once files have begun to arrive, the originals may no longer be a whole set.
            let must_stay = claim.is_being_filled();
            if must_stay && is_redirected {
                diagnostics
                    .note(format!("the output directory has no effect: a delivery to {directory} had begun"));
            }
            if must_stay || !is_redirected {
                return pending(Way::Working(claim, working));
            }
            old = Some(claim);
        }
        let output = match route {
            Route::To(output) => Ok(output.clone()),
            _ => {
                let why = format!("{directory}, which was made for them, is not here.");
                diagnostics.warn(about("go to the current directory").detail(why));
                Output::new(".")
            }
        };
        let claim = output
            .and_then(|output| {
                let output = OutputDirectory::new(writer.pid, &output, place);
                output.claim(&output.open()?, window, token, &writer.fingerprint)
            })
            .map_err(|problem| problem.detail(format!("The job has them in {}.", shown(&working.path))))?;
        if let Some(receipt) = receipt {
            let _ = Receipt { directory: claim.path().into(), ..receipt }.store();
        }
        if let Some(old) = old {
            old.release();
        }
        pending(Way::Working(claim, working))
    }
}

/// Delivers the capture that a mark speaks of, if nobody has.
pub fn deliver_leftover(
    job: &Job,
    writer: &Writer,
    mark: &Mark,
    place: &str,
    deadline: Deadline<'_>,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let Some(leftover) = Leftover::locate(job, writer.clone(), mark).filter(Leftover::is_owed) else {
        return Ok(());
    };
    let is_lost = matches!(leftover.working, Some((_, Ok(None))))
        && !is_gathered(leftover.claim.as_ref(), &leftover.writer);
    let mut pending = leftover.with_circumstances(job, mark).take_over(
        &Route::Default,
        &Arc::default(),
        place,
        diagnostics,
    )?;
    let delivered =
        match pending.deliver(job.view.as_ref().ok(), Ending::Badly, deadline, &mut Diagnostics::default()) {
            Err(problem) if is_lost => {
                let message = format!("an earlier session's results of pid {} are gone", job.process().pid());
                diagnostics.warn(problem.retitled(message));
                return Ok(());
            }
            delivered => delivered?,
        };
    if !delivered.capture.files.is_empty() {
        let directory = shown(&delivered.capture.directory);
        diagnostics
            .note(format!("an earlier session's results had not been delivered, and are now in {directory}"));
    }
    diagnostics.warnings.extend(delivered.flaw);
    Ok(())
}
