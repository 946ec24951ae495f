//! Attaches AMD's ROCm profiler to a process that is already running, and detaches it again.
//!
//! ```no_run
//! use attach_lib::{Options, Session};
//!
//! let options = Options::new().switch("--kernel-trace").output_directory("traces");
//! let session = Session::attach(4121, &options)?;
//! std::thread::sleep(std::time::Duration::from_secs(5));
//! for file in session.detach()?.files {
//!     println!("{}", file.path.display());
//! }
//! # Ok::<(), attach_lib::Error>(())
//! ```
//!
//! The job must have been started with `ROCP_TOOL_ATTACH=1`. The library never prints, exits or
//! installs a signal handler.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rocattach runs on Linux x86-64 only");

mod api;

pub use api::{Options, Session, resolve};
#[doc(inline)]
pub use problem::Cause;
#[doc(inline)]
pub use session::{Capture, CapturedFile, Error, ErrorKind};

/// How long a call may take where nobody says otherwise. AMD's library waits as long.
#[doc(hidden)]
pub const DEFAULT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30 * 60);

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
