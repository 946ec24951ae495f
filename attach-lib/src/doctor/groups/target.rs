//! A running job, checked by the code that an attach runs before it touches one.

use super::prelude::*;
use super::{filesystem, mixed};
use crate::delivery::Destination;
use crate::discover::Worker;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::options::in_frozen_words;
use crate::rocm::{Call, Job, Listener, Request, Settings, ToolOptions, is_true, names};
use crate::session::{Ready, Target, last_failure};

const ENTRY_POINTS: &[&str] = &["target.entry-points"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("target.process", "the job exists and may be traced", process)
        .after(&["ptrace.yama", "ptrace.seccomp"]),
    Check::new("target.entry-points", "the attach and detach functions resolve", entry_points)
        .after(&["target.process"]),
    Check::new("target.opt-in", "the job has opted in to attaching", opt_in).after(ENTRY_POINTS),
    Check::new("target.listener", "ROCm in the job listens for an attach", listener)
        .after(&["target.opt-in"]),
    Check::new("target.condition", "the job is not stopped, frozen or traced", condition).after(ENTRY_POINTS),
    Check::new("target.session", "no session is open and no call in flight", session)
        .after(&["target.listener", "target.condition"]),
    Check::new("target.thread", "there is a thread to make the call on", thread).after(&["target.session"]),
    Check::new("target.tool", "the job can load the SDK and the tool", tool).after(&["target.listener"]),
    Check::new("target.settings", "the settings agree with the frozen ones", settings)
        .after(&["target.tool"]),
    Check::new("target.output", "the results can be written and delivered", output)
        .after(&["target.settings"]),
    Check::new("target.one-install", "the job's libraries come from one ROCm", mixed::one_install)
        .after(&["target.process"]),
    Check::new("target.registration", "HIP and HSA register with the profiler", mixed::registration)
        .after(&["target.process"]),
];

fn job<'a>(cx: &Context<'a>) -> Result<&'a Job, Box<Finding>> {
    Ok(cx.require_selected()?.job.as_ref()?)
}

fn listening(cx: &Context<'_>) -> Result<Listener, Box<Finding>> {
    Ok(*cx.require_selected()?.listener.as_ref()?)
}

/// A skip that lets the later check `id` run, and say what is wrong.
fn deferred_to(id: &'static str) -> Finding {
    Finding { blocks: false, ..blocked_by(id) }
}

/// `passed`, unless an attach would warn.
fn unless_warned(passed: Finding, warnings: &[Problem]) -> Finding {
    let Some((first, rest)) = warnings.split_first() else { return passed };
    Finding::of(Warn, first).details(rest.iter().take(8).map(|other| format!("Also: {}.", other.message)))
}

fn process(cx: &Context<'_>) -> CheckResult {
    let selected = cx.require_selected()?;
    let is_about_rocm = |problem: &&Problem| matches!(problem.cause, Cause::NotRocm | Cause::Unresolved);
    let maps = match (&selected.maps, &selected.job) {
        (Some(maps), Ok(_)) => maps,
        (Some(maps), Err(problem)) if is_about_rocm(&problem) => maps,
        (_, Err(problem)) => return Err(problem.into()),
        (None, Ok(job)) => return Err(job.process().gone().into()),
    };
    let process = maps.process();
    let (name, uid) = (for_terminal(&process.status().name), process.status().uids[1]);
    let passed = pass(format!("pid {} ({name}) runs as uid {uid}", process.pid()));
    Ok(unless_warned(passed, &selected.passed_over))
}

fn entry_points(cx: &Context<'_>) -> CheckResult {
    let job = job(cx)?;
    Ok(pass(format!("both are in {}", for_terminal(job.spelled(&job.register.file.path))))
        .detail(format!("Attach is at {:#x} and detach at {:#x}.", job.attach, job.detach)))
}

fn opt_in(cx: &Context<'_>) -> CheckResult {
    if is_true(job(cx)?.environment.get(names::OPT_IN)) {
        return Ok(pass(format!("{} is set", names::OPT_IN)));
    }
    match &cx.require_selected()?.listener {
        Ok(_) => Ok(pass(format!("its ROCm listens without {}", names::OPT_IN))),
        Err(problem) if problem.cause == Cause::NotOptedIn => Err(problem.into()),
        Err(_) => Ok(deferred_to("target.listener")),
    }
}

fn listener(cx: &Context<'_>) -> CheckResult {
    listening(cx)?;
    Ok(pass(format!("{} is loaded", names::ATTACH_LIBRARY)))
}

