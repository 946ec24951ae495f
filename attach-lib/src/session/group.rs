//! Several processes, taken through each step together.

use std::collections::HashMap;
use std::time::Duration;

use super::attached::{Attached, Stage, Stepped};
use super::event::{Event, events_of};
use super::interrupt::Interrupt;
use super::options::{DEFAULT_TIMEOUT, Plan};
use super::ready::{Preview, Ready, Step};
use crate::delivery::{Expected, Output, OutputChoice, Terms, WindowId, WindowPlan, Windows};
use crate::discover::{Identity, NAMING_VARIABLE, Origin, Ranks, Selected, Selection, Worker};
use crate::parallel::in_parallel;
use crate::problem::{Diagnostics, Problem};

/// One process of a group.
pub(super) struct Member {
    pub who: Identity,
    pub stage: Stage,
}

impl Member {
    fn is_stuck(&self) -> bool {
        matches!(self.stage, Stage::Stuck(_))
    }

    /// Where the captures that we begin go.
    fn output(&self) -> Option<&Output> {
        match &self.stage {
            Stage::Ready(ready) => ready.destination.output(),
            Stage::Attached(attached) => attached.ready()?.destination.output(),
            Stage::Stuck(_) => None,
        }
    }
}

impl Expected {
    /// These processes.
    pub fn of<'a>(processes: impl Iterator<Item = &'a Identity> + Clone) -> Self {
        let ranks = Ranks::from_iter(processes.clone().filter_map(|process| process.rank));
        Self { processes: processes.count(), ranks: (ranks != Ranks::default()).then(|| ranks.to_string()) }
    }
}

/// Processes that are checked, attached to and detached from together, as often as wanted.
///
/// Each step works on all at once, and then hands its events to a callback, process by process. One
/// that fails drops out, and the others go on. Dropping a group leaves its sessions open.
///
/// ```no_run
/// use attach_lib::{Event, Group, Identity, Interrupt, Options, Selection};
///
/// let mut selection = Selection::default();
/// (selection.pids, selection.children) = (vec![4121], true);
/// let report = |_: Option<&Identity>, event: Event| println!("{event:?}");
/// let mut group = Group::check(&selection, &Options::new().plan()?, &Interrupt::default(), report);
/// group.attach(report);
/// std::thread::sleep(std::time::Duration::from_secs(5));
/// group.detach(report);
/// # Ok::<(), attach_lib::Problem>(())
/// ```
pub struct Group {
    pub(super) members: Vec<Member>,
    interrupt: Interrupt,
    timeout: Duration,
    force: bool,
    output_choice: OutputChoice,
    pub(super) terms: Terms,
    /// The next window.
    window: WindowPlan,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            members: Vec::new(),
            interrupt: Interrupt::default(),
            timeout: DEFAULT_TIMEOUT,
            force: false,
            output_choice: OutputChoice::Default,
            terms: Terms::default(),
            window: WindowPlan { id: WindowId::new_run(), ..WindowPlan::default() },
        }
    }
}

impl Group {
    /// Finds the processes and runs every check for an attach. Nothing is changed.
    pub fn check(
        selection: &Selection,
        plan: &Plan,
        interrupt: &Interrupt,
        report: impl FnMut(Option<&Identity>, Event),
    ) -> Self {
        let rank_variable = plan.tool_options.settings.get(NAMING_VARIABLE).map(Into::into);
        let selected =
            Selection { force: plan.force, api_only: plan.api_only, rank_variable, ..selection.clone() }
                .find(&|| interrupt.must_finish());
        let check = |worker: Worker, process: &Identity, diagnostics: &mut _| {
            let origin = Origin::of(&worker, selection);
            Ready::check(worker, (process, origin), plan, diagnostics).map(|ready| Stage::Ready(ready.into()))
        };
        Self::of(selected, plan, interrupt, check, report)
    }

    pub(super) fn of(
        selected: Selected,
        plan: &Plan,
        interrupt: &Interrupt,
        check: impl Fn(Worker, &Identity, &mut Diagnostics) -> Result<Stage, Problem> + Sync,
        mut report: impl FnMut(Option<&Identity>, Event),
    ) -> Self {
        let mut diagnostics = selected.diagnostics;
        diagnostics.warnings.extend(plan.warnings.iter().cloned());
        let missing = selected.missing.into_iter().map(|problem| Event::Failed(problem.into()));
        for event in events_of(diagnostics).chain(missing) {
            report(None, event);
        }
        for (identity, reason) in selected.left_out {
            report(Some(&identity), Event::LeftOut(reason));
        }
        let expected = Some(Expected::of(selected.found.iter().map(|found| &found.identity)));
        let checked = in_parallel(selected.found, |found| {
            let mut diagnostics = Diagnostics::new(plan.force);
            let stepped =
                match found.worker.and_then(|worker| check(worker, &found.identity, &mut diagnostics)) {
                    Ok(stage) => (Some(stage), events_of(diagnostics).chain([Event::Checked]).collect()),
                    Err(problem) => (None, vec![Event::Failed(problem.into())]),
                };
            (found.identity, stepped)
        });
        let members = survivors(checked, &mut report);
        let window = WindowPlan { id: WindowId::new_run(), expected, ..WindowPlan::default() };
        Self {
            members,
            interrupt: interrupt.clone(),
            timeout: plan.timeout,
            force: plan.force,
            output_choice: plan.output_choice.clone(),
            terms: plan.terms.clone(),
            window,
        }
    }

    /// The processes that have not dropped out.
    pub fn processes(&self) -> impl Iterator<Item = &Identity> {
        self.members.iter().filter(|member| !member.is_stuck()).map(|member| &member.who)
    }

