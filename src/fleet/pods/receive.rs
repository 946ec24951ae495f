//! Reads what one pod says and sends. None of it is trusted: rows get the files that have really arrived.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use attach_lib::text::unicode;
use attach_lib::{Arrival, Capture, Cause, Identity, Inbox, Problem};

use crate::fleet::frame::{Decoder, make_safe};
use crate::fleet::link::{Downlink, read_line};
use crate::fleet::roster::Event;
use crate::fleet::wire::{BEAT, Message, Order};
use crate::report::RECORD;
use crate::results::{CaptureRow, FileRow, Results, Totals, Update};

const LONGEST_MESSAGE: usize = 16 << 20;
const LONGEST_RECORD: u64 = 1 << 20;
/// How many windows the slowest pod may lag behind, and still share their numbers.
const MOST_WINDOWS: usize = 1000;

/// The output directory, in which the same window of all pods gets the same number.
pub struct Windows {
    first: Inbox,
    /// How many a pod may send.
    most: u64,
    /// By the cycle, and by how many newer captures of a process come with this one.
    open: Mutex<BTreeMap<(u64, usize), Inbox>>,
}

impl Windows {
    pub fn new(directory: &Path, most: u64) -> Result<Self, Problem> {
        Ok(Self { first: Inbox::new(directory)?, most, open: Mutex::default() })
    }

    fn inbox(&self, key: (u64, usize)) -> Inbox {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if open.len() > MOST_WINDOWS {
            open.pop_first();
        }
        open.entry(key).or_insert_with(|| self.first.further()).clone()
    }
}

/// The reader of one pod's link.
pub struct Receiver {
    pub name: String,
    /// The arguments that point at this pod.
    pub selector: String,
    pub downlink: Downlink,
    /// Nothing, if the command has no results.
    pub windows: Option<Arc<Windows>>,
}

/// A stream whose every byte is a sign of life.
struct BeatingReader<'a, R> {
    stream: R,
    told: Instant,
    tell: &'a dyn Fn(),
}

impl<R: Read> Read for BeatingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.told.elapsed() > BEAT {
            (self.tell)();
            self.told = Instant::now();
        }
        self.stream.read(buffer)
    }
}

impl Receiver {
    /// Reads until the link closes, or the pod sends what was not asked for.
    pub fn read(&self, mut from: impl BufRead, events: &SyncSender<Event>) {
        let say = |message, captures| drop(events.send(Event::Said(self.name.clone(), message, captures)));
        let (mut decoder, mut count) = (Decoder::new(LONGEST_MESSAGE), 0);
        while let Some(line) = read_line(&mut from) {
            let Some((_, json)) = decoder.take(&line) else { continue };
            let Some(mut message) = self.parse(&json) else { return };
            let mut captures = Vec::new();
            if let Message::Update(update) = &mut message
                && let Update::Window { results, .. } = &mut **update
            {
                count += 1;
                let Some(windows) = self.windows.as_ref().filter(|windows| count <= windows.most) else {
                    return;
                };
                let tell = || say(Message::Alive, Vec::new());
                let mut from = BeatingReader { stream: &mut from, told: Instant::now(), tell: &tell };
                captures = self.receive(results, &mut from, |age| windows.inbox((count, age)));
            }
            say(message, captures);
        }
    }

    fn parse(&self, json: &str) -> Option<Message> {
        let mut value = serde_json::from_str(json).ok()?;
        make_safe(&mut value, &|text| {
            let point = |text: String, verb| {
                text.replace(&format!("`rocattach {verb}"), &format!("`rocattach {verb} {}", self.selector))
            };
            ["stop", "list", "doctor"].into_iter().fold(text, point)
        });
        name_host(&mut value, &self.name);
        serde_json::from_value(value).ok()
    }

    /// Takes the files that a window lists, and tells the pod which captures it may remove.
    fn receive(
        &self,
        results: &mut Results,
        from: &mut impl Read,
        inbox: impl Fn(usize) -> Inbox,
    ) -> Vec<Capture> {
        let (mut captures, mut arrived) = (Vec::new(), Vec::new());
        for row in &mut results.processes {
            let (mut failure, count) = (None, row.captures.len());
            row.totals = Totals::default();
            for (index, listed) in row.captures.iter_mut().enumerate() {
                let (directory, files) = (listed.directory.take(), std::mem::take(&mut listed.files));
                listed.contents = None;
                if !files.is_empty() {
                    let directory = directory.unwrap_or_default();
                    let taken = take(&inbox(count - index - 1), &row.who, directory.as_ref(), &files, from);
                    arrived.push(taken.is_ok());
                    match taken {
                        Ok(capture) => {
                            listed.directory = Some(unicode(&capture.directory));
                            listed.files = CaptureRow::from(&capture).files;
                            captures.push(capture);
                        }
                        Err(problem) => failure = Some(problem),
                    }
                }
                if listed.detached_at.is_some() {
                    row.totals.add(Totals::of(listed));
                }
            }
            if let Some(why) = failure {
                let message = format!("the results of pid {} have not arrived: {}", row.who.pid, why.message);
                let problem =
                    Problem::new(Cause::Output, message).details(why.details).detail("The pod keeps them.");
                row.fail(problem.fix(format!("`rocattach stop {} -d DIR` fetches them.", self.selector)));
            }
        }
        self.downlink.order(&Order::Arrived(arrived));
        captures
    }
}

