//! Has the job's environment and arguments removed from files: in a delivery, or by `--scrub`.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::{for_json, for_terminal};
use attach_lib::{Cause, Problem};
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use serde::Serialize;

use super::files::is_foreign;
use super::find::{Sought, Source, find};
use super::messages::cannot;
use super::read::clean::json::is_amds;
use super::read::{Fault, Format, HEAD, Task};
use super::sandbox::{TimeLimit, ask_child};
use crate::confined::on_all_cores;

/// Cleans a file that is being delivered, in place.
pub fn clean(path: &Path, file: File) -> Result<(), String> {
    match ask_child(file, &task_by_name(path).unwrap_or(Task::Clean).into(), TimeLimit::Thorough) {
        Ok(_) | Err(Fault::Foreign(_) | Fault::Stub) => Ok(()),
        Err(Fault::Unreadable { why, .. }) => Err(why),
    }
}

/// The task for a file that is no database.
fn task_by_name(path: &Path) -> Option<Task> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "json" => Some(Task::CleanJson),
        "pftrace" | "proto" => Some(Task::CleanPerfetto),
        _ => None,
    }
}

/// A file that holds no environment any more.
#[derive(Debug, Serialize)]
pub struct Scrubbed {
    pub path: String,
}

/// Scrubs every file of the tool's at or below `paths`, in all windows.
pub fn scrub(paths: &[PathBuf]) -> (Vec<Scrubbed>, Diagnostics) {
    let mut messages = Diagnostics::default();
    let found = find(paths, Sought::Secrets, &mut messages);
    // What is left alone may hold the secrets that the user wants gone.
    messages.errors.extend(found.passed_over());
    let open = found.captures.iter().filter(|capture| capture.is_unfinished);
    messages.errors.extend(open.filter_map(|capture| capture.flaw()));
    let sources: Vec<_> = found.sources.iter().enumerate().collect();
    let results = on_all_cores(&sources, |(index, source)| scrub_file(source, *index));
    let mut scrubbed = Vec::new();
    for (source, result) in found.sources.iter().zip(results) {
        match result {
            Ok(None) => {}
            Ok(Some(other_names)) => {
                scrubbed.push(Scrubbed { path: for_json(&source.path) });
                if other_names > 0 {
                    let message = format!(
                        "{} had other hard links, which still hold the environment",
                        for_terminal(&source.path)
                    );
                    messages.errors.push(Problem::new(Cause::Output, message));
                }
            }
            Err(fault) => {
                if source.is_named || source.prefix().is_some() || !is_foreign(source, &fault) {
                    messages
                        .errors
                        .push(cannot("scrub", &source.path, fault).detail("The file is unchanged."));
                }
            }
        }
    }
    if scrubbed.is_empty() && messages.errors.is_empty() {
        messages.notes.push("There is nothing to scrub. CSV files hold no environment.".into());
    }
    (scrubbed, messages)
}

/// The task that cleans an open file, unless it is none that holds secrets.
fn task_for(source: &Source, file: &File) -> Result<Option<Task>, Fault> {
    let mut head = [0; HEAD];
    let length = file.read_at(&mut head, 0)?;
    match (Format::of(&head[..length], file.metadata()?.len()), task_by_name(&source.path)) {
        (Ok(Format::Rocpd), _) => Ok(Some(Task::Scrub)),
        // Other programs' JSON may have the same keys, and a `.proto` may be text.
        (_, Some(Task::CleanJson)) => Ok(is_amds(&head[..length]).then_some(Task::CleanJson)),
        (_, Some(task)) => {
            Ok((head[0] == b'\n' && head.iter().any(|byte| *byte < b'\t' || *byte >= 0x80)).then_some(task))
        }
        (Ok(Format::Csv | Format::Json) | Err(Fault::Stub), _) if !source.is_database() => Ok(None),
        (Ok(Format::Csv | Format::Json) | Err(Fault::Stub), _) => {
            Err(Fault::Foreign("it is no SQLite database".into()))
        }
        (Err(fault), _) => Err(fault),
    }
}

/// Has a copy of a file cleaned, which then takes its place. Tells how many other names the old file has.
fn scrub_file(source: &Source, serial: usize) -> Result<Option<u64>, Fault> {
    let mut original = source.open()?;
    let Some(task) = task_for(source, &original)? else { return Ok(None) };
    if source.has_journal() {
        return Err(Fault::unreadable("it has a journal beside it, which may hold the environment too")
            .fix("close the program that writes it; `sqlite3 FILE vacuum` then removes the journal."));
    }
    let before = original.metadata()?;
    let (Some(parent), Some(name)) = (source.real.parent(), source.real.file_name()) else { return Ok(None) };
    let failed = |step: &str, error: io::Error| Fault::unreadable(format!("{step} failed: {error}"));
    let directory = open(parent, OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
        .map_err(|error| failed("opening its directory", error.into()))?;
    // A scrub of this file that was killed has left a copy, secrets and all.
    let start = format!(".rocattach-scrub-{}-", before.ino());
    let own = format!("{start}{}-", std::process::id());
    for entry in fs::read_dir(parent)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.starts_with(&start) && !name.starts_with(&own) {
            let _ = unlinkat(&directory, name.as_str(), UnlinkatFlags::NoRemoveDir);
        }
    }
    let working = format!("{own}{serial}");
    let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut copy = openat(&directory, working.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)
        .map(File::from)
        .map_err(|error| failed("making a file beside it", error.into()))?;
    let mut replace = || {
        io::copy(&mut original, &mut copy).map_err(|error| failed("copying it", error))?;
        copy.rewind()?;
        // The child judges by the owner whose file it is given.
        if (copy.metadata()?.uid(), copy.metadata()?.gid()) != (before.uid(), before.gid()) {
            fchown(&copy, Some(before.uid()), Some(before.gid())).map_err(|error| {
                failed("giving the new file its owner and group", error)
                    .fix("run it as the file's owner, or with sudo.")
            })?;
        }
        ask_child(copy.try_clone()?, &task.into(), TimeLimit::Thorough)?;
        copy.set_permissions(before.permissions())?;
        copy.sync_all()?;
        let now = fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).map_err(io::Error::from)?;
        let was = (before.dev(), before.ino(), before.mtime(), before.mtime_nsec());
        if (now.st_dev, now.st_ino, now.st_mtime, now.st_mtime_nsec) != was {
            return Err(Fault::unreadable("another program has changed it meanwhile"));
        }
        renameat(&directory, working.as_str(), &directory, name)
            .map_err(|error| failed("replacing it", error.into()))
    };
    if let Err(fault) = replace() {
        let _ = unlinkat(&directory, working.as_str(), UnlinkatFlags::NoRemoveDir);
        return Err(fault);
    }
    let _ = File::from(directory).sync_all();
    Ok(Some(before.nlink().saturating_sub(1)))
}
