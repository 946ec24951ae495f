//! A process that has ROCm's register library loaded, as it looks from outside.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::in_use::register_in_use;
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::{Environment, Maps, Object, Process, View};
use crate::resolve::{Libc, Library, ResolveError, copies_of};
use crate::rocm::install::{HIP_LIBRARY, HSA_LIBRARY};
use crate::rocm::names;
use crate::rocm::record::region::Region;
use crate::rocm::record::{FirstTool, SessionRecord, State};
use crate::text::{for_terminal, quoted};

/// How many items of a list that a job controls are shown.
const MOST_SHOWN: usize = 12;

/// A ROCm process, looked at once and never traced.
pub struct Job {
    /// Its address space.
    pub maps: Maps,
    /// Its register library.
    pub register: Library,
    /// The address of `rocprofiler_register_attach`.
    pub attach: u64,
    /// The address of `rocprofiler_register_detach`.
    pub detach: u64,
    /// The C library that the register library uses.
    pub libc: Libc,
    /// Its variables when it was looked at, as [`SessionRecord::environment`] gives them.
    pub environment: Environment,
    /// The tool that had been attached by then, by anyone.
    pub first_tool: Option<FirstTool>,
    /// Where it stood then, and its mapping, unless its record could not be read.
    pub state: Option<(State, Option<Region>)>,
    /// The names of the variables that we had set by then.
    sent: HashSet<OsString>,
    /// Its view of the file system, or why we cannot have it.
    pub view: Result<View, Problem>,
}

impl Job {
    /// Whether a process is worth inspecting, judged by its libraries' names alone.
    pub fn is_likely(maps: &Maps) -> bool {
        let is_rocm = |name: &OsStr| memchr::memmem::find(name.as_encoded_bytes(), b"rocprofiler").is_some();
        maps.objects().iter().any(|object| object.file.path.file_name().is_some_and(is_rocm))
            || runtime_of(maps).is_some()
    }

    /// Looks at a process. `register` chooses among several copies of the register library.
    pub fn inspect(maps: Maps, register: Option<&Path>) -> Result<Self, Problem> {
        let process = maps.process().clone();
        let register = load(&maps, choose_register(&maps, register)?)?;
        let entry = |name| {
            register.function(name).map_err(|error| match error {
                ResolveError::Undefined(_) => explain(&process, &register.file.path, error)
                    .fix("attaching needs ROCm 7.1 or later in the job."),
                _ => explain(&process, &register.file.path, error),
            })
        };
        let (attach, detach) = (entry(names::ATTACH)?, entry(names::DETACH)?);
        let libc = Libc::find(&maps, Some(&register))
            .map_err(|error| explain(&process, Path::new("the C library"), error))?;
        // A record that cannot be read is refused where the state matters.
        let record = SessionRecord::read(&process, &libc.environment);
        let state = record.as_ref().ok().map(|record| (record.state, record.region));
        let SessionRecord { environment, description, block, .. } = match record {
            Ok(record) => record,
            Err(_) => SessionRecord {
                environment: libc.environment.read().map_err(|error| process.explain(error))?,
                ..SessionRecord::default()
            },
        };
        let sent = block.slots.into_iter().map(|slot| slot.name).collect();
        let view = View::of(&process).map_err(|error| {
            Problem::new(Cause::System, format!("the files of pid {} cannot be checked", process.pid()))
                .detail(format!("Opening its root failed: {error}."))
                .caused_by(error)
        });
        Ok(Self {
            maps,
            register,
            attach,
            detach,
            libc,
            environment,
            first_tool: description.tool,
            state,
            sent,
            view,
        })
    }

    /// What it remembers of attaches now.
    pub fn record(&self) -> Result<SessionRecord, Problem> {
        SessionRecord::read(self.process(), &self.libc.environment)
    }

    /// Whether its SDK had had a late start by the time that it was looked at.
    pub fn is_late_started(&self) -> bool {
        self.first_tool.as_ref().is_some_and(|tool| tool.sdk.is_some())
    }

    /// Whether an earlier attach of ours has set a variable.
    pub fn was_sent(&self, name: &OsStr) -> bool {
        self.sent.contains(name)
    }

    /// The address of a function of its register library.
    pub fn register_function(&self, name: &str) -> Result<u64, Problem> {
        self.register.function(name).map_err(|error| explain(self.process(), &self.register.file.path, error))
    }

    /// The address of a function of its C library.
    pub fn libc_function(&self, name: &str) -> Result<u64, Problem> {
        self.libc
            .function(&self.maps, name)
            .map_err(|error| explain(self.process(), &self.libc.library.file.path, error))
    }

    /// The process.
    pub fn process(&self) -> &Arc<Process> {
        self.maps.process()
    }

    /// Its view of the file system, if we can have it.
    pub fn files(&self) -> Option<&View> {
        self.view.as_ref().ok()
    }

    /// The loaded object with this name, if there is one. The one beside the register library wins.
    pub fn loaded(&self, name: &str) -> Option<&Object> {
        let copies = self.maps.objects().iter().filter(|object| object.file.is_called(name));
        copies.min_by_key(|object| object.file.path.parent() != self.register.file.path.parent())
    }

    /// A path from its maps, as the job itself would spell it.
    pub fn spelled(&self, mapped: &Path) -> PathBuf {
        self.files().and_then(|view| view.inside(mapped)).unwrap_or_else(|| mapped.into())
    }

