//! The system calls that nix lacks or gets wrong. This is the library's only unsafe code.
#![allow(unsafe_code)]

pub mod files;
pub mod maps_query;
pub mod probes;
pub mod ptrace;
pub mod signals;

use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::unistd::{Pid, getpid};

/// A descriptor that becomes readable when `pid` exits. Fails before Linux 5.3.
pub fn pidfd_open(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes two integers and touches no memory of ours.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// Whether the kernel still knows a thread of this process.
pub fn own_thread_exists(tid: Pid) -> bool {
    // SAFETY: the call takes three integers, and signal 0 sends nothing.
    unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), tid.as_raw(), 0) == 0 }
}

/// Whether the file at `path` has the extended attribute `name`.
pub fn has_xattr(path: &Path, name: &CStr) -> bool {
    path.with_nix_path(|path| {
        // SAFETY: both strings end in NUL, and with a size of 0 nothing is written.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
    })
    .unwrap_or(false)
}

/// Where a feature's state starts in a standard-form XSAVE area.
pub fn xsave_offset(feature: u32) -> usize {
    // SAFETY: every x86-64 processor has CPUID. Newer compilers declare the intrinsic safe.
    #[allow(unused_unsafe)]
    let leaf = unsafe { std::arch::x86_64::__cpuid_count(0xd, feature) };
    leaf.ebx as usize
}

/// Whether this process runs set-id, so that its environment must not be trusted.
pub fn is_secure_execution() -> bool {
    // SAFETY: the call takes an integer and reads only libc's copy of the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Eight bytes that nobody else can predict.
pub fn random() -> nix::Result<u64> {
    let mut bytes = [0u8; 8];
    // SAFETY: the buffer is as long as the call is told. Up to 256 bytes are never returned short.
    Errno::result(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) })?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Maps a file for reading. Only a confined child may call this: it dies if someone shortens the file.
pub fn map_file(file: &std::fs::File) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: another process can change the bytes, or take them away. The caller has no rights, and its answer is not trusted.
    unsafe { memmap2::Mmap::map(file) }
}
