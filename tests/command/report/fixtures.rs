//! Writes traces in AMD's three formats.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{Run, rocattach};

pub const RCCL: &str = "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)";
pub const SECRET: &str = "hf_0123456789abcdefSECRET";
pub const SUFFIX: &str = "_0000_aaaa";
/// Where the times of a trace start.
pub const BOOT: i64 = 5_000_000_000_000;

/// The tables of schema 3, with the columns that matter.
const SCHEMA: &str = r#"
    CREATE TABLE rocpd_metadata@ (id INTEGER PRIMARY KEY, tag TEXT, value TEXT);
    CREATE TABLE rocpd_string@ (id INTEGER PRIMARY KEY, string TEXT UNIQUE);
    CREATE TABLE rocpd_info_node@ (id INTEGER PRIMARY KEY, hostname TEXT);
    CREATE TABLE rocpd_info_process@ (id INTEGER PRIMARY KEY, nid, pid, command TEXT, environment JSONB);
    CREATE TABLE rocpd_info_agent@ (id INTEGER PRIMARY KEY, type TEXT, type_index, name TEXT, product_name TEXT);
    CREATE TABLE rocpd_info_kernel_symbol@ (id INTEGER PRIMARY KEY, kernel_name TEXT, display_name TEXT);
    CREATE TABLE rocpd_info_pmc@ (id INTEGER PRIMARY KEY, name TEXT, symbol TEXT);
    CREATE TABLE rocpd_event@ (id INTEGER PRIMARY KEY, category_id, stack_id, correlation_id DEFAULT 0, extdata);
    CREATE TABLE rocpd_pmc_event@ (id INTEGER PRIMARY KEY, event_id, pmc_id, value REAL);
    CREATE TABLE rocpd_track@ (id INTEGER PRIMARY KEY, pid, tid);
    CREATE TABLE rocpd_sample@ (id INTEGER PRIMARY KEY, track_id, timestamp, event_id);
    CREATE TABLE rocpd_region@ (id INTEGER PRIMARY KEY, pid, tid, start, "end", name_id, event_id);
    CREATE TABLE rocpd_kernel_dispatch@ (id INTEGER PRIMARY KEY, pid, agent_id, kernel_id, start, "end", event_id);
    CREATE TABLE rocpd_memory_copy@ (id INTEGER PRIMARY KEY, pid, start, "end", name_id, dst_agent_id, src_agent_id, event_id);
    INSERT INTO rocpd_metadata@ VALUES (1, 'schema_version', '3');
    INSERT INTO rocpd_info_node@ VALUES (1, 'node1');
    INSERT INTO rocpd_info_agent@ VALUES (0, 'CPU', 0, 'EPYC', 'EPYC'), (1, 'GPU', 0, 'gfx942', 'MI300X'), (2, 'GPU', 1, 'gfx942', 'MI300X');
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kernel,
    Call,
    Marker,
    Copy,
}

#[derive(Clone)]
pub struct Record {
    pub kind: Kind,
    pub name: String,
    pub start: i64,
    pub end: i64,
    /// The agent or the thread.
    pub place: i64,
    pub correlation: i64,
}

/// What one process did.
#[derive(Clone, Default)]
pub struct Trace {
    pub rank: Option<u32>,
    pub records: Vec<Record>,
}

impl Trace {
    /// Adds a record on GPU 0 or thread 1, with times from [`BOOT`].
    pub fn add(&mut self, kind: Kind, name: &str, start: i64, end: i64) -> &mut Record {
        self.records.push(Record {
            kind,
            name: name.into(),
            start: BOOT + start,
            end: BOOT + end,
            place: 1,
            correlation: 0,
        });
        self.records.last_mut().unwrap()
    }

    /// A trace with these kernels.
    pub fn of(kernels: &[(&str, i64, i64)]) -> Self {
        let mut trace = Self::default();
        for (name, start, end) in kernels {
            trace.add(Kind::Kernel, name, *start, *end);
        }
        trace
    }

    /// Writes `<pid>_results.db` into a directory.
    pub fn database(&self, directory: &Path, pid: u32) -> PathBuf {
        fs::create_dir_all(directory).unwrap();
        let path = directory.join(format!("{pid}_results.db"));
        self.add_tables(&path, SUFFIX, pid);
        path
    }

