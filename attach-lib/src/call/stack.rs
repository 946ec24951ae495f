//! Whether a thread is on its own stack, and how much of that is left.
//!
//! A goroutine or a fiber runs on a few kB inside the heap, and what lies below them is the job's data.

use libc::user_regs_struct as Registers;

use super::CallError;
use crate::process::{Mapping, Maps, Pid, ProcessError};

/// Holds the C library's description of a thread, which begins at the thread pointer.
const DESCRIPTION: usize = 2560;
/// How far above the thread pointer the block of a stack may end.
const MOST_ABOVE: u64 = 64 << 10;
/// The stack that a callee is sure of: half of a musl thread's.
const CALLEE_ROOM: u64 = 64 << 10;

/// The memory around a stopped thread's stack pointer.
pub(super) struct Stack<'a> {
    maps: &'a Maps,
    pointer: u64,
    mapping: Mapping,
    /// Whether that is the stack with which the program started.
    is_main: bool,
    /// Where the stack that the C library gave the thread begins, if the thread is on it.
    given: Option<u64>,
}

impl<'a> Stack<'a> {
    pub fn of(maps: &'a Maps, tid: Pid, registers: &Registers) -> Result<Self, ProcessError> {
        let (process, pointer) = (maps.process(), registers.rsp);
        let mapping = maps.at(pointer.saturating_sub(1))?.filter(|mapping| mapping.writable);
        let mapping = mapping.ok_or(ProcessError::Memory(pointer))?;
        let is_main = tid == process.pid() && mapping.contains(process.stat()?.startstack);

        // One mapping may hold several stacks, or the heap. But glibc and musl both note a stack's block, as an
        // address and a size, in the description that they put at its top.
        let (top, mut words) = (registers.fs_base, [[0; 8]; DESCRIPTION / 8]);
        process.read_some_memory(top, words.as_flattened_mut())?;
        let words = words.map(u64::from_le_bytes);
        let given = words.iter().zip(&words[1..]).find_map(|(&start, &size)| {
            let above = start.checked_add(size)?.checked_sub(top)?;
            (size < start && (start..top).contains(&pointer) && (1..=MOST_ABOVE).contains(&above))
                .then_some(start)
        });
        Ok(Self { maps, pointer, mapping, is_main, given })
    }

    /// Whether it is the thread's own, so that nothing lies below the stack pointer.
    pub fn is_own(&self) -> bool {
        self.is_main || self.given.is_some()
    }

    /// Refuses a chain that begins at `start` and would not leave a callee room.
    pub fn check_room(&self, start: u64) -> Result<(), CallError> {
        let (floor, bottom) =
            (start.saturating_sub(CALLEE_ROOM), self.mapping.start.max(self.given.unwrap_or(0)));
        // The main thread's stack grows by itself, though not for our write.
        let grows = self.is_main && self.maps.at(bottom.saturating_sub(1))?.is_none();
        let lowest = if grows { start } else { floor };
        // Newer glibc puts guard pages inside a mapping, where only a read shows them.
        if lowest < bottom || self.maps.process().read_some_memory(lowest, &mut [0])? == 0 {
            return Err(CallError::StackTooSmall {
                free: self.pointer - bottom,
                needed: self.pointer - floor,
            });
        }
        Ok(())
    }
}
