//! Exit code 0 means every worker, and a look that failed is never taken for an absence.

use std::process::Command;

use crate::support::{Gate, Ran, Run, Running, capture, need_root, public_binary, rocattach};
use elf_fixtures::{Cc, Install, Job, Process, scratch_dir, wait_until};
use nix::sys::signal::Signal;

fn done(ran: &Ran) -> usize {
    ran.json()["processes"].as_array().unwrap().iter().filter(|row| row["outcome"] == "done").count()
}

/// Waits until it has paused between two looks several times.
pub fn after_some_looks(running: Running) -> Running {
    let call = format!("/proc/{}/syscall", running.child.id());
    let is_pausing = || std::fs::read_to_string(&call).is_ok_and(|call| call.starts_with("230 "));
    let switches = || running.process().status("voluntary_ctxt_switches");
    for _ in 0..3 {
        wait_until("a pause between looks", is_pausing);
        let before = switches();
        wait_until("the next look", || switches() != before);
    }
    running
}

/// A shell that starts one worker at once, and another when `gate` opens. `ranks` sets each one's variables.
fn staggered(gate: &Gate, ranks: [&str; 2]) -> (Job, Process) {
    let ([first, second], gate) = (ranks, gate.path());
    let script = format!(
        "exec 3<&0; {second} sh -c 'while [ ! -e {0} ]; do sleep 0.02; [ -d {1} ] || exit; done; exec \"$@\"' \
         late \"$@\" <&3 >/dev/null & {first} \"$@\"; wait",
        gate.display(),
        gate.parent().unwrap().display()
    );
    let job = Install::new().job().wrapper(["sh", "-c", &script, "sh"]).spawn();
    let launcher = Process::new(job.status("PPid").unwrap().parse().unwrap());
    (job, launcher)
}

#[test]
fn fewer_workers_than_any_launcher_announces_is_exit_5() {
    let rocm = Install::new();
    for (name, value) in [
        ("LOCAL_WORLD_SIZE", "3"),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "3"),
        ("MPI_LOCALNRANKS", "3"),
        ("SLURM_STEP_TASKS_PER_NODE", "1(x2),3,2"),
    ] {
        let job = rocm.job().launcher(2).env(name, value).env("SLURM_NODEID", "2").spawn();
        let ran = capture(&job).args("--json").exits(5).says(&["only 2 of 3 workers", name, "--expect 2."]);
        assert_eq!(done(&ran), 2);
        capture(&job).args("--expect 2").exits(0);
    }
}

#[test]
fn naming_one_worker_or_some_ranks_means_just_those() {
    let rocm = Install::new();
    let job = rocm.job().launcher(2).env("LOCAL_WORLD_SIZE", "8").spawn();
    capture(&job.workers()[1]).exits(0);
    capture(&job).args("--ranks 0").exits(0);

    let wrapped = rocm.job().env("LOCAL_WORLD_SIZE", "8").env("LOCAL_RANK", "3");
    let job = wrapped.wrapper(["sh", "-c", "\"$@\"; true", "sh"]).spawn();
    capture(&Process::new(job.status("PPid").unwrap().parse().unwrap())).exits(0);
}

#[test]
fn the_innermost_launcher_counts() {
    let builder =
        Install::new().job().launcher(2).env("SLURM_STEP_TASKS_PER_NODE", "4").env("SLURM_NODEID", "0");
    capture(&builder.env("LOCAL_WORLD_SIZE", "2").spawn()).exits(0);
}

#[test]
fn wait_lasts_until_a_late_worker_is_there() {
    for (ranks, options, code) in [
        (["LOCAL_WORLD_SIZE=2 LOCAL_RANK=0", "LOCAL_WORLD_SIZE=2 LOCAL_RANK=1"], "", 5),
        (["", ""], "--expect 2", 5),
        // Nothing announces it, and it is only a script so far.
        (["RANK=0", "RANK=1"], "", 0),
    ] {
        let gate = Gate::new();
        let (_job, launcher) = staggered(&gate, ranks);
        capture(&launcher).args(options).exits(code);
        let running = after_some_looks(capture(&launcher).args(options).args("--wait 1m --json").spawn());
        gate.open();
        assert_eq!(done(&running.exits(0)), 2, "{ranks:?}");
    }
}

#[test]
fn a_sibling_that_was_started_like_a_worker_is_missed() {
    let job = Install::new().job().launcher(2).delay_init().spawn();
    job.ask("setenv RANK none");
    job.ask("rank 0 init");
    let late = format!("pid {}.", job.workers()[1].pid());
    capture(&job).args("--wait 300ms").exits(5).says(&["only 1 of 2 workers", &late, "--expect 1."]);
    capture(&job).args("--expect 1").exits(0);
    let running = after_some_looks(capture(&job).args("--wait 1m --json").spawn());
    job.ask("rank 1 init");
    assert_eq!(done(&running.exits(0)), 2);
}

