//! Follows a copied stack from call to call, by the unwind tables of the code.

use std::collections::HashMap;
use std::ops::Range;

use attach_lib::internal::Registers;
use gimli::{
    CfaRule, EvaluationResult, Location, Register, RegisterRule, UnwindContext, UnwindExpression, Value,
    X86_64,
};

use super::image::{Image, Unwinding};
use super::model::Frame;

const MOST_FRAMES: usize = 1024;
/// So much of a function is searched for a jump.
const LONGEST_SEARCHED: u64 = 4096;
const RBP: usize = X86_64::RBP.0 as usize;
const RSP: usize = X86_64::RSP.0 as usize;
const RIP: usize = X86_64::RA.0 as usize;
/// The registers that a function leaves as it found them: rbx, rbp and r12 to r15.
const KEPT: [usize; 6] = [3, RBP, 12, 13, 14, 15];

/// A file, and where its code is in the process: each mapping's addresses, and its offset in the file.
pub struct Loaded<'a> {
    pub name: &'a str,
    pub image: Option<Image<'a>>,
    pub mappings: &'a [(Range<u64>, u64)],
}

/// The registers of a thread, and the top of its stack from `start` on.
pub struct Stack<'a> {
    pub registers: Registers,
    pub start: u64,
    pub bytes: &'a [u8],
}

/// A frame before it has a name.
struct Step {
    /// Its address in the process, and whether that follows a call.
    address: u64,
    is_return: bool,
    /// The file's place in the list, and the address in the file.
    place: Option<(usize, u64)>,
    function_start: Option<u64>,
}

impl Stack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes.get(address.checked_sub(self.start)? as usize..)?.first_chunk()?))
    }

    fn evaluate(
        &self,
        how: &Unwinding<'_>,
        expression: UnwindExpression<usize>,
        registers: &Registers,
        cfa: Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(&how.section).ok()?.evaluation(how.entry.cie().encoding());
        evaluation.set_max_iterations(100);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate().ok()?;
        loop {
            state = match state {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(value(registers, register)?))
                }
                _ => return None,
            }
            .ok()?;
        }
        let Location::Address { address } = evaluation.as_result().first()?.location else { return None };
        Some(address)
    }
}

fn value(registers: &Registers, register: Register) -> Option<u64> {
    *registers.get(usize::from(register.0))?
}

