//! The leading end of a fan-out: gives the orders, and hands the nodes' updates to the terminal.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use attach_lib::internal::text::counted;
use attach_lib::internal::{Expected, WindowId, WindowPlan};
use attach_lib::{Cause, Event, Problem};

use super::nodes::short;
use super::roster::{Roster, STRAGGLERS};
use super::whole::{is_partial_view, missing_ranks, no_result};
use super::wire::{Message, Order};
use crate::cycle::{Files, RunPlan};
use crate::interrupts::Interrupts;
use crate::keyboard::{self, Typed};
use crate::render::{Terminal, left_open, seconds};
use crate::results::{Outcome, Start, Update};
use crate::{console, progress};

/// How long after the last node is ready they all attach: time for the order to reach them.
const NOTICE: Duration = Duration::from_millis(500);
/// How long the links get to end once the nodes have been told to let go.
const LAST_WORDS: Duration = Duration::from_secs(4);
/// How long one node's messages wait for those of others, so that what many share is printed once.
const GATHERING: Duration = Duration::from_millis(300);

/// Where the run stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The nodes run their checks.
    Checking,
    /// They have their start. Their windows end at this time, if that is known.
    Attaching(Option<Instant>),
    /// All are past their first attach.
    Holding(Option<Instant>),
    /// They were told to finish at this time.
    Finishing(Instant),
    /// They were told to let go at this time.
    LettingGo(Instant),
}

impl Phase {
    /// When the nodes' windows end, once that is known.
    fn due(self) -> Option<Instant> {
        match self {
            Self::Checking => None,
            Self::Attaching(due) | Self::Holding(due) => due,
            Self::Finishing(since) | Self::LettingGo(since) => Some(since),
        }
    }
}

/// What we know of a node.
#[derive(Default)]
struct Node {
    /// Its name in the results.
    host: String,
    /// The number that it would give its next window, once it has run its checks.
    ready: Option<u32>,
    /// Whether it has come as far as its first window.
    has_begun: bool,
    has_ended: bool,
    /// Whether we have said that it does not answer.
    was_silent: bool,
}

struct Lead<'a> {
    roster: Roster,
    nodes: BTreeMap<String, Node>,
    terminal: &'a mut Terminal,
    outline: RunPlan<'a>,
    interrupts: &'a Arc<Interrupts>,
    launched: Instant,
    phase: Phase,
    /// The files that have arrived from each pod, or from all together if they are shown only at the end.
    files: HashMap<String, Files>,
    /// What counts only if no node has anything, each with its host.
    absent: Vec<(String, Update)>,
}

/// Leads the nodes through the command that they have been sent.
pub fn lead(mut roster: Roster, outline: RunPlan<'_>, interrupts: &Arc<Interrupts>, terminal: &mut Terminal) {
    terminal.name_hosts();
    for problem in std::mem::take(&mut roster.unreached) {
        terminal.apply("", &Update::error(problem));
    }
    terminal.print_new();
    // A command needs every process that is selected.
    if outline.has_command() && !terminal.results.is_whole() {
        return drop(roster.end(true));
    }
    let takes_enter = outline.takes_enter();
    interrupts.watch_stdout();
    if takes_enter {
        finish_on_enter(interrupts.clone());
    }
    let mut shared = HashMap::<_, usize>::new();
    roster.names().for_each(|name| *shared.entry(short(name).to_owned()).or_default() += 1);
    let host = |name: &String| {
        if roster.has_pods || shared[short(name)] > 1 { name.clone() } else { short(name).into() }
    };
    let nodes =
        roster.names().map(|name| (name.clone(), Node { host: host(name), ..Node::default() })).collect();
    let (launched, noun) = (Instant::now(), roster.noun());
    let phase = if outline.start.is_some() { Phase::Checking } else { Phase::Holding(Some(launched)) };
    let mut lead = Lead {
        roster,
        nodes,
        terminal,
        outline,
        interrupts,
        launched,
        phase,
        files: HashMap::new(),
        absent: Vec::new(),
    };

    while !lead.is_over() {
        // Enter would leave a line of progress behind, and a command has the terminal to itself.
        let line = move |_| format!("waiting for the {noun}s: {}", seconds(launched.elapsed()));
        let heard = if takes_enter || outline.has_command() {
            lead.listen()
        } else {
            progress::with_progress(line, || lead.listen())
        };
        if let Some((name, updates)) = heard {
            updates.into_iter().for_each(|update| lead.take(&name, update));
        } else {
            lead.terminal.print_new();
            lead.announce();
        }
    }
    lead.close();
}

