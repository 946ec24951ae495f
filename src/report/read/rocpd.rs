//! Reads rocpd, AMD's SQLite format, in schema 3.
//!
//! Each table is named `rocpd_<kind><suffix>`, and a merged file has one set of them for each suffix.

use std::collections::hash_map::{Entry, HashMap};

use rusqlite::{Connection, Row};

use super::collector::{Collector, text};
use super::database::{Database, bytes, integer};
use super::environment::Environment;
use super::model::{Agent, Ask, Fault, Kind, MOST_PROCESSES, ProcessTrace, SAMPLE, Slice, Task};

/// The processes of a database.
pub fn read(connection: &Connection, ask: &Ask) -> Result<Vec<ProcessTrace>, Fault> {
    let database = Database::new(connection)?;
    let mut parts = Vec::new();
    for suffix in suffixes(&database)? {
        let mut set = Set { database: &database, suffix, ask, process: None };
        set.check_version()?;
        let processes = set.processes()?;
        if parts.len() + processes.len() > MOST_PROCESSES {
            return Err(Fault::too_many_processes());
        }
        let is_shared = processes.len() > 1;
        for (id, part) in processes {
            if is_shared {
                set.process = Some(id);
            }
            parts.push(set.records(part)?);
        }
    }
    Ok(parts)
}

pub(super) fn suffixes<'a>(database: &'a Database<'_>) -> Result<Vec<&'a str>, Fault> {
    let found: Vec<_> =
        database.tables.iter().filter_map(|name| name.strip_prefix("rocpd_info_process")).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let what = if database.tables.contains("rocpd_op") {
        "it is a database of RPD or rocm-trace-lite, not of rocprofv3"
    } else if database.tables.contains("KERN") {
        "it is a database of the first rocprof, not of rocprofv3"
    } else {
        "it is an SQLite database without rocpd's tables"
    };
    Err(Fault::Foreign(what.into()))
}

/// What the ids that have been seen stand for. Small ids, which are the rule, need no hashing.
struct Seen<T> {
    small: Vec<Option<T>>,
    large: HashMap<i64, T>,
}

impl<T: Copy> Seen<T> {
    fn new() -> Self {
        Self { small: Vec::new(), large: HashMap::new() }
    }

    #[inline(always)]
    fn get(&mut self, id: i64, look_up: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if !(0..1 << 20).contains(&id) {
            return match self.large.entry(id) {
                Entry::Occupied(entry) => Ok(*entry.get()),
                Entry::Vacant(entry) => Ok(*entry.insert(look_up()?)),
            };
        }
        let id = id as usize;
        if let Some(Some(value)) = self.small.get(id) {
            return Ok(*value);
        }
        self.small.resize(self.small.len().max(id + 1), None);
        Ok(*self.small[id].insert(look_up()?))
    }
}

/// A record from a row whose first columns are its start, its end and its place.
#[inline(always)]
fn slice(row: &Row<'_>, name: u32, correlation: Option<i64>) -> Slice {
    // A time that is missing or negative becomes one that the collector refuses.
    let (start, end) = (integer(row, 0).unwrap_or(-1) as u64, integer(row, 1).unwrap_or(-1) as u64);
    let place = integer(row, 2).unwrap_or(0) as u32;
    Slice { start, end, correlation: correlation.unwrap_or(0) as u64, name, place }
}

/// The text of a ROCTx marker, from the JSON of its event.
fn message(json: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Event {
        message: String,
    }
    // AMD's writer doubles single quotes once too often.
    Some(serde_json::from_slice::<Event>(json).ok()?.message.replace("''", "'"))
}

fn optional(bytes: &[u8]) -> Option<String> {
    if bytes.is_empty() { None } else { Some(attach_lib::internal::text::clipped(&text(bytes), 255)) }
}

/// One set of tables.
struct Set<'a> {
    database: &'a Database<'a>,
    suffix: &'a str,
    ask: &'a Ask,
    /// The process whose rows are wanted, if the set has several.
    process: Option<i64>,
}

