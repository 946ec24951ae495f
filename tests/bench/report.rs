//! The report's time and memory, on a real training rank's kernels repeated up to the wanted count.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use elf_fixtures::scratch_dir;
use rusqlite::{Connection, OpenFlags};

use crate::measure::{Bench, Measurement, compare, medians, peak_memory, time};
use crate::release;

pub const ALL: [Measurement; 2] =
    [("a report on a million kernels", speed), ("a report's memory at ten million kernels", memory)];

/// A database of `count` kernels in `directory`, if the test data is there.
fn database(directory: &Path, count: u64) -> Option<PathBuf> {
    let Some(data) = std::env::var_os("ROCATTACH_TEST_DATA") else {
        println!("  NOT MEASURED: it needs ROCATTACH_TEST_DATA");
        return None;
    };
    let path = directory.join("0_results.db");
    let packed = Path::new(&data).join("traces/training/908_results.db.gz");
    assert!(
        Command::new("gzip")
            .arg("-dc")
            .arg(packed)
            .stdout(File::create(&path).unwrap())
            .status()
            .unwrap()
            .success()
    );
    let connection = Connection::open(&path).unwrap();
    let name = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'rocpd_kernel_dispatch%'";
    let table: String = connection.query_row(name, [], |row| row.get(0)).unwrap();
    let script = format!(
        r#"PRAGMA foreign_keys = OFF; PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY;
           CREATE TEMP TABLE round AS SELECT * FROM {table}"#
    );
    connection.execute_batch(&script).unwrap();
    let size = r#"SELECT count(*), max(id), max("end") - min(start) FROM round"#;
    let (rows, last, span): (i64, i64, i64) = connection.query_row(size, [], |row| row.try_into()).unwrap();
    let mut missing = count as i64 - rows;
    while missing > 0 {
        let script = format!(
            r#"UPDATE round SET id = id + {last}, start = start + {span}, "end" = "end" + {span};
               INSERT INTO {table} SELECT * FROM round LIMIT {missing}"#
        );
        connection.execute_batch(&script).unwrap();
        missing -= rows;
    }
    Some(path)
}

fn report(binary: &Path, path: &Path) -> Command {
    let mut command = Command::new(binary);
    command.arg("report").arg(path).current_dir("/");
    command
}

fn speed(_: &Bench) {
    let (binary, directory) = (release::binary(), scratch_dir());
    let Some(path) = database(directory.path(), 1_000_000) else { return };
    let mut view = || -> Duration {
        let start = Instant::now();
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        let mut statement = connection.prepare("SELECT * FROM top_kernels").unwrap();
        assert!(statement.query_map([], |_| Ok(())).unwrap().count() > 0);
        start.elapsed()
    };
    let [view, one] = medians(5, [&mut view, &mut || time(report(&binary, &path))]);
    compare(("the view top_kernels", view), ("the report", one));
    for rank in 1..4 {
        std::fs::copy(&path, path.with_file_name(format!("{rank}_results.db"))).unwrap();
    }
    let [four, one] =
        medians(5, [&mut || time(report(&binary, directory.path())), &mut || time(report(&binary, &path))]);
    let files = format!("four such files on {} cores", std::thread::available_parallelism().unwrap());
    compare((&files, four), ("one", one));
}

fn memory(_: &Bench) {
    let binary = release::binary();
    for count in [1_000_000, 10_000_000] {
        let directory = scratch_dir();
        let Some(path) = database(directory.path(), count) else { return };
        let (memory, time) = (peak_memory(&report(&binary, &path)), time(report(&binary, &path)));
        println!("  {count} kernels: {memory:.1} MB, {time:.2?}");
    }
}
