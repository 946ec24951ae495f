//! Runs laid-out chains on a model of the processor and of `rt_sigreturn`.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const RESTORER: u64 = 0x1000;
const POP: u64 = 0x2000;
const STORE: u64 = 0x3000;
const WIDE_STORE: u64 = 0x3800;
const FUNCTIONS: u64 = 0x4000;
/// A function that stores [`HANDLE`] through its first argument.
const MAKER: u64 = 0x5000;
const HANDLE: u64 = 0x5eed;
const OTHER_STACK: u64 = 1 << 30;
const ERRNO: u64 = 0x10;
/// Where each register is in a `ucontext`, in words.
const RDI: usize = 13;
const RAX: usize = 18;
const RSP: usize = 20;
const RIP: usize = 21;
const FLAGS: usize = 22;
const XSAVE: usize = 28;
const MASK: usize = 37;

fn registers(w: [u64; 20]) -> Registers {
    let [r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, rip, eflags, ..] = w;
    let (cs, ss, orig_rax, rsp) = (0x33, 0x2b, u64::MAX, (1 << 40) + w[17] % (1 << 20));
    let [fs_base, gs_base, ds, es, fs, gs] = [0; 6];
    Registers {
        r15,
        r14,
        r13,
        r12,
        rbp,
        rbx,
        r11,
        r10,
        r9,
        r8,
        rax,
        rcx,
        rdx,
        rsi,
        rdi,
        orig_rax,
        rip,
        cs,
        eflags,
        rsp,
        ss,
        fs_base,
        gs_base,
        ds,
        es,
        fs,
        gs,
    }
}

struct Machine {
    block: Block,
    errno: u32,
    calls: Vec<(u64, [u64; 6], u64)>,
    /// The stack pointer of each call.
    stacks: Vec<u64>,
}

impl Machine {
    fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        if let Some((start, bytes)) = self.block.apart.iter_mut().find(|_| address < OTHER_STACK) {
            return &mut bytes[(address - *start) as usize..][..length];
        }
        &mut self.block.bytes[(address - self.block.start) as usize..][..length]
    }

    fn word(&mut self, address: u64) -> u64 {
        u64::from_le_bytes(self.bytes(address, 8).try_into().unwrap())
    }

    /// Runs from `entry` until a frame with vector state is loaded, and gives that frame.
    fn run(&mut self, entry: Registers, pointer: usize) -> [u64; 38] {
        let mut r = [0; 38];
        (r[RIP], r[RSP]) = (entry.rip, entry.rsp);
        while r[XSAVE] == 0 {
            match r[RIP] {
                RESTORER => {
                    r = std::array::from_fn(|i| self.word(r[RSP] + 8 * i as u64));
                    continue;
                }
                POP => (r[pointer], r[RSP]) = (self.word(r[RSP]), r[RSP] + 8),
                STORE if r[pointer] == ERRNO => self.errno = r[RAX] as u32,
                STORE => self.bytes(r[pointer], 4).copy_from_slice(&(r[RAX] as u32).to_le_bytes()),
                WIDE_STORE => {
                    assert_eq!(r[RAX], r[RDI + 4]);
                    self.bytes(r[RDI], 8).copy_from_slice(&r[RAX].to_le_bytes());
                }
                rip if rip == POP + 1 => {}
                function => {
                    assert_eq!((r[RSP] % 16, r[FLAGS] & ODD_FLAGS), (8, 0));
                    assert_eq!(self.word(self.block.cookie), cookie_for(self.block.cookie));
                    self.calls.push((
                        function,
                        [r[RDI], r[RDI + 1], r[RDI + 4], r[RAX + 1], r[5], r[6]],
                        r[MASK],
                    ));
                    // A callee may ruin all that is below its return address, its registers and errno.
                    self.bytes(self.block.start, r[RSP].saturating_sub(self.block.start) as usize).fill(0xcc);
                    if function == MAKER {
                        self.bytes(r[RDI], 8).copy_from_slice(&HANDLE.to_le_bytes());
                    }
                    self.stacks.push(r[RSP]);
                    r[5..RAX].fill(0xdead);
                    (r[RAX], self.errno) = (function, 0xdead);
                }
            }
            (r[RIP], r[RSP]) = (self.word(r[RSP]), r[RSP] + 8);
        }
        r
    }
}

