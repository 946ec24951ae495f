//! Reads rocprofv3's CSV files, also after a spreadsheet has saved them again.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};

use attach_lib::internal::text::{clipped, counted};
use csv::{ByteRecord, ReaderBuilder};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::cells::{self, BadNumber};
use super::collector::{Collector, text};
use super::header::{Column, Content, Header};
use super::model::{Agent, Ask, Fault, Kind, MOST_PROCESSES, ProcessTrace, Slice};

/// The header stands within this many bytes.
const HEAD: u64 = 64 << 10;
const LONGEST_ROW: usize = 4 << 20;
const MOST_AGENTS: usize = 4096;
/// The rows of a sheet in Excel and in LibreOffice.
const SHEET_ROWS: u64 = 1 << 20;
/// Marks an agent that the file numbers among the GPUs, as `GPU 0`.
const BY_TYPE: u32 = 1 << 31;
const USE_THE_ORIGINAL: &str = "use the file as the profiler wrote it.";

/// The processes of a CSV file.
pub fn read(input: impl Read, ask: &Ask) -> Result<Vec<ProcessTrace>, Fault> {
    let mut input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut head = Vec::new();
    input.by_ref().take(HEAD).read_to_end(&mut head)?;
    read_rows(&head, &mut input, ask)
}

/// Keeps a row whose quote never closes from filling the memory, and notes how the input ends.
struct Watched<R> {
    input: R,
    /// Bytes read since the last whole row.
    pending: usize,
    last: u8,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending > LONGEST_ROW {
            return Err(io::Error::other("it has a row of more than 4 MB, or a quote that never closes"));
        }
        let count = self.input.read(buffer)?;
        self.pending += count;
        self.last = buffer[..count].last().copied().unwrap_or(self.last);
        Ok(count)
    }
}

fn read_rows(head: &[u8], rest: &mut dyn Read, ask: &Ask) -> Result<Vec<ProcessTrace>, Fault> {
    let header = Header::find(head)?;
    let input = Watched { input: head[header.offset..].chain(rest), pending: 0, last: b'\n' };
    let mut reader = ReaderBuilder::new()
        .delimiter(header.delimiter)
        .flexible(true)
        .buffer_capacity(32 << 10)
        .from_reader(input);
    let titles = reader.byte_headers().map_err(Fault::unreadable)?.clone();
    let mut processes: BTreeMap<Vec<u8>, Process> = BTreeMap::new();
    let mut record = ByteRecord::new();
    let mut digits = Digits::default();
    let mut rows = 1;
    // A row that cannot be read is the end of a cut file if nothing follows it.
    let mut broken: Option<(Fault, u64)> = None;
    while reader.read_byte_record(&mut record).map_err(Fault::unreadable)? {
        reader.get_mut().pending = 0;
        rows += 1;
        if record.as_slice().trim_ascii().is_empty() || record == titles {
            continue;
        }
        if let Some((fault, _)) = broken {
            return Err(fault);
        }
        let row = Row { header: &header, record: &record, number: header.lines_above + rows };
        let guid = row.cell(Column::Guid);
        if !processes.contains_key(guid) {
            if processes.len() == MOST_PROCESSES {
                return Err(Fault::too_many_processes());
            }
            processes.insert(guid.to_vec(), Process::new(ask, guid));
        }
        let Some(process) = processes.get_mut(guid) else { continue };
        if let Err(fault) = row.check_width().and_then(|()| process.add(&row, &mut digits)) {
            broken = Some((fault, row.number));
        }
        if process.collector.is_full() {
            break;
        }
    }
    let ends_in_a_row = !matches!(reader.get_ref().last, b'\n' | b'\r');
    if processes.is_empty() {
        processes.insert(Vec::new(), Process::new(ask, b""));
    }
    let mut parts: Vec<_> = processes.into_values().map(|process| process.collector.finish()).collect();
    let first = &mut parts[0];
    match broken {
        Some((_, row)) if ends_in_a_row => {
            first.errors.push(format!("it is cut short in row {row}, and only the rows before that count"));
        }
        Some((fault, _)) => return Err(fault),
        None if ends_in_a_row => {
            first.warnings.push("its last row has no line end, so it may be cut short".into())
        }
        None => {}
    }
    if header.counters > 0 {
        let columns = counted(header.counters, "column");
        first.warnings.push(format!("it has {columns} of counters, which are not read; `rocprof-compute analyze` shows those of its own files"));
    }
    if !header.is_quoted && digits.are_rounded() {
        first
            .errors
            .push("a spreadsheet has rounded its times to 15 digits, so the figures are not exact".into());
    }
    if !header.is_quoted && header.lines_above + rows == SHEET_ROWS {
        first.errors.push(format!("it has the {SHEET_ROWS} rows at which a spreadsheet cuts a file short"));
    }
    Ok(parts)
}

