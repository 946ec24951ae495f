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
//! - A [`Language`] replaces the job with a real program in Go, Java or Python.
//! - A [`HungJob`] has ranks that are stuck in known places.
//! - [`RootFs`] and [`Image`] put the job in a chroot, in namespaces or in Docker.
//! - [`Bystander`] is a process that is no job; [`deny`] and [`KillAt`] hinder the attacher.
//! - A [`Preload`] brings about one narrow moment in the job or the attacher.
//! - [`elf`] has libraries, real loads and a modelled loader for testing a resolver.
//! - [`Cc`] compiles further C, such as a tool with a flaw.
//!
//! Everything panics with a message when it cannot do its work, and cleans up when dropped. C is
//! compiled with `cc` on first use and cached under the temporary directory.
//!
//! # What the stand-ins do to a job
//!
//! They have the habits of AMD's SDK and rocprofv3's tool, on a gfx942.
//!
//! **At the first start**, which `ROCPROFILER_LIBRARY_CTOR=1` moves inside the tool's `dlopen`:
//! - Handlers for TERM, SEGV, BUS, ILL, FPE, ABRT and TRAP are installed for good. They print, reset
//!   the signal and raise it again. [`add_systems_profiler`]'s tool instead handles SIGPROF, and logs
//!   a `sample` event for each. Its detach resets SIGINT and SIGSEGV.
//! - The SDK sets `HSA_TOOLS_ROCPROFILER_V1_TOOLS` and `ROCPROFILER_REGISTER_LIBRARY`, and leaves three
//!   threads in a futex wait, with the caller's name and signal mask.
//! - The calling thread needs 256 KiB of stack; on musl, 16 KiB.
//!
//! **Settings** are read at each attach, never at the detach.
//! - An empty boolean aborts, in the register library too. So does a change to a frozen setting.
//! - Counter names and groups, the KFD switches, the PC-sampling interval, OMPT categories, and the
//!   thread trace's GPU index, target-only and consecutive kernels silently keep their first values.
//!   `ROCPROF_OUTPUT_CONFIG_FILE=1` writes those in force to `*_config.json`.
//! - Counters that exceed one pass, such as `FETCH_SIZE WRITE_SIZE` or five of `TCC_*`, abort the
//!   job's worker at its next kernel. A name that `c/rocm/counters.c` lacks collects nothing.
//! - The first attach aborts on a malformed counter suffix, the OMPT category `all`, an unknown log
//!   level, and thread-trace parameters that do not go together. PC sampling that a gfx942 lacks
//!   calls `exit(1)`.
//!
//! **Files.** A capture is one `*_trace.csv`, which stands for every format. Counter collection adds
//! `*_counter_collection.csv`, with a row for each counter in force.
//! - With the format `csv` and the kernel trace on, these have AMD's names and columns instead, and
//!   modelled times. The trace is `*_kernel_trace.csv`; the HIP trace adds `*_hip_api_trace.csv`, except as
//!   part of the runtime trace.
//!   With `STANDIN_SLOW_RANK=N` a job also runs a collective, in which the others wait for that `RANK`.
//! - Temporary files go to `.rocprofv3/` in the first attach's `ROCPROF_TMPDIR`, or else in the working
//!   directory. It is made again when missing; where that fails, a thread of the tool's aborts. The
//!   directory stays, and the file of counter values in it grows until the job exits.
//! - Write errors are ignored, unless `ROCPROF_OUTPUT_FORMAT` names `rocpd`: then they abort.
//! - At exit the last capture's trace is written again, with no rows.
//! - Thread trace dumps a code object into its first capture. A later one that does not find it there
//!   logs `code-object-missing`.
//!
//! **Repeat captures.** The job keeps 56 bytes of each call. After a `load-kernel` between two captures the next
//! detach aborts, unless something is loaded during that capture too.
//!
//! **The rocpd writer of ROCm 7.2** aborts in a first capture that holds a kernel. Later it crashes unless it runs on
//! the same thread at the same stack address, and so also at an exit during a capture.
//!
//! **The late start** is `rocprofiler_register_invoke_all_registrations`, then the SDK's
//! `rocprofiler_attach` and `rocprofiler_detach`. Its traces hold no kernels. An HSA table that is
//! handed over twice logs `table-again`. After [`JobBuilder::starts_sdk`] no tool is ever loaded.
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
//! | `abort-writing` | aborts while it has a database and its journal open |
//! | `fill-and-abort` | writes 32 MiB, and aborts |
//! | `trap-raise`, `trap-int3` | unblocks SIGTRAP, raises it, handles it itself and logs `trap-handled` |
//! | `sigpipe`, `sigxfsz` | writes to a closed pipe, or past `RLIMIT_FSIZE`; if it lives, logs `write-failed` |
//! | `gate:PATH`, `gate-segv:PATH` | blocks until `PATH` exists, then goes on or crashes |
//! | `milliseconds:N` | takes that long |
//! | `syscalls:N` | makes N more system calls |
//! | `thread` | joins one thread, and leaves another that logs a `thread-mask` event |
//! | `thread-ignores-sighup` | joins a thread that sets SIGHUP to be ignored |
//! | `fork` | forks a child and waits for it |
//! | `exit`, `exec` | exits with 0, or becomes a job that has not started ROCm |
//! | `clobber` | ruins the caller-saved and vector registers, MXCSR, x87 state and `errno` |
//! | `bytes:N` | also writes `*_bytes.bin`, in which byte i is i % 251 |
//! | `files:N` | also writes `*_0.part` and so on, each with its number as a line |
//! | `untidy` | also writes a symlink, a FIFO, a set-id file and a name with control characters |

mod bystanders;
mod cc;
mod dialogue;
mod docker;
pub mod elf;
mod extras;
mod fault_injection;
mod files;
mod hung;
mod install;
mod job;
mod language;
mod preloads;
mod process;
mod random;
mod rocr;
mod root_fs;
mod standins;
mod victim;
mod wait;

pub use bystanders::Bystander;
pub use cc::{Cc, Libc};
pub use dialogue::NoAnswer;
pub use docker::{Container, Image};
pub use extras::{add_kernel_loader, add_systems_profiler, add_trace_decoder};
pub use fault_injection::{KillAt, deny};
pub use files::{CAPTURE_RECORD, files_under, scratch_dir};
pub use hung::HungJob;
pub use install::{AMD_ROOT_VARIABLE, Install, InstallBuilder};
pub use job::{Arrival, Disposition, Event, Job, JobBuilder, Wakeups};
pub use language::Language;
pub use preloads::Preload;
pub use process::{Footprint, Process};
pub use random::Random;
pub use root_fs::RootFs;
pub use victim::Victim;
pub use wait::{LONGEST_WAIT, wait_for, wait_until};
