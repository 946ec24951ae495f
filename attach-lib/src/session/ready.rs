//! A process that has passed the checks, and one attach to it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::error::{Error, ErrorKind};
use super::leak::Leak;
use super::options::Plan;
use super::target::Target;
use super::{explain, guard};
use crate::call::Deadline;
use crate::delivery::{Destination, Pending, Windows, deliver_leftover};
use crate::discover::Worker;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::Pid;
use crate::rocm::{Call, Listener, Mark, Record, Request};
use crate::text::unicode;

/// What an attach would do.
#[derive(Debug, Serialize, Deserialize)]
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
    #[serde(default)]
    pub inherited: Vec<String>,
}

/// A process that has passed the checks, and has no session of ours open.
pub struct Ready {
    pub(super) target: Target,
    request: Request,
    pub(super) destination: Destination,
    place: String,
    via: Option<(Pid, u64)>,
    /// The token of our latest capture.
    latest: Option<u64>,
}

impl Ready {
    /// Runs every check for an attach, and changes nothing.
    pub fn check(worker: Worker, plan: &Plan, diagnostics: &mut Diagnostics) -> Result<Self, Problem> {
        let Worker { job, listener, place, via } = worker;
        let target = Target::new(job, listener, plan.force)?;
        target.check(Call::Attach, diagnostics)?;
        if plan.api_only && listener != Listener::Absent {
            diagnostics.note("the job listens for an attach, so the capture is not limited to API calls");
        }
        let request = Request::new(&target.job, listener, &plan.tool_options, diagnostics)?;
        // With force, the attach warns of these itself.
        if !plan.force {
            let region = target.job.standing.and_then(|(_, region)| region);
            let leak = region.and_then(|region| Leak::of(&target.job, Some(region), 1).before_capture());
            let unguarded = request.first.then(|| guard::check(target.job.process(), None).err()).flatten();
            leak.or(unguarded).map_or(Ok(()), |problem| diagnostics.guess(problem))?;
        }
        let destination =
            Destination::check(&target.job, &request, &plan.route, plan.max_size, &place, diagnostics)?;
        Ok(Self { target, request, destination, place, via, latest: None })
    }

    /// Attaches as one of `workers` processes. Gives the capture that has begun, and the cost of earlier ones.
    pub fn attach(
        &mut self,
        windows: &Windows,
        workers: usize,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(Pending, Leak), Error> {
        match self.begin_capture(windows, workers, deadline, diagnostics) {
            Ok((pending, leak)) => {
                self.latest = Some(pending.token());
                Ok((pending, leak))
            }
            Err(error) if self.latest.is_none() => Err(error),
            Err(error) => Err(error.after_a_capture()),
        }
    }

    fn begin_capture(
        &mut self,
        windows: &Windows,
        workers: usize,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(Pending, Leak), Error> {
        let job = &self.target.job;
        let (_lock, record) = self.target.lock()?;
        explain::check_state(job, record.state, Call::Attach)?;
        self.check_not_overtaken(&record)?;
        let leak = Leak::of(job, record.region, workers);
        leak.before_capture().map_or(Ok(()), |problem| diagnostics.guess(problem))?;
        // This attach overwrites the only record of another attacher's results.
        if let Some(mark) = &record.description.mark
            && Some(mark.token) != self.latest
        {
            deliver_leftover(job, self.destination.writer(), mark, &self.place, deadline, diagnostics)?;
        }

        let mut settings = self.request.settings.clone();
        let mut pending = self.destination.begin(job, windows, &mut settings)?;
        let since = Some(SystemTime::now());
        let mark = Mark { token: pending.token(), via: self.via, paths: pending.paths(), since };

        if let Err(error) =
            self.target.attach(record, self.request.first_tool(), &settings, mark, deadline, diagnostics)
        {
            if error.kind() != ErrorKind::Unknown {
                pending.discard(job, deadline);
            }
            return Err(error);
        }
        Ok((pending, leak))
    }

    /// Refuses a first attach to a job that has had one since it was checked.
    fn check_not_overtaken(&self, record: &Record) -> Result<(), Problem> {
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
            thread_name: status.map(|status| unicode(status.name)),
            tool: unicode(&self.request.path),
            variables: settings.iter().map(|(name, value)| (unicode(name), unicode(value))).collect(),
            inherited: self.request.inherited.clone(),
        }
    }
}
