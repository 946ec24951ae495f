//! Reads what a job remembers, without tracing it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::block::{Block, Slot};
use super::description::Description;
use super::format1;
use super::region::{BLOCK_ROOM, DESCRIPTION_ROOM, Region, Word};
use super::state::{Call, FirstTool, STATE, State};
use crate::problem::{Cause, Problem};
use crate::process::{Entries, Environment, LiveEnvironment, Maps, Process, ProcessError};
use crate::rocm::settings::kinds::{is_frozen, is_tool_setting};
use crate::rocm::{is_true, names};

/// What a job remembers of attaches, at one moment.
#[derive(Clone, Debug, Default)]
pub struct SessionRecord {
    /// Where it stands.
    pub state: State,
    /// The tool, whoever attached it, and the latest capture.
    pub description: Description,
    /// Its mapping, if it has one of its own.
    pub region: Option<Region>,
    /// The variables that we have set.
    pub block: Block,
    /// Whether the mapping says all of this. If not, format 1 or AMD's variables do.
    pub is_stored: bool,
    /// Its environment as it lies in memory.
    pub entries: Entries,
    /// Its variables as they bear on the tool: with the first attach's settings whatever the job has done to
    /// them, and without those of an attach that did not happen here.
    pub environment: Environment,
}

impl SessionRecord {
    /// Reads the record of a process whose environment is `live`.
    pub fn read(process: &Arc<Process>, live: &LiveEnvironment) -> Result<Self, Problem> {
        let read = || match Self::read_once(process, live) {
            Ok(Some(record)) => Ok(record),
            Ok(None) => Err(unreadable(process)),
            Err(error) => Err(process.explain(error)),
        };
        let record = read()?;
        // A chain that began or ended between two of our reads looks like one that crashed.
        if matches!(record.state, State::Crashed(_)) { read() } else { Ok(record) }
    }

    fn read_once(process: &Arc<Process>, live: &LiveEnvironment) -> Result<Option<Self>, ProcessError> {
        let (entries, pid) = (live.entries()?, process.status().inner_pid);
        let environment = entries.environment();
        let mut record = Self { is_stored: true, entries, ..Self::default() };
        if let Some(region) = Region::find(process, live.address())? {
            if !region.is_known() {
                return Ok(None);
            }
            if region.is_of(pid) {
                record.fill(process, region)?;
            }
        }

        // Children inherit the variable and exec keeps it, so format 1 names the process and its program.
        // Format 2 replaces the variable, so where format 1 is there, it is the later.
        let variable = environment.get(STATE).map(OsStrExt::as_bytes);
        if let Some(rest) =
            variable.and_then(|text| text.strip_prefix(format!("1;{pid};{:x};", live.address()).as_bytes()))
        {
            let Some(state) = format1::state(process, rest) else { return Ok(None) };
            (record.state, record.is_stored) = (state, false);
            record.description.mark =
                environment.get(format1::CAPTURE).and_then(|text| format1::mark(text.as_bytes()));
        } else if variable.is_some_and(|text| !text.starts_with(b"1;") && !text.starts_with(b"2;")) {
            return Ok(None);
        }
        record.environment = environment;
        record.settle_tool(process)?;
        Ok(Some(record))
    }

    /// Works out whether there has been a first attach, and what that makes of the variables.
    fn settle_tool(&mut self, process: &Arc<Process>) -> Result<(), ProcessError> {
        let has_sdk = || {
            Ok::<_, ProcessError>(
                Maps::read(process)?.objects().iter().any(|it| it.file.is_called(names::SDK_LIBRARY)),
            )
        };
        if matches!(self.state, State::Failed(Call::Attach, _)) && !has_sdk()? {
            self.description.tool = None;
        } else if self.description.tool.is_some() {
            restore(&mut self.environment, &self.block);
            return Ok(());
        } else if let Some(tool) = tool_by_variables(&self.environment)
            // The variables alone may be inherited.
            && has_sdk()?
        {
            (self.description.tool, self.is_stored) = (Some(tool), false);
            return Ok(());
        }
        if self.environment.get(STATE).is_some() && self.state != State::Attached {
            disown(&mut self.environment, &at_start(process)?);
        }
        Ok(())
    }

    fn fill(&mut self, process: &Process, region: Region) -> Result<(), ProcessError> {
        (self.region, self.state) = (Some(region), region.state());
        let (description, block) = (region.get(Word::Description), region.get(Word::Block));
        if region.holds(description) {
            self.description = Description::parse(&counted(process, description, DESCRIPTION_ROOM)?);
        }
        if region.holds(block) {
            let slots = counted(process, block, BLOCK_ROOM)?;
            self.block = Block::parse(block, &slots).ok_or(ProcessError::Malformed("record of attaches"))?;
        }
        Ok(())
    }
}

/// The variables with which a process started. CAP_SYS_PTRACE alone does not open them, and then none count.
fn at_start(process: &Process) -> Result<Environment, ProcessError> {
    match Environment::at_start(process) {
        Err(ProcessError::Denied) => Ok(Environment::default()),
        read => read,
    }
}

/// The bytes that follow their length at `address`.
fn counted(process: &Process, address: u64, most: u64) -> Result<Vec<u8>, ProcessError> {
    let length = process.read_word(address)?;
    if length > most {
        return Err(ProcessError::Malformed("record of attaches"));
    }
    let mut bytes = vec![0; length as usize];
    process.read_memory(address + 8, &mut bytes).map(|()| bytes)
}

/// The tool of an attach that has left no description: one of AMD's, or of format 1.
fn tool_by_variables(environment: &Environment) -> Option<FirstTool> {
    if !is_true(environment.get(names::TOOL_ATTACHED)) {
        return None;
    }
    let (path, libraries) =
        (environment.filled(names::ATTACH_TOOL_LIBRARY), environment.filled(names::TOOL_LIBRARIES));
    Some(FirstTool { path: path.or(libraries)?.into(), libraries: libraries.or(path)?.into(), sdk: None })
}

/// Makes an attached job's environment say what its tool was given, whatever the job has unset or changed.
fn restore(environment: &mut Environment, block: &Block) {
    let is_fixed = |name: &OsStr| is_frozen(name) || name == names::TMPDIR;
    environment.retain(|name| !is_fixed(name));
    for Slot { name, value, .. } in block.slots.iter().filter(|slot| is_tool_setting(&slot.name)) {
        if environment.get(name).is_none() {
            environment.set(name, value);
        }
    }
}

/// Takes out the settings of an attach that was not made in this process: an ancestor's, or one that failed.
fn disown(environment: &mut Environment, at_start: &Environment) {
    environment.retain(|name| !is_tool_setting(name));
    if at_start.get(STATE).is_none() {
        for (name, value) in at_start.iter().filter(|(name, _)| is_tool_setting(name)) {
            environment.set(name, value);
        }
    }
}

fn unreadable(process: &Process) -> Problem {
    Problem::new(Cause::Unsupported, format!("the state of pid {} cannot be read", process.pid()))
        .detail(format!("Its {STATE} is not in a format that this release knows."))
        .fix("use the release of rocattach that attached to it last, or a later one.")
}
