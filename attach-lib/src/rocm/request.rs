//! From what the user asks to the two arguments of an attach, checked against one job.

use std::ffi::{OsStr, OsString};

use super::loading::{first_tool_path, named_tools};
use super::options::option;
use super::setting_kinds::collects;
use super::{
    FirstAttach, FirstTool, Job, Settings, Tool, ToolOptions, exec_room, hardware, is_true, names, options,
};
use crate::problem::{Cause, Diagnostics, Problem, fix};
use crate::text::clipped;

/// The arguments of `rocprofiler_register_attach` for one job.
#[derive(Clone, Debug)]
pub struct Request {
    /// The tool path.
    pub path: OsString,
    /// The libraries that it has loaded, or will load.
    libraries: OsString,
    /// The variables.
    pub settings: Settings,
    /// Whether this is the job's first attach, which loads the tool and freezes the settings.
    pub first: bool,
    /// The profiler that the path stands for.
    pub tool: Tool,
}

impl Request {
    /// Works out the request, and refuses one that would abort the job or fail in it.
    pub fn new(
        job: &Job,
        tool_options: &ToolOptions,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let mut settings = tool_options.settings.clone();
        options::vet(&mut settings)?;
        let named = tool_options.libraries.as_deref().map(|list| named_tools(job, list)).transpose()?;
        let first = FirstAttach::of(job);
        let tool = match (&first, tool_options.tool) {
            (Some(first), None) => Tool::of(&first.tools),
            _ => tool_options.named_tool(),
        };
        let path = match &first {
            Some(first) => repeat(first, tool_options, named.as_deref())?,
            None => first_tool_path(job, tool_options, named, &mut settings, diagnostics)?,
        };
        if tool == Tool::Rocprofv3 {
            choose_collection(job, tool_options, first.as_ref(), &mut settings, diagnostics)?;
        } else if settings.iter().any(collects) {
            diagnostics.warn(Problem::new(
                Cause::Settings,
                "rocprof-sys ignores rocprofv3's options and ROCPROF_* variables",
            ));
        }
        tool.complete(job, &mut settings);
        settings.set(names::ATTACH_TOOL_LIBRARY, &path);
        exec_room::check(job, &settings)?;
        let libraries = first.as_ref().map_or(&path, |first| &first.tools).clone();
        Ok(Self { path, libraries, settings, first: first.is_none(), tool })
    }

    /// The tool, as the job is to remember it.
    pub fn first_tool(&self) -> FirstTool {
        FirstTool { path: self.path.clone(), libraries: self.libraries.clone() }
    }

    /// The value that the job will have for a variable: the one sent, or else its own.
    pub fn effective<'a>(&'a self, job: &'a Job, name: &str) -> Option<&'a OsStr> {
        self.settings.get(name).or(job.environment.get(name)).filter(|value| !value.is_empty())
    }
}

/// A re-attach: everything is loaded, and the tool cannot change.
fn repeat(
    first: &FirstAttach<'_>,
    tool_options: &ToolOptions,
    named: Option<&[OsString]>,
) -> Result<OsString, Problem> {
    match (named, tool_options.tool) {
        (Some(named), _) => first.check_tools(named)?,
        (None, Some(tool)) => first.check_profiler(tool)?,
        (None, None) => {}
    }
    Ok(first.path.clone())
}

/// Chooses what rocprofv3's tool collects. After a first attach, nothing frozen may change.
fn choose_collection(
    job: &Job,
    tool_options: &ToolOptions,
    first: Option<&FirstAttach<'_>>,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    if let Some(first) = first {
        // Only the decoder's directory is not final yet.
        let mut others = settings.clone();
        others.take(names::ATT_LIBRARY_PATH);
        first.check_settings(&others)?;
        let collected = first.collected();
        if settings.iter().filter(|pair| collects(*pair)).count() < collected.len() {
            let (shown, more) = collected.split_at(collected.len().min(3));
            let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            diagnostics.note(format!(
                "keeping what the first attach chose to collect: {}{more}",
                clipped(&shown.join(", "), 200)
            ));
        }
    } else {
        options::vet_inherited(&job.environment, settings, diagnostics)?;
        collect_something(job, tool_options, settings, diagnostics)?;
    }
    hardware::choose_decoder(job, tool_options, first.is_some(), settings, diagnostics)?;
    if let Some(first) = first {
        first.check_settings(settings)?;
    }
    if settings.get(names::SYNC_OUTPUT).is_some_and(|value| !is_true(Some(value))) {
        diagnostics.note(
            "output is written during the detach all the same, so that exit code 0 means that it is complete",
        );
    }
    hardware::check_devices(job, settings, diagnostics)
}

/// Falls back on `--runtime-trace`, less what is turned off: a first attach that collects nothing
/// would leave the job unable to collect anything.
fn collect_something(
    job: &Job,
    tool_options: &ToolOptions,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let own = job.environment.iter().filter(|(name, _)| settings.get(name).is_none());
    if settings.iter().chain(own).any(collects) {
        return Ok(());
    }
    let mut defaults = options::switched_by("runtime-trace");
    defaults.retain(|name| !tool_options.declined.contains(name) && settings.get(name).is_none());
    if defaults.is_empty() {
        return Err(Problem::new(Cause::Settings, "everything that is collected by default is turned off")
            .detail("The first attach fixes what is collected for the life of the job.")
            .fix(fix!["name something to collect, such as ", option("kernel-trace"), "."]));
    }
    for name in defaults {
        settings.set(name, "1");
    }
    diagnostics.note(
        "nothing to collect was named, so --runtime-trace is used; that choice stays for the life of the job",
    );
    Ok(())
}
