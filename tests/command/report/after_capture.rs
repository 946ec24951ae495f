//! What is said of captures as soon as they are delivered.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

use elf_fixtures::{Install, Job};

use super::fixtures::{SECRET, Trace, mixed, report};
use crate::support::{BINARY, Ran, Run, capture, start, stop};

/// Opens a session, and gives the directory that the job writes, where a test can add what AMD's tool would.
pub fn open(job: &Job) -> (Ran, PathBuf) {
    let started = start(job).args("-d out").exits(0);
    let working = PathBuf::from(job.getenv("ROCPROF_OUTPUT_PATH").unwrap());
    (started, working)
}

/// Four workers, of which rank 2 is slow, in an open session that has seen several collectives.
fn four_workers(options: &str) -> (Job, Ran) {
    let job = Install::new().job().launcher(4).env("STANDIN_SLOW_RANK", "2").spawn();
    let started = start(&job).args("-f csv -d out").args(options).exits(0);
    for _ in 0..50 {
        job.ping();
    }
    (job, started)
}

#[test]
fn a_database_is_counted_once_and_the_advice_on_its_secrets_works() {
    let job = Install::new().job().spawn();
    let (_started, working) = open(&job);
    mixed().database(&working, 1);
    mixed().csv(&working, 1);
    let ran = stop(&job).args("--json --keep-environment").exits(0);
    let ran = ran.says(&[&format!("pid {}: 4 kernels, 4 calls", job.pid()), "with HF_TOKEN"]);
    assert!(!ran.stderr.contains(SECRET) && !ran.stdout.contains(SECRET), "{ran:?}");
    let contents = &ran.json()["processes"][0]["captures"][0]["contents"];
    assert_eq!(*contents, serde_json::json!({"kernels": 4, "calls": 4}));

    let advice: Vec<_> = ran.stderr.split('`').filter_map(|part| part.strip_prefix("rocattach ")).collect();
    let [scrub, hint] = advice[..] else { panic!("{ran:?}") };
    let follow =
        |words| Run::of(Command::new("sh"), "-c").arg(format!("\"$0\" {words}")).arg(BINARY).exits(0);
    follow(hint).says(&["secrets"]);
    follow(scrub);
    assert!(!follow(hint).stderr.contains("secrets"));
}

#[test]
fn an_empty_or_unreadable_trace_is_said_to_be_so_and_changes_no_exit_code() {
    let job = Install::new().job().spawn();
    let (_started, working) = open(&job);
    Trace::default().database(&working, 3);
    stop(&job).exits(0).says(&["0 kernels, 0 calls"]);

    let (_started, working) = open(&job);
    fs::write(working.join("4_kernel_trace.csv"), "Kernel_Name,Start_Timestamp,End_Timestamp\nk,x,y\n")
        .unwrap();
    stop(&job).exits(0).says(&["not counted"]);

    let foreign = capture(&job).exits(0);
    assert!(!foreign.stderr.contains("kernels") && !foreign.stderr.contains("report"), "{foreign:?}");
}

#[test]
fn the_slow_one_of_four_workers_is_found() {
    let (job, started) = four_workers("--kernel-trace --hip-runtime-trace");
    let ran = stop(&job).args("--json").exits(0).says(&["rank 3 (pid", "rocattach report "]);
    assert!(!ran.stderr.contains("wait for"), "the first lines are for terminals: {ran:?}");
    let json = report(started.cwd().join("out")).arg("--json").exits(0).json();
    assert_eq!(json["skew"]["finding"], "others_wait");
    let slowest = &json["processes"][json["skew"]["slowest"].as_u64().unwrap() as usize];
    assert_eq!(slowest["pid"], job.workers()[2].pid());
    assert_eq!(json["skew"]["kernels"][0]["name"], "gemm_f16_kernel");
    let counted = &ran.json()["processes"][2]["captures"][0]["contents"];
    assert_eq!(counted["kernels"], slowest["kernel_count"]);
    assert!(counted["calls"].as_u64().unwrap() > 20, "{counted}");
}

#[test]
fn a_terminal_gets_the_first_lines_of_the_report() {
    let (job, started) = four_workers("--kernel-trace");
    let size = nix::pty::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = nix::pty::openpty(&size, None).unwrap();
    let mut run = stop(&job).env("NO_COLOR", "1");
    run.command.stderr(terminal.slave);
    let (running, mut screen) = (run.spawn(), Vec::new());
    // A terminal's end is an error.
    let _ = File::from(terminal.master).read_to_end(&mut screen);
    let screen = String::from_utf8_lossy(&screen).replace('\r', "");
    assert!(!running.exits(0).stdout.contains("wait for"));
    let whole = report(started.cwd().join("out")).exits(0).stdout;
    let overview = &whole[whole.find("The others wait for").unwrap()..whole.find("\n\nWHERE").unwrap()];
    assert!(screen.contains(overview) && screen.contains("KERNELS"), "{screen}\n{whole}");
}

#[test]
fn every_trace_is_read_by_a_child_and_no_other_file_is_read() {
    let job = Install::new().job().idle().spawn();
    // Until it is reaped, a process shows the page faults of the children that it has waited for.
    let read = |add: &dyn Fn(&PathBuf) -> PathBuf| {
        let (_started, working) = open(&job);
        add(&working);
        let running = stop(&job).spawn();
        elf_fixtures::wait_until("its end", || !running.process().is_alive());
        let stat = fs::read_to_string(format!("/proc/{}/stat", running.child.id())).unwrap();
        let is_counted = running.exits(0).stderr.contains("4 kernels");
        (is_counted, stat.rsplit_once(") ").unwrap().1.split(' ').nth(8).unwrap() != "0")
    };
    assert_eq!(read(&|working| mixed().database(working, 1)), (true, true));
    assert_eq!(read(&|working| mixed().csv(working, 1)), (true, true));
    let notes = |working: &PathBuf| {
        fs::write(working.join("notes.csv"), "a,b\n").unwrap();
        working.clone()
    };
    assert_eq!(read(&notes), (false, false));
}

#[test]
#[ignore = "needs real traces, in ROCATTACH_TEST_DATA"]
fn the_stand_in_writes_the_columns_of_amds_tool() {
    let job = Install::new().job().env("ROCPROF_COUNTERS", "pmc: SQ_WAVES").spawn();
    let started = start(&job)
        .args("--kernel-trace --hip-runtime-trace -f csv -o run -e ROCPROF_COUNTER_COLLECTION=1")
        .exits(0);
    for _ in 0..10 {
        job.ping();
    }
    stop(&job).exits(0);
    let header = |path: &PathBuf| fs::read_to_string(path).unwrap().lines().next().unwrap().to_owned();
    for (pid, ending) in
        [(14, "kernel_trace.csv"), (14, "hip_api_trace.csv"), (148, "counter_collection.csv")]
    {
        let ours = started.files().into_iter().find(|file| file.ends_with(format!("run_{ending}"))).unwrap();
        let real = super::fixtures::real_traces().join(format!("model-gpu/{pid}_{ending}"));
        assert_eq!(header(&ours), header(&real));
    }
}
