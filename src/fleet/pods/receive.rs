//! Reads what one pod says and sends. None of it is trusted: only files that have really arrived are listed.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::SyncSender;
use std::time::SystemTime;

use attach_lib::internal::{CaptureRecord, Inbox};
use attach_lib::{Capture, Cause, Event, Problem};

use crate::fleet::frame::{Decoder, make_safe};
use crate::fleet::link::{Downlink, read_line};
use crate::fleet::roster::Heard;
use crate::fleet::wire::{FileHeader, Message, Order};
use crate::results::Update;

const LONGEST_MESSAGE: usize = 128 << 20;

/// The reader of one pod's link.
pub struct Receiver {
    pub name: String,
    /// The arguments that point at this pod.
    pub selector: String,
    pub downlink: Downlink,
    /// Where its captures go, and of how many windows. Nothing, if the command has no results.
    pub inbox: Option<(Inbox, u64)>,
}

impl Receiver {
    /// Reads until the link closes, the lead has gone, or the pod sends what was not asked for.
    pub fn read(&self, mut from: impl BufRead, heard: &SyncSender<Heard>) -> Option<()> {
        let (mut decoder, mut windows) = (Decoder::new(LONGEST_MESSAGE), 0);
        loop {
            let Some((_, json)) = decoder.take(&read_line(&mut from)?) else { continue };
            let mut value = serde_json::from_str(&json).ok()?;
            make_safe(&mut value);
            let message = match serde_json::from_value(value).ok()? {
                Message::Capture { record, files, bytes } => {
                    // What could not be ended in the last window may follow it.
                    let (inbox, _) = self.inbox.as_ref().filter(|(_, most)| windows <= *most)?;
                    Message::Updates(self.receive(inbox, *record, (files, bytes), &mut from))
                }
                Message::Updates(mut updates) => {
                    updates.retain_mut(is_credible);
                    windows +=
                        updates.iter().filter(|update| matches!(update, Update::WindowEnded(_))).count()
                            as u64;
                    Message::Updates(updates)
                }
                message => message,
            };
            heard.send(Heard::Said(self.name.clone(), message)).ok()?;
        }
    }

    /// Takes one capture, and tells the pod whether it may remove it.
    fn receive(
        &self,
        inbox: &Inbox,
        mut record: CaptureRecord,
        sizes: (u64, u64),
        from: &mut impl Read,
    ) -> Vec<Update> {
        record.process.host.clone_from(&self.name);
        let (process, times) = (record.process.clone(), (record.attached_at, record.detached_at));
        let taken = take(inbox, record, sizes, from);
        self.downlink.order(&Order::Arrived(taken.is_ok()));
        match taken {
            Ok(mut capture) => {
                (capture.attached, capture.detached) = (times.0, times.1.or(Some(SystemTime::now())));
                let warnings = std::mem::take(&mut capture.warnings).into_iter().map(Event::Warning);
                warnings
                    .chain([Event::Delivered(capture)])
                    .map(|event| Update::Event(Some(process.clone()), event))
                    .collect()
            }
            Err(why) => {
                let message = format!("the results of pid {} have not arrived: {}", process.pid, why.message);
                let problem =
                    Problem::new(Cause::Output, message).details(why.details).detail("The pod keeps them.");
                vec![Update::failure(
                    &process,
                    problem.fix(format!("`rocattach stop {} -d DIR` fetches them.", self.selector)),
                )]
            }
        }
    }
}

/// Whether an update is one that a pod can make. It cannot speak of files or directories of ours.
fn is_credible(update: &mut Update) -> bool {
    match update {
        Update::Event(_, Event::Delivered(capture)) => return capture.files.is_empty(),
        Update::Event(_, Event::Attached { directory, .. }) => *directory = None,
        Update::Counted(..) | Update::Removed(_) => return false,
        _ => {}
    }
    true
}

/// After a failure the rest of the files are passed over, so that the next capture can follow.
fn take(
    inbox: &Inbox,
    record: CaptureRecord,
    (files, mut bytes): (u64, u64),
    from: &mut impl Read,
) -> Result<Capture, Problem> {
    let failed = |error: io::Error| Problem::new(Cause::Output, error.to_string());
    let mut arrival = inbox.begin(record, bytes);
    for _ in 0..files {
        let file = FileHeader::read(from).map_err(failed)?;
        bytes = bytes
            .checked_sub(file.bytes)
            .ok_or_else(|| failed(io::Error::other("they are larger than was announced")))?;
        let mut content = from.take(file.bytes);
        arrival = arrival.and_then(|mut arrival| {
            arrival.add(&file.path, (file.bytes, file.mode), &mut content).map(|()| arrival).map_err(failed)
        });
        io::copy(&mut content, &mut io::sink()).map_err(failed)?;
    }
    arrival?.finish().map_err(failed)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::mpsc::sync_channel;

    use serde_json::json;

    use super::*;
    use crate::fleet::frame;
    use crate::fleet::link::Link;

    #[test]
    fn a_file_that_is_cut_short_or_lies_outside_its_capture_fails_it_and_leaves_nothing() {
        for (path, content, arrives) in
            [("a", "four", true), ("a", "fou", false), ("../a", "four", false), ("/a", "four", false)]
        {
            let capture =
                json!({"Capture": {"record": {"pid": 7, "title": "\x1b[2J"}, "files": 1, "bytes": 4}});
            let mut stream = frame::lines("any", &capture.to_string()).concat().into_bytes();
            FileHeader { path: path.into(), bytes: 4, mode: 0 }.write(&mut stream).unwrap();
            stream.extend(content.bytes());

            let (out, (events, heard)) = (tempfile::tempdir().unwrap(), sync_channel(9));
            let (_link, pipes) = Link::start(&mut Command::new("cat")).unwrap();
            let (downlink, inbox) =
                (Downlink::open(pipes.to, false).unwrap(), Some((Inbox::new(out.path(), None).unwrap(), 1)));
            Receiver { name: "pod".into(), selector: String::new(), downlink, inbox }
                .read(&stream[..], &events);

            let Ok(Heard::Said(_, Message::Updates(updates))) = heard.try_recv() else {
                panic!("{path}: no update")
            };
            let [Update::Event(Some(process), event)] = &updates[..] else { panic!("{updates:?}") };
            assert_eq!(
                (matches!(event, Event::Delivered(_)), process.title.as_str()),
                (arrives, r"\x1b[2J"),
                "{path}"
            );
            let expected = Vec::from_iter(arrives.then(|| out.path().join("pod-pid7-capture1/a")));
            assert_eq!(elf_fixtures::files_under(&out), expected, "{path}");
        }
    }
}
