//! What a delivery has come across, and the words for it.

use std::io;
use std::path::{Path, PathBuf};

use super::claim::claim_name;
use super::flaws::Flaws;
use super::open::{OpenCapture, Staging};
use super::watch::{or_capture_less, raise_file_limit};
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::Entry;
use crate::text::{counted, for_terminal, quoted, size};

/// How many names of a list are shown.
const MOST_SHOWN: usize = 5;

/// What one delivery has come across.
#[derive(Default)]
pub struct Findings {
    pub flaws: Flaws,
    /// The files that are not whole, each with the reason.
    pub cut: Vec<(PathBuf, &'static str)>,
    /// Entries that are no regular files of the job's.
    pub odd: Vec<PathBuf>,
    /// The least room on a disk that the job wrote.
    pub room: Option<u64>,
    /// Whether the tool has left buffers that it should have turned into files.
    pub has_buffers: bool,
}

impl Findings {
    /// Why a capture is not whole, if its session's failure is not the only reason. The rest is warned of.
    pub(super) fn judge(
        &self,
        capture: &OpenCapture,
        has_ended_well: bool,
        is_empty: bool,
        diagnostics: &mut Diagnostics,
    ) -> Option<Problem> {
        let (pid, flaws) = (capture.job_user.pid, capture.flaws);
        let problem = |message: String| Problem::new(Cause::Output, message);
        if !self.odd.is_empty() {
            let count =
                if self.odd.len() == 1 { "an entry".into() } else { format!("{} entries", self.odd.len()) };
            diagnostics.warn(
                problem(format!("pid {pid} left {count} that cannot be delivered safely"))
                    .details(self.odd.iter().take(MOST_SHOWN).map(for_terminal))
                    .detail("Only regular files that belong to the job are results."),
            );
        }
        if capture.staging.claim().is_none() {
            let message = format!("the disk of the buffers of pid {pid} was full, so records may be missing");
            return flaws.disk_was_full.then(|| problem(message));
        }
        if flaws.was_cut || flaws.disk_was_full || flaws.met_the_exit {
            return Some(self.incomplete(capture));
        }
        if flaws.was_removed {
            return Some(
                removal(capture)
                    .detail("The job made it again. Anything that it had put there before is lost."),
            );
        }
        if let (true, true, Some(temporary)) = (is_empty, self.has_buffers, &capture.temporary) {
            return Some(
                problem(format!("the tool in pid {pid} did not write what it had collected"))
                    .detail(format!("Its buffers are still in {}.", for_terminal(&temporary.path)))
                    .detail("ROCm reported no failure. The job's stderr may say more."),
            );
        }
        if is_empty {
            // Most releases of ROCm report success whatever has become of the detach.
            let causes = [
                "The tool may have had nothing to record, or its detach may have failed, which ROCm does not always report.",
                "The job's stderr may say. A job that hangs leaves no record: `rocattach stacks` shows where it stands.",
            ];
            let causes = causes.into_iter().filter(|_| has_ended_well).map(String::from);
            diagnostics.warn(problem(format!("a capture of pid {pid} wrote nothing")).details(causes));
        }
        None
    }

    fn incomplete(&self, capture: &OpenCapture) -> Problem {
        let (pid, flaws) = (capture.job_user.pid, capture.flaws);
        let verb = if flaws.was_cut { "are" } else { "may be" };
        let more = self.cut.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
        let mut problem = Problem::new(Cause::Output, format!("the results of pid {pid} {verb} incomplete"))
            .details(
                self.cut
                    .iter()
                    .take(MOST_SHOWN)
                    .map(|(path, flaw)| format!("{} {flaw}.", for_terminal(path))),
            )
            .details(more.map(|more| format!("So it is with {} more.", counted(more, "file"))));

        if flaws.met_the_exit {
            problem = problem
                .detail("The job began to exit as the capture ended, and the tool then writes it again without its rows.");
        } else if flaws.disk_was_full {
            problem = problem
                .detail("A disk that the job wrote was full, and the tool ignores that.")
                .fix(or_capture_less("free some space"));
        } else if let Some(limit) = capture.job_user.file_limit {
            problem = problem
                .detail(format!("The job's `ulimit -f` is {}.", size(limit)))
                .fix(raise_file_limit(pid));
        } else if let Some(room) = self.room {
            problem = problem.detail(format!("The disk that the job wrote has {} free.", size(room)));
        }
        problem.detail("The files are kept as they are.")
    }
}

/// The directory that the job writes, as it spells it.
fn written_path(capture: &OpenCapture) -> &Path {
    capture.staging.working().map(|working| &*working.path).or(capture.directory()).unwrap_or("".as_ref())
}

/// The problem of a capture whose working directory has been removed.
pub fn removal(capture: &OpenCapture) -> Problem {
    let message = format!(
        "the directory for the results of pid {} was removed during the capture",
        capture.job_user.pid
    );
    Problem::new(Cause::Output, message)
        .detail(format!("The job knew it as {}.", for_terminal(written_path(capture))))
}

/// The problem of a capture that has its files, and keeps its claim for lack of a record.
pub fn unrecorded(capture: &OpenCapture, error: &io::Error) -> Problem {
    let pid = capture.job_user.pid;
    Problem::new(Cause::Output, format!("the record of a capture of pid {pid} could not be written: {error}"))
        .detail("Without it the capture does not count as whole.")
        .fix(fix!["mend that, and run `", Control::Stop, format!(" {pid}`.")])
}

/// The problem of a delivery that has failed.
pub fn undelivered(capture: &OpenCapture, error: io::Error) -> Problem {
    let (pid, written) = (capture.job_user.pid, written_path(capture));
    let directory = capture.directory().unwrap_or(written);
    let message = format!("the results of pid {pid} could not be delivered to {}", for_terminal(directory));
    let problem = Problem::new(Cause::Output, message).detail(format!("Reason: {error}.")).caused_by(error);
    let again = fix!["`", Control::Stop, format!(" {pid}` tries again")];
    let working = match &capture.staging {
        Staging::Working(claim, working) if !claim.is_being_filled() => working,
        _ => {
            let claim = quoted(directory.join(claim_name(capture.token)));
            return problem.fix(again.then(format!(". To take them as they are, `rm {claim}`.")));
        }
    };
    let elsewhere = fix![", with ", Control::OutputDirectory, " into another directory."];
    if capture.job_user.alive().is_none() {
        let problem = problem.detail(format!(
            "The originals stay in {} of the job's, if that has outlived it.",
            for_terminal(written)
        ));
        return problem.fix(again.then(elsewhere));
    }
    let ours = Path::new("/proc")
        .join(pid.to_string())
        .join("root")
        .join(written.strip_prefix("/").unwrap_or(written));
    let is_enclosed = working.held.as_ref().is_some_and(Entry::is_in_namespace);
    let enter = match (is_enclosed, nix::unistd::geteuid().is_root()) {
        (false, _) => String::new(),
        (true, true) => format!("nsenter -U -t {pid} "),
        (true, false) => format!("nsenter -U --preserve-credentials -t {pid} "),
    };
    let aside = format!(
        " To give them up and capture again, `{enter}mv {} {}`.",
        quoted(&ours),
        quoted(ours.with_extension("kept"))
    );
    problem
        .detail(format!("The originals stay in {} in the job's root.", for_terminal(written)))
        .fix(again.then(elsewhere).then(aside))
}
