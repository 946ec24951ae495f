//! The variables with which a command will listen for an attach, and how they get to the job.

mod library;
mod relays;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::job::obstacles::{blocking_variables, disabling_variables};
use super::names;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Environment, MappedFile};
use crate::resolve::preloads;

/// How to start one command.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The variables to set, on top of those of this process.
    pub variables: Vec<(&'static str, OsString)>,
    /// The command, with whatever passes them on to the job.
    pub command: Vec<OsString>,
    /// What may keep the job from being attached to all the same, and what was added to the command.
    pub diagnostics: Diagnostics,
}

/// Puts our library into `directory`, or else into a place of the user's own, and works out how to start `command`.
pub fn prepare(command: &[OsString], directory: Option<&Path>) -> Result<Launch, Problem> {
    let (here, mut diagnostics): (Environment, _) = (std::env::vars_os().collect(), Diagnostics::default());
    check_variables(&here, &mut diagnostics);
    let library = match directory {
        Some(directory) => Ok(library::write_into(directory)?),
        None => library::keep(&here),
    };
    // Most jobs listen without it.
    let library = library.map_err(|problem| diagnostics.warn(problem)).ok();
    let mut variables = vec![(names::OPT_IN, "1".into())];
    variables.extend(library.as_ref().map(|library| ("LD_PRELOAD", with_preload(&here, library))));
    let command = relays::pass_on(command, library.as_deref(), &mut diagnostics);
    Ok(Launch { variables, command, diagnostics })
}

/// The `LD_PRELOAD` of `environment` with our library. Sanitizers must stay first, and a register library must follow it.
fn with_preload(environment: &Environment, library: &Path) -> OsString {
    let is_called = |entry: &OsString, name: &str| {
        MappedFile::name_matches(PathBuf::from(entry).file_name().unwrap_or(entry), name.as_ref())
    };
    let mut list = preloads(environment);
    list.retain(|entry| !is_called(entry, names::LISTEN_LIBRARY));
    let place = list.iter().position(|entry| is_called(entry, names::REGISTER_LIBRARY)).unwrap_or(list.len());
    list.insert(place, library.into());
    list.join(OsStr::new(":"))
}

fn check_variables(variables: &Environment, diagnostics: &mut Diagnostics) {
    let mut warn = |cause, message: String, name: &str| {
        diagnostics.warn(Problem::new(cause, message).fix(format!("run `unset {name}` first.")));
    };
    let blocking = blocking_variables(variables);
    for name in &blocking {
        warn(Cause::NotListening, format!("the job will not listen: {name} starts a profiler with it"), name);
    }
    for name in disabling_variables(variables) {
        warn(
            Cause::NotListening,
            format!("the job will not listen: {name} turns ROCm's register library off"),
            name,
        );
    }
    let name = names::REGISTER_FORCE_LOAD;
    if variables.get(name).is_some() && !blocking.contains(&name) {
        warn(Cause::Settings, format!("{name} is false or empty, so an attach cannot load the SDK"), name);
    }
}
