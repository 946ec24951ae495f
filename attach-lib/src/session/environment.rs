//! Installs variables in a job without its `setenv`.
//!
//! A new name makes glibc before 2.41 free the array that other threads are reading. So new names come with a new
//! array, by one store, and the old one stays. A name that exists is changed by `putenv`, which moves nothing.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::call_site::CallSite;
use super::caller::Caller;
use super::error::Error;
use super::guard::unblock_faults;
use crate::call::{CallError, Chain, Stopped};
use crate::problem::{Cause, Problem};
use crate::process::Entries;
use crate::rocm::region::{BLOCK_ROOM, Region, Word};
use crate::rocm::{Block, SessionRecord, Settings, Slot, Wanted};

/// For how long the job must leave its environment alone before its array is replaced.
const QUIET: Duration = Duration::from_millis(5);
/// The same, for a job that has been seen to change it.
const LONG_QUIET: Duration = Duration::from_millis(100);
/// How many variables the job may add between our look at its array and the swap.
const MOST_ADDED: usize = 64;

/// A block that the job's environment holds, and what is left for the call's own chain to do.
pub struct Installed<'a> {
    /// The mapping as it is now.
    pub region: Region,
    wanted: Wanted<'a>,
    block: Block,
    writes: Vec<(u64, Vec<u8>)>,
}

/// Gives the job `settings`, and every name that ROCm is going to set.
pub fn install<'a>(
    caller: &Caller<'_>,
    call_site: CallSite,
    mut record: SessionRecord,
    settings: &'a Settings,
) -> Result<Installed<'a>, Error> {
    let (job, process) = (caller.job, caller.job.process());
    let wanted = Wanted::new(&record, call_site.region, process.status().inner_pid, settings);
    let (mut may_swap, mut is_stored) = (true, record.is_stored);
    for _ in 0..6 {
        let call_site = CallSite { region: record.region.unwrap_or(call_site.region), ..call_site };
        let Some(writes) = wanted.in_place(&record.block).filter(|_| is_stored) else {
            store_block(caller, call_site, &record, &wanted)?;
            (record, is_stored) = (job.record()?, true);
            continue;
        };
        let change = Change::of(&wanted, &record, call_site.region);
        if change.slots.is_empty() && change.stale.is_empty() && !(may_swap && change.reorders) {
            return Ok(Installed { region: call_site.region, wanted, block: record.block, writes });
        }
        // Beside a thread that keeps changing variables, only the C library's lock loses none of them.
        match Arrays::for_entries(call_site.region, record.entries.iter().count() + change.slots.len()) {
            Some(arrays) if may_swap && change.needs_new_array() && is_quiet(caller, &record)? => {
                swap(caller, call_site, &record.entries, &change, arrays)?;
            }
            _ => change_under_lock(
                caller,
                call_site,
                &change.slots.iter().map(|it| it.address).collect::<Vec<_>>(),
                &change.stale,
            )?,
        }
        may_swap = false;
        record = job.record()?;
    }
    let message = format!("pid {} keeps removing the profiler's variables", process.pid());
    Err(Problem::new(Cause::Busy, message).fix("try again.").into())
}

/// Writes a new block, to which nothing points yet.
fn store_block(
    caller: &Caller<'_>,
    call_site: CallSite,
    record: &SessionRecord,
    wanted: &Wanted<'_>,
) -> Result<(), Error> {
    let (region, pid) = (call_site.region, caller.job.process().pid());
    let size = wanted.lay_out(0, &record.block).bytes().len() as u64;
    if size > BLOCK_ROOM {
        let message = format!("the variables of pid {pid} would take {size} bytes");
        return Err(Problem::new(Cause::Settings, message)
            .detail(format!("The limit is {BLOCK_ROOM}."))
            .into());
    }
    let Some(address) = region.free_room(size) else {
        return Err(Problem::new(Cause::Settings, format!("pid {pid} has no room for further variables"))
            .detail("Each new name or value has stayed in it, since it may still be using them.")
            .fix("send the same variables as the last capture did.")
            .into());
    };
    caller.prepare(call_site.threads(), &|stopped, chain| {
        stopped.write(address, &wanted.lay_out(address, &record.block).bytes())?;
        chain.store(region.address(Word::Used), address + size);
        chain.store(region.address(Word::Block), address);
        if !record.is_stored {
            stopped.write(region.free_description(), &record.description.bytes())?;
            for (word, value) in Region::words_of(record.state) {
                chain.store(region.address(word), value);
            }
            chain.store(region.address(Word::Description), region.free_description());
        }
        Ok(())
    })
}