    /// What the next attach would do in each process.
    pub fn previews(&self) -> impl Iterator<Item = (&Identity, Preview)> {
        self.members.iter().filter_map(|member| match &member.stage {
            Stage::Ready(ready) => Some((&member.who, ready.preview())),
            _ => None,
        })
    }

    /// The number that the next [`Self::attach`] would give its captures. Asking does not reserve it.
    #[doc(hidden)]
    pub fn next_window(&self) -> u32 {
        let outputs = self.members.iter().filter_map(Member::output);
        let outputs: HashMap<_, _> = outputs.map(|output| (&output.directory, output)).collect();
        self.window.number.or_else(|| outputs.into_values().map(Output::next_window).max()).unwrap_or(1)
    }

    /// Sets the next window, from which later ones count on. Who is expected stays, unless `plan` says.
    #[doc(hidden)]
    pub fn set_next_window(&mut self, plan: WindowPlan) {
        self.window = WindowPlan { expected: plan.expected.or(self.window.expected.take()), ..plan };
    }

    /// Attaches to every process, which begins a window.
    pub fn attach(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        let attach = |who: &Identity, stage, step: &Step<'_>, diagnostics: &mut _| match stage {
            Stage::Ready(ready) => Attached::begin(ready, who, step, diagnostics),
            stage => (Some(stage), Vec::new()),
        };
        self.step(self.window.clone(), attach, &mut report);
        self.window.id.cycle += 1;
        self.window.number = self.window.number.map(|number| number.saturating_add(1));
    }

    /// Detaches from every process, and delivers the results. Calling it again repeats what has failed,
    /// as far as that can be done.
    pub fn detach(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        let detach = |who: &Identity, stage, step: &Step<'_>, diagnostics: &mut _| match stage {
            Stage::Stuck(attached) if attached.is_unconfirmed() => {
                retry(who, Stage::Stuck(attached), step, diagnostics)
            }
            Stage::Attached(attached) | Stage::Stuck(attached) => attached.end(who, step, diagnostics),
            stage => (Some(stage), Vec::new()),
        };
        self.step(WindowPlan::default(), detach, &mut report);
    }

    /// Whether a session or a delivery could not be ended so far.
    #[doc(hidden)]
    pub fn has_stuck(&self) -> bool {
        self.members.iter().any(Member::is_stuck)
    }

    /// Tries to end those again. Only a process that gets further has events.
    #[doc(hidden)]
    pub fn retry(&mut self, mut report: impl FnMut(Option<&Identity>, Event)) {
        if self.has_stuck() {
            self.step(WindowPlan::default(), retry, &mut report);
        }
    }

    /// Takes the place of an `earlier` group of the same run, and takes on what that could not end.
    #[doc(hidden)]
    pub fn succeed(&mut self, mut earlier: Self) {
        earlier.members.retain(Member::is_stuck);
        self.merge(earlier);
    }

    /// Moves the processes that `is_meant` picks into a group of their own.
    #[doc(hidden)]
    pub fn extract(&mut self, is_meant: impl Fn(&Identity) -> bool) -> Self {
        let meant = self.members.extract_if(.., |member| is_meant(&member.who)).collect();
        self.with(meant)
    }

    /// Takes in the processes of another group, in place of any that have the same pids.
    #[doc(hidden)]
    pub fn merge(&mut self, other: Self) {
        let pids: std::collections::HashSet<_> = other.members.iter().map(|member| member.who.pid).collect();
        self.members.retain(|member| !pids.contains(&member.who.pid));
        self.members.extend(other.members);
    }

    pub(super) fn with(&self, members: Vec<Member>) -> Self {
        Self {
            members,
            interrupt: self.interrupt.clone(),
            output_choice: self.output_choice.clone(),
            terms: self.terms.clone(),
            window: self.window.clone(),
            ..*self
        }
    }

    fn step(
        &mut self,
        window: WindowPlan,
        work: impl Fn(&Identity, Stage, &Step<'_>, &mut Diagnostics) -> Stepped + Sync,
        report: &mut dyn FnMut(Option<&Identity>, Event),
    ) {
        let (deadline, windows, force) =
            (self.interrupt.deadline(self.timeout), &Windows::new(window), self.force);
        let step = Step {
            deadline,
            windows,
            output_choice: &self.output_choice,
            terms: &self.terms,
            workers: self.members.len(),
        };
        let stepped = in_parallel(self.members.drain(..), |member| {
            let mut diagnostics = Diagnostics::new(force);
            let (stage, events) = work(&member.who, member.stage, &step, &mut diagnostics);
            (member.who, (stage, events_of(diagnostics).chain(events).collect()))
        });
        self.members = survivors(stepped, report);
    }
}

fn retry(who: &Identity, stage: Stage, step: &Step<'_>, diagnostics: &mut Diagnostics) -> Stepped {
    let Stage::Stuck(attached) = stage else { return (Some(stage), Vec::new()) };
    match attached.end(who, step, diagnostics) {
        (stuck @ Some(Stage::Stuck(_)), _) => (stuck, Vec::new()),
        stepped => stepped,
    }
}

/// Reports each process's events, and keeps the processes that have a next stage.
fn survivors(
    stepped: Vec<(Identity, Stepped)>,
    report: &mut dyn FnMut(Option<&Identity>, Event),
) -> Vec<Member> {
    let mut members = Vec::new();
    for (who, (stage, events)) in stepped {
        for event in events {
            report(Some(&who), event);
        }
        members.extend(stage.map(|stage| Member { who, stage }));
    }
    members
}
