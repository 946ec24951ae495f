//! Getting results out of a job: a large one, and very many.

use std::process::Command;
use std::time::{Duration, Instant};

use attach_lib::{Event, Group, Interrupt, Options, Selection};
use elf_fixtures::{Process, files_under, scratch_dir};
use tempfile::TempDir;

use crate::measure::{Bench, Measurement, compare, medians, time};

pub const ALL: [Measurement; 2] = [("delivering 500 MB", large), ("100,000 windows", many)];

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
        start.current_dir(&out).env("ROCP_STANDIN_ATTACH", "bytes:500000000");
        time(start);
        let staged = files_under(&temporary).remove(0);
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

/// The library in this process. Every tenth capture stays in the output directory.
fn many(bench: &Bench) {
    const STRETCH: u32 = 10_000;
    let [temporary, out] = [(); 2].map(|()| tempfile::tempdir_in("/dev/shm").unwrap());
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
