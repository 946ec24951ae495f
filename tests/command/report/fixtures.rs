//! Writes traces in AMD's two formats.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde_json::Value;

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
        const CALLS: &str = "Domain,Function,Process_Id,Thread_Id";
        fs::create_dir_all(directory).unwrap();
        let files = [
            (Kind::Kernel, "kernel", "Kind,Agent_Id,Queue_Id,Kernel_Name"),
            (Kind::Call, "hip_api", CALLS),
            (Kind::Marker, "marker_api", CALLS),
            (Kind::Copy, "memory_copy", "Kind,Direction,Source_Agent_Id,Destination_Agent_Id"),
        ];
        for (kind, file, titles) in files {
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
        let agents =
            "Node_Id,Logical_Node_Id,Agent_Type,Product_Name\n0,0,CPU,EPYC\n1,1,GPU,MI300X\n2,2,GPU,MI300X\n";
        fs::write(directory.join(format!("{pid}_agent_info.csv")), agents).unwrap();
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
