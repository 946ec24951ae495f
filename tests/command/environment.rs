//! The job's variables beside ours, and what becomes of ours in its children.

use std::process::Command;

use crate::support::{BINARY, Run, capture, rocattach, start, stop};
use elf_fixtures::{Install, Job, Preload, scratch_dir, wait_until};
use std::os::unix::process::CommandExt;

fn first_attaches_beside_getenv(jobs: usize) {
    let rocm = Install::new();
    for round in 0..jobs {
        let job = rocm.job().getenv_loop().spawn();
        let ran = capture(&job).run();
        assert_eq!(ran.code, Some(0), "job {round}: {}", ran.stderr);
        assert_eq!(job.ask("loop getenv"), "0 wrong", "job {round}");
    }
}

#[test]
fn a_thread_in_getenv_survives_a_first_attach() {
    first_attaches_beside_getenv(30);
}

#[test]
#[ignore = "needs a minute or two, which .ci/release has"]
fn a_thread_in_getenv_survives_a_thousand_first_attaches() {
    first_attaches_beside_getenv(1000);
}

#[test]
fn no_variable_that_the_job_sets_meanwhile_is_lost() {
    let rocm = Install::new();
    for round in 0..10 {
        let job = rocm.job().setenv_loop().env("LD_PRELOAD", Preload::LastingEnviron.build()).spawn();
        assert_eq!(capture(&job).args("--cycles 3").exits(0).files().len(), 3);
        assert_eq!(job.ask("loop setenv"), "0 lost", "job {round}");
    }
}

#[test]
fn the_environments_lock_is_taken_no_more_often_than_by_rocm_alone() {
    let rocm = Install::new();
    let counting = rocm.job().env("LD_PRELOAD", Preload::CountSetenv.build());
    let (alone, job) = (counting.spawn(), counting.spawn());
    for _ in 0..2 {
        assert_eq!(alone.ask(&format!("attach {}", rocm.tool().display())), "0");
        assert_eq!(alone.ask("detach"), "0");
        capture(&job).exits(0);
        let (ours, rocms) = (job.count("setenv"), alone.count("setenv"));
        assert!(ours <= rocms, "{ours} calls, where ROCm alone makes {rocms}");
    }
}

#[test]
fn a_detach_does_not_need_the_environments_lock() {
    let directory = scratch_dir();
    let fifo = directory.path().join("fifo");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let job = Install::new().job().env("LD_PRELOAD", Preload::SlowSetenv.build()).spawn();
    let started = start(&job).exits(0);
    job.ask(&format!("setenv SLOW_SETENV {}", fifo.display()));
    job.ask("start-loop setenv");
    wait_until("the lock to be held", || {
        job.thread_named("app-setenv").is_some_and(|thread| thread.state() == Some('S'))
    });
    stop(&job).args("--timeout 10s").exits(0);
    assert_eq!(started.files().len(), 1);
}

#[test]
fn a_change_just_before_the_swap_and_an_addition_just_after_both_stay() {
    let job = Install::new().job().spawn();
    job.ask("start-loop on-demand");
    for name in ["FIRST", "SECOND"] {
        let run = capture(&job).args(format!("-e {name}=1")).env("JOB_DIRECTORY", job.cwd());
        run.env("LD_PRELOAD", Preload::DemandVariables.build()).exits(0);
    }
    assert_eq!(job.ask("loop on-demand"), "0 lost");
}

/// How much of our mapping in the job is in memory.
fn size_of_our_mapping(job: &Job) -> String {
    let details = std::fs::read_to_string(format!("/proc/{}/smaps", job.pid())).unwrap();
    let base = job.getenv("ROCATTACH_STATE").unwrap().rsplit(';').next().unwrap().to_owned();
    let mut lines = details.lines().skip_while(|line| !line.starts_with(&base));
    lines.find(|line| line.starts_with("Rss:")).unwrap().into()
}

