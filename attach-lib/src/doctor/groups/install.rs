//! Whether the install is there, whole, and the only one in use.

use std::path::{Path, PathBuf};

use super::prelude::*;
use super::tools::LAUNCHERS;
use crate::doctor::facts::other_installs;
use crate::doctor::viewpoint::read;
use crate::elf::Image;
use crate::problem::{Control, fix};
use crate::process::{Entry, PathError};
use crate::rocm::install::{Install, ROOT_VARIABLES, version_of, versions_of};
use crate::rocm::names;
use crate::rocm::names::METRICS_PATH;

const ROOT: &[&str] = &["install.root"];
const SDK: &[&str] = &["install.sdk"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("install.root", "a ROCm install is found", root),
    Check::new("install.sdk", "it has rocprofiler-sdk 1", sdk).after(ROOT),
    Check::new("install.attach", "it has the attach library", |cx| part(cx, &ATTACH)).after(SDK),
    Check::new("install.tool", "it has rocprofv3's tool library", |cx| part(cx, &TOOL)).after(SDK),
    Check::new("install.roctx", "it has the ROCTx library", |cx| part(cx, &ROCTX)).after(SDK),
    Check::new("install.avail", "it has the library that lists counters", |cx| part(cx, &AVAIL)).after(SDK),
    Check::new("install.kokkos", "it has the Kokkos connector", |cx| part(cx, &KOKKOS)).after(SDK),
    Check::new("install.versions", "the SDK's libraries are of one version", versions).after(SDK),
    Check::new("install.conflicts", "no variable leads to another install", conflicts).after(ROOT),
    Check::new("install.launchers", "no program leads into another install", launchers).after(ROOT),
    Check::new("install.counter-definitions", "the counter definitions are found", definitions).after(SDK),
];

const PACKAGE: &str = "rocprofiler-sdk";
/// The soversion of the releases that can attach.
const SOVERSION: u32 = 1;

/// A library that is built with the SDK, and so shares its version.
pub(super) struct SdkLibrary {
    /// Its path below the library directory.
    pub name: &'static str,
    if_missing: CheckStatus,
    purpose: &'static str,
}

pub(super) const ATTACH: SdkLibrary = SdkLibrary {
    name: names::ATTACH_LIBRARY,
    if_missing: Fail,
    purpose: "A job needs it to listen for an attach; ROCm has it from 7.1 on.",
};
pub(super) const TOOL: SdkLibrary =
    SdkLibrary { name: names::TOOL_LIBRARY, if_missing: Fail, purpose: "It writes the traces." };
pub(super) const ROCTX: SdkLibrary = SdkLibrary {
    name: "librocprofiler-sdk-roctx.so",
    if_missing: Warn,
    purpose: "Only a program with ROCTx markers needs it.",
};
const AVAIL: SdkLibrary = SdkLibrary {
    name: "rocprofiler-sdk/librocprofv3-list-avail.so",
    if_missing: Warn,
    purpose: "Only rocprofv3-avail needs it.",
};
const KOKKOS: SdkLibrary = SdkLibrary {
    name: "rocprofiler-sdk/librocprofiler-sdk-tool-kokkosp.so",
    if_missing: Warn,
    purpose: "Only tracing Kokkos needs it.",
};

fn root(cx: &Context<'_>) -> CheckResult {
    let Ok(Rocm { install, viewpoint, found_by, .. }) = cx.rocm() else { return Ok(no_root(cx)) };
    let release = viewpoint.view.find(install.root.join(".info/version")).ok().and_then(|file| read(&file));
    let release = release
        .filter(|text| text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(char::is_whitespace));
    let release = release.map(|release| format!(" {}", clipped(&release, 30))).unwrap_or_default();
    Ok(pass(format!("ROCm{release} in {} ({})", for_terminal(&install.root), install.kind))
        .detail(format!("Found by {found_by}.")))
}

