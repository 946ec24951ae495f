//! From what the user asks to the two arguments of an attach, checked against one job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::frozen::collects;
use super::libraries::{any_version, entries};
use super::{FirstAttach, Job, Libraries, Settings, Tool, hardware, is_true, names, options};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::text::{clipped, shown};

/// What the user asks of every job.
#[derive(Clone, Debug, Default)]
pub struct ToolOptions {
    /// The tool libraries, as a colon list. Without one, each job's own is used.
    pub tools: Option<OsString>,
    /// The variables to send.
    pub settings: Settings,
    /// The profiler. Without one it follows from the libraries, or from the job's first attach.
    pub tool: Option<Tool>,
    /// The install to take the tool from, in place of the job's own.
    pub rocm_root: Option<PathBuf>,
    /// The directories below which the trace decoder must be.
    pub decoder_directories: Vec<PathBuf>,
    /// The variables of switches that the user turned off, which no default may turn on.
    pub declined: Vec<String>,
}

impl ToolOptions {
    /// What our own `ROCP*` variables ask, as AMD's attach library reads them, and warnings about that.
    ///
    /// A set-id process has none: its environment is not its own.
    pub fn from_environment() -> (Self, Vec<Problem>) {
        let tools = std::env::var_os(names::ATTACH_TOOL_LIBRARY);
        // AMD's front ends name the tool twice, which is no reason to warn.
        let is_repeat = |name: &OsStr, value: &OsStr| {
            name == names::TOOL_LIBRARIES
                && tools.as_deref().is_some_and(|tools| entries(tools) == entries(value))
        };
        let trusted = std::env::vars_os().filter(|_| !crate::sys::is_secure_execution());
        let (mut settings, warnings) =
            Settings::forwarded(trusted.filter(|(name, value)| !is_repeat(name, value)));
        (Self { tools: settings.take(names::ATTACH_TOOL_LIBRARY), settings, ..Self::default() }, warnings)
    }

    /// The profiler that these options name, by itself or by its library.
    pub fn named_tool(&self) -> Tool {
        self.tool.or(self.tools.as_deref().map(Tool::of)).unwrap_or(Tool::Rocprofv3)
    }

    /// Removes the variables that say where results go, and gives the directory that they name.
    pub fn take_output_directory(&mut self) -> Option<PathBuf> {
        let named =
            [self.named_tool().output_variable(), names::OUTPUT_PATH].map(|name| self.settings.take(name));
        named.into_iter().flatten().find(|path| !path.is_empty()).map(PathBuf::from)
    }

    /// Whether no library is named, and the job has none of its own, loaded or installed.
    pub fn lacks_tool(&self, job: &Job) -> bool {
        self.tools.is_none() && FirstAttach::of(job).is_none() && installed(job, &self.places(job)).is_none()
    }

    /// The paths at which the tool is looked for, best first.
    fn places(&self, job: &Job) -> Vec<PathBuf> {
        let library = self.named_tool().library();
        self.library_directories(job).iter().map(|directory| directory.join(library)).collect()
    }

    /// The library directories of the install that the tool comes from.
    pub(super) fn library_directories(&self, job: &Job) -> Vec<PathBuf> {
        match &self.rocm_root {
            Some(root) => ["lib", "lib64"].map(|lib| settle(job, root).join(lib)).into(),
            None => job.library_directories(),
        }
    }
}

/// The arguments of `rocprofiler_register_attach` for one job.
#[derive(Clone, Debug)]
pub struct Request {
    /// The tool path.
    pub path: OsString,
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
        let named = tool_options.tools.as_deref().map(|list| named_tools(job, list)).transpose()?;
        let earlier = FirstAttach::of(job);
        let loaded =
            earlier.as_ref().filter(|_| tool_options.tool.is_none()).map(|earlier| Tool::of(&earlier.tools));
        let tool = loaded.unwrap_or(tool_options.named_tool());
        let path = match &earlier {
            Some(earlier) => repeat(earlier, tool_options, named.as_deref(), &mut settings)?,
            None => begin(job, tool_options, named, &mut settings, diagnostics)?,
        };
        if tool == Tool::Rocprofv3 {
            settle_collection(job, tool_options, earlier.as_ref(), &mut settings, diagnostics)?;
        } else if settings.iter().any(collects) {
            diagnostics.warn(Problem::new(
                Cause::Settings,
                "rocprof-sys ignores rocprofv3's options and ROCPROF_* variables",
            ));
        }
        tool.complete(job, &mut settings);
        settings.set(names::ATTACH_TOOL_LIBRARY, &path);
        Ok(Self { path, settings, first: earlier.is_none(), tool })
    }

    /// The value that the job will have for a variable: the one sent, or else its own.
    pub fn effective<'a>(&'a self, job: &'a Job, name: &str) -> Option<&'a OsStr> {
        self.settings.get(name).or(job.environment.get(name)).filter(|value| !value.is_empty())
    }
}

