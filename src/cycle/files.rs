//! What whoever holds a window's files does at its end: counts the traces, and applies `--keep`.
//!
//! `--keep` notes each file as it is delivered, and removes it only while it is still that file.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use attach_lib::internal::CaptureDir;
use attach_lib::internal::text::{for_json, for_terminal};
use attach_lib::{Capture, Cause, Event, Identity, Problem};
use nix::sys::stat::FileStat;

use super::plan::RunPlan;
use crate::interrupts::Interrupts;
use crate::results::Update;
use crate::{progress, render, report};

/// The files of one machine's captures, on our disk.
pub struct Files {
    /// How many windows stay, unless all.
    keep: Option<usize>,
    /// Whether they go into the output directory itself.
    is_flat: bool,
    /// Whether no other window or node has results beside these.
    is_alone: bool,
    /// The captures with files in the window that is not over yet.
    delivered: Vec<(Identity, Capture)>,
    /// The windows that `--keep` will remove, oldest first.
    kept: VecDeque<Vec<Noted>>,
}

/// A capture as it was delivered.
struct Noted {
    directory: PathBuf,
    files: HashMap<PathBuf, Stamp>,
}

/// Tells a file from one that has its name later, and from itself after an edit.
type Stamp = (u64, u64, i64, i64, i64);

fn stamp(stat: &FileStat) -> Stamp {
    (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec)
}

impl Files {
    pub fn new(outline: RunPlan<'_>, is_alone: bool) -> Self {
        let (keep, is_flat) = (outline.capture.and_then(|it| it.keep), outline.common.flat);
        Self {
            keep: keep.map(|most| most as usize),
            is_flat,
            is_alone,
            delivered: Vec::new(),
            kept: VecDeque::new(),
        }
    }

    /// Takes the capture that an update delivers, if it does. Gives the failure of one that cannot be made flat.
    pub fn note(&mut self, update: &mut Update) -> Option<Update> {
        let Update::Event(Some(process), Event::Delivered(capture)) = update else { return None };
        if capture.files.is_empty() {
            return None;
        }
        // One that is cut keeps its directory, so that no script takes it for whole.
        if (self.is_flat || capture.record.is_flat) && capture.record.flaw().is_none() {
            return capture.flatten().err().map(|problem| Update::failure(process, problem));
        }
        self.delivered.push((process.clone(), capture.clone()));
        None
    }

    /// Ends the window of a cycle. One without files does not count for `--keep`.
    pub fn finish_window(&mut self, cycle: u64, interrupts: &Interrupts) -> Vec<Update> {
        let delivered = std::mem::take(&mut self.delivered);
        let mut updates = if interrupts.engine.must_abandon() { Vec::new() } else { self.count(&delivered) };
        let mut removed = Vec::new();
        if let Some(most) = self.keep {
            let mut leaves = |directory: &Path, why: &dyn std::fmt::Display| {
                updates.push(Update::warning(Problem::new(
                    Cause::Output,
                    format!("--keep leaves {}: {why}", for_terminal(directory)),
                )));
            };
            let note = |(_, capture): &(_, Capture)| {
                Noted::of(capture).map_err(|error| leaves(&capture.directory, &error)).ok()
            };
            let window: Vec<_> = delivered.iter().filter_map(note).collect();
            self.kept.extend((!window.is_empty()).then_some(window));
            for noted in self.kept.drain(..self.kept.len().saturating_sub(most)).flatten() {
                match noted.remove() {
                    Ok(count) if count == noted.files.len() => removed.push(for_json(&noted.directory)),
                    Err(error) if error.kind() != io::ErrorKind::NotFound => leaves(&noted.directory, &error),
                    _ => {}
                }
                if CaptureDir::open(&noted.directory).is_ok() {
                    leaves(&noted.directory, &"it holds something else than this run delivered");
                }
            }
        }
        updates.push(Update::WindowEnded(cycle));
        updates.extend((!removed.is_empty()).then_some(Update::Removed(removed)));
        updates
    }

    /// Counts what the traces hold, and warns of secrets in them.
    fn count(&self, delivered: &[(Identity, Capture)]) -> Vec<Update> {
        let (mut updates, mut files) = (Vec::new(), delivered.iter().flat_map(|(_, capture)| &capture.files));
        if !files.any(|file| report::may_be_trace(&file.path)) {
            return updates;
        }
        let directories: Vec<_> = delivered.iter().map(|(_, capture)| capture.directory.clone()).collect();
        let all = progress::with_progress(render::reading, || report::contents(&directories));
        for ((process, capture), contents) in delivered.iter().zip(all) {
            let Some(contents) = contents else { continue };
            if !contents.secrets.is_empty() {
                let warning = report::secrets_warning(
                    &contents.secrets,
                    &render::paths_of(&directories, self.is_alone),
                );
                updates.push(Update::Event(Some(process.clone()), Event::Warning(warning)));
            }
            updates.push(Update::Counted(process.clone(), for_json(&capture.directory), contents));
        }
        updates
    }
}

impl Noted {
    fn of(capture: &Capture) -> io::Result<Self> {
        let directory = CaptureDir::open(&capture.directory)?;
        if directory.is_claimed()? {
            return Err(io::Error::other("`rocattach stop` has still to finish it"));
        }
        let delivered: HashSet<_> = capture.files.iter().map(|file| &file.path).collect();
        let files = directory
            .files()?
            .into_iter()
            .filter(|(path, _)| delivered.contains(&capture.directory.join(path)));
        Ok(Self {
            directory: capture.directory.clone(),
            files: files.map(|(path, stat)| (path, stamp(&stat))).collect(),
        })
    }

    fn remove(&self) -> io::Result<usize> {
        CaptureDir::open(&self.directory)?.remove(|path, stat| self.files.get(path) == Some(&stamp(stat)))
    }
}
