//! Installs variables in a job without its `setenv`.
//!
//! A new name makes glibc before 2.41 free the array that other threads are reading, and a child that is
//! forked meanwhile inherits the lock. So the job gets a new array, by one store, and the old one stays.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::caller::Caller;
use super::error::Error;
use super::footing::Footing;
use crate::call::{CallError, Chain, Stopped};
use crate::problem::{Cause, Problem};
use crate::process::Entries;
use crate::rocm::region::{BLOCK_ROOM, Region, Word};
use crate::rocm::{Block, Record, SWITCHES, Settings, Wanted, is_own_array};

/// For how long the job must leave its environment alone before its array is replaced.
const QUIET: Duration = Duration::from_millis(5);
/// The same, for a job that has been seen to change it.
const LONG_QUIET: Duration = Duration::from_millis(100);

/// A block that the job's environment holds, and what is left for the call's own chain to do.
pub struct Installed<'a> {
    /// The mapping as it is now.
    pub region: Region,
    wanted: Wanted<'a>,
    block: Block,
    writes: Vec<(u64, Vec<u8>)>,
    is_own_array: bool,
    /// The environment before the call.
    entries: Entries,
}

/// Gives the job `settings`, and every name that ROCm is going to set.
pub fn install<'a>(
    caller: &Caller<'_>,
    footing: Footing,
    mut record: Record,
    settings: &'a Settings,
) -> Result<Installed<'a>, Error> {
    let (job, process) = (caller.job, caller.job.process());
    let wanted = Wanted::new(&record, footing.region, process.status().inner_pid, settings);
    for round in 0..4 {
        let is_own_array = is_own_array(&record.block, &record.entries);
        if let (Some(region), Some(writes)) = (record.region, wanted.in_place(&record))
            && (is_own_array || round > 0)
        {
            return Ok(Installed {
                region,
                wanted,
                block: record.block,
                writes,
                is_own_array,
                entries: record.entries,
            });
        }
        // Beside a thread that keeps changing variables, only the C library's lock loses none of them.
        let may_swap = round == 0 && is_quiet(caller, &record)?;
        replace_block(caller, footing, &record, &wanted, may_swap)?;
        record = job.record()?;
    }
    let message = format!("pid {} keeps removing the profiler's variables", process.pid());
    Err(Problem::new(Cause::Busy, message).fix("try again.").into())
}

fn is_quiet(caller: &Caller<'_>, record: &Record) -> Result<bool, Problem> {
    let job = caller.job;
    let is_the_jobs = |(name, _): &(&OsStr, &OsStr)| !name.as_bytes().starts_with(b"ROC");
    let is_unchanged =
        record.environment.iter().filter(is_the_jobs).eq(job.environment.iter().filter(is_the_jobs));
    std::thread::sleep(if is_unchanged { QUIET } else { LONG_QUIET });
    Ok(job.libc.environment.entries().map_err(|error| job.process().explain(error))? == record.entries)
}

/// Writes a new block, and has the job take it: as its array if it `may_swap`, or else slot by slot.
fn replace_block(
    caller: &Caller<'_>,
    footing: Footing,
    record: &Record,
    wanted: &Wanted<'_>,
    may_swap: bool,
) -> Result<(), Error> {
    let (region, environ) = (record.region.unwrap_or(footing.region), caller.job.libc.environment.address());
    let displaces = Wanted::displaces(&wanted.lay_out(0));
    let (displaced, kept): (Vec<_>, Vec<_>) = record.entries.iter().partition(|(_, name)| displaces(name));
    let kept: Vec<_> = kept.into_iter().map(|(address, _)| address).collect();
    let size = wanted.lay_out(0).bytes(&kept).len() as u64;
    if size > BLOCK_ROOM {
        let message = format!("the variables of pid {} would take {size} bytes", caller.job.process().pid());
        return Err(Problem::new(Cause::Settings, message)
            .detail(format!("The limit is {BLOCK_ROOM}."))
            .into());
    }
    let address = region.free_block(size);
    let block = wanted.lay_out(address);

    caller.prepare(footing.threads(), &|stopped, chain| {
        stopped.write(address, &block.bytes(&kept))?;
        chain.store(region.address(Word::Used), address + size);
        chain.store(region.address(Word::Block), address);
        if !record.is_stored {
            stopped.write(region.free_description(), &record.description.bytes())?;
            for (word, value) in Region::words_of(record.state) {
                chain.store(region.address(word), value);
            }
            chain.store(region.address(Word::Description), region.free_description());
        }
        if may_swap {
            caller.code.copy(chain, region.scratch(), environ, 8);
            chain.store(environ, block.array);
            return Ok(());
        }
        for slot in &block.slots {
            chain.call(caller.code.putenv, &[slot.address], None);
        }
        for (_, name) in displaced.iter().filter(|(_, name)| block.slot(name).is_none()) {
            unset(caller, chain, name);
        }
        Ok(())
    })?;
    if may_swap { catch_up(caller, footing, &record.entries, &block) } else { Ok(()) }
}

