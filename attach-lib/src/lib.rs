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
mod doctor;
mod elf;
mod parallel;
mod problem;
mod process;
mod resolve;
mod rocm;
mod session;
mod sys;
mod text;

/// These tests need the private modules.
#[cfg(test)]
#[path = "../tests/resolver/mod.rs"]
mod resolver_tests;

pub use api::{Session, resolve};
pub use delivery::{Capture, CapturedFile};
pub use discover::{Identity, NamePattern, Ranks, Selection, SlurmJob};
pub use problem::{Cause, Control, Fix, Problem, Spelling};
pub use rocm::{AttachStatus, Tool};
pub use session::{Error, ErrorKind, Event, Group, Interrupt, Options, Plan, Preview};

/// What only the `rocattach` command needs. It changes from release to release.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::{Layout, Resolution, Symbol, counters, launch};
    pub use crate::call::without_tracing;
    pub use crate::delivery::{
        AMPLE, Arrival, CaptureDir, CaptureRecord, Cleaner, Expected, Inbox, JsonNesting, LEAST, Outcome,
        RoomLimit, Terms, WindowId, WindowPlan, database_length, is_own_name, may_hold_secrets,
    };
    pub use crate::discover::{RANK_VARIABLES, host_name, node_name};
    pub use crate::parallel::in_parallel_on;
    pub use crate::problem::Diagnostics;
    pub use crate::process::{Code, Registers, ThreadCopy, without_arguments};
    pub use crate::session::{ListState, Listed, Subject, list, subjects};
    pub use crate::sys::map_file;

    pub mod doctor {
        pub use crate::doctor::*;
    }

    /// The options of rocprofv3 that [`Options::option`](crate::Options::option) takes.
    pub mod rocprofv3 {
        pub use crate::rocm::options::{Definition, Takes, boolean, definitions};
    }

    pub mod text {
        pub use crate::text::*;
    }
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
