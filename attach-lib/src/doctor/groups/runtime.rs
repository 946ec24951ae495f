//! Whether ROCm's runtime libraries are there, and load.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::install;
use crate::doctor::check::{Check, Finding, Probe, Status, Verdict, blocked_by, counted, fail, pass, skip};
use crate::doctor::children;
use crate::doctor::rocm::Rocm;
use crate::doctor::site::Site;
use crate::rocm::DecoderSearch;
use crate::rocm::install::{HIP_LIBRARY, HSA_LIBRARY};
use crate::rocm::names;
use crate::text::{quoted, shown};

const ROOT: &[&str] = &["install.root"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("runtime.hsa", "the HSA runtime is found", |site| {
        found(site, HSA_LIBRARY, "hsa-rocr", Status::Fail)
    })
    .after(ROOT),
    Check::new("runtime.hip", "the HIP runtime is found", |site| {
        found(site, HIP_LIBRARY, "hip-runtime-amd", Status::Warn)
    })
    .after(ROOT),
    Check::new("runtime.register", "the register library is found", |site| {
        found(site, names::REGISTER_LIBRARY, "rocprofiler-register", Status::Fail)
    })
    .after(ROOT),
    Check::new("runtime.decoder", "the thread trace decoder is found", decoder).after(ROOT),
    Check::new("runtime.load", "each library loads with immediate binding", load)
        .after(ROOT)
        .probing(Probe::Process),
];

/// The libraries that are loaded, each after those that it needs, with its package.
const LOADED: [(&str, &str); 7] = [
    (names::REGISTER_LIBRARY, "rocprofiler-register"),
    (HSA_LIBRARY, "hsa-rocr"),
    (HIP_LIBRARY, "hip-runtime-amd"),
    (names::SDK_LIBRARY, "rocprofiler-sdk"),
    (install::ATTACH.name, "rocprofiler-sdk"),
    (install::TOOL.name, "rocprofiler-sdk"),
    (install::ROCTX.name, "rocprofiler-sdk"),
];
/// glibc's loader, at the path that the x86-64 ABI fixes.
const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// A statically linked program cannot load ROCm's libraries into itself.
const CAN_DLOPEN: bool = !cfg!(target_feature = "crt-static");

fn found(site: &Site<'_>, name: &str, package: &str, lack: Status) -> Verdict {
    let rocm = site.rocm()?;
    let loaded = || {
        site.job()
            .filter(|_| !rocm.place.is_ours)
            .and_then(|job| Some(job.spelled(&job.loaded(name)?.file.path)))
    };
    Ok(match loaded().or_else(|| rocm.library(name).map(|(path, _)| path)) {
        Some(path) => pass(shown(path)),
        None => rocm.repair(
            package,
            Finding::new(lack, format!("{name} is missing"))
                .detail(format!("It is not in {}.", shown(&rocm.install.lib))),
        ),
    })
}

fn search_decoder(site: &Site<'_>, rocm: &Rocm<'_>) -> Result<PathBuf, crate::problem::Problem> {
    // What an attach sends replaces what the job has.
    let sent = site.options.tool_options.settings.iter();
    let own = rocm
        .place
        .variables
        .iter()
        .filter(|(name, _)| site.options.tool_options.settings.get(name).is_none());
    let search = DecoderSearch {
        view: &rocm.place.view,
        explicit: &[],
        environment: &sent.chain(own).collect(),
        libraries: std::slice::from_ref(&rocm.install.lib),
    };
    search.find().map(|decoder| decoder.file)
}

fn decoder(site: &Site<'_>) -> Verdict {
    let lacking = |problem| Finding::of(Status::Warn, &problem).detail("Only thread trace (--att) needs it.");
    Ok(search_decoder(site, site.rocm()?).map_or_else(lacking, |file| pass(shown(file))))
}

