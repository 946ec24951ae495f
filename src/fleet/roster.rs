//! The nodes of one command, the links to them, and which of them still answer.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use attach_lib::{Capture, Problem};

use super::link::{Downlink, Link, TICK};
use super::wire::{BEAT, LONGEST_SILENCE, Message, Order};

/// How long a node may take to begin, and how long those that are ready wait for the others on top of `--wait`.
pub const STRAGGLERS: Duration = Duration::from_secs(60);

/// What the reader of a link has to say.
pub enum Event {
    /// A node's message, and the captures that have arrived with it.
    Said(String, Message, Vec<Capture>),
    /// Nothing more will come from these nodes.
    Closed(Vec<String>),
}

#[derive(Default)]
struct Pulse {
    /// When it was last heard, by the roster's clock.
    heard: Option<Duration>,
    is_closed: bool,
    link: usize,
}

pub struct Roster {
    /// Whether the nodes are pods.
    pub has_pods: bool,
    /// Why further nodes were not reached.
    pub unreached: Vec<Problem>,
    links: Vec<(Link, Downlink)>,
    nodes: BTreeMap<String, Pulse>,
    events: (SyncSender<Event>, Receiver<Event>),
    /// The time that we have listened, which leaves out that for which we were suspended.
    clock: Duration,
}

impl Roster {
    pub fn of_nodes() -> Self {
        let (events, clock) = (sync_channel(64), Duration::ZERO);
        Self {
            has_pods: false,
            unreached: Vec::new(),
            links: Vec::new(),
            nodes: BTreeMap::new(),
            events,
            clock,
        }
    }

    pub fn of_pods() -> Self {
        Self { has_pods: true, ..Self::of_nodes() }
    }

    /// What a node is called.
    pub fn noun(&self) -> &'static str {
        if self.has_pods { "pod" } else { "node" }
    }

    /// Adds a link to these nodes. `read` gets a thread, and returns when the link has closed.
    pub fn add(
        &mut self,
        (link, downlink): (Link, Downlink),
        names: Vec<String>,
        read: impl FnOnce(&SyncSender<Event>) + Send + 'static,
    ) -> std::io::Result<()> {
        let (sender, closed) = (self.events.0.clone(), names.clone());
        std::thread::Builder::new().spawn(move || {
            read(&sender);
            let _ = sender.send(Event::Closed(closed));
        })?;
        let pulse = |name| (name, Pulse { link: self.links.len(), ..Pulse::default() });
        self.nodes.extend(names.into_iter().map(pulse));
        self.links.push((link, downlink));
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.nodes.keys()
    }

    /// The next message of any node that is more than a sign of life, waiting a moment for one.
    pub fn hear(&mut self) -> Option<(String, Message, Vec<Capture>)> {
        let (start, before) = (Instant::now(), self.clock);
        loop {
            let event = self.events.1.recv_timeout(TICK.checked_sub(start.elapsed())?);
            self.clock = before + start.elapsed().min(BEAT);
            match event.ok()? {
                Event::Said(name, message, captures) => {
                    self.nodes.get_mut(&name)?.heard = Some(self.clock);
                    if !matches!(message, Message::Alive) {
                        return Some((name, message, captures));
                    }
                }
                Event::Closed(names) => {
                    for name in names {
                        self.nodes.get_mut(&name)?.is_closed = true;
                    }
                    return None;
                }
            }
        }
    }

    /// Whether nothing more can come from a node.
    pub fn is_closed(&self, name: &str) -> bool {
        self.nodes[name].is_closed
    }

    /// Whether that is so, or it has been silent for too long.
    pub fn is_silent(&self, name: &str) -> bool {
        let pulse = &self.nodes[name];
        pulse.is_closed || self.clock > pulse.heard.map_or(STRAGGLERS, |heard| heard + LONGEST_SILENCE)
    }

    /// Sends an order to every node.
    pub fn order(&self, order: &Order) {
        for (_, downlink) in &self.links {
            downlink.order(order);
        }
    }

    /// Dismisses the nodes, and ends the links: gently if `all_ended`. Gives what each node's link complained of.
    pub fn end(&mut self, all_ended: bool) -> impl Fn(&str) -> Vec<String> + use<> {
        for (_, downlink) in &self.links {
            downlink.dismiss();
        }
        self.await_closing(if all_ended { LONGEST_SILENCE } else { BEAT });
        for pulse in self.nodes.values().filter(|pulse| !pulse.is_closed) {
            self.links[pulse.link].0.kill();
        }
        // A reader that is cut off removes the half of a capture that it has.
        self.await_closing(BEAT);
        let complaints: Vec<_> =
            self.links.drain(..).map(|(link, _)| link.end().unwrap_or_else(|it| it)).collect();
        let links: BTreeMap<_, _> =
            self.nodes.iter().map(|(name, pulse)| (name.clone(), pulse.link)).collect();
        move |name| complaints[links[name]].clone()
    }

    fn await_closing(&mut self, limit: Duration) {
        let start = Instant::now();
        while start.elapsed() < limit && self.nodes.values().any(|pulse| !pulse.is_closed) {
            self.hear();
        }
    }
}
