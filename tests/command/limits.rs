//! Short of descriptors or threads, all workers are captured or the limit is named, and no session stays open.

use std::process::Command;

use crate::support::{BINARY, Ran, Run, need_root, public_binary, start};
use elf_fixtures::{Install, Job};

/// The command with a soft and hard limit on its descriptors.
fn with_descriptors(limit: u64, arguments: String) -> Run {
    // Those that it inherits would count too, such as another test's terminal.
    let script =
        r#"for file in /proc/$$/fd/*; do n=${file##*/}; [ $n -le 2 ] || exec {n}>&-; done; exec "$@""#;
    let mut command = Command::new("bash");
    command.args(["-c", script, "bash", "prlimit", &format!("--nofile={limit}"), BINARY]);
    Run::of(command, arguments)
}

/// Whether the run captured every worker. If not, it has named `limit`. Either way no session is open.
#[track_caller]
fn is_whole(ran: &Ran, job: &Job, limit: &str) -> bool {
    assert_eq!(job.count("attach"), job.count("detached"), "{}", ran.stderr);
    if ran.code == Some(0) {
        assert_eq!(ran.files().len(), job.workers().len(), "{}", ran.stderr);
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    } else {
        assert!(ran.stderr.contains(limit) && !ran.stderr.contains("exited"), "{}", ran.stderr);
    }
    ran.code == Some(0)
}

#[test]
fn every_limit_on_descriptors_gives_all_workers_or_a_fix_that_works() {
    for (workers, step) in [(1, 1), (5, 7), (24, 41)] {
        let job = Install::new().job().launcher(workers).idle().spawn();
        let run = |limit| with_descriptors(limit, format!("--pid {} --duration 1ms", job.pid())).run();
        let mut advised = std::collections::BTreeSet::new();
        for limit in (4..50 + 14 * workers as u64).step_by(step) {
            let ran = run(limit);
            if !is_whole(&ran, &job, "RLIMIT_NOFILE") {
                assert_eq!(ran.code, Some(3), "{}", ran.stderr);
                let advice = ran.stderr.split("`ulimit -n ").nth(1).unwrap().split('`').next().unwrap();
                // With next to none, not even the workers can be counted.
                if limit > 20 {
                    advised.insert(advice.parse::<u64>().unwrap());
                }
            }
        }
        assert!(!advised.is_empty());
        for limit in advised {
            assert!(is_whole(&run(limit), &job, "RLIMIT_NOFILE"), "{workers} workers under {limit}");
        }
    }
}

#[test]
fn sessions_can_be_stopped_by_ranks_under_a_limit_that_is_too_low_for_all() {
    let job = Install::new().job().launcher(12).idle().spawn();
    let started = start(&job).exits(0);
    let stop = |ranks: &str| with_descriptors(90, format!("stop --pid {} {ranks}", job.pid()));
    stop("").exits(3).says(&["limit of 90 open files", "--ranks"]);
    for ranks in ["0-3", "4-7", "8-11"] {
        stop(&format!("--ranks {ranks}")).exits(0);
    }
    assert_eq!(started.files().len(), 12);
}

#[test]
fn list_names_the_limit_that_kept_it_from_looking() {
    let ran = with_descriptors(4, "list --json".into()).exits(3);
    assert!(ran.json()["errors"][0]["message"].as_str().unwrap().contains("RLIMIT_NOFILE"));
}

#[test]
#[ignore = "needs root"]
fn every_limit_on_threads_gives_all_workers_or_is_named() {
    need_root();
    let mut whole = 0;
    // A new job's threads grow at the attach, and count against our limit too.
    for spare in [0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 20, 40, 60, 64, 68, 80, 200] {
        // An earlier job's zombies would count too.
        let user = 100_000 + std::process::id() % 1000 * 1000 + spare as u32;
        let job = Install::new().job().uid(user).launcher(16).idle().spawn();
        if spare <= 40 {
            crate::support::capture(&job).exits(0);
        }
        let processes = job.workers().iter().chain(job.helpers()).chain([&*job]);
        let used: usize = processes.map(|process| process.threads().len()).sum();
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={user}"), format!("--regid={user}"), "--clear-groups".into()]);
        command.args(["prlimit".into(), format!("--nproc={}", used + 1 + spare)]).arg(public_binary());
        let ran = Run::of(command, format!("--pid {} --duration 1ms", job.pid())).run();
        let is_whole = is_whole(&ran, &job, "RLIMIT_NPROC");
        assert!(is_whole || spare < 20, "{spare} to spare: {}", ran.stderr);
        whole += usize::from(is_whole);
    }
    assert!(whole < 17);
}

#[test]
#[ignore = "needs root, and the cgroups' pids controller"]
fn every_limit_of_a_pids_cgroup_gives_all_workers_or_is_named() {
    need_root();
    let controller = if std::path::Path::new("/sys/fs/cgroup/pids").exists() { "pids" } else { "." };
    let group = format!("/sys/fs/cgroup/{controller}/rocattach-test-{}", std::process::id());
    let job = Install::new().job().launcher(32).idle().spawn();
    let script = "mkdir $0 && echo $1 >$0/pids.max && shift && \
                  sh -c 'echo $$ >$0/cgroup.procs && exec \"$@\"' $0 \"$@\"; code=$?; rmdir $0; exit $code";
    for most in (1..=10).chain([20, 33, 34, 35, 36, 37, 70]) {
        let mut command = Command::new("sh");
        command.args(["-c", script, &group, &most.to_string(), BINARY]);
        let ran = Run::of(command, format!("--pid {} --duration 1ms", job.pid())).run();
        assert!(is_whole(&ran, &job, "pids.max") || most < 10, "{most}: {}", ran.stderr);
    }
}
