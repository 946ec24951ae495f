//! Whether ROCm's runtime libraries are there, and load.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::install;
use super::prelude::*;
use crate::doctor::facts;
use crate::rocm::DecoderSearch;
use crate::rocm::install::{HIP_LIBRARY, HSA_LIBRARY};
use crate::rocm::names;

const ROOT: &[&str] = &["install.root"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("runtime.hsa", "the HSA runtime is found", |cx| found(cx, HSA, Fail)).after(ROOT),
    Check::new("runtime.hip", "the HIP runtime is found", |cx| found(cx, HIP, Warn)).after(ROOT),
    Check::new("runtime.register", "the register library is found", |cx| found(cx, REGISTER, Fail))
        .after(ROOT),
    Check::new("runtime.decoder", "the thread trace decoder is found", decoder).after(ROOT),
    Check::new("runtime.load", "each library loads with immediate binding", load)
        .after(ROOT)
        .probing(Probe::Process),
];

const REGISTER: (&str, &str) = (names::REGISTER_LIBRARY, "rocprofiler-register");
const HSA: (&str, &str) = (HSA_LIBRARY, "hsa-rocr");
const HIP: (&str, &str) = (HIP_LIBRARY, "hip-runtime-amd");
/// The libraries that are loaded, each after those that it needs, with its package.
const LOADED: [(&str, &str); 7] = [
    REGISTER,
    HSA,
    HIP,
    (names::SDK_LIBRARY, "rocprofiler-sdk"),
    (install::ATTACH.name, "rocprofiler-sdk"),
    (install::TOOL.name, "rocprofiler-sdk"),
    (install::ROCTX.name, "rocprofiler-sdk"),
];
/// glibc's loader, at the path that the x86-64 ABI fixes.
const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// A statically linked program cannot load ROCm's libraries into itself.
const CAN_DLOPEN: bool = !cfg!(target_feature = "crt-static");

fn found(cx: &Context<'_>, (name, package): (&str, &str), if_missing: CheckStatus) -> CheckResult {
    let rocm = cx.rocm()?;
    if !rocm.viewpoint.is_ours
        && let Some(job) = cx.job()
        && let Some(object) = job.loaded(name)
    {
        return Ok(pass(for_terminal(job.spelled(&object.file.path))));
    }
    if let Some((path, _)) = rocm.library(name) {
        return Ok(pass(for_terminal(path)));
    }
    let finding = Finding::new(if_missing, format!("{name} is missing"));
    Ok(rocm.repair(package, finding.detail(format!("It is not in {}.", for_terminal(&rocm.install.lib)))))
}

fn search_decoder(cx: &Context<'_>, rocm: &Rocm<'_>) -> Result<PathBuf, crate::problem::Problem> {
    // What an attach sends replaces what the job has.
    let sent = &cx.options.plan.tool_options.settings;
    let own = rocm.viewpoint.variables.iter().filter(|(name, _)| sent.get(name).is_none());
    let search = DecoderSearch {
        view: &rocm.viewpoint.view,
        explicit: &[],
        environment: &sent.iter().chain(own).collect(),
        libraries: std::slice::from_ref(&rocm.install.lib),
    };
    search.find().map(|decoder| decoder.file)
}

fn decoder(cx: &Context<'_>) -> CheckResult {
    let lacking = |problem| Finding::of(Warn, &problem).detail("Only thread trace (--att) needs it.");
    Ok(search_decoder(cx, cx.rocm()?).map_or_else(lacking, |file| pass(for_terminal(file))))
}

