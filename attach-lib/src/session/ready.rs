//! A process that has passed the checks, and one attach to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorKind};
use super::leak::Leak;
use super::options::Plan;
use super::target::Target;
use super::{explain, guard};
use crate::call::Deadline;
use crate::delivery::{Destination, OpenCapture, OutputChoice, Terms, Windows, clear_unused_claims};
use crate::discover::{Identity, Origin, Worker};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::Pid;
use crate::rocm::{Call, Listener, Request, SessionRecord};
use crate::text::{for_json, for_terminal};

/// What an attach would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// The thread that would make the call, if one is free now.
    pub thread: Option<i32>,
    /// That thread's name.
    pub thread_name: Option<String>,
    /// The tool path.
    pub tool: String,
    /// The variables, with placeholders for what is chosen only then.
    pub variables: BTreeMap<String, String>,
    /// The options that stay in force from an earlier attach, or from the job's own variables.
    pub inherited: Vec<String>,
}

/// What all processes of a group share in one step.
pub struct Step<'a> {
    pub deadline: Deadline<'a>,
    pub windows: &'a Windows,
    /// Where the results of another attacher's session go.
    pub output_choice: &'a OutputChoice,
    pub terms: &'a Terms,
    /// How many processes the group has.
    pub workers: usize,
}

/// Why an attach has failed, and the capture that it may yet begin.
pub type Unattached = (Error, Option<Box<OpenCapture>>);

/// A process that has passed the checks, and has no session of ours open.
pub struct Ready {
    pub(super) target: Target,
    request: Request,
    pub(super) destination: Destination,
    via: Option<(Pid, u64)>,
    /// The token of our latest capture.
    latest: Option<u64>,
}

#[allow(clippy::result_large_err, reason = "an open capture is larger")]
impl Ready {
    /// Runs every check for an attach, and changes nothing.
    pub fn check(
        worker: Worker,
        who: (&Identity, Origin),
        plan: &Plan,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let Worker { job, listener, via } = worker;
        let target = Target::new(job, listener, plan.force)?;
        target.check(Call::Attach, diagnostics)?;
        if plan.api_only && listener != Listener::Absent {
            diagnostics.note("the job listens for an attach, so the capture is not limited to API calls");
        }
        let request = Request::new(&target.job, listener, &plan.tool_options, diagnostics)?;
        // With force, the attach warns of these itself.
        if !plan.force {
            let region = target.job.state.and_then(|(_, region)| region);
            let leak = region.and_then(|region| Leak::of(&target.job, Some(region), 1).before_capture());
            let unguarded = request.first.then(|| guard::check(target.job.process(), None).err()).flatten();
            leak.or(unguarded).map_or(Ok(()), |problem| diagnostics.guess(problem))?;
        }
        let destination =
            Destination::check(&target.job, who, &request, &plan.output_choice, &plan.terms, diagnostics)?;
        Ok(Self { target, request, destination, via, latest: None })
    }

    /// Attaches. Gives the capture that has begun, and the cost of earlier ones.
    pub fn attach(
        &mut self,
        process: &Identity,
        step: &Step<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(OpenCapture, Leak), Unattached> {
        match self.begin_capture(process, step, diagnostics) {
            Ok((capture, leak)) => {
                self.latest = Some(capture.token);
                Ok((capture, leak))
            }
            Err((error, capture)) if self.latest.is_some() => Err((error.after_a_capture(), capture)),
            failed => failed,
        }
    }

    fn begin_capture(
        &mut self,
        process: &Identity,
        step: &Step<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(OpenCapture, Leak), Unattached> {
        let (job, refused) = (&self.target.job, |problem: Problem| (problem.into(), None));
        let (_lock, record) = self.target.lock().map_err(refused)?;
        let leak = Leak::of(job, record.region, step.workers);
        self.clear_the_way(&record, leak, process, step, diagnostics).map_err(refused)?;
        let earlier = record.description.mark.clone();

        let mut settings = self.request.settings.clone();
        let mut capture =
            self.destination.begin(job, step.windows, &mut settings, diagnostics).map_err(refused)?;
        let (tool, mark) = (self.request.libraries.clone(), capture.mark(self.via));
        match self.target.attach(record, tool, &settings, mark, step.deadline, diagnostics) {
            Ok(()) => {
                capture.retire_earlier(job, earlier.as_ref());
                Ok((capture, leak))
            }
            Err(error) if error.kind() == ErrorKind::Unknown => Err((error, Some(capture.into()))),
            Err(error) => {
                capture.discard(job.files(), error.problem(), step.deadline);
                Err((error, None))
            }
        }
    }

    /// Refuses a job that cannot take an attach now, and finishes what other attachers have left in it.
    fn clear_the_way(
        &self,
        record: &SessionRecord,
        leak: Leak,
        process: &Identity,
        step: &Step<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Problem> {
        let (job, mark) = (&self.target.job, record.description.mark.as_ref());
        explain::check_state(job, record.state, Call::Attach)?;
        self.check_not_overtaken(record)?;
        leak.before_capture().map_or(Ok(()), |problem| diagnostics.guess(problem))?;
        if self.latest.is_some() && self.latest == mark.map(|mark| mark.token) {
            return Ok(());
        }
        diagnostics.warnings.extend(clear_unused_claims(job, mark.map(|mark| mark.token)).err());

        // This attach overwrites the only record of another attacher's results.
        let Some(mut earlier) = mark
            .map(|mark| OpenCapture::from_job(job, process, Some(mark)))
            .filter(OpenCapture::is_undelivered)
        else {
            return Ok(());
        };
        let (is_lost, ended) = (earlier.is_lost(), explain::of_ended_session(job, record.state));
        earlier.take_over(&OutputChoice::Default, &Windows::default(), diagnostics)?;
        let failure = ended.as_ref().err().map(Error::problem);
        match earlier.deliver(job.files(), failure, (step.deadline, step.terms), &mut Diagnostics::default())
        {
            Err(problem) if is_lost => {
                diagnostics.warn(
                    problem.retitled(format!("an earlier session's results of pid {} are gone", process.pid)),
                );
            }
            Err(problem) => return Err(problem),
            Ok((capture, problem)) => {
                if !capture.files.is_empty() {
                    let directory = for_terminal(&capture.directory);
                    diagnostics.note(format!(
                        "an earlier session's results had not been delivered, and are now in {directory}"
                    ));
                }
                diagnostics.warnings.extend(problem);
            }
        }
        Ok(())
    }

    /// Refuses a first attach to a job that has had one since it was checked.
    fn check_not_overtaken(&self, record: &SessionRecord) -> Result<(), Problem> {
        if self.latest.is_some() || !self.request.first || record.description.tool.is_none() {
            return Ok(());
        }
        let pid = self.target.job.process().pid();
        let message = format!("someone else has attached to pid {pid} since it was checked");
        Err(Problem::new(Cause::Busy, message)
            .detail("That has frozen its settings.")
            .fix("run the command again."))
    }

    /// What the next attach would do.
    pub fn preview(&self) -> Preview {
        let mut settings = self.request.settings.clone();
        self.destination.preview(&mut settings);
        let thread = self.target.next_thread();
        let status = thread.and_then(|tid| self.target.job.process().thread_status(tid).ok());
        Preview {
            thread: thread.map(Pid::as_raw),
            thread_name: status.map(|status| for_json(status.name)),
            tool: for_json(&self.request.libraries.path),
            variables: settings.iter().map(|(name, value)| (for_json(name), for_json(value))).collect(),
            inherited: self.request.inherited.clone(),
        }
    }
}
