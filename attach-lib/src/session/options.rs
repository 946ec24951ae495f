//! The one builder of what an attach asks of every process.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::delivery::{Output, OutputChoice, Terms};
use crate::problem::{Problem, Spelling};
use crate::rocm::options::{Choices, vet};
use crate::rocm::{Tool, ToolOptions, names};

/// How long a call may take where nobody says otherwise. AMD's library waits as long.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// What to collect, and where the results go. [`Session::attach`](crate::Session::attach) checks them.
///
/// By default the job's own rocprofv3 tool collects `--runtime-trace`, or what the job's first
/// attach chose. No variable of this process is forwarded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct Options {
    /// What the environment, the options and their files have said, once they have been read.
    read: Option<(ToolOptions, Vec<Problem>)>,
    forward_environment: bool,
    options: Vec<(String, Vec<OsString>)>,
    variables: Vec<(OsString, OsString)>,
    tool: Option<Tool>,
    tool_library: Option<OsString>,
    fallback_tool_library: Option<OsString>,
    output_directory: Option<OsString>,
    in_place: bool,
    max_size: Option<u64>,
    timeout: Option<Duration>,
    force: bool,
    api_only: bool,
}

/// [`Options`] that have been read and found valid.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) tool_options: ToolOptions,
    pub(crate) output_choice: OutputChoice,
    /// What only the command sets.
    #[doc(hidden)]
    pub terms: Terms,
    pub(crate) timeout: Duration,
    pub(crate) force: bool,
    pub(crate) api_only: bool,
    /// What a [`Group`](crate::Group) will warn of for every process, unless the caller takes it first.
    pub warnings: Vec<Problem>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends this process's `ROCP*` variables to the job, as AMD's tools do. An option wins over them.
    pub fn forward_environment(self) -> Self {
        Self { forward_environment: true, ..self }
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

    /// Chooses the profiler. By default it follows from the tool library, or from the job's first attach.
    pub fn tool(self, tool: Tool) -> Self {
        Self { tool: Some(tool), ..self }
    }

    /// Names the tool library as the job sees it, or several with colons between.
    pub fn tool_library(self, path: impl AsRef<OsStr>) -> Self {
        Self { tool_library: Some(path.as_ref().into()), ..self }
    }

    /// Names the tool library for a job whose own ROCm has none.
    pub fn fallback_tool_library(self, path: impl AsRef<OsStr>) -> Self {
        Self { fallback_tool_library: Some(path.as_ref().into()), ..self }
    }

    /// Names the directory in which each capture gets one of its own. The default is the current one.
    pub fn output_directory(self, path: impl AsRef<Path>) -> Self {
        Self { output_directory: Some(path.as_ref().into()), ..self }
    }

    /// Leaves results where the job writes them, as AMD's tools do. The output directory is then a
    /// path of the job's, and no files are listed.
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Makes [`Group::hold`](crate::Group::hold) end a capture once one process has written this many bytes.
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: Some(bytes), ..self }
    }

    /// Sets how long the attach, and the detach, may take before we let go. The default is 30 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets whether a check that rests on a guess only warns.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Sets whether a job that does not listen for an attach is taken, for its API calls alone.
    pub fn api_only(self, api_only: bool) -> Self {
        Self { api_only, ..self }
    }

    /// Reads the options and their files, and refuses what no job could take.
    pub fn plan(&self) -> Result<Plan, Problem> {
        let mut plan = self.unchecked_plan()?;
        vet(&mut plan.tool_options.settings)?;
        Ok(plan)
    }

    /// The same options for another machine, which has neither our environment nor our files, and the
    /// output directory that they name. Warnings are put into the words of `spelling`.
    #[doc(hidden)]
    pub fn portable(&self, spelling: Spelling) -> Result<(Self, Option<PathBuf>), Problem> {
        let (mut tool_options, warnings) = self.tool_options()?;
        let by_variable = tool_options.take_output_directory();
        let directory = self.output_directory.clone().map(PathBuf::from).or(by_variable);
        let portable = Self {
            read: Some((tool_options, warnings.iter().map(|it| it.worded(spelling)).collect())),
            options: Vec::new(),
            variables: Vec::new(),
            tool_library: None,
            output_directory: directory.clone().map(Into::into),
            ..self.clone()
        };
        Ok((portable, directory))
    }

    /// As [`Self::plan`], except that invalid variables are left for the check of each job to refuse.
    pub(crate) fn unchecked_plan(&self) -> Result<Plan, Problem> {
        let (mut tool_options, warnings) = self.tool_options()?;
        let output_choice = self.output_choice(&mut tool_options)?;
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let Self { max_size, force, api_only, .. } = *self;
        Ok(Plan {
            tool_options,
            output_choice,
            terms: Terms { max_size, ..Terms::default() },
            timeout,
            force,
            api_only,
            warnings,
        })
    }

    fn tool_options(&self) -> Result<(ToolOptions, Vec<Problem>), Problem> {
        let (mut tool_options, mut warnings) = match &self.read {
            Some(read) => read.clone(),
            None if self.forward_environment => ToolOptions::from_environment(),
            None => Default::default(),
        };
        tool_options.tool = self.tool;
        tool_options.libraries = self.tool_library.clone().or(tool_options.libraries);
        tool_options.fallback = self.fallback_tool_library.clone();

        let mut choices = Choices::default();
        for (name, values) in &self.options {
            choices.add(name, values.clone())?;
        }
        warnings.extend(choices.apply(&mut tool_options)?);
        for (name, value) in &self.variables {
            tool_options.settings.set(name, value);
        }
        if let Some(libraries) = tool_options.settings.take(names::ATTACH_TOOL_LIBRARY) {
            tool_options.libraries = Some(libraries);
        }
        Ok((tool_options, warnings))
    }

    fn output_choice(&self, tool_options: &mut ToolOptions) -> Result<OutputChoice, Problem> {
        if self.in_place {
            if let Some(directory) = &self.output_directory {
                tool_options.settings.set(tool_options.named_tool().output_variable(), directory);
            }
            return Ok(OutputChoice::InPlace);
        }
        let by_variable = tool_options.take_output_directory();
        match self.output_directory.clone().map(PathBuf::from).or(by_variable) {
            Some(directory) => Output::new(directory).map(OutputChoice::To),
            None => Ok(OutputChoice::Default),
        }
    }
}