/// A path that the user named, for the job. A relative one is ours if it exists here, or else the job's.
pub(super) fn settle(job: &Job, path: &Path) -> PathBuf {
    match &job.view {
        _ if path.is_absolute() => path.into(),
        Ok(view) if !path.exists() => view.absolute(path),
        _ => std::path::absolute(path).unwrap_or_else(|_| path.into()),
    }
}

/// The tools that the user named. A bare name is left to the job's loader.
fn named_tools(job: &Job, list: &OsStr) -> Result<Vec<OsString>, Problem> {
    let settled = |entry: OsString| match entry.as_bytes().contains(&b'/') {
        true => settle(job, entry.as_ref()).into(),
        false => entry,
    };
    let tools: Vec<_> = entries(list).into_iter().map(settled).collect();
    if tools.is_empty() {
        return Err(Problem::new(Cause::Library, "the tool library's name is empty")
            .fix("name a file, or none at all for the job's own."));
    }
    Ok(tools)
}

/// The first of `places` at which the job has a library, under any version.
fn installed(job: &Job, places: &[PathBuf]) -> Option<PathBuf> {
    places.iter().find_map(|place| any_version(job.view.as_ref().ok()?, place))
}

/// A first attach: chooses the tool, and checks that all of it would load.
fn begin(
    job: &Job,
    tool_options: &ToolOptions,
    named: Option<Vec<OsString>>,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<OsString, Problem> {
    let places = tool_options.places(job);
    let own = || installed(job, &places);
    let fix = match named.as_ref().and_then(|_| own()) {
        Some(own) => format!(
            "leave out -t, and the job's own copy in {} is used.",
            shown(own.parent().unwrap_or(&own))
        ),
        None if tool_options.rocm_root.is_some() => {
            "leave out --rocm-root, and the job's own install is used.".into()
        }
        None => format!(
            "install the {} of the job's ROCm release where the job runs, or name a tool there with -t.",
            tool_options.named_tool().package()
        ),
    };
    let tools =
        named.unwrap_or_else(|| own().into_iter().chain(places.clone()).take(1).map(Into::into).collect());
    if let Some(tool) = tools.iter().find(|tool| tool.as_bytes().contains(&b':')) {
        return Err(Problem::new(
            Cause::Library,
            format!("the path {} holds a colon, at which ROCm would split it", shown(tool)),
        )
        .fix("make a link to it whose path has none, and pass that to -t."));
    }

    match (Libraries::of(job), &job.view) {
        (Some(mut libraries), _) => {
            let sdk = settings.get(names::REGISTER_SDK).or(job.environment.filled(names::REGISTER_SDK));
            if let Some(versioned) = libraries.check_sdk(sdk, diagnostics)? {
                settings.set(names::REGISTER_SDK, versioned);
            }
            tools.iter().try_for_each(|tool| libraries.check_tool(tool, &fix, diagnostics))?;
        }
        (None, unseen) => {
            unseen.as_ref().err().into_iter().for_each(|problem| diagnostics.warn(problem.clone()))
        }
    }

    let mut path = tools.join(":".as_ref());
    if tools.len() > 1 {
        // Most releases drop the last entry of a list that does not end in a colon.
        path.push(":");
    }
    Ok(path)
}

/// A re-attach: everything is loaded, and the tool cannot change.
fn repeat(
    earlier: &FirstAttach<'_>,
    tool_options: &ToolOptions,
    named: Option<&[OsString]>,
    settings: &mut Settings,
) -> Result<OsString, Problem> {
    named.map_or(Ok(()), |named| earlier.check_tools(named))?;
    tool_options.tool.filter(|_| named.is_none()).map_or(Ok(()), |tool| earlier.check_profiler(tool))?;
    if earlier.tools != earlier.path {
        // Attach overwrites this with the path, and the next attacher would lose sight of the tools.
        settings.set(names::TOOL_LIBRARIES, &earlier.tools);
    }
    Ok(earlier.path.clone())
}

/// Settles what rocprofv3's tool collects. After a first attach, nothing frozen may change.
fn settle_collection(
    job: &Job,
    tool_options: &ToolOptions,
    earlier: Option<&FirstAttach<'_>>,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    if let Some(earlier) = earlier {
        // Only the decoder's directory is not final yet.
        let mut others = settings.clone();
        others.take(names::ATT_LIBRARY_PATH);
        earlier.check_settings(&others)?;
        let collected = earlier.collected();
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
    hardware::choose_decoder(job, tool_options, earlier.is_some(), settings, diagnostics)?;
    earlier.map_or(Ok(()), |earlier| earlier.check_settings(settings))?;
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
            .fix("name something to collect, such as --kernel-trace."));
    }
    defaults.into_iter().for_each(|name| settings.set(name, "1"));
    diagnostics.note(
        "nothing to collect was named, so --runtime-trace is used; that choice stays for the life of the job",
    );
    Ok(())
}
