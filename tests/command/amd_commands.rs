//! The binary under the names `rocprof-attach` and `rocprof-sys-attach`.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::{BINARY, Run, Running};
use elf_fixtures::{Install, Job, add_systems_profiler, files_under, scratch_dir};
use nix::sys::signal::Signal;

const DETACHING: &str = "Detaching. Please wait, this can take up to 1-2 minutes\n";

fn named(name: &str, arguments: String) -> Run {
    let mut command = Command::new(BINARY);
    command.arg0(format!("/opt/bin/{name}"));
    Run::of(command, arguments)
}

fn attach(job: &Job, arguments: &str) -> Run {
    named("rocprof-attach", format!("-p {} {arguments}", job.pid()))
}

fn sys_attach(job: &Job, arguments: &str) -> Run {
    named("rocprof-sys-attach", format!("-p {} {arguments}", job.pid()))
}

fn systems_job() -> Job {
    let rocm = Install::new();
    add_systems_profiler(rocm.lib());
    rocm.job().spawn()
}

/// Starts it on pipes, as a script would, and reads its output up to `prompt`.
fn prompting(mut run: Run, prompt: &str) -> Running {
    run.command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let (mut running, mut seen) = (run.spawn(), Vec::new());
    while !seen.ends_with(prompt.as_bytes()) {
        let mut byte = [0];
        let read = running.child.stdout.as_mut().unwrap().read_exact(&mut byte);
        assert!(read.is_ok(), "no prompt in {}", String::from_utf8_lossy(&seen));
        seen.extend(byte);
    }
    running
}

fn rest(mut running: Running) -> String {
    let mut output = running.child.stdout.take().unwrap();
    running.exits(0);
    std::io::read_to_string(&mut output).unwrap()
}

#[test]
fn rocprof_attach_prints_amds_lines_and_leaves_results_in_place() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let run =
        attach(&job, "-d 20").env("ROCPROF_OUTPUT_PATH", out.path()).env("ROCPROF_OUTPUT_FILE_NAME", "run");
    let library = std::fs::canonicalize(BINARY).unwrap();
    let target = format!("PID {} using library {}", job.pid(), library.display());
    assert_eq!(
        run.exits(0).stdout,
        format!(
            "Attaching to {target}\nAttaching to {target} :: success\nAttaching for 20 msec...\n\
             {DETACHING}Detaching from {target} :: success\n"
        )
    );
    assert_eq!(files_under(out.path()), [out.path().join("run_trace.csv")]);
    job.assert_healthy();
}

#[test]
fn rocprof_attach_reads_its_variables_and_flags_win() {
    let rocm = Install::new();
    let job = rocm.job().launcher(2).spawn();
    let by_variables = |arguments: &str| {
        let run = named("rocprof-attach", arguments.into()).env("ROCPROF_ATTACH_PID", job.pid().to_string());
        let run = run.env("ROCPROF_ATTACH_DURATION", "1").env("ROCPROF_ATTACH_CHILDREN", "off");
        run.env("ROCPROF_ATTACH_TOOL_LIBRARY", rocm.tool_file()).env("ROCP_TOOL_LIBRARIES", "/other.so")
    };
    by_variables("").exits(1).says(&["rocprof-attach: WARNING: ROCP_TOOL_LIBRARIES"]);
    let ran =
        by_variables("--attach-children TRUE --attach-library x.so").exits(0).says(&["x.so is not loaded"]);
    assert!(ran.stdout.contains("Attaching for 1 msec..."));
    assert_eq!(job.count("detached"), 2);
    assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").as_deref(), rocm.tool_file().to_str());
}

#[test]
fn rocprof_attach_detaches_at_enter_at_a_signal_and_at_the_end_of_stdin() {
    let job = Install::new().job().spawn();
    let waiting = || prompting(attach(&job, ""), "Press Enter to detach...");
    let running = waiting();
    assert_eq!(job.calls(), ["attach"]);
    running.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    assert!(rest(running).starts_with(DETACHING));
    for (signal, first) in [(Signal::SIGINT, "\nCaught signal SIGINT\n"), (Signal::SIGTERM, DETACHING)] {
        let running = waiting();
        running.signal(signal);
        assert!(rest(running).starts_with(first));
    }
    attach(&job, "").exits(0);
    assert_eq!(job.count("detached"), 4);
}