#[test]
fn later_captures_add_nothing_whatever_the_job_does_to_its_variables() {
    for command in ["setenv ADDED_# 1", "unsetenv ROCPROF_OUTPUT_PATH", "clearenv"] {
        let job = Install::new().job().spawn();
        let round = |number: usize| {
            job.ask(&command.replace('#', &number.to_string()));
            capture(&job).args("-e KEPT=yes").exits(0);
        };
        (0..4).for_each(round);
        let size = size_of_our_mapping(&job);
        (4..24).for_each(round);
        assert_eq!(size_of_our_mapping(&job), size, "{command}");
    }
}

#[test]
fn a_string_that_the_job_holds_is_never_overwritten() {
    let job = Install::new().job().spawn();
    capture(&job).args("-e HELD=first").exits(0);
    job.ask("hold HELD");
    let padding =
        |round: usize| Vec::from_iter((0..8).map(|n| format!("-eLARGE_{n}={round}{}", "x".repeat(100_000))));
    let refusal = (0..30)
        .map(|round| capture(&job).args(padding(round).join(" ")).run())
        .find(|ran| ran.code != Some(0));
    assert_eq!(job.ask("held"), "intact");
    refusal.unwrap().says(&["no room for further variables", "not touched"]);
    capture(&job).exits(0);
}

#[test]
fn the_jobs_entries_keep_their_order_and_come_first() {
    let job = Install::new().job().env("ROCPROF_STATS", "0").env("Z", "last").spawn();
    let names = || {
        Vec::from_iter(job.ask("environ").split(' ').map(|entry| entry.split('=').next().unwrap().to_owned()))
    };
    let before = names();
    capture(&job).args("--stats --cycles 2").exits(0);
    assert_eq!(names()[..before.len()], before);
}

/// `run` as a child of `job` would have it.
fn started_by(job: &Job, mut run: Run) -> Run {
    run.command.envs(job.child_environ());
    run
}

#[test]
fn what_an_attach_left_in_a_notebook_is_not_forwarded() {
    let (first, second) = (Install::new(), Install::new());
    let (notebook, job) = (first.job().env("ROCPROF_TRUNCATE_KERNELS", "1").spawn(), second.job().spawn());
    capture(&notebook)
        .args("--kernel-trace --kernel-include-regex gemm --cycles 2")
        .env("ROCP_OTHER", "1")
        .exits(0);
    // Only what differs from the leftovers is the user's word.
    let ran = started_by(&notebook, capture(&job)).env("ROCPROF_STATS", "1").exits(0);
    assert!(ran.files().len() == 1 && !ran.stderr.contains("warning"), "{ran:?}");

    let variables = job.environ();
    assert!(variables["ROCPROF_ATTACH_TOOL_LIBRARY"].starts_with(second.prefix().to_str().unwrap()));
    let is_set =
        ["ROCPROF_KERNEL_FILTER_INCLUDE_REGEX", "ROCP_OTHER", "ROCPROF_TRUNCATE_KERNELS", "ROCPROF_STATS"];
    assert_eq!(is_set.map(|name| variables.contains_key(name)), [false, false, true, true]);

    let mut amds = Command::new(BINARY);
    amds.arg0("rocprof-attach");
    started_by(&notebook, Run::of(amds, "-d 1")).exits(2).says(&["--pid"]);
}

#[test]
fn after_amds_attacher_no_variable_is_forwarded() {
    let rocm = Install::new();
    let (notebook, job) = (rocm.job().spawn(), rocm.job().spawn());
    notebook.ask(&format!("attach {} ROCPROF_OUTPUT_PATH=/nowhere", rocm.tool().display()));
    let dry_run = rocattach(format!("--pid {} --dry-run", job.pid()));
    let ran = started_by(&notebook, dry_run).exits(0).says(&["no ROCP* variable is forwarded"]);
    assert!(!ran.stdout.contains("/nowhere"), "{}", ran.stdout);
}
