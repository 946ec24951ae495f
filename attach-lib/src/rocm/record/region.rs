//! Format 2: one anonymous mapping in the job, which the chains update in place.
//!
//! Its address follows from that of `environ`, so it is found whatever the job does to its variables.
//! `docs/internals/formats.md` defines the layout. The job can write anything into it.

use std::ops::Range;

use super::state::{Call, State};
use crate::process::{Process, ProcessError};
use crate::rocm::RegisterStatus;

/// The size of the mapping. Only the pages that are used take memory.
pub const SIZE: u64 = 16 << 20;
/// The room for one description.
pub const DESCRIPTION_ROOM: u64 = 32 << 10;
/// The room for one block of variables.
pub const BLOCK_ROOM: u64 = 5 << 20;
const MAGIC: u64 = u64::from_le_bytes(*b"rocattch");
const VERSION: u64 = 2;
const WORDS: usize = 21;

/// The header's words, in order.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    Magic,
    Version,
    /// The pid inside. A forked child has a copy of the mapping, which is not about itself.
    Pid,
    /// 1 from the first step of a call's chain to its last.
    Busy,
    /// The latest [`Call`], or 0.
    Call,
    /// 1 if that has returned.
    Returned,
    /// What it returned, in the lower half.
    Status,
    /// The address of the description, or 0.
    Description,
    /// The address of the block of variables, or 0.
    Block,
    /// The address up to which the arena is in use, or 0.
    Used,
    /// The id inside of the helper thread that we gave the job, or 0.
    Helper,
    /// The result of the latest call that is neither an attach nor a detach.
    Result,
    /// [`GUARDED`] once the helper thread has the filter that keeps the job's signal handlers.
    Guard,
    /// The address below which a detach's chain lies, or 0.
    DetachStack,
    /// The address of the room for three arrays of variables, or 0.
    Arrays,
    /// The size of each.
    ArrayRoom,
    /// About how many calls have been traced.
    Calls,
    /// How many of those were in the latest capture.
    LastCalls,
    /// The token of the latest capture in which a flaw was seen.
    FlawedToken,
    /// Those flaws, as bits.
    Flaws,
    /// 1 once the job's `exit` sets [`Region::exit_flag`].
    WatchesExit,
}

/// The lower half of this is what `seccomp` has returned.
pub const GUARDED: u64 = 1 << 32;

/// The mapping in one process, and its header when it was read.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// Its first address.
    pub base: u64,
    words: [u64; WORDS],
}

/// Where the mapping may be in a process whose `environ` is at this address, in the order of choice.
///
/// They lie far from where the kernel puts programs, heaps and other mappings.
pub fn places(environ: u64) -> impl Iterator<Item = u64> {
    (0x47..0x4b).map(move |terabyte: u64| terabyte << 40 | (environ >> 12 & 0xffff) << 24)
}

/// The stack on which a tool cannot set handlers, for the mapping at `base`. It is a mapping of the same size.
pub fn guarded_stack(base: u64) -> Range<u64> {
    base + 2 * SIZE..base + 3 * SIZE
}

/// Whether there is a mapping of the right size at `base`, with nothing at its start.
pub fn is_blank(process: &Process, base: u64) -> bool {
    let is_mapped = |address| process.read_word(address).is_ok();
    process.read_word(base).is_ok_and(|word| word == 0)
        && is_mapped(base + SIZE - 8)
        && !is_mapped(base - 8)
        && !is_mapped(base + SIZE)
}

impl Region {
    /// Finds the mapping.
    pub fn find(process: &Process, environ: u64) -> Result<Option<Self>, ProcessError> {
        for base in places(environ) {
            let mut bytes = [[0; 8]; WORDS];
            let length = process.read_some_memory(base, bytes.as_flattened_mut())?;
            let region = Self { base, words: bytes.map(u64::from_le_bytes) };
            if length == WORDS * 8 && region.get(Word::Magic) == MAGIC {
                return Ok(Some(region));
            }
        }
        Ok(None)
    }

    /// The header for a process with no history. `used` is the part of the arena that it has inherited.
    pub fn new(base: u64, pid: i32, used: u64) -> Self {
        let mut words = [0; WORDS];
        for (word, value) in
            [(Word::Magic, MAGIC), (Word::Version, VERSION), (Word::Pid, pid as u64), (Word::Used, used)]
        {
            words[word as usize] = value;
        }
        Self { base, words }
    }