fn load(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.runnable_rocm()?;
    if !CAN_DLOPEN && !Path::new(SYSTEM_LOADER).exists() {
        return Ok(skip(format!("this rocattach is linked statically, and there is no {SYSTEM_LOADER}")));
    }
    let present = LOADED.iter().filter_map(|(name, package)| Some((rocm.library(name)?.0, *package)));
    // In a job's own view the job may choose any file, and that is not ours to run.
    let decoder = search_decoder(cx, rocm)
        .ok()
        .filter(|file| rocm.viewpoint.is_ours || file.parent() == Some(&rocm.install.lib));
    let libraries: Vec<_> = present.chain(decoder.map(|file| (file, "rocprof-trace-decoder"))).collect();
    // The job may have found a library's dependencies by search paths of its own.
    let is_in_the_job = |path: &Path| {
        let name = path.file_name().and_then(|name| name.to_str());
        cx.job()
            .zip(name)
            .and_then(|(job, name)| job.loaded(name))
            .is_some_and(|object| std::fs::canonicalize(path).is_ok_and(|real| real == object.file.path))
    };
    let mut failures = libraries
        .iter()
        .filter(|(path, _)| !is_in_the_job(path))
        .filter_map(|(path, package)| Some((path, package, *load_one(cx, rocm, path).err()?)));
    let Some((path, package, first)) = failures.next() else {
        let how =
            if CAN_DLOPEN { "loaded" } else { "bound; a static rocattach cannot run their constructors" };
        return Ok(pass(format!("{} {how}", counted(libraries.len(), "file"))));
    };
    if first.status == CheckStatus::Skip {
        return Ok(first);
    }
    if let Some(check) = accounts_for(rocm, &first) {
        return Ok(blocked_by(check));
    }
    let first = first.details(failures.map(|(_, _, other)| format!("Also, {}.", other.message)));
    if let Some(diagnosis) = first.diagnoses.first() {
        let is_too_old = diagnosis.observation.contains("version `");
        // The fact behind a likely version conflict is an entry of LD_LIBRARY_PATH.
        if diagnosis.is_likely() && (is_too_old || diagnosis.decided_by == "install.versions") {
            return Ok(first.fix("take that directory out of LD_LIBRARY_PATH."));
        }
        // The fact behind a likely missing library is an incomplete install, which is repaired below.
        if diagnosis.observation.ends_with("not found") && !diagnosis.is_likely() {
            let fix = "install what provides each library that this lists as not found:";
            return Ok(first.fix(fix).command(format!("ldd {}", quoted(path))));
        }
        if is_too_old {
            return Ok(first.fix("use a ROCm that was built for this release of the system."));
        }
    }
    Ok(if first.fix.is_some() { first } else { rocm.repair(package, first) })
}

/// The check that fails for the very library whose lack keeps another from loading.
fn accounts_for(rocm: &Rocm<'_>, failure: &Finding) -> Option<&'static str> {
    let lacks = |name: &str| {
        rocm.library(name).is_none()
            && failure.diagnoses.iter().any(|seen| seen.observation.starts_with(name))
    };
    let checks = [
        (HSA_LIBRARY, "runtime.hsa"),
        (names::REGISTER_LIBRARY, "runtime.register"),
        (names::SDK_LIBRARY, "install.sdk"),
    ];
    checks.into_iter().find(|(name, _)| lacks(name)).map(|(_, check)| check)
}

/// Has the system's loader bind a library, which names all that is missing and runs none of its
/// code, and then loads it for real.
fn load_one(cx: &Context<'_>, rocm: &Rocm<'_>, path: &Path) -> Result<(), Box<Finding>> {
    let name = for_terminal(path.file_name().unwrap_or_default());
    if let Some(damage) = cx.us.view.find(path).ok().and_then(|file| facts::damage(&file)) {
        return Err(fail(format!("{name} {damage}"))
            .detail(format!("That is {}.", for_terminal(path)))
            .into());
    }
    let searching = |mut command: Command| {
        // As rocprofv3 sets it for a program.
        let listed = cx.us.paths("LD_LIBRARY_PATH").into_iter().filter(|directory| directory.is_absolute());
        if let Ok(list) = std::env::join_paths(listed.chain([rocm.install.lib.clone()])) {
            command.env("LD_LIBRARY_PATH", list);
        }
        command.arg(path);
        command
    };
    if Path::new(SYSTEM_LOADER).exists() {
        let mut command = searching(children::command(cx, SYSTEM_LOADER));
        command.envs(["LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"].map(|name| (name, "1")));
        let traced = children::run(cx, &mut command, SYSTEM_LOADER, Fail)?;
        let complains = |text: &String| text.contains("not found") || text.contains("undefined symbol");
        if !traced.succeeded() || complains(&traced.stdout) || complains(&traced.stderr) {
            let mut finding = fail(format!("{name} does not load"));
            if !traced.succeeded() {
                finding = finding.detail(format!("The loader {}.", children::ending(cx, &traced)));
            }
            return Err(children::explained(cx, finding, &traced).into());
        }
    }
    if CAN_DLOPEN && let Some((program, arguments)) = cx.options.loader.split_first() {
        let mut command = children::command(cx, program);
        command.args(arguments);
        let what = format!("the process that loads {name}");
        children::run_ok(cx, &mut searching(command), &what, Fail)?;
    }
    Ok(())
}

/// Loads a library into this process with immediate binding, or gives the loader's message.
///
/// It is for a child of the doctor's that does nothing else.
pub fn load_library(library: &Path) -> Result<(), String> {
    children::refuse_if_privileged().map_err(|finding| finding.message)?;
    if !CAN_DLOPEN {
        return Err("this rocattach is linked statically".into());
    }
    crate::sys::probes::load_now(library)
}