impl Set<'_> {
    fn table(&self, kind: &str) -> Result<Option<String>, Fault> {
        self.database.table(&format!("rocpd_{kind}{}", self.suffix))
    }

    fn required(&self, kind: &str) -> Result<String, Fault> {
        self.table(kind)?
            .ok_or_else(|| Fault::unreadable(format!("it has no plain table rocpd_{kind}{}", self.suffix)))
    }

    /// The condition that keeps the rows of the wanted process.
    fn filter(&self, alias: &str) -> String {
        self.process.map(|id| format!("WHERE {alias}.pid = {id}")).unwrap_or_default()
    }

    /// The first of some columns that holds text, in the row with this id.
    fn look_up(&self, table: &str, columns: &str, id: i64) -> Result<Vec<u8>, Fault> {
        let mut found = Vec::new();
        self.database.each(&format!("SELECT {columns} FROM {table} WHERE id = {id} LIMIT 1"), |row| {
            found = if bytes(row, 0).is_empty() { bytes(row, 1) } else { bytes(row, 0) }.to_vec();
            Ok(())
        })?;
        Ok(if found.is_empty() { format!("(unnamed {id})").into() } else { found })
    }

    fn check_version(&self) -> Result<(), Fault> {
        let Some(table) = self.table("metadata")? else { return Ok(()) };
        self.database.each(
            &format!("SELECT CAST(value AS TEXT) FROM {table} WHERE tag = 'schema_version'"),
            |row| {
                let version = optional(bytes(row, 0)).unwrap_or_default();
                if version.split('.').next() == Some("3") {
                    return Ok(());
                }
                Err(Fault::unreadable(format!(
                    "it has version {version} of rocpd's schema, and only version 3 is known"
                ))
                .fix("capture with `--output-format csv`."))
            },
        )
    }

    fn processes(&self) -> Result<Vec<(i64, ProcessTrace)>, Fault> {
        let (table, nodes) = (self.required("info_process")?, self.required("info_node")?);
        let sql = format!(
            "SELECT p.id, p.pid, p.command, p.environment, n.hostname FROM {table} p LEFT JOIN {nodes} n ON n.id = p.nid"
        );
        let mut processes = Vec::new();
        self.database.each(&sql, |row| {
            if processes.len() == MOST_PROCESSES {
                return Err(Fault::too_many_processes());
            }
            let id = integer(row, 0).unwrap_or(0);
            let environment = Environment::parse(bytes(row, 3));
            let program = bytes(row, 2).split(|byte| *byte == b' ').next().unwrap_or_default();
            let part = ProcessTrace {
                key: format!("{}/{id}", self.suffix),
                host: optional(bytes(row, 4)),
                pid: integer(row, 1).and_then(|pid| pid.try_into().ok()),
                rank: environment.rank(),
                program: optional(program.rsplit(|byte| *byte == b'/').next().unwrap_or_default()),
                secrets: environment.secrets(),
                ..ProcessTrace::default()
            };
            processes.push((id, part));
            Ok(())
        })?;
        if processes.is_empty() {
            return Err(Fault::unreadable(
                "it names no process: its writer was stopped before the first row",
            ));
        }
        Ok(processes)
    }

    fn records(&self, mut part: ProcessTrace) -> Result<ProcessTrace, Fault> {
        match self.ask.task {
            Task::Scrub | Task::Clean | Task::CleanJson | Task::CleanPerfetto | Task::Identity => Ok(part),
            Task::Counts => {
                part.tables[Kind::Kernel as usize].count = self.count("kernel_dispatch")?;
                part.tables[Kind::Call as usize].count = self.count("region")?;
                self.instants(|_| {
                    part.tables[Kind::Call as usize].count += 1;
                    Ok(())
                })?;
                Ok(part)
            }
            Task::Figures | Task::Sample | Task::Slices => {
                let mut collector = Collector::new(self.ask, part.key.clone());
                collector.part = ProcessTrace { agents: self.agents()?, ..part };
                self.kernels(&mut collector)?;
                collector.close_kernels();
                if self.ask.task != Task::Sample {
                    self.calls(&mut collector)?;
                    self.copies(&mut collector)?;
                }
                Ok(collector.finish())
            }
        }
    }

    fn count(&self, kind: &str) -> Result<u64, Fault> {
        let Some(table) = self.table(kind)? else { return Ok(0) };
        let sql = format!("SELECT count(*) FROM {table} t {}", self.filter("t"));
        Ok(self.database.connection.query_row(&sql, [], |row| row.get::<_, i64>(0))? as u64)
    }

    fn agents(&self) -> Result<Vec<Agent>, Fault> {
        let mut agents = Vec::new();
        let Some(table) = self.table("info_agent")? else { return Ok(agents) };
        let sql =
            format!("SELECT id, type_index, product_name, name FROM {table} WHERE type = 'GPU' LIMIT 4096");
        self.database.each(&sql, |row| {
            if let (Some(id), Some(index)) = (integer(row, 0), integer(row, 1)) {
                let model = optional(bytes(row, 2)).or_else(|| optional(bytes(row, 3)));
                agents.push(Agent { id: id as u32, index: index as u32, model });
            }
            Ok(())
        })?;
        Ok(agents)
    }

    /// The column that ties the work in table `t` to its launch. Only a timeline needs it.
    fn correlation(&self) -> Result<String, Fault> {
        if self.ask.task < Task::Slices {
            return Ok("NULL".into());
        }
        Ok(format!("(SELECT stack_id FROM {} e WHERE e.id = t.event_id)", self.required("event")?))
    }

    fn kernels(&self, collector: &mut Collector) -> Result<(), Fault> {
        let (table, symbols) = (self.required("kernel_dispatch")?, self.required("info_kernel_symbol")?);
        let has_counters = match self.table("pmc_event")? {
            Some(values) => {
                self.database.connection.prepare(&format!("SELECT 1 FROM {values}"))?.exists([])?
            }
            None => false,
        };
        // Each further column costs a tenth of the time, so the usual report asks for four.
        let is_plain = !has_counters && self.ask.task < Task::Slices;
        let more = if is_plain { String::new() } else { format!(", {}, event_id", self.correlation()?) };
        let mut sql =
            format!(r#"SELECT start, "end", agent_id, kernel_id{more} FROM {table} t {}"#, self.filter("t"));
        if self.ask.task == Task::Sample {
            sql = format!("SELECT * FROM ({sql}) WHERE start >= {} LIMIT {SAMPLE}", collector.earliest());
        }
        let mut names = Seen::new();
        let mut events = Vec::new();
        self.database.each(&sql, |row| {
            let id = integer(row, 3).unwrap_or(-1);
            let name = names.get(id, || {
                collector.name(Kind::Kernel, &self.look_up(&symbols, "display_name, kernel_name", id)?)
            })?;
            let kernel = slice(row, name, if is_plain { None } else { integer(row, 4) });
            if has_counters
                && collector.wants(&kernel)
                && let Some(event) = integer(row, 5)
            {
                events.push((event, name));
            }
            collector.add(Kind::Kernel, kernel)
        })?;
        if has_counters {
            events.sort_unstable();
            self.counters(collector, &events)?;
        }
        Ok(())
    }

    /// `events` has each dispatch's event and kernel. A counter has a row for each of its instances.
    fn counters(&self, collector: &mut Collector, events: &[(i64, u32)]) -> Result<(), Fault> {
        let (values, counters) = (self.required("pmc_event")?, self.required("info_pmc")?);
        let mut names = HashMap::new();
        // For each counter, a bit for each dispatch that has had a value.
        let mut counted: Vec<Vec<u64>> = Vec::new();
        self.database.each(&format!("SELECT event_id, pmc_id, CAST(value AS REAL) FROM {values}"), |row| {
            let (Some(event), Some(id)) = (integer(row, 0), integer(row, 1)) else { return Ok(()) };
            let Ok(dispatch) = events.binary_search_by_key(&event, |(event, _)| *event) else {
                return Ok(());
            };
            let name = match names.get(&id) {
                Some(name) => name,
                None => &*names.entry(id).or_insert(self.look_up(&counters, "name, symbol", id)?),
            };
            let (counter, index) = collector.counter(events[dispatch].1, name)?;
            if index as usize == counted.len() {
                counted.push(vec![0; events.len().div_ceil(64)]);
            }
            let (word, bit) = (&mut counted[index as usize][dispatch / 64], 1 << (dispatch % 64));
            counter.dispatches += u64::from(*word & bit == 0);
            *word |= bit;
            counter.total += row.get::<_, Option<f64>>(2)?.unwrap_or(0.0);
            Ok(())
        })
    }

    /// Visits the calls and marks that took no time, in the columns that [`Self::calls`] reads.
    /// They have no name but their category's. Samples of counters share their table.
    fn instants(&self, visit: impl FnMut(&Row<'_>) -> Result<(), Fault>) -> Result<(), Fault> {
        let (Some(samples), Some(tracks)) = (self.table("sample")?, self.table("track")?) else {
            return Ok(());
        };
        let sql = format!(
            "SELECT s.timestamp, s.timestamp, t.tid, e.category_id, e.category_id, e.stack_id, e.extdata \
             FROM {samples} s CROSS JOIN {tracks} t ON t.id = s.track_id CROSS JOIN {} e ON e.id = s.event_id \
             CROSS JOIN {} c ON c.id = e.category_id AND instr(c.string, '_API') {}",
            self.required("event")?,
            self.required("string")?,
            self.filter("t")
        );
        self.database.each(&sql, visit)
    }

    fn calls(&self, collector: &mut Collector) -> Result<(), Fault> {
        let Some(regions) = self.table("region")? else { return Ok(()) };
        let strings = self.required("string")?;
        let (mut kinds, mut calls, mut markers) = (Seen::new(), Seen::new(), Seen::new());
        let mut add = |row: &Row<'_>| {
            let (id, category) = (integer(row, 3).unwrap_or(-1), integer(row, 4).unwrap_or(-1));
            let kind = kinds
                .get(category, || Ok(Kind::of_category(&self.look_up(&strings, "string", category)?)))?;
            let (names, message) = match kind {
                Kind::Marker => (&mut markers, message(bytes(row, 6))),
                _ => (&mut calls, None),
            };
            let name = match message {
                Some(message) => collector.name(kind, message.as_bytes())?,
                None => names.get(id, || collector.name(kind, &self.look_up(&strings, "string", id)?))?,
            };
            collector.add(kind, slice(row, name, integer(row, 5)))
        };
        let sql = format!(
            r#"SELECT t.start, t."end", t.tid, t.name_id, e.category_id, e.stack_id, e.extdata
               FROM {regions} t LEFT JOIN {} e ON e.id = t.event_id {}"#,
            self.required("event")?,
            self.filter("t")
        );
        self.database.each(&sql, &mut add)?;
        self.instants(add)
    }

    fn copies(&self, collector: &mut Collector) -> Result<(), Fault> {
        let Some(table) = self.table("memory_copy")? else { return Ok(()) };
        let strings = self.required("string")?;
        let sql = format!(
            r#"SELECT start, "end", dst_agent_id, src_agent_id, name_id, {} FROM {table} t {}"#,
            self.correlation()?,
            self.filter("t")
        );
        let mut names = Seen::new();
        self.database.each(&sql, |row| {
            let id = integer(row, 4).unwrap_or(-1);
            let (name, is_to_host) = names.get(id, || {
                let name = self.look_up(&strings, "string", id)?;
                Ok((collector.name(Kind::Copy, &name)?, name.ends_with(b"TO_HOST")))
            })?;
            let mut copy = slice(row, name, integer(row, 5));
            if is_to_host {
                copy.place = integer(row, 3).unwrap_or(0) as u32;
            }
            collector.add(Kind::Copy, copy)
        })
    }
}
