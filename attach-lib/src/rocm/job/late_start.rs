//! ROCm's late start, which gives API traces of a job that does not listen for an attach.
//!
//! The register library hands the runtimes' API tables to a new SDK, once in the job's life. The SDK's own
//! attach and detach then begin and end each capture. Queues that exist by then are not intercepted.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};

use super::obstacles::{disabling_variables, has_started_sdk, own_profiler, startup_variables, uses_gpu};
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{Maps, Process};
use crate::resolve::Library;
use crate::rocm::loading::libraries::{Libraries, any_version};
use crate::rocm::options::{in_option_words, option};
use crate::rocm::settings::kinds::{collects, short};
use crate::rocm::{Job, Settings, is_true, names};

/// How much of the register library's variables is searched. It has a few kilobytes.
const MOST_SEARCHED: usize = 64 << 10;
/// What needs the GPU's queues, and cannot simply be left out: each switch, and its name to a user.
const NEED_QUEUES: [(&str, &str); 4] = [
    ("ROCPROF_COUNTER_COLLECTION", "counters"),
    ("ROCPROF_SPM_COUNTER_COLLECTION", "counters"),
    (names::THREAD_TRACE, "a thread trace"),
    ("ROCPROF_PC_SAMPLING_METHOD", "PC samples"),
];

/// Why a job that does not listen cannot take a late start, as the rest of a sentence, if it cannot.
pub fn obstacle(job: &Job) -> Option<&'static str> {
    let (process, environment) = (job.process(), &job.environment);
    if job.is_late_started() {
        return None;
    }
    if !disabling_variables(environment).is_empty() {
        return Some("its runtime has not told the register library of itself");
    }
    if own_profiler(job).is_some() || !startup_variables(job).is_empty() || has_started_sdk(job) {
        return Some("its SDK has started already, and would load no tool");
    }
    if environment.get(names::REGISTER_FORCE_LOAD).is_some() {
        return Some("its ROCPROFILER_REGISTER_FORCE_LOAD keeps the SDK from loading");
    }
    if job.register.function(names::LATE_START).is_err() {
        return Some("its register library has no late start");
    }
    // A runtime opens the driver a while before it registers, and a job that has opted in listens from then on.
    let may_listen = is_true(environment.get(names::OPT_IN));
    if !has_registered(process, &job.register) && (may_listen || !uses_gpu(job)) {
        return Some("it has not started its GPU runtime yet");
    }
    if process.is_fork() && (process.status().threads == 1 || parent_has_registered(job)) {
        return Some("it is a forked child that only inherited its parent's runtime");
    }
    None
}

/// Whether HSA has registered. The register library keeps the pointer to the name that it was given.
fn has_registered(process: &Process, register: &Library) -> bool {
    let segments = &register.image.headers().segments;
    let (Some(first), Some(variables)) = (segments.first(), segments.iter().rfind(|it| it.writable)) else {
        return false;
    };
    let start = variables.address.wrapping_add_signed(register.bias) & !7;
    let own = first.address.wrapping_add_signed(register.bias)..start;
    let words = process.readable_words(start, MOST_SEARCHED).into_iter();
    let pointers: HashSet<_> = words.filter(|word| (1 << 16..1 << 47).contains(word)).collect();
    pointers.into_iter().filter(|pointer| !own.contains(pointer)).any(|pointer| {
        let mut name = [0; 4];
        process.read_memory(pointer, &mut name).is_ok() && name == *b"hsa\0"
    })
}

/// Whether a job has started its GPU runtime, as its launcher has not.
pub fn has_started_gpu(job: &Job) -> bool {
    uses_gpu(job) || has_registered(job.process(), &job.register)
}

fn parent_has_registered(job: &Job) -> bool {
    let Ok(parent) = job.process().parent() else { return false };
    Maps::read(&parent).is_ok_and(|maps| maps.objects().iter().any(|it| it.file == job.register.file))
        && has_registered(&parent, &job.register)
}

/// Whether a job that does not listen can take a late start with its own SDK and tool.
pub fn can_start_late(job: &Job) -> bool {
    if job.is_late_started() {
        return true;
    }
    let (None, Ok(view), Some(mut libraries)) = (obstacle(job), &job.view, Libraries::of(job)) else {
        return false;
    };
    job.library_directories().iter().any(|lib| any_version(view, &lib.join(names::TOOL_LIBRARY)).is_some())
        && libraries.check_sdk(None, &mut Diagnostics::default()).is_ok()
        && libraries.check_sdk_detaches().is_ok()
}

/// Adds the late start to the fix of a job that does not listen, if it can take one.
pub fn offered(job: &Job, problem: Problem) -> Problem {
    let Some(restart) = problem.fix.clone() else { return problem };
    if !can_start_late(job) {
        return problem;
    }
    let now =
        fix!["capture its API calls now, without kernels, with ", Control::ApiOnly, ". For everything, "];
    problem.fix(now.then(restart.clone()).or(restart))
}

/// Turns off all but API traces. Refuses what is asked for and is more than a trace.
pub fn keep_api_traces(
    job: &Job,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let refusal = |what: &str| {
        Problem::new(Cause::Settings, format!("pid {} cannot give {what}", job.process().pid()))
            .detail("It does not listen for an attach, so only its API calls can be captured.")
            .fix(fix![
                "ask for API calls only, as with ",
                option("hip-trace"),
                "; or start the job with `rocattach run -- COMMAND`."
            ])
    };
    let own = settings.untouched(&job.environment);
    let (kept, others): (Vec<_>, Vec<_>) = (settings.iter().chain(own).filter(|pair| collects(*pair)))
        .partition(|(name, _)| short(name).ends_with("_API_TRACE") || short(name).starts_with("HIP_"));
    for (name, what) in NEED_QUEUES {
        if others.iter().any(|(other, _)| *other == name) {
            return Err(refusal(what));
        }
    }
    let is_kernels = |(name, _): &(&OsStr, &OsStr)| short(name) == "KERNEL_TRACE";
    if kept.is_empty() && !others.is_empty() {
        let words = in_option_words(others.iter().copied()).join(" ");
        return Err(refusal(if others.iter().any(is_kernels) { "a kernel trace" } else { &words }));
    }
    let others: Vec<OsString> = others.into_iter().map(|(name, _)| name.into()).collect();
    for name in others {
        match job.environment.get(&name) {
            Some(_) => settings.set(name, "0"),
            None => drop(settings.take(name)),
        }
    }
    diagnostics.note("only API calls are captured: kernels, copies and all other traces are left out");
    Ok(())
}
