//! One Perfetto trace of all processes: kernels by GPU, calls and markers by thread, and arrows between them.

mod lanes;
mod perfetto;

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use attach_lib::internal::Diagnostics;
use attach_lib::internal::text::for_terminal;
use attach_lib::{Cause, Problem};

use super::clocks;
use super::messages::cannot;
use super::process::Process;
use super::read::{Ask, Fault, Focus, Kind, ProcessTrace, Slice, Task};
use super::sandbox::{TimeLimit, parse_all};
use super::screen::described;
use lanes::Lanes;
use perfetto::{Begin, Interned, Trace};

/// The kernel gives no process or thread an id from here on.
const FIRST_SPARE_ID: u32 = 1 << 22;

/// What a timeline holds.
pub struct Written {
    pub slices: u64,
    pub bytes: u64,
}

/// Refuses a path at which a timeline would take another file's place, as after `--timeline *.db`.
pub fn check_timeline_path(path: &Path) -> Result<(), Problem> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if path.is_dir() || extension == "db" || extension == "csv" {
        let message =
            format!("--timeline names the file to write, and {} looks like one to read", for_terminal(path));
        return Err(Problem::new(Cause::Settings, message).fix("write `--timeline job.pftrace`."));
    }
    let mut start = Vec::new();
    if fs::symlink_metadata(path).is_ok_and(|existing| existing.is_file() && existing.len() > 0)
        && !File::open(path)
            .and_then(|file| file.take(6).read_to_end(&mut start))
            .is_ok_and(|_| start == perfetto::START)
    {
        let message =
            format!("--timeline would replace {}, which is no timeline of rocattach's", for_terminal(path));
        return Err(Problem::new(Cause::Settings, message).fix("name another file, or remove that one."));
    }
    Ok(())
}

enum Failure {
    Reading(Problem),
    Writing(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Writing(error)
    }
}

/// Writes the timeline. A file at `path` is replaced only by a whole one.
pub fn write(processes: &[&Process], path: &Path, messages: &mut Diagnostics) -> Result<Written, Problem> {
    let (offsets, guess) = clocks::offsets(processes);
    messages.warnings.extend(guess);
    let fill = |file: File| {
        let mut timeline = Timeline::new(BufWriter::with_capacity(1 << 16, file))?;
        let mut file = Loaded::new(processes);
        for (process, offset) in processes.iter().zip(&offsets) {
            timeline.add(process, &file.parts_of(process).map_err(Failure::Reading)?, *offset)?;
        }
        timeline.trace.flush()?;
        Ok(Written { slices: timeline.slices, bytes: timeline.trace.bytes })
    };
    let replace = || -> Result<Written, Failure> {
        if let Ok(kind) = fs::metadata(path).map(|existing| existing.file_type())
            && (kind.is_fifo() || kind.is_char_device())
        {
            return fill(File::options().write(true).open(path)?);
        }
        // The job may have put a link there, and one such as /dev/stdout must not be replaced either.
        if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is a link or a device, not a regular file").into());
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(".rocattach-timeline-").permissions(fs::Permissions::from_mode(0o666));
        let (file, working) = builder.tempfile_in(path.with_file_name("."))?.into_parts();
        let written = fill(file)?;
        working.persist(path).map_err(io::Error::from)?;
        Ok(written)
    };
    replace().map_err(|failure| match failure {
        Failure::Reading(problem) => problem.detail("No timeline was written."),
        Failure::Writing(error) => {
            Problem::new(Cause::Output, format!("cannot write {}: {error}", for_terminal(path)))
        }
    })
}

/// The parts that files held besides those asked for, so that a merged file is read only once.
#[derive(Default)]
struct Loaded {
    asks: BTreeMap<PathBuf, Ask>,
    held: BTreeMap<PathBuf, Vec<ProcessTrace>>,
}

impl Loaded {
    fn new(processes: &[&Process]) -> Self {
        let mut loaded = Self::default();
        for (process, origin) in
            processes.iter().flat_map(|it| it.origins.iter().map(move |origin| (it, origin)))
        {
            let ask = loaded.asks.entry(origin.source.real.clone()).or_insert(Task::Slices.into());
            ask.processes
                .insert(origin.key.clone(), Focus { part: process.part.clone(), ..Focus::default() });
        }
        loaded
    }

    /// The records of a process.
    fn parts_of(&mut self, process: &Process) -> Result<Vec<ProcessTrace>, Problem> {
        let mut sources: Vec<_> = process.origins.iter().map(|origin| &*origin.source).collect();
        sources.retain(|source| !self.held.contains_key(&source.real));
        for (source, answer) in sources.iter().zip(parse_all(
            &sources,
            |source| self.asks[&source.real].clone(),
            TimeLimit::Thorough,
        )) {
            self.held
                .insert(source.real.clone(), answer.map_err(|fault| cannot("read", &source.path, fault))?);
        }
        let mut parts = Vec::new();
        for origin in &process.origins {
            let held = self.held.entry(origin.source.real.clone()).or_default();
            let Some(place) = held.iter().position(|part| part.key == origin.key) else {
                return Err(cannot(
                    "read",
                    &origin.source.path,
                    Fault::unreadable("it has changed meanwhile"),
                ));
            };
            let mut part = held.swap_remove(place);
            if !origin.gives_kernels {
                part.tables[Kind::Kernel as usize] = Default::default();
            }
            parts.push(part);
        }
        Ok(parts)
    }
}

