//! Which variables a job is to have for a call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::block::Block;
use super::format1::CAPTURE;
use super::reader::Record;
use super::region::Region;
use super::state::STATE;
use crate::process::Entries;
use crate::rocm::Settings;
use crate::rocm::names;
use crate::rocm::setting_kinds::is_tool_setting;

/// Variables that would start a profiler in a program that the job starts, each with a value that does not.
///
/// They come first in our array, where no other variable's removal moves them.
pub const SWITCHES: [(&str, &str); 3] =
    [(names::TOOL_LIBRARIES, ""), (names::REGISTER_SDK, ""), (names::TOOL_ATTACHED, "0")];

/// The variables that a block is to hold between calls.
pub struct Wanted<'a> {
    variables: Vec<(OsString, OsString)>,
    /// The source of the switches' values during the call.
    settings: &'a Settings,
}

impl<'a> Wanted<'a> {
    /// What the process with this `pid` inside needs for a call with `settings`.
    pub fn new(record: &Record, region: Region, pid: i32, settings: &'a Settings) -> Self {
        let environment = &record.environment;
        let mut others = BTreeMap::new();
        let mut add = |name: &OsStr, value: &OsStr| others.insert(name.to_owned(), value.to_owned());
        add(names::V1_TOOLS.as_ref(), environment.get(names::V1_TOOLS).unwrap_or("0".as_ref()));
        // What lies in an earlier block moves along, so that the arena can be used again.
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

        let mut variables = Vec::new();
        for (name, off) in SWITCHES {
            others.remove(OsStr::new(name));
            // Until the first attach, a value is the job's own.
            let own = match record.description.tool {
                Some(_) => record.block.slot(name).map(|slot| slot.value.as_os_str()),
                None => environment.get(name),
            };
            variables.push((name.into(), own.unwrap_or(off.as_ref()).into()));
        }
        variables.extend(others);
        Self { variables, settings }
    }

    /// The value that a variable has only during the call.
    pub fn during_call(&self, name: &OsStr) -> Option<&'a OsStr> {
        let is_switch = SWITCHES.iter().any(|(switch, _)| name == *switch);
        if is_switch { self.settings.get(name) } else { None }
    }

    /// A new block at `address`.
    pub fn lay_out(&self, address: u64) -> Block {
        let other = |name| self.during_call(name).map_or(0, OsStr::len);
        Block::lay_out(address, self.variables.iter().map(|(name, value)| (&**name, &**value, other(name))))
    }

    /// Whether an entry of the job's is to go, or to give way to a slot of `block`.
    pub fn displaces(block: &Block) -> impl Fn(&OsStr) -> bool + use<> {
        let others = block.slots.iter().map(|slot| &slot.name).filter(|name| !is_tool_setting(name));
        let others: HashSet<_> = others.cloned().collect();
        move |name| is_tool_setting(name) || others.contains(name) || name == CAPTURE
    }

    /// The writes that turn the record's block into this, if no new block is needed.
    pub fn in_place(&self, record: &Record) -> Option<Vec<(u64, Vec<u8>)>> {
        let (slots, displaces) = (&record.block.slots, Self::displaces(&record.block));
        let addresses: HashMap<_, _> =
            record.entries.iter().filter(|(_, name)| displaces(name)).map(|(at, name)| (name, at)).collect();
        if !record.is_stored || slots.len() != self.variables.len() || addresses.len() != slots.len() {
            return None;
        }
        // As for `getenv`, the first of a name counts.
        let live: HashMap<_, _> =
            record.entries.variables().rev().map(|(_, name, value)| (name, value)).collect();
        let mut writes = Vec::new();
        for (slot, (name, value)) in slots.iter().zip(&self.variables) {
            let during_call = self.during_call(name);
            if slot.name != *name || during_call.is_some_and(|value| slot.with(value).is_none()) {
                return None;
            }
            if slot.value == *value && live.get(&**name) == Some(&&**value) && during_call.is_none() {
                continue;
            }
            // Only ROCm reads these, and not between calls. The job may hold a pointer to any other.
            if addresses.get(&**name) != Some(&slot.address) || !name.as_bytes().starts_with(b"ROCP") {
                return None;
            }
            writes.push((slot.address, slot.with(value)?));
        }
        Some(writes)
    }
}

/// Whether `environ` points to the array of `block`, with the switches where they were put.
pub fn is_own_array(block: &Block, entries: &Entries) -> bool {
    let names = entries.iter().map(|(_, name)| name).take(SWITCHES.len());
    entries.array == block.array && names.eq(SWITCHES.map(|(name, _)| name))
}
