//! The library that `rocattach run` preloads, so that a job listens for an attach in spite of its framework.
//!
//! ROCm's register library does not listen if it can see any `rocprofiler_configure`, and PyTorch exports one. So we
//! stand between it and the runtimes, and hide that symbol from it alone. Until a runtime registers, nothing here runs.
//!
//! `build.rs` compiles this file by itself. It asks for no version of any symbol, so it loads on every C library.

#![no_std]
#![warn(clippy::undocumented_unsafe_blocks)]

mod objects;

use core::arch::{global_asm, naked_asm};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use objects::Object;

const REGISTER: &CStr = c"rocprofiler_register_library_api_table";
const CONFIGURE: &CStr = c"rocprofiler_configure";
const RTLD_NEXT: usize = usize::MAX;
/// `RTLD_LAZY` and `RTLD_NOLOAD`.
const IF_LOADED: c_int = 1 | 4;
/// The register library's answer where there is no profiler.
const NO_TOOLS: c_int = 1;

// Before glibc 2.34 these are in a library of their own, which a program that never uses ROCm may lack.
global_asm!(".weak dlopen, dlclose, dlsym, dlerror");

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> usize;
    fn dlclose(handle: usize) -> c_int;
    fn dlsym(handle: usize, name: *const c_char) -> usize;
    fn dlerror() -> *const c_char;
    fn getenv(name: *const c_char) -> *const c_char;
    fn getpid() -> c_int;
    fn dprintf(file: c_int, format: *const c_char, ...) -> c_int;
    fn abort() -> !;
}

type Register =
    unsafe extern "C" fn(*const c_char, *const c_void, u32, *const c_void, u64, *const c_void) -> c_int;

/// The function of the register library that HSA has reached, or until then any other runtime. rocattach reads it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data")]
#[allow(non_upper_case_globals)]
pub static rocattach_register_in_use: AtomicUsize = AtomicUsize::new(0);

/// What every runtime calls. It goes on to [`register`], with the caller's address as a seventh argument.
///
/// # Safety
/// The arguments are those of the register library's function.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_register_library_api_table() {
    naked_asm!(
        ".cfi_startproc",
        "push qword ptr [rsp]",
        ".cfi_adjust_cfa_offset 8",
        "call {register}",
        "pop rcx",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
        register = sym register,
    )
}

unsafe extern "C" fn register(
    name: *const c_char,
    import: *const c_void,
    version: u32,
    tables: *const c_void,
    count: u64,
    id: *const c_void,
    caller: usize,
) -> c_int {
    static HAS_HSA: AtomicBool = AtomicBool::new(false);
    let Some(real) = real_register(caller) else { return NO_TOOLS };
    // SAFETY: a runtime's name is a string.
    let is_hsa = !name.is_null() && unsafe { CStr::from_ptr(name) } == c"hsa";
    let is_first_hsa = is_hsa && !HAS_HSA.swap(true, Relaxed);
    if is_first_hsa || !HAS_HSA.load(Relaxed) {
        rocattach_register_in_use.store(real, Relaxed);
    }
    if let Some(library) = Object::holding(real) {
        // It hands its own function on to the attach library.
        library.rebind(REGISTER, real);
        if has_opted_in() && !has_preloaded_tool() {
            library.rebind(CONFIGURE, 0);
            library.rebind(c"dlsym", look_up as *const () as usize);
        }
    }
    // SAFETY: this clears the message of a search of ours that has failed, and makes the call that the runtime meant.
    let status = unsafe {
        dlerror();
        core::mem::transmute::<usize, Register>(real)(name, import, version, tables, count, id)
    };
    if is_first_hsa
        && Object::find(|object| object.file_name().starts_with(b"librocprofiler-sdk-attach")).is_none()
    {
        let line = c"rocattach: pid %d does not listen for an attach; `rocattach doctor --pid %d` says why\n";
        // SAFETY: the format takes two integers.
        unsafe { dprintf(2, line.as_ptr(), getpid(), getpid()) };
    }
    status
}

/// The function that the code at `caller` would have reached without us: the next global one, or its own dependency's.
fn real_register(caller: usize) -> Option<usize> {
    // SAFETY: the name is a string.
    let next = unsafe { dlsym(RTLD_NEXT, REGISTER.as_ptr()) };
    let own = || Object::holding(caller).map(|it| it.path()).filter(|path| !path.is_empty());
    let found = Some(next).filter(|it| *it != 0).or_else(|| symbol_of(own()?, REGISTER));
    found.or(Some(rocattach_register_in_use.load(Relaxed)).filter(|it| *it != 0))
}

/// A symbol of a loaded library, or of its dependencies.
fn symbol_of(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: both are strings, nothing is loaded, and the handle that is closed is the one that was just opened.
    unsafe {
        let handle = Some(dlopen(library.as_ptr(), IF_LOADED)).filter(|handle| *handle != 0)?;
        let address = dlsym(handle, name.as_ptr());
        dlclose(handle);
        (address != 0).then_some(address)
    }
}

fn variable(name: &CStr) -> &'static [u8] {
    // SAFETY: the name is a string, and so is any answer.
    unsafe {
        Some(getenv(name.as_ptr())).filter(|it| !it.is_null()).map_or(&[], |it| CStr::from_ptr(it).to_bytes())
    }
}

fn has_opted_in() -> bool {
    let value = variable(c"ROCP_TOOL_ATTACH");
    !["", "0", "off", "false", "no", "n", "f"].iter().any(|no| value.eq_ignore_ascii_case(no.as_bytes()))
}

/// Whether a library in `LD_PRELOAD` is a profiler. That one is meant to start.
fn has_preloaded_tool() -> bool {
    variable(c"LD_PRELOAD").split(|byte| b": ".contains(byte)).any(|entry| {
        let name = entry.rsplit(|byte| *byte == b'/').next().unwrap_or(entry);
        let Some(library) = Object::find(|object| !name.is_empty() && object.file_name() == name) else {
            return false;
        };
        symbol_of(library.path(), CONFIGURE).is_some_and(|address| library.holds(address))
    })
}

/// The register library's `dlsym`. Whatever it does not hide it passes on by a jump, since the answer depends on
/// the caller.
#[unsafe(naked)]
unsafe extern "C" fn look_up() {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax",
        "call {is_hidden}",
        "pop rcx",
        "pop rsi",
        "pop rdi",
        "test al, al",
        "jz dlsym@PLT",
        "xor eax, eax",
        "ret",
        is_hidden = sym is_hidden,
    )
}

unsafe extern "C" fn is_hidden(handle: usize, name: *const c_char) -> bool {
    // SAFETY: `dlsym` is given a string.
    handle == 0 && unsafe { CStr::from_ptr(name) } == CONFIGURE
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it takes nothing.
    unsafe { abort() }
}
