//! A running job, judged by the code that an attach runs before it touches one.

use super::mixed;
use crate::doctor::check::{Check, Finding, Status, Verdict, blocked_by, pass, skip};
use crate::doctor::patient::Patient;
use crate::doctor::site::Site;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::rocm::{FirstAttach, Job, Listener, Request, Settings, ToolOptions, is_true, names};
use crate::session::{Attacher, Call, Destination, Marker, Output, Plan, Target, Worker};
use crate::text::{clipped, shown};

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

pub(super) fn patient<'a>(site: &Site<'a>) -> Result<&'a Patient, Box<Finding>> {
    site.patient.ok_or_else(|| skip("no job is named by --pid or --container").into())
}

fn job<'a>(site: &Site<'a>) -> Result<&'a Job, Box<Finding>> {
    Ok(patient(site)?.job.as_ref()?)
}

fn listening(site: &Site<'_>) -> Result<Listener, Box<Finding>> {
    Ok(*patient(site)?.listener.as_ref()?)
}

/// A skip that lets the later check `id` run, and say what is wrong.
fn left_to(id: &'static str) -> Finding {
    Finding { blocks: false, ..blocked_by(id) }
}

/// `passed`, unless an attach would warn.
fn unless_warned(passed: Finding, warnings: &[Problem]) -> Finding {
    let Some((first, rest)) = warnings.split_first() else { return passed };
    Finding::of(Status::Warn, first)
        .details(rest.iter().take(8).map(|other| format!("Also: {}.", other.message)))
}

fn process(site: &Site<'_>) -> Verdict {
    let patient = patient(site)?;
    let is_about_rocm = |problem: &&Problem| matches!(problem.cause, Cause::NotRocm | Cause::Unresolved);
    let maps = match (&patient.maps, &patient.job) {
        (Some(maps), Ok(_)) => maps,
        (Some(maps), Err(problem)) if is_about_rocm(&problem) => maps,
        (_, Err(problem)) => return Err(problem.into()),
        (None, Ok(job)) => return Err(job.process().gone().into()),
    };
    let process = maps.process();
    let passed = pass(format!(
        "pid {} ({}) runs as uid {}",
        process.pid(),
        shown(&process.status().name),
        process.status().uids[1]
    ));
    Ok(unless_warned(passed, &patient.passed_over))
}

fn entry_points(site: &Site<'_>) -> Verdict {
    let job = job(site)?;
    Ok(pass(format!("both are in {}", shown(job.spelled(&job.register.file.path))))
        .detail(format!("Attach is at {:#x} and detach at {:#x}.", job.attach, job.detach)))
}

fn opt_in(site: &Site<'_>) -> Verdict {
    match &patient(site)?.listener {
        _ if is_true(job(site)?.environment.get(names::OPT_IN)) => {
            Ok(pass(format!("{} is set", names::OPT_IN)))
        }
        Ok(_) => Ok(pass(format!("its ROCm listens without {}", names::OPT_IN))),
        Err(problem) if problem.cause == Cause::NotOptedIn => Err(problem.into()),
        Err(_) => Ok(left_to("target.listener")),
    }
}

fn listener(site: &Site<'_>) -> Verdict {
    listening(site)?;
    Ok(pass(format!("{} is loaded", names::ATTACH_LIBRARY)))
}

fn condition(site: &Site<'_>) -> Verdict {
    let process = job(site)?.process();
    process.check_condition(listening(site).ok().and_then(Listener::thread).unwrap_or(process.pid()))?;
    Ok(pass("it runs, and nobody traces it"))
}

/// What an attach's look at the job's session and threads says.
fn readiness<'a>(site: &'a Site<'_>) -> Result<&'a Result<(), Problem>, Box<Finding>> {
    let (patient, listener) = (patient(site)?, listening(site)?);
    Ok(site.readiness.get_or_init(|| {
        Target::new(patient.inspect_again()?, listener, false)?
            .check(Call::Attach, &mut Diagnostics::default())
    }))
}

fn session(site: &Site<'_>) -> Verdict {
    if let Some(problem) = readiness(site)?.as_ref().err().filter(|problem| problem.cause != Cause::NoThread)
    {
        return Err(problem.into());
    }
    let job = job(site)?;
    Ok(unless_warned(pass("no session is open"), Marker::of(job).state()?.problem(job).as_slice()))
}

fn thread(site: &Site<'_>) -> Verdict {
    readiness(site)?.as_ref()?;
    Ok(match listening(site)?.thread() {
        Some(tid) => pass(format!("{} is thread {tid}", names::HELPER_THREAD)),
        None => pass("it has no helper thread, and a parked thread can be borrowed"),
    })
}

/// The request that an attach would make for `tool_options`, and its warnings.
fn request(job: &Job, tool_options: &ToolOptions) -> Result<(Request, Vec<Problem>), Problem> {
    let mut diagnostics = Diagnostics::default();
    Ok((Request::new(job, tool_options, &mut diagnostics)?, diagnostics.warnings))
}

fn tool(site: &Site<'_>) -> Verdict {
    let (job, tool_options) = (job(site)?, &site.options.tool_options);
    if site.options.rocm_root.is_some() && site.runs("install.root") {
        site.rocm()?;
    }
    // Settings are refused before libraries are looked at, and have a check of their own.
    let plain = || request(job, &ToolOptions { settings: Settings::default(), ..tool_options.clone() });
    let result = request(job, tool_options)
        .or_else(|problem| if problem.cause == Cause::Settings { plain() } else { Err(problem) });
    let (request, mut warnings) = match result {
        Err(problem) if problem.cause == Cause::Settings => return Ok(left_to("target.settings")),
        result => result?,
    };
    warnings.retain(|warning| warning.cause != Cause::Settings);
    let how = if request.first { "would load" } else { "has loaded" };
    Ok(unless_warned(pass(format!("it {how} {}", clipped(&shown(&request.path), 400))), &warnings))
}

fn settings(site: &Site<'_>) -> Verdict {
    let job = job(site)?;
    let (_, mut warnings) = request(job, &site.options.tool_options)?;
    warnings.retain(|warning| warning.cause == Cause::Settings);
    let passed = match FirstAttach::of(job) {
        Some(earlier) => {
            pass(format!("the first attach froze: {}", clipped(&earlier.collected().join(" "), 400)))
        }
        None => pass("nothing is frozen yet"),
    };
    Ok(unless_warned(passed, &warnings))
}

fn output(site: &Site<'_>) -> Verdict {
    let (job, directory, mut diagnostics) =
        (job(site)?, &site.options.output_directory, Diagnostics::default());
    let output = Output::new(directory)?;
    let (request, _) = request(job, &site.options.tool_options)?;
    Destination::check(job, &request, &output, "", &mut diagnostics)?;
    // The whole of an attach's check has the last word, so that nothing it refuses goes unreported.
    if readiness(site)?.is_ok() {
        let subject = Worker {
            job: patient(site)?.inspect_again()?,
            listener: listening(site)?,
            place: String::new(),
            via: None,
        };
        let plan =
            Plan { tool_options: site.options.tool_options.clone(), output: Some(output), force: false };
        Attacher::check(subject, &plan).map_err(|error| error.to_problem())?;
    }
    Ok(unless_warned(pass(format!("its results can reach {}", shown(directory))), &diagnostics.warnings))
}
