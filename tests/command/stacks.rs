//! `rocattach stacks`: who is stuck in a hung job, and that the job does not notice.

use std::fs;
use std::path::Path;
use std::process::Command;

use elf_fixtures::{HungJob, Image, Install, KillAt, Process, Victim, scratch_dir, wait_until};
use nix::sys::signal::Signal;
use rustix::thread::{CpuSet, Pid, sched_getcpu, sched_setaffinity};
use serde_json::{Value, json};

use crate::support::{Run, need_root, public_binary, rocattach};

fn stacks(pids: impl std::fmt::Display) -> Run {
    rocattach(format!("stacks --pid {pids}"))
}

fn ranks_in_c(hip: &Path, hows: &[&str]) -> HungJob {
    let mut job = HungJob::default();
    hows.iter().for_each(|how| _ = job.add(HungJob::in_c(hip, &["-O2"], how, 3)));
    job
}

fn eight(usual: &'static str, odd: &'static str) -> [&'static str; 8] {
    std::array::from_fn(|rank| if rank == 5 { odd } else { usual })
}

/// The screen, on which the first sentence is one line.
#[track_caller]
fn screen(run: Run) -> String {
    let text = run.exits(0).stdout;
    assert!(text.lines().count() < 24 && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    let (sentence, rest) = text.split_once("\n\n").unwrap();
    format!("{}\n{rest}", sentence.replace("\n  ", " "))
}

fn functions(thread: &Value) -> Vec<&str> {
    thread["frames"]
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| frame["function"].as_str().unwrap_or("?"))
        .collect()
}

fn main_thread(run: Run) -> Value {
    run.args("--json --samples 1").exits(0).json()["processes"][0]["threads"][0].take()
}

#[test]
fn the_odd_one_of_eight_ranks_is_found_while_the_others_spin() {
    let dir = scratch_dir();
    let job = ranks_in_c(&HungJob::hip(dir.path(), &[]), &eight("hipStreamSynchronize", "read"));
    let text = screen(stacks(job.pids()));
    assert!(
        text.starts_with("7 of 8 ranks wait in hipStreamSynchronize. Rank 5 does not: it waits in read.\n"),
        "{text}"
    );
    assert!(
        text.contains("ranks 0-4,6-7  main thread, in all 3 samples") && text.contains("data::Loader::next"),
        "{text}"
    );
    assert!(text.contains("24 other threads") && !text.contains("pthread_cond_wait"), "{text}");
    let all = stacks(job.pids()).args("--json --samples 1").exits(0).json();
    assert_eq!((&all["odd"], &all["processes"][5]["rank"]), (&json!([5]), &json!(5)));
    assert_eq!(
        stacks(job.pids()).args("-v --samples 1").exits(0).stdout.matches("pthread_cond_wait").count(),
        24
    );
}

#[test]
fn a_rank_that_yields_on_a_crowded_processor_is_read() {
    let (dir, mut one) = (scratch_dir(), CpuSet::new());
    let (hip, mut job) = (HungJob::hip(dir.path(), &[]), HungJob::default());
    let ranks =
        ["hipStreamSynchronize", "busy", "busy"].map(|how| job.add(HungJob::in_c(&hip, &["-O2"], how, 0)));
    one.set(sched_getcpu());
    for rank in &ranks {
        sched_setaffinity(Pid::from_raw(rank.pid()), &one).unwrap();
    }
    let text = screen(stacks(ranks[0].pid()));
    assert!(text.starts_with("Rank 0 waits in hipStreamSynchronize."), "{text}");
}

