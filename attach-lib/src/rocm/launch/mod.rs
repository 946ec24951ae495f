//! The variables with which a command will listen for an attach. No program is run to find them.
//!
//! The register library takes any `rocprofiler_configure` that it can see for a tool, and PyTorch
//! exports one. A preloaded register library does not see into what Python opens locally.

mod command;
mod python;
mod surroundings;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::job::obstacles::{
    blocking_variables, can_be_preloaded, is_disabled, preload_by_link, with_preload,
};
use super::loading::libraries::{any_version, open_attach_library};
use super::{install, names};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Environment, Process, View};
use crate::resolve::{Loader, Opened, preloads};
use crate::text::{for_terminal, quoted};
use command::Program;
use python::Python;
use surroundings::{Doubt, Surroundings, is_register, register_among};

const REGISTER_SONAME: &str = "librocprofiler-register.so.0";

/// The variables to start a command with. What may still stand in the way is warned of.
pub fn variables(
    program: &OsStr,
    arguments: &[OsString],
    diagnostics: &mut Diagnostics,
) -> Vec<(&'static str, OsString)> {
    let mut variables = vec![(names::OPT_IN, "1".into())];
    match preload(program, arguments, diagnostics) {
        Ok(list) => variables.push(("LD_PRELOAD", list)),
        Err(Doubt { why, fix }) => diagnostics.warn(
            Problem::new(Cause::Library, "ROCm's register library is not preloaded")
                .detail(format!("{why}."))
                .detail("Only a job that uses PyTorch needs that, up to ROCm 10.0.1.")
                .fix(fix),
        ),
    }
    variables
}

/// The value of `LD_PRELOAD`.
fn preload(
    program: &OsStr,
    arguments: &[OsString],
    diagnostics: &mut Diagnostics,
) -> Result<OsString, Doubt> {
    let ours = Process::ours()
        .and_then(|us| Ok(Surroundings { view: View::of(&us)?, variables: Environment::at_start(&us)? }));
    let here = ours.map_err(|error| Doubt::new(format!("This process cannot be examined: {error}")))?;
    check_variables(&here.variables, diagnostics);
    let given = preloads(&here.variables).into_iter().find(|entry| is_register(entry.as_ref()));
    let unchanged = || here.variables.get("LD_PRELOAD").unwrap_or_default().to_owned();
    let found = command::find(&here, program, arguments);
    let program = match (found, &given) {
        (Ok(program), _) => program,
        (Err(_), Some(_)) => return Ok(unchanged()),
        (Err(doubt), None) => return Err(doubt),
    };

    let start = || {
        Loader::starting(&program.file, &here.view, &here.variables, &[names::CONFIGURE])
            .map_err(|error| Doubt::new(format!("The command's libraries cannot be worked out: {error}")))
    };
    let register = match &given {
        Some(given) => given.into(),
        None => {
            let (mut loader, started) = start()?;
            find_register(&here, &program, &started, &mut loader)?
        }
    };
    // A preload whose dependencies are missing keeps the command from starting. Those that PyTorch
    // would have brought do not count, so this is a new loader.
    let (mut loader, started) = start()?;
    let opened = loader
        .open(register.as_os_str(), None)
        .map_err(|error| Doubt::new(format!("It might not load by itself: {error}")))?;
    check_tools(&here, &program, &started, &mut loader, diagnostics);
    check_install(&here.view, &mut loader, &opened, diagnostics);
    if given.is_some() {
        return Ok(unchanged());
    }

    check_dependencies(&here, &program, &opened)?;
    // Without links, the path stays right for workers that start after an upgrade.
    let mut spellings = Vec::from_iter(here.view.find(&register).map(|entry| entry.path));
    spellings.push(here.view.absolute(&register));
    match spellings.iter().find(|path| can_be_preloaded(path)) {
        Some(path) => Ok(with_preload(&here.variables, path)),
        None => Err(Doubt {
            why: format!("LD_PRELOAD cannot hold the path {}", for_terminal(&register)),
            fix: format!("{}, and run the command again.", preload_by_link(&register)),
        }),
    }
}

/// The register library that `program` would load, which `started` with `loader`.
fn find_register(
    here: &Surroundings,
    program: &Program,
    started: &Opened,
    loader: &mut Loader<'_>,
) -> Result<PathBuf, Doubt> {
    if let Some(register) = register_among(started) {
        return Ok(register);
    }
    if let Some(options) = &program.python {
        if let Some(register) = Python::of(here, program, options)?.register(loader)? {
            return Ok(register);
        }
    } else if command::starts_others(here, program) {
        return Err(command::indirect(&program.path, "may start other programs"));
    }

    let file = |path: &Path| here.view.find(path).ok().map(|entry| entry.id());
    let searched = loader.open(REGISTER_SONAME.as_ref(), None).ok().map(|opened| opened.path);
    let installed = install::search(&here.view, &here.variables, Path::new("/"))
        .and_then(|(install, _)| any_version(&here.view, &install.lib.join(names::REGISTER_LIBRARY)));
    match (searched, installed) {
        (Some(searched), Some(installed)) if file(&searched) != file(&installed) => Err(Doubt::new(format!(
            "The command might load {} or {}",
            for_terminal(searched),
            for_terminal(installed)
        ))),
        (Some(register), _) | (None, Some(register)) => Ok(register),
        (None, None) => Err(Doubt {
            why: format!(
                "No {} was found, and without one the job cannot be attached to",
                names::REGISTER_LIBRARY
            ),
            fix: "install ROCm 7.1 or later, or name its directory in ROCM_PATH.".into(),
        }),
    }
}

