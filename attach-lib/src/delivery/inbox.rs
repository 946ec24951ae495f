//! Takes captures from another machine into an output directory. What that machine says is not trusted.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};
use std::sync::Arc;

use nix::errno::Errno;

use super::capture::{Capture, CapturedFile};
use super::claim::{Claim, is_reserved};
use super::label::Label;
use super::output::{Output, OutputDirectory};
use super::room::{room, size};
use super::tree::{create_directory, create_file, open_directory, remove_tree};
use super::window::Window;
use crate::discover::Identity;
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::Entry;
use crate::text::shown;

const DEEPEST: usize = 32;

/// One window of an output directory, for captures that arrive from elsewhere. Clones share its number.
#[derive(Clone, Debug)]
pub struct Inbox {
    output: Output,
    window: Arc<Window>,
}

/// A capture that is arriving. It looks incomplete until it is finished, and dropping it before that removes it.
pub struct Arrival {
    claim: Claim,
    process: Identity,
    files: Vec<CapturedFile>,
    is_finished: bool,
}

impl Inbox {
    /// The next window of `directory`. One that cannot take results is refused. Nothing is created.
    pub fn new(directory: &Path) -> Result<Self, Problem> {
        let output = Output::new(directory)?;
        if !output.pattern.as_os_str().is_empty() {
            let message = format!("{} has a placeholder, which cannot be filled in here", shown(directory));
            let fix = fix!["give ", Control::OutputDirectory, " a plain directory."];
            return Err(Problem::new(Cause::Output, message).fix(fix));
        }
        let place = OutputDirectory::new(0, &output, "");
        if let Ok(base) = Entry::directory_at(place.writable_base()?) {
            place.check_room(&base)?;
        }
        Ok(Self { output, window: Arc::default() })
    }

    /// A further window of the same directory.
    pub fn further(&self) -> Self {
        Self { output: self.output.clone(), window: Arc::default() }
    }

    /// Makes the directory of a capture of so many bytes, named after the process's host.
    pub fn begin(&self, process: &Identity, bytes: u64) -> Result<Arrival, Problem> {
        let place = OutputDirectory::new(process.pid, &self.output, &process.host);
        let parent = place.open()?;
        let left = room(&parent, None);
        if left < bytes {
            return Err(Problem::new(
                Cause::Output,
                format!("{} has no room for results", shown(&place.path)),
            )
            .detail(format!("They take {}, and it has {} free.", size(bytes), size(left))));
        }
        let token = crate::sys::random().unwrap_or_default();
        let claim = place.claim(&parent, &self.window, token, "")?;
        Ok(Arrival { claim, process: process.clone(), files: Vec::new(), is_finished: false })
    }
}

impl Arrival {
    /// Adds a regular file, at a path below the capture's directory that nothing has yet.
    pub fn add(&mut self, path: &Path, bytes: u64, content: impl Read) -> io::Result<()> {
        let mut file = self.create(path)?;
        if io::copy(&mut content.take(bytes), &mut file)? < bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // The original is about to be removed.
        file.sync_all()?;
        self.files.push(CapturedFile { path: self.claim.path().join(path), bytes });
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        let names: Vec<_> = path.iter().collect();
        let (Some((name, above)), true) =
            (names.split_last(), is_plain && names.len() <= DEEPEST && !is_reserved(path))
        else {
            return Err(io::Error::other("that is no path for a capture's file"));
        };
        let mut directory = self.claim.directory.again()?;
        for name in above {
            directory = match create_directory(&directory, name, self.claim.owner) {
                Err(Errno::EEXIST) => open_directory(&directory, name)?,
                made => made?,
            };
        }
        Ok(create_file(&directory, name, self.claim.owner)?)
    }

    /// Writes the capture's record, from the one that came with it, and says that the capture is complete.
    pub fn finish(mut self, record: &[u8]) -> io::Result<Capture> {
        let mut label: Label = serde_json::from_slice(record)?;
        label.moved(&self.process);
        label.write(&self.claim)?;
        self.claim.complete();
        self.is_finished = true;
        let files = std::mem::take(&mut self.files);
        Ok(Capture { directory: self.claim.path().into(), files, ..Capture::default() })
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        let directory = &self.claim.directory;
        for name in directory.names().iter().filter(|name| !is_reserved(name.as_ref())) {
            remove_tree(directory, name, |_| true);
            let _ = directory.child(name).map(|file| directory.remove(&file));
        }
        self.claim.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_whole_files_inside_the_capture_are_taken_and_an_unfinished_one_goes() {
        let top = tempfile::tempdir().unwrap();
        let process = serde_json::from_str(r#"{"host": "../pod", "pid": 7, "inner_pid": 7}"#).unwrap();
        let inbox = Inbox::new(top.path()).unwrap();
        assert!(inbox.begin(&process, u64::MAX).is_err());
        let mut arrival = inbox.begin(&process, 4).unwrap();
        assert_eq!(arrival.claim.path(), top.path().join("_pod-pid7-capture1"));
        arrival.add("a/b".as_ref(), 2, &b"okay"[..]).unwrap();
        let outside = top.path().join("outside");
        for path in
            ["a/b", "a/b/c", "../c", "a/../../c", "", ".rocattach-capture.json", outside.to_str().unwrap()]
        {
            assert!(arrival.add(path.as_ref(), 1, &b"x"[..]).is_err(), "{path}");
        }
        assert!(arrival.add("short".as_ref(), 2, &b"x"[..]).is_err());
        assert_eq!(std::fs::read(arrival.claim.path().join("a/b")).unwrap(), b"ok");
        assert!(arrival.claim.stands() && arrival.finish(b"no record").is_err());
        assert_eq!(std::fs::read_dir(&top).unwrap().count(), 0);
    }
}