#[test]
fn a_call_can_run_on_another_stack_and_hand_a_value_on() {
    let original = registers([8; 20]);
    let gadgets =
        Gadgets { restorer: RESTORER, pop: POP, store: STORE, wide_store: WIDE_STORE, pointer: Pointer::Rdi };
    let mut chain = Chain::new(original, 0, vec![7; 576], gadgets);
    let (result, floor) = (chain.push(&[0; 8]), original.rsp - 8192);
    chain.descend_to(floor);
    chain.call_on(Some(OTHER_STACK), FUNCTIONS, &[], Some(result));
    chain.call(MAKER, &[], None);
    chain.hand_on(0, 2);
    chain.call(FUNCTIONS, &[1, 2], None);

    let mut machine = Machine { block: chain.finish(), errno: 0, calls: Vec::new(), stacks: Vec::new() };
    assert_eq!(machine.run(machine.block.first, RDI)[RSP], original.rsp);
    assert_eq!((machine.word(result), machine.calls[2].1), (FUNCTIONS, [1, 2, HANDLE, 0, 0, 0]));
    assert!((OTHER_STACK - 512..OTHER_STACK).contains(&machine.stacks[0]));
    assert!((floor - 2048..floor).contains(&machine.stacks[2]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_chain_makes_its_calls_and_comes_home(
        words: [u64; 20], mask: u64, step_mask: u64, stored: u64, errno: u32, through_rsi: bool, rescued: bool, xsave_size in 576..3000usize,
        steps in prop::collection::vec((any::<[u64; 6]>(), prop::option::of(0..200usize)), 0..5),
    ) {
        let original = registers(words);
        let pointer = if through_rsi { Pointer::Rsi } else { Pointer::Rdi };
        let mut chain = Chain::new(original, mask, vec![7; xsave_size], Gadgets { restorer: RESTORER, pop: POP, store: STORE, wide_store: WIDE_STORE, pointer });
        chain.restore(ERRNO, errno);
        let results: Vec<_> = steps.iter().map(|(_, room)| room.map(|room| chain.push(&vec![0; room + 3]))).collect();
        for (n, (arguments, _)) in steps.iter().enumerate() {
            chain.call(FUNCTIONS + n as u64, arguments, results[n]);
        }
        let word = chain.push(&[0; 8]);
        chain.begin_cleanup();
        chain.store(word, stored);
        chain.step_mask = step_mask;
        let block = chain.finish();
        prop_assert!(block.start + block.bytes.len() as u64 <= original.rsp - RED_ZONE);
        let entry = if rescued { block.rescue } else { block.first };
        prop_assert_eq!(entry.orig_rax, u64::MAX);

        let mut machine = Machine { block, errno: 0, calls: Vec::new(), stacks: Vec::new() };
        let home = machine.run(entry, RDI + usize::from(through_rsi));
        let o = &original;
        let expected = [o.r8, o.r9, o.r10, o.r11, o.r12, o.r13, o.r14, o.r15, o.rdi, o.rsi, o.rbp, o.rbx, o.rdx, o.rax, o.rcx, o.rsp, o.rip, o.eflags];
        prop_assert_eq!(&home[5..=FLAGS], &expected[..]);
        prop_assert_eq!((&home[2..5], home[MASK], home[XSAVE] % 64, machine.errno), (&[0; 3][..], mask, 0, errno));
        prop_assert!(machine.bytes(home[XSAVE], xsave_size).iter().all(|byte| *byte == 7));
        prop_assert_eq!(machine.word(word), stored);
        prop_assert_ne!(machine.word(machine.block.cookie), cookie_for(machine.block.cookie));

        let made = steps.iter().zip(FUNCTIONS..).filter(|_| !rescued).map(|((arguments, _), function)| (function, *arguments, step_mask));
        prop_assert_eq!(&machine.calls, &made.collect::<Vec<_>>());
        for (address, function) in results.into_iter().zip(FUNCTIONS..).filter(|_| !rescued) {
            prop_assert!(address.is_none_or(|address| machine.bytes(address, 4) == (function as u32).to_le_bytes()));
        }
    }
}

#[test]
fn an_interrupted_system_call_is_issued_again() {
    let asleep = Registers { orig_rax: 202, rip: 0x5002, ..registers([0; 20]) };
    for result in [-512, -513, -514, -516] {
        let again = resumption(&Registers { rax: result as u64, ..asleep });
        assert_eq!((again.rax, again.rip), (202, 0x5000));
    }
    for done in [
        Registers { rax: -4i64 as u64, ..asleep },
        Registers { rax: -512i64 as u64, orig_rax: u64::MAX, ..asleep },
    ] {
        assert_eq!(resumption(&done), done);
    }
}
