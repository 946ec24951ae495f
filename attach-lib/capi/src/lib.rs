//! The C interface of AMD's `librocprofiler-sdk-rocattach.so.1`, over rocattach's checks and its
//! safe call. `include/rocprofiler-sdk-rocattach/rocattach.h` documents each function.
#![allow(unsafe_code, reason = "this file is the edge to C: unmangled names and the caller's pointers")]

mod log;
mod sessions;

use std::ffi::{CStr, c_char, c_int};

use attach_lib::AttachStatus;
use log::Level;
use sessions::Reach;

/// The release of AMD's library whose interface this is. `version.h` has the same numbers.
const VERSION: [u32; 3] = [1, 4, 2];

/// Each status's name and description, by its number.
const STATUSES: [(&CStr, &CStr); 7] = [
    (c"ROCATTACH_STATUS_SUCCESS", c"Success"),
    (c"ROCATTACH_STATUS_ERROR", c"General error"),
    (c"ROCATTACH_STATUS_ERROR_INVALID_ARGUMENT", c"Invalid function argument"),
    (c"ROCATTACH_STATUS_ERROR_NOT_SUPPORTED", c"Attachment not supported on this platform"),
    (c"ROCATTACH_STATUS_ERROR_PTRACE_ERROR", c"General ptrace error"),
    (
        c"ROCATTACH_STATUS_ERROR_PTRACE_OPERATION_NOT_PERMITTED",
        c"ptrace returned EPERM, operation not permitted",
    ),
    (c"ROCATTACH_STATUS_ERROR_PTRACE_PROCESS_NOT_FOUND", c"ptrace returned ESRCH, no such process"),
];

/// Runs `work` on a thread of its own: the caller's stack may be small, and a panic ends there.
fn guarded(work: impl FnOnce() -> AttachStatus + Send + 'static) -> AttachStatus {
    match std::thread::Builder::new().name("rocattach".into()).spawn(work) {
        Ok(thread) => thread.join().unwrap_or(AttachStatus::Error),
        Err(error) => {
            let limits = "the limits are `ulimit -u` (RLIMIT_NPROC) and the cgroup's pids.max";
            log::write(Level::Error, format_args!("cannot start a thread: {error}; {limits}"));
            AttachStatus::Error
        }
    }
}

/// Attaches to one process.
#[unsafe(no_mangle)]
pub extern "C" fn rocattach_attach(pid: c_int) -> AttachStatus {
    guarded(move || sessions::attach(pid, Reach::Process))
}

/// Attaches to a process and its descendants.
#[unsafe(no_mangle)]
pub extern "C" fn rocattach_attach_tree(pid: c_int) -> AttachStatus {
    guarded(move || sessions::attach(pid, Reach::Tree))
}

/// Detaches from one process, or with 0 from all.
#[unsafe(no_mangle)]
pub extern "C" fn rocattach_detach(pid: c_int) -> AttachStatus {
    guarded(move || if pid == 0 { sessions::detach_all() } else { sessions::detach(pid, Reach::Process) })
}

/// Detaches from the processes that `rocattach_attach_tree(pid)` reached.
#[unsafe(no_mangle)]
pub extern "C" fn rocattach_detach_tree(pid: c_int) -> AttachStatus {
    guarded(move || sessions::detach(pid, Reach::Tree))
}

/// Stores the version's parts.
///
/// # Safety
/// Each pointer is null, or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocattach_get_version(
    major: *mut u32,
    minor: *mut u32,
    patch: *mut u32,
) -> AttachStatus {
    for (place, part) in [major, minor, patch].into_iter().zip(VERSION).filter(|(place, _)| !place.is_null())
    {
        // SAFETY: it is not null, so the caller vouches for it.
        unsafe { place.write(part) };
    }
    AttachStatus::Success
}

/// Stores the version in a `rocattach_version_triplet_t`, which is three `uint32_t`.
///
/// # Safety
/// The pointer is null, or valid for writing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocattach_get_version_triplet(triplet: *mut [u32; 3]) -> AttachStatus {
    if triplet.is_null() {
        return AttachStatus::InvalidArgument;
    }
    // SAFETY: it is not null, so the caller vouches for it.
    unsafe { triplet.write(VERSION) };
    AttachStatus::Success
}

fn texts(status: c_int) -> Option<(&'static CStr, &'static CStr)> {
    STATUSES.get(usize::try_from(status).ok()?).copied()
}

/// A status's name, or null.
#[unsafe(no_mangle)]
pub extern "C" fn rocattach_get_status_name(status: c_int) -> *const c_char {
    texts(status).map_or(std::ptr::null(), |(name, _)| name.as_ptr())
}

/// A status's description, or null.
#[unsafe(no_mangle)]
pub extern "C" fn rocattach_get_status_string(status: c_int) -> *const c_char {
    texts(status).map_or(std::ptr::null(), |(_, description)| description.as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guarded(|| panic!("a bug")), AttachStatus::Error);
    }
}
