//! One node's end of a fan-out.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use attach_lib::Problem;
use attach_lib::internal::node_name;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use serde::Serialize;

use super::frame;
use super::link::TICK;
use super::wire::{BEAT, LONGEST_SILENCE, Message, Order, Request};
use crate::interrupts::Interrupts;
use crate::results::{Sink, Start, Update};
use crate::{console, spelling};

const LINGER: Duration = Duration::from_secs(2);
/// A pipe that is ready for writing takes this much without blocking.
const PIPE_BUF: usize = 4096;

/// The messages that wait for the thread that writes them, each with whoever waits for that.
static OUTGOING: OnceLock<Sender<(Message, Option<Sender<()>>)>> = OnceLock::new();

/// The line to the rocattach that started us. While a window is open, nothing waits for that one to read.
pub struct Uplink {
    orders: Receiver<Order>,
    line: Arc<Line>,
}

struct Line {
    /// Held by whoever writes to stdout.
    turn: Mutex<()>,
    /// When the lead last gave a sign of life, if it gives any.
    beat: Mutex<Option<Instant>>,
    longest_silence: OnceLock<Duration>,
    is_lost: AtomicBool,
    interrupts: Arc<Interrupts>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Line {
    fn listen(&self, others: &Sender<Order>) {
        for line in io::stdin().lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Order::Beat) => *lock(&self.beat) = Some(Instant::now()),
                Ok(Order::Finish) => self.interrupts.finish(),
                Ok(Order::LetGo) => self.interrupts.let_go(),
                Ok(order) => _ = others.send(order),
                Err(error) => console::aside(&format!("rocattach cannot read an order: {error}\n")),
            }
        }
        self.interrupts.finish();
    }

    /// Whether the lead is out of reach for good. A dead `kubectl exec` does not always close our stdin.
    fn is_lost(&self) -> bool {
        if lock(&self.beat)
            .is_some_and(|beat| beat.elapsed() > *self.longest_silence.get().unwrap_or(&LONGEST_SILENCE))
        {
            self.lose();
        }
        self.is_lost.load(Ordering::Relaxed)
    }

    fn lose(&self) {
        self.is_lost.store(true, Ordering::Relaxed);
        self.interrupts.finish();
    }

    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let stdout = io::stdout();
        while !bytes.is_empty() {
            if self.is_lost() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)], 250u8) == Ok(1) {
                match nix::unistd::write(&stdout, &bytes[..bytes.len().min(PIPE_BUF)]) {
                    Ok(written) => bytes = &bytes[written..],
                    Err(Errno::EINTR | Errno::EAGAIN) => {}
                    Err(_) => self.lose(),
                }
            }
        }
        Ok(())
    }

    /// Writes a message. The caller has the turn.
    fn say(&self, message: &Message) -> io::Result<()> {
        frame::lines(&node_name(), &serde_json::to_string(message)?)
            .iter()
            .try_for_each(|line| self.write(line.as_bytes()))
    }

    /// Writes the messages that are handed in, and a sign of life whenever there is none.
    fn speak(&self, outgoing: &Receiver<(Message, Option<Sender<()>>)>) {
        let mut next = (Message::Alive, None);
        loop {
            let turn = lock(&self.turn);
            if self.say(&next.0).is_err() {
                self.lose();
            }
            drop((turn, next));
            next = outgoing.recv_timeout(BEAT).unwrap_or((Message::Alive, None));
        }
    }
}

/// Hands a message to the thread that writes. With `waits`, it returns once that has been done or has failed.
fn post(message: Message, waits: bool) {
    let (done, written) = channel();
    if OUTGOING.get().is_some_and(|outgoing| outgoing.send((message, waits.then_some(done))).is_ok()) && waits
    {
        written.iter().for_each(drop);
    }
}

/// The bytes of files, on their way to the lead.
pub struct FileStream<'a>(&'a Line);

impl FileStream<'_> {
    /// Says that a capture follows.
    pub fn announce(&self, message: &Message) -> io::Result<()> {
        self.0.say(message)
    }
}

impl io::Write for FileStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.interrupts.engine.must_abandon() {
            self.0.lose();
        }
        self.0.write(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Uplink {
    /// Starts to take orders, and waits for the request. If they end, the lead is gone, and we finish cleanly.
    pub fn open(interrupts: &Arc<Interrupts>) -> io::Result<(Self, Request)> {
        let (sender, orders) = channel();
        let line = Arc::new(Line {
            turn: Mutex::default(),
            beat: Mutex::default(),
            longest_silence: OnceLock::new(),
            is_lost: false.into(),
            interrupts: interrupts.clone(),
        });
        let ((listener, speaker), (posts, outgoing)) = ((line.clone(), line.clone()), channel());
        OUTGOING.get_or_init(|| posts);
        Builder::new().spawn(move || listener.listen(&sender))?;
        Builder::new().spawn(move || speaker.speak(&outgoing))?;
        let uplink = Self { orders, line };
        match uplink.next(|| interrupts.must_finish()) {
            Some(Order::Run(request)) => {
                uplink.line.longest_silence.get_or_init(|| request.task.longest_silence());
                Ok((uplink, *request))
            }
            _ => Err(io::Error::other("no request has come")),
        }
    }

    fn next(&self, gives_up: impl Fn() -> bool) -> Option<Order> {
        loop {
            match self.orders.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) if !gives_up() => {}
                received => return received.ok(),
            }
        }
    }

    /// Sends a warning that cannot wait for a call's end.
    pub fn alert(problem: Problem) {
        post(Message::Updates(vec![Update::warning(problem.worded(spelling::rocattach))]), false);
    }

    /// Sends the captures that `load` writes, and which it counts. Gives, for each, whether it has arrived.
    pub fn ship(&self, load: impl FnOnce(&mut FileStream<'_>) -> io::Result<usize>) -> Vec<bool> {
        post(Message::Alive, true);
        let turn = lock(&self.line.turn);
        let count = load(&mut FileStream(&self.line)).unwrap_or_else(|error| {
            // Whatever we said now would be taken for the rest of a file.
            self.line.lose();
            console::aside(&format!("rocattach cannot send the results: {error}\n"));
            0
        });
        drop(turn);
        let orders = std::iter::from_fn(|| {
            self.next(|| self.line.is_lost() || self.line.interrupts.engine.must_abandon())
        });
        let answer = |order| if let Order::Arrived(has_arrived) = order { Some(has_arrived) } else { None };
        orders.filter_map(answer).take(count).collect()
    }

    /// Sends its last word, and stays until the lead has heard all nodes' or a moment has passed.
    ///
    /// Once any task has been killed, `srun` drops what output is still on its way when the last ends.
    pub fn end(&self, answer: &impl Serialize) {
        // The lead takes null for no answer.
        post(Message::End(serde_json::to_value(answer).unwrap_or_default()), true);
        while self.orders.recv_timeout(LINGER).is_ok() {}
    }
}

impl Sink for &Uplink {
    fn send(&mut self, updates: Vec<Update>) {
        // Between windows a lead that does not read is waited for, so that nothing piles up.
        let is_between = updates.iter().any(|update| matches!(update, Update::WindowEnded(_)));
        if !updates.is_empty() {
            post(Message::Updates(updates), is_between);
        }
    }

    fn ready(&mut self, has_work: bool, next_window: u32) -> Option<Start> {
        post(Message::Ready(next_window), false);
        match self.next(|| !has_work || self.line.interrupts.must_finish())? {
            Order::StartAt(start) => Some(start),
            _ => None,
        }
    }
}
