//! Attaches AMD's ROCm profiler to a process that is already running, and detaches it again.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rocattach runs on Linux x86-64 only");

// What the command and the C library are built from. It is not part of the API, and any release
// may change it.
#[doc(hidden)]
pub mod call;
#[doc(hidden)]
pub mod discover;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod elf;
#[doc(hidden)]
pub mod problem;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod resolve;
#[doc(hidden)]
pub mod rocm;
#[doc(hidden)]
pub mod session;
mod sys;
#[doc(hidden)]
pub mod text;
