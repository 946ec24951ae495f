//! Why ROCm in a job does not listen. Every reason is named at once, since a restart is dear.

use std::ffi::OsString;

use super::in_use::MOST_OBJECTS;
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::{Environment, Object};
use crate::resolve::{Library, preloads, start_environment};
use crate::rocm::hardware::devices::{DXG, KFD};
use crate::rocm::loading::libraries::{Libraries, entries};
use crate::rocm::{Job, is_true, names};
use crate::text::{clipped, for_terminal};

/// A runtime opens the driver early in the job's life.
const MOST_DESCRIPTORS: usize = 4096;
const OPTED_IN: &str = "with ROCP_TOOL_ATTACH=1";

/// One reason.
pub struct Obstacle {
    cause: Cause,
    /// What is wrong, after the process's name.
    title: &'static str,
    details: Vec<String>,
    remedy: Remedy,
}

/// What must change before the job's next start.
enum Remedy {
    /// Only the variable that every fix names.
    OptIn,
    /// How else to start it, as in "without X".
    Start(String),
    /// That `rocattach run` starts it.
    Run,
    /// A step to take first.
    Step(String),
}

impl Obstacle {
    fn new(title: &'static str, details: Vec<String>, remedy: Remedy) -> Self {
        Self { cause: Cause::NotListening, title, details, remedy }
    }
}

/// One problem for all of `obstacles`, named after the first.
fn report(job: &Job, obstacles: &[Obstacle]) -> Option<Problem> {
    let (first, others) = obstacles.split_first()?;
    let mut problem = Problem::new(first.cause, format!("pid {} {}", job.process().pid(), first.title))
        .details(first.details.clone());
    for other in others {
        problem = problem.detail(format!("Also, it {}.", other.title)).details(other.details.clone());
    }
    Some(problem.fix(restart(obstacles)))
}

/// The one restart that removes all of `obstacles`.
fn restart(obstacles: &[Obstacle]) -> String {
    if let [Obstacle { remedy: Remedy::OptIn, .. }] = obstacles {
        return format!("start the job {OPTED_IN}; it cannot be turned on later.");
    }
    let (mut steps, mut ways, mut last) = (String::new(), String::new(), OPTED_IN);
    for obstacle in obstacles {
        match &obstacle.remedy {
            Remedy::OptIn => {}
            Remedy::Start(way) => ways += &format!("{way}, and "),
            Remedy::Run => last = "with `rocattach run -- COMMAND`",
            Remedy::Step(step) => steps += &format!("{step}, then "),
        }
    }
    format!("{steps}start the job {ways}{last}.")
}

/// The variables with which a job started, as far as they can be told from what the SDK set later.
pub fn startup_variables(job: &Job) -> Vec<&'static str> {
    let mut variables = blocking_variables(&job.environment);
    if job.loaded(names::SDK_LIBRARY).is_some() {
        let at_start = start_environment(job.process(), &job.environment).unwrap_or_default();
        let given = blocking_variables(&at_start);
        variables.retain(|name| *name == names::TOOL_LIBRARIES || given.contains(name));
    }
    variables
}

/// The variables in `environment` that start a tool with the job, which rules out attaching.
pub fn blocking_variables(environment: &Environment) -> Vec<&'static str> {
    let mut variables = vec![names::TOOL_LIBRARIES, names::REGISTER_SDK];
    variables.retain(|name| environment.filled(name).is_some());
    if is_true(environment.get(names::REGISTER_FORCE_LOAD)) {
        variables.push(names::REGISTER_FORCE_LOAD);
    }
    variables
}

/// The variables in `environment` that keep the runtime from registering.
pub fn disabling_variables(environment: &Environment) -> Vec<&'static str> {
    const BY_HSA: &str = "HSA_TOOLS_DISABLE_REGISTER";
    let is_off = environment.filled(names::REGISTER_ENABLED).is_some_and(|value| !is_true(Some(value)));
    let by_hsa = environment.get(BY_HSA).is_some_and(|value| value == "1");
    [is_off.then_some(names::REGISTER_ENABLED), by_hsa.then_some(BY_HSA)].into_iter().flatten().collect()
}

/// The SDK sets this variable when a program starts it.
pub fn own_profiler(job: &Job) -> Option<Obstacle> {
    job.loaded(names::SDK_LIBRARY)?;
    let name = names::REGISTER_FORCE_LOAD;
    if !is_true(job.environment.get(name)) || startup_variables(job).contains(&name) {
        return None;
    }
    let mut details = vec![
        "torch.profiler does that when it is first used, and so can JAX.".into(),
        "The SDK looks for tools only once, so it would load none now.".into(),
    ];
    if start_environment(job.process(), &job.environment).is_none() {
        details.push(format!("This holds unless you set {name} yourself, which can no longer be seen."));
    }
    let remedy = Remedy::Start("without its own profiler".into());
    Some(Obstacle::new("has started rocprofiler-sdk itself", details, remedy))
}

