//! A group of one process, with results in place of events.

use std::fmt;

use crate::delivery::Capture;
use crate::discover::{Selection, pid_of};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::session::{Error, Event, Group, Interrupt, Options, rust_spelling};

/// The profiler, attached to one process. Dropping it detaches, and delivers the results unseen.
///
/// The process is traced only inside [`attach`](Self::attach) and [`detach`](Self::detach). If this
/// program dies in between, the job carries on, and `rocattach stop` ends the session.
#[must_use = "dropping a session detaches at once"]
pub struct Session {
    pid: u32,
    group: Group,
    remarks: Vec<String>,
}

/// What the events of one step add up to.
#[derive(Default)]
struct Collected {
    said: Diagnostics,
    capture: Option<Capture>,
    error: Option<Error>,
}

impl Collected {
    fn add(&mut self, event: Event) {
        match event {
            Event::Warning(problem) => self.said.warnings.push(problem.worded(rust_spelling)),
            Event::Note(note) => self.said.notes.push(note),
            Event::Delivered(capture) => self.capture = Some(capture),
            Event::Failed(error) => self.error = Some(error),
            Event::LeftOut(_) | Event::Checked | Event::Attached { .. } | Event::Detached => {}
        }
    }

    /// The warnings, then the notes, as text.
    fn remarks(&self) -> Vec<String> {
        self.said.warnings.iter().map(Problem::to_string).chain(self.said.notes.iter().cloned()).collect()
    }
}

impl Session {
    /// Checks the process and the options, and attaches. Descendants are not included.
    pub fn attach(pid: u32, options: &Options) -> Result<Self, Error> {
        let plan = options.plan()?;
        let selection = Selection { pids: vec![pid_of(pid)?.as_raw()], ..Selection::default() };
        let mut step = Collected::default();
        let mut group = Group::check(&selection, &plan, &Interrupt::default(), |_, event| step.add(event));
        group.attach(|_, event| step.add(event));
        match step.error {
            Some(error) => Err(error),
            None => Ok(Self { pid, group, remarks: step.remarks() }),
        }
    }

    /// What the steps so far warned of, and what was chosen on the caller's behalf, as text for a person.
    pub fn remarks(&self) -> Vec<String> {
        self.remarks.clone()
    }

    /// Detaches, and gives the results once their files are complete.
    ///
    /// If the job has exited, that is an error, and what it wrote is in the output directory.
    pub fn detach(mut self) -> Result<Capture, Error> {
        let result = self.try_detach();
        self.group = Group::default();
        result
    }

    /// The same, but after an error it can be called again: when a stopped job runs again, say, or a
    /// full disk has room.
    pub fn try_detach(&mut self) -> Result<Capture, Error> {
        let mut step = Collected::default();
        self.group.detach(|_, event| step.add(event));
        self.remarks.extend(step.remarks());
        match (step.error, step.capture) {
            (Some(error), _) => Err(error),
            (None, Some(capture)) => Ok(Capture { warnings: step.said.warnings, ..capture }),
            (None, None) => {
                Err(Problem::new(Cause::NoSession, format!("the session in pid {} has ended", self.pid))
                    .into())
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.group.detach(|_, _| {});
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("pid", &self.pid).finish_non_exhaustive()
    }
}
