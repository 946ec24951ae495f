//! Chooses what rocprofv3's tool collects in one job, and says what that choice binds.

use std::ffi::OsStr;

use super::frozen::check_frozen;
use super::kinds::{collects, is_frozen, short};
use crate::problem::{Cause, Diagnostics, Problem, fix};
use crate::rocm::job::late_start::keep_api_traces;
use crate::rocm::options::{self, in_option_words, option};
use crate::rocm::{Job, Listener, Settings, ToolOptions, hardware::needs, is_true, names};
use crate::text::clipped;

/// What is collected where nothing is named, in a job that listens and in one that does not.
const DEFAULT: &[&str] = &["runtime-trace"];
const DEFAULT_API_CALLS: &[&str] = &["hip-runtime-trace", "hsa-trace", "rccl-trace", "marker-trace"];
const LONGEST_LIST: usize = 400;

/// Completes `settings`. After a first attach, nothing frozen may change.
pub fn choose(
    job: &Job,
    listener: Listener,
    tool_options: &ToolOptions,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let (is_repeat, mut is_default) = (job.first_tool.is_some(), false);
    if !is_repeat {
        options::vet_inherited(&job.environment, settings, diagnostics)?;
        let default = if listener == Listener::Absent { DEFAULT_API_CALLS } else { DEFAULT };
        is_default = collect_something(job, tool_options, default, settings)?;
        choose_format(job, listener, settings, diagnostics);
    }
    if listener == Listener::Absent {
        keep_api_traces(job, settings, diagnostics)?;
    }
    needs::fit_to_job(job, tool_options, settings, diagnostics)?;
    if is_repeat {
        // Only the decoder's directory is not final yet.
        let mut others = settings.clone();
        others.take(names::ATT_LIBRARY_PATH);
        check_frozen(job, &others)?;
    }
    needs::choose_decoder(job, tool_options, settings, diagnostics)?;
    if is_repeat {
        check_frozen(job, settings)?;
    }
    needs::check_devices(job, settings, diagnostics)?;
    if is_true(settings.over(&job.environment, "ROCPROF_COUNTER_COLLECTION")) {
        diagnostics.warn(
            Problem::new(Cause::Settings, "collecting counters can stall a busy job for good")
                .detail(
                    "AMD's SDK can leave a queue waiting, with no error, and rocattach cannot prevent that.",
                )
                .fix("checkpoint the job first, or collect counters in one that you can restart."),
        );
    }

    let own = || settings.untouched(&job.environment);
    let chosen = || clipped(&options::in_frozen_words(settings.iter().chain(own())).join(" "), LONGEST_LIST);
    if is_default {
        diagnostics.note(format!(
            "nothing to collect was named, so {} is used; that choice stays for the life of the job",
            chosen()
        ));
    } else if !is_repeat {
        diagnostics
            .note(format!("the choice of what to collect stays for the life of the job: {}", chosen()));
    } else if own().any(collects) {
        diagnostics.note(format!("keeping what the first attach chose to collect: {}", chosen()));
    }
    if settings.get(names::SYNC_OUTPUT).is_some_and(|value| !is_true(Some(value))) {
        diagnostics.note(
            "output is written during the detach all the same, so that exit code 0 means that it is complete",
        );
    }
    Ok(())
}

/// Makes csv the format of a first attach that names none, where the rocpd writer endangers the job.
fn choose_format(job: &Job, listener: Listener, settings: &mut Settings, diagnostics: &mut Diagnostics) {
    let is_named =
        settings.over(&job.environment, names::OUTPUT_FORMAT).is_some_and(|format| !format.is_empty());
    if !is_named && listener.is_of_an_early_release(job) {
        settings.set(names::OUTPUT_FORMAT, "csv");
        diagnostics.note(
            "the format is csv, because on ROCm 7.1 and 7.2 the rocpd writer can abort a capture of a busy job, or \
             crash the job as it exits",
        );
    }
}

/// Falls back on `default`, less what is turned off, and says whether it has: a first attach that collects
/// nothing would leave the job unable to collect anything.
fn collect_something(
    job: &Job,
    tool_options: &ToolOptions,
    default: &[&str],
    settings: &mut Settings,
) -> Result<bool, Problem> {
    let own = settings.untouched(&job.environment);
    if settings.iter().chain(own).any(collects) {
        return Ok(false);
    }
    let mut names: Vec<_> = default.iter().flat_map(|name| options::switched_by(name)).collect();
    names.retain(|name| !tool_options.declined.contains(name) && settings.get(name).is_none());
    if names.is_empty() {
        return Err(Problem::new(Cause::Settings, "everything that is collected by default is turned off")
            .detail("What the first attach collects is final for the life of the job.")
            .fix(fix!["name something to collect, such as ", option("kernel-trace"), "."]));
    }
    for name in names {
        settings.set(name, "1");
    }
    Ok(true)
}

/// Notes the settings that stay in force although `settings` do not name them, and gives them as options.
pub fn inherited(job: &Job, settings: &Settings, diagnostics: &mut Diagnostics) -> Vec<String> {
    let is_choice = |(name, value): &(&OsStr, &OsStr)| {
        let is_ours = short(name).starts_with("ATTACH_")
            || short(name).starts_with("MPI_")
            || [names::OUTPUT_PATH, names::TMPDIR].iter().any(|ours| name == ours)
            || (*name == names::OUTPUT_FORMAT && *value == "rocpd");
        let is_setting = !short(name).is_empty() || *name == "ROCPROFILER_LOG_LEVEL";
        is_setting && !is_ours && !is_frozen(name)
    };
    let words = in_option_words(settings.untouched(&job.environment).filter(is_choice));
    if !words.is_empty() {
        let source = if job.first_tool.is_some() { "an earlier attach" } else { "the job's own variables" };
        diagnostics
            .note(format!("also in force, from {source}: {}", clipped(&words.join(" "), LONGEST_LIST)));
    }
    words
}
