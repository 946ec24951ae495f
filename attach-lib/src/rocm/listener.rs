//! Whether ROCm in a job listens for an attach, and if not, the true reason.
//!
//! ROCm 7.2.4 answers a call with a segmentation fault unless its attach library has registered.

use std::ffi::OsStr;

use super::{Job, Libraries, is_true, names};
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::{Maps, Object, Pid, Process};
use crate::resolve::Library;
use crate::text::{clipped, quoted, shown};

/// How much of the attach library is searched for the helper thread's name.
const MOST_SEARCHED: u64 = 4 << 20;

/// How a job listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    /// It keeps this thread for attachers, as ROCm 7.13 and later do.
    Helper(Pid),
    /// It keeps none, as ROCm 7.1 and 7.2, so that one of its own must be borrowed.
    Threadless,
}

impl Listener {
    /// The helper thread, if there is one.
    pub fn thread(self) -> Option<Pid> {
        match self {
            Self::Helper(tid) => Some(tid),
            Self::Threadless => None,
        }
    }

    /// How `job` listens, or why it does not.
    pub fn of(job: &Job, diagnostics: &mut Diagnostics) -> Result<Self, Problem> {
        let (process, pid) = (job.process(), job.process().pid());
        let Some(library) = job.loaded(names::ATTACH_LIBRARY) else { return Err(why_not_listening(job)) };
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
        } else if job.first_tool.is_none() && !is_true(job.environment.get(names::OPT_IN)) {
            diagnostics.guess(not_opted_in(job))?;
        }
        Ok(Self::Threadless)
    }
}

/// Whether a forked process got the attach library from its parent, rather than loading it itself.
fn is_inherited(job: &Job, library: &Object) -> bool {
    let process = job.process();
    let parent = || Maps::read(&Process::open(Pid::from_raw(process.status().parent))?);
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
        library.image.read(segment.address, &mut bytes, "constants").is_ok()
            && memchr::memmem::find(&bytes, names::HELPER_THREAD.as_bytes()).is_some()
    })
}

fn not_opted_in(job: &Job) -> Problem {
    let seen = job
        .environment
        .get(names::OPT_IN)
        .map_or("is not set".into(), |value| format!("is '{}'", clipped(&shown(value), 40)));
    Problem::new(Cause::NotOptedIn, format!("pid {} did not opt in to attaching", job.process().pid()))
        .detail(format!("{} {seen} in its environment.", names::OPT_IN))
        .detail("ROCm 7.2.4 crashes if such a job is called.")
        .fix("start the job with ROCP_TOOL_ATTACH=1; it cannot be turned on later.")
}

/// Why a job has not loaded the attach library.
fn why_not_listening(job: &Job) -> Problem {
    let environment = &job.environment;
    let not_listening =
        |why: &str| Problem::new(Cause::NotListening, format!("pid {} {why}", job.process().pid()));
    let without = |name| format!("start the job without {name}, and with ROCP_TOOL_ATTACH=1.");
    if environment.filled(names::REGISTER_ENABLED).is_some_and(|value| !is_true(Some(value))) {
        return not_listening("has ROCm's register library disabled")
            .detail(format!("{} is false in its environment.", names::REGISTER_ENABLED))
            .fix(without(names::REGISTER_ENABLED));
    }
    if !is_true(environment.get(names::OPT_IN)) {
        return not_opted_in(job);
    }
    let forced = is_true(environment.get(names::REGISTER_FORCE_LOAD)).then_some(names::REGISTER_FORCE_LOAD);
    if let Some(name) = [names::TOOL_LIBRARIES, names::REGISTER_SDK]
        .into_iter()
        .find(|name| environment.filled(name).is_some())
        .or(forced)
    {
        let inherited = environment
            .get(names::TOOL_ATTACHED)
            .map(|_| "It inherited that from a process that had been attached to.".into());
        return not_listening("was started under a profiling tool, which rules out attaching")
            .detail(format!(
                "It has {name}={}",
                clipped(&shown(environment.get(name).unwrap_or_default()), 200)
            ))
            .details(inherited)
            .fix(without(name));
    }
    let is_tool = |object: &&Object| {
        Library::of(&job.maps, object).is_ok_and(|library| library.function(names::CONFIGURE).is_ok())
    };
    if let Some(tool) = job.maps.objects().iter().find(is_tool) {
        return not_listening("has a library that ROCm takes for a start-up tool")
            .detail(format!("{} exports {}.", shown(job.spelled(&tool.file.path)), names::CONFIGURE))
            .detail("Up to ROCm 10.0.1 that turns attaching off, in spite of ROCP_TOOL_ATTACH=1.")
            .fix("run the job on a later ROCm, or on a build of that library without its profiler.");
    }
    let waiting = fix!["if it is still starting, wait for it with ", Control::Wait, " 5m"]
        .or("if it is still starting, try again later");
    match Libraries::of(job).map(|mut libraries| libraries.find_for_register(names::ATTACH_LIBRARY)) {
        Some(Err((expected, Some(versioned)))) => not_listening("cannot load ROCm's attach library")
            .detail(format!("{} does not exist; there is only {}.", shown(&expected), shown(&versioned)))
            .detail("Before ROCm 10.2 only the unversioned name is tried, in spite of ROCP_TOOL_ATTACH=1.")
            .fix(waiting.then(format!(
                "; else run `ln -s {} {}` and start it again.",
                quoted(&versioned),
                quoted(&expected)
            ))),
        Some(Err((expected, None))) => not_listening("cannot load ROCm's attach library")
            .detail(format!("{} does not exist, so ROCP_TOOL_ATTACH=1 has no effect.", shown(expected)))
            .fix("install rocprofiler-sdk 1.1 or later beside the job's ROCm, and start the job again."),
        _ => not_listening("has not started its GPU runtime yet")
            .detail(
                "ROCm begins to listen at the job's first use of the GPU, if ROCP_TOOL_ATTACH=1 is set by \
                 then.",
            )
            .fix(waiting.then(".")),
    }
}