/// Watches the last digits of times. Those of a host that has been up for 12 days have 16 digits,
/// of which spreadsheets keep 15.
#[derive(Default)]
struct Digits {
    long: u64,
    sixteenth_seen: bool,
    fifteenth_seen: bool,
}

impl Digits {
    fn watch(&mut self, time: u64) {
        if time >= 10_u64.pow(15) && !self.sixteenth_seen {
            let unit = 10_u64.pow(time.ilog10() - 14);
            self.long += 1;
            self.sixteenth_seen = !time.is_multiple_of(unit);
            self.fifteenth_seen |= !time.is_multiple_of(10 * unit);
        }
    }

    fn are_rounded(&self) -> bool {
        self.long >= 6 && self.fifteenth_seen && !self.sixteenth_seen
    }
}

struct Row<'a> {
    header: &'a Header,
    record: &'a ByteRecord,
    /// As a spreadsheet counts.
    number: u64,
}

impl Row<'_> {
    /// A column's cell, which is empty if the file has no such column.
    fn cell(&self, column: Column) -> &[u8] {
        self.header.place(column).and_then(|place| self.record.get(place)).unwrap_or_default().trim_ascii()
    }

    /// The record's name. Only a row that AMD's tool wrote, with a kind such as `KERNEL_DISPATCH`, may lack it.
    fn name(&self, column: Column) -> Result<Cow<'_, [u8]>, Fault> {
        let cell = self.cell(column);
        if cell.is_empty()
            && ![Column::Kind, Column::Domain].iter().any(|kind| self.cell(*kind).contains(&b'_'))
        {
            let why = format!("row {} has no {}, like a row of totals", self.number, column.title());
            return Err(Fault::unreadable(why).fix("delete that row."));
        }
        if !cell.is_ascii()
            && let Ok(name) = str::from_utf8(cell)
        {
            return Ok(name.replace('\u{a0}', " ").trim().as_bytes().to_vec().into());
        }
        Ok(cell.into())
    }

    fn check_width(&self) -> Result<(), Fault> {
        let (cells, width) = (self.record.len(), self.header.width);
        // An agent's last cells may be empty, and some spreadsheets then leave them out.
        let is_short = cells < width && self.header.content != Content::Agents;
        if is_short
            || (cells > width && self.record.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()))
        {
            let why = format!("row {} has {cells} cells, and the header has {width}", self.number);
            return Err(Fault::unreadable(why).fix(USE_THE_ORIGINAL));
        }
        Ok(())
    }

    fn refuse(&self, column: Column, bad: BadNumber) -> Fault {
        let what = match bad {
            BadNumber::Other => "which is not a number that rocprofv3 writes there",
            BadNumber::Rounded => {
                "which a spreadsheet has rounded to scientific notation: its last digits are lost"
            }
            BadNumber::Ambiguous => "in which a spreadsheet's separator may mark decimals or thousands",
        };
        let cell = clipped(&text(self.cell(column)), 40);
        Fault::unreadable(format!("{} in row {} is \"{cell}\", {what}", column.title(), self.number))
            .fix(USE_THE_ORIGINAL)
    }

    fn whole(&self, column: Column) -> Result<u64, Fault> {
        cells::whole(self.cell(column)).map_err(|bad| self.refuse(column, bad))
    }

    /// A number that may be missing, and is 0 then.
    fn id(&self, column: Column) -> Result<u64, Fault> {
        if self.cell(column).is_empty() { Ok(0) } else { self.whole(column) }
    }

    /// An agent, written as `2`, `Agent 2` or `GPU 0`.
    fn agent(&self, column: Column, known: &mut Vec<Agent>) -> Result<u32, Fault> {
        let cell = self.cell(column);
        let Some(digit) = cell.iter().position(u8::is_ascii_digit) else { return Ok(0) };
        let index = cells::whole(&cell[digit..]).map_err(|bad| self.refuse(column, bad))? as u32;
        if !cell[..digit].trim_ascii().eq_ignore_ascii_case(b"GPU") {
            return Ok(index);
        }
        let id = BY_TYPE | index;
        if known.len() < MOST_AGENTS && known.iter().all(|agent| agent.id != id) {
            known.push(Agent { id, index, model: None });
        }
        Ok(id)
    }
}