/// Refuses a job that has started the SDK itself.
pub fn refuse_own_profiler(job: &Job) -> Result<(), Problem> {
    report(job, own_profiler(job).as_slice()).map_or(Ok(()), Err)
}

/// Refuses a job that has had a tool attached by someone else, and has cleared the variables of that attach.
pub fn refuse_unknown_tool(job: &Job) -> Result<(), Problem> {
    if job.loaded(names::SDK_LIBRARY).is_none() {
        return Ok(());
    }
    let is_tool = |object: &&Object| {
        Library::of(&job.maps, object).is_ok_and(|library| library.function(names::CONFIGURE_ATTACH).is_ok())
    };
    let Some(tool) = job.maps.objects().iter().take(MOST_OBJECTS).find(is_tool) else { return Ok(()) };
    // A later release's record may say all that is needed.
    job.record()?;
    let message =
        format!("pid {} seems to have been attached to, with unknown settings", job.process().pid());
    Err(Problem::new(Cause::Settings, message)
        .detail(format!("It has loaded the SDK and {}.", for_terminal(job.spelled(&tool.file.path))))
        .detail("The variables of that attach are gone, and ROCm aborts the job if the next one's differ.")
        .fix("start the job again, and attach with rocattach, which does not depend on those variables."))
}

/// Refuses a first attach to a job whose SDK has started, or seems to have, and so would load no tool.
pub fn check_sdk_is_idle(job: &Job, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
    refuse_own_profiler(job)?;
    if job.loaded(names::SDK_LIBRARY).and(job.environment.filled(names::REGISTER_SDK)).is_none() {
        return Ok(());
    }
    diagnostics.guess(
        Problem::new(
            Cause::Library,
            format!("rocprofiler-sdk seems to run in pid {} already", job.process().pid()),
        )
        .detail(format!("It is loaded, and {} is set, as the SDK does when it starts.", names::REGISTER_SDK))
        .detail("The SDK looks for tools only once, so it would load none now.")
        .fix("start the job with `rocattach run -- COMMAND`, and without a profiler of its own."),
    )
}

fn opt_in(job: &Job) -> Obstacle {
    let value = job.environment.get(names::OPT_IN);
    let seen =
        value.map_or("is not set".into(), |value| format!("is '{}'", clipped(&for_terminal(value), 40)));
    Obstacle {
        cause: Cause::NotOptedIn,
        title: "did not opt in to attaching",
        details: vec![
            format!("{} {seen} in its environment.", names::OPT_IN),
            "ROCm 7.2.4 crashes if such a job is called.".into(),
        ],
        remedy: Remedy::OptIn,
    }
}

/// The problem of a job that lacks `ROCP_TOOL_ATTACH=1`, and nothing else.
pub fn not_opted_in(job: &Job) -> Problem {
    report(job, &[opt_in(job)]).unwrap_or_else(|| job.process().gone())
}

fn startup_tool(job: &Job) -> Option<Obstacle> {
    let variables = startup_variables(job);
    if variables.is_empty() {
        return None;
    }
    let value = |name| clipped(&for_terminal(job.environment.get(name).unwrap_or_default()), 200);
    let mut details: Vec<_> = variables.iter().map(|name| format!("It has {name}={}", value(name))).collect();
    if is_true(job.environment.get(names::TOOL_ATTACHED)) {
        details.push("It inherited that from a process that had been attached to.".into());
    } else if !variables.contains(&names::TOOL_LIBRARIES) {
        details.push("It may have inherited that: the SDK sets it in a process in which it starts.".into());
    }
    let remedy = Remedy::Start(format!("without {}", variables.join(" or ")));
    Some(Obstacle::new("was started under a profiling tool, which rules out attaching", details, remedy))
}

/// A library such as PyTorch's, which the register library takes for a tool if it can see it.
fn lookalike(job: &Job, has_struck: bool) -> Option<Obstacle> {
    let file = |tool: &OsString| Some(job.files()?.find(tool).ok()?.path);
    let mut named = entries(job.environment.get(names::TOOL_LIBRARIES).unwrap_or_default());
    named.extend(job.first_tool.iter().flat_map(|tool| entries(&tool.libraries)));
    let named: Vec<_> = named.iter().take(64).filter_map(file).collect();
    let is_tool = |object: &&Object| {
        // A tool that came by the variable goes with it.
        !named.iter().any(|tool| job.spelled(&object.file.path) == *tool)
            && Library::of(&job.maps, object).is_ok_and(|library| library.function(names::CONFIGURE).is_ok())
    };
    let tool = job.maps.objects().iter().take(MOST_OBJECTS).find(is_tool)?;
    let is_it = |entry: &OsString| file(entry).is_some_and(|path| path == job.spelled(&tool.file.path));
    let is_preloaded = preloads(&job.environment).iter().take(64).any(is_it);
    // Our library hides every other.
    if job.loaded(names::LISTEN_LIBRARY).is_some()
        && !is_preloaded
        && is_true(job.environment.get(names::OPT_IN))
    {
        return None;
    }
    let path = for_terminal(job.spelled(&tool.file.path));
    let mut details = vec![format!("{path} exports {}.", names::CONFIGURE)];
    let title = if has_struck {
        details.push("Up to ROCm 10.0.1 that turns attaching off, in spite of ROCP_TOOL_ATTACH=1.".into());
        "has a library that ROCm takes for a start-up tool"
    } else {
        details.push("Up to ROCm 10.0.1 that can turn attaching off when the GPU runtime starts.".into());
        "has a library that ROCm may take for a start-up tool"
    };
    let remedy =
        if is_preloaded { Remedy::Start("without that library in LD_PRELOAD".into()) } else { Remedy::Run };
    Some(Obstacle::new(title, details, remedy))
}