    /// Adds a set of tables to a database.
    pub fn add_tables(&self, path: &Path, suffix: &str, pid: u32) {
        let db = Connection::open(path).unwrap();
        db.execute_batch(&format!("PRAGMA synchronous = OFF; BEGIN; {}", SCHEMA.replace('@', suffix)))
            .unwrap();
        let insert = |sql: &str, values: &[&dyn rusqlite::ToSql]| -> i64 {
            let sql = format!("INSERT INTO rocpd_{} RETURNING id", sql.replace('@', suffix));
            db.query_row(&sql, values, |row| row.get(0)).unwrap()
        };
        let string = |text: &str| {
            insert("string@ (string) VALUES (?1) ON CONFLICT DO UPDATE SET string = ?1", &[&text])
        };
        // It is long enough to overflow into pages of its own, as real ones do.
        let mut environment =
            serde_json::json!({"A": "a".repeat(9000), "HF_TOKEN": SECRET, "Z": "z".repeat(9000)});
        if let Some(rank) = self.rank {
            environment["RANK"] = rank.to_string().into();
        }
        let command = format!("/usr/bin/python3 serve.py --api-key {}", SECRET.to_lowercase());
        insert("info_process@ VALUES (?1, 1, ?1, ?2, ?3)", &[&pid, &command, &environment.to_string()]);
        for Record { kind, name, start, end, place, correlation } in &self.records {
            let (category, data) = match kind {
                Kind::Kernel => ("KERNEL_DISPATCH", "{}".into()),
                Kind::Call => ("HIP_RUNTIME_API_EXT", "{}".into()),
                Kind::Copy => ("MEMORY_COPY", "{}".into()),
                Kind::Marker => ("MARKER_CORE_RANGE_API", serde_json::json!({"message": name}).to_string()),
            };
            let event = insert("event@ VALUES (NULL, ?, ?, 0, ?)", &[&string(category), correlation, &data]);
            match (kind, start == end) {
                (Kind::Kernel, _) => {
                    // Each GPU has its own symbol for a kernel.
                    let id = string(name) * 10 + place;
                    insert(
                        "info_kernel_symbol@ VALUES (?1, 'k.kd', ?2) ON CONFLICT DO UPDATE SET id = ?1",
                        &[&id, name],
                    );
                    insert(
                        "kernel_dispatch@ VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                        &[&pid, place, &id, start, end, &event],
                    )
                }
                (Kind::Copy, _) => insert(
                    "memory_copy@ VALUES (NULL, ?, ?, ?, ?, ?, 0, ?)",
                    &[&pid, start, end, &string(name), place, &event],
                ),
                (_, true) => {
                    let track = insert("track@ VALUES (NULL, ?, ?)", &[&pid, place]);
                    insert("sample@ VALUES (NULL, ?, ?, ?)", &[&track, start, &event])
                }
                (_, false) => {
                    let name = string(if *kind == Kind::Marker { "roctxThreadRangeA" } else { name });
                    insert(
                        "region@ VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                        &[&pid, place, start, end, &name, &event],
                    )
                }
            };
        }
        db.execute_batch("COMMIT").unwrap();
    }

    /// Writes the CSV files into a directory, and returns that of the kernels.
    pub fn csv(&self, directory: &Path, pid: u32) -> PathBuf {
        let path = self.csv_of(4, directory, pid);
        let agents =
            "Node_Id,Logical_Node_Id,Agent_Type,Product_Name\n0,0,CPU,EPYC\n1,1,GPU,MI300X\n2,2,GPU,MI300X\n";
        fs::write(directory.join(format!("{pid}_agent_info.csv")), agents).unwrap();
        path
    }

    /// Writes the CSV file of the kernels alone.
    pub fn kernels_csv(&self, directory: &Path, pid: u32) -> PathBuf {
        self.csv_of(1, directory, pid)
    }

