//! The processes of one command, taken through each step together.
//!
//! A process that fails a step drops out with its error, and the others go on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attach_lib::discover::Selected;
use attach_lib::problem::{Cause, Problem};
use attach_lib::process::Process;
use attach_lib::session::{Attacher, Error, Worker, in_parallel};
use attach_lib::text::unicode;

use crate::console;
use crate::hold::{End, Hold};
use crate::interrupts::Interrupts;
use crate::render::{self, seconds};
use crate::results::{CaptureRow, Outcome, Results, Row, timestamp};

struct Member {
    row: Row,
    /// Missing once the process has dropped out.
    attacher: Option<Attacher>,
}

impl Member {
    /// Records how a step went, and takes what the attacher has to show for it.
    fn record(&mut self, result: Result<(), Error>, outcome: Outcome) {
        if let Some(attacher) = &mut self.attacher {
            self.row.captures.extend(attacher.captures.drain(..).map(CaptureRow::from));
            self.row.warnings.clone_from(&attacher.diagnostics.warnings);
            self.row.notes.clone_from(&attacher.diagnostics.notes);
        }
        self.row.outcome = result.as_ref().map_or_else(|error| error.kind().into(), |()| outcome);
        if let Err(error) = result {
            (self.row.error, self.attacher) = (Some(error.to_problem()), None);
        }
    }
}

/// The processes of one command.
pub struct Crew<'a> {
    members: Vec<Member>,
    report: Results,
    interrupts: &'a Interrupts,
    timeout: Duration,
    /// What has been said already, or nothing if it is not for us to say anything.
    told: Option<HashSet<String>>,
}

impl<'a> Crew<'a> {
    /// Runs `check` on every process that was selected. With `speak`, problems are told as they arise.
    pub fn check(
        selected: Selected,
        check: impl Fn(Worker) -> Result<Attacher, Error> + Sync,
        interrupts: &'a Interrupts,
        timeout: Duration,
        speak: bool,
    ) -> Self {
        let members = in_parallel(selected.found, |found| {
            let row = Row {
                who: (&found.identity).into(),
                outcome: Outcome::Checked,
                error: None,
                warnings: Vec::new(),
                notes: Vec::new(),
                captures: Vec::new(),
                plan: None,
            };
            let mut member = Member { row, attacher: None };
            let checked = found
                .subject
                .map_err(Error::refused)
                .and_then(&check)
                .map(|attacher| member.attacher = Some(attacher));
            member.record(checked, Outcome::Checked);
            member
        });
        let report = Results {
            errors: selected.missing,
            warnings: selected.diagnostics.warnings,
            ..Results::default()
        };
        let mut crew = Self { members, report, interrupts, timeout, told: speak.then(HashSet::new) };
        if speak {
            render::tell_once(selected.diagnostics.notes.iter().map(String::as_str));
        }
        crew.tell();
        crew
    }

    fn tell(&mut self) {
        if let Some(told) = &mut self.told {
            render::tell_news(&self.report, self.members.iter().map(|member| &member.row), told);
        }
    }

    /// Adds a warning that concerns no one process.
    pub fn warn(&mut self, problem: Problem) {
        self.report.warnings.push(problem);
        self.tell();
    }

    /// Has every process that is left drop out with `problem`.
    pub fn fail(&mut self, problem: &Problem) {
        for member in &mut self.members {
            if member.attacher.take().is_some() {
                (member.row.outcome, member.row.error) = (Outcome::Failed, Some(problem.clone()));
            }
        }
    }

    /// The processes that have not dropped out.
    pub fn active(&self) -> impl Iterator<Item = (&Row, &Attacher)> {
        self.members.iter().filter_map(|member| Some((&member.row, member.attacher.as_ref()?)))
    }

    /// Lets `describe` add to the row of each process that has not dropped out.
    pub fn describe(&mut self, describe: impl Fn(&mut Row, &Attacher)) {
        self.members.iter_mut().for_each(|member| {
            member.attacher.iter().for_each(|attacher| describe(&mut member.row, attacher))
        });
    }