/// A slice, and which of a process's tables it is from.
#[derive(Clone, Copy)]
struct Item<'a> {
    slice: &'a Slice,
    kind: Kind,
    table: u32,
}

struct Timeline<W> {
    trace: Trace<W>,
    /// One for each [`Kind`], and then that of communication kernels.
    categories: Vec<Interned>,
    /// Processes and threads of different hosts may have one id, which Perfetto takes for one process.
    ids: HashSet<u32>,
    last_spare_id: u32,
    slices: u64,
}

impl<W: Write> Timeline<W> {
    fn new(out: W) -> io::Result<Self> {
        let mut trace = Trace::new(out)?;
        let names = ["api", "marker", "kernel", "copy", "communication"];
        let categories = names.iter().map(|name| trace.category(name)).collect::<Result<_, _>>()?;
        Ok(Self { trace, categories, ids: HashSet::new(), last_spare_id: FIRST_SPARE_ID, slices: 0 })
    }

    /// `wanted` if no other process or thread has it, or else a spare id.
    fn id(&mut self, wanted: u32) -> u32 {
        if (1..FIRST_SPARE_ID).contains(&wanted) && self.ids.insert(wanted) {
            return wanted;
        }
        self.last_spare_id += 1;
        self.last_spare_id
    }

    fn add(&mut self, process: &Process, parts: &[ProcessTrace], offset: i64) -> io::Result<()> {
        let pid = self.id(process.pid.unwrap_or(0));
        let own = self.trace.process(pid, &described(process))?;
        let (mut items, mut names) = (Vec::new(), Vec::new());
        for (kind, table) in parts.iter().flat_map(|part| Kind::ALL.into_iter().zip(&part.tables)) {
            items.extend(table.slices.iter().map(|slice| Item { slice, kind, table: names.len() as u32 }));
            let mut interned = Vec::new();
            for row in &table.rows {
                let category =
                    self.categories[if row.is_communication { Kind::ALL.len() } else { kind as usize }];
                interned.push((self.trace.name(&row.name)?, category));
            }
            names.push(interned);
        }
        // An arrow must leave before it arrives, so of two that start together a call comes first.
        items.sort_by_key(|item| (item.slice.start, item.kind >= Kind::Kernel, Reverse(item.slice.end)));
        let arrows = arrows(&items);
        let mut arrives = vec![false; items.len()];
        for (_, work) in &arrows {
            arrives[*work] = true;
        }
        // An arrow's id is the number, in the whole timeline, of the slice at which it arrives.
        let first = self.slices + 1;
        let mut arrows = arrows.into_iter().peekable();
        let mut leaving = Vec::new();
        let mut lanes = BTreeMap::new();
        let shifted = |time: u64| time.saturating_add_signed(offset).min(i64::MAX as u64);
        for (index, Item { slice, kind, table }) in items.into_iter().enumerate() {
            let row = if kind == Kind::Marker { Kind::Call } else { kind };
            let lanes = match lanes.entry((row, slice.place)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(match row {
                    Kind::Kernel => Lanes::new(own, process.gpu_name(slice.place), None),
                    Kind::Copy => Lanes::new(own, process.gpu_name(slice.place) + " copies", None),
                    Kind::Call | Kind::Marker => {
                        let name = format!("thread {}", slice.place);
                        let tid = if Some(slice.place) == process.pid { pid } else { self.id(slice.place) };
                        let thread = self.trace.thread(pid, tid, &name)?;
                        Lanes::new(thread, name + ", overlapping", Some(thread))
                    }
                }),
            };
            leaving.clear();
            while let Some((_, work)) = arrows.next_if(|(call, _)| *call == index) {
                leaving.push(first + work as u64);
            }
            let (name, category) = names[table as usize][slice.name as usize];
            let (time, end) = (shifted(slice.start), shifted(slice.end));
            let arriving = arrives[index].then_some(first + index as u64);
            let begin = Begin { time, name, category, is_instant: time == end, leaving: &leaving, arriving };
            lanes.place(&mut self.trace, &begin, end)?;
            self.slices += 1;
        }
        for lanes in lanes.values_mut() {
            lanes.close_until(&mut self.trace, u64::MAX)?;
        }
        Ok(())
    }
}

/// The places of each launch and of the work that it launched, in order. A graph's launch has much work.
fn arrows(items: &[Item<'_>]) -> Vec<(usize, usize)> {
    let mut calls = Vec::new();
    for (index, item) in items.iter().enumerate() {
        if item.kind == Kind::Call && item.slice.correlation != 0 {
            calls.push((item.slice.correlation, index));
        }
    }
    calls.sort_unstable();
    let mut arrows = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let correlation = item.slice.correlation;
        if item.kind >= Kind::Kernel
            && let Some(&(found, call)) = calls.get(calls.partition_point(|(other, _)| *other < correlation))
            && found == correlation
            && call < index
        {
            arrows.push((call, index));
        }
    }
    arrows.sort_unstable();
    arrows
}
