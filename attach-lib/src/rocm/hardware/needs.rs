//! What counters, thread trace and PC sampling need in the job's own view: a decoder, a driver, a GPU.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::devices::{Driver, Gfx};
use crate::problem::{Cause, Diagnostics, Problem, fix};
use crate::process::{Environment, View};
use crate::resolve::{LoadError, Loader};
use crate::rocm::install::Release;
use crate::rocm::options::{self, option};
use crate::rocm::{Decoder, DecoderSearch, Job, Settings, ToolOptions, counters, is_true, names};
use crate::text::for_terminal;

const SAMPLING_METHOD: &str = "ROCPROF_PC_SAMPLING_METHOD";

/// Fits the settings to one job, and refuses those that its own variables, GPUs or release make fatal.
///
/// The same settings come out the same on every attach to a job.
pub fn fit_to_job(
    job: &Job,
    tool_options: &ToolOptions,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    options::drop_needless(&job.environment, tool_options, settings);
    options::vet_in_force(&job.environment, settings)?;
    counters::fit(job, settings, diagnostics)?;
    if job.first_tool.is_some() {
        return Ok(());
    }
    let value = |name: &str| settings.over(&job.environment, name).filter(|value| *value != "none");
    if is_true(value(names::THREAD_TRACE)) {
        check_release(job, "thread trace", Release::THREAD_TRACE, diagnostics)?;
    }
    if let Some(method) = value(SAMPLING_METHOD).filter(|method| !method.is_empty()) {
        check_release(job, "PC sampling", Release::PC_SAMPLING, diagnostics)?;
        let gpus = match &job.view {
            // `check_devices` refuses it there, whatever the GPU.
            Ok(view) if Driver::below(view, Path::new("/")) == Driver::Dxg => return Ok(()),
            Ok(view) => Gfx::seen_with(view, Path::new("/"), &value),
            Err(_) => Vec::new(),
        };
        check_sampling(method == "stochastic", &gpus, diagnostics)?;
    }
    Ok(())
}

/// Refuses what the job's ROCm is too old to do on an attach.
fn check_release(
    job: &Job,
    what: &str,
    needed: Release,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let problem =
        Problem::new(Cause::Settings, format!("{what} on an attach needs ROCm {} or later", needed.name));
    let has_helper = !matches!(job.process().thread_named(names::HELPER_THREAD), Ok(None));
    match job.files().and_then(|view| Release::sdk_version(view, &job.library_directories(), has_helper)) {
        Some(sdk) if sdk >= needed.sdk => {}
        Some([major, minor, patch]) => diagnostics.guess(
            problem
                .detail(format!(
                    "The job has an earlier one: its SDK is {major}.{minor}.{patch}, by the file's name."
                ))
                .fix(fix![format!("leave out {what}; "), option("kernel-trace"), " works in every release."]),
        )?,
        None => diagnostics
            .warn(problem.detail("The job's release cannot be told, and an earlier one may abort.")),
    }
    Ok(())
}

/// Refuses PC sampling that none of the GPUs has, at which the tool ends the job.
fn check_sampling(stochastic: bool, gpus: &[Gfx], diagnostics: &mut Diagnostics) -> Result<(), Problem> {
    const ENDS: &str = "Where no GPU has it, the tool ends the job.";
    let can_trap = |gfx: &Gfx| gfx.parts() == (9, 0, 10) || gfx.parts() >= (9, 4, 0);
    let (method, first) = if stochastic { ("stochastic", "gfx942") } else { ("host_trap", "gfx90a") };
    let (able, unable): (Vec<Gfx>, Vec<Gfx>) =
        gpus.iter().partition(|gfx| if stochastic { gfx.parts() >= (9, 4, 2) } else { can_trap(gfx) });
    let needs = |what: String| Problem::new(Cause::Settings, format!("{method} PC sampling needs {what}"));
    let later = needs(format!("a {first} or a later GPU"));
    let shows = format!("The job's topology shows {}. {ENDS}", Gfx::listed(gpus));
    let leave_out = fix!["leave out PC sampling; ", option("kernel-trace"), " works on every GPU."];
    if gpus.is_empty() {
        diagnostics.warn(later.detail(format!("The job's GPU cannot be told. {ENDS}")));
    } else if able.is_empty() && gpus.iter().any(can_trap) {
        let (method, unit) = (option("pc-sampling-method"), option("pc-sampling-unit"));
        return Err(later.detail(shows).fix(fix!["set ", method, " to host_trap and ", unit, " to time."]));
    } else if able.is_empty() {
        return Err(later.detail(shows).fix(leave_out));
    } else if able.iter().all(|gfx| matches!(gfx.parts(), (10 | 11, ..) | (12, 0, _))) {
        let radeon = Problem::new(Cause::Settings, "AMD lists PC sampling for Instinct GPUs only");
        diagnostics.guess(radeon.detail(shows).fix(leave_out))?;
    } else if !unable.is_empty() {
        diagnostics.warn(later.detail(format!("Nothing is sampled on the job's {}.", Gfx::listed(&unable))));
    }
    diagnostics.warn(
        needs("recent firmware, which cannot be checked from outside".into())
            .detail(format!("{ENDS} `rocprofv3-avail info --pc-sampling` shows what the GPUs have.")),
    );
    Ok(())
}

