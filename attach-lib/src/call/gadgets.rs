//! The instruction sequences that a chain returns through, found in code already mapped.

use memchr::memmem;

use super::CallError;
use crate::process::{Mapping, Process};

/// `mov $15,%rax; syscall` and `mov $15,%eax; syscall`: `rt_sigreturn`.
const RESTORERS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// For each [`Pointer`], `pop` into it and `ret`.
const POPS: [&[&[u8]]; 2] = [&[b"\x5f\xc3"], &[b"\x5e\xc3"]];
/// For each [`Pointer`], a store of `eax` through it, perhaps `xor %eax,%eax`, and `ret`: the end of
/// any function that returns an `int` through a pointer.
const STORES: [&[&[u8]]; 2] =
    [&[b"\x89\x07\xc3", b"\x89\x07\x31\xc0\xc3", b"\xab\xc3"], &[b"\x89\x06\xc3", b"\x89\x06\x31\xc0\xc3"]];
/// A store of all of `rdx` or `rax` through `rdi`, and `ret`.
const WIDE_STORES: [&[u8]; 4] =
    [b"\x48\x89\x17\xc3", b"\x48\x89\x07\xc3", b"\x48\x89\x07\x31\xc0\xc3", b"\x48\xab\xc3"];
const PIECE: usize = 32 << 10;
/// Pieces overlap by more than the longest sequence.
const OVERLAP: usize = 16;
const MOST_SEARCHED: u64 = 256 << 20;

/// The register through which a result is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// `rdi`.
    Rdi,
    /// `rsi`.
    Rsi,
}

/// Where the sequences are in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gadgets {
    /// Calls `rt_sigreturn`.
    pub restorer: u64,
    /// Pops a word into `pointer` and returns.
    pub pop: u64,
    /// Stores `eax` through `pointer` and returns.
    pub store: u64,
    /// Stores the 64 bits that are in both `rax` and `rdx` through `rdi`, and returns.
    pub wide_store: u64,
    /// The register that `pop` and `store` share.
    pub pointer: Pointer,
}

impl Gadgets {
    /// Searches `code` in the order given, a piece at a time, until all are found.
    pub fn find<'a>(
        process: &Process,
        code: impl IntoIterator<Item = &'a Mapping>,
    ) -> Result<Self, CallError> {
        let (mut restorer, mut wide, mut pops, mut stores) = (None, None, [None; 2], [None; 2]);
        let mut buffer = vec![0; PIECE + OVERLAP];
        // Code that can be written may change under the call.
        let fixed = code.into_iter().filter(|mapping| mapping.readable && !mapping.writable);
        let pieces = fixed.flat_map(|mapping| {
            (mapping.start..mapping.end).step_by(PIECE).map(|start| (start, mapping.end - start))
        });
        for (start, rest) in pieces.take(MOST_SEARCHED as usize / PIECE) {
            let length = process
                .read_some_memory(start, &mut buffer[..rest.min((PIECE + OVERLAP) as u64) as usize])?;
            let look = |found: &mut Option<u64>, forms: &[&[u8]]| {
                *found = found.or_else(|| {
                    forms
                        .iter()
                        .find_map(|form| memmem::find(&buffer[..length], form))
                        .map(|at| start + at as u64)
                });
            };
            look(&mut restorer, &RESTORERS);
            look(&mut wide, &WIDE_STORES);
            for pointer in [Pointer::Rdi, Pointer::Rsi] {
                let n = pointer as usize;
                look(&mut pops[n], POPS[n]);
                look(&mut stores[n], STORES[n]);
                if let (Some(restorer), Some(pop), Some(store), Some(wide_store)) =
                    (restorer, pops[n], stores[n], wide)
                {
                    return Ok(Self { restorer, pop, store, wide_store, pointer });
                }
            }
        }
        Err(CallError::NoGadget(if restorer.is_none() {
            "call of rt_sigreturn"
        } else {
            "instructions that store a result"
        }))
    }

    /// Whether the sequences are still where they were found.
    pub fn are_in_place(&self, process: &Process) -> bool {
        let n = self.pointer as usize;
        [
            (self.restorer, &RESTORERS[..]),
            (self.pop, POPS[n]),
            (self.store, STORES[n]),
            (self.wide_store, &WIDE_STORES),
        ]
        .iter()
        .all(|(address, forms)| {
            let mut bytes = [0; OVERLAP];
            let length = process.read_some_memory(*address, &mut bytes).unwrap_or(0);
            forms.iter().any(|form| bytes[..length].starts_with(form))
        })
    }
}
