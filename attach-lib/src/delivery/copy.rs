//! Copies a job's files into a tree that nobody else has had a hand in.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::unistd::{Whence, lseek};

use super::claim::is_reserved;
use super::outside::is_layer_mark;
use super::owner::Owner;
use super::room::room;
use super::tree::{create_directory, create_file_like, walk};
use super::trust::is_its_own;
use super::working::is_result;
use crate::process::{Credentials, Entry};
use crate::text::for_terminal;

/// How much is copied before the disk is set to work on it.
const STRETCH: u64 = 8 << 20;

/// Copies the results below `from` into `to`, and adds to `odd` what is not a file of the job's.
///
/// Each directory on the way is made here. None that exists is entered, whoever has put it there.
pub fn copy_tree(
    from: &Entry,
    to: &Entry,
    user: &Credentials,
    owner: Owner,
    odd: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let its_own = |entry: &Entry| is_its_own(user, from, entry);
    // The directories that lead to the latest file. A walk never returns to one that it has left.
    let mut trail: Vec<Entry> = Vec::new();
    walk(from, its_own, |item| {
        if is_layer_mark(item.entry) {
            return Ok(());
        }
        if !its_own(item.entry)
            || !(item.entry.is_file() || item.entry.is_directory())
            || is_reserved(item.path)
        {
            odd.push(item.path.into());
        } else if item.entry.is_file() && is_result(item.path) {
            follow(&mut trail, to, item.path, owner)
                .and_then(|()| copy_file(item.entry, trail.last().unwrap_or(to), owner))
                .map_err(|error| {
                    io::Error::new(error.kind(), format!("{}: {error}", for_terminal(item.path)))
                })?;
        }
        Ok(())
    })
}

/// Makes `trail` the directories from `top` to the file at `path`.
fn follow(trail: &mut Vec<Entry>, top: &Entry, path: &Path, owner: Owner) -> io::Result<()> {
    let names = path.parent().unwrap_or("".as_ref());
    let shared = trail.iter().zip(names).take_while(|(directory, name)| directory.name() == *name).count();
    trail.truncate(shared);
    for name in names.iter().skip(shared) {
        trail.push(create_directory(trail.last().unwrap_or(top), name, owner)?);
    }
    Ok(())
}

/// Copies a regular file, and makes sure that it has arrived. Its holes stay holes: they cost the job nothing.
fn copy_file(file: &Entry, directory: &Entry, owner: Owner) -> io::Result<()> {
    let (from, to) = (file.open()?, create_file_like(file.stat.st_mode, directory, file.name(), owner)?);
    file.reading(|| copy_data(&from, &to, file.stat.st_size as u64, directory))??;
    // A network file system reports a full disk only when the data is flushed.
    to.sync_data()
}

fn copy_data(mut from: &File, mut to: &File, size: u64, directory: &Entry) -> io::Result<()> {
    let mut position = 0;
    while let Some((start, end)) = next_data(from, position, size)? {
        if end - start > room(directory) {
            return Err(Errno::ENOSPC.into());
        }
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        position = start + write_back(&mut from, to, start, end - start)?;
    }
    if position < size {
        to.set_len(size)?;
    }
    Ok(())
}

/// Copies the next stretch of `length` bytes to where `to` is, at `start`, and sets the disk to work on it.
pub fn write_back(from: &mut impl Read, mut to: &File, start: u64, length: u64) -> io::Result<u64> {
    let length = length.min(STRETCH);
    if io::copy(&mut from.take(length), &mut to)? != length {
        return Err(io::Error::other("it changed or ended while it was copied"));
    }
    if length == STRETCH {
        // This is only a hint.
        let _ = posix_fadvise(to, start as i64, length as i64, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
    Ok(length)
}

/// The next range of a file from `position` on that is not a hole.
fn next_data(file: &File, position: u64, size: u64) -> io::Result<Option<(u64, u64)>> {
    if position >= size {
        return Ok(None);
    }
    let start = match lseek(file, position as i64, Whence::SeekData) {
        Ok(start) => (start as u64).max(position),
        Err(Errno::ENXIO) if lseek(file, 0, Whence::SeekEnd).is_ok_and(|end| end as u64 >= size) => {
            return Ok(None);
        }
        // The file system does not tell, or the file has shrunk, which the copy notices.
        Err(_) => return Ok(Some((position, size))),
    };
    let end = lseek(file, start as i64, Whence::SeekHole).map_or(size, |end| end as u64);
    Ok((start < size).then(|| (start, end.clamp(start + 1, size))))
}
