//! The number that the captures of one window share, and that an output directory gives out only once.
//!
//! The latest number is the name of an empty directory, `.rocattach-windows/last-N`. Renaming that takes
//! the next one: of several attachers only one can succeed, on any file system and without a lock.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use super::names::parse_name;
use super::owner::Owner;
use super::tree::{create_directory, open_directory, remove_if_empty};
use crate::process::Entry;

const COUNTER: &str = ".rocattach-windows";
const LAST: &str = "last-";
/// A higher number in a name is not one of ours.
const HIGHEST: u32 = 999_999_999;
const MOST_CAPTURES: usize = 10_000_000;
const MOST_TRIES: usize = 1000;

/// One window in each output directory that a group's captures go to.
pub struct Windows {
    agreed: Option<u32>,
    by_directory: Mutex<HashMap<PathBuf, Arc<Window>>>,
}

impl Windows {
    /// Windows with this number, or else each with its directory's next.
    pub fn new(agreed: Option<u32>) -> Self {
        Self { agreed, by_directory: Mutex::default() }
    }

    pub(super) fn of(&self, directory: &Path) -> Arc<Window> {
        let mut all = self.by_directory.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Window(Mutex::new(State { agreed: self.agreed, ..State::default() })));
        all.entry(directory.into()).or_insert_with(new).clone()
    }
}

/// One window in one output directory. It takes its number when its first capture needs one.
#[derive(Debug, Default)]
pub struct Window(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The number that it is to have, whatever the directory has given out.
    agreed: Option<u32>,
    number: Option<u32>,
    captures: usize,
    /// The counter, if it was made for this window.
    new_counter: Option<Entry>,
}

impl Window {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a capture's directory in `parent`, named `stem` and the window's number.
    pub(super) fn add(&self, parent: &Entry, stem: &str, owner: Owner) -> nix::Result<Entry> {
        let mut state = self.state();
        let mut least = 1;
        for _ in 0..MOST_TRIES {
            let number = match state.number {
                Some(number) => number,
                None => state.take(parent, least, owner),
            };
            match create_directory(parent, format!("{stem}{number}"), owner) {
                // Something that keeps no count has made it, such as `cp`.
                Err(Errno::EEXIST) => {
                    least = number.max(highest_capture(parent)).saturating_add(1);
                    (state.agreed, state.number) = (None, None);
                }
                made => return made.inspect(|_| state.captures += 1),
            }
        }
        Err(Errno::EEXIST)
    }

    /// Notes that a capture's directory is gone again. A first window without any leaves nothing behind.
    pub(super) fn withdraw(&self) {
        let mut state = self.state();
        state.captures = state.captures.saturating_sub(1);
        if state.captures == 0
            && let (Some(counter), Some(number)) = (state.new_counter.take(), state.number)
            && let Ok(mark) = counter.child(mark_name(number))
            && counter.remove(&mark).is_ok()
        {
            remove_if_empty(&counter);
            state.number = None;
        }
    }
}

impl State {
    /// Takes a number. Where the counter cannot be changed, the captures that are there decide.
    fn take(&mut self, parent: &Entry, least: u32, owner: Owner) -> u32 {
        let counted = self.count(parent, least, owner).ok().or(self.agreed);
        *self.number.insert(
            counted.unwrap_or_else(|| least.max(next_number(parent)).max(highest_capture(parent) + 1)),
        )
    }

    fn count(&mut self, parent: &Entry, least: u32, owner: Owner) -> nix::Result<u32> {
        let counter = match open_directory(parent, COUNTER) {
            Err(Errno::ENOENT) => match create_directory(parent, COUNTER, owner) {
                Ok(counter) => self.new_counter.insert(counter).again()?,
                Err(_) => open_directory(parent, COUNTER)?,
            },
            found => found?,
        };
        for _ in 0..MOST_TRIES {
            let last = last_number(&counter)?;
            let next = || least.max(last.unwrap_or_else(|| highest_capture(parent)) + 1);
            let number = self.agreed.unwrap_or_else(next);
            let taken = match last {
                Some(last) if last >= number => Ok(()),
                Some(last) => counter.rename(mark_name(last), &counter, mark_name(number)),
                None => counter.make_directory(mark_name(number), 0o777),
            };
            if !matches!(taken, Err(Errno::ENOENT | Errno::EEXIST)) {
                return taken.map(|()| number);
            }
        }
        Err(Errno::EBUSY)
    }
}

/// The number that the next window in an output directory would get.
pub fn next_number(parent: &Entry) -> u32 {
    let last = open_directory(parent, COUNTER).and_then(|counter| last_number(&counter));
    last.ok().flatten().unwrap_or_else(|| highest_capture(parent)) + 1
}

fn mark_name(number: u32) -> String {
    format!("{LAST}{number}")
}

/// It is an error if the directory holds anything else: then it is not ours to change.
fn last_number(counter: &Entry) -> nix::Result<Option<u32>> {
    let mut last = None;
    for name in counter.list(MOST_TRIES)? {
        let number = name.to_str().and_then(|name| name.strip_prefix(LAST)?.parse().ok());
        last = last.max(Some(number.filter(|number| *number <= HIGHEST).ok_or(Errno::EINVAL)?));
    }
    Ok(last)
}

fn highest_capture(parent: &Entry) -> u32 {
    let names = parent.list(MOST_CAPTURES).unwrap_or_default();
    let numbers = names.iter().filter_map(|name| Some(parse_name(name)?.1));
    numbers.filter(|number| *number <= HIGHEST).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attachers_that_share_a_directory_never_share_a_number() {
        let directory = tempfile::tempdir().unwrap();
        let parent = Entry::directory_at(directory.path()).unwrap();
        let take = |pid| {
            let made =
                Window::default().add(&parent, &format!("a-pid{pid}-capture"), Owner::caller()).unwrap();
            parent.remove(&made).unwrap();
            parse_name(made.name()).unwrap().1
        };
        let mut numbers = vec![take(0)];
        numbers.extend(crate::parallel::in_parallel(1..200, take));
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(1..=200));
    }
}
