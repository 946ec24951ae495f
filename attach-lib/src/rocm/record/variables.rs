//! Which variables a job is to have for a call.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::block::{Block, Slot};
use super::format1::CAPTURE;
use super::left_behind::{self, LEFT, LeftBehind};
use super::reader::SessionRecord;
use super::region::Region;
use super::state::STATE;
use crate::process::Entries;
use crate::rocm::Settings;
use crate::rocm::names;
use crate::rocm::settings::kinds::is_tool_setting;

/// Variables that would start a profiler in a program that the job starts, each with a value that does not.
const SWITCHES: [(&str, &str); 3] =
    [(names::TOOL_LIBRARIES, ""), (names::REGISTER_SDK, ""), (names::TOOL_ATTACHED, "0")];

fn is_switch(name: &OsStr) -> bool {
    SWITCHES.iter().any(|(switch, _)| name == *switch)
}

/// The variables that a block is to hold between calls.
pub struct Wanted<'a> {
    variables: BTreeMap<OsString, OsString>,
    /// The source of the switches' values during the call.
    settings: &'a Settings,
}

impl<'a> Wanted<'a> {
    /// What the process with this `pid` inside needs for a call with `settings`.
    pub fn new(record: &SessionRecord, region: Region, pid: i32, settings: &'a Settings) -> Self {
        let environment = &record.environment;
        let mut variables = BTreeMap::new();
        let mut add = |name: &OsStr, value: &OsStr| variables.insert(name.to_owned(), value.to_owned());
        if environment.get(names::V1_TOOLS).is_none() {
            add(names::V1_TOOLS.as_ref(), "0".as_ref());
        }
        for (address, name) in record.entries.iter() {
            if region.holds(address)
                && let Some(value) = environment.get(name)
            {
                add(name, value);
            }
        }
        for (name, value) in
            environment.iter().filter(|(name, _)| is_tool_setting(name)).chain(settings.iter())
        {
            add(name, value);
        }
        add(STATE.as_ref(), format!("2;{pid};{:x}", region.base).as_ref());

        let mut added = Vec::from_iter(settings.iter().filter(|(name, _)| !is_switch(name)));
        for (name, off) in SWITCHES {
            // Until the first attach, a value is the job's own.
            let own = match record.description.tool {
                Some(_) => record.block.slot(name).map(|slot| slot.value.as_os_str()),
                None => environment.get(name),
            };
            add(name.as_ref(), own.unwrap_or(off.as_ref()));
            added.push((name.as_ref(), off.as_ref()));
        }

        // What is about to be replaced stays listed, for a child that starts at that moment.
        let stored = record.block.slot(LEFT).map(|slot| LeftBehind::parse(&slot.value));
        let earlier = stored.unwrap_or_else(|| LeftBehind::of(environment));
        added.retain(|(name, value)| environment.get(name) != Some(value));
        added.extend(environment.iter().filter(|(name, value)| earlier.holds(name, value)));
        add(LEFT.as_ref(), &left_behind::list(added.into_iter()));
        Self { variables, settings }
    }

    /// The value that a variable has only during the call.
    pub fn during_call(&self, name: &OsStr) -> Option<&'a OsStr> {
        if is_switch(name) { self.settings.get(name) } else { None }
    }

    /// What a slot holds at other times.
    pub fn between_calls(&self, slot: &Slot) -> Option<Vec<u8>> {
        slot.with(self.variables.get(&slot.name)?)
    }

    /// The slots of the variables that ROCm sets in an attach, and that must be switched off after it.
    pub fn switches(block: &Block) -> impl Iterator<Item = &Slot> {
        block.slots.iter().filter(|slot| is_switch(&slot.name))
    }

    /// A new block at `address`, which also has room for whatever fitted into `earlier`.
    pub fn lay_out(&self, address: u64, earlier: &Block) -> Block {
        let lengths: HashMap<_, _> =
            earlier.slots.iter().map(|slot| (&slot.name, slot.planned_length())).collect();
        let variables = self.variables.iter().map(|(name, value)| {
            let other =
                if name == LEFT { 2 * value.len() } else { self.during_call(name).map_or(0, OsStr::len) };
            (&**name, &**value, other.max(lengths.get(name).copied().unwrap_or(0)))
        });
        Block::lay_out(address, variables)
    }

    /// The writes that make `block` hold these variables, if no new block is needed.
    pub fn in_place(&self, block: &Block) -> Option<Vec<(u64, Vec<u8>)>> {
        let slots: HashMap<_, _> = block.slots.iter().map(|slot| (&slot.name, slot)).collect();
        if slots.keys().any(|name| self.is_stale(name)) {
            return None;
        }
        let mut writes = Vec::new();
        for (name, value) in &self.variables {
            let slot = slots.get(name)?;
            slot.with(self.during_call(name).unwrap_or_default())?;
            if slot.value == *value {
                continue;
            }
            // Only ROCm reads these, and not between calls. The job may hold a pointer to any other.
            if !name.as_bytes().starts_with(b"ROCP") && name != LEFT {
                return None;
            }
            writes.push((slot.address, slot.with(value)?));
        }
        Some(writes)
    }

    /// Whether a variable is to go.
    pub fn is_stale(&self, name: &OsStr) -> bool {
        (is_tool_setting(name) || name == CAPTURE) && !self.variables.contains_key(name)
    }

    /// The slots of `block` that `entries` must be made to point to. An entry with the right value may stay.
    pub fn unlinked<'b>(&self, block: &'b Block, entries: &Entries) -> Vec<&'b Slot> {
        // As for `getenv`, the first of a name counts.
        let live: HashMap<_, _> =
            entries.variables().rev().map(|(at, name, value)| (name, (at, value))).collect();
        let is_unlinked = |slot: &&Slot| match (self.variables.get(&slot.name), live.get(&*slot.name)) {
            (Some(wanted), Some((at, value))) => {
                *at != slot.address && (is_switch(&slot.name) || value != wanted)
            }
            (wanted, _) => wanted.is_some(),
        };
        block.slots.iter().filter(is_unlinked).collect()
    }
}