#[test]
fn rocprof_attach_exits_1_for_a_failed_attach_or_detach_and_2_for_wrong_usage() {
    let rocm = Install::new();
    let (job, deaf) = (rocm.job().spawn(), rocm.job().not_opted_in().spawn());
    attach(&deaf, "-d 0").exits(1).says(&[
        "ROCP_TOOL_ATTACH=1",
        "ERROR: Calling attach in ",
        "non-zero status 1",
    ]);
    attach(&job, "-d 0 -t /no/such.so").exits(1).says(&["non-zero status 2"]);
    named("rocprof-attach", String::new()).exits(2);
    attach(&job, "-d out").exits(2).says(&["milliseconds"]);
    attach(&job, "-d 0").env("ROCPROF_OUTPUT_FORMAT", "xml").exits(2);
    let ran = attach(&job, "-d 0").env("ROCP_STANDIN_DETACH", "segv").exits(1);
    assert!(
        ran.stdout.contains("\nCalling detach in ") && ran.stdout.ends_with("returned non-zero status 1\n")
    );
}

#[test]
fn rocprof_attach_uses_the_fallback_only_for_a_job_without_a_tool() {
    let (rocm, other) = (Install::new(), Install::new());
    let tool_of = |job: Job| {
        attach(&job, "-d 0 --fallback-tool-library").arg(other.tool()).exits(0);
        job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").unwrap()
    };
    assert_eq!(tool_of(rocm.job().spawn()), rocm.tool().to_str().unwrap());
    std::fs::remove_dir_all(rocm.tool().parent().unwrap()).unwrap();
    assert_eq!(tool_of(rocm.job().spawn()), other.tool().to_str().unwrap());
}

#[test]
fn rocprof_sys_attach_takes_its_flags_and_leaves_results_in_place() {
    let (job, second, out) = (systems_job(), systems_job(), scratch_dir());
    let ran = sys_attach(&job, "-d 0").exits(0);
    assert_eq!(
        ran.files(),
        [ran.cwd().join(format!("rocprof-sys-output/perfetto-trace-{}-0.proto", job.pid()))]
    );
    for line in ["Trying to attach to", "Attached to", "Detached from"] {
        assert!(
            ran.stdout.contains(&format!("[rocprof-sys-attach] {line} process {}", job.pid())),
            "{}",
            ran.stdout
        );
    }
    let both =
        sys_attach(&job, &format!("-p {} -F rocpd --detach-after 0.01 -o", second.pid())).arg(out.path());
    let both = both.env("ROCPROFSYS_OUTPUT_PATH", "/no/such").exits(0).says(&["keeps its first output path"]);
    assert!(both.stdout.contains("after 0.01 second(s)"));
    assert_eq!((files_under(out.path()).len(), ran.files().len()), (1, 2));
    assert_eq!(
        ["ROCPROFSYS_TRACE", "ROCPROFSYS_USE_ROCPD"].map(|name| job.getenv(name).unwrap()),
        ["false", "true"]
    );
    sys_attach(&second, "").env("ROCPROFSYS_OUTPUT_PATH", out.path()).exits(0);
    assert_eq!(files_under(out.path()).len(), 2);
    crate::support::capture(&job).exits(3).says(&["keeps the output path of its first attach"]);
}

#[test]
fn rocprof_sys_attach_waits_for_enter_and_its_d_counts_seconds() {
    let job = systems_job();
    let running = prompting(sys_attach(&job, ""), "Press ENTER to detach.\n");
    assert_eq!(job.calls(), ["attach"]);
    running.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    assert!(rest(running).contains("Detached from process"));
    let running = prompting(sys_attach(&job, "-d 600"), "Detaching after 600 second(s).\n");
    running.signal(Signal::SIGTERM);
    assert!(rest(running).contains("Detached from process"));
}

#[test]
fn rocprof_sys_attach_exits_1_for_every_failure() {
    let job = systems_job();
    named("rocprof-sys-attach", "-h".into()).exits(0);
    named("rocprof-sys-attach", String::new()).exits(1);
    sys_attach(&job, "-F csv").exits(1).says(&["perfetto and rocpd"]);
    sys_attach(&job, "-o /dev/null/out")
        .exits(1)
        .says(&["ROCPROFSYS_OUTPUT_PATH", "Failed to attach to process"]);
    assert!(job.calls().is_empty());
    sys_attach(&job, &format!("-p {}", i32::MAX))
        .exits(1)
        .says(&[&format!("Failed to attach to process {}", i32::MAX)]);
    assert_eq!(job.calls(), ["attach", "detach"]);
    sys_attach(&job, "").env("ROCP_STANDIN_DETACH", "segv").exits(1).says(&["Failed to detach from process"]);
}

#[test]
fn neither_advises_a_flag_that_it_lacks() {
    let job = Install::new().job().delay_init().spawn();
    for run in [attach(&job, "-d 0"), sys_attach(&job, "-d 0")] {
        assert!(
            !run.exits(1).says(&["fix: if it is still starting, try again later."]).stderr.contains("--wait")
        );
    }
}
