//! Getting results out of a job: a large one, and very many.

use std::process::Command;
use std::time::{Duration, Instant};

use attach_lib::{Event, Group, Interrupt, Options, Selection};
use elf_fixtures::{Process, files_under, scratch_dir};
use tempfile::TempDir;

use crate::measure::{Bench, Measurement, compare, medians, time};

pub const ALL: [Measurement; 3] =
    [("delivering 500 MB", large), ("cleaning 500 MB", cleaning), ("100,000 windows", many)];

fn large(bench: &Bench) {
    let temporary = scratch_dir();
    let job = bench.rocm.job().idle().env("TMPDIR", temporary.path()).spawn();
    let shell = |script: &str, paths: [&std::path::Path; 2]| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).args(paths);
        time(command)
    };
    // Both copy a file that the job has just written into its staging directory, and that is on the disk.
    let sample = |is_ours: bool| {
        let out = TempDir::with_prefix("%out%").unwrap();
        let mut start = bench.subcommand("start", &job);
        start.current_dir(&out).arg("--force").env("ROCP_STANDIN_ATTACH", "bytes:500000000");
        time(start);
        let staged = files_under(&temporary).into_iter().find(|file| file.extension().is_some()).unwrap();
        shell(r#"sync "$0""#, [&staged, out.path()]);
        let copy =
            (!is_ours).then(|| shell(r#"cp "$0" "$1" && sync "$1""#, [&staged, &out.path().join("copy")]));
        let ours = time(bench.subcommand("stop", &job));
        assert!(files_under(&out).iter().all(|file| file.metadata().unwrap().len() > 0) && !staged.exists());
        copy.unwrap_or(ours)
    };
    let [ours, copy] = medians(7, [&mut || sample(true), &mut || sample(false)]);
    compare(("the whole `stop`", ours), ("cp and sync", copy));
}

/// A database that is copied out of the job's staging directory, with and without `--keep-environment`.
fn cleaning(bench: &Bench) {
    let (temporary, source) = (scratch_dir(), tempfile::NamedTempFile::new().unwrap());
    let fill = "CREATE TABLE rocpd_info_process (id INTEGER PRIMARY KEY, command, environment);
        INSERT INTO rocpd_info_process VALUES (1, 'job --key secret', json_object('TOKEN', hex(randomblob(9000))));
        CREATE TABLE rocpd_event AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 4600000)
        SELECT randomblob(100) FROM n";
    rusqlite::Connection::open(&source).unwrap().execute_batch(fill).unwrap();
    let job = bench.rocm.job().idle().env("TMPDIR", temporary.path()).spawn();
    let sample = |option: Option<&str>| {
        let (out, mut start, mut stop) = (
            TempDir::with_prefix("%out%").unwrap(),
            bench.subcommand("start", &job),
            bench.subcommand("stop", &job),
        );
        // So much output at once would otherwise count as traced calls that take the job's memory.
        start.current_dir(&out).arg("--force");
        time(start);
        let staged = job.getenv("ROCPROF_OUTPUT_PATH").unwrap() + "/1_results.db";
        std::fs::copy(&source, &staged).unwrap();
        std::fs::File::open(staged).unwrap().sync_all().unwrap();
        stop.args(option);
        time(stop)
    };
    let [clean, kept] = medians(7, [&mut || sample(None), &mut || sample(Some("--keep-environment"))]);
    compare(("the whole `stop`", clean), ("with --keep-environment", kept));
}

/// The library in this process. Every tenth capture stays in the output directory.
fn many(bench: &Bench) {
    const STRETCH: u32 = 10_000;
    // In memory, reserving the room for the tool's buffers would take most of the time.
    let (temporary, out) = (scratch_dir(), tempfile::tempdir_in("/dev/shm").unwrap());
    let job = bench.rocm.job().idle().env("TMPDIR", temporary.path()).spawn();
    let mut selection = Selection::default();
    selection.pids.push(job.pid());
    let plan = Options::new().output_directory(&out).plan().unwrap();
    let mut group = Group::check(&selection, &plan, &Interrupt::default(), |_, _| {});
    let us = Process::new(std::process::id() as i32);
    let mut stretch = || -> (Duration, String) {
        let start = Instant::now();
        for cycle in 0..STRETCH {
            let mut report = |_: Option<&_>, event| match event {
                Event::Failed(error) => panic!("{error}"),
                Event::Delivered(capture) if cycle % 10 > 0 => {
                    std::fs::remove_dir_all(capture.directory).unwrap()
                }
                _ => {}
            };
            group.attach(&mut report);
            group.detach(&mut report);
        }
        let held =
            format!("{} resident, {} descriptors", us.status("VmRSS").unwrap(), us.footprint().descriptors);
        (start.elapsed() / STRETCH, held)
    };
    let stretches: [_; 10] = std::array::from_fn(|_| stretch());
    assert_eq!(group.next_window(), 10 * STRETCH + 1);
    let [(first, early), .., (last, late)] = stretches;
    compare(("a cycle of the last 10,000", last), ("of the first", first));
    println!("  after 10,000: {early}; after 100,000: {late}");
}