    /// A path that the user named, made absolute: as ours if it exists here, or else as the job's.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        if path.is_absolute() {
            return path.into();
        }
        match &self.view {
            Ok(view) if !path.exists() => view.absolute(path),
            _ => std::path::absolute(path).unwrap_or_else(|_| path.into()),
        }
    }

    /// The library directories of its own ROCm install, as it spells them, best first. Never none.
    pub fn library_directories(&self) -> Vec<PathBuf> {
        let files = self
            .loaded(names::ATTACH_LIBRARY)
            .map(|object| &object.file)
            .into_iter()
            .chain([&self.register.file]);
        let mut directories: Vec<_> =
            files.map(|file| self.spelled(file.path.parent().unwrap_or(&file.path))).collect();
        directories.dedup();
        directories
    }

    /// The root of its ROCm install, as it spells it: what is above the register library's `lib`.
    pub fn install(&self) -> PathBuf {
        let register = self.spelled(&self.register.file.path);
        let lib = register
            .ancestors()
            .skip(1)
            .take(2)
            .find(|directory| directory.ends_with("lib") || directory.ends_with("lib64"));
        lib.unwrap_or(&register).parent().unwrap_or(&register).into()
    }
}

/// The HSA or HIP runtime that a process has loaded.
fn runtime_of(maps: &Maps) -> Option<&Object> {
    maps.objects()
        .iter()
        .find(|object| object.file.is_called(HSA_LIBRARY) || object.file.is_called(HIP_LIBRARY))
}

/// The one loaded object that `name` means: by default, the register library.
///
/// Of several copies of that, it is the one to which the job's runtime is bound.
pub fn choose_register<'a>(maps: &'a Maps, name: Option<&Path>) -> Result<&'a Object, Problem> {
    let pid = maps.process().pid();
    let wanted = name.map_or(names::REGISTER_LIBRARY.as_ref(), Path::as_os_str);
    let copies = copies_of(maps, wanted);
    let listed = |copies: &[&Object]| {
        copies.iter().take(MOST_SHOWN).map(|copy| for_terminal(&copy.file.path)).collect::<Vec<_>>()
    };
    match copies[..] {
        [only] => Ok(only),
        [] if name.is_some() => {
            let others = listed(&copies_of(maps, names::REGISTER_LIBRARY.as_ref()));
            Err(Problem::new(Cause::Unresolved, format!("pid {pid} has not loaded {}", for_terminal(wanted)))
                .details(others.iter().map(|copy| format!("It has {copy}"))))
        }
        [] => Err(without_register(maps)),
        [first, ..] => register_in_use(maps).filter(|used| copies.contains(used)).ok_or_else(|| {
            Problem::new(
                Cause::Unresolved,
                format!("pid {pid} has {} copies of {}", copies.len(), for_terminal(wanted)),
            )
            .details(listed(&copies))
            .detail("Which of them it uses cannot be seen.")
            .fix(
                fix![
                    "choose the one in use by its path, as in ",
                    Control::RegisterLibrary,
                    " ",
                    quoted(&first.file.path)
                ]
                .or("the rocattach command can choose one by its path."),
            )
        }),
    }
}

fn without_register(maps: &Maps) -> Problem {
    let process = format!("pid {} ({})", maps.process().pid(), for_terminal(&maps.process().status().name));
    if let Some(runtime) = runtime_of(maps) {
        return Problem::new(Cause::Unresolved, format!("{process} uses a ROCm that cannot be attached to"))
            .detail(format!(
                "It has loaded {}, but no {}.",
                for_terminal(&runtime.file.path),
                names::REGISTER_LIBRARY
            ))
            .detail("Old releases, and some distributions' builds, lack that library.")
            .fix("start the job on AMD's build of ROCm 7.1 or later, with ROCP_TOOL_ATTACH=1.");
    }
    Problem::new(Cause::NotRocm, format!("{process} does not use ROCm"))
        .detail(format!("It has not loaded {}.", names::REGISTER_LIBRARY))
        .fix(
            fix![
                "`",
                Control::List,
                "` shows the processes that do; ",
                Control::Wait,
                " 1m waits for one that is starting."
            ]
            .or(fix!["`", Control::List, "` shows the processes that do."]),
        )
}

/// Reads a loaded object, or says why that failed.
pub fn load(maps: &Maps, object: &Object) -> Result<Library, Problem> {
    Library::of(maps, object).map_err(|error| explain(maps.process(), &object.file.path, error))
}

/// Puts a failure to resolve something in `library` into words.
pub fn explain(process: &Process, library: &Path, error: ResolveError) -> Problem {
    let problem = Problem::new(
        Cause::Unresolved,
        format!("{} in pid {} cannot be used", for_terminal(library), process.pid()),
    )
    .detail(format!("Reason: {error}."));
    if !process.is_alive() {
        return process.gone();
    }
    match error {
        ResolveError::Process(error) => process.explain(error),
        ResolveError::Undefined(name) => Problem::new(
            Cause::Unresolved,
            format!("{} in pid {} does not export {name}", for_terminal(library), process.pid()),
        ),
        ResolveError::Bias(mut candidates) => {
            candidates.sort_by_key(|candidate| candidate.mismatch.is_some());
            let more = candidates.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
            problem
                .details(candidates.iter().take(MOST_SHOWN).map(ToString::to_string))
                .details(more.map(|more| format!("and {more} more, which `rocattach resolve` can list")))
        }
        error => problem.caused_by(error),
    }
}