fn condition(cx: &Context<'_>) -> CheckResult {
    let process = job(cx)?.process();
    process.check_condition(listening(cx).ok().and_then(Listener::thread).unwrap_or(process.pid()))?;
    Ok(pass("it runs, and nobody traces it"))
}

/// What an attach's look at the job's session and threads says.
fn readiness<'a>(cx: &'a Context<'_>) -> Result<&'a Result<(), Problem>, Box<Finding>> {
    let (selected, listener) = (cx.require_selected()?, listening(cx)?);
    Ok(cx.readiness.get_or_init(|| {
        Target::new(selected.inspect_again()?, listener, false)?
            .check(Call::Attach, &mut Diagnostics::default())
    }))
}

fn session(cx: &Context<'_>) -> CheckResult {
    if let Some(problem) = readiness(cx)?.as_ref().err().filter(|problem| problem.cause != Cause::NoThread) {
        return Err(problem.into());
    }
    let job = job(cx)?;
    Ok(unless_warned(pass("no session is open"), last_failure(job, job.record()?.state).as_slice()))
}

fn thread(cx: &Context<'_>) -> CheckResult {
    readiness(cx)?.as_ref()?;
    Ok(match listening(cx)?.thread() {
        Some(tid) => pass(format!("{} is thread {tid}", names::HELPER_THREAD)),
        None => pass(format!("it has no {}, so calls run on a thread of ours", names::HELPER_THREAD)),
    })
}

/// The request that an attach would make for `tool_options`, and its warnings.
fn request(job: &Job, tool_options: &ToolOptions) -> Result<(Request, Vec<Problem>), Problem> {
    let mut diagnostics = Diagnostics::default();
    Ok((Request::new(job, Listener::Threadless, tool_options, &mut diagnostics)?, diagnostics.warnings))
}

fn tool(cx: &Context<'_>) -> CheckResult {
    let (job, tool_options) = (job(cx)?, &cx.options.plan.tool_options);
    if cx.options.plan.tool_options.rocm_root.is_some() && cx.shared.running.contains(&"install.root") {
        cx.rocm()?;
    }
    // Settings are refused before libraries are looked at, and have a check of their own.
    let plain = || request(job, &ToolOptions { settings: Settings::default(), ..tool_options.clone() });
    let result = request(job, tool_options)
        .or_else(|problem| if problem.cause == Cause::Settings { plain() } else { Err(problem) });
    let (request, mut warnings) = match result {
        Err(problem) if problem.cause == Cause::Settings => return Ok(deferred_to("target.settings")),
        result => result?,
    };
    warnings.retain(|warning| warning.cause != Cause::Settings);
    let how = if request.first { "would load" } else { "has loaded" };
    Ok(unless_warned(
        pass(format!("it {how} {}", clipped(&for_terminal(&request.libraries.path), 400))),
        &warnings,
    ))
}

fn settings(cx: &Context<'_>) -> CheckResult {
    let job = job(cx)?;
    let (_, mut warnings) = request(job, &cx.options.plan.tool_options)?;
    warnings.retain(|warning| warning.cause == Cause::Settings);
    let frozen = || clipped(&in_frozen_words(job.environment.iter()).join(" "), 400);
    let passed = pass(
        job.first_tool
            .as_ref()
            .map_or("nothing is frozen yet".into(), |_| format!("the first attach froze: {}", frozen())),
    );
    Ok(unless_warned(passed, &warnings))
}

fn output(cx: &Context<'_>) -> CheckResult {
    let (job, directory, mut diagnostics) = (job(cx)?, cx.options.output_directory(), Diagnostics::default());
    let (request, _) = request(job, &cx.options.plan.tool_options)?;
    if let Err(problem) = Destination::check(
        job,
        (&Default::default(), Default::default()),
        &request,
        &cx.options.plan.output_choice,
        &cx.options.plan.terms,
        &mut diagnostics,
    ) {
        // If the output directory is at fault, both checks give filesystem.output's problem, so it shows once.
        if problem.cause == Cause::Output {
            filesystem::output(cx)?;
        }
        return Err(problem.into());
    }
    // An attach's whole check runs last, so that nothing it refuses goes unreported.
    if readiness(cx)?.is_ok() {
        let (job, listener) = (cx.require_selected()?.inspect_again()?, listening(cx)?);
        let worker = Worker { job, listener, via: None };
        Ready::check(
            worker,
            (&Default::default(), Default::default()),
            &cx.options.plan,
            &mut Diagnostics::default(),
        )?;
    }
    Ok(unless_warned(
        pass(format!("its results can reach {}", for_terminal(directory))),
        &diagnostics.warnings,
    ))
}
