//! The sink of a node in a pod: updates go up as they come, and captures with their files between the windows.

use std::io::{self, Read};
use std::path::PathBuf;

use attach_lib::internal::text::for_terminal;
use attach_lib::internal::{CaptureDir, CaptureRecord};
use attach_lib::{Cause, Event, Problem};

use super::outbox::Outbox;
use crate::fleet::uplink::{FileStream, Uplink};
use crate::fleet::wire::{FileHeader, Message};
use crate::results::{Sink, Start, Update};

pub struct PodSink<'a> {
    uplink: &'a Uplink,
    /// The outbox, until what waits there has been added. Only a `stop` fetches that.
    fetches: Option<&'a Outbox>,
    /// The captures that are yet to be sent.
    captures: Vec<(PathBuf, CaptureRecord)>,
}

impl<'a> PodSink<'a> {
    pub fn new(uplink: &'a Uplink, outbox: &'a Outbox, is_stop: bool) -> Self {
        Self { uplink, fetches: is_stop.then_some(outbox), captures: Vec::new() }
    }

    /// Adds the captures that earlier commands have left, each with how its record says that it ended.
    fn add_waiting(&mut self, outbox: &Outbox) {
        let (mut updates, mut earlier) = (Vec::new(), Vec::new());
        for waiting in outbox.waiting() {
            match waiting {
                Ok((path, _)) if self.captures.iter().any(|(own, _)| *own == path) => {}
                Ok((path, record)) => {
                    updates.push(match record.flaw() {
                        Some(flaw) => Update::failure(&record.process, flaw),
                        None => Update::Event(Some(record.process.clone()), Event::Detached),
                    });
                    earlier.push((path, record));
                }
                Err(problem) => updates.push(Update::error(problem)),
            }
        }
        self.captures.splice(..0, earlier);
        self.uplink.send(updates);
    }

    /// Sends the captures, and removes those that have arrived.
    pub fn ship(&mut self) {
        if let Some(outbox) = self.fetches.take() {
            self.add_waiting(outbox);
        }
        let (mut sent, mut updates) = (Vec::new(), Vec::new());
        let arrived = self.uplink.ship(|stream| {
            for (path, record) in self.captures.drain(..) {
                match CaptureDir::open(&path).and_then(|capture| Ok((headers(&capture)?, capture))) {
                    Ok((files, capture)) => {
                        write(stream, &capture, record, &files)?;
                        sent.push(capture);
                    }
                    Err(error) => {
                        let message = format!("cannot read {}: {error}", for_terminal(&path));
                        updates.push(Update::failure(&record.process, Problem::new(Cause::Output, message)));
                    }
                }
            }
            Ok(sent.len())
        });
        for (capture, _) in sent.iter().zip(arrived).filter(|(_, has_arrived)| *has_arrived) {
            if let Err(error) = capture.remove(|_, _| true) {
                let message =
                    format!("{} has arrived, and cannot be removed: {error}", for_terminal(capture.path()));
                updates.push(Update::warning(Problem::new(Cause::Output, message)));
            }
        }
        self.uplink.send(updates);
    }
}

fn headers(capture: &CaptureDir) -> io::Result<Vec<FileHeader>> {
    Ok(capture
        .files()?
        .into_iter()
        .map(|(path, stat)| FileHeader { path, bytes: stat.st_size as u64, mode: stat.st_mode })
        .collect())
}

fn write(
    stream: &mut FileStream<'_>,
    capture: &CaptureDir,
    record: CaptureRecord,
    files: &[FileHeader],
) -> io::Result<()> {
    let bytes = files.iter().map(|file| file.bytes).fold(0, u64::saturating_add);
    stream.announce(&Message::Capture { record: record.into(), files: files.len() as u64, bytes })?;
    for file in files {
        file.write(stream)?;
        if io::copy(&mut capture.open_file(&file.path)?.take(file.bytes), stream)? < file.bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

impl Sink for PodSink<'_> {
    fn send(&mut self, mut updates: Vec<Update>) {
        if updates.iter().any(|update| matches!(update, Update::WindowEnded(_))) {
            self.ship();
        }
        updates.retain(|update| match update {
            Update::Event(_, Event::Delivered(capture)) if !capture.files.is_empty() => {
                self.captures.push((capture.directory.clone(), (*capture.record).clone()));
                false
            }
            _ => true,
        });
        self.uplink.send(updates);
    }

    fn ready(&mut self, has_work: bool, next_window: u32) -> Option<Start> {
        self.uplink.ready(has_work, next_window)
    }
}