/// A pod's host name may be its node's, or anything else.
fn name_host(value: &mut serde_json::Value, name: &str) {
    if let Some(items) = value.as_array_mut() {
        items.iter_mut().for_each(|item| name_host(item, name));
    }
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        if key == "host" {
            *field = name.into();
        } else {
            name_host(field, name);
        }
    }
}

/// Takes one capture. After a failure the rest of its bytes are passed over, so that the next can follow.
fn take(
    inbox: &Inbox,
    who: &Identity,
    directory: &Path,
    files: &[FileRow],
    from: &mut impl Read,
) -> Result<Capture, Problem> {
    let bytes = files.iter().map(|file| file.bytes).fold(0, u64::saturating_add);
    let mut from = from.take(bytes);
    let taken = inbox.begin(who, bytes).and_then(|arrival| {
        fill(arrival, directory, files, &mut from)
            .map_err(|error| Problem::new(Cause::Output, error.to_string()))
    });
    let _ = io::copy(&mut from, &mut io::sink());
    taken
}

fn fill(
    mut arrival: Arrival,
    directory: &Path,
    files: &[FileRow],
    from: &mut impl Read,
) -> io::Result<Capture> {
    let mut record = Vec::new();
    for file in files {
        let path = Path::new(&file.path).strip_prefix(directory).map_err(io::Error::other)?;
        if path == Path::new(RECORD) && file.bytes <= LONGEST_RECORD && record.is_empty() {
            record.resize(file.bytes as usize, 0);
            from.read_exact(&mut record)?;
        } else {
            arrival.add(path, file.bytes, &mut *from)?;
        }
    }
    arrival.finish(&record)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::mpsc::sync_channel;

    use serde_json::json;

    use super::*;
    use crate::exit::Exit;
    use crate::fleet::frame;
    use crate::fleet::link::Link;

    #[test]
    fn a_file_that_is_cut_short_or_lies_outside_its_capture_fails_it_and_leaves_nothing() {
        let record = json!({
            "version": 1, "title": "", "host": "", "pid": 7, "inner_pid": 7, "tool": "", "collected": [],
            "counters": [], "install": "",
        })
        .to_string();
        for (path, content, exit) in [
            ("/c/a", "four", Exit::Done),
            ("/c/a", "fou", Exit::Failed),
            ("/c/../a", "four", Exit::Failed),
            ("/a", "four", Exit::Failed),
        ] {
            let files =
                json!([{"path": format!("/c/{RECORD}"), "bytes": record.len()}, {"path": path, "bytes": 4}]);
            let row = json!({
                "host": "other", "pid": 7, "inner_pid": 7, "outcome": "done", "warnings": [], "notes": ["\x1b[2J"],
                "captures": [{"directory": "/c", "files": files}],
            });
            let window = json!({"Update": {
                "event": "window", "cycle": 1, "host": "", "errors": [], "warnings": [], "processes": [row],
            }});
            let stream = frame::lines("any", &window.to_string()).concat() + &record + content;

            let (out, (events, heard)) = (tempfile::tempdir().unwrap(), sync_channel(9));
            let (_link, pipes) = Link::start(&mut Command::new("cat")).unwrap();
            let (downlink, windows) =
                (Downlink::open(pipes.to, false).unwrap(), Windows::new(out.path(), 1).unwrap());
            Receiver { name: "pod".into(), selector: String::new(), downlink, windows: Some(windows.into()) }
                .read(stream.as_bytes(), &events);

            let results = heard.try_iter().find_map(|event| match event {
                Event::Said(_, Message::Update(update), _) => Some(update),
                _ => None,
            });
            let Update::Window { results, .. } = *results.unwrap() else { panic!("no window") };
            assert_eq!(
                (results.exit(), results.processes[0].notes[0].as_str()),
                (exit, r"\x1b[2J"),
                "{path}"
            );
            let expected =
                Vec::from_iter((exit == Exit::Done).then(|| out.path().join("pod-pid7-capture1/a")));
            assert_eq!(elf_fixtures::files_under(&out), expected, "{path}");
        }
    }
}
