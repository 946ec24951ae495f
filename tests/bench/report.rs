//! The report's time and memory, on a real training rank's kernels repeated up to the wanted count.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use elf_fixtures::scratch_dir;
use rusqlite::{Connection, OpenFlags};

use crate::measure::{Bench, Measurement, compare, earlier_build, medians, peak_memory, time};
use crate::release;

pub const ALL: [Measurement; 3] = [
    ("a report on a million kernels", speed),
    ("a report's memory at ten million kernels", memory),
    ("a report's memory for many ranks and many windows", many),
];

fn kernels_table(connection: &Connection) -> String {
    let name = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'rocpd_kernel_dispatch%'";
    connection.query_row(name, [], |row| row.get(0)).unwrap()
}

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
    let table = kernels_table(&connection);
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
    if let Some(earlier) = earlier_build() {
        let [now, before] =
            medians(9, [&mut || time(report(&binary, &path)), &mut || time(report(&earlier, &path))]);
        compare(("this build", now), ("the earlier one", before));
    }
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

/// The ranks and the windows are links to one file, which has every 16th of the real kernels and each of their names.
fn many(_: &Bench) {
    let (binary, directory) = (release::binary(), scratch_dir());
    let Some(path) = database(directory.path(), 0) else { return };
    let connection = Connection::open(&path).unwrap();
    let table = kernels_table(&connection);
    let firsts = format!("SELECT min(id) FROM {table} GROUP BY kernel_id");
    connection
        .execute_batch(&format!("DELETE FROM {table} WHERE id % 16 > 0 AND id NOT IN ({firsts})"))
        .unwrap();
    for (ranks, windows) in [(2560, 1), (8, 1), (8, 1000)] {
        let output = directory.path().join(format!("{ranks}-{windows}"));
        for (pid, window) in (1..=ranks).flat_map(|pid| (1..=windows).map(move |window| (pid, window))) {
            let capture = output.join(format!("node-pid{pid}-capture{window}"));
            std::fs::create_dir_all(&capture).unwrap();
            std::fs::hard_link(&path, capture.join("1_results.db")).unwrap();
        }
        let mut command = report(&binary, &output);
        command.args(["--json", "--window", "all"]);
        println!("  {ranks} ranks in {windows} windows: {:.0} MB", peak_memory(&command));
    }
}
