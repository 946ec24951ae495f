//! From what the user asks to the two arguments of an attach, checked against one job.

use std::ffi::OsStr;

use super::loading::first_tool::{first_tool_path, named_tools};
use super::settings::kinds::collects;
use super::{
    FirstTool, Job, Listener, Settings, Tool, ToolOptions, names, options, settings::collection,
    settings::exec_room,
};
use crate::problem::{Cause, Diagnostics, Problem};

/// The arguments of `rocprofiler_register_attach` for one job.
#[derive(Clone, Debug)]
pub struct Request {
    /// The tool's libraries, as the job is to remember them.
    pub libraries: FirstTool,
    /// The variables.
    pub settings: Settings,
    /// Whether this is the job's first attach, which loads the tool and freezes the settings.
    pub first: bool,
    /// The profiler that the path stands for.
    pub tool: Tool,
    /// The options that stay in force from the job's variables.
    pub inherited: Vec<String>,
}

impl Request {
    /// Works out the request, and refuses one that would abort the job or fail in it.
    pub fn new(
        job: &Job,
        listener: Listener,
        tool_options: &ToolOptions,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Problem> {
        let mut settings = tool_options.settings.clone();
        options::vet(&mut settings)?;
        let named = tool_options.libraries.as_deref().map(|list| named_tools(job, list)).transpose()?;
        let first = job.first_tool.as_ref();
        let tool = match (first, tool_options.tool) {
            (Some(first), None) => Tool::of(&first.libraries),
            _ => tool_options.named_tool(),
        };
        let path = match first {
            // Everything is loaded, and the tool cannot change.
            Some(first) => {
                match (named, tool_options.tool) {
                    (Some(named), _) => first.check_tools(job, &named)?,
                    (None, Some(tool)) => first.check_profiler(job, tool)?,
                    (None, None) => {}
                }
                first.path.clone()
            }
            None => first_tool_path(job, listener, tool_options, named, &mut settings, diagnostics)?,
        };
        let mut inherited = Vec::new();
        if tool == Tool::Rocprofv3 {
            collection::choose(job, listener, tool_options, &mut settings, diagnostics)?;
            inherited = collection::inherited(job, &settings, diagnostics);
        } else if listener == Listener::Absent {
            return Err(Problem::new(Cause::Settings, "rocprof-sys needs a job that listens for an attach")
                .fix("use rocprofv3's tool, or start the job with `rocattach run -- COMMAND`."));
        } else if settings.iter().any(collects) {
            diagnostics.warn(Problem::new(
                Cause::Settings,
                "rocprof-sys ignores rocprofv3's options and ROCPROF_* variables",
            ));
        }
        tool.complete(job, &mut settings);
        settings.set(names::ATTACH_TOOL_LIBRARY, &path);
        if listener == Listener::Absent && first.is_none() {
            settings.set(names::TOOL_LIBRARIES, &path);
        }
        exec_room::check(job, &settings)?;
        let libraries =
            FirstTool { libraries: first.map_or(&path, |first| &first.libraries).clone(), path, sdk: None };
        Ok(Self { libraries, settings, first: first.is_none(), tool, inherited })
    }

    /// The value that the job will have for a variable: the one sent, or else its own.
    pub fn effective<'a>(&'a self, job: &'a Job, name: &str) -> Option<&'a OsStr> {
        self.settings.over(&job.environment, name).filter(|value| !value.is_empty())
    }
}