    /// The header as it is stored.
    pub fn bytes(&self) -> Vec<u8> {
        self.words.map(u64::to_le_bytes).concat()
    }

    /// A word of the header.
    pub fn get(&self, word: Word) -> u64 {
        self.words[word as usize]
    }

    /// Where a word of the header is.
    pub fn address(&self, word: Word) -> u64 {
        self.base + 8 * word as u64
    }

    /// Whether this release can read it.
    pub fn is_known(&self) -> bool {
        self.get(Word::Version) == VERSION
    }

    /// Whether it is about the process with this pid inside.
    pub fn is_of(&self, pid: i32) -> bool {
        self.get(Word::Pid) == pid as u64
    }

    /// Whether an address lies in the mapping.
    pub fn holds(&self, address: u64) -> bool {
        (self.base..self.base + SIZE).contains(&address)
    }

    /// Where the process stands.
    pub fn state(&self) -> State {
        let Some(call) = Call::ALL.into_iter().find(|call| *call as u64 == self.get(Word::Call)) else {
            return State::Idle;
        };
        if self.get(Word::Busy) != 0 {
            State::Running(call)
        } else if self.get(Word::Returned) == 0 {
            State::Crashed(call)
        } else {
            State::after(call, RegisterStatus(self.get(Word::Status) as i32))
        }
    }

    /// The words that say `state`, for a process whose last call has returned.
    pub fn words_of(state: State) -> [(Word, u64); 3] {
        let (call, status) = match state {
            State::Attached => (Call::Attach, 0),
            State::Failed(call, status) => (call, status.0),
            _ => (Call::Detach, 0),
        };
        [(Word::Status, u64::from(status as u32)), (Word::Returned, 1), (Word::Call, call as u64)]
    }

    /// The mutex on which our helper thread waits for ever.
    pub fn mutex(&self) -> Range<u64> {
        self.base + 256..self.base + 320
    }

    /// A word that is no longer 0 once the job has called `exit`. The next 120 bytes may change with it.
    pub fn exit_flag(&self) -> u64 {
        self.base + 512
    }

    /// Sets two words of the header, from `first` on, with no call.
    pub fn write(&self, process: &Process, first: Word, values: [u64; 2]) -> Result<(), ProcessError> {
        process.write_running(self.address(first), values.map(u64::to_le_bytes).as_flattened())
    }

    /// Room for what a chain saves and the attacher reads afterwards.
    pub fn scratch(&self) -> u64 {
        self.base + 1024
    }

    /// The place for the next description: the one of two that is not in use.
    pub fn free_description(&self) -> u64 {
        let first = self.base + 4096;
        if self.get(Word::Description) == first { first + DESCRIPTION_ROOM } else { first }
    }

    /// The first free address of the arena, if `size` bytes fit there. Nothing in it is ever used again, since the
    /// job may hold any string.
    pub fn free_room(&self, size: u64) -> Option<u64> {
        let next = (self.get(Word::Used) & !7).max(self.base + (128 << 10));
        self.holds(next.saturating_add(size)).then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let bases = [0x4745_6700_0000, 0x4845_6700_0000, 0x4945_6700_0000, 0x4a45_6700_0000];
        assert!(places(0x7f12_3456_7890).eq(bases));

        let mut region = Region::new(0, 7, 9);
        let header = [*b"rocattch", 2_u64.to_le_bytes(), 7_u64.to_le_bytes()].concat();
        assert!(region.bytes().starts_with(&header));
        let offsets = [Word::Description, Word::Block, Word::Used, Word::Helper].map(|it| region.address(it));
        assert_eq!((offsets, region.mutex().start), ([56, 64, 72, 80], 256));
        let later = [Word::Guard, Word::DetachStack, Word::Arrays, Word::Calls, Word::Flaws]
            .map(|it| region.address(it));
        assert_eq!((later, guarded_stack(0)), ([96, 104, 112, 128, 152], 32 << 20..48 << 20));
        for (words, state) in [
            ([0, 0, 0, 0], State::Idle),
            ([1, 1, 0, 0], State::Running(Call::Attach)),
            ([0, 1, 1, 0], State::Attached),
            ([0, 1, 1, 6], State::Failed(Call::Attach, RegisterStatus(6))),
            ([0, 2, 0, 0], State::Crashed(Call::Detach)),
            ([0, 2, 1, 1 << 32], State::Idle),
        ] {
            region.words[3..7].copy_from_slice(&words);
            assert_eq!(region.state(), state);
        }
    }
}
