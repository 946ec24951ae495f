//! From what the user wishes to the two arguments of an attach, checked against one job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::frozen::collects;
use super::libraries::{any_version, entries};
use super::{Earlier, Job, Libraries, Settings, is_true, names};
use crate::problem::{Cause, Problem, Remarks};
use crate::text::{clipped, shown};

/// What `--runtime-trace` turns on.
const RUNTIME_TRACE: [&str; 18] = [
    "HIP_RUNTIME_API",
    "HIP_GRAPH",
    "HIP_EVENT",
    "MARKER_API",
    "KERNEL",
    "KFD_PAGE_MIGRATION",
    "KFD_PAGE_MAPPING",
    "KFD_QUEUE",
    "KFD_DROPPED_EVENTS",
    "MEMORY_COPY",
    "MEMORY_ALLOCATION",
    "SCRATCH_MEMORY",
    "RCCL_API",
    "OMPT",
    "ROCDECODE_API",
    "ROCJPEG_API",
    "ROCSHMEM_API",
    "HIPFILE_API",
];

/// What the user asks of every job.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// The tool libraries, as a colon list. Without one, each job's own is used.
    pub tools: Option<OsString>,
    /// The variables to send.
    pub settings: Settings,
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
}

impl Request {
    /// Works out the request, and refuses one that would abort the job or fail in it.
    pub fn new(job: &Job, wishes: &Wishes, remarks: &mut Remarks) -> Result<Self, Problem> {
        let mut settings = wishes.settings.clone();
        settings.check()?;
        let named = wishes.tools.as_deref().map(|list| named_tools(job, list)).transpose()?;
        let earlier = Earlier::of(job);
        let path = match &earlier {
            Some(earlier) => repeat(earlier, named.as_deref(), &mut settings, remarks)?,
            None => begin(job, named, &mut settings, remarks)?,
        };
        if settings.get(names::SYNC_OUTPUT).is_some_and(|value| !is_true(Some(value))) {
            remarks.note("output is written during the detach all the same, so that exit code 0 means that it is complete");
        }
        settings.set(names::SYNC_OUTPUT, "1");
        settings.set(names::ATTACH_TOOL_LIBRARY, &path);
        settings.set("ROCPROFILER_LIBRARY_CTOR", "1");
        settings.set("ROCPROF_ATTACH_PID", job.process().status().inner_pid.to_string());
        if settings.get(names::OUTPUT_FORMAT).or(job.environment.filled(names::OUTPUT_FORMAT)).is_none() {
            settings.set(names::OUTPUT_FORMAT, "rocpd");
        }
        Ok(Self { path, settings, first: earlier.is_none() })
    }

    /// The value that the job will have for a variable: the one sent, or else its own.
    pub fn effective<'a>(&'a self, job: &'a Job, name: &str) -> Option<&'a OsStr> {
        self.settings.get(name).or(job.environment.get(name)).filter(|value| !value.is_empty())
    }
}

/// The tools that the user named. A relative path is ours if it exists here, or else the job's.
fn named_tools(job: &Job, list: &OsStr) -> Result<Vec<OsString>, Problem> {
    let settle = |entry: OsString| match &job.view {
        _ if !entry.as_bytes().contains(&b'/') || entry.as_bytes().starts_with(b"/") => entry,
        Ok(view) if !Path::new(&entry).exists() => view.absolute(entry).into(),
        _ => std::path::absolute(&entry).map_or(entry, PathBuf::into_os_string),
    };
    let tools: Vec<_> = entries(list).into_iter().map(settle).collect();
    if tools.is_empty() {
        return Err(Problem::new(Cause::Library, "the tool library's name is empty")
            .fix("name a file, or none at all for the job's own."));
    }
    Ok(tools)
}

/// A first attach: chooses the tool and what to collect, and checks that all of it would load.
fn begin(
    job: &Job,
    named: Option<Vec<OsString>>,
    settings: &mut Settings,
    remarks: &mut Remarks,
) -> Result<OsString, Problem> {
    let places: Vec<_> =
        job.library_directories().iter().map(|directory| directory.join(names::TOOL_LIBRARY)).collect();
    let own = || places.iter().find_map(|place| any_version(job.view.as_ref().ok()?, place));
    let fix = match named.as_ref().and_then(|_| own()) {
        Some(own) => format!("leave out -t, and the job's own copy in {} is used.", shown(own.parent().unwrap_or(&own))),
        None => "install the rocprofiler-sdk of the job's ROCm release where the job runs, or name a tool there with -t.".into(),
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
            if let Some(versioned) = libraries.check_sdk(sdk, remarks)? {
                settings.set(names::REGISTER_SDK, versioned);
            }
            tools.iter().try_for_each(|tool| libraries.check_tool(tool, &fix, remarks))?;
        }
        (None, unseen) => unseen.as_ref().err().into_iter().for_each(|problem| remarks.warn(problem.clone())),
    }

    if !settings.iter().chain(job.environment.iter()).any(collects) {
        RUNTIME_TRACE.iter().for_each(|name| settings.set(format!("ROCPROF_{name}_TRACE"), "1"));
        remarks.note("nothing to collect was named, so --runtime-trace is used; that choice stays for the life of the job");
    }
    let mut path = tools.join(":".as_ref());
    if tools.len() > 1 {
        // Most releases drop the last entry of a list that does not end in a colon.
        path.push(":");
    }
    Ok(path)
}

/// A re-attach: everything is loaded, and nothing frozen may change.
fn repeat(
    earlier: &Earlier<'_>,
    named: Option<&[OsString]>,
    settings: &mut Settings,
    remarks: &mut Remarks,
) -> Result<OsString, Problem> {
    named.map_or(Ok(()), |named| earlier.check_tools(named))?;
    earlier.check_settings(settings)?;
    let collected = earlier.collected();
    if settings.iter().filter(|pair| collects(*pair)).count() < collected.len() {
        remarks.note(format!(
            "keeping what the first attach chose to collect: {}",
            clipped(&collected.join(" "), 100)
        ));
    }
    if earlier.tools != earlier.path {
        // Attach overwrites this with the path, and the next attacher would lose sight of the tools.
        settings.set(names::TOOL_LIBRARIES, &earlier.tools);
    }
    Ok(earlier.path.clone())
}
