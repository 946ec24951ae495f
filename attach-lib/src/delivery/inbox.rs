//! Takes captures from another machine into an output directory. What that machine says is not trusted.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::claim::{Claim, is_reserved};
use super::copy::write_back;
use super::directory::{Capture, CapturedFile};
use super::output::{Output, OutputDirectory};
use super::record::CaptureRecord;
use super::room::room;
use super::secrets::{Cleaner, protect};
use super::transfer::publish;
use super::tree::{DEEPEST, MOST_ENTRIES, create_file_like, ensure_directory};
use super::window::{WindowId, Windows};
use crate::discover::Identity;
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{Credentials, Entry};
use crate::text::{for_terminal, size};

/// An output directory, for captures that arrive from elsewhere. Those of one window get one number.
#[derive(Clone, Debug)]
pub struct Inbox {
    output: Output,
    windows: Arc<Windows>,
    cleaner: Option<Cleaner>,
}

/// A capture that is arriving. As in a local copy, its files are hidden until all are there. Dropping it before that
/// removes it.
pub struct Arrival {
    claim: Claim,
    part: Entry,
    record: CaptureRecord,
    files: Vec<(PathBuf, u64)>,
    cleaner: Option<Cleaner>,
}

impl Inbox {
    /// Refuses a directory that cannot take results. Nothing is created.
    pub fn new(directory: &Path, cleaner: Option<Cleaner>) -> Result<Self, Problem> {
        let output = Output::new(directory)?;
        if !output.pattern.as_os_str().is_empty() {
            let message =
                format!("{} has a placeholder, which cannot be filled in here", for_terminal(directory));
            let fix = fix!["give ", Control::OutputDirectory, " a plain directory."];
            return Err(Problem::new(Cause::Output, message).fix(fix));
        }
        let place = OutputDirectory::new(&Identity::default(), &output);
        if let Ok(base) = Entry::directory_at(place.writable_base()?) {
            place.check_room(&base)?;
        }
        Ok(Self { output, windows: Arc::default(), cleaner })
    }

    /// Makes the directory of a capture of so many bytes, named after the process's host.
    pub fn begin(&self, record: CaptureRecord, bytes: u64) -> Result<Arrival, Problem> {
        let place =
            OutputDirectory::new(&Identity { container: None, ..record.process.clone() }, &self.output);
        let parent = place.open()?;
        let left = room(&parent);
        if left < bytes {
            return Err(Problem::new(
                Cause::Output,
                format!("{} has no room for results", for_terminal(&place.path)),
            )
            .detail(format!("They take {}, and it has {} free.", size(bytes), size(left))));
        }
        // A record of version 1 has only the number that it had there.
        let id = record.window_id.or(record.window.map(|number| WindowId { run: 0, cycle: number.into() }));
        let (window, token) = (self.windows.of(&self.output.directory, id), WindowId::new_run().run);
        let claim = place.claim(&parent, &window, token, "", &|_| ())?;
        let part = claim.make_part().map_err(|errno| {
            claim.release();
            Problem::new(
                Cause::Output,
                format!("cannot write to {}: {}", for_terminal(claim.path()), errno.desc()),
            )
        })?;
        let cleaner = self.cleaner.filter(|_| !record.keeps_environment);
        Ok(Arrival { claim, part, record, files: Vec::new(), cleaner })
    }
}

impl Arrival {
    /// Adds a regular file, at a path below the capture's directory that nothing has yet.
    pub fn add(&mut self, path: &Path, (bytes, mode): (u64, u32), content: impl Read) -> io::Result<()> {
        if self.files.len() == MOST_ENTRIES {
            return Err(io::Error::other(format!("it holds over {MOST_ENTRIES} files")));
        }
        let (file, mut content, mut position) = (self.create(path, mode)?, content.take(bytes), 0);
        while position < bytes {
            position += write_back(&mut content, &file, position, bytes - position)?;
        }
        // The original is about to be removed.
        file.sync_all()?;
        self.files.push((path.into(), bytes));
        Ok(())
    }

    fn create(&self, path: &Path, mode: u32) -> io::Result<File> {
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        let names: Vec<_> = path.iter().collect();
        let (Some((name, above)), true) =
            (names.split_last(), is_plain && names.len() <= DEEPEST && !is_reserved(path))
        else {
            return Err(io::Error::other("that is no path for a capture's file"));
        };
        let directory = above
            .iter()
            .try_fold(self.part.again()?, |it, name| ensure_directory(&it, name, self.claim.owner))?;
        Ok(create_file_like(mode, &directory, name, self.claim.owner)?)
    }

    /// Cleans the files, gives them their names, and writes the capture's record.
    pub fn finish(mut self) -> io::Result<Capture> {
        let (user, mut diagnostics) =
            (Credentials::plain(self.claim.owner.uid, self.claim.owner.gid), Diagnostics::default());
        protect((&self.claim, &user), &self.part, self.cleaner, &mut diagnostics)?;
        publish(&self.claim, &self.part, &self.claim.directory, &user)?;
        self.record.write(&self.claim)?;
        let files = self
            .files
            .iter()
            .map(|(path, bytes)| CapturedFile { path: self.claim.path().join(path), bytes: *bytes });
        let (directory, files, record) =
            (self.claim.path().into(), files.collect(), self.record.clone().into());
        self.files.clear();
        Ok(Capture { directory, files, record, warnings: diagnostics.warnings, ..Capture::default() })
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        // Files that have their names and no record stay under the claim.
        if self.files.is_empty() || !self.claim.is_being_filled() {
            self.claim.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_whole_files_inside_the_capture_are_taken_and_an_unfinished_one_goes() {
        let top = tempfile::tempdir().unwrap();
        let record: CaptureRecord = serde_json::from_str(r#"{"host": "../pod", "pid": 7}"#).unwrap();
        let inbox = Inbox::new(top.path(), None).unwrap();
        assert!(inbox.begin(record.clone(), u64::MAX).is_err());
        let mut arrival = inbox.begin(record, 4).unwrap();
        assert_eq!(arrival.claim.path(), top.path().join("_pod-pid7-capture1"));
        arrival.add("a/b".as_ref(), (2, 0), &b"okay"[..]).unwrap();
        let outside = top.path().join("outside");
        for path in
            ["a/b", "a/b/c", "../c", "a/../../c", "", ".rocattach-capture.json", outside.to_str().unwrap()]
        {
            assert!(arrival.add(path.as_ref(), (1, 0), &b"x"[..]).is_err(), "{path}");
        }
        assert!(arrival.add("short".as_ref(), (2, 0), &b"x"[..]).is_err());
        assert_eq!(std::fs::read(arrival.part.path.join("a/b")).unwrap(), b"ok");
        assert!(arrival.claim.exists());
        drop(arrival);
        assert_eq!(std::fs::read_dir(&top).unwrap().count(), 0);
    }
}