#[test]
fn a_server_that_never_uses_the_gpu_is_mentioned_once_and_is_in_the_json() {
    let server = Install::new().job().delay_init().spawn();
    let worker = server.start_child();
    let ran = capture(&server).args("--wait 1h --cycles 2 --json").exits(0);
    assert_eq!(ran.stderr.matches(&format!("pid {} ", server.pid())).count(), 1, "{}", ran.stderr);
    let json = ran.json();
    assert_eq!(json["processes"][0]["pid"], worker.pid());
    assert_eq!(json["left_out"][0]["pid"], server.pid());
    assert_eq!(json["left_out"][0]["reason"]["cause"], "not_listening");
}

#[test]
fn wait_does_not_outlast_the_process_that_was_named() {
    let job = Install::new().job().delay_init().spawn();
    let running = after_some_looks(capture(&job).args("--wait 1h").spawn());
    running.signal(Signal::SIGSTOP);
    job.finish();
    running.signal(Signal::SIGCONT);
    running.exits(3).says(&["has exited"]);
    rocattach("--pid 2147483647 --wait 1h").exits(3).says(&["no process"]);
}

#[test]
fn forked_helpers_may_be_named_beside_their_workers() {
    let job = Install::new().job().launcher(2).spawn();
    let pids: Vec<_> = job.helpers().iter().chain(job.workers()).map(|it| it.pid().to_string()).collect();
    let ran = rocattach(format!("--duration 0s --json -p {}", pids.join(" "))).exits(0);
    assert_eq!((done(&ran), ran.json()["left_out"].as_array().unwrap().len()), (2, 2));
    capture(&job.helpers()[0]).exits(3).says(&["forked child"]);
}

#[test]
fn an_engine_that_does_not_answer_is_not_an_absent_container() {
    for (complaint, cause) in [
        ("permission denied while trying to connect to the Docker daemon socket", "permission"),
        ("Cannot connect to the Docker daemon. Is the docker daemon running?", "system"),
    ] {
        let path = scratch_dir();
        let source =
            format!("#include <stdio.h>\nint main(void) {{ fputs(\"{complaint}\", stderr); return 1; }}");
        Cc::program("docker", &source).build_into(path.path());
        let ran = rocattach("--container vllm --json").env("PATH", path.path()).exits(3).says(&[complaint]);
        assert_eq!(ran.json()["errors"][0]["cause"], cause);
        assert!(!ran.stderr.contains("no running container"));
    }
}

/// The command as a user who has no processes, with a `/proc` of its own that is mounted with `options`.
fn as_a_stranger(options: &str, arguments: &str) -> Run {
    need_root();
    let script = format!(
        "mount -t proc -o {options} proc /proc && exec setpriv --reuid 45871 --regid 45871 --clear-groups \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script, "sh"]).arg(public_binary());
    Run::of(command, arguments)
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_looked_into_is_not_called_absent() {
    let job = Install::new().job().spawn();
    for (options, says) in [("hidepid=0", "no permission to look into"), ("hidepid=2", "hidepid=")] {
        let ran = as_a_stranger(options, "list").exits(0).says(&[says, "sudo"]);
        assert!(!ran.stderr.contains("No process uses ROCm"));
        assert_eq!(
            as_a_stranger(options, "list --json").exits(0).json()["warnings"][0]["cause"],
            "permission"
        );
    }
    as_a_stranger("hidepid=2", &format!("--pid {}", job.pid())).exits(3).says(&["hidepid", "sudo"]);
    as_a_stranger("hidepid=2", "--slurm-job 7 --this-node").exits(3).says(&["hidepid", "sudo"]);
}

#[test]
fn a_gap_in_the_tensor_ranks_of_titles_is_a_missing_worker() {
    let rocm = Install::new();
    // The second is one of several machines.
    for (titles, code) in [(["TP0", "TP2"], 5), (["TP8", "TP9"], 0), (["PP0_TP7", "PP1_TP0"], 0)] {
        let [first, second] = titles.map(|title| format!("(exec -a VLLM::Worker_{title} \"$@\")"));
        let script = format!("exec 3<&0; {second} <&3 >/dev/null & {first}; wait");
        let job = rocm.job().wrapper(["bash", "-c", &script, "bash"]).spawn();
        let server = Process::new(job.status("PPid").unwrap().parse().unwrap());
        capture(&server).args("--expect 2 --wait 1m").exits(0);
        let ran = capture(&server).args("--json").exits(code);
        assert_eq!((done(&ran), ran.stderr.contains("only 2 of 3 workers")), (2, code == 5));
    }
}