/// What separates the job's entries from those that are wanted.
struct Change<'a> {
    /// The slots to link.
    slots: Vec<&'a Slot>,
    /// Those of them whose names are new.
    new: Vec<&'a Slot>,
    /// The names to remove.
    stale: Vec<&'a OsStr>,
    /// Whether an earlier release has put our entries first, where `setproctitle` looks for the job's.
    reorders: bool,
}

impl<'a> Change<'a> {
    fn of(wanted: &Wanted<'_>, record: &'a SessionRecord, region: Region) -> Self {
        let entries = &record.entries;
        let names: HashSet<_> = entries.iter().map(|(_, name)| name).collect();
        let slots = wanted.unlinked(&record.block, entries);
        let new = slots.iter().copied().filter(|slot| !names.contains(&*slot.name)).collect();
        let stale = names.into_iter().filter(|name| wanted.is_stale(name)).collect();
        let reorders =
            region.get(Word::Arrays) == 0 && entries.iter().next().is_some_and(|(at, _)| region.holds(at));
        Self { slots, new, stale, reorders }
    }

    fn needs_new_array(&self) -> bool {
        !self.new.is_empty() || !self.stale.is_empty() || self.reorders
    }

    /// The job's entries in their order, and then the new ones.
    fn array(&self, entries: &Entries, region: Region) -> Vec<u8> {
        let slots: HashMap<_, _> = self.slots.iter().map(|slot| (&*slot.name, slot.address)).collect();
        let stale: HashSet<_> = self.stale.iter().collect();
        let kept = entries.iter().filter(|(_, name)| !stale.contains(name));
        let mut pointers: Vec<_> = kept.map(|(at, name)| slots.get(name).copied().unwrap_or(at)).collect();
        pointers.sort_by_key(|pointer| self.reorders && region.holds(*pointer));
        pointers.extend(self.new.iter().map(|slot| slot.address).chain([0]));
        pointers.into_iter().flat_map(u64::to_le_bytes).collect()
    }
}

/// Room for three arrays: two that `environ` points to in turn, and a copy of the job's.
#[derive(Clone, Copy)]
struct Arrays {
    start: u64,
    room: u64,
}

impl Arrays {
    fn for_entries(region: Region, count: usize) -> Option<Self> {
        let (start, room) = (region.get(Word::Arrays), region.get(Word::ArrayRoom));
        let needed = 8 * (count + MOST_ADDED + 2) as u64;
        if room >= needed && region.holds(start) && region.holds(start.saturating_add(room.saturating_mul(3)))
        {
            return Some(Self { start, room });
        }
        region.free_room(6 * needed).map(|start| Self { start, room: 2 * needed })
    }
}

fn is_quiet(caller: &Caller<'_>, record: &SessionRecord) -> Result<bool, Problem> {
    let job = caller.job;
    let is_the_jobs = |(name, _): &(&OsStr, &OsStr)| !name.as_bytes().starts_with(b"ROC");
    let is_unchanged =
        record.environment.iter().filter(is_the_jobs).eq(job.environment.iter().filter(is_the_jobs));
    std::thread::sleep(if is_unchanged { QUIET } else { LONG_QUIET });
    Ok(job.libc.environment.entries().map_err(|error| job.process().explain(error))? == record.entries)
}

/// Has the C library set the entries at `addresses`, and remove the variables with these `names`.
fn change_under_lock(
    caller: &Caller<'_>,
    call_site: CallSite,
    addresses: &[u64],
    names: &[&OsStr],
) -> Result<(), Error> {
    caller.prepare(call_site.threads(), &|_, chain| {
        for address in addresses {
            chain.call(caller.code.putenv, &[*address], None);
        }
        for name in names {
            unset(caller, chain, name);
        }
        Ok(())
    })
}

