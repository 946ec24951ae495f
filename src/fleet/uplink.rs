//! One node's end of a fan-out.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use attach_lib::host_name;

use super::wire::{Message, Order};
use crate::interrupts::Interrupts;
use crate::results::{Results, Update};

const LINGER: Duration = Duration::from_secs(2);

/// The line to the rocattach that started us.
pub struct Uplink {
    start: Receiver<(SystemTime, u32)>,
    interrupts: Arc<Interrupts>,
}

impl Uplink {
    /// Starts to take orders. If they end, the lead is gone, and we finish cleanly.
    pub fn open(interrupts: &Arc<Interrupts>) -> Self {
        let (sender, start) = channel();
        let listener = interrupts.clone();
        let listen = move || {
            for order in io::stdin().lines().map_while(Result::ok).filter_map(|line| Order::parse(&line)) {
                match order {
                    Order::StartAt(time, window) => _ = sender.send((time, window)),
                    Order::Finish => listener.finish(),
                    Order::LetGo => listener.let_go(),
                }
            }
            listener.finish();
        };
        if std::thread::Builder::new().spawn(listen).is_err() {
            interrupts.finish();
        }
        Self { start, interrupts: interrupts.clone() }
    }

    fn say(&self, messages: &[Message]) {
        let node = host_name();
        for message in messages {
            let _ = io::stdout().write_all(message.line(&node).as_bytes());
        }
    }

    /// Reports that the checks are done. If there is anything to attach to, waits for its time and number.
    pub fn ready(&self, has_work: bool, window: u32) -> Option<(SystemTime, u32)> {
        self.say(&[Message::Ready(window)]);
        while has_work && !self.interrupts.must_finish() {
            match self.start.recv_timeout(Duration::from_millis(100)) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
        }
        None
    }

    /// Reports the first attach.
    pub fn attached(&self, count: usize) {
        self.say(&[Message::Attached(count)]);
    }

    /// Sends an update.
    pub fn update(&self, update: &Update) {
        self.say(&Message::carrying(&serde_json::to_string(update).unwrap_or_default(), Message::Update));
    }

    /// Sends the final report, and stays until the lead has all reports or a moment has passed.
    ///
    /// Once any task has been killed, `srun` drops what output is still on its way when the last ends.
    pub fn send(&self, report: &Results) {
        self.say(&Message::carrying(&serde_json::to_string(report).unwrap_or_default(), Message::End));
        while self.start.recv_timeout(LINGER).is_ok() {}
    }
}