fn finish_on_enter(interrupts: Arc<Interrupts>) {
    let watch = move || {
        if std::iter::repeat_with(keyboard::read).find(|typed| *typed != Typed::Other) == Some(Typed::Enter) {
            interrupts.finish();
        }
    };
    if let Err(error) = std::thread::Builder::new().spawn(watch) {
        console::warning(&Problem::new(Cause::System, format!("only Ctrl-C will end the capture: {error}")));
    }
}

impl Lead<'_> {
    /// Listens and gives orders until a node has updates, or it is time to say something.
    fn listen(&mut self) -> Option<(String, Vec<Update>)> {
        let start = Instant::now();
        loop {
            self.give_orders();
            self.notice_silence();
            if self.is_over()
                || self.are_all_attached()
                || (self.terminal.has_new() && start.elapsed() > GATHERING)
            {
                return None;
            }
            let Some((name, message)) = self.roster.hear() else { continue };
            let node = self.nodes.get_mut(&name)?;
            match message {
                Message::Updates(updates) => return Some((name, updates)),
                Message::Ready(window) => node.ready = Some(window),
                Message::End(_) => node.has_ended = true,
                Message::Alive | Message::Capture { .. } => {}
            }
        }
    }

    fn all(&self, test: impl Fn(&str, &Node) -> bool) -> bool {
        self.nodes.iter().all(|(name, node)| test(name, node))
    }

    /// Whether the others do not wait for a node: it is done, or does not answer.
    fn is_out(&self, name: &str, node: &Node) -> bool {
        node.has_ended || self.roster.is_silent(name)
    }

    fn are_all_attached(&self) -> bool {
        matches!(self.phase, Phase::Attaching(_))
            && self.all(|name, node| node.has_begun || node.ready.is_none() || self.is_out(name, node))
    }

    /// A pod that is cut off detaches by itself. A silent node of Slurm's has until the capture's end to come back.
    fn is_over(&self) -> bool {
        let gives_up = self.roster.has_pods || self.phase.due().is_some_and(|due| due <= Instant::now());
        matches!(self.phase, Phase::LettingGo(since) if since.elapsed() >= LAST_WORDS)
            || self.all(|name, node| {
                node.has_ended || self.roster.is_closed(name) || (gives_up && self.roster.is_silent(name))
            })
    }

    fn notice_silence(&mut self) {
        for (name, node) in &mut self.nodes {
            if !node.was_silent && !node.has_ended && self.roster.is_silent(name) {
                node.was_silent = true;
                let message = format!("{} {} does not answer", self.roster.noun(), node.host);
                self.terminal.apply(&node.host, &Update::warning(Problem::new(Cause::Abandoned, message)));
            }
        }
    }

    /// Makes a node's update part of the whole.
    fn take(&mut self, name: &str, mut update: Update) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let (host, is_partial) = (node.host.clone(), is_partial_view(&update, self.outline));

        match &mut update {
            // A pod's host name may be its node's, or anything else.
            Update::Event(Some(process), _) | Update::Planned(process, _) | Update::Counted(process, ..) => {
                process.host.clone_from(&host)
            }
            Update::Event(None, Event::Warning(problem)) => *problem = problem.clone().on(&host),
            Update::Event(None, Event::Failed(error)) => *error = error.problem().clone().on(&host).into(),
            Update::WindowBegan(_) | Update::WindowEnded(_) => node.has_begun = true,
            Update::Event(None, _) | Update::Removed(_) => {}
        }
        if is_partial {
            let is_failure = matches!(update, Update::Event(_, Event::Failed(_)));
            return self.absent.extend(is_failure.then_some((host, update)));
        }
        if self.roster.has_pods {
            let streams = self.outline.streams();
            let files = self
                .files
                .entry(if streams { host.clone() } else { String::new() })
                .or_insert_with(|| Files::new(self.outline, !streams));
            if let Some(failure) = files.note(&mut update) {
                return [update, failure].iter().for_each(|it| self.terminal.apply(&host, it));
            }
            if let (Update::WindowEnded(cycle), true) = (&update, streams) {
                return files
                    .finish_window(*cycle, self.interrupts)
                    .iter()
                    .for_each(|it| self.terminal.apply(&host, it));
            }
        }
        self.terminal.apply(&host, &update);
    }

    /// Says that the first window is open, once it is, and starts the command if no process is missing.
    fn announce(&mut self) {
        if !self.are_all_attached() {
            return;
        }
        self.phase = Phase::Holding(self.phase.due());
        let results = &self.terminal.results;
        let count = results.processes.iter().filter(|row| !row.captures.is_empty()).count();
        let is_whole = results.is_whole() && self.all(|_, node| node.has_begun || node.has_ended);
        let goes_on = count > 0 && (is_whole || !self.outline.has_command());
        if goes_on && self.outline.capture.is_some() {
            console::status(&format!(
                "Attached to {}. Capturing {}",
                counted(count, "process"),
                self.outline.until()
            ));
        }
        self.terminal.start_command(goes_on);
    }

    fn give_orders(&mut self) {
        let overdue = self.launched.elapsed()
            > STRAGGLERS + self.outline.start.and_then(|it| it.wait).unwrap_or_default();
        // A step that has not begun by now is waiting for resources that the job does not give up.
        let never_began = (overdue || self.interrupts.must_finish())
            && self.outline.start.is_some()
            && self.all(|_, node| node.ready.is_none());
        // An attach, a detach and a delivery.
        let overtime = self.outline.common.timeout.saturating_mul(3).saturating_add(STRAGGLERS);
        let is_late = |due: Instant| due.elapsed() >= overtime || self.interrupts.engine.must_abandon();
        let (order, phase) = match self.phase {
            Phase::LettingGo(_) => return,
            Phase::Finishing(since) if never_began || is_late(since) => {
                (Order::LetGo, Phase::LettingGo(Instant::now()))
            }
            Phase::Finishing(_) => return,
            phase if never_began || self.interrupts.must_finish() => (
                Order::Finish,
                Phase::Finishing(phase.due().map_or(Instant::now(), |due| due.min(Instant::now()))),
            ),
            Phase::Checking
                if overdue || self.all(|name, node| node.ready.is_some() || self.is_out(name, node)) =>
            {
                self.start()
            }
            phase if phase.due().is_some_and(is_late) => (Order::LetGo, Phase::LettingGo(Instant::now())),
            _ => return,
        };
        self.roster.order(&order);
        self.phase = phase;
    }

    fn start(&self) -> (Order, Phase) {
        let soon = SystemTime::now() + NOTICE;
        let time = self.terminal.start_at.map_or(soon, |time| time.max(soon));
        let wait = time.duration_since(soon).unwrap_or_default();
        let due =
            self.outline.length().and_then(|length| Instant::now().checked_add(wait.saturating_add(length)));
        let window = WindowPlan {
            id: WindowId::new_run(),
            number: self.nodes.values().filter_map(|node| node.ready).max().filter(|number| *number > 0),
            is_shared: false,
            expected: Some(Expected::of(self.terminal.results.processes.iter().map(|row| &row.who))),
        };
        (Order::StartAt(Start { time, window }), Phase::Attaching(due))
    }

    /// Ends the links, and names what is missing.
    fn close(mut self) {
        let complaints = self.roster.end(self.all(|_, node| node.has_ended));
        if let Some(mut files) = self.files.remove("") {
            files.finish_window(1, self.interrupts).iter().for_each(|update| self.terminal.apply("", update));
        }
        let silent: Vec<_> = self.nodes.iter().filter(|(_, node)| !node.has_ended).collect();
        let results = &mut self.terminal.results;
        results.edit_rows(|rows| {
            for row in rows.iter_mut().filter(|row| silent.iter().any(|(_, node)| node.host == row.who.host))
            {
                row.forget_open_capture();
                if row.outcome == Outcome::Done && row.totals.captures == 0 {
                    row.outcome = Outcome::Checked;
                }
            }
        });
        let (results, mut last) = (self.terminal.close(), Vec::new());
        match missing_ranks(results, self.outline, self.roster.has_pods) {
            Some(missing) => last.extend(missing.map(|problem| (String::new(), Update::error(problem)))),
            None if results.processes.is_empty() => {
                // That a process has nothing to stop says more than that another node has no process.
                let has_process =
                    |(_, update): &(String, Update)| matches!(update, Update::Event(Some(_), _));
                let any = self.absent.iter().any(has_process);
                last.extend(self.absent.into_iter().filter(|absent| has_process(absent) == any));
            }
            None => {}
        }
        if let Some((first, _)) = silent.first() {
            let lost = self.outline.start.is_none() || silent.iter().any(|(_, node)| node.ready.is_some());
            let hosts: Vec<_> = silent.iter().map(|(_, node)| node.host.as_str()).collect();
            let problem =
                no_result(self.roster.noun(), &hosts, lost, self.outline).details(complaints(first));
            last.push((String::new(), Update::error(problem)));
            self.terminal.results.lost = lost;
        }
        last.iter().for_each(|(host, update)| self.terminal.apply(host, update));
        self.terminal.results.edit_rows(|rows| {
            rows.sort_by_cached_key(|row| (row.who.rank, row.who.host.clone(), row.who.pid))
        });
        self.terminal.print_new();
        let open =
            self.terminal.results.processes.iter().filter(|row| row.outcome == Outcome::Attached).count();
        if open > 0 {
            console::status(&left_open(&counted(open, "process"), &self.outline.common.select.selector()));
        }
    }
}
