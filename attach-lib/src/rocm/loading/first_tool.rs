//! Chooses the tool of a first attach, and checks that the job could load it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::libraries::{Libraries, any_version, entries};
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::{Maps, Object};
use crate::resolve::{check_room, copies_of};
use crate::rocm::job::obstacles::check_sdk_is_idle;
use crate::rocm::options::option;
use crate::rocm::{Job, Listener, Settings, Tool, ToolOptions, names, region};
use crate::text::for_terminal;

/// The tools that the user named. A bare name is left to the job's loader.
pub fn named_tools(job: &Job, list: &OsStr) -> Result<Vec<OsString>, Problem> {
    let mut tools = entries(list);
    if tools.is_empty() {
        return Err(Problem::new(Cause::Library, "the tool library's name is empty")
            .fix("name a file, or none at all for the job's own."));
    }
    for tool in tools.iter_mut().filter(|tool| tool.as_bytes().contains(&b'/')) {
        *tool = job.absolute(&tool).into();
    }
    Ok(tools)
}

/// The tools of a first attach, and what to do if one of them cannot be loaded.
fn choose_tools(
    job: &Job,
    tool_options: &ToolOptions,
    named: Option<Vec<OsString>>,
    diagnostics: &mut Diagnostics,
) -> Result<(Vec<OsString>, Fix), Problem> {
    let tool = tool_options.named_tool();
    let mut directories = tool_options.library_directories(job);
    // AMD's wheels have rocprof-sys in a package of its own.
    let core = directories.iter().find_map(|lib| lib.parent().filter(|top| top.ends_with("_rocm_sdk_core")));
    directories.extend(core.map(|core| core.with_file_name("_rocm_profiler/lib")));
    let places: Vec<_> = directories.iter().map(|lib| lib.join(tool.library())).collect();
    let own = places.iter().find_map(|place| any_version(job.files()?, place));
    let install = format!("install the {} of the job's ROCm release where the job runs", tool.package());
    let fix = match (&named, &own, &tool_options.rocm_root) {
        (Some(_), Some(own), _) => {
            let place = for_terminal(own.parent().unwrap_or(own));
            fix!["leave out ", Control::ToolLibrary, format!(", and the job's own copy in {place} is used.")]
        }
        (_, _, Some(_)) => fix!["leave out ", option("rocm-root"), ", and the job's own install is used."],
        _ => fix![install, ", or name a tool there with ", Control::ToolLibrary, "."],
    };
    let tools = match (named, own, &tool_options.fallback) {
        (Some(named), _, _) => named,
        (None, Some(own), _) => vec![own.into()],
        (None, None, Some(fallback)) => {
            let pid = job.process().pid();
            let message =
                format!("the ROCm of pid {pid} has no tool library, so {} is used", for_terminal(fallback));
            diagnostics.warn(Problem::new(Cause::Library, message));
            named_tools(job, fallback)?
        }
        (None, None, None) => places.into_iter().take(1).map(Into::into).collect(),
    };
    Ok((tools, fix))
}

/// The tool path of a first attach, once all of it is known to load.
pub fn first_tool_path(
    job: &Job,
    listener: Listener,
    tool_options: &ToolOptions,
    named: Option<Vec<OsString>>,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<OsString, Problem> {
    check_sdk_is_idle(job, diagnostics)?;
    if tool_options.named_tool() == Tool::RocprofSys {
        check_systems_profiler(job, listener)?;
    }
    let (tools, fix) = choose_tools(job, tool_options, named, diagnostics)?;
    if let Some(tool) = tools.iter().find(|tool| tool.as_bytes().contains(&b':')) {
        let message = format!("the path {} holds a colon, at which ROCm would split it", for_terminal(tool));
        return Err(Problem::new(Cause::Library, message).fix(fix![
            "make a link to it whose path has none, and pass that to ",
            Control::ToolLibrary,
            "."
        ]));
    }

    if let Err(unseen) = &job.view {
        if listener == Listener::Absent {
            return Err(unseen.clone());
        }
        diagnostics.warn(unseen.clone());
    }
    let mut added = Vec::new();
    if let Some(mut libraries) = Libraries::of(job) {
        let named = settings.get(names::REGISTER_SDK).filter(|name| !name.is_empty());
        let sdk = libraries.check_sdk(named.or(job.environment.filled(names::REGISTER_SDK)), diagnostics)?;
        settings.set(names::REGISTER_SDK, sdk);
        if listener == Listener::Absent {
            libraries.check_sdk_detaches()?;
        }
        for tool in &tools {
            libraries.check_tool(tool, &fix, diagnostics)?;
        }
        added = libraries.added;
    }
    // The mapping, the guarded stack, and the stack of a helper thread of our own are all of one size.
    let has_mapping = job.state.is_some_and(|(_, region)| region.is_some());
    let own = if has_mapping { 0 } else { 2 + u64::from(listener.thread().is_none()) };
    check_room(job.process(), &added, own * region::SIZE, diagnostics)?;

    let mut path = tools.join(":".as_ref());
    if tools.len() > 1 {
        // Most releases drop the last entry of a list that does not end in a colon.
        path.push(":");
    }
    Ok(path)
}

/// Refuses rocprof-sys where it would end the job, or could not be stopped.
fn check_systems_profiler(job: &Job, listener: Listener) -> Result<(), Problem> {
    const SELINUX: &str = "/sys/fs/selinux/enforce";
    let enforces = || Some(job.files()?.find(SELINUX).ok()?.read_start(1).ok()? == b"1");
    let why = if enforces() == Some(true) {
        format!("It calls exit at its start where {SELINUX} is 1.")
    } else if listener != Listener::Absent && listener.is_of_an_early_release(job) {
        "On ROCm 7.1 and 7.2 it cannot be stopped again.".into()
    } else {
        return Ok(());
    };
    let problem =
        Problem::new(Cause::Library, format!("pid {} cannot take rocprof-sys", job.process().pid()));
    Err(problem.detail(why).fix("use rocprofv3's tool, which is the default."))
}

/// Confirms that a first attach which returned success has loaded every tool of `tool_path`.
pub fn confirm_tool_loaded(job: &Job, tool_path: &OsStr) -> Result<(), Problem> {
    let process = job.process();
    let maps = Maps::read(process).map_err(|error| process.explain(error))?;
    let Some(tool) = entries(tool_path).into_iter().find(|tool| !is_loaded(job, &maps, tool)) else {
        return Ok(());
    };
    if !process.is_alive() {
        return Err(process.gone());
    }
    Err(Problem::new(Cause::Library, format!("pid {} has not loaded the tool, so nothing is collected", process.pid()))
        .detail(format!("ROCm reported success, but {} is not among its libraries.", for_terminal(tool)))
        .detail("The SDK looks for tools only once, so the job has probably started it before, as torch.profiler does.")
        .fix("use the job's own profiler, or start the job again without it."))
}

fn is_loaded(job: &Job, maps: &Maps, tool: &OsStr) -> bool {
    let name = Path::new(tool).file_name().unwrap_or(tool);
    match job.view.as_ref().map(|view| view.find(tool)) {
        Ok(Ok(entry)) if name != tool => {
            // The loader knows a file that it has under another hard link.
            let is_it = |object: &Object| {
                object.file.inode == entry.stat.st_ino || job.spelled(&object.file.path) == entry.path
            };
            maps.objects().iter().any(is_it)
        }
        _ => !copies_of(maps, name).is_empty(),
    }
}