fn load(site: &Site<'_>) -> Verdict {
    let rocm = site.runnable_rocm()?;
    if !CAN_DLOPEN && !Path::new(SYSTEM_LOADER).exists() {
        return Ok(skip(format!("this rocattach is linked statically, and there is no {SYSTEM_LOADER}")));
    }
    let present = LOADED.iter().filter_map(|(name, package)| Some((rocm.library(name)?.0, *package)));
    // In a job's own view the job may choose any file, and that is not ours to run.
    let decoder = search_decoder(site, rocm)
        .ok()
        .filter(|file| rocm.place.is_ours || file.parent() == Some(&rocm.install.lib));
    let libraries: Vec<_> = present.chain(decoder.map(|file| (file, "rocprof-trace-decoder"))).collect();
    // The job may have found a library's dependencies by search paths of its own.
    let is_in_the_job = |path: &Path| {
        let name = path.file_name().and_then(|name| name.to_str());
        site.job()
            .zip(name)
            .and_then(|(job, name)| job.loaded(name))
            .is_some_and(|object| std::fs::canonicalize(path).is_ok_and(|real| real == object.file.path))
    };
    let mut failures = libraries
        .iter()
        .filter(|(path, _)| !is_in_the_job(path))
        .filter_map(|(path, package)| Some((path, package, *load_one(site, rocm, path).err()?)));
    let Some((path, package, first)) = failures.next() else {
        let how =
            if CAN_DLOPEN { "loaded" } else { "bound; a static rocattach cannot run their constructors" };
        return Ok(pass(format!("{} {how}", counted(libraries.len(), "file"))));
    };
    if first.status == Status::Skip {
        return Ok(first);
    }
    if let Some(check) = accounts_for(rocm, &first) {
        return Ok(blocked_by(check));
    }
    let first = first.details(failures.map(|(_, _, other)| format!("Also, {}.", other.message)));
    Ok(match first.diagnoses.first() {
        Some(diagnosis) if diagnosis.cause.starts_with("LD_LIBRARY_PATH") => {
            first.fix("take that directory out of LD_LIBRARY_PATH.")
        }
        Some(diagnosis)
            if diagnosis.observation.ends_with("not found") && !diagnosis.cause.contains("incomplete") =>
        {
            first
                .fix("install what provides each library that this lists as not found:")
                .command(format!("ldd {}", quoted(path)))
        }
        Some(diagnosis) if diagnosis.observation.contains("version `") => {
            first.fix("use a ROCm that was built for this release of the system.")
        }
        _ if first.fix.is_some() => first,
        _ => rocm.repair(package, first),
    })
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
fn load_one(site: &Site<'_>, rocm: &Rocm<'_>, path: &Path) -> Result<(), Box<Finding>> {
    let name = shown(path.file_name().unwrap_or_default());
    if let Some(damage) = site.us.view.find(path).ok().and_then(|file| install::damage(&file)) {
        return Err(fail(format!("{name} {damage}")).detail(format!("That is {}.", shown(path))).into());
    }
    let searching = |mut command: Command| {
        // As rocprofv3 sets it for a program.
        let listed = site.us.paths("LD_LIBRARY_PATH").into_iter().filter(|directory| directory.is_absolute());
        if let Ok(list) = std::env::join_paths(listed.chain([rocm.install.lib.clone()])) {
            command.env("LD_LIBRARY_PATH", list);
        }
        command.arg(path);
        command
    };
    if Path::new(SYSTEM_LOADER).exists() {
        let mut command = searching(children::command(site, SYSTEM_LOADER));
        command.envs(["LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"].map(|name| (name, "1")));
        let traced = children::run(site, &mut command, SYSTEM_LOADER, Status::Fail)?;
        let complains = |text: &String| text.contains("not found") || text.contains("undefined symbol");
        if !traced.succeeded() || complains(&traced.stdout) || complains(&traced.stderr) {
            let ending =
                (!traced.succeeded()).then(|| format!("The loader {}.", children::ending(site, &traced)));
            return Err(children::explained(
                site,
                fail(format!("{name} does not load")).details(ending),
                &traced,
            )
            .into());
        }
    }
    if let Some((program, arguments)) = site.options.loader.split_first().filter(|_| CAN_DLOPEN) {
        let mut command = children::command(site, program);
        command.args(arguments);
        children::succeed(
            site,
            &mut searching(command),
            &format!("the process that loads {name}"),
            Status::Fail,
        )?;
    }
    Ok(())
}

/// Loads a library into this process with immediate binding, or gives the loader's message.
///
/// It is for a child of the doctor's that does nothing else.
pub fn load_here(library: &Path) -> Result<(), String> {
    children::refuse_if_privileged().map_err(|finding| finding.message)?;
    if CAN_DLOPEN {
        crate::sys::probes::load_now(library)
    } else {
        Err("this rocattach is linked statically".into())
    }
}