    /// Writes `<pid>_results.json` into a directory.
    pub fn json(&self, directory: &Path, pid: u32) -> PathBuf {
        let mut names: Vec<_> = self.records.iter().map(|record| &record.name).collect();
        names.sort();
        names.dedup();
        let table = |kind| {
            Value::from_iter(self.records.iter().filter(|record| record.kind == kind).map(|record| {
                let (name, agent) = (names.binary_search(&&record.name).unwrap(), json!({"handle": 500 + record.place}));
                json!({"kind": 0, "operation": name, "thread_id": record.place, "start_timestamp": record.start, "end_timestamp": record.end,
                    "dst_agent_id": agent, "dispatch_info": {"agent_id": agent, "kernel_id": name}})
            }))
        };
        let agents = json!([{"id": {"handle": 501}, "type": 2, "logical_node_id": 1, "logical_node_type_id": 0, "product_name": "MI300X"}]);
        let symbols = Value::from_iter(
            names
                .iter()
                .enumerate()
                .map(|(id, name)| json!({"kernel_id": id, "formatted_kernel_name": name})),
        );
        let [kernels, calls, markers, copies] =
            [Kind::Kernel, Kind::Call, Kind::Marker, Kind::Copy].map(table);
        let strings = json!({"buffer_records": [{"operations": names}]});
        // The order of the keys is AMD's.
        let text = format!(
            r#"{{"rocprofiler-sdk-tool":[{{"metadata":{{"pid":{pid}}},"agents":{agents},"strings":{strings},"kernel_symbols":{symbols},
            "buffer_records":{{"kernel_dispatch":{kernels},"hip_api":{calls},"marker_api":{markers},"memory_copy":{copies}}}}}]}}"#
        );
        let path = directory.join(format!("{pid}_results.json"));
        fs::write(&path, text).unwrap();
        path
    }

    fn csv_of(&self, kinds: usize, directory: &Path, pid: u32) -> PathBuf {
        const CALLS: &str = "Domain,Function,Process_Id,Thread_Id";
        fs::create_dir_all(directory).unwrap();
        let files = [
            (Kind::Kernel, "kernel", "Kind,Agent_Id,Queue_Id,Kernel_Name"),
            (Kind::Call, "hip_api", CALLS),
            (Kind::Marker, "marker_api", CALLS),
            (Kind::Copy, "memory_copy", "Kind,Direction,Source_Agent_Id,Destination_Agent_Id"),
        ];
        for (kind, file, titles) in files.into_iter().take(kinds) {
            let mut text =
                format!("\"{titles},Correlation_Id,Start_Timestamp,End_Timestamp\"\n").replace(',', "\",\"");
            for Record { name, start, end, place, correlation, .. } in
                self.records.iter().filter(|record| record.kind == kind)
            {
                text += &match kind {
                    Kind::Kernel => format!(r#""KERNEL_DISPATCH","Agent {place}",1,"{name}""#),
                    Kind::Call => format!(r#""HIP_RUNTIME_API_EXT","{name}",{pid},{place}"#),
                    Kind::Marker => format!(r#""MARKER_CORE_RANGE_API","{name}",{pid},{place}"#),
                    Kind::Copy => format!(r#""MEMORY_COPY","{name}","Agent 0","Agent {place}""#),
                };
                text += &format!(",{correlation},{start},{end}\n");
            }
            fs::write(directory.join(format!("{pid}_{file}_trace.csv")), text).unwrap();
        }
        directory.join(format!("{pid}_kernel_trace.csv"))
    }
}

/// A trace with a little of everything.
pub fn mixed() -> Trace {
    let mut trace = Trace { rank: Some(3), ..Trace::default() };
    trace.add(Kind::Marker, "step", 0, 900);
    trace.add(Kind::Marker, "checkpoint", 950, 950);
    trace.add(Kind::Call, "hipLaunchKernel", 10, 20).correlation = 1;
    trace.add(Kind::Call, "hipGraphLaunch", 30, 60).correlation = 2;
    trace.add(Kind::Copy, "MEMORY_COPY_HOST_TO_DEVICE", 70, 90);
    // The rows are not in the order of time.
    trace.add(Kind::Kernel, "void ns::gemm<1, 2>(int)", 800, 1100).correlation = 2;
    trace.add(Kind::Kernel, "void ns::gemm<1, 2>(int)", 100, 200).correlation = 1;
    trace.add(Kind::Kernel, "relu", 150, 300).correlation = 2;
    trace.add(Kind::Kernel, RCCL, 250, 500);
    trace
}

/// Makes a capture's directory, with a record unless that is null.
pub fn capture(output: &Path, pid: u32, window: u32, record: Value) -> PathBuf {
    let directory = output.join(format!("node1-pid{pid}-capture{window}"));
    fs::create_dir_all(&directory).unwrap();
    if !record.is_null() {
        fs::write(directory.join(".rocattach-capture.json"), record.to_string()).unwrap();
    }
    directory
}

/// The record of a whole capture that began at [`BOOT`], so many seconds into 2026, and went on for so many ms.
pub fn timed_record(window: u32, rank: u32, start: u32, length: u32) -> Value {
    let start = std::time::Duration::from_secs(1_767_225_600 + u64::from(start));
    let time = |ms: u32| {
        humantime::format_rfc3339_millis(
            std::time::UNIX_EPOCH + start + std::time::Duration::from_millis(ms.into()),
        )
    };
    json!({"version": 2, "outcome": "whole", "window_id": format!("a-{window}"), "rank": rank, "attached_at": time(0).to_string(),
        "ending_at": time(length).to_string(), "clock": {"boottime_ns": BOOT, "realtime_ns": start.as_nanos() as u64}})
}

/// Runs SQL on a database. `@` stands for the suffix of its tables.
pub fn edit(path: &Path, sql: &str) {
    Connection::open(path).unwrap().execute_batch(&sql.replace('@', SUFFIX)).unwrap();
}

/// `rocattach report PATH`.
pub fn report(path: impl AsRef<Path>) -> Run {
    rocattach("report").arg(path.as_ref())
}

/// The JSON of a report that succeeds.
#[track_caller]
pub fn json(path: impl AsRef<Path>) -> Value {
    report(path).arg("--json").exits(0).json()
}

/// Whether a file holds some text.
pub fn holds(path: &Path, text: &str) -> bool {
    fs::read(path).unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes())
}

/// The folder of AMD's real files.
pub fn real_traces() -> PathBuf {
    Path::new(&std::env::var_os("ROCATTACH_TEST_DATA").expect("ROCATTACH_TEST_DATA is set")).join("traces")
}

/// Unpacks the real training rank into a directory.
pub fn training(directory: &Path) -> PathBuf {
    let path = directory.join("908_results.db");
    let mut gzip = std::process::Command::new("gzip");
    gzip.arg("-dc")
        .arg(real_traces().join("training/908_results.db.gz"))
        .stdout(fs::File::create(&path).unwrap());
    assert!(gzip.status().unwrap().success());
    path
}