/// What has been read of one process.
struct Process {
    collector: Collector,
    /// A counter file has a row for each dispatch and counter, in any order once it has been sorted.
    dispatches: HashSet<u64>,
    values: HashSet<(u64, u32)>,
}

impl Process {
    fn new(ask: &Ask, guid: &[u8]) -> Self {
        Self {
            collector: Collector::new(ask, text(guid)),
            dispatches: HashSet::new(),
            values: HashSet::new(),
        }
    }

    fn add(&mut self, row: &Row<'_>, digits: &mut Digits) -> Result<(), Fault> {
        let part = &mut self.collector.part;
        if part.pid.is_none() && !row.cell(Column::Process).is_empty() {
            part.pid = row.whole(Column::Process)?.try_into().ok();
        }
        let (kind, name, place) = match row.header.content {
            Content::Kernels => (Kind::Kernel, Column::Kernel, row.agent(Column::Agent, &mut part.agents)?),
            Content::Calls => (
                Kind::of_category(row.cell(Column::Domain)),
                Column::Function,
                row.id(Column::Thread)? as u32,
            ),
            Content::Copies => {
                let is_to_host = row.cell(Column::Direction).ends_with(b"TO_HOST");
                let gpu = if is_to_host { Column::Source } else { Column::Destination };
                (Kind::Copy, Column::Direction, row.agent(gpu, &mut part.agents)?)
            }
            Content::Counters => {
                part.kernels_are_counted_ones = true;
                let place = row.agent(Column::Agent, &mut part.agents)?;
                // The first releases gave counters no times.
                if !self.add_counter(row)? || row.header.place(Column::Start).is_none() {
                    return Ok(());
                }
                (Kind::Kernel, Column::Kernel, place)
            }
            Content::Agents => return self.add_agent(row),
        };
        let (start, end) = (row.whole(Column::Start)?, row.whole(Column::End)?);
        digits.watch(start);
        digits.watch(end);
        let correlation = row.id(Column::Correlation)?;
        let name = self.collector.name(kind, &row.name(name)?)?;
        self.collector.add(kind, Slice { start, end, correlation, name, place })
    }

    /// Adds a counter's value, and tells whether it is its dispatch's first.
    fn add_counter(&mut self, row: &Row<'_>) -> Result<bool, Fault> {
        let dispatch = row.whole(Column::Dispatch)?;
        let (start, end) = (row.id(Column::Start)?, row.id(Column::End)?);
        if !self.collector.wants(&Slice { start, end, correlation: 0, name: 0, place: 0 }) {
            return Ok(false);
        }
        let value = cells::real(row.cell(Column::Value), row.header.delimiter == b',')
            .map_err(|bad| row.refuse(Column::Value, bad))?;
        let kernel = self.collector.name(Kind::Kernel, &row.name(Column::Kernel)?)?;
        let (counter, index) = self.collector.counter(kernel, row.cell(Column::Counter))?;
        counter.total += value;
        counter.dispatches += u64::from(self.values.insert((dispatch, index)));
        Ok(self.dispatches.insert(dispatch))
    }

    fn add_agent(&mut self, row: &Row<'_>) -> Result<(), Fault> {
        let agents = &mut self.collector.part.agents;
        if agents.len() < MOST_AGENTS && row.cell(Column::AgentType).eq_ignore_ascii_case(b"GPU") {
            let model = [Column::Product, Column::Name].map(|column| row.cell(column));
            let model = model.iter().find(|cell| !cell.is_empty()).map(|cell| clipped(&text(cell), 255));
            agents.push(Agent { id: row.whole(Column::Node)? as u32, index: agents.len() as u32, model });
        }
        Ok(())
    }
}