    /// Whether every process has dropped out.
    pub fn is_empty(&self) -> bool {
        self.active().next().is_none()
    }

    /// The active processes in a few words, as in `pid 7` or `8 processes`.
    pub fn name(&self) -> String {
        match self.active().collect::<Vec<_>>()[..] {
            [(row, _)] => format!("pid {}", row.who.pid),
            ref all => render::processes(all.len()),
        }
    }

    fn step(
        &mut self,
        doing: &str,
        only: Option<usize>,
        outcome: Outcome,
        step: impl Fn(&mut Attacher) -> Result<(), Error> + Sync,
    ) {
        let interrupts = self.interrupts;
        let line = |elapsed| {
            format!(
                "{doing}: {} ({} lets go)",
                seconds(elapsed),
                if interrupts.must_finish() { "another Ctrl-C" } else { "Ctrl-C twice" }
            )
        };
        let active = self.members.iter_mut().filter(|member| member.attacher.is_some());
        let chosen = active
            .enumerate()
            .filter(|(index, _)| only.is_none_or(|only| only == *index))
            .map(|(_, member)| member);
        console::with_progress(line, || {
            in_parallel(chosen, |member| {
                member.attacher.as_mut().map(&step).map(|result| member.record(result, outcome))
            })
        });
        self.tell();
    }

    /// Attaches to every process at once.
    pub fn attach(&mut self) {
        let deadline = self.interrupts.deadline(self.timeout);
        self.step("attaching", None, Outcome::Attached, |attacher| attacher.attach(deadline));
    }

    /// Detaches from every process at once, and delivers the results.
    pub fn detach(&mut self) {
        self.detach_from(None);
    }

    fn detach_from(&mut self, only: Option<usize>) {
        let deadline = self.interrupts.deadline(self.timeout);
        self.step("detaching and writing results", only, Outcome::Done, |attacher| attacher.detach(deadline));
    }

    /// Holds the sessions open. A process that exits meanwhile is reported and collected at once.
    pub fn hold(&mut self, until: Option<Instant>, enter: bool) {
        while !self.is_empty() && until.is_none_or(|until| until > Instant::now()) {
            let processes: Vec<Arc<Process>> =
                self.active().map(|(_, attacher)| attacher.target().job.process().clone()).collect();
            let start = Instant::now();
            let line = |elapsed| match until {
                Some(until) => format!(
                    "capturing: {} left (Ctrl-C ends it now)",
                    seconds(until.saturating_duration_since(start + elapsed))
                ),
                None => format!("capturing: {}", seconds(elapsed)),
            };
            let wait = || Hold { until, enter, processes: &processes }.wait(self.interrupts);
            // Enter would leave a line of progress behind.
            match if enter { wait() } else { console::with_progress(line, wait) } {
                End::Exited(index) => self.detach_from(Some(index)),
                End::Done | End::Interrupted => return,
            }
        }
    }

    /// The report. With `dry`, it is no failure that a process was only checked.
    pub fn finish(mut self, dry: bool) -> Results {
        for member in self.members.iter_mut().filter(|member| member.row.outcome == Outcome::Checked && !dry)
        {
            member.record(
                Err(Error::refused(Problem::new(
                    Cause::Abandoned,
                    format!("interrupted before the attach to pid {}", member.row.who.pid),
                ))),
                Outcome::Refused,
            );
        }
        self.describe(|row, attacher| {
            let open = |since| CaptureRow {
                directory: attacher.capture_directory().map(unicode),
                attached_at: Some(timestamp(since)),
                detached_at: None,
                files: Vec::new(),
            };
            row.captures.extend(attacher.attached_since().map(open));
        });
        self.tell();
        Results { processes: self.members.into_iter().map(|member| member.row).collect(), ..self.report }
    }
}
