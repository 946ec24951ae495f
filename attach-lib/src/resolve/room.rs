//! Whether a process's limits leave room for more libraries.

use std::fs::File;
use std::io::BufReader;

use procfs::process::{Limit, LimitValue};

use super::Added;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Process, ProcessError, parse_maps};

/// What a profiler may take besides its code: a file for each kind of record, threads and buffers.
const SPARE_DESCRIPTORS: u64 = 32;
const SPARE_BYTES: u64 = 256 << 20;
const SPARE_MAPPINGS: u64 = 256;
/// The stacks of the SDK's threads, and the 41 MB that a first capture has been seen to add.
const LIKELY_BYTES: u64 = 128 << 20;
/// The kernel's usual ceiling for a process's descriptors.
const MOST_DESCRIPTORS: u64 = 1 << 20;

/// One limit, and how close the process is to it.
struct Room {
    /// What is limited, in the plural.
    what: &'static str,
    limit: u64,
    free: u64,
    /// What the loader certainly needs.
    needed: u64,
    /// What the profiler needs beyond that in all likelihood.
    likely: u64,
    /// What it may need beyond what is certain.
    spare: u64,
    /// The step that raises the limit.
    raise: String,
}

/// Refuses a process that has no room for the files `added` and `own` bytes of ours, and warns of one that has little.
pub fn check_room(
    process: &Process,
    added: &[Added],
    own: u64,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    let pid = process.pid();
    let rooms = match rooms(process, added, own) {
        Ok(rooms) => rooms,
        Err(ProcessError::Gone) => return Err(process.gone()),
        Err(error) => {
            let message = format!("it is not certain that pid {pid} has room for the profiler");
            diagnostics.warn(Problem::new(Cause::Library, message).detail(format!("Reason: {error}.")));
            return Ok(());
        }
    };
    for Room { what, limit, free, needed, likely, spare, raise } in rooms {
        let seen = format!("It has {free} of its {limit} {what} left");
        let refusal = |amount: String| {
            Problem::new(Cause::Library, format!("pid {pid} has no room to load the profiler"))
                .detail(format!("{seen}, and loading takes {amount}."))
                .detail("ROCm aborts the job when a library does not load, or a thread does not start.")
                .fix(raise.clone())
        };
        if free < needed {
            return Err(refusal(format!("at least {needed}")));
        } else if free - needed < likely {
            diagnostics.guess(refusal(format!("about {}", needed.saturating_add(likely))))?;
        } else if free < needed.saturating_add(spare) {
            diagnostics.warn(
                Problem::new(
                    Cause::Library,
                    format!("pid {pid} may have too few {what} left for the profiler"),
                )
                .detail(format!("{seen}."))
                .fix(raise),
            );
        }
    }
    Ok(())
}

fn rooms(process: &Process, added: &[Added], own: u64) -> Result<Vec<Room>, ProcessError> {
    let limits = process.limits()?;
    let status = process.read_live("status")?;
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        value.and_then(|value| value.parse::<u64>().ok()).ok_or(ProcessError::Malformed("status file"))
    };
    let total = |of: fn(&Added) -> u64| added.iter().map(of).fold(0, u64::saturating_add);
    let mut rooms = Vec::new();

    let files = &limits.max_open_files;
    // No descriptor lies beyond the table's size.
    if let LimitValue::Value(limit) = files.soft_limit
        && field("FDSize:")? + SPARE_DESCRIPTORS >= limit
    {
        rooms.push(Room {
            what: "file descriptors",
            limit,
            free: free_descriptors(process, limit)?,
            needed: 1,
            likely: 0,
            spare: SPARE_DESCRIPTORS,
            raise: raising(process, "nofile", files, limit + 4 * SPARE_DESCRIPTORS),
        });
    }

    let size = field("VmSize:")? << 10;
    for (what, name, both, used, needed) in [
        (
            "bytes of address space",
            "as",
            &limits.max_address_space,
            size,
            total(|file| file.demands.span).saturating_add(own),
        ),
        // The kernel does not hold a library's own data against this one.
        ("bytes of data", "data", &limits.max_data_size, field("VmData:")? << 10, own),
    ] {
        if let LimitValue::Value(limit) = both.soft_limit {
            let raise = raising(process, name, both, needed.saturating_add(used + 4 * SPARE_BYTES));
            rooms.push(Room {
                what,
                limit,
                free: limit.saturating_sub(used),
                needed,
                likely: LIKELY_BYTES,
                spare: SPARE_BYTES,
                raise,
            });
        }
    }

    // Some sandboxes have no such setting, and no such limit.
    let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    let needed = total(|file| file.demands.mappings);
    // Counting takes as long as the job has mappings, and each has at least a page.
    if let Ok(limit) = setting.trim().parse::<u64>()
        && size / 4096 + needed + SPARE_MAPPINGS > limit
    {
        let used = count_mappings(process)?;
        let raise = format!("as root, run `sysctl vm.max_map_count={}`.", limit.saturating_mul(2));
        rooms.push(Room {
            what: "mappings",
            limit,
            free: limit.saturating_sub(used),
            needed,
            likely: 0,
            spare: SPARE_MAPPINGS,
            raise,
        });
    }
    Ok(rooms)
}

fn count_mappings(process: &Process) -> Result<u64, ProcessError> {
    match process.read_live("maps") {
        Ok(text) => Ok(memchr::memchr_iter(b'\n', &text).count() as u64),
        Err(ProcessError::TooMany { .. }) => {
            let text = BufReader::new(File::open(format!("/proc/{}/maps", process.pid()))?);
            Ok(parse_maps(text)?.len() as u64)
        }
        Err(error) => Err(error),
    }
}

/// How many numbers below `limit` are unused, counted no further than matters.
fn free_descriptors(process: &Process, limit: u64) -> Result<u64, ProcessError> {
    let mut free = 0;
    for number in (0..limit).rev().take(MOST_DESCRIPTORS as usize) {
        match process.link(&format!("fd/{number}")) {
            Ok(_) => {}
            Err(ProcessError::Gone) => free += 1,
            Err(error) => return Err(error),
        }
        if free > SPARE_DESCRIPTORS {
            break;
        }
    }
    Ok(free)
}

/// How to raise the limit that `prlimit` calls `name` to `wanted`.
fn raising(process: &Process, name: &str, limit: &Limit, wanted: u64) -> String {
    let command = format!("prlimit --pid {} --{name}", process.pid());
    match limit.hard_limit {
        LimitValue::Value(hard) if hard < wanted => {
            format!("as root, raise the job's limit with `{command}={wanted}:{wanted}`.")
        }
        _ => format!("raise the job's limit with `{command}={wanted}:`."),
    }
}
