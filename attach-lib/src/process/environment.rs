//! A process's live environment, read from the array that its libc uses now.
//!
//! `/proc/PID/environ` is only the start-up copy, and `setproctitle` wipes it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::{Process, ProcessError};

/// Kubernetes gives a pod seven variables per service, which reaches tens of thousands.
const MOST_VARIABLES: u64 = 1 << 18;
/// `exec` itself takes no more than 6 MiB.
const MOST_BYTES: u64 = 32 << 20;
const PAGE: u64 = 4096;

/// Memory that can be read up to the first address that is not mapped.
pub trait Memory {
    /// Reads as much of `buffer` as there is at `address`, and says how much that was.
    fn read_some(&self, address: u64, buffer: &mut [u8]) -> Result<usize, ProcessError>;
}

impl Memory for Arc<Process> {
    fn read_some(&self, address: u64, buffer: &mut [u8]) -> Result<usize, ProcessError> {
        self.read_some_memory(address, buffer)
    }
}

/// The variables of a process at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// The start-up environment of a process, as far as it is still there.
    pub fn at_start(process: &Process) -> Result<Self, ProcessError> {
        let mut environment = Self::default();
        for entry in process.read_live("environ")?.split(|b| *b == 0) {
            environment.add(entry);
        }
        Ok(environment)
    }

    /// Adds a `NAME=VALUE` entry. As for `getenv`, the first of a name counts.
    fn add(&mut self, entry: &[u8]) {
        if let Some((name, value)) = split(entry) {
            self.0.entry(name.into()).or_insert_with(|| value.into());
        }
    }

    /// A variable's value.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(name.as_ref()).map(OsString::as_os_str)
    }

    /// A variable's value, unless it is empty.
    pub fn filled(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// Sets a variable.
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    /// Removes the variables whose names `keep` does not pick.
    pub fn retain(&mut self, keep: impl Fn(&OsStr) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    /// Every name and value, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// The name and the value of an entry.
fn split(entry: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let at = entry.iter().position(|b| *b == b'=')?;
    Some((OsStr::from_bytes(&entry[..at]), OsStr::from_bytes(&entry[at + 1..])))
}

/// An environment as it lies in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries {
    /// The address of the array.
    pub array: u64,
    /// The address and the text of each entry.
    strings: Vec<(u64, Vec<u8>)>,
}

impl Entries {
    /// The variables.
    pub fn environment(&self) -> Environment {
        let mut environment = Environment::default();
        for (_, text) in &self.strings {
            environment.add(text);
        }
        environment
    }

    /// The address, the name and the value of each entry that has one.
    pub fn variables(&self) -> impl DoubleEndedIterator<Item = (u64, &OsStr, &OsStr)> {
        self.strings
            .iter()
            .filter_map(|(address, text)| split(text).map(|(name, value)| (*address, name, value)))
    }

    /// The address and the name of each entry. One without `=` is all name.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &OsStr)> {
        let name = |text: &[u8]| memchr::memchr(b'=', text).unwrap_or(text.len());
        self.strings.iter().map(move |(address, text)| (*address, OsStr::from_bytes(&text[..name(text)])))
    }
}

/// Reads the environment behind a process's `environ` variable, as often as asked.
#[derive(Debug)]
pub struct LiveEnvironment<M = Arc<Process>> {
    memory: M,
    variable: u64,
}

impl<M: Memory> LiveEnvironment<M> {
    /// The environment behind the `char **` at the address `variable`.
    pub fn new(memory: M, variable: u64) -> Self {
        Self { memory, variable }
    }

    /// The address of the `environ` variable.
    pub fn address(&self) -> u64 {
        self.variable
    }

    /// All variables now.
    pub fn read(&self) -> Result<Environment, ProcessError> {
        Ok(self.entries()?.environment())
    }

