//! Test support for rocattach: a stand-in ROCm, jobs that run on it, and ELF material.
//!
//! ```
//! use elf_fixtures::Install;
//!
//! let rocm = Install::new();
//! let job = rocm.job().threads(2).spawn();
//! // Run the attacher against `job.pid()` here. This job attaches to itself instead.
//! assert_eq!(job.ask(&format!("attach {}", rocm.tool().display())), "0");
//! assert_eq!(job.ask("detach"), "0");
//! assert_eq!(job.calls(), ["attach", "detach"]);
//! job.assert_healthy();
//! ```
//!
//! - [`Install`] is a ROCm on disk, [`JobBuilder`] starts a job on it, and [`Job`] talks to the job.
//! - [`InstallBuilder::amd_register`] and [`InstallBuilder::real_rocr`] swap in AMD's real libraries.
//! - [`Victim`] gives the job a thread that notices one kind of damage.
//! - [`RootFs`] and [`Image`] put the job in a chroot, in namespaces or in Docker.
//! - [`Bystander`] is a process that is no job; [`deny`] and [`KillAt`] hinder the attacher.
//! - A [`Preload`] brings about one narrow moment in the job or the attacher.
//! - [`elf`] has libraries, real loads and a modelled loader for testing a resolver.
//! - [`Cc`] compiles further C, such as a tool with a flaw.
//!
//! Everything panics with a message when it cannot do its work, and cleans up when dropped. C is
//! compiled with `cc` on first use and cached under the temporary directory.
//!
//! # Making a call misbehave
//!
//! The stand-in tool reads `ROCP_STANDIN_ATTACH` and `ROCP_STANDIN_DETACH` at each call, from the
//! job's environment, where the attacher's copies arrive and then stay.
//!
//! | Value | The call |
//! |---|---|
//! | `ok` | does its work (the default) |
//! | `empty` | does nothing: no system call, no capture, no event |
//! | `fail` | does no work, and the SDK returns non-zero |
//! | `segv`, `abort`, `sigill`, `sigfpe` | crashes |
//! | `gate:PATH`, `gate-segv:PATH` | blocks until `PATH` exists, then goes on or crashes |
//! | `syscalls:N` | makes N more system calls |
//! | `thread` | joins one thread, and leaves another that logs a `thread-mask` event |
//! | `fork` | forks a child and waits for it |
//! | `exit`, `exec` | exits with 0, or becomes a job that has not started ROCm |
//! | `clobber` | ruins the caller-saved and vector registers, MXCSR, x87 state and `errno` |
//! | `bytes:N` | also writes `*_bytes.bin`, in which byte i is i % 251 |
//! | `untidy` | also writes a symlink, a FIFO, a set-id file and a name with control characters |

mod bystanders;
mod cc;
mod dialogue;
mod docker;
pub mod elf;
mod extras;
mod fault_injection;
mod files;
mod install;
mod job;
mod preloads;
mod process;
mod rocr;
mod root_fs;
mod standins;
mod wait;

pub use bystanders::Bystander;
pub use cc::{Cc, Libc};
pub use dialogue::NoAnswer;
pub use docker::{Container, Image};
pub use extras::{add_systems_profiler, add_trace_decoder};
pub use fault_injection::{KillAt, deny};
pub use files::{files_under, scratch_dir};
pub use install::{AMD_ROOT_VARIABLE, Install, InstallBuilder};
pub use job::{Arrival, Event, Job, JobBuilder, Victim, Wakeups};
pub use preloads::Preload;
pub use process::{Footprint, Process};
pub use root_fs::RootFs;
pub use wait::{LONGEST_WAIT, wait_for, wait_until};
