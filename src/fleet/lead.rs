//! The leading end of a fan-out: gives the orders and gathers the nodes' reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use attach_lib::text::unicode;
use attach_lib::{Capture, Cause, Problem};

use super::Orders;
use super::merge::{Node, localize, merge};
use super::roster::{Roster, STRAGGLERS};
use super::wire::{Message, Order};
use crate::args::CommonArgs;
use crate::console;
use crate::interrupts::Interrupts;
use crate::keyboard::{self, Typed};
use crate::progress;
use crate::render::{self, News, left_open, processes, seconds};
use crate::results::{Outcome, Results, Update};

/// How long after the last node is ready they all attach: time for the order to reach them.
const NOTICE: Duration = Duration::from_millis(500);
/// How long the links get to end once the nodes have been told to let go.
const LAST_WORDS: Duration = Duration::from_secs(4);
/// How long one node's news waits for that of others, so that what many share is told once.
const GATHERING: Duration = Duration::from_millis(300);

/// Leads the nodes through the command that they have been sent, and gives the merged report.
pub fn fan_out(
    mut roster: Roster,
    args: &CommonArgs,
    orders: &Orders,
    interrupts: &Arc<Interrupts>,
) -> Results {
    let (mut news, count, noun) = (News::from_nodes(), roster.names().count(), roster.noun());
    let unreached = Results { errors: roster.unreached.clone(), ..Results::default() };
    news.tell(&unreached);
    // A command needs every process that is selected.
    if orders.workload.is_some() && !unreached.errors.is_empty() {
        drop(roster.end(true));
        return unreached;
    }
    let mut lead = Lead::new(roster, args, orders, interrupts);
    let line = move |elapsed| format!("waiting for the {noun}s: {}", seconds(elapsed));
    // Enter would leave a line of progress behind, and a command has the terminal to itself.
    let is_quiet = orders.enter || orders.workload.is_some();
    while let Some(heard) =
        if is_quiet { lead.listen() } else { progress::with_progress(line, || lead.listen()) }
    {
        match heard {
            Heard::Attached(count) => lead.announce(count),
            Heard::News(results) => news.tell(&results),
            Heard::Update(name, mut update, captures) => {
                let is_from_pod = lead.roster.has_pods;
                if let Update::Window { results, .. } = &mut *update {
                    if is_from_pod && orders.streams {
                        render::read_arrivals(results, false);
                    }
                    news.trim(count * results.processes.len().max(1));
                    if orders.streams {
                        news.tell(results);
                    }
                }
                if orders.streams {
                    render::update(&update, args.format(), true);
                }
                if let (Update::Window { results, .. }, true) = (*update, is_from_pod) {
                    lead.keep(name, results, &captures);
                }
            }
        }
    }
    let all_ended = lead.all(|_, node| node.report.is_some());
    let complaints = lead.roster.end(all_ended);
    let mut report = merge(lead.heard, complaints, &lead.roster, args, orders);
    report
        .processes
        .sort_by(|a, b| (a.who.rank, &a.who.host, a.who.pid).cmp(&(b.who.rank, &b.who.host, b.who.pid)));
    if lead.roster.has_pods && !orders.streams && !interrupts.engine.must_abandon() {
        render::read_arrivals(&mut report, true);
    }
    news.tell(&report);
    let open = report.processes.iter().filter(|row| row.outcome == Outcome::Attached).count();
    if open > 0 {
        console::status(&left_open(&processes(open), &args.select.selector()));
    }
    report
}

/// Something to say.
enum Heard {
    /// Every node is past its first attach, to this many processes in all.
    Attached(usize),
    /// Problems that have just arisen.
    News(Box<Results>),
    /// A node's update, and the captures that have arrived with it.
    Update(String, Box<Update>, Vec<Capture>),
}

struct Lead<'a> {
    roster: Roster,
    heard: BTreeMap<String, Node>,
    /// What has not been told yet, and when the first of it came.
    news: Option<(Instant, Results)>,
    args: &'a CommonArgs,
    orders: &'a Orders,
    interrupts: &'a Interrupts,
    /// How long the nodes may take once their holds have ended: an attach, a detach and a delivery.
    overtime: Duration,
    launched: Instant,
    /// The highest number that any node would give its next window.
    window: u32,
    started: bool,
    announced: bool,
    /// Whether the command will not be started.
    called_off: bool,
    finishing: bool,
    /// When the nodes' holds end, once that is known.
    due: Option<Instant>,
    letting_go: Option<Instant>,
}