fn locate(files: &[Loaded<'_>], address: u64) -> Option<(usize, u64)> {
    files.iter().enumerate().find_map(|(index, file)| {
        let (range, offset) = file.mappings.iter().find(|(range, _)| range.contains(&address))?;
        let offset = offset.wrapping_add(address - range.start);
        Some((index, file.image.as_ref().and_then(|image| image.address_of(offset)).unwrap_or(offset)))
    })
}

/// Whether the instruction before `address` may have led to the function that starts at `callee`, in some file.
fn may_call(files: &[Loaded<'_>], address: u64, callee: u64) -> Option<bool> {
    let (file, address) = locate(files, address)?;
    let image = files[file].image.as_ref()?;
    let code: &[u8; 7] = image.at(address.checked_sub(7)?)?.first_chunk()?;
    if code[2] != 0xe8 {
        return Some([0, 1, 3, 4, 5].into_iter().any(|at| code[at] == 0xff && code[at + 1] & 0x38 == 0x10));
    }
    // The function that it calls is the callee, or jumps to it, or is a stub that jumps to another file.
    let target = image.target_before(address)?;
    let (body, length) =
        (image.at(target)?, image.unwinding(target).map_or(0, |it| it.entry.len()).min(LONGEST_SEARCHED));
    let jumps = |(at, byte): (u64, &u8)| match byte {
        0xe9 => image.target_before(target.wrapping_add(at + 5)) == Some(callee),
        0xeb => body
            .get(at as usize + 1)
            .is_some_and(|by| target.wrapping_add(at + 2).wrapping_add_signed((*by as i8).into()) == callee),
        _ => false,
    };
    Some(target == callee || image.stubs_slot(target).is_some() || (0..length).zip(body).any(jumps))
}

/// Finds where the frame of the function at `start`, which has run through `code`, ends, without its frame pointer. The kernel does not show a sleeping thread's.
///
/// That is after the first return address above the function's own variables, where stale ones may lie.
fn end_of_frame(
    files: &[Loaded<'_>],
    stack: &Stack<'_>,
    pointer: u64,
    (start, code): (u64, &[u8]),
) -> Option<u64> {
    // The prologue makes room with `sub $N, %rsp`, for a large frame a page at a time.
    let (mut variables, mut rest) = (0, &code[..code.len().min(96)]);
    while let Some(at) = rest.windows(3).position(|bytes| matches!(bytes, [0x48, 0x81 | 0x83, 0xec])) {
        let size = if rest[at + 1] == 0x83 {
            u32::from(*rest.get(at + 3)?)
        } else {
            u32::from_le_bytes(*rest[at + 3..].first_chunk()?)
        };
        variables += u64::from(size);
        rest = if size == 4096 { &rest[at + 3..] } else { &[] };
    }
    let slots =
        (pointer.checked_add(variables)?..stack.start.saturating_add(stack.bytes.len() as u64)).step_by(8);
    let is_return = |slot: &u64| {
        slot % 16 == 8 && stack.word(*slot).and_then(|word| may_call(files, word, start)) == Some(true)
    };
    slots.into_iter().find(is_return)?.checked_add(8)
}

/// The registers of the function that called the one at `address`.
fn caller(
    files: &[Loaded<'_>],
    stack: &Stack<'_>,
    (image, how, address): (&Image<'_>, &Unwinding<'_>, u64),
    registers: Registers,
) -> Option<Registers> {
    let mut context = UnwindContext::new();
    let row = how.entry.unwind_info_for_address(&how.section, &how.bases, &mut context, address).ok()?;
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RBP, .. } if registers[RBP].is_none() => {
            let start = how.entry.initial_address();
            end_of_frame(
                files,
                stack,
                registers[RSP]?,
                (start, image.at(start)?.get(..address.checked_sub(start)? as usize)?),
            )?
        }
        CfaRule::RegisterAndOffset { register, offset } => {
            value(&registers, register)?.checked_add_signed(offset)?
        }
        CfaRule::Expression(expression) => stack.evaluate(how, expression, &registers, None)?,
    };
    Some(std::array::from_fn(|number| match row.register(Register(number as u16)) {
        None if number == RSP => Some(cfa),
        None => registers[number].filter(|_| KEPT.contains(&number)),
        Some(RegisterRule::SameValue) => registers[number],
        Some(RegisterRule::Offset(offset)) => stack.word(cfa.wrapping_add_signed(offset)),
        Some(RegisterRule::ValOffset(offset)) => Some(cfa.wrapping_add_signed(offset)),
        Some(RegisterRule::Register(other)) => value(&registers, other),
        Some(RegisterRule::Expression(it)) => {
            stack.evaluate(how, it, &registers, Some(cfa)).and_then(|at| stack.word(at))
        }
        Some(RegisterRule::ValExpression(it)) => stack.evaluate(how, it, &registers, Some(cfa)),
        Some(_) => None,
    }))
}

/// The same for code without tables, as Go's and a JIT's, which keeps a frame pointer.
fn caller_by_frame_pointer(stack: &Stack<'_>, registers: Registers) -> Option<Registers> {
    let (frame, mut caller) = (registers[RBP]?, Registers::default());
    (caller[RBP], caller[RSP], caller[RIP]) =
        (stack.word(frame), frame.checked_add(16), stack.word(frame.checked_add(8)?));
    Some(caller)
}

fn walk(files: &[Loaded<'_>], stack: &Stack<'_>) -> Vec<Step> {
    let (mut steps, mut registers, mut is_return) = (Vec::new(), stack.registers, false);
    while let Some(address) = registers[RIP].filter(|address| *address > 1 && steps.len() < MOST_FRAMES) {
        // A call may be its function's last instruction.
        let place = locate(files, address - u64::from(is_return));
        let image = place.and_then(|(file, address)| Some((files[file].image.as_ref()?, address)));
        let how = image.and_then(|(image, address)| Some((image, image.unwinding(address)?, address)));
        steps.push(Step {
            address,
            is_return,
            place,
            function_start: how.as_ref().map(|it| it.1.entry.initial_address()),
        });
        is_return = !how.as_ref().is_some_and(|it| it.1.entry.is_signal_trampoline());
        let next = match &how {
            Some((image, how, address)) => caller(files, stack, (image, how, *address), registers),
            None => caller_by_frame_pointer(stack, registers),
        };
        let Some(next) = next
            .filter(|next| next[RSP] > registers[RSP] || (steps.len() == 1 && next[RSP] == registers[RSP]))
        else {
            break;
        };
        registers = next;
    }
    steps
}

/// The frames of each stack, the innermost first.
pub fn unwind(files: &[Loaded<'_>], stacks: &[Stack<'_>]) -> Vec<Vec<Frame>> {
    let walks: Vec<_> = stacks.iter().map(|stack| walk(files, stack)).collect();
    let mut wanted = vec![(0, Vec::new()); files.len()];
    for step in walks.iter().flatten() {
        let Some((file, address)) = step.place else { continue };
        wanted[file].0 = (step.address - u64::from(step.is_return)).wrapping_sub(address);
        wanted[file].1.push(address);
    }
    let mut names = Vec::new();
    for (file, (bias, addresses)) in files.iter().zip(&mut wanted) {
        addresses.sort_unstable();
        addresses.dedup();
        names.push(
            file.image
                .as_ref()
                .filter(|_| !addresses.is_empty())
                .map(|image| image.functions(addresses, *bias)),
        );
    }
    let frame = |step: &Step| {
        let Some((file, address)) = step.place else {
            return Frame { offset: step.address, ..Frame::default() };
        };
        let named = names[file]
            .as_ref()
            .and_then(|names| names[wanted[file].1.partition_point(|it| *it < address)].clone());
        let (start, function) = named.unzip();
        let (library, offset) =
            (Some(files[file].name.to_owned()), address.wrapping_add(step.is_return.into()));
        Frame {
            function,
            called_as: None,
            library,
            offset,
            function_offset: start.or(step.function_start).unwrap_or(0),
        }
    };
    let mut imports = HashMap::new();
    let mut frames_of = |steps: &Vec<Step>| {
        let mut frames: Vec<_> = steps.iter().map(frame).collect();
        for (frame, pair) in frames.iter_mut().zip(steps.windows(2)) {
            let Some((file, address)) =
                pair[1].place.filter(|it| pair[1].is_return && Some(it.0) != pair[0].place.map(|it| it.0))
            else {
                continue;
            };
            let import =
                || files[file].image.as_ref()?.import_called_before(address.wrapping_add(1), wanted[file].0);
            frame.called_as.clone_from(imports.entry((file, address)).or_insert_with(import));
        }
        frames
    };
    walks.iter().map(&mut frames_of).collect()
}