    /// The array now, and what it points to.
    ///
    /// A `setenv` can move and free the array, though not the strings. So it is read until it has stayed in place.
    pub fn entries(&self) -> Result<Entries, ProcessError> {
        let current = || {
            let mut word = [0; 8];
            let whole = self.memory.read_some(self.variable, &mut word)? == word.len();
            whole.then(|| u64::from_le_bytes(word)).ok_or(ProcessError::Memory(self.variable))
        };
        let (mut moves, mut faults) = (0, 0);
        while moves < 2000 && faults < 50 {
            let (array, mut pages) = (current()?, Pages::of(&self.memory));
            let pointers = pages.pointers(array);
            if current()? != array {
                moves += 1;
                continue;
            }
            match pointers.and_then(|pointers| pages.entries(array, pointers)) {
                Err(ProcessError::Memory(_)) => faults += 1,
                result => return result,
            }
            std::thread::yield_now();
        }
        Err(ProcessError::Malformed("environment"))
    }

    /// Whether `environ` still leads to the very strings of `entries`. Their text is not read.
    pub fn still_has(&self, entries: &Entries) -> bool {
        let pointers = entries.strings.iter().map(|(address, _)| *address).chain([0]);
        let holds = |address, words: Vec<u8>| {
            let mut now = vec![0; words.len()];
            self.memory.read_some(address, &mut now).is_ok_and(|length| now[..length] == words)
        };
        holds(entries.array, pointers.flat_map(u64::to_le_bytes).collect())
            && holds(self.variable, entries.array.to_le_bytes().into())
    }

    /// The entries of an array that `environ` once pointed to.
    pub fn entries_of(&self, array: u64) -> Result<Entries, ProcessError> {
        let mut pages = Pages::of(&self.memory);
        pages.pointers(array).and_then(|pointers| pages.entries(array, pointers))
    }
}

/// Reads whole pages and keeps them: the strings lie close together.
struct Pages<'a, M> {
    memory: &'a M,
    cache: BTreeMap<u64, Vec<u8>>,
    bytes: u64,
}

impl<'a, M: Memory> Pages<'a, M> {
    fn of(memory: &'a M) -> Self {
        Self { memory, cache: BTreeMap::new(), bytes: 0 }
    }

    fn pointers(&mut self, array: u64) -> Result<Vec<u64>, ProcessError> {
        let mut pointers = Vec::new();
        while let Some(pointer) = self.pointer(array, pointers.len() as u64)? {
            pointers.push(pointer);
        }
        Ok(pointers)
    }

    fn entries(&mut self, array: u64, pointers: Vec<u64>) -> Result<Entries, ProcessError> {
        let strings = pointers.into_iter().map(|pointer| Ok((pointer, self.string(pointer)?)));
        Ok(Entries { array, strings: strings.collect::<Result<_, ProcessError>>()? })
    }

    /// The bytes from `address` to the end of its page, never none.
    fn rest_of_page(&mut self, address: u64) -> Result<&[u8], ProcessError> {
        let start = address & !(PAGE - 1);
        if !self.cache.contains_key(&start) {
            if self.cache.len() == 256 {
                self.cache.clear();
            }
            let mut page = vec![0; PAGE as usize];
            let length = self.memory.read_some(start, &mut page)?;
            page.truncate(length);
            self.cache.insert(start, page);
        }
        let rest = self.cache.get(&start).and_then(|page| page.get((address - start) as usize..));
        rest.filter(|rest| !rest.is_empty()).ok_or(ProcessError::Memory(address))
    }

    /// The pointer at `index` of the array, or nothing at its end.
    fn pointer(&mut self, array: u64, index: u64) -> Result<Option<u64>, ProcessError> {
        if array == 0 {
            return Ok(None);
        }
        let slot = array.wrapping_add(index * 8);
        let pointer =
            u64::from_le_bytes(*self.rest_of_page(slot)?.first_chunk().ok_or(ProcessError::Memory(slot))?);
        if pointer != 0 && index == MOST_VARIABLES {
            return Err(ProcessError::TooMany { what: "environment variables", limit: MOST_VARIABLES });
        }
        Ok((pointer != 0).then_some(pointer))
    }

    /// The string at `pointer`.
    fn string(&mut self, pointer: u64) -> Result<Vec<u8>, ProcessError> {
        let mut text = Vec::new();
        while self.bytes + text.len() as u64 <= MOST_BYTES {
            let rest = self.rest_of_page(pointer.wrapping_add(text.len() as u64))?;
            let end = memchr::memchr(0, rest);
            text.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                self.bytes += text.len() as u64;
                return Ok(text);
            }
        }
        Err(ProcessError::TooMany { what: "bytes of environment", limit: MOST_BYTES })
    }
}
