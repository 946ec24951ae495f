//! Reads rocprofv3's JSON, one record at a time.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufReader, Read};

use attach_lib::internal::text::clipped;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::collector::Collector;
use super::model::{Agent, Ask, Fault, Kind, MOST_PROCESSES, ProcessTrace, Slice};

/// `ROCPROFILER_AGENT_TYPE_GPU`.
const GPU: u32 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
struct Handle {
    handle: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    pid: Option<u32>,
    node: Node,
    command: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Node {
    hostname: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AgentInfo {
    id: Handle,
    r#type: u32,
    logical_node_id: u32,
    logical_node_type_id: u32,
    product_name: Option<String>,
}

#[derive(Deserialize)]
struct CounterInfo {
    id: Handle,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strings {
    /// By a record's kind.
    buffer_records: Vec<Domain>,
    marker_api: Vec<Message>,
}

#[derive(Deserialize)]
struct Domain {
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Message {
    key: u64,
    value: String,
}

#[derive(Deserialize)]
struct Symbol {
    kernel_id: u64,
    formatted_kernel_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    kind: usize,
    operation: usize,
    thread_id: u64,
    correlation_id: Correlation,
    start_timestamp: Option<u64>,
    end_timestamp: Option<u64>,
    dispatch_info: Dispatch,
    src_agent_id: Handle,
    dst_agent_id: Handle,
}

#[derive(Default, Deserialize)]
struct Correlation {
    internal: u64,
}

#[derive(Default, Deserialize)]
struct Dispatch {
    agent_id: Handle,
    kernel_id: u64,
}

#[derive(Deserialize)]
struct CountedDispatch {
    dispatch_data: Record,
    records: Vec<CounterValue>,
}

#[derive(Deserialize)]
struct CounterValue {
    counter_id: Handle,
    value: f64,
}

/// What has been read of one process.
#[derive(Default)]
struct Process {
    collector: Collector,
    agents: HashMap<Handle, u32>,
    counters: HashMap<Handle, String>,
    domains: Vec<Domain>,
    messages: HashMap<u64, String>,
    symbols: HashMap<u64, String>,
    /// The kernels that have counters. They count only if no kernels were traced.
    counted: Vec<Slice>,
}

impl Process {
    fn slice(&mut self, kind: Kind, record: &Record) -> Result<Slice, Fault> {
        let correlation = record.correlation_id.internal;
        let operation = self.domains.get(record.kind).and_then(|it| it.operations.get(record.operation));
        let name = match kind {
            Kind::Kernel => self.symbols.get(&record.dispatch_info.kernel_id),
            Kind::Marker => self.messages.get(&correlation).or(operation),
            Kind::Call | Kind::Copy => operation,
        };
        let name = name.ok_or_else(|| {
            Fault::unreadable("it has a record before that record's name")
                .fix("use the file as the profiler wrote it.")
        })?;
        let agent = |handle: Handle| self.agents.get(&handle).copied().unwrap_or(handle.handle as u32);
        let place = match kind {
            Kind::Kernel => agent(record.dispatch_info.agent_id),
            Kind::Copy if name.ends_with("TO_HOST") => agent(record.src_agent_id),
            Kind::Copy => agent(record.dst_agent_id),
            Kind::Call | Kind::Marker => record.thread_id as u32,
        };
        // A time that is missing becomes one that the collector refuses.
        let [start, end] =
            [record.start_timestamp, record.end_timestamp].map(|time| time.unwrap_or(u64::MAX));
        Ok(Slice { start, end, correlation, name: self.collector.name(kind, name.as_bytes())?, place })
    }

    fn add_counters(&mut self, mut dispatch: CountedDispatch) -> Result<(), Fault> {
        let slice = self.slice(Kind::Kernel, &dispatch.dispatch_data)?;
        self.counted.push(slice);
        if !self.collector.wants(&slice) {
            return Ok(());
        }
        dispatch.records.sort_by_key(|value| value.counter_id.handle);
        for instances in dispatch.records.chunk_by(|a, b| a.counter_id == b.counter_id) {
            let name = self.counters.get(&instances[0].counter_id).map_or("(unnamed)", String::as_str);
            let (counter, _) = self.collector.counter(slice.name, name.as_bytes())?;
            counter.dispatches += 1;
            counter.total += instances.iter().map(|instance| instance.value).sum::<f64>();
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ProcessTrace, Fault> {
        if self.collector.part.table(Kind::Kernel).count == 0 {
            self.counted.into_iter().try_for_each(|slice| self.collector.add(Kind::Kernel, slice))?;
        }
        Ok(self.collector.finish())
    }
}

/// Where in the file a value stands.
#[derive(Clone, Copy)]
enum Place {
    Top,
    Processes,
    Process,
    Symbols,
    Tables,
    Records(Kind),
    Counters,
}

struct Reader<'a> {
    ask: &'a Ask,
    process: Process,
    parts: Vec<ProcessTrace>,
    fault: Option<Fault>,
}

impl Reader<'_> {
    /// Carries a fault of ours past the parser.
    fn pass<T, E: Error>(&mut self, result: Result<T, Fault>) -> Result<T, E> {
        result.map_err(|fault| {
            self.fault = Some(fault);
            E::custom("")
        })
    }
}

/// Reads the value at one place.
struct At<'a, 'b>(&'a mut Reader<'b>, Place);

impl<'de> DeserializeSeed<'de> for At<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for At<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of rocprofv3's")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(reader, place) = self;
        while let Some(key) = map.next_key::<String>()? {
            let inner = match (place, key.as_str()) {
                (Place::Top, "rocprofiler-sdk-tool") => Place::Processes,
                (Place::Process, "kernel_symbols") => Place::Symbols,
                (Place::Process, "buffer_records" | "callback_records") => Place::Tables,
                (Place::Process, _) => {
                    read_names(&mut reader.process, &key, &mut map)?;
                    continue;
                }
                (Place::Tables, "counter_collection") => Place::Counters,
                (Place::Tables, "kernel_dispatch") => Place::Records(Kind::Kernel),
                (Place::Tables, "memory_copy") => Place::Records(Kind::Copy),
                (Place::Tables, "marker_api") => Place::Records(Kind::Marker),
                (Place::Tables, api) if api.ends_with("_api") => Place::Records(Kind::Call),
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            map.next_value_seed(At(reader, inner))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self(reader, place) = self;
        match place {
            Place::Processes => loop {
                reader.process.collector = Collector::new(reader.ask, reader.parts.len().to_string());
                if list.next_element_seed(At(reader, Place::Process))?.is_none() {
                    break;
                }
                let part = std::mem::take(&mut reader.process).finish();
                let part = reader.pass(if reader.parts.len() < MOST_PROCESSES {
                    part
                } else {
                    Err(Fault::too_many_processes())
                })?;
                reader.parts.push(part);
            },
            Place::Symbols => {
                while let Some(symbol) = list.next_element::<Symbol>()? {
                    reader.process.symbols.insert(symbol.kernel_id, symbol.formatted_kernel_name);
                }
            }
            Place::Records(kind) => {
                while let Some(record) = list.next_element()? {
                    let process = &mut reader.process;
                    let added = process.slice(kind, &record).and_then(|it| process.collector.add(kind, it));
                    reader.pass(added)?;
                }
                if kind == Kind::Kernel {
                    reader.process.collector.close_kernels();
                }
            }
            Place::Counters => {
                while let Some(dispatch) = list.next_element()? {
                    let added = reader.process.add_counters(dispatch);
                    reader.pass(added)?;
                }
            }
            Place::Top | Place::Process | Place::Tables => {
                while list.next_element::<IgnoredAny>()?.is_some() {}
            }
        }
        Ok(())
    }
}

/// Reads one of the small tables that come before a process's records.
fn read_names<'de, A: MapAccess<'de>>(process: &mut Process, key: &str, map: &mut A) -> Result<(), A::Error> {
    let part = &mut process.collector.part;
    match key {
        "metadata" => {
            let Metadata { pid, node, command } = map.next_value()?;
            let program = command.first().and_then(|path| path.split(' ').next()?.rsplit('/').next());
            (part.pid, part.program) = (pid, program.map(|name| clipped(name, 255)));
            part.host = node.hostname.map(|name| clipped(&name, 255));
        }
        "agents" => {
            for agent in map.next_value::<Vec<AgentInfo>>()?.into_iter().take(4096) {
                let (id, index) = (agent.logical_node_id, agent.logical_node_type_id);
                let model = agent.product_name.map(|name| clipped(&name, 255));
                process.agents.insert(agent.id, id);
                part.agents.extend((agent.r#type == GPU).then_some(Agent { id, index, model }));
            }
        }
        "counters" => {
            process
                .counters
                .extend(map.next_value::<Vec<CounterInfo>>()?.into_iter().map(|it| (it.id, it.name)));
        }
        "strings" => {
            let strings: Strings = map.next_value()?;
            process.domains = strings.buffer_records;
            process.messages.extend(strings.marker_api.into_iter().map(|it| (it.key, it.value)));
        }
        _ => drop(map.next_value::<IgnoredAny>()?),
    }
    Ok(())
}

/// The processes of a JSON file.
pub fn read(input: impl Read, ask: &Ask) -> Result<Vec<ProcessTrace>, Fault> {
    let mut reader = Reader { ask, process: Process::default(), parts: Vec::new(), fault: None };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, input));
    let parsed = At(&mut reader, Place::Top).deserialize(&mut parser).and_then(|()| parser.end());
    match (reader.fault, parsed) {
        (Some(fault), _) => Err(fault),
        (None, Err(error)) if error.is_eof() => Err(Fault::unreadable("it is cut short")
            .fix("copy it again, or see whether the disk was full during the capture.")),
        (None, Err(error)) => {
            // The parser's own words may quote the job's command line.
            Err(Fault::unreadable(format!(
                "it is not the JSON that rocprofv3 writes, in line {} at column {}",
                error.line(),
                error.column()
            )))
        }
        (None, Ok(())) if reader.parts.is_empty() => {
            Err(Fault::Foreign("it is JSON, but not rocprofv3's".into()))
        }
        (None, Ok(())) => Ok(reader.parts),
    }
}
