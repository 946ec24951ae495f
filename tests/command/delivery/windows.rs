//! One window has one number, and an output directory gives out no number twice.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{captures, job_with_tmpdir, record_in, staged_output};
use crate::support::{BINARY, Run, capture};
use attach_lib::{Event, Group, Interrupt, Options, Selection};
use elf_fixtures::{Job, scratch_dir};

/// The numbers of a job's captures, in order.
fn numbers(job: &Job, out: impl AsRef<Path>) -> Vec<u32> {
    let start = format!("-pid{}-capture", job.pid());
    let number = |path: &Path| path.to_str()?.rsplit_once(&start)?.1.parse().ok();
    let mut numbers: Vec<_> = captures(out).iter().filter_map(|path| number(path)).collect();
    numbers.sort();
    numbers
}

#[test]
fn a_process_that_joins_later_shares_the_windows_number() {
    let ([(early, _a), (late, _b)], out) = ([(); 2].map(|()| job_with_tmpdir()), scratch_dir());
    capture(&early).args("--cycles 2 -d").arg(out.path()).exits(0);
    capture(&early).args(format!("--pid {} --cycles 2 -d", late.pid())).arg(out.path()).exits(0);
    assert_eq!((numbers(&early, &out), numbers(&late, &out)), (vec![1, 2, 3, 4], vec![3, 4]));
}

#[test]
fn a_number_is_not_used_again_after_its_window_is_removed() {
    let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
    for expected in 1..=3 {
        capture(&job).arg("-d").arg(out.path()).exits(0);
        assert_eq!(record_in(&out)["window"], expected);
        fs::remove_dir_all(&captures(&out)[0]).unwrap();
    }
}

#[test]
fn captures_that_were_never_counted_are_passed() {
    let ((job, _temporary), out) = (job_with_tmpdir(), scratch_dir());
    fs::create_dir(out.path().join("other-pid1-capture7")).unwrap();
    capture(&job).arg("-d").arg(out.path()).exits(0);
    let taken = out.path().join(format!("{}-pid{}-capture9", attach_lib::internal::host_name(), job.pid()));
    fs::write(&taken, "mine").unwrap();
    capture(&job).arg("-d").arg(out.path()).exits(0);
    assert_eq!((numbers(&job, &out), fs::read(taken).unwrap()), (vec![8, 9, 10], b"mine".into()));

    // Without a counter that can be used, the names alone decide.
    fs::remove_dir_all(out.path().join(".rocattach-windows")).unwrap();
    fs::write(out.path().join(".rocattach-windows"), "").unwrap();
    capture(&job).arg("-d").arg(out.path()).exits(0);
    assert_eq!(numbers(&job, &out), [8, 9, 10, 11]);
}

fn group(job: &Job, out: &Path) -> Group {
    let mut selection = Selection::default();
    selection.pids.push(job.pid());
    let plan = Options::new().output_directory(out).plan().unwrap();
    Group::check(&selection, &plan, &Interrupt::default(), |_, event| succeed(event))
}

fn succeed(event: Event) {
    assert!(!matches!(event, Event::Failed(_)), "{event:?}");
}

fn cycle(group: &mut Group) {
    group.attach(|_, event| succeed(event));
    group.detach(|_, event| succeed(event));
}

#[test]
fn groups_can_agree_on_a_number_and_merged_ones_share_it() {
    let ([(one, _a), (two, _b)], out) = ([(); 2].map(|()| job_with_tmpdir()), scratch_dir());
    let [mut first, mut second] = [&one, &two].map(|job| group(job, out.path()));
    assert_eq!(first.next_window(), 1);
    cycle(&mut first);
    assert_eq!((first.next_window(), second.next_window()), (2, 2));
    for group in [&mut first, &mut second] {
        group.set_next_window(attach_lib::internal::WindowPlan { number: Some(5), ..Default::default() });
        cycle(group);
        cycle(group);
    }
    let mut merged = group(&one, out.path());
    merged.merge(group(&two, out.path()));
    cycle(&mut merged);
    assert_eq!((numbers(&one, &out), numbers(&two, &out)), (vec![1, 5, 6, 7], vec![5, 6, 7]));
}

#[test]
fn cycles_use_up_no_descriptors() {
    let (job, _temporary) = job_with_tmpdir();
    for out in [scratch_dir(), staged_output()] {
        let mut limited = Command::new("prlimit");
        limited.args(["--nofile=64", BINARY]);
        Run::of(limited, format!("--pid {} --duration 0s --cycles 100 -d", job.pid()))
            .arg(out.path())
            .exits(0);
        assert_eq!(numbers(&job, &out), Vec::from_iter(1..=100));
    }
}