/// A preload's dependencies come first, and would keep a conda environment's newer copies out.
fn check_dependencies(here: &Surroundings, program: &Program, register: &Opened) -> Result<(), Doubt> {
    let lib = program.file.ancestors().nth(2).unwrap_or(&program.file).join("lib");
    let version = |file: &Path| install::version_of(file.file_name().unwrap_or_default());
    for added in register.added.iter().skip(1) {
        let Ok(own) = here.view.find(lib.join(added.path.file_name().unwrap_or_default())) else { continue };
        if version(&own.path) > version(&added.file) {
            let mut list = with_preload(&here.variables, &own.path);
            list.extend([":".as_ref(), register.path.as_os_str()]);
            return Err(Doubt {
                why: format!(
                    "It would bring {}, and the command has the newer {}",
                    for_terminal(&added.file),
                    for_terminal(&own.path)
                ),
                fix: format!("preload both, with `LD_PRELOAD={}`.", quoted(list)),
            });
        }
    }
    Ok(())
}

fn will_not_listen(why: String) -> Problem {
    Problem::new(Cause::NotListening, format!("the job will not listen: {why}"))
}

fn check_variables(variables: &Environment, diagnostics: &mut Diagnostics) {
    for name in blocking_variables(variables) {
        diagnostics.warn(
            will_not_listen(format!("{name} starts a profiler with it"))
                .fix(format!("run `unset {name}` first.")),
        );
    }
    if is_disabled(variables) {
        let name = names::REGISTER_ENABLED;
        diagnostics
            .warn(will_not_listen(format!("{name} is false")).fix(format!("run `unset {name}` first.")));
    }
    let name = names::REGISTER_FORCE_LOAD;
    if variables.get(name).is_some() && !blocking_variables(variables).contains(&name) {
        diagnostics.warn(
            Problem::new(
                Cause::Settings,
                format!("{name} is false or empty, so an attach cannot load the SDK"),
            )
            .fix(format!("run `unset {name}` first.")),
        );
    }
}

/// Warns of a tool that the register library will see in spite of the preload.
fn check_tools(
    here: &Surroundings,
    program: &Program,
    started: &Opened,
    loader: &mut Loader<'_>,
    diagnostics: &mut Diagnostics,
) {
    if !started.exports.is_empty() {
        diagnostics.warn(
            Problem::new(Cause::NotListening, "the job may not listen: it is linked with a profiling tool")
                .detail(format!(
                    "{} or one of its libraries exports {}.",
                    for_terminal(&program.path),
                    names::CONFIGURE
                ))
                .detail("Up to ROCm 10.0.1 that turns attaching off.")
                .fix("run it on a later ROCm, or on a build of that library without its profiler."),
        );
    }
    for entry in preloads(&here.variables) {
        if loader.open(&entry, None).is_ok_and(|opened| !opened.exports.is_empty()) {
            let entry = for_terminal(entry);
            diagnostics.warn(
                will_not_listen(format!("{entry} is a profiling tool")).fix("take it out of LD_PRELOAD."),
            );
        }
    }
}

/// Warns of what the install of `register` lacks for an attach.
fn check_install(view: &View, loader: &mut Loader<'_>, register: &Opened, diagnostics: &mut Diagnostics) {
    let attach = match open_attach_library(loader, view, register) {
        Ok(attach) => attach,
        Err(lack) => {
            let verb = if lack.is_certain { "will" } else { "may" };
            let message = format!("the job {verb} not listen, for lack of ROCm's attach library");
            let problem = Problem::new(Cause::NotListening, message).details(lack.details);
            diagnostics.warn(problem.fix(format!("{}, and start the job again.", lack.step)));
            return;
        }
    };
    let Ok(anchor) = view.find(&attach.as_ref().unwrap_or(register).path) else { return };
    for (what, name) in [("rocprofiler-sdk", names::SDK_LIBRARY), ("tool library", names::TOOL_LIBRARY)] {
        let expected = anchor.path.with_file_name(name);
        if any_version(view, &expected).is_none() {
            diagnostics.warn(
                Problem::new(Cause::Library, format!("the job's ROCm has no {what}"))
                    .detail(format!("{} does not exist.", for_terminal(expected)))
                    .fix("install the rocprofiler-sdk of that ROCm release. The job needs no restart for that."),
            );
        }
    }
}
