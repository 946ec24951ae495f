//! Each piece of work beside its baseline.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use elf_fixtures::{Job, Process, Victim, deny, scratch_dir};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::measure::{Bench, Measurement, compare, cpu_time, medians, time};

pub const ALL: [Measurement; 8] = [
    ("beside the released command", beside_the_release),
    ("whole command", whole_command),
    ("60,000 mappings", many_mappings),
    ("one cycle of empty functions", one_cycle),
    ("a callee with 100,000 system calls", system_calls),
    ("64 processes", many_processes),
    ("holding for 10 s", holding),
    ("pause of the other threads", pauses),
];

/// gdb making the same two calls. The job keeps the settings of an earlier capture.
fn gdb(bench: &Bench, job: &Job) -> Command {
    let attach =
        format!(r#"call (int) rocprofiler_register_attach("\0\0\0\0", "{}")"#, bench.rocm.tool().display());
    let mut gdb = Command::new("gdb");
    gdb.args([
        "-batch",
        "-p",
        &job.pid().to_string(),
        "-ex",
        &attach,
        "-ex",
        "call (int) rocprofiler_register_detach()",
    ]);
    gdb.env_remove("DEBUGINFOD_URLS");
    gdb
}

fn whole_command(bench: &Bench) {
    let job = bench.rocm.job().idle().spawn();
    let fresh = &mut || {
        let job = bench.rocm.job().idle().spawn();
        time(bench.rocattach(&job, "--duration 0s"))
    };
    let [ours, first, theirs] = medians(
        21,
        [&mut || time(bench.rocattach(&job, "--duration 0s")), fresh, &mut || time(gdb(bench, &job))],
    );
    assert_eq!(job.count("detached"), 2 * 22, "gdb made its calls too");
    compare(("gdb", theirs), ("rocattach", ours));
    compare(("gdb", theirs), ("a job's first attach, which also loads the tool,", first));
}

fn beside_the_release(bench: &Bench) {
    let Some(released) = crate::measure::earlier_build() else { return };
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let elsewhere = format!("--duration 0s -d {}", in_memory.path().display());
    let on_disk = scratch_dir();
    for (name, options, temporary) in [
        ("a repeat capture", "--duration 0s", &on_disk),
        ("with -d on a tmpfs", &elsewhere, &on_disk),
        ("with the job's TMPDIR on a tmpfs", "--duration 0s", &in_memory),
    ] {
        let [job, other] = [(); 2].map(|()| bench.rocm.job().idle().env("TMPDIR", temporary.path()).spawn());
        let theirs = &mut || {
            let (ours, mut theirs) = (bench.rocattach(&other, options), Command::new(&released));
            theirs.args(ours.get_args()).current_dir(ours.get_current_dir().unwrap());
            time(theirs)
        };
        let [ours, theirs] = medians(301, [&mut || time(bench.rocattach(&job, options)), theirs]);
        compare((name, ours), ("by the released command", theirs));
    }
}

fn many_mappings(bench: &Bench) {
    let job = bench.rocm.job().idle().mappings(60_000).spawn();
    let cat = &mut || {
        let mut cat = Command::new("cat");
        cat.arg(format!("/proc/{}/maps", job.pid()));
        time(cat)
    };
    let as_text = &mut || {
        let plain = bench.rocattach(&job, "--duration 0s");
        let mut denied = deny(&["ioctl"], plain.get_program());
        denied.args(plain.get_args()).current_dir(plain.get_current_dir().unwrap());
        time(denied)
    };
    let [ours, old, cat] = medians(21, [&mut || time(bench.rocattach(&job, "--duration 0s")), as_text, cat]);
    compare(("rocattach", ours), ("cat of maps", cat));
    compare(("without PROCMAP_QUERY", old), ("cat of maps", cat));
}

fn one_cycle(bench: &Bench) {
    const CYCLES: u32 = 2000;
    let job = bench.job_with_empty_functions();
    let helper = job.thread_named("rocp-bg-attach").unwrap();
    let bare = &mut || {
        let (start, tid) = (Instant::now(), Pid::from_raw(helper.pid()));
        for _ in 0..2 * CYCLES {
            ptrace::seize(tid, ptrace::Options::empty()).unwrap();
            ptrace::interrupt(tid).unwrap();
            waitpid(tid, Some(WaitPidFlag::__WALL)).unwrap();
            ptrace::detach(tid, None).unwrap();
        }
        start.elapsed() / CYCLES
    };
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let elsewhere = format!("-d {}", in_memory.path().display());
    let cycles = |count: u32, more: &str| {
        time(bench.rocattach(&job, &format!("--duration 0s --cycles {count} {more}")))
    };
    let one = |more| cycles(CYCLES + 1, more).saturating_sub(cycles(1, more)) / CYCLES;
    let [ours, on_tmpfs, bare] = medians(7, [&mut || one(""), &mut || one(&elsewhere), bare]);
    compare(("a cycle", ours), ("two bare stops", bare));
    compare(("with -d on a tmpfs", on_tmpfs), ("two bare stops", bare));
}

fn system_calls(bench: &Bench) {
    let job = bench.rocm.job().idle().env("ROCP_STANDIN_DETACH", "syscalls:100000").spawn();
    let last_detach = || {
        let events = job.events();
        let last = |name| events.iter().rfind(|event| event.name == name).unwrap().time;
        last("detached").duration_since(last("detach")).unwrap()
    };
    let traced = &mut || {
        time(bench.rocattach(&job, "--duration 0s"));
        last_detach()
    };
    let untraced = &mut || {
        assert_eq!(
            (job.ask(&format!("attach {}", bench.rocm.tool().display())), job.ask("detach")),
            ("0".into(), "0".into())
        );
        last_detach()
    };
    let [traced, untraced] = medians(21, [traced, untraced]);
    compare(("called by rocattach", traced), ("called by the job", untraced));
}

fn many_processes(bench: &Bench) {
    let (one, many) = (bench.rocm.job().idle().spawn(), bench.rocm.job().idle().launcher(64).spawn());
    let spreads = RefCell::new(Duration::ZERO);
    let all = &mut || {
        let elapsed = time(bench.rocattach(&many, "--duration 0s"));
        let times: Vec<_> = many
            .events()
            .into_iter()
            .rev()
            .filter(|event| event.name == "attached")
            .take(64)
            .map(|event| event.time)
            .collect();
        spreads.replace(times.iter().max().unwrap().duration_since(*times.iter().min().unwrap()).unwrap());
        elapsed
    };
    let [all, spread, one] =
        medians(21, [all, &mut || *spreads.borrow(), &mut || time(bench.rocattach(&one, "--duration 0s"))]);
    compare(("64 workers with 64 forked helpers", all), ("one process", one));
    println!("  from the first attach to the last: {spread:.2?}");
}

fn holding(bench: &Bench) {
    let job = bench.rocm.job().spawn();
    let mut child =
        bench.rocattach(&job, "--duration 12s").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let holder = Process::new(child.id() as i32);
    job.wait_for_events("attached", 1);
    elf_fixtures::wait_until("the hold", || {
        holder.threads().iter().all(|thread| thread.state() == Some('S')) && !job.is_traced()
    });
    let before = cpu_time(&holder);
    std::thread::sleep(Duration::from_secs(10));
    println!(
        "  CPU time {:.2?}; peak resident {}",
        cpu_time(&holder) - before,
        holder.status("VmHWM").unwrap()
    );
    assert!(child.wait().unwrap().success());
}

fn pauses(bench: &Bench) {
    let out = scratch_dir();
    let job = bench.rocm.job().idle().threads(8).cwd(&out).spawn();
    let switches = || -> u64 {
        let others =
            job.threads().into_iter().filter(|thread| thread.status("Name").unwrap() != "rocp-bg-attach");
        others.map(|thread| thread.status("voluntary_ctxt_switches").unwrap().parse::<u64>().unwrap()).sum()
    };
    let wakeups = |command| {
        elf_fixtures::wait_until("the job to sleep", || {
            job.threads().iter().all(|thread| thread.state() == Some('S'))
        });
        let before = switches();
        time(command);
        switches() - before
    };
    println!(
        "  sleeping threads woken: {} by 100 cycles of rocattach, {} by one of gdb",
        wakeups(bench.rocattach(&job, "--duration 0s --cycles 100")),
        wakeups(gdb(bench, &job))
    );

    let job = bench.rocm.job().victim(Victim::Wakeups).cwd(&out).spawn();
    let longest = |work: &dyn Fn() -> Duration| {
        job.wakeups();
        work();
        job.wakeups().longest_pause
    };
    let ours = &mut || longest(&|| time(bench.rocattach(&job, "--duration 0s")));
    let [ours, alone, gdb] = medians(
        11,
        [ours, &mut || longest(&|| time(Command::new("true"))), &mut || longest(&|| time(gdb(bench, &job)))],
    );
    println!(
        "  longest 0.2 ms sleep of a busy thread: {ours:.2?} with rocattach, {alone:.2?} beside `true`, {gdb:.2?} with gdb"
    );
}