impl<'a> Lead<'a> {
    fn new(
        roster: Roster,
        args: &'a CommonArgs,
        orders: &'a Orders,
        interrupts: &'a Arc<Interrupts>,
    ) -> Self {
        let heard = roster.names().map(|name| (name.clone(), Node::new(orders))).collect();
        interrupts.watch_stdout();
        if orders.enter {
            let interrupts = interrupts.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                if std::iter::repeat_with(keyboard::read).find(|typed| *typed != Typed::Other)
                    == Some(Typed::Enter)
                {
                    interrupts.finish();
                }
            });
        }
        let (launched, overtime) =
            (Instant::now(), args.timeout.saturating_mul(3).saturating_add(STRAGGLERS));
        let due = orders.stopping.then_some(launched);
        Self {
            roster,
            heard,
            news: None,
            args,
            orders,
            interrupts,
            overtime,
            launched,
            window: 0,
            started: orders.stopping,
            announced: false,
            called_off: false,
            finishing: false,
            due,
            letting_go: None,
        }
    }

    /// Listens and gives orders until there is something to say, or no node is left to wait for.
    fn listen(&mut self) -> Option<Heard> {
        while self.letting_go.is_none_or(|since| since.elapsed() < LAST_WORDS) && !self.is_over() {
            let update =
                self.roster.hear().and_then(|(name, message, captures)| self.hear(name, message, captures));
            self.give_orders();
            if update.is_some() {
                return update;
            }
            self.notice_silence();
            let is_past = |name: &str, node: &Node| {
                node.attached.is_some() || self.is_out(name, node) || (self.started && !node.ready)
            };
            let announces = !self.announced && self.all(is_past);
            if let Some((_, news)) = self.news.take_if(|(since, _)| announces || since.elapsed() > GATHERING)
            {
                return Some(Heard::News(Box::new(news)));
            }
            if announces {
                self.announced = true;
                let counts = self.heard.values().filter_map(|node| node.attached);
                return Some(Heard::Attached(counts.fold(0, usize::saturating_add)));
            }
        }
        None
    }

    /// Whether the others do not wait for a node: it is done, or does not answer.
    fn is_out(&self, name: &str, node: &Node) -> bool {
        node.report.is_some() || self.roster.is_silent(name)
    }

    /// A pod that is cut off detaches by itself. A silent node of Slurm's has until the capture's end to come back.
    fn is_over(&self) -> bool {
        let gives_up = self.roster.has_pods || self.due.is_some_and(|due| due <= Instant::now());
        self.all(|name, node| {
            node.report.is_some() || self.roster.is_closed(name) || (gives_up && self.roster.is_silent(name))
        })
    }

    fn notice_silence(&mut self) {
        for (name, node) in &mut self.heard {
            if !node.was_silent && node.report.is_none() && self.roster.is_silent(name) {
                node.was_silent = true;
                let problem =
                    Problem::new(Cause::Abandoned, format!("{} {name} does not answer", self.roster.noun()));
                self.news
                    .get_or_insert_with(|| (Instant::now(), Results::default()))
                    .1
                    .warnings
                    .push(problem);
            }
        }
    }

    /// Takes in a pod's window, and removes its oldest from our disk if there are too many.
    fn keep(&mut self, host: String, mut window: Results, captures: &[Capture]) {
        let Some(node) = self.heard.get_mut(&host) else { return };
        let removal = node.keeper.as_mut().map(|keeper| keeper.add(captures)).unwrap_or_default();
        window.warnings.extend(removal.warnings);
        node.history.add(window);
        if !removal.directories.is_empty() {
            let directories: Vec<_> = removal.directories.iter().map(unicode).collect();
            node.history.forget(&directories);
            render::update(&Update::Removed { host, directories }, self.args.format(), true);
        }
    }

    /// Says that the first window is open, and starts the command if there is one and no node is missing.
    fn announce(&mut self, count: usize) {
        let workload = self.orders.workload.as_ref();
        self.called_off = workload.is_some()
            && (count == 0 || self.finishing || !self.all(|_, node| node.is_whole(self.args, self.orders)));
        if count == 0 || self.called_off {
            return;
        }
        if let Some(until) = &self.orders.holding {
            console::status(&format!("Attached to {}. Capturing {until}", processes(count)));
        }
        if let Some(Err(problem)) = workload.map(|workload| workload.start()) {
            console::warning(&problem);
            self.called_off = true;
        }
    }

    fn all(&self, test: impl Fn(&str, &Node) -> bool) -> bool {
        self.heard.iter().all(|(name, node)| test(name, node))
    }

    fn hear(&mut self, name: String, message: Message, captures: Vec<Capture>) -> Option<Heard> {
        let node = self.heard.get_mut(&name)?;
        match message {
            Message::Alive => {}
            Message::Ready(window) => (node.ready, self.window) = (true, self.window.max(window)),
            Message::Attached(count) => node.attached = Some(count),
            // That a process has nothing to stop is judged over all.
            Message::News(_) if self.orders.stopping => {}
            Message::News(mut results) => {
                localize(&name, &mut results, self.args, self.orders);
                self.news.get_or_insert_with(|| (Instant::now(), Results::default())).1.extend(*results);
            }
            Message::Update(mut update) => {
                if let Update::Window { results, .. } = &mut *update {
                    localize(&name, results, self.args, self.orders);
                }
                return Some(Heard::Update(name, update, captures));
            }
            Message::End(report) => node.report = serde_json::from_value(report).ok(),
        }
        None
    }

    fn give_orders(&mut self) {
        let overdue = self.launched.elapsed() > STRAGGLERS + self.orders.wait.unwrap_or_default();
        if !self.started && (overdue || self.all(|name, node| node.ready || self.is_out(name, node))) {
            let soon = SystemTime::now() + NOTICE;
            let time = self.orders.start_at.map_or(soon, |time| time.max(soon));
            self.roster.order(&Order::StartAt(time, self.window));
            let length =
                if self.orders.holding.is_some() { self.orders.length } else { Some(Duration::ZERO) };
            self.due = length.and_then(|length| {
                Instant::now()
                    .checked_add(time.duration_since(soon).unwrap_or_default().saturating_add(length))
            });
            self.started = true;
        }
        // A step that has not begun by now is waiting for resources that the job does not give up.
        let never_began = (overdue || self.interrupts.must_finish())
            && !self.orders.stopping
            && self.all(|_, node| !node.ready);
        let has_run = self.called_off || self.orders.workload.as_ref().is_some_and(|it| it.ends_within(0));
        if !self.finishing && (self.interrupts.must_finish() || never_began || has_run) {
            self.roster.order(&Order::Finish);
            (self.finishing, self.due) = (true, Some(Instant::now()));
        }
        let is_over = |due: Instant| due.elapsed() >= self.overtime || self.interrupts.engine.must_abandon();
        if self.letting_go.is_none() && (never_began || self.due.is_some_and(is_over)) {
            self.roster.order(&Order::LetGo);
            self.letting_go = Some(Instant::now());
        }
    }
}