/// Given a name alone, `putenv` removes the variable.
fn unset(caller: &Caller<'_>, chain: &mut Chain, name: &OsStr) {
    let name = chain.push(name.as_bytes());
    chain.call(caller.code.putenv, &[name], None);
}

/// Repeats what the job did to its old array between our copy of it and the swap.
fn catch_up(caller: &Caller<'_>, footing: Footing, copied: &Entries, block: &Block) -> Result<(), Error> {
    let live = &caller.job.libc.environment;
    let old =
        caller.job.process().read_word(footing.region.scratch()).and_then(|array| live.entries_of(array));
    // Once the job has left our array in turn, its old one may have been freed.
    let (Ok(old), Ok(now)) = (old, live.entries()) else { return Ok(()) };
    if old == *copied || now.array != block.array {
        return Ok(());
    }
    let [copied, old, now] = [copied, &old, &now]
        .map(|entries| entries.iter().map(|(at, name)| (name, at)).collect::<HashMap<_, _>>());
    let displaces = Wanted::displaces(block);
    let is_missed = |name: &OsStr| {
        !displaces(name) && old.get(name) != copied.get(name) && now.get(name) == copied.get(name)
    };
    caller.prepare(footing.threads(), &|_, chain| {
        for name in old.keys().chain(copied.keys()).filter(|name| is_missed(name)) {
            match old.get(name) {
                Some(address) => chain.call(caller.code.putenv, &[*address], None),
                None => unset(caller, chain, name),
            }
        }
        Ok(())
    })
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
        for slot in self.block.slots.iter().take(SWITCHES.len()) {
            if let Some(bytes) = self.wanted.during_call(&slot.name).and_then(|value| slot.with(value)) {
                let source = chain.push(&bytes);
                caller.code.copy(chain, slot.address, source, bytes.len());
            }
        }
        Ok(())
    }

    /// Adds the steps that switch them off again, also where ROCm has replaced their entries.
    pub fn switch_off(&self, caller: &Caller<'_>, chain: &mut Chain) {
        for (entry, slot) in (self.block.array..).step_by(8).zip(self.block.slots.iter().take(SWITCHES.len()))
        {
            if let Some(bytes) = self.wanted.during_call(&slot.name).and(slot.with(&slot.value)) {
                let source = chain.push(&bytes);
                caller.code.copy(chain, slot.address, source, bytes.len());
            }
            if self.is_own_array {
                chain.store(entry, slot.address);
            } else {
                chain.call(caller.code.putenv, &[slot.address], None);
            }
        }
    }

    /// After the call: switches them off again if the job has left our array during it.
    pub fn keep_switched_off(&self, caller: &Caller<'_>, footing: Footing) -> Result<(), Error> {
        if self.is_own_array && caller.job.libc.environment.still_has(&self.entries) {
            return Ok(());
        }
        let record = caller.job.record()?;
        let mut switches = self.block.slots.iter().take(SWITCHES.len());
        if switches.all(|slot| record.environment.get(&slot.name).is_none_or(|value| value == slot.value)) {
            return Ok(());
        }
        install(caller, footing, record, &Settings::default()).map(drop)
    }
}
