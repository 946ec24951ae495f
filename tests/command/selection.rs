//! Several processes: trees, lists, ranks, waiting, `list`, and `start` and `stop`.

use std::collections::BTreeSet;

use crate::support::{BINARY, Gate, Ran, Run, capture, held_in_the_attach, listed, rocattach, start, stop};
use elf_fixtures::{Install, Job, deny, wait_until};
use nix::sys::signal::Signal;

fn outcomes(ran: &Ran) -> Vec<(i32, String)> {
    let row = |row: &serde_json::Value| {
        (row["pid"].as_i64().unwrap() as i32, row["outcome"].as_str().unwrap().to_owned())
    };
    ran.json()["processes"].as_array().unwrap().iter().map(row).collect()
}

fn workers_with(job: &Job, outcomes: &[&str]) -> Vec<(i32, String)> {
    job.workers().iter().zip(outcomes).map(|(worker, outcome)| (worker.pid(), outcome.to_string())).collect()
}

#[test]
fn a_launcher_gives_its_workers_and_not_their_forked_helpers() {
    for rocm in [Install::new(), Install::builder().rocm_7_2().build()] {
        let job = rocm.job().launcher(4).spawn();
        let ran = capture(&job).exits(0);
        assert!(!ran.stderr.contains("warning") && !ran.stderr.contains("left out"), "{}", ran.stderr);
        assert_eq!(ran.files().len(), 4);
        for (rank, worker) in job.workers().iter().enumerate() {
            let row = [worker.pid().to_string(), rank.to_string(), "done".into(), "1".into()];
            assert!(
                ran.stdout.lines().any(|line| line.split_whitespace().take(4).eq(&row)),
                "{}",
                ran.stdout
            );
        }
        let pids: BTreeSet<_> = job.events().iter().map(|event| event.pid).collect();
        assert_eq!(pids, job.workers().iter().map(|worker| worker.pid()).collect());
        capture(&job).args("--attach-children=False").exits(3).says(&["does not use ROCm"]);
    }
}

#[test]
fn a_grandchild_under_a_shell_is_reached() {
    let job = Install::new().job().launcher(1).wrapper(["sh", "-c", "\"$@\"; true", "sh"]).spawn();
    let ran = rocattach(format!("--pid {} --duration 0s --json", job.status("PPid").unwrap())).exits(0);
    assert_eq!(outcomes(&ran), workers_with(&job, &["done"]));
}

#[test]
fn each_of_several_pids_gets_its_own_installs_tool_once() {
    let installs = [Install::new(), Install::new(), Install::new()];
    let jobs = installs.each_ref().map(|rocm| rocm.job().spawn());
    let [a, b, c] = jobs.each_ref().map(|job| job.pid());
    assert_eq!(rocattach(format!("--pid {a},{b} --duration 0s -p {c}, {a}")).exits(0).files().len(), 3);
    for (job, rocm) in jobs.iter().zip(&installs) {
        assert_eq!(job.calls(), ["attach", "detach"]);
        assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").unwrap(), rocm.tool().to_str().unwrap());
    }
}

#[test]
fn attaches_and_detaches_run_in_parallel() {
    let (job, gates) = (Install::new().job().launcher(4).spawn(), [Gate::new(), Gate::new()]);
    let running = capture(&job)
        .env("ROCP_STANDIN_ATTACH", gates[0].behaviour())
        .env("ROCP_STANDIN_DETACH", gates[1].behaviour())
        .spawn();
    for (call, gate) in ["attach", "detach"].into_iter().zip(&gates) {
        job.wait_for_events(call, 4);
        gate.open();
    }
    running.exits(0);
}

#[test]
fn one_that_fails_does_not_strand_the_others() {
    let job = Install::new().job().launcher(4).spawn();
    job.ask("rank 1 setenv ROCP_STANDIN_ATTACH fail");
    job.ask("rank 2 setenv ROCP_STANDIN_DETACH segv");
    let ran = capture(&job).args("--json").exits(5);
    assert_eq!(outcomes(&ran), workers_with(&job, &["done", "failed", "failed", "done"]));
    assert_eq!(job.count("detached"), 2);

    let (good, bad) = (Install::new().job().spawn(), Install::new().job().not_opted_in().spawn());
    capture(&good).args(format!("--pid {}", bad.pid())).exits(5).says(&["did not opt in"]);
    capture(&good).args("--pid 2147483647").exits(5).says(&["no process"]);
    assert_eq!(good.count("detached"), 2);
}