/// With thread trace on, points the job at a decoder that it can see, or refuses.
///
/// A job's first attach fixes the directory. That one is kept if the user names
/// none, or the same one in other words. Any other is set, for the check of frozen settings to refuse.
pub fn choose_decoder(
    job: &Job,
    tool_options: &ToolOptions,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let frozen = job.first_tool.is_some();
    if !is_true(settings.over(&job.environment, names::THREAD_TRACE)) {
        if frozen {
            // Without thread trace it means nothing, and would still count as a change.
            settings.take(names::ATT_LIBRARY_PATH);
        }
        return Ok(());
    }
    let view = job.view.as_ref().map_err(Clone::clone)?;
    let sent = settings.take(names::ATT_LIBRARY_PATH).filter(|path| !path.is_empty());
    let own = job.environment.filled(names::ATT_LIBRARY_PATH);
    let lists = [sent.as_deref(), own].into_iter().flatten().collect::<Vec<_>>().join(":".as_ref());
    let others = [names::DECODER_ROOT, "LD_LIBRARY_PATH"]
        .map(|name| Some((name, settings.over(&job.environment, name)?)));
    let environment: Environment =
        others.into_iter().flatten().chain([(names::ATT_LIBRARY_PATH, &*lists)]).collect();
    let explicit: Vec<PathBuf> =
        tool_options.decoder_directories.iter().map(|path| job.absolute(path)).collect();
    let mut libraries = [tool_options.library_directories(job), job.library_directories()].concat();
    libraries.dedup();
    let search =
        DecoderSearch { view, explicit: &explicit, environment: &environment, libraries: &libraries };

    let in_job = |problem: Problem| {
        problem.retitled(format!("pid {} cannot see the trace decoder", job.process().pid())).detail(format!(
            "Without {}, thread trace aborts the job when it writes its results.",
            names::DECODER_LIBRARY
        ))
    };
    let mut decoder = search.find().map_err(in_job)?;
    if frozen && let Some(own) = own {
        let id = |path: &Path| view.find(path).ok().map(|entry| entry.id());
        let is_named = !explicit.is_empty() || sent.is_some();
        if !is_named || id(own.as_ref()) == id(&decoder.directory) {
            let gone = Problem::new(Cause::Library, "")
                .detail(format!("It is no longer in {}, which froze at the first attach.", for_terminal(own)))
                .fix("put it back there.");
            decoder =
                Decoder::within(view, own.as_ref(), names::ATT_LIBRARY_PATH).ok_or_else(|| in_job(gone))?;
            decoder.directory = own.into();
        }
    }
    check_loadable(job, view, &decoder, diagnostics)?;
    settings.set(names::ATT_LIBRARY_PATH, decoder.directory);
    Ok(())
}

/// Refuses a decoder that is there and would not load, which aborts the job just the same.
fn check_loadable(
    job: &Job,
    view: &View,
    decoder: &Decoder,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let unusable = |error: LoadError| {
        Problem::new(Cause::Library, format!("pid {} cannot load the trace decoder", job.process().pid()))
            .detail(format!("{error}."))
            .fix(fix![
                "name the directory of a build for the job's system with ",
                option("att-library-path"),
                "."
            ])
    };
    match Loader::new(&job.maps, view, &job.environment, job.libc.musl, &[]).open(decoder.file.as_ref(), None)
    {
        Ok(_) | Err(LoadError::Unknown(_)) => {}
        Err(error @ LoadError::NotFound { .. }) => diagnostics.guess(unusable(error))?,
        Err(error) => return Err(unusable(error)),
    }
    if decoder.is_versioned_only() {
        diagnostics.guess(
            Problem::new(
                Cause::Library,
                format!("pid {} may not find the trace decoder", job.process().pid()),
            )
            .detail(format!(
                "There is only {}, and some releases of ROCm try no versioned name.",
                for_terminal(&decoder.file)
            ))
            .fix(fix![
                format!(
                    "make a link named {} to it, and name the link's directory with ",
                    names::DECODER_LIBRARY
                ),
                option("att-library-path"),
                "."
            ]),
        )?;
    }
    Ok(())
}