fn no_root(cx: &Context<'_>) -> Finding {
    let lacks = |root: &Path| match cx.us.view.find(root) {
        Ok(entry) if entry.is_directory() => "has no ROCm library in lib or lib64".into(),
        Ok(_) => "is not a directory".into(),
        Err(PathError::Barred(path)) => {
            format!("lies behind {}, which this login may not enter", for_terminal(path))
        }
        Err(error) => error.to_string(),
    };
    if let Some(root) = &cx.options.plan.tool_options.rocm_root {
        return fail(format!("--rocm-root {} {}", for_terminal(root), lacks(root.as_ref())))
            .fix("name the directory above ROCm's lib, such as /opt/rocm.");
    }
    // The job may well have a ROCm of its own that could not be looked at.
    if let Some(selected) = cx.selected {
        let id = if selected.viewpoint.is_some() { "target.entry-points" } else { "target.process" };
        return blocked_by(id);
    }
    let set = ROOT_VARIABLES.iter().filter_map(|name| Some((name, Path::new(cx.us.variables.filled(name)?))));
    let (start, end) = ("name an install with --rocm-root", "; else install ROCm 7.1 or later.");
    let or_job =
        fix![start, ", or a job that has its own with ", Control::Pid, " or ", Control::Container, end];
    fail("no ROCm install was found")
        .details(set.map(|(name, root)| format!("{name} is {}, which {}.", for_terminal(root), lacks(root))))
        .detail(
            "Tried ROCM_PATH, ROCM_HOME, ROCM_DIR, rocprofv3 on PATH, the Python environment, /opt/rocm and \
             /usr.",
        )
        .fix(cx.worded(or_job.or(fix![start, end])))
}

/// A library's version: as its file's name has it, or else its SONAME.
fn version(file: &Entry) -> Vec<u32> {
    let by_soname = || {
        let image = Image::from_file(file.source().ok()?).ok()?;
        Some(version_of(&image.soname().ok()??))
    };
    let by_name =
        Some(version_of(file.path.file_name().unwrap_or_default())).filter(|version| !version.is_empty());
    by_name.or_else(by_soname).unwrap_or_default()
}

fn dotted(version: &[u32]) -> String {
    version.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}

/// The copies of a library: the unversioned name first, then those of `soversion`.
fn copies(rocm: &Rocm<'_>, name: &str, soversion: u32) -> Vec<(PathBuf, Vec<u32>)> {
    let places = [rocm.install.lib.join(name), rocm.install.root.join("libexec").join(name)];
    let found = places.iter().flat_map(|path| versions_of(&rocm.viewpoint.view, path));
    let mut copies: Vec<_> = found.map(|(path, file)| (path, version(&file))).collect();
    copies.sort_by_key(|(path, version)| (!path.ends_with(name), version.first() != Some(&soversion)));
    copies
}

fn sdk_version(rocm: &Rocm<'_>) -> Option<(PathBuf, Vec<u32>)> {
    copies(rocm, names::SDK_LIBRARY, SOVERSION).into_iter().next()
}

fn absent(rocm: &Rocm<'_>, name: &str, status: CheckStatus) -> Finding {
    let path = rocm.install.lib.join(name);
    let (directory, file) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
    let finding = Finding::new(status, format!("{} is missing", for_terminal(file)));
    rocm.repair(PACKAGE, finding.detail(format!("It is not in {}.", for_terminal(directory))))
}

fn sdk(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.rocm()?;
    let (path, version) = sdk_version(rocm).ok_or_else(|| absent(rocm, names::SDK_LIBRARY, Fail))?;
    let (path, number) = (for_terminal(path), dotted(&version));
    Ok(match version[..] {
        [0, ..] | [SOVERSION, 0, ..] => fail(format!("rocprofiler-sdk {number} is too old to attach"))
            .detail(format!("That is {path}."))
            .fix("run the job on ROCm 7.1 or later, which has rocprofiler-sdk 1.1."),
        [SOVERSION, ..] => pass(format!("{path} is version {number}")),
        [] => warn(format!("the version of {path} cannot be told")),
        _ => warn(format!("rocprofiler-sdk {number} is newer than any that rocattach knows"))
            .detail(format!("That is {path}.")),
    })
}

fn part(cx: &Context<'_>, part: &SdkLibrary) -> CheckResult {
    let rocm = cx.rocm()?;
    let wanted = sdk_version(rocm).and_then(|(_, version)| version.first().copied()).unwrap_or(SOVERSION);
    let copy = copies(rocm, part.name, wanted).into_iter().next();
    let (path, version) =
        copy.ok_or_else(|| absent(rocm, part.name, part.if_missing).detail(part.purpose))?;
    Ok(match version.first() {
        Some(&found) if found != wanted => {
            let name = for_terminal(path.file_name().unwrap_or_default());
            let finding =
                Finding::new(part.if_missing, format!("{name} has soversion {found}, and the SDK {wanted}"));
            rocm.repair(
                PACKAGE,
                finding.detail(format!("That is {}.", for_terminal(&path))).detail(part.purpose),
            )
        }
        _ => pass(for_terminal(path)),
    })
}