/// Given a name alone, `putenv` removes the variable.
fn unset(caller: &Caller<'_>, chain: &mut Chain, name: &OsStr) {
    let name = chain.push(name.as_bytes());
    chain.call(caller.code.putenv, &[name], None);
}

/// Gives the job a new array, and then repeats what it did to its old one after we had `copied` that.
fn swap(
    caller: &Caller<'_>,
    call_site: CallSite,
    copied: &Entries,
    change: &Change<'_>,
    Arrays { start, room }: Arrays,
) -> Result<(), Error> {
    let (process, live, region) = (caller.job.process(), &caller.job.libc.environment, call_site.region);
    let (array, snapshot) = (if copied.array == start { start + room } else { start }, start + 2 * room);
    let mut readable = vec![0; 8 * (copied.iter().count() + 1 + MOST_ADDED)];
    let length =
        process.read_some_memory(copied.array, &mut readable).map_err(|error| process.explain(error))? & !7;

    caller.prepare(call_site.threads(), &|stopped, chain| {
        stopped.write(array, &change.array(copied, region))?;
        stopped.write(snapshot + length as u64, &[0; 8])?;
        unblock_faults(process, chain);
        let used = region.get(Word::Used).max(start + 3 * room);
        for (word, value) in [(Word::Used, used), (Word::Arrays, start), (Word::ArrayRoom, room)] {
            chain.store(region.address(word), value);
        }
        // The job's next new variable overwrites or frees its old array, so that is copied at the last moment.
        caller.code.copy(chain, region.scratch(), live.address(), 8);
        caller.code.copy(chain, 0, region.scratch(), 8);
        chain.hand_on(0, 1);
        caller.code.copy(chain, snapshot, 0, length);
        chain.store(live.address(), array);
        // This waits for a `setenv` that is still at work on the old array.
        unset(caller, chain, "ROCATTACH_NOTHING".as_ref());
        Ok(())
    })?;

    let old = process.read_word(region.scratch()).and_then(|old| live.entries_of(old));
    let now = live.entries().map_err(|error| process.explain(error))?;
    let old = if now.array == array { old } else { live.entries_of(snapshot) };
    let old = old.map_err(|error| process.explain(error))?;
    let [in_copied, in_old, in_now] = [copied, &old, &now]
        .map(|entries| entries.iter().map(|(at, name)| (name, at)).collect::<HashMap<_, _>>());
    let is_missed =
        |name: &OsStr| in_old.get(name) != in_copied.get(name) && in_now.get(name) == in_copied.get(name);
    let set: Vec<_> = old.iter().filter(|(_, name)| is_missed(name)).map(|(at, _)| at).collect();
    let removed: Vec<_> =
        in_copied.keys().copied().filter(|name| is_missed(name) && !in_old.contains_key(name)).collect();
    if set.is_empty() && removed.is_empty() {
        Ok(())
    } else {
        change_under_lock(caller, call_site, &set, &removed)
    }
}

impl Installed<'_> {
    /// Writes the values that change in place, and adds the steps that give the switches their values for the call.
    pub fn switch_on(
        &self,
        caller: &Caller<'_>,
        stopped: &Stopped<'_>,
        chain: &mut Chain,
    ) -> Result<(), CallError> {
        for (address, bytes) in &self.writes {
            stopped.write(*address, bytes)?;
        }
        for slot in Wanted::switches(&self.block) {
            if let Some(bytes) = self.wanted.during_call(&slot.name).and_then(|value| slot.with(value)) {
                let source = chain.push(&bytes);
                caller.code.copy(chain, slot.address, source, bytes.len());
            }
        }
        Ok(())
    }

    /// Adds the steps that switch them off again, also where ROCm has replaced their entries.
    pub fn switch_off(&self, caller: &Caller<'_>, chain: &mut Chain) {
        for slot in Wanted::switches(&self.block) {
            if let Some(bytes) = self.wanted.during_call(&slot.name).and(self.wanted.between_calls(slot)) {
                let source = chain.push(&bytes);
                caller.code.copy(chain, slot.address, source, bytes.len());
            }
            chain.call(caller.code.putenv, &[slot.address], None);
        }
    }
}