/// Refuses, or warns of, what the job's driver and GPUs cannot do.
pub fn check_devices(job: &Job, settings: &Settings, diagnostics: &mut Diagnostics) -> Result<(), Problem> {
    let Ok(view) = &job.view else { return Ok(()) };
    check_devices_below(
        view,
        Path::new("/"),
        &|name| settings.over(&job.environment, name).filter(|value| *value != "none"),
        diagnostics,
    )
}

fn check_devices_below<'a>(
    view: &View,
    root: &Path,
    value: &dyn Fn(&str) -> Option<&'a OsStr>,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let on = |name| is_true(value(name));
    let is_wsl = || Driver::below(view, root) == Driver::Dxg;
    if on(SAMPLING_METHOD) && is_wsl() {
        return Err(Problem::new(Cause::Settings, "PC sampling does not work on WSL2")
            .detail("It needs /dev/kfd, and the job has only /dev/dxg.")
            .fix(fix!["leave out PC sampling; ", option("att"), " shows where a kernel spends its time."]));
    }
    if on(names::THREAD_TRACE) && on("ROCPROF_SELECTED_REGIONS") && is_wsl() {
        diagnostics.warn(
            Problem::new(Cause::Settings, "on WSL2, --selected-regions gives empty thread traces").fix(fix![
                "choose kernels with ",
                option("kernel-include-regex"),
                " instead."
            ]),
        );
    }
    if on(names::THREAD_TRACE) && on("ROCPROF_ATT_NO_INTERCEPT") {
        let mut others = Gfx::seen_with(view, root, value);
        others.retain(|gfx| !gfx.traces_without_intercept());
        if !others.is_empty() {
            diagnostics.warn(
                Problem::new(Cause::Settings, "--att-no-intercept needs an MI3xx or gfx12 GPU")
                    .detail(format!("The job's topology shows {}.", Gfx::listed(&others))),
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Process;

    /// The refusal or the warnings for a job that has these files and these variables on.
    fn checked(files: &[(&str, &str)], on: &[&str]) -> Result<Vec<String>, String> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().map(|(path, text)| (root.path().join(path), text)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let (view, mut diagnostics) = (View::of(&Process::ours().unwrap()).unwrap(), Diagnostics::default());
        let value = |name: &str| on.iter().any(|short| name.ends_with(short)).then_some("1".as_ref());
        check_devices_below(&view, root.path(), &value, &mut diagnostics)
            .map_err(|problem| problem.message)?;
        Ok(diagnostics.warnings.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn wsl_has_thread_trace_without_regions_and_no_pc_sampling() {
        let (wsl, native) = (&[("dev/dxg", "")], &[("dev/dxg", ""), ("dev/kfd", "")]);
        assert_eq!(checked(wsl, &["THREAD_TRACE"]), Ok(vec![]));
        assert!(checked(wsl, &["THREAD_TRACE", "REGIONS"]).unwrap()[0].contains("empty thread traces"));
        assert!(checked(wsl, &["SAMPLING_METHOD"]).unwrap_err().contains("WSL2"));
        assert_eq!(checked(native, &["THREAD_TRACE", "REGIONS", "SAMPLING_METHOD"]), Ok(vec![]));
    }

    #[test]
    fn tracing_without_intercept_warns_only_of_other_gpus() {
        let with = |version| {
            checked(
                &[("sys/class/kfd/kfd/topology/nodes/1/properties", version)],
                &["THREAD_TRACE", "INTERCEPT"],
            )
        };
        assert!(with("gfx_target_version 90010").unwrap()[0].contains("shows gfx90a"));
        assert_eq!(with("gfx_target_version 90402"), Ok(vec![]));
        assert_eq!(with(""), Ok(vec![]));
    }
}
