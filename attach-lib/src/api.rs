//! The documented API: a thin face over the layers that the command uses.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::DEFAULT_TIMEOUT;
use crate::call::Deadline;
use crate::discover::{Selection, open_named};
use crate::problem::{Cause, Problem};
use crate::process::{Maps, Pid};
use crate::rocm::options::Choices;
use crate::rocm::{ToolOptions, choose_register, explain, load};
use crate::session::{Attacher, Capture, Error, Output, Plan};

fn pid_of(number: u32) -> Result<Pid, Problem> {
    let pid = i32::try_from(number).map(Pid::from_raw);
    pid.map_err(|_| Problem::new(Cause::NotFound, format!("there is no process with pid {number}")))
}

/// The address of a function in a running process, which is only read and never traced.
///
/// `library` is the path of a loaded library, its file name, or the start of that up to a dot.
///
/// ```
/// let address = attach_lib::resolve(std::process::id(), "libc.so", "getpid")?;
/// assert_ne!(address, 0);
/// # Ok::<(), attach_lib::Error>(())
/// ```
pub fn resolve(pid: u32, library: impl AsRef<Path>, function: &str) -> Result<u64, Error> {
    let resolved = || {
        let process = open_named(pid_of(pid)?)?;
        process.check_program()?;
        let maps = Maps::read(&process).map_err(|error| process.explain(error))?;
        let object = choose_register(&maps, Some(library.as_ref()))?;
        load(&maps, object)?.function(function).map_err(|error| explain(&process, &object.file.path, error))
    };
    resolved().map_err(Error::refused)
}

/// What to collect, and where the results go. [`Session::attach`] checks them.
///
/// By default the job's own rocprofv3 tool collects `--runtime-trace`, or what the job's first
/// attach chose. No variable of this process is forwarded.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    options: Vec<(String, Vec<OsString>)>,
    variables: Vec<(OsString, OsString)>,
    tool_library: Option<OsString>,
    output_directory: Option<PathBuf>,
    timeout: Option<Duration>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns on one of rocprofv3's switches, such as `--kernel-trace`.
    pub fn switch(self, name: &str) -> Self {
        self.option(name, None::<&str>)
    }

    /// Gives one of rocprofv3's options its values, such as `--pmc` its counters.
    pub fn option(mut self, name: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.options.push((name.into(), values.into_iter().map(|value| value.as_ref().into()).collect()));
        self
    }

    /// Sets a variable in the job, where it stays. It wins over an option.
    pub fn variable(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Names the tool library as the job sees it, or several with colons between.
    pub fn tool_library(mut self, path: impl AsRef<OsStr>) -> Self {
        self.tool_library = Some(path.as_ref().into());
        self
    }

    /// Names the directory in which each capture gets one of its own. The default is the current one.
    pub fn output_directory(mut self, path: impl AsRef<Path>) -> Self {
        self.output_directory = Some(path.as_ref().into());
        self
    }

    /// Sets how long the attach, and the detach, may take before we let go. The default is 30 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    fn plan(&self) -> Result<(Plan, Vec<Problem>), Problem> {
        let mut choices = Choices::default();
        self.options.iter().try_for_each(|(name, values)| choices.add(name, values.clone()))?;
        let mut tool_options = ToolOptions { tools: self.tool_library.clone(), ..ToolOptions::default() };
        let warnings = choices.apply(&mut tool_options)?;
        self.variables.iter().for_each(|(name, value)| tool_options.settings.set(name, value));
        let named = tool_options.take_output_directory();
        let directory = self.output_directory.clone().or(named).unwrap_or_else(|| ".".into());
        let output = Output::new(directory)?;
        Ok((Plan { tool_options, output: Some(output), force: false }, warnings))
    }
}

/// The profiler, attached to one process. Dropping it detaches, and delivers the results unseen.
///
/// The process is traced only inside [`attach`](Self::attach) and [`detach`](Self::detach). If this
/// program dies in between, the job carries on, and `rocattach stop` ends the session.
#[must_use = "dropping a session detaches at once"]
pub struct Session {
    attacher: Attacher,
    timeout: Duration,
}

fn deadline(timeout: Duration) -> Deadline<'static> {
    static NEVER: AtomicBool = AtomicBool::new(false);
    Deadline { timeout, give_up: &NEVER }
}

impl Session {
    /// Checks the process and the options, and attaches. Descendants are not included.
    pub fn attach(pid: u32, options: &Options) -> Result<Self, Error> {
        let (plan, warnings) = options.plan().map_err(Error::refused)?;
        let selection =
            Selection { pids: vec![pid_of(pid).map_err(Error::refused)?], ..Selection::default() };
        let selected = selection.find(None, &|| false);
        let found = selected.found.into_iter().map(|found| found.subject);
        let subject = found.chain(selected.missing.into_iter().map(Err)).next();
        let subject =
            subject.unwrap_or_else(|| Err(Problem::new(Cause::Gone, format!("pid {pid} has exited"))));
        let mut attacher = Attacher::check(subject.map_err(Error::refused)?, &plan)?;
        warnings
            .into_iter()
            .chain(selected.diagnostics.warnings)
            .for_each(|warning| attacher.diagnostics.warn(warning));
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        attacher.attach(deadline(timeout))?;
        Ok(Self { attacher, timeout })
    }

    /// What the checks warned of, and what was chosen on the caller's behalf, as text for a person.
    pub fn remarks(&self) -> Vec<String> {
        let diagnostics = &self.attacher.diagnostics;
        diagnostics.warnings.iter().map(Problem::to_string).chain(diagnostics.notes.iter().cloned()).collect()
    }

    /// Detaches, and gives the results once their files are complete.
    ///
    /// If the job has exited, that is an error, and what it wrote is in the output directory.
    pub fn detach(mut self) -> Result<Capture, Error> {
        self.attacher.detach(deadline(self.timeout))?;
        Ok(self.attacher.captures.pop().unwrap_or_default())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.attacher.attached_since().is_some() {
            let _ = self.attacher.detach(deadline(self.timeout));
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("pid", &self.attacher.target().job.process().pid())
            .finish_non_exhaustive()
    }
}
