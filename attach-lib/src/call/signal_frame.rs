//! What `rt_sigreturn` reads: a `ucontext`, and an XSAVE area in signal-frame form.

use libc::user_regs_struct as Registers;

use super::CallError;

/// The size of a `ucontext` as the kernel declares it.
pub const CONTEXT_SIZE: usize = 304;
/// Where `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9` are in it.
pub const ARGUMENT_OFFSETS: [u64; 6] = [104, 112, 136, 152, 40, 48];

/// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
const FP_XSTATE_MAGIC2: u32 = 0x4650_5845;
/// The bytes of the legacy area that are left to software.
const SOFTWARE_BYTES: std::ops::Range<usize> = 464..512;
/// The legacy area and the XSAVE header.
const SMALLEST_AREA: usize = 576;
/// AMX tile data, the one feature for which a thread's area grows on first use.
const TILE_DATA: u32 = 18;

/// The kernel's private results of a system call that it means to restart.
pub const ERESTARTNOHAND: i64 = -514;
const RESTART_RESULTS: [i64; 4] = [-512, -513, ERESTARTNOHAND, -516];

/// A `ucontext` that loads `r` and `mask`, and the vector state at `xsave`, or the initial one at 0.
///
/// Its `uc_stack` is all zero, which the kernel rejects and so leaves the alternate stack alone.
/// `SS_DISABLE` would remove it.
pub fn context(r: &Registers, mask: u64, xsave: u64) -> [u8; CONTEXT_SIZE] {
    let selectors = (r.cs & 0xffff) | r.ss << 48;
    let machine = [
        r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rdi, r.rsi, r.rbp, r.rbx, r.rdx, r.rax,
        r.rcx, r.rsp, r.rip, r.eflags, selectors,
    ];
    let mut words = [0; CONTEXT_SIZE / 8];
    words[0] = CONTEXT_FLAGS;
    words[5..24].copy_from_slice(&machine);
    words[28] = xsave;
    words[37] = mask;
    let mut bytes = [0; CONTEXT_SIZE];
    bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    bytes
}

/// Whether a thread was stopped in a system call that the kernel means to restart.
pub fn is_interrupted(stopped: &Registers) -> bool {
    (stopped.orig_rax as i64) >= 0 && RESTART_RESULTS.contains(&(stopped.rax as i64))
}

/// The registers with which a thread goes on as if it had never stopped.
///
/// `rt_sigreturn` restarts no system call, so one that the stop interrupted is issued again.
pub fn resumption(stopped: &Registers) -> Registers {
    if is_interrupted(stopped) {
        Registers { rax: stopped.orig_rax, rip: stopped.rip.wrapping_sub(2), ..*stopped }
    } else {
        *stopped
    }
}

/// Turns the XSAVE area that ptrace gives into the form that `rt_sigreturn` restores whole.
///
/// Without the two magic words, or with a size above the thread's own, the kernel restores only the
/// legacy part and zeroes the upper halves of the vectors, and reports no error.
pub fn signal_form(mut area: Vec<u8>, offset_of: impl Fn(u32) -> usize) -> Result<Vec<u8>, CallError> {
    let word = |at: usize| area.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
    let (mut features, in_use) =
        word(SOFTWARE_BYTES.start).zip(word(SOFTWARE_BYTES.end)).ok_or(CallError::VectorState)?;
    let mut size = area.len();
    if (features & !in_use) >> TILE_DATA & 1 == 1 {
        features &= !(1 << TILE_DATA);
        size = offset_of(TILE_DATA);
    }
    if !(SMALLEST_AREA..=area.len()).contains(&size) {
        return Err(CallError::VectorState);
    }
    let length = size as u32;
    let description = [
        &FP_XSTATE_MAGIC1.to_le_bytes()[..],
        &(length + 4).to_le_bytes(),
        &features.to_le_bytes(),
        &length.to_le_bytes(),
        &[0; 28],
    ];
    area[SOFTWARE_BYTES].copy_from_slice(&description.concat());
    // Some kernels look for the second word at the size stated, others at the thread's own size,
    // which is the full one if the thread has ever used tiles.
    area.extend(FP_XSTATE_MAGIC2.to_le_bytes());
    area[size..size + 4].copy_from_slice(&FP_XSTATE_MAGIC2.to_le_bytes());
    Ok(area)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amx_area(in_use: u64) -> Vec<u8> {
        let mut area = vec![0; 11_008];
        area[464..472].copy_from_slice(&0x6_02e7u64.to_le_bytes());
        area[512..520].copy_from_slice(&in_use.to_le_bytes());
        signal_form(area, |_| 2816).unwrap()
    }

    fn number(area: &[u8], at: usize) -> u32 {
        u32::from_le_bytes(area[at..at + 4].try_into().unwrap())
    }

    #[test]
    fn unused_tiles_are_trimmed_off() {
        let area = amx_area(0xe7);
        let fields = [464, 468, 472, 480, 2816, 11_008].map(|at| number(&area, at));
        assert_eq!(fields, [FP_XSTATE_MAGIC1, 2820, 0x2_02e7, 2816, FP_XSTATE_MAGIC2, FP_XSTATE_MAGIC2]);
    }

    #[test]
    fn tiles_in_use_are_kept() {
        let area = amx_area(0x6_00e7);
        assert_eq!(
            [472, 480, 2816, 11_008].map(|at| number(&area, at)),
            [0x6_02e7, 11_008, 0, FP_XSTATE_MAGIC2]
        );
    }

    #[test]
    fn a_short_area_is_refused() {
        assert!(signal_form(vec![0; 520], |_| 0).is_err());
    }
}
