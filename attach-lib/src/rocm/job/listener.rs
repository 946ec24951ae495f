//! Whether ROCm in a job listens for an attach.
//!
//! ROCm 7.2.4 answers a call with a segmentation fault unless its attach library has registered.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::in_use::register_in_use;
use super::obstacles::{not_opted_in, refuse_own_profiler, refuse_unknown_tool, why_not_listening};
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::{Maps, Object, Pid};
use crate::resolve::Library;
use crate::rocm::install::Release;
use crate::rocm::loading::libraries::any_version;
use crate::rocm::{Job, is_true, job::late_start, names};
use crate::text::for_terminal;

/// How much of the attach library is searched for the helper thread's name.
const MOST_SEARCHED: u64 = 4 << 20;

/// How a job listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    /// It keeps this thread for attachers, as ROCm 7.13 and later do.
    Helper(Pid),
    /// It keeps none, as ROCm 7.1 and 7.2, so that one of its own must be borrowed.
    Threadless,
    /// It does not listen, and is reached by a late start. The register library's attach would crash it.
    Absent,
}

impl Listener {
    /// The helper thread, if there is one.
    pub fn thread(self) -> Option<Pid> {
        match self {
            Self::Helper(tid) => Some(tid),
            Self::Threadless | Self::Absent => None,
        }
    }

    /// Whether the job's ROCm is from before the helper thread, as 7.1 and 7.2 are.
    pub fn is_of_an_early_release(self, job: &Job) -> bool {
        let (None, Ok(view)) = (self.thread(), &job.view) else { return self == Self::Threadless };
        let directories = job.library_directories();
        // A job that does not listen has not loaded the library that would start the thread.
        let would_start_it = |lib: &PathBuf| {
            let file =
                any_version(view, &lib.join(names::ATTACH_LIBRARY)).and_then(|path| view.find(path).ok());
            file.and_then(|file| file.read_start(MOST_SEARCHED).ok())
                .is_some_and(|bytes| holds_helpers_name(&bytes))
        };
        Release::sdk_version(view, &directories, false).is_none_or(|sdk| sdk < Release::HELPER_THREAD.sdk)
            && !(self == Self::Absent && directories.iter().any(would_start_it))
    }

    /// As [`Self::of`], but a job that does not listen will do if it can take a late start.
    pub fn or_absent(job: &Job, diagnostics: &mut Diagnostics) -> Result<Self, Problem> {
        if job.loaded(names::ATTACH_LIBRARY).is_some() && !job.is_late_started() {
            return Self::of(job, diagnostics);
        }
        check_register_in_use(job, diagnostics)?;
        match late_start::obstacle(job) {
            None => Ok(Self::Absent),
            Some(why) => {
                Err(why_not_listening(job).detail(format!("Its API calls cannot be captured either: {why}.")))
            }
        }
    }

    /// How `job` listens, or why it does not.
    pub fn of(job: &Job, diagnostics: &mut Diagnostics) -> Result<Self, Problem> {
        let (process, pid) = (job.process(), job.process().pid());
        let (Some(library), false) = (job.loaded(names::ATTACH_LIBRARY), job.is_late_started()) else {
            return Err(late_start::offered(job, why_not_listening(job)));
        };
        check_register_in_use(job, diagnostics)?;
        let is_known_to_listen = job.first_tool.is_some();
        if !is_known_to_listen {
            refuse_own_profiler(job)?;
            // A forked child has its parent's tool, and a reason of its own.
            if !process.is_fork() {
                refuse_unknown_tool(job)?;
            }
        }
        if let Some(tid) =
            process.thread_named(names::HELPER_THREAD).map_err(|error| process.explain(error))?
        {
            return Ok(Self::Helper(tid));
        }
        if process.is_fork() && is_inherited(job, library) {
            diagnostics.guess(
                Problem::new(
                    Cause::ForkedChild,
                    format!("pid {pid} is a forked child that only inherited ROCm"),
                )
                .detail("It has its parent's mappings, but not its GPU runtime.")
                .fix(
                    Fix::from("attach to the process that uses the GPU, probably its parent: ")
                        .then(Fix::pid(process.status().parent)),
                ),
            )?;
        }
        // The rest judges by the environment, which the job may have changed since.
        if is_known_to_listen {
            return Ok(Self::Threadless);
        }
        let preloaded = |list: &OsStr| {
            memchr::memmem::find(list.as_encoded_bytes(), names::ATTACH_LIBRARY.as_bytes()).is_some()
        };
        if job.environment.get("LD_PRELOAD").is_some_and(preloaded) {
            diagnostics.guess(
                Problem::new(
                    Cause::NotListening,
                    format!("pid {pid} has {} only by LD_PRELOAD", names::ATTACH_LIBRARY),
                )
                .detail("A preloaded copy does not listen, and ROCm 7.2.4 crashes if it is called then.")
                .fix("start the job with ROCP_TOOL_ATTACH=1 instead."),
            )?;
        } else if !is_true(job.environment.get(names::OPT_IN)) {
            diagnostics.guess(not_opted_in(job))?;
        }
        Ok(Self::Threadless)
    }
}

/// Whether a forked process got the attach library from its parent, rather than loading it itself.
fn is_inherited(job: &Job, library: &Object) -> bool {
    let process = job.process();
    let parent = || Maps::read(&process.parent()?);
    // A GPU runtime that has started has threads of its own.
    process.status().threads == 1
        || Library::of(&job.maps, library).is_ok_and(|library| names_the_helper(&library))
        || parent().is_ok_and(|parent| parent.objects().contains(library))
}

/// Whether an attach library is of a release that starts the helper thread.
fn names_the_helper(library: &Library) -> bool {
    let constants = library.image.headers().segments.iter().filter(|segment| !segment.writable);
    constants.take(4).any(|segment| {
        let mut bytes = vec![0; segment.size.min(MOST_SEARCHED) as usize];
        library.image.read(segment.address, &mut bytes, "constants").is_ok() && holds_helpers_name(&bytes)
    })
}

fn holds_helpers_name(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, names::HELPER_THREAD.as_bytes()).is_some()
}

/// Refuses a copy of the register library that the user chose, and that the runtime does not use.
fn check_register_in_use(job: &Job, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
    let is_other = |object: &Object| object.file != job.register.file;
    if !job
        .maps
        .objects()
        .iter()
        .any(|object| object.file.is_called(names::REGISTER_LIBRARY) && is_other(object))
    {
        return Ok(());
    }
    let Some(used) = register_in_use(&job.maps).filter(|used| is_other(used)) else { return Ok(()) };
    let message =
        format!("pid {} does not seem to use {}", job.process().pid(), for_terminal(&job.register.file.path));
    diagnostics.guess(
        Problem::new(Cause::Unresolved, message)
            .detail(format!("Its runtime is bound to {}.", for_terminal(&used.file.path)))
            .detail("ROCm 7.2.4 crashes if an idle copy is called.")
            .fix(fix!["leave out ", Control::RegisterLibrary, "."]),
    )
}
