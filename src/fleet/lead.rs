//! The leading end of a fan-out: gives the orders and gathers the nodes' reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant, SystemTime};

use attach_lib::{Cause, Problem};

use super::Orders;
use super::merge::{Node, localize, merge};
use super::nodes::{Nodes, short};
use super::srun::Srun;
use super::wire::{Message, Order};
use crate::args::CommonArgs;
use crate::console;
use crate::interrupts::Interrupts;
use crate::keyboard::{self, Typed};
use crate::render::{self, News, left_open, processes, seconds};
use crate::results::{Outcome, Results, Update};

/// How long after the last node is ready they all attach: time for the order to reach them.
const NOTICE: Duration = Duration::from_millis(500);
/// How long the nodes that are ready wait for the others, on top of `--wait`.
const STRAGGLERS: Duration = Duration::from_secs(60);
/// How long `srun` gets to end once the nodes have been told to let go.
const LAST_WORDS: Duration = Duration::from_secs(4);
const LONGEST_REPORT: usize = 256 << 20;

/// Runs this same command on every node, and gives the merged report.
pub fn fan_out(nodes: &Nodes, args: &CommonArgs, orders: &Orders, interrupts: &Arc<Interrupts>) -> Results {
    let mut news = News::from_nodes();
    let mut report = match Srun::start(nodes) {
        Ok(srun) => {
            let mut lead = Lead::new(srun, nodes, args, orders, interrupts);
            let line = |elapsed| format!("waiting for the nodes: {}", seconds(elapsed));
            // Enter would leave a line of progress behind, and a command has the terminal to itself.
            let is_quiet = orders.enter || orders.workload.is_some();
            while let Some(heard) =
                if is_quiet { lead.listen() } else { console::with_progress(line, || lead.listen()) }
            {
                match heard {
                    Heard::Attached(count) => lead.announce(count),
                    Heard::Update(update) => {
                        if let Update::Window { results, .. } = &*update {
                            news.trim(nodes.names.len() * results.processes.len().max(1));
                            news.tell(results);
                        }
                        render::update(&update, args.format(), true);
                    }
                }
            }
            merge(lead.heard, &lead.srun.end(lead.letting_go.is_some()), nodes, args, orders)
        }
        Err(error) => Results::of_error(Problem::new(Cause::System, format!("cannot run srun: {error}"))),
    };
    report
        .processes
        .sort_by(|a, b| (a.who.rank, &a.who.host, a.who.pid).cmp(&(b.who.rank, &b.who.host, b.who.pid)));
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
    Update(Box<Update>),
}

struct Lead<'a> {
    srun: Srun,
    heard: BTreeMap<String, Node>,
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
        srun: Srun,
        nodes: &Nodes,
        args: &'a CommonArgs,
        orders: &'a Orders,
        interrupts: &'a Arc<Interrupts>,
    ) -> Self {
        let heard: BTreeMap<_, _> =
            nodes.names.iter().map(|name| (short(name).to_owned(), Node::default())).collect();
        console::status(&format!(
            "Running on {} node{} of job {} through srun.",
            heard.len(),
            if heard.len() == 1 { "" } else { "s" },
            nodes.job
        ));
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
            srun,
            heard,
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

    /// Listens and gives orders until there is something to say, or until `srun` has ended.
    fn listen(&mut self) -> Option<Heard> {
        while self.letting_go.is_none_or(|since| since.elapsed() < LAST_WORDS) {
            let update = match self.srun.line() {
                Ok(line) => self.hear(&line),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            self.give_orders();
            if let Some(update) = update {
                return Some(Heard::Update(Box::new(update)));
            }
            if !self.announced
                && self.all(|node| node.attached.is_some() || node.ended || (self.started && !node.ready))
            {
                self.announced = true;
                let counts = self.heard.values().filter_map(|node| node.attached);
                return Some(Heard::Attached(counts.fold(0, usize::saturating_add)));
            }
        }
        None
    }

    /// Says that the first window is open, and starts the command if there is one and no node is missing.
    fn announce(&mut self, count: usize) {
        let workload = self.orders.workload.as_ref();
        self.called_off = workload.is_some()
            && (count == 0 || self.finishing || !self.all(|node| node.is_whole(self.args, self.orders)));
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

    fn all(&self, test: impl Fn(&Node) -> bool) -> bool {
        self.heard.values().all(test)
    }

    fn hear(&mut self, line: &str) -> Option<Update> {
        let (name, message) = Message::parse(line)?;
        let node = self.heard.get_mut(name)?;
        match message {
            Message::Ready(window) => (node.ready, self.window) = (true, self.window.max(window)),
            Message::Attached(count) => node.attached = Some(count),
            Message::Piece(piece) if node.json.len() < LONGEST_REPORT => node.json += &piece,
            Message::Piece(_) => {}
            Message::Update => {
                let mut update = serde_json::from_str(&std::mem::take(&mut node.json)).ok()?;
                if let Update::Window { results, .. } = &mut update {
                    localize(name, results, self.args, self.orders);
                }
                return Some(update);
            }
            Message::End => node.ended = true,
        }
        if node.ended && self.all(|node| node.ended) {
            self.srun.dismiss();
        }
        None
    }

    fn give_orders(&mut self) {
        let overdue = self.launched.elapsed() > STRAGGLERS + self.orders.wait.unwrap_or_default();
        if !self.started && (overdue || self.all(|node| node.ready || node.ended)) {
            let soon = SystemTime::now() + NOTICE;
            let time = self.orders.start_at.map_or(soon, |time| time.max(soon));
            self.srun.order(Order::StartAt(time, self.window));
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
            && self.all(|node| !node.ready);
        let has_run = self.called_off || self.orders.workload.as_ref().is_some_and(|it| it.ends_within(0));
        if !self.finishing && (self.interrupts.must_finish() || never_began || has_run) {
            self.srun.order(Order::Finish);
            (self.finishing, self.due) = (true, Some(Instant::now()));
        }
        let is_over = |due: Instant| due.elapsed() >= self.overtime || self.interrupts.engine.must_abandon();
        if self.letting_go.is_none() && (never_began || self.due.is_some_and(is_over)) {
            self.srun.order(Order::LetGo);
            self.letting_go = Some(Instant::now());
        }
    }
}
