//! One node's end of a fan-out.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant, SystemTime};

use attach_lib::host_name;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use serde::Serialize;

use super::frame;
use super::link::TICK;
use super::wire::{BEAT, LONGEST_SILENCE, Message, Order, Request};
use crate::interrupts::Interrupts;
use crate::results::{Results, Update};

const LINGER: Duration = Duration::from_secs(2);
/// A pipe that is ready for writing takes this much without blocking.
const PIPE_BUF: usize = 4096;

type Said<'a> = Message<&'a Update, &'a Results>;

/// The line to the rocattach that started us.
pub struct Uplink {
    orders: Receiver<Order>,
    line: Arc<Line>,
}

struct Line {
    /// Held by whoever writes to stdout.
    turn: Mutex<()>,
    /// When the lead last gave a sign of life, if it gives any.
    beat: Mutex<Option<Instant>>,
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
                Err(error) => eprintln!("rocattach cannot read an order: {error}"),
            }
        }
        self.interrupts.finish();
    }

    /// Whether the lead is out of reach for good. A dead `kubectl exec` does not always close our stdin.
    fn is_lost(&self) -> bool {
        if lock(&self.beat).is_some_and(|beat| beat.elapsed() > LONGEST_SILENCE) {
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

    /// Says something, and keeps the turn.
    fn say(&self, message: &Said<'_>) -> MutexGuard<'_, ()> {
        let turn = lock(&self.turn);
        for line in frame::lines(&host_name(), &serde_json::to_string(message).unwrap_or_default()) {
            let _ = self.write(line.as_bytes());
        }
        turn
    }
}

/// The bytes of files, on their way to the lead.
pub struct Cargo<'a>(&'a Line);

impl io::Write for Cargo<'_> {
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
            is_lost: false.into(),
            interrupts: interrupts.clone(),
        });
        let (listener, heart) = (line.clone(), line.clone());
        Builder::new().spawn(move || listener.listen(&sender))?;
        Builder::new().spawn(move || {
            while !heart.is_lost() {
                drop(heart.say(&Message::Alive));
                std::thread::sleep(BEAT);
            }
        })?;
        let uplink = Self { orders, line };
        match uplink.next(|| interrupts.must_finish()) {
            Some(Order::Run(request)) => Ok((uplink, *request)),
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

    /// Reports that the checks are done. If there is anything to attach to, waits for its time and number.
    pub fn ready(&self, has_work: bool, window: u32) -> Option<(SystemTime, u32)> {
        drop(self.line.say(&Message::Ready(window)));
        match self.next(|| !has_work || self.line.interrupts.must_finish())? {
            Order::StartAt(time, window) => Some((time, window)),
            _ => None,
        }
    }

    /// Reports the first attach.
    pub fn attached(&self, count: usize) {
        drop(self.line.say(&Message::Attached(count)));
    }

    /// Sends the results so far, for the problems in them to be told.
    pub fn news(&self, results: &Results) {
        drop(self.line.say(&Message::News(results)));
    }

    /// Sends an update.
    pub fn update(&self, update: &Update) {
        drop(self.line.say(&Message::Update(update)));
    }

    /// Sends a window and then its files, which `load` writes. Gives, for each capture, whether it has arrived.
    pub fn ship(&self, window: &Update, load: impl FnOnce(&mut Cargo<'_>) -> io::Result<()>) -> Vec<bool> {
        let turn = self.line.say(&Message::Update(window));
        if let Err(error) = load(&mut Cargo(&self.line)) {
            // Whatever we said now would be taken for the rest of a file.
            self.line.lose();
            eprintln!("rocattach cannot send the results: {error}");
        }
        drop(turn);
        while let Some(order) =
            self.next(|| self.line.is_lost() || self.line.interrupts.engine.must_abandon())
        {
            if let Order::Arrived(arrived) = order {
                return arrived;
            }
        }
        Vec::new()
    }

    /// Sends the final report, and stays until the lead has all reports or a moment has passed.
    ///
    /// Once any task has been killed, `srun` drops what output is still on its way when the last ends.
    pub fn send(&self, report: &impl Serialize) {
        drop(self.line.say(&Message::End(serde_json::to_value(report).unwrap_or_default())));
        while self.orders.recv_timeout(LINGER).is_ok() {}
    }
}
