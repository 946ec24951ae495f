//! Lays out, as plain bytes, all that a borrowed thread is to do and its way home.
//!
//! From the stack pointer downwards: the red zone, untouched; the thread's XSAVE area; the
//! arguments; the cookie; and the frames, the first lowest. Each frame is a `ucontext` that starts
//! a function, and above it the addresses that the function returns through to reach the next.

use std::ops::Range;

use libc::user_regs_struct as Registers;

use super::gadgets::{Gadgets, Pointer};
use super::signal_frame::{ARGUMENT_OFFSETS, CONTEXT_SIZE, context, resumption};
use crate::process::Process;

/// What leaf functions may use below the stack pointer.
const RED_ZONE: u64 = 128;
/// Mixed into a cookie. Its low bits keep a cookie's low half from being 0 or -1.
const COOKIE: u64 = 0x726f_6361_7474_6102;
/// How far above a stack pointer a cookie is looked for: past a short call and the frames.
const COOKIE_REACH: u64 = 64 << 10;
/// The trap, direction and alignment-check flags, which no function expects to be set.
const ODD_FLAGS: u64 = 1 << 8 | 1 << 10 | 1 << 18;

/// The stack that one step takes, if its result is not stored.
pub const STEP_SIZE: u64 = (CONTEXT_SIZE as u64 + 8).next_multiple_of(16);

/// The value that marks `address` as belonging to a chain that has not reached its end.
fn cookie_for(address: u64) -> u64 {
    address ^ COOKIE
}

/// Whether the chain whose cookie is at `address` is still running.
pub fn is_in_flight(process: &Process, address: u64) -> bool {
    process.read_word(address).is_ok_and(|word| word == cookie_for(address))
}

/// Whether a thread is in the first steps of a chain. `stack` runs from its stack pointer to the stack's end.
pub fn lies_under_a_chain(process: &Process, stack: Range<u64>) -> bool {
    let mut piece = [0; 4096];
    let end = stack.end.min(stack.start.saturating_add(COOKIE_REACH));
    for start in (stack.start & !7..end).step_by(piece.len()) {
        let length = process.read_some_memory(start, &mut piece).unwrap_or(0);
        // No address reaches into a cookie's top byte.
        let mut tops =
            memchr::memchr_iter(COOKIE.to_le_bytes()[7], &piece[..length]).filter(|at| at % 8 == 7);
        if tops.any(|top| piece[top - 7..=top] == cookie_for(start + top as u64 - 7).to_le_bytes()) {
            return true;
        }
        if length < piece.len() {
            break;
        }
    }
    false
}

#[derive(Clone, Copy, Debug)]
struct Step {
    function: u64,
    /// `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`. `rax` gets the third too, for a store.
    arguments: [u64; 6],
    /// Where its `int` result goes.
    result: Option<u64>,
    /// The top of the stack that it runs on, unless that is the thread's.
    stack: Option<u64>,
    /// Which of its arguments points to which of the next step's.
    output: Option<(usize, usize)>,
}

/// A chain being put together. Nothing reaches the thread until it is committed.
#[derive(Clone, Debug)]
pub struct Chain {
    original: Registers,
    mask: u64,
    /// The signal mask of the steps, and of the threads that they start. At first it is the thread's own.
    pub step_mask: u64,
    gadgets: Gadgets,
    /// What lies below the red zone so far, each piece with its address, highest first.
    pieces: Vec<(u64, Vec<u8>)>,
    xsave: u64,
    steps: Vec<Step>,
    /// The index of the first step that a rescue does not skip.
    cleanup: Option<usize>,
    /// An `int` to put back after the last step, and its address.
    restored: Option<(u64, u32)>,
    /// The address of a word that the first step sets, if the chain may be withdrawn.
    begun: Option<u64>,
    /// What lies on other stacks, each piece with its address.
    apart: Vec<(u64, Vec<u8>)>,
}

/// A finished chain.
#[derive(Clone, Debug)]
pub(super) struct Block {
    /// Its lowest address.
    pub start: u64,
    /// Its bytes, which end below the red zone.
    pub bytes: Vec<u8>,
    /// What it needs on other stacks, each piece with its address.
    pub apart: Vec<(u64, Vec<u8>)>,
    /// The address of its cookie.
    pub cookie: u64,
    /// The address of a word that its first step sets, if it may be withdrawn.
    pub begun: Option<u64>,
    /// The registers that start it.
    pub first: Registers,
    /// The registers that skip whatever is left up to the clean-up.
    pub rescue: Registers,
}

impl Chain {
    /// A chain with no steps, for a thread stopped with these registers, signal mask and XSAVE area.
    pub(super) fn new(original: Registers, mask: u64, xsave: Vec<u8>, gadgets: Gadgets) -> Self {
        let mut chain = Self {
            original,
            mask,
            step_mask: mask,
            cleanup: None,
            gadgets,
            pieces: Vec::new(),
            xsave: 0,
            steps: Vec::new(),
            restored: None,
            begun: None,
            apart: Vec::new(),
        };
        chain.xsave = chain.place(xsave, 64);
        chain
    }

    /// The lowest address that it takes so far.
    pub fn lowest(&self) -> u64 {
        self.pieces.last().map_or(self.original.rsp.saturating_sub(RED_ZONE), |(address, _)| *address)
    }

    fn place(&mut self, bytes: Vec<u8>, alignment: u64) -> u64 {
        let address = self.lowest().saturating_sub(bytes.len() as u64) & !(alignment - 1);
        self.pieces.push((address, bytes));
        address
    }

