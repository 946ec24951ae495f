//! Moves a capture's files into the output directory itself, where scripts written for rocprofv3 look for them.

use std::io;
use std::path::Path;

use nix::errno::Errno;

use super::directory::Capture;
use super::owner::Owner;
use super::record::RECORD;
use super::tree::{create_file, ensure_directory, open_directory, remove_if_empty, walk};
use crate::problem::{Cause, Problem};
use crate::process::Entry;
use crate::text::for_terminal;

/// The directory that a relative path's file is in, below `top`. It is made if it is missing, and no link is followed.
fn directory_of(top: &Entry, path: &Path) -> nix::Result<Entry> {
    path.parent()
        .into_iter()
        .flatten()
        .try_fold(top.again()?, |above, name| ensure_directory(&above, name, Owner::caller()))
}

impl Capture {
    /// Moves all its files, or none if a name is taken.
    #[doc(hidden)]
    pub fn flatten(&mut self) -> Result<(), Problem> {
        self.move_files().map_err(|error| {
            Problem::new(Cause::Output, format!("the results stay in {}", for_terminal(&self.directory)))
                .detail(format!("They cannot be moved beside it: {error}."))
                .fix("move them yourself. For the next capture, name an empty directory, or put %pid% into the files' names.")
        })
    }

    fn move_files(&mut self) -> io::Result<()> {
        let (above, own_name) =
            self.directory.parent().zip(self.directory.file_name()).ok_or(Errno::ENOTDIR)?;
        let output = Entry::directory_at(above)?;
        let own = open_directory(&output, own_name)?;
        let paths = Vec::from_iter(
            self.files.iter().flat_map(|it| it.path.strip_prefix(&self.directory)).map(Path::to_owned),
        );
        let name = |path: &Path| path.file_name().unwrap_or_default().to_owned();
        // An empty file takes each name first. That works on every file system, also against other hosts.
        for (taken, path) in paths.iter().enumerate() {
            if let Err(errno) =
                directory_of(&output, path).and_then(|it| create_file(&it, name(path), Owner::caller()))
            {
                for path in &paths[..taken] {
                    let directory = directory_of(&output, path)?;
                    directory.remove(&directory.child(name(path))?)?;
                }
                return Err(io::Error::other(format!("{}: {}", for_terminal(path), errno.desc())));
            }
        }
        own.remove(&own.child(RECORD)?)?;
        for (path, file) in paths.iter().zip(&mut self.files) {
            directory_of(&own, path)?.rename(name(path), &directory_of(&output, path)?, name(path))?;
            file.path = output.path.join(path);
        }
        remove_empty(&own)?;
        self.directory = output.path;
        Ok(())
    }
}

/// Removes a directory, and those in it, as far as they hold no file.
fn remove_empty(top: &Entry) -> io::Result<()> {
    walk(
        top,
        |_| true,
        |item| {
            let _ = item.entry.is_directory() && item.remove();
            Ok(())
        },
    )?;
    remove_if_empty(top);
    Ok(())
}