fn versions(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.rocm()?;
    let (_, sdk) = sdk_version(rocm).ok_or_else(|| blocked_by("install.sdk"))?;
    let soversion = sdk.first().copied().unwrap_or(SOVERSION);
    let parts = [ATTACH, TOOL, ROCTX, AVAIL, KOKKOS]
        .into_iter()
        .filter_map(|part| copies(rocm, part.name, soversion).into_iter().next());
    // Another soversion is that library's own finding, and a wheel's names stop at the soversion.
    let skewed = parts.filter(|(_, version)| {
        version.first() == sdk.first() && version.iter().zip(&sdk).any(|(a, b)| a != b)
    });
    let lines: Vec<_> =
        skewed.map(|(path, version)| format!("{} is {}.", for_terminal(path), dotted(&version))).collect();
    if lines.is_empty() {
        return Ok(pass("no file name shows another version than the SDK's"));
    }
    let finding = warn(format!("some libraries are not of the SDK's version, {}", dotted(&sdk)));
    Ok(rocm.repair(PACKAGE, finding.details(lines)))
}

fn conflicts(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.rocm()?;
    let other_installs = other_installs(rocm, rocm.viewpoint);
    if other_installs.is_empty() {
        return Ok(pass("every search path that leads to ROCm leads to this one"));
    }
    let when = if rocm.viewpoint.is_ours { "" } else { "before the job starts, " };
    let mut finding = warn(format!("another ROCm than {} is in use too", for_terminal(&rocm.install.root)))
        .fix(format!("{when}lead them to one install:"));
    for (name, other) in &other_installs {
        finding = finding.detail(format!("{name} leads to {}.", for_terminal(&other.root)));
        let bin = rocm.install.program_directories().into_iter().next().unwrap_or_default();
        let value = match *name {
            "PATH" => format!("{}:\"$PATH\"", quoted(bin)),
            "LD_LIBRARY_PATH" => {
                let is_other = |directory: &PathBuf| {
                    Install::with_libraries_in(&rocm.viewpoint.view, directory)
                        .is_some_and(|other| !other.is_same(&rocm.install))
                };
                let kept =
                    rocm.viewpoint.paths(name).into_iter().take(256).filter(|directory| !is_other(directory));
                quoted(std::env::join_paths(kept).unwrap_or_default())
            }
            _ => quoted(&rocm.install.root),
        };
        let command = if value == "''" { format!("unset {name}") } else { format!("export {name}={value}") };
        finding = finding.command(command);
    }
    finding.commands.dedup();
    Ok(finding)
}

fn launchers(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.rocm()?;
    let view = &rocm.viewpoint.view;
    // A tree of links, as under update-alternatives, may mix two installs.
    let tops = [
        Some(rocm.viewpoint.machine.join("opt/rocm")),
        cx.options.plan.tool_options.rocm_root.clone().map(Into::into),
    ]
    .into_iter()
    .flatten();
    let trees =
        tops.filter(|top| Install::at(view, top).is_some_and(|install| install.is_same(&rocm.install)));
    let directories = rocm.install.program_directories().into_iter().chain(trees.map(|top| top.join("bin")));
    let mut directories: Vec<_> =
        directories.filter_map(|directory| view.find(directory).ok().map(|entry| entry.path)).collect();
    directories.sort();
    directories.dedup();
    let stray = |path: PathBuf| {
        let other = Install::of_program(view, &path).filter(|other| !other.is_same(&rocm.install))?;
        Some(format!("{} leads into {}.", for_terminal(path), for_terminal(other.root)))
    };
    let strays: Vec<_> = directories
        .iter()
        .flat_map(|directory| LAUNCHERS.map(|name| directory.join(name)))
        .filter_map(stray)
        .collect();
    if strays.is_empty() {
        return Ok(pass("none leads elsewhere"));
    }
    Ok(rocm.repair(PACKAGE, warn("a program of this install runs another install").details(strays)))
}

fn definitions(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.rocm()?;
    let within = |directory: &PathBuf| {
        let mut files = names::COUNTER_FILES.iter().map(|name| directory.join(name));
        files.find(|path| rocm.viewpoint.view.find(path).is_ok_and(|file| file.is_file()))
    };
    let (named, own) = (rocm.viewpoint.paths(METRICS_PATH), rocm.install.root.join("share/rocprofiler-sdk"));
    Ok(match (named.iter().find_map(within), within(&own)) {
        (Some(file), _) => pass(format!("{}, by {METRICS_PATH}", for_terminal(file))),
        (None, Some(file)) if named.is_empty() => pass(for_terminal(file)),
        (None, Some(file)) => warn(format!("no directory of {METRICS_PATH} has a config.yaml"))
            .detail(format!("The install's {} is used instead.", for_terminal(file)))
            .fix("correct the variable, or drop it:")
            .command(format!("unset {METRICS_PATH}")),
        (None, None) => rocm.repair(
            PACKAGE,
            warn("the counter definitions are missing")
                .detail(format!("{} has no config.yaml, so no counter can be collected.", for_terminal(own))),
        ),
    })
}