#[test]
fn a_busy_rank_is_told_from_a_stuck_one_and_like_ranks_from_unlike() {
    let dir = scratch_dir();
    let hip = HungJob::hip(dir.path(), &[]);
    for (hows, expected) in [
        (
            &["hipDeviceSynchronize", "busy"][..],
            "1 of 2 ranks waits in hipDeviceSynchronize. Rank 1 does not: it is busy in",
        ),
        (&["busy", "busy"], "None differs."),
        (&["read", "read", "read"], "All 3 ranks wait in read. None differs."),
        (&["vfork"], "Rank 0 is in uninterruptible sleep in vfork."),
    ] {
        let job = ranks_in_c(&hip, hows);
        let text = screen(stacks(job.pids()).args("--attach-children false"));
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn the_odd_rank_of_cpython_is_found_with_its_interpreters_frames_folded() {
    let (dir, mut job) = (scratch_dir(), HungJob::default());
    let hip = HungJob::hip(dir.path(), &[]);
    let mut ranks = Vec::new();
    for call in eight("hip.hipDeviceSynchronize()", "sys.stdin.read()") {
        let mut python = Command::new("/usr/bin/python3");
        python
            .arg("-c")
            .arg(format!("import ctypes, sys; hip = ctypes.CDLL(sys.argv[1]); print(flush=True); {call}"))
            .arg(&hip);
        ranks.push(job.add(python));
    }
    let text = screen(stacks(job.pids()));
    assert!(
        text.starts_with("7 of 8 ranks wait in hipDeviceSynchronize. Rank 5 does not: it waits in read."),
        "{text}"
    );
    assert!(text.contains("frames of the interpreter") && !text.contains("_PyEval"), "{text}");
    assert!(text.ends_with(&format!("py-spy dump --pid {}\n", ranks[5].pid())), "{text}");
}

#[test]
#[ignore = "needs AMD's ROCr and register library"]
fn on_real_rocr_the_rank_that_waits_for_no_kernel_is_found_on_another_thread_than_the_main_one() {
    let rocm = Install::builder().real_rocr().build();
    let jobs =
        Vec::from_iter((0..8).map(|rank| rocm.job().not_opted_in().env("RANK", rank.to_string()).spawn()));
    jobs.iter().zip(eight("hang kernel", "hang read")).for_each(|(job, how)| assert_eq!(job.ask(how), "ok"));
    let text = screen(stacks(Vec::from_iter(jobs.iter().map(|job| job.pid().to_string())).join(",")));
    assert!(
        text.starts_with("7 of 8 ranks wait in hsa_signal_wait_scacquire")
            && text.contains("on the thread app-worker. Rank 5 does not: it waits in read."),
        "{text}"
    );
}

/// Each thread's frames, as their library and the address in it, by `eu-stack`.
fn by_eu_stack(process: &Process) -> Vec<Vec<(String, u64)>> {
    let output = Command::new("eu-stack")
        .args(["-m", "-b", "-n", "0", "-p", &process.pid().to_string()])
        .env("DEBUGINFOD_URLS", "")
        .output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap();
    let frame = |text: &str| {
        let (line, place) = text.split_once('\n').unwrap();
        let library = line.rsplit([' ', '/']).next().unwrap();
        let (address, base) =
            (hex(line.split_whitespace().nth(1).unwrap()), hex(place.split(['@', '+']).nth(1).unwrap()));
        // A program that is not position-independent counts from 0.
        (library.to_owned(), address - if base == 0x40_0000 { 0 } else { base })
    };
    text.split("TID ").skip(1).map(|thread| thread.split("\n#").skip(1).map(frame).collect()).collect()
}

#[test]
#[ignore = "needs eu-stack"]
fn the_frames_are_eu_stacks_with_and_without_frame_pointers_and_symbols() {
    let dir = scratch_dir();
    let (hip, mut commands) = (HungJob::hip(dir.path(), &[]), Vec::new());
    for flags in [
        &["-O0"][..],
        &["-O2"],
        &["-O2", "-s", "-fno-omit-frame-pointer"],
        &["-O2", "-no-pie", "-fuse-ld=gold"],
    ] {
        commands.extend(
            ["hipDeviceSynchronize", "read", "epoll", "handler"]
                .map(|how| HungJob::in_c(&hip, flags, how, 2)),
        );
    }
    let script = "import ctypes, sys, threading, time; hip = ctypes.CDLL(sys.argv[1]); \
                  threading.Thread(target=time.sleep, args=[999]).start(); print(flush=True); hip.hipDeviceSynchronize()";
    commands.push(Command::new("/usr/bin/python3"));
    commands.last_mut().unwrap().args(["-c", script]).arg(&hip);
    for command in commands {
        let (what, mut job) = (format!("{command:?}"), HungJob::default());
        let process = job.add(command);
        let all = stacks(process.pid()).args("--json --samples 1").exits(0).json();
        let frame = |frame: &Value| {
            (frame["library"].as_str().unwrap().to_owned(), frame["offset"].as_u64().unwrap())
        };
        let threads = all["processes"][0]["threads"].as_array().unwrap().iter();
        let ours: Vec<Vec<_>> =
            threads.map(|thread| thread["frames"].as_array().unwrap().iter().map(frame).collect()).collect();
        assert_eq!(ours, by_eu_stack(&process), "{what}");
    }
}

#[test]
fn a_stopped_job_is_read_and_stays_stopped() {
    let (dir, mut job) = (scratch_dir(), HungJob::default());
    let process = job.add(HungJob::in_c(&HungJob::hip(dir.path(), &[]), &["-O0"], "hipStreamSynchronize", 1));
    process.signal(Signal::SIGSTOP);
    wait_until("the stop", || process.state() == Some('T'));
    assert!(functions(&main_thread(stacks(process.pid()))).contains(&"hipStreamSynchronize"));
    assert_eq!(process.state(), Some('T'));
}

#[test]
#[ignore = "needs root"]
fn a_deleted_or_replaced_library_is_read_by_root_and_by_its_user() {
    need_root();
    let dir = scratch_dir();
    let as_user = |command: &Command| {
        let mut wrapped = Command::new("setpriv");
        wrapped
            .args(["--reuid=4321", "--regid=4321", "--clear-groups"])
            .arg(command.get_program())
            .args(command.get_args());
        wrapped
    };
    for linker in ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld"] {
        let (hip, mut job) = (HungJob::hip(dir.path(), &[linker]), HungJob::default());
        let pid = job.add(as_user(&HungJob::in_c(&hip, &["-O2"], "hipDeviceSynchronize", 0))).pid();
        fs::remove_file(&hip).unwrap();
        fs::write(&hip, "another").unwrap();
        for run in
            [stacks(pid), Run::of(as_user(&Command::new(public_binary())), format!("stacks --pid {pid}"))]
        {
            let thread = main_thread(run);
            assert!(
                functions(&thread).starts_with(&["pause", "?", "hipDeviceSynchronize", "step", "main"]),
                "{linker}: {thread}"
            );
        }
        fs::remove_file(&hip).unwrap();
    }
    let job = Install::new().job().spawn();
    Run::of(as_user(&Command::new(public_binary())), format!("stacks --pid {}", job.pid()))
        .exits(3)
        .says(&["no permission", "sudo"]);
}

#[test]
#[ignore = "needs Docker"]
fn a_paused_container_is_read_with_the_libraries_that_only_it_has() {
    let image = Image::import(&Install::builder().root_fs());
    let job = image.job().launcher(2).not_opted_in().spawn();
    job.container().docker("pause");
    let ran = rocattach(format!("stacks --json --samples 1 --container {}", job.container().name())).run();
    job.container().docker("unpause");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert!(functions(&ran.json()["processes"][1]["threads"][0]).contains(&"main"), "{}", ran.stdout);
    job.assert_healthy();
}

#[test]
fn what_is_no_rocm_process_is_refused() {
    let job = Install::new().job().env("RANK", "0").spawn();
    stacks(std::process::id()).args("--attach-children false").exits(3).says(&["no process that uses ROCm"]);
    stacks(job.pid()).args("--samples 1 --ranks 0-1").exits(5).says(&["rank 1"]);
    stacks(job.pid()).args("--samples 0").exits(2);
    rocattach("stacks").exits(2);
}

/// `ROCATTACH_TEST_RUNS=1000` makes it thorough.
#[test]
fn no_victim_notices_it_even_if_it_is_killed_at_any_step() {
    let runs = std::env::var("ROCATTACH_TEST_RUNS").map_or(24, |runs| runs.parse().unwrap());
    let rocm = Install::builder().rocm_7_2().build();
    for victim in [Victim::Exact, Victim::ExactSpinning, Victim::Wakeups, Victim::Signals] {
        let job = rocm.job().victim(victim).never_sleeps().spawn();
        let (before, mut killed) = (job.maps(), 0);
        for run in 0..runs {
            // Each second run is whole.
            let (mut command, kill) =
                (stacks(job.pid()).args("--samples 1"), KillAt::step(run % 2 * (1 + run / 2 % 12)));
            kill.apply(&mut command.command);
            if victim == Victim::Signals {
                job.ask("send 20");
            }
            killed += usize::from(command.run().code.is_none());
        }
        assert!(killed > 0 && job.maps() == before);
        match victim {
            Victim::Wakeups => assert!(job.wakeups().undisturbed()),
            Victim::Signals => assert_eq!(job.ask("report"), "each once"),
            _ => assert!(job.verify() == "exact" && job.errno_kept()),
        }
        job.assert_healthy();
    }
}

#[test]
fn a_thread_that_works_in_a_system_call_is_not_stopped() {
    let (dir, mut job) = (scratch_dir(), HungJob::default());
    let process = job.add(HungJob::in_c(&HungJob::hip(dir.path(), &[]), &["-O2"], "write", 0));
    for _ in 0..20 {
        stacks(process.pid()).args("--samples 1").exits(0);
    }
    assert!(process.is_alive());
}

#[test]
fn launchers_and_loaders_are_left_out_and_ranks_that_poll_are_alike() {
    let script = "import ctypes, os, sys, time
hip = ctypes.CDLL(sys.argv[1])
ready = os.pipe()
for rank, how in enumerate(sys.argv[3:]):
    if not os.fork():
        if sys.argv[2]: os.environ['RANK'] = str(rank)
        ctypes.CDLL(None).prctl(1, 9)
        if not os.fork(): os.write(ready[1], b'.'); os.read(0, 1); os._exit(0)
        exec(how)
for _ in sys.argv[3:]: os.read(ready[0], 1)
print(flush=True)
os.wait()";
    let dir = scratch_dir();
    let hip = HungJob::hip(dir.path(), &[]);
    for (ranks, usual) in [
        ("yes", "hip.hipDeviceSynchronize()"),
        ("", "hip.hipDeviceSynchronize()"),
        ("yes", "while 1: time.sleep(0.001)"),
    ] {
        let (mut job, mut command) = (HungJob::default(), Command::new("env"));
        command
            .args(if ranks.is_empty() { ["-u", "RANK"] } else { ["-u", "A"] })
            .args(["/usr/bin/python3", "-c", script])
            .arg(&hip);
        command.args([ranks, "os.read(0, 1)", usual, usual, usual]);
        let launcher = job.add(command);
        wait_until("the ranks to hang", || launcher.tree().iter().all(|it| it.state() == Some('S')));
        let text = screen(stacks(launcher.pid()));
        assert!(text.starts_with("3 of 4 ") && text.contains("does not: it waits in read."), "{text}");
    }
}
