//! A trace in CSV, JSON or rocpd is refused, or gives figures that agree with each other.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../../src/report/read/mod.rs"]
mod read;

use read::{Fault, Format, HEAD, ProcessTrace, Task};
use rusqlite::{Connection, MAIN_DB};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for part in parts(file).unwrap_or_default() {
        for time in part.gpus.iter().map(|gpu| &gpu.time).chain([&part.time]) {
            assert_eq!(time.busy_ns + time.idle_ns, time.span_ns);
            assert!(time.compute_ns.max(time.communication_ns) <= time.busy_ns);
            assert!(time.exposed_communication_ns <= time.communication_ns);
        }
        for table in &part.tables {
            assert!(table.rows.iter().all(|row| row.min_ns <= row.max_ns && row.max_ns <= row.total_ns));
            assert!(table.slices.iter().all(|slice| slice.start <= slice.end));
            assert!(table.slices.iter().all(|slice| (slice.name as usize) < table.rows.len()));
        }
    }
});

fn parts(file: &[u8]) -> Result<Vec<ProcessTrace>, Fault> {
    let ask = Task::Slices.into();
    match Format::of(&file[..file.len().min(HEAD)], file.len() as u64)? {
        Format::Csv => return read::csv::read(file, &ask),
        Format::Json => return read::json::read(file, &ask),
        Format::Rocpd => {}
    }
    let mut connection = Connection::open_in_memory().unwrap();
    connection.deserialize_read_exact(MAIN_DB, file, file.len(), true).map_err(Fault::unreadable)?;
    read::rocpd::read(&connection, &ask)
}
