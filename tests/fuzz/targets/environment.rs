//! The live environment is what `getenv` would find, also after the array has changed.
//!
//! The input is a list of edits, a NUL, and then strings, as in `/proc/PID/environ`. The strings
//! are laid across a page boundary and the array points at each. An edit is three bytes: what to
//! do, at which index, and with which string.
#![no_main]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use attach_lib::fuzzing::{LiveEnvironment, Memory, ProcessError};

const VARIABLE: u64 = 0x1000;
/// The array crosses a page boundary too.
const ARRAY: u64 = 0x2000 - 32;
const STRINGS: u64 = 0x10_1000 - 64;

struct Space {
    /// The words from `VARIABLE` on, as bytes.
    words: RefCell<Vec<u8>>,
    /// The bytes from the start of the page of `STRINGS` on.
    strings: Vec<u8>,
}

impl Space {
    fn with<T>(&self, address: u64, read: impl FnOnce(&[u8]) -> T) -> T {
        let words = self.words.borrow();
        let regions = [(VARIABLE, &words[..]), (STRINGS & !0xfff, &self.strings[..])];
        let rest =
            regions.iter().find_map(|(start, bytes)| bytes.get(address.checked_sub(*start)? as usize..));
        read(rest.unwrap_or_default())
    }

    fn set(&self, array: u64, pointers: &[u64]) {
        let mut words = array.to_le_bytes().to_vec();
        words.resize((ARRAY - VARIABLE) as usize, 0);
        words.extend(pointers.iter().flat_map(|pointer| pointer.to_le_bytes()));
        self.words.replace(words);
    }

    /// The entries up to the end or the first bad pointer, and whether it was the end.
    fn entries(&self, array: u64) -> (Vec<Vec<u8>>, bool) {
        let mut entries = Vec::new();
        for slot in (array..).step_by(8).take_while(|_| array != 0) {
            let pointer = self.with(slot, |bytes| bytes.first_chunk().copied().map(u64::from_le_bytes));
            let string = |bytes: &[u8]| Some(CStr::from_bytes_until_nul(bytes).ok()?.to_bytes().to_vec());
            match pointer.and_then(|pointer| self.with(pointer, string)) {
                Some(entry) => entries.push(entry),
                None => return (entries, pointer == Some(0)),
            }
        }
        (entries, true)
    }
}

impl Memory for &Space {
    fn read_some(&self, address: u64, buffer: &mut [u8]) -> Result<usize, ProcessError> {
        Ok(self.with(address, |bytes| {
            let length = bytes.len().min(buffer.len());
            buffer[..length].copy_from_slice(&bytes[..length]);
            length
        }))
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(split) = memchr::memchr(0, input) else { return };
    let (edits, text) = (&input[..split], &input[split + 1..]);
    let starts = [0].into_iter().chain(memchr::memchr_iter(0, text).map(|at| at + 1));
    let strings: Vec<_> =
        starts.filter(|at| *at < text.len()).take(64).map(|at| STRINGS + at as u64).collect();
    let space = Space { words: RefCell::default(), strings: [&[0; 0x1000 - 64], text].concat() };
    let live = LiveEnvironment::new(&space, VARIABLE);

    let (mut array, mut pointers) = (ARRAY, [&strings[..], &[0]].concat());
    for edit in [&[0; 3][..]].into_iter().chain(edits.chunks_exact(3).take(8)) {
        let (index, which) = (usize::from(edit[1]) % pointers.len(), usize::from(edit[2]));
        let string = strings.get(which % strings.len().max(1)).copied().unwrap_or(0);
        match edit[0] % 9 {
            1 => pointers[index] = 0,
            2 => pointers[index] = string,
            3 => pointers[index] = string + which as u64,
            4 => pointers[index] = u64::MAX - which as u64,
            5 => pointers.insert(index, string),
            6 if pointers.len() > 1 => _ = pointers.remove(index),
            7 => array = ARRAY + 8 * index as u64,
            8 => array = 0,
            _ => {}
        }
        space.set(array, &pointers);
        check(&live, space.entries(array));
    }
});

fn check(live: &LiveEnvironment<&Space>, (entries, ended): (Vec<Vec<u8>>, bool)) {
    let mut expected = BTreeMap::new();
    for entry in &entries {
        if let [name, value] = entry.splitn(2, |b| *b == b'=').collect::<Vec<_>>()[..] {
            expected.entry(OsStr::from_bytes(name)).or_insert(OsStr::from_bytes(value));
        }
    }
    assert_eq!(live.read().ok(), ended.then(|| expected.into_iter().collect()));
}