/// Whether the job has the GPU's driver open.
pub fn uses_gpu(job: &Job) -> bool {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", job.process().pid()));
    let Ok(descriptors) = descriptors else { return false };
    let mut files = descriptors.flatten().take(MOST_DESCRIPTORS).flat_map(|entry| entry.path().read_link());
    files.any(|file| [KFD, DXG].iter().any(|driver| file.as_os_str() == *driver))
}

/// Whether the SDK has left its traces in the environment. Being loaded says little: PyTorch links it.
pub fn has_started_sdk(job: &Job) -> bool {
    let at_start = start_environment(job.process(), &job.environment).unwrap_or_default();
    let is_new = |name: &str| {
        job.environment.filled(name).is_some()
            && at_start.filled(name).is_none()
            && !job.was_sent(name.as_ref())
    };
    job.loaded(names::SDK_LIBRARY).is_some() && (is_new(names::REGISTER_SDK) || is_new(names::V1_TOOLS))
}

/// Why a job has not loaded the attach library.
pub fn why_not_listening(job: &Job) -> Problem {
    let (mut certain, mut possible) = (Vec::new(), Vec::new());
    for name in disabling_variables(&job.environment) {
        let value = clipped(&for_terminal(job.environment.get(name).unwrap_or_default()), 40);
        let details = vec![format!("It has {name}={value}, so waiting does not help.")];
        let remedy = Remedy::Start(format!("without {name}"));
        certain.push(Obstacle::new("has ROCm's register library disabled", details, remedy));
    }
    certain.extend(own_profiler(job));
    let is_explained = !certain.is_empty() || job.is_late_started() || !startup_variables(job).is_empty();
    if !is_true(job.environment.get(names::OPT_IN)) {
        certain.push(opt_in(job));
    }
    certain.extend(startup_tool(job));

    let lack = Libraries::of(job).and_then(|mut libraries| libraries.check_attach_library().err());
    let is_only_suspect = certain.is_empty() && lack.is_none() && job.loaded(names::SDK_LIBRARY).is_some();
    let has_struck = (!is_explained && has_started_sdk(job)) || (is_only_suspect && uses_gpu(job));
    let lookalike = lookalike(job, has_struck);
    if has_struck {
        certain.extend(lookalike)
    } else {
        possible.extend(lookalike)
    }
    if let Some(lack) = lack {
        let remedy = Remedy::Step(lack.step);
        if lack.is_certain {
            certain.push(Obstacle::new("cannot load ROCm's attach library", lack.details, remedy));
        } else {
            possible.insert(
                0,
                Obstacle::new("may be unable to load ROCm's attach library", lack.details, remedy),
            );
        }
    }
    if !certain.is_empty() {
        certain.append(&mut possible);
    }
    report(job, &certain).unwrap_or_else(|| not_yet(job, &possible))
}

/// The problem of a job that may still begin to listen, unless one of `possible` prevents that.
fn not_yet(job: &Job, possible: &[Obstacle]) -> Problem {
    let title = if uses_gpu(job) {
        "uses the GPU, but does not listen"
    } else if possible.is_empty() {
        "has not started its GPU runtime yet"
    } else {
        "does not listen, and probably has not started its GPU runtime yet"
    };
    let mut problem = Problem::new(Cause::NotListening, format!("pid {} {title}", job.process().pid()))
        .detail(
            "ROCm begins to listen at the job's first use of the GPU, if ROCP_TOOL_ATTACH=1 is set by then.",
        );
    for obstacle in possible {
        problem = problem.detail(format!("It {}.", obstacle.title)).details(obstacle.details.clone());
    }
    let waiting: Fix = fix!["if it is still starting, wait for it with ", Control::Wait, " 5m"]
        .or("if it is still starting, try again later");
    if possible.is_empty() {
        return problem.fix(waiting.then("."));
    }
    problem.fix(waiting.then(format!("; else {}", restart(possible))))
}