#[test]
fn a_death_is_told_at_once_and_orphans_are_still_detached() {
    let job = Install::new().job().launcher(3).spawn();
    let running = rocattach(format!("--pid {} --json", job.pid())).spawn().once_it_says("Attached");
    job.workers()[0].signal(Signal::SIGKILL);
    let running = running.once_it_says("has exited");
    assert_eq!(job.count("detach"), 0);
    job.signal(Signal::SIGKILL);
    wait_until("the launcher to die", || !job.is_alive());
    running.signal(Signal::SIGINT);
    assert_eq!(outcomes(&running.exits(5)), workers_with(&job, &["failed", "done", "done"]));
}

#[test]
fn stop_finds_the_workers_of_a_launcher_that_has_died() {
    let job = Install::new().job().launcher(2).spawn();
    let started = start(&job).exits(0);
    job.signal(Signal::SIGKILL);
    job.wait();
    stop(&job).exits(0);
    assert_eq!(started.files().len(), 2);
}

#[test]
fn start_and_stop_each_happen_once() {
    let job = Install::new().job().launcher(2).spawn();
    stop(&job).exits(3).says(&["no session", "The same goes for 1 more"]);
    let started =
        start(&job).args("-d out --json").exits(0).says(&[&format!("rocattach stop --pid {}", job.pid())]);
    assert_eq!(outcomes(&started), workers_with(&job, &["attached", "attached"]));
    assert!(job.workers().iter().all(|worker| !worker.is_traced()));
    start(&job).exits(3).says(&["session open already"]);
    capture(&job).exits(3);

    let stopped = stop(&job).exits(0);
    assert!(stopped.files().is_empty());
    assert!(
        started.files().len() == 2
            && started.files().iter().all(|file| file.starts_with(started.cwd().join("out")))
    );
    stop(&job).exits(3);
    assert_eq!((job.count("attach"), job.count("detach")), (2, 2));
}

#[test]
fn an_interrupted_start_leaves_no_session() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(start(&job), &job, &gate);
    running.signal(Signal::SIGTERM);
    let attacher = running.process();
    wait_until("the signal to be taken", || {
        attacher.status("ShdPnd").is_some_and(|pending| pending.trim_matches('0').is_empty())
    });
    wait_until("its threads to sleep", || {
        attacher.threads().iter().all(|thread| thread.state() == Some('S'))
    });
    gate.open();
    running.exits(1).says(&["ended again"]);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn ranks_narrow_a_selection_and_a_missing_one_is_named() {
    let job = Install::new().job().launcher(5).spawn();
    let ran = start(&job).args("--ranks 0,3-4 --json").exits(0);
    assert_eq!(
        outcomes(&ran).iter().map(|row| row.0).collect::<Vec<_>>(),
        [0, 3, 4].map(|rank| job.workers()[rank].pid())
    );
    assert_eq!(outcomes(&stop(&job).args("--json").exits(0)).len(), 3);
    capture(&job).args("--ranks 4-6").exits(5).says(&["rank 5-6"]);
    capture(&job).args("--ranks 9").exits(3).says(&["rank 9"]);
}

#[test]
fn every_launchers_rank_variable_counts() {
    let rocm = Install::new();
    for name in ["SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "RANK"] {
        let job = rocm.job().wipes_environ().env("SLURM_PROCID", "0").env(name, "7").spawn();
        assert_eq!(listed(&job)["rank"], 7, "{name}");
    }
}

#[test]
fn a_rank_that_does_not_listen_yet_is_missed() {
    let job = Install::new().job().launcher(2).delay_init().spawn();
    job.ask("rank 0 init");
    let ran = capture(&job).args("--json").exits(5).says(&["has not started its GPU runtime"]);
    assert_eq!(outcomes(&ran), workers_with(&job, &["done", "refused"]));
}

