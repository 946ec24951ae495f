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
//! The job must have been started with `ROCP_TOOL_ATTACH=1`. A [`Session`] is for one process, and a
//! [`Group`] for several. The library never prints, exits or installs a signal handler.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rocattach runs on Linux x86-64 only");

mod api;
mod call;
mod delivery;
mod discover;
pub mod doctor;
mod elf;
mod parallel;
mod problem;
mod process;
mod resolve;
mod rocm;
mod session;
mod sys;
pub mod text;

/// These tests need the private modules.
#[cfg(test)]
#[path = "../tests/resolver/mod.rs"]
mod resolver_tests;

pub use api::{Layout, Resolution, Session, Symbol, counters, launch, resolve};
pub use call::without_tracing;
pub use delivery::{Arrival, Capture, CapturedFile, Inbox, limit_room};
pub use discover::{Identity, NamePattern, Ranks, Selection, SlurmJob, host_name};
pub use problem::{Cause, Control, Fix, Problem, Spelling};
pub use rocm::{AttachStatus, RANK_VARIABLES, Tool};
pub use session::{
    Error, ErrorKind, Event, Group, Interrupt, Listed, Listing, Options, Plan, Preview, Standing, list,
};

/// The options of rocprofv3 that [`Options::option`] takes, from which a front end can make its own.
pub mod rocprofv3 {
    pub use crate::rocm::options::{Definition, Takes, boolean, definitions};
}

/// The parsers, for the fuzz targets. They are not part of the API.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::delivery::fuzzing::{Circumstances, flaw};
    pub use crate::elf::{Demands, ElfError, Headers, Image, Segment, Source, Symbol, VersionNeed};
    pub use crate::process::{Entry, LiveEnvironment, Mapping, Memory, ProcessError, parse_maps};
    pub use crate::resolve::{LoaderCache, Mismatch, candidates};
    pub use crate::rocm::fuzzing::*;
}