    /// Leaves the stack unused down to `address`, so that the same steps always run at the same place.
    pub fn descend_to(&mut self, address: u64) {
        self.pieces.push((address.min(self.lowest()), Vec::new()));
    }

    /// Puts bytes on the stack, with a NUL after them, and gives their address.
    pub fn push(&mut self, bytes: &[u8]) -> u64 {
        self.place([bytes, &[0]].concat(), 8)
    }

    /// Adds a call with up to six arguments, whose `int` result is stored at `result` if that is given.
    pub fn call(&mut self, function: u64, arguments: &[u64], result: Option<u64>) {
        self.call_on(None, function, arguments, result);
    }

    /// The same on the stack that ends at `stack`, if that is given. No other step may use that stack later.
    pub fn call_on(&mut self, stack: Option<u64>, function: u64, arguments: &[u64], result: Option<u64>) {
        let arguments = std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0));
        self.steps.push(Step { function, arguments, result, stack, output: None });
    }

    /// Makes argument `pointer` of the latest call point to argument `target` of the next, for it to fill.
    pub fn hand_on(&mut self, pointer: usize, target: usize) {
        if let Some(step) = self.steps.last_mut() {
            step.output = Some((pointer, target));
        }
    }

    /// Lets the steps that follow be skipped if one of them waits for long, as for a lock that the thread holds.
    ///
    /// They must run with all signals blocked, and have nothing half done whenever they wait.
    pub fn allow_withdrawal(&mut self) {
        let begun = self.push(&[0; 8]);
        self.store(begun, 1);
        self.begun = Some(begun);
    }

    /// Adds a store of one word, which other threads see whole if `address` is aligned.
    pub fn store(&mut self, address: u64, value: u64) {
        self.call(self.gadgets.wide_store, &[address, 0, value], None);
    }

    /// Makes the steps that follow run after a rescue too.
    pub fn begin_cleanup(&mut self) {
        self.cleanup = Some(self.steps.len());
    }

    /// Has the `int` at `address` set to `value` after the last call, also after a rescue.
    pub(super) fn restore(&mut self, address: u64, value: u32) {
        self.restored = Some((address, value));
    }

    /// Lays the frames out, the last first.
    pub(super) fn finish(mut self) -> Block {
        let Gadgets { restorer, pop, store, pointer, .. } = self.gadgets;
        // The cookie lies below anything long, and so close above the first step's stack.
        let (cookie, original) = (self.lowest().saturating_sub(8) & !7, self.original);
        self.place(cookie_for(cookie).to_le_bytes().into(), 8);
        self.place(context(&resumption(&original), self.mask, self.xsave).into(), 16);

        // The last step is no call: it stores what is to be restored, then wipes the cookie.
        let (address, value) = self.restored.unwrap_or((cookie, 0));
        let last = Registers { rax: value.into(), rip: store, ..original };
        let last = if pointer == Pointer::Rdi {
            Registers { rdi: address, ..last }
        } else {
            Registers { rsi: address, ..last }
        };
        let mut first = self.frame(last, &[pop, cookie, store, restorer], None);
        let mut rescue = first;
        for (index, mut step) in std::mem::take(&mut self.steps).into_iter().enumerate().rev() {
            if let Some((pointer, target)) = step.output {
                step.arguments[pointer] = first + ARGUMENT_OFFSETS[target];
            }
            let [rdi, rsi, rdx, rcx, r8, r9] = step.arguments;
            let registers =
                Registers { rip: step.function, rdi, rsi, rdx, rcx, r8, r9, rax: rdx, rbp: 0, ..original };
            first = match step.result {
                Some(address) => self.frame(registers, &[pop, address, store, restorer], step.stack),
                None => self.frame(registers, &[restorer], step.stack),
            };
            if self.cleanup == Some(index) {
                rescue = first;
            }
        }

        let start = self.lowest();
        let mut bytes = Vec::new();
        for (address, piece) in self.pieces.iter().rev() {
            bytes.resize((address - start) as usize, 0);
            bytes.extend_from_slice(piece);
        }
        // With no system call number, the kernel does not restart the interrupted call on top of ours.
        let entering = |frame| Registers {
            rip: restorer,
            rsp: frame,
            orig_rax: u64::MAX,
            eflags: original.eflags & !ODD_FLAGS,
            ..original
        };
        let Self { apart, begun, .. } = self;
        Block { start, bytes, apart, cookie, begun, first: entering(first), rescue: entering(rescue) }
    }

    /// Places a frame that loads `registers` and then returns through `returns` into the frame
    /// placed before it. Gives its address.
    fn frame(&mut self, registers: Registers, returns: &[u64], stack: Option<u64>) -> u64 {
        // A function starts with its return address at 8 modulo 16. An even number of words gets
        // one more: the `ret` that ends the pop sequence, which does nothing but return.
        let filler = returns.len().is_multiple_of(2).then_some(self.gadgets.pop + 1);
        let mut bytes: Vec<_> = filler.iter().chain(returns).flat_map(|word| word.to_le_bytes()).collect();
        let rsp = match (stack, self.pieces.last()) {
            // The other stack gets a copy of the next frame, which leads back to this one.
            (Some(top), Some((_, next))) => {
                bytes.extend(next);
                let rsp = top - bytes.len() as u64;
                self.apart.push((rsp, bytes));
                rsp
            }
            _ => self.place(bytes, 8),
        };
        let mask = self.step_mask;
        self.place(
            context(&Registers { rsp, eflags: registers.eflags & !ODD_FLAGS, ..registers }, mask, 0).into(),
            16,
        )
    }
}

#[cfg(test)]
mod tests;