#[test]
fn wait_attaches_once_the_job_listens() {
    let job = Install::new().job().delay_init().spawn();
    capture(&job).args("--wait 300ms").exits(3).says(&["has not started its GPU runtime"]);
    let running = capture(&job).args("--wait 1m").spawn();
    wait_until("a first look", || {
        running
            .process()
            .status("voluntary_ctxt_switches")
            .is_some_and(|count| count.parse::<u32>().unwrap() > 2)
    });
    job.init();
    running.exits(0);
}

#[test]
fn a_job_that_looks_like_rocm_7_2_too_early_is_looked_at_again() {
    let rocm = Install::new();
    let job = rocm.job().delay_init().spawn();
    // Its attach library is mapped and does not listen yet, as for a moment in every start-up.
    job.ask(&format!("dlopen {}", rocm.attach_file().display()));
    let running = capture(&job).spawn();
    let asleep = format!("/proc/{}/syscall", running.child.id());
    let between_looks = || std::fs::read_to_string(&asleep).is_ok_and(|call| call.starts_with("230 "));
    wait_until("the pause after the first look", between_looks);
    running.signal(Signal::SIGSTOP);
    job.init();
    running.signal(Signal::SIGCONT);
    running.exits(0);
    assert_eq!(job.events()[0].tid, job.thread_named("rocp-bg-attach").unwrap().pid());
}

#[test]
fn a_threads_id_names_its_process() {
    let job = Install::new().job().spawn();
    capture(&job.thread_named("rocp-bg-attach").unwrap())
        .exits(3)
        .says(&["is a thread", &format!("use --pid {}", job.pid())]);
}

#[test]
fn list_shows_each_process_and_never_traces() {
    let rocm = Install::new();
    let (ready, attached, deaf) = (
        rocm.job().env("RANK", "2").forked_helper().spawn(),
        rocm.job().spawn(),
        rocm.job().not_opted_in().spawn(),
    );
    let _started = start(&attached).exits(0);
    let entry = listed(&ready);
    assert_eq!(
        (&entry["inner_pid"], &entry["rank"], &entry["state"]),
        (&ready.pid().into(), &2.into(), &"ready".into())
    );
    assert_eq!(entry["install"], rocm.prefix().to_str().unwrap());
    assert!(entry["command"].as_str().unwrap().ends_with("--fork-helper"));

    let text = Run::of(deny(&["ptrace"], BINARY), "list").exits(0).stdout;
    for (process, state) in [
        (*ready, "ready"),
        (ready.helpers()[0], "forked child"),
        (*attached, "attached"),
        (*deaf, "--api-only"),
    ] {
        assert!(
            text.lines().any(|line| line.starts_with(&format!("{} ", process.pid())) && line.contains(state)),
            "{state}:\n{text}"
        );
    }
}

#[test]
fn a_start_time_gives_separate_commands_one_window() {
    let jobs = [(); 2].map(|()| Install::new().job().spawn());
    let time = std::time::SystemTime::now() + std::time::Duration::from_millis(700);
    let argument = humantime::format_rfc3339_micros(time);
    let runs = jobs
        .each_ref()
        .map(|job| rocattach(format!("--pid {} --duration 100ms --start-at {argument}", job.pid())).spawn());
    for (running, job) in runs.into_iter().zip(&jobs) {
        running.exits(0);
        let since = |name| {
            job.events()
                .into_iter()
                .find(|event| event.name == name)
                .unwrap()
                .time
                .duration_since(time)
                .unwrap()
        };
        assert!(since("attach") < since("detach") && since("detach").as_millis() >= 99);
    }
}

#[test]
fn a_rank_comes_from_other_launchers_and_from_the_variable_that_is_named() {
    let rocm = Install::new();
    for name in ["PALS_RANKID", "FLUX_TASK_RANK", "MV2_COMM_WORLD_RANK"] {
        capture(&rocm.job().env(name, "5").env("SLURM_PROCID", "0").spawn()).args("--ranks 5").exits(0);
    }
    let job = rocm.job().env("RANK", "1").env("MY_RANK", "7").env("MY_SIZE", "8").spawn();
    capture(&job)
        .args("--ranks 7 --mpi-world-rank-variable MY_RANK --mpi-world-size-variable MY_SIZE")
        .exits(0);
    assert_eq!(crate::support::listed(&job)["rank"], 7);
}
