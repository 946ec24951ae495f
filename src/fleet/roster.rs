//! The nodes of one command, the links to them, and which of them still answer.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use attach_lib::Problem;

use super::link::{Downlink, Link, TICK};
use super::wire::{BEAT, Message, Order};

/// How long a node may take to begin, and how long those that are ready wait for the others on top of `--wait`.
pub const STRAGGLERS: Duration = Duration::from_secs(60);

/// What the reader of a link has to say.
pub enum Heard {
    /// A node's message.
    Said(String, Message),
    /// Nothing more will come from these nodes.
    Closed(Vec<String>),
}

/// The stream from one node. Each read is a sign of life, and so is the time that we spend on what we have read.
pub struct Watched<R> {
    stream: R,
    /// Odd while a read waits.
    pub reads: Arc<AtomicU64>,
}

impl<R> Watched<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, reads: Arc::default() }
    }
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        let read = self.stream.read(buffer);
        self.reads.fetch_add(1, Ordering::Relaxed);
        read
    }
}

#[derive(Default)]
struct Liveness {
    /// The count of its stream's reads, if it has one of its own, and that count at the last look.
    reads: Option<(Arc<AtomicU64>, u64)>,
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
    nodes: BTreeMap<String, Liveness>,
    heard: (SyncSender<Heard>, Receiver<Heard>),
    /// The time that we have listened, which leaves out that for which we were suspended.
    clock: Duration,
    longest_silence: Duration,
}

impl Roster {
    pub fn new(has_pods: bool, longest_silence: Duration) -> Self {
        let (heard, clock) = (sync_channel(64), Duration::ZERO);
        Self {
            has_pods,
            unreached: Vec::new(),
            links: Vec::new(),
            nodes: BTreeMap::new(),
            heard,
            clock,
            longest_silence,
        }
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
        read: impl FnOnce(&SyncSender<Heard>) + Send + 'static,
    ) -> std::io::Result<()> {
        let (sender, closed) = (self.heard.0.clone(), names.clone());
        std::thread::Builder::new().spawn(move || {
            read(&sender);
            let _ = sender.send(Heard::Closed(closed));
        })?;
        for name in names {
            self.nodes.insert(name, Liveness { link: self.links.len(), ..Liveness::default() });
        }
        self.links.push((link, downlink));
        Ok(())
    }

    /// Counts what happens on a node's own stream as a sign of life.
    pub fn watch(&mut self, name: &str, reads: Arc<AtomicU64>) {
        self.nodes.entry(name.into()).or_default().reads = Some((reads, 0));
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.nodes.keys()
    }

    /// The next message of any node that is more than a sign of life, waiting a moment for one.
    pub fn hear(&mut self) -> Option<(String, Message)> {
        for node in self.nodes.values_mut().filter(|node| node.heard.is_some()) {
            if let Some((reads, before)) = &mut node.reads {
                let now = reads.load(Ordering::Relaxed);
                if std::mem::replace(before, now) != now || now.is_multiple_of(2) {
                    node.heard = Some(self.clock);
                }
            }
        }
        let (start, before) = (Instant::now(), self.clock);
        loop {
            let event = self.heard.1.recv_timeout(TICK.checked_sub(start.elapsed())?);
            self.clock = before + start.elapsed().min(BEAT);
            match event.ok()? {
                Heard::Said(name, message) => {
                    self.nodes.get_mut(&name)?.heard = Some(self.clock);
                    if !matches!(message, Message::Alive) {
                        return Some((name, message));
                    }
                }
                Heard::Closed(names) => {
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
        let node = &self.nodes[name];
        node.is_closed || self.clock > node.heard.map_or(STRAGGLERS, |heard| heard + self.longest_silence)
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
        self.await_closing(if all_ended { self.longest_silence } else { BEAT });
        for node in self.nodes.values().filter(|node| !node.is_closed) {
            self.links[node.link].0.kill();
        }
        // A reader that is cut off removes the half of a capture that it has.
        self.await_closing(BEAT);
        let complaints: Vec<_> =
            self.links.drain(..).map(|(link, _)| link.end().unwrap_or_else(|it| it)).collect();
        let links: BTreeMap<_, _> = self.nodes.iter().map(|(name, node)| (name.clone(), node.link)).collect();
        move |name| complaints[links[name]].clone()
    }

    fn await_closing(&mut self, limit: Duration) {
        let start = Instant::now();
        while start.elapsed() < limit && self.nodes.values().any(|node| !node.is_closed) {
            self.hear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_that_we_spend_on_a_nodes_files_is_no_silence_of_its() {
        let (mut roster, stream) = (Roster::new(true, Duration::ZERO), Watched::new(io::empty()));
        roster.watch("pod", stream.reads.clone());
        roster.nodes.get_mut("pod").unwrap().heard = Some(Duration::ZERO);
        roster.longest_silence = 2 * BEAT;
        let mut is_silent_later = || {
            roster.hear();
            roster.clock += 10 * BEAT;
            roster.hear();
            roster.is_silent("pod")
        };
        assert!(!is_silent_later());
        stream.reads.store(1, Ordering::Relaxed);
        assert!(is_silent_later());
    }
}
