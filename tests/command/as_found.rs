//! A capture leaves the job as it found it: its children, its files, and all else after many.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Run, assert_checkpoints, both_installs, capture, start, stop};
use elf_fixtures::{Install, Job, Process, files_under, scratch_dir, wait_until};

fn contents(directory: &Path) -> BTreeMap<PathBuf, String> {
    files_under(directory).into_iter().map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

fn has_the_sdk(process: &Process) -> bool {
    String::from_utf8_lossy(&process.maps()).contains("librocprofiler-sdk.so")
}

#[test]
fn programs_that_the_job_starts_run_as_without_us() {
    for during_the_capture in [false, true] {
        let job = Install::new().job().spawn();
        let started = start(&job).args("--kernel-trace -o run").exits(0);
        let early_child = during_the_capture.then(|| job.start_child());
        stop(&job).exits(0);
        let child = early_child.unwrap_or_else(|| job.start_child());
        let delivered = contents(&started.cwd());
        assert_eq!(delivered.len(), 1);

        assert!(!has_the_sdk(&child), "the child runs under the profiler");
        assert_eq!(capture(&child).args("--hip-trace").exits(0).files().len(), 1);
        assert_eq!(job.ask("child exit"), "bye");
        wait_until("the child to end", || !child.is_alive());
        assert_eq!(contents(&started.cwd()), delivered);
    }
}

/// Runs a capture that may be refused, and checks that the job can still start programs.
#[track_caller]
fn assert_exec_survives(job: &Job, run: Run) {
    let calls = job.calls();
    let ran = run.run();
    match ran.code {
        Some(0) => {}
        Some(2 | 3) => assert_eq!(job.calls(), calls, "refused, yet called"),
        _ => panic!("{ran:?}"),
    }
    assert_eq!(job.ask("run /bin/true"), "exit 0");
}

#[test]
fn one_large_setting_cannot_break_the_jobs_exec() {
    let (job, directory) = (Install::new().job().spawn(), scratch_dir());
    let file = directory.path().join("extra.yaml");
    let counter = |number| {
        format!(
            "  - name: MINE_{number:04}\n    description: Waves.\n    properties: []\n    definitions:\n    \
             - architectures: [gfx942]\n      expression: SQ_WAVES\n"
        )
    };
    let counters: String = (0..1200).map(counter).collect();
    assert!(counters.len() > 156_000);
    fs::write(&file, format!("rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n{counters}"))
        .unwrap();
    assert_exec_survives(&job, capture(&job).args("--pmc SQ_WAVES -E").arg(file));
}

#[test]
fn settings_that_add_up_cannot_break_the_jobs_exec() {
    // A quarter of the stack limit is the room for arguments and variables.
    let job = Install::new().job().wrapper(["sh", "-c", "ulimit -s 1024 && exec \"$@\"", "sh"]).spawn();
    for name in ["ROCP_A", "ROCP_B", "ROCP_C", "ROCP_D", "ROCP_E"] {
        assert_exec_survives(&job, capture(&job).env(name, "x".repeat(60_000)));
    }
}

#[test]
fn a_capture_does_not_depend_on_an_earlier_ones_directory() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let first = out.path().join("first");
    capture(&job).arg("-d").arg(&first).exits(0);
    fs::remove_dir_all(&first).unwrap();
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    assert!(!first.exists(), "the job made the first capture's directory again");

    // Unlike a read-only directory, a file in its place also stops root.
    fs::write(&first, "").unwrap();
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    job.assert_healthy();
}

#[test]
fn the_first_temporary_directory_is_checked_before_each_attach() {
    let (job, scratch) = (Install::new().job().spawn(), scratch_dir());
    let temporary = scratch.path().join("temporary");
    fs::create_dir(&temporary).unwrap();
    capture(&job).env("ROCPROF_TMPDIR", &temporary).exits(0);
    fs::remove_dir_all(&temporary).unwrap();
    fs::write(&temporary, "").unwrap();
    capture(&job).exits(3).says(&[temporary.to_str().unwrap()]);
    job.assert_healthy();
}

#[test]
fn the_jobs_exit_cannot_reach_a_delivered_file() {
    let job = Install::new().job().spawn();
    let ran = capture(&job).exits(0);
    let delivered = contents(&ran.cwd());
    assert!(job.finish().success());
    for (file, text) in delivered {
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn a_later_attach_without_an_output_path_cannot_reach_a_delivered_file() {
    let job = Install::new().job().spawn();
    let ran = capture(&job).args("-d out -o run").exits(0);
    let delivered = contents(&ran.cwd());
    assert_eq!(delivered.len(), 1);

    let mut command = Command::new(BINARY);
    command.arg0("rocprof-attach");
    let _later = Run::of(command, format!("-p {} -d 1", job.pid())).exits(0);
    assert!(job.finish().success());
    assert_eq!(contents(&ran.cwd()), delivered);
}

/// The names that a capture may leave in the job's environment.
fn is_the_profilers(name: &str) -> bool {
    name.starts_with("ROCP") || name.starts_with("ROCATTACH_") || name == "HSA_TOOLS_ROCPROFILER_V1_TOOLS"
}

#[test]
fn after_a_thousand_captures_the_job_is_as_before() {
    for rocm in both_installs() {
        let temporary = scratch_dir();
        let job = rocm.job().checkpoints_on_sigterm().env("TMPDIR", temporary.path()).spawn();
        let threads = job.threads();
        let masks = || threads.iter().map(|thread| thread.status("SigBlk")).collect::<Vec<_>>();
        let (dispositions, own_masks) = (job.dispositions(), masks());
        // A child can answer before the job has closed its pipe to that child.
        let descriptors = job.footprint().descriptors;
        let (variables, inherited) = (job.child_environ(), job.ask("child-inherits"));

        capture(&job).exits(0);
        let (footprint, names) = (job.footprint(), job.environ().len());
        for _ in 0..9 {
            assert_eq!(capture(&job).args("--cycles 111").exits(0).files().len(), 111);
        }
        assert_eq!(job.count("detached"), 1000);

        assert_eq!((job.footprint(), job.environ().len()), (footprint, names), "something grows");
        assert_eq!(footprint.descriptors, descriptors);
        assert_eq!([files_under(job.cwd()), files_under(temporary.path())].concat(), [] as [PathBuf; 0]);
        wait_until("the masks to be back", || masks() == own_masks);
        assert!(job.dispositions() == dispositions, "the handlers differ");
        assert_eq!(job.ask("child-inherits"), inherited);
        let mut now = job.child_environ();
        now.retain(|name, _| variables.contains_key(name) || !is_the_profilers(name));
        assert_eq!(now, variables);
        assert!(!has_the_sdk(&job.start_child()), "a child runs under the profiler");
        job.assert_healthy();
        assert_checkpoints(&job);
    }
}
