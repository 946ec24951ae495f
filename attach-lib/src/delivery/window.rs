//! What the captures of one window share: an id, and a number that an output directory gives out only once.
//!
//! The latest number is the name of an empty directory, `.rocattach-windows/last-N`. Renaming that takes
//! the next one: of several attachers only one can succeed, on any file system and without a lock. Attachers
//! that share a window without knowing of each other add its id to that name, and so find each other's number.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::names::parse_name;
use super::owner::Owner;
use super::tree::{create_directory, open_directory, remove_if_empty};
use crate::process::Entry;

pub const COUNTER: &str = ".rocattach-windows";
const LAST: &str = "last-";
/// A higher number in a name is not one of ours.
const HIGHEST: u32 = 999_999_999;
const MOST_CAPTURES: usize = 10_000_000;
const MOST_TRIES: usize = 1000;
/// How many windows the slowest of several machines may lag behind, and still share their numbers.
const MOST_WINDOWS: usize = 1000;

/// Tells one window from every other, on any host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct WindowId {
    /// What stands for its run.
    pub run: u64,
    /// Which of that run's windows it is.
    pub cycle: u64,
}

impl WindowId {
    /// The first window of a new run.
    pub fn new_run() -> Self {
        Self { run: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0), cycle: 1 }
    }
}

impl fmt::Display for WindowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.run, self.cycle)
    }
}

impl FromStr for WindowId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (run, cycle) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { run: u64::from_str_radix(run, 16)?, cycle: cycle.parse()? })
    }
}

impl From<WindowId> for String {
    fn from(id: WindowId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for WindowId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Who was to be in a window, on all the hosts that the attacher knew of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expected {
    /// How many processes.
    pub processes: usize,
    /// Their ranks, as in `0-7`.
    pub ranks: Option<String>,
}

/// What is known of a window before it begins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WindowPlan {
    /// Its id.
    pub id: WindowId,
    /// The number that it is to have, whatever a directory has given out.
    pub number: Option<u32>,
    /// Whether attachers that we do not know of have the same id.
    pub is_shared: bool,
    /// Who is to be in it.
    pub expected: Option<Expected>,
}

/// A window's id, and an output directory.
type Key = (Option<WindowId>, PathBuf);

/// The windows that captures are going to, in each output directory.
#[derive(Debug, Default)]
pub struct Windows {
    /// The one that is beginning.
    pub plan: WindowPlan,
    all: Mutex<BTreeMap<Key, Arc<Window>>>,
}

impl Windows {
    /// None yet.
    pub fn new(plan: WindowPlan) -> Self {
        Self { plan, all: Mutex::default() }
    }

    pub(super) fn of(&self, directory: &Path, id: Option<WindowId>) -> Arc<Window> {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() > MOST_WINDOWS {
            all.pop_first();
        }
        let state = State {
            agreed: self.plan.number,
            shared: id.filter(|_| self.plan.is_shared),
            ..State::default()
        };
        all.entry((id, directory.into())).or_insert_with(|| Arc::new(Window(state.into()))).clone()
    }
}

/// One window in one output directory. It takes its number when its first capture needs one.
#[derive(Debug, Default)]
pub struct Window(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The number that it is to have, whatever the directory has given out.
    agreed: Option<u32>,
    /// Its id, if other attachers have that too.
    shared: Option<WindowId>,
    number: Option<u32>,
    captures: usize,
    /// The counter, if it was made for this window.
    new_counter: Option<Entry>,
}

impl Window {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a capture's directory in `parent`, named `stem` and the window's number. `announce` is told its path first.
    pub(super) fn add(
        &self,
        parent: &Entry,
        stem: &str,
        owner: Owner,
        announce: &dyn Fn(&Path),
    ) -> nix::Result<Entry> {
        let mut state = self.state();
        let mut least = 1;
        for _ in 0..MOST_TRIES {
            let number = match state.number {
                Some(number) => number,
                None => state.take(parent, least, owner),
            };
            let name = format!("{stem}{number}");
            if parent.id_of(&name).is_err() {
                announce(&parent.path.join(&name));
            }
            match create_directory(parent, name, owner) {
                // Something that keeps no count has made it, such as `cp`.
                Err(Errno::EEXIST) => {
                    least = number.max(highest_capture(parent)).saturating_add(1);
                    (state.agreed, state.shared, state.number) = (None, None, None);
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
            && let Ok(mark) = counter.child(Mark { number, id: state.shared }.name())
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
            let (last, next) = last_and_next(parent, &counter)?;
            if let (Some(ours), Some(Mark { number, id: Some(theirs) })) = (self.shared, last)
                && ours.run == theirs.run
                && let Some(behind) = theirs.cycle.checked_sub(ours.cycle).filter(|it| *it < number.into())
            {
                return Ok(number - behind as u32);
            }
            let new = Mark { number: self.agreed.unwrap_or(next.max(least)), id: self.shared };
            let taken = match last {
                Some(last) if last.number >= new.number => Ok(()),
                Some(last) => counter.rename(last.name(), &counter, new.name()),
                None => counter.make_directory(new.name(), 0o777),
            };
            if !matches!(taken, Err(Errno::ENOENT | Errno::EEXIST)) {
                return taken.map(|()| new.number);
            }
        }
        Err(Errno::EBUSY)
    }
}

/// The number that the next window in an output directory would get.
pub fn next_number(parent: &Entry) -> u32 {
    let counted = open_directory(parent, COUNTER).and_then(|counter| last_and_next(parent, &counter));
    counted.map_or_else(|_| highest_capture(parent) + 1, |(_, next)| next)
}

/// What the counter holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    number: u32,
    id: Option<WindowId>,
}

impl Mark {
    fn name(self) -> String {
        format!("{LAST}{}{}", self.number, self.id.map(|id| format!("-{id}")).unwrap_or_default())
    }

    fn parse(name: &str) -> Option<Self> {
        let (number, id) = match name.strip_prefix(LAST)?.split_once('-') {
            Some((number, id)) => (number, Some(id.parse().ok()?)),
            None => (name.strip_prefix(LAST)?, None),
        };
        Some(Self { number: number.parse().ok().filter(|number| *number <= HIGHEST)?, id })
    }
}

/// The latest mark and the next number. It is an error if the counter holds anything else: then it is not ours.
fn last_and_next(parent: &Entry, counter: &Entry) -> nix::Result<(Option<Mark>, u32)> {
    // A user who may add captures may have been unable to count them. A rival's mark comes before its capture.
    let is_shared = parent.stat.st_mode & 0o022 != 0 || parent.stat.st_uid != counter.stat.st_uid;
    let highest = if is_shared || counter.list(1)?.is_empty() { highest_capture(parent) } else { 0 };
    let mut last = None;
    for name in counter.list(MOST_TRIES)? {
        last = last.max(Some(name.to_str().and_then(Mark::parse).ok_or(Errno::EINVAL)?));
    }
    Ok((last, last.map_or(0, |mark| mark.number).max(highest) + 1))
}

fn highest_capture(parent: &Entry) -> u32 {
    let names = parent.list(MOST_CAPTURES).unwrap_or_default();
    let numbers = names.iter().filter_map(|name| Some(parse_name(name)?.2));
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
            let made = Window::default()
                .add(&parent, &format!("a-pid{pid}-capture"), Owner::caller(), &|_| ())
                .unwrap();
            parent.remove(&made).unwrap();
            parse_name(made.name()).unwrap().2
        };
        let mut numbers = vec![take(0)];
        numbers.extend(crate::parallel::in_parallel(1..200, take));
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(1..=200));
    }
}
