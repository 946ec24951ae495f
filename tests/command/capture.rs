//! The main job: check, attach, hold and detach, against live jobs.

use std::io::Write;
use std::process::Stdio;

use crate::support::{capture, held_in_the_attach, rocattach};
use elf_fixtures::{Cc, Install, wait_until};
use nix::sys::signal::Signal;

#[test]
fn a_capture_delivers_the_trace_and_leaves_the_job_running() {
    let job = Install::new().job().spawn();
    let ran = rocattach(format!("-p {} --duration 20ms -d out/", job.pid())).exits(0);
    let [file] = &ran.files()[..] else { panic!("{:?}", ran.files()) };
    assert!(std::fs::read_to_string(file).unwrap().contains("hip"));
    assert!(ran.stdout.contains(file.strip_prefix(ran.cwd()).unwrap().to_str().unwrap()), "{}", ran.stdout);
    assert_eq!(job.calls(), ["attach", "detach"]);
    let helper = job.thread_named("rocp-bg-attach").unwrap();
    assert!(job.events().iter().all(|event| event.tid == helper.pid()));
    job.assert_healthy();
}

#[test]
fn the_json_result_has_its_promised_fields() {
    let job = Install::new().job().env("RANK", "3").spawn();
    let ran = rocattach(format!("--attach {} --attach-duration-msec 1 --json", job.pid())).exits(0);
    let json = ran.json();
    assert_eq!(
        (&json["schema_version"], &json["command"], &json["exit_code"]),
        (&1.into(), &"attach".into(), &0.into())
    );
    let row = &json["processes"][0];
    assert_eq!((&row["pid"], &row["rank"], &row["outcome"]), (&job.pid().into(), &3.into(), &"done".into()));
    let (capture, file) = (&row["captures"][0], &ran.files()[0]);
    assert_eq!(capture["files"][0]["path"], file.to_str().unwrap());
    assert_eq!(capture["files"][0]["bytes"], file.metadata().unwrap().len());
    assert!(capture["attached_at"].as_str().unwrap() < capture["detached_at"].as_str().unwrap());
}

#[test]
fn the_hold_lasts_as_long_as_asked() {
    let job = Install::new().job().spawn();
    rocattach(format!("--pid {} --duration 150ms", job.pid())).exits(0);
    let time = |name| job.events().into_iter().find(|event| event.name == name).unwrap().time;
    assert!(time("detach").duration_since(time("attached")).unwrap().as_millis() >= 150);
}

#[test]
fn each_signal_ends_the_hold_cleanly_and_the_end_of_stdin_does_not() {
    let job = Install::new().job().spawn();
    for (earlier, signal) in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().enumerate() {
        let mut default_signals = std::process::Command::new("env");
        default_signals.args(["--default-signal", crate::support::BINARY]);
        let running = crate::support::Run::of(default_signals, format!("--pid {}", job.pid()))
            .spawn()
            .once_it_says("Attached");
        wait_until("rocattach to sleep", || {
            running.process().threads().iter().all(|thread| thread.state() == Some('S'))
        });
        assert!(!job.is_traced());
        assert_eq!(job.count("detach"), earlier);
        running.signal(signal);
        assert_eq!(running.exits(0).files().len(), 1);
    }
    assert_eq!(job.count("detach"), 3);
}

#[test]
fn enter_on_a_terminal_ends_the_hold() {
    let job = Install::new().job().spawn();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut in_terminal = std::process::Command::new("setsid");
    in_terminal.args(["--ctty", crate::support::BINARY]);
    let mut run = crate::support::Run::of(in_terminal, format!("--pid {}", job.pid()));
    run.command.stdin(terminal.slave);
    let running = run.spawn().once_it_says("until Enter");
    let mut keyboard = std::fs::File::from(terminal.master);
    keyboard.write_all(b"\n").unwrap();
    running.exits(0);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn a_closed_stdout_ends_the_hold() {
    let job = Install::new().job().spawn();
    let mut run = rocattach(format!("--pid {}", job.pid()));
    run.command.stdout(Stdio::piped());
    let mut running = run.spawn().once_it_says("Attached");
    drop(running.child.stdout.take());
    assert_eq!(running.exits(0).files().len(), 1);
}

#[test]
fn a_job_that_exits_is_reported_at_once_with_what_it_wrote() {
    let job = Install::new().job().spawn();
    let running = rocattach(format!("--pid {} --duration 1h", job.pid())).spawn().once_it_says("Attached");
    job.finish();
    let ran = running.exits(1).says(&["has exited", "may be incomplete"]);
    assert_eq!(ran.files().len(), 1);
    assert!(ran.stdout.contains("trace.csv"));
}

#[test]
fn cycles_leave_nothing_behind_in_the_job() {
    let job = Install::new().job().spawn();
    capture(&job).exits(0);
    let footprint = job.footprint();
    let ran = capture(&job).args("--cycles 25 --interval 1ms").exits(0);
    assert_eq!(ran.files().len(), 25);
    assert_eq!(job.calls(), ["attach", "detach"].repeat(26));
    assert_eq!(job.footprint(), footprint);
}

#[test]
fn no_code_is_patched() {
    use std::os::unix::fs::FileExt;
    let job = Install::new().job().spawn();
    let memory = std::fs::File::open(format!("/proc/{}/mem", job.pid())).unwrap();
    let maps = String::from_utf8(job.maps()).unwrap();
    let code = || -> Vec<Vec<u8>> {
        let spans = maps
            .lines()
            .filter(|line| line.contains(" r-xp ") && line.contains('/'))
            .map(|line| line.split([' ', '-']).map(|word| u64::from_str_radix(word, 16)));
        let read = |start: u64, end: u64| {
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).unwrap();
            bytes
        };
        spans.map(|mut span| read(span.next().unwrap().unwrap(), span.next().unwrap().unwrap())).collect()
    };
    let (before, gate) = (code(), crate::support::Gate::new());
    let running = held_in_the_attach(capture(&job), &job, &gate);
    assert!(code() == before, "code changed during the call");
    gate.open();
    running.exits(0);
}

#[test]
fn only_safe_rocp_variables_are_forwarded() {
    let job = Install::new().job().spawn();
    let large = "x".repeat(100_000);
    let run = capture(&job)
        .env("ROCPROF_KERNEL_TRACE", "1")
        .env("ROCP_A", &large)
        .env("ROCP_B", &large)
        .env("ROCP_C", &large)
        .env("HSA_X", "1");
    let ran = run
        .env("ROCP_TOOL_LIBRARIES", "/absent.so")
        .env("ROCPROFILER_REGISTER_LIBRARY", "/absent.so")
        .exits(0);
    let ran =
        ran.says(&["ROCP_TOOL_LIBRARIES is not forwarded", "ROCPROFILER_REGISTER_LIBRARY is not forwarded"]);
    let environment = job.environ();
    assert_eq!(environment["ROCP_C"], large);
    assert_eq!(environment["ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC"], "1");
    // The job writes under a working name, which delivery has renamed, and keeps its buffers elsewhere.
    let working = std::path::Path::new(&environment["ROCPROF_OUTPUT_PATH"]);
    assert!(working.starts_with(ran.cwd()) && !working.exists(), "{working:?}");
    assert!(!environment["ROCPROF_TMPDIR"].starts_with(ran.cwd().to_str().unwrap()));
    assert_ne!(environment["ROCPROFILER_REGISTER_LIBRARY"], "/absent.so");
    assert_eq!(environment["ROCP_TOOL_LIBRARIES"], "");
    for absent in ["HSA_X", "ROCPROFILER_LIBRARY_CTOR", "ROCPROF_HIP_RUNTIME_API_TRACE"] {
        assert!(!environment.contains_key(absent), "{absent}");
    }
}

#[test]
fn a_list_of_tools_loads_its_last_entry_too() {
    let rocm = Install::new();
    let other =
        Cc::library("libother.so", "void *rocprofiler_configure(void) { return 0; }").build_into(rocm.lib());
    let job = rocm.job().spawn();
    let list = format!("{}:{}", other.display(), rocm.tool().display());
    let ran = capture(&job)
        .env("ROCPROF_ATTACH_TOOL_LIBRARY", list)
        .exits(0)
        .says(&["libother.so cannot be detached"]);
    assert_eq!(ran.files().len(), 1);
}

#[test]
fn a_bare_tool_name_is_passed_unchanged() {
    let rocm = Install::new();
    let job = rocm.job().env("LD_LIBRARY_PATH", rocm.tool().parent().unwrap()).spawn();
    capture(&job).args("-t librocprofiler-sdk-tool.so").exits(0);
    assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").unwrap(), "librocprofiler-sdk-tool.so");
    assert_eq!(job.getenv("ROCP_TOOL_LIBRARIES").unwrap(), "");
}

#[test]
fn a_wheel_gets_its_versioned_sdk_and_tool() {
    let rocm = Install::builder().wheel().build();
    rocm.link_unversioned(&rocm.attach_file());
    let job = rocm.job().spawn();
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").unwrap(), rocm.tool_file().to_str().unwrap());
}

#[test]
fn a_failed_attach_is_explained_and_undone() {
    let job = Install::new().job().spawn();
    let ran = capture(&job)
        .env("ROCP_STANDIN_ATTACH", "fail")
        .exits(1)
        .says(&["status 6 (ROCPROFILER_ERROR)", "not attached"]);
    assert_eq!(std::fs::read_dir(ran.cwd()).unwrap().count(), 0);
    crate::support::stop(&job).exits(3).says(&["no session", "last attach failed with status 6"]);
    capture(&job).env("ROCP_STANDIN_ATTACH", "ok").exits(0);
}

#[test]
fn a_capture_that_wrote_nothing_warns() {
    let job = Install::new().job().spawn();
    let ran = capture(&job).env("ROCP_STANDIN_ATTACH", "empty").exits(0).says(&["warning:", "wrote nothing"]);
    assert_eq!(std::fs::read_dir(ran.cwd()).unwrap().count(), 0);
}

#[test]
fn wrong_usage_exits_with_2() {
    for (arguments, says) in [
        ("--duration 1s", "--pid"),
        ("--pid 1 --duration 10", "10s"),
        ("--pid x", "whole number"),
        ("--pid 1 --cycles 0", "--cycles"),
        ("--pid 1 --durration 1s", "--duration"),
        ("--pid 1 --timeout 0s", "no time"),
        ("stop", "--pid"),
        ("4121", "rocattach -p 4121"),
    ] {
        rocattach(arguments).exits(2).says(&[says]);
    }
}

#[test]
fn colour_is_for_terminals_and_yields_to_no_color() {
    let coloured = |no_color: &str| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut run = rocattach("--pid 2147483647").env("TERM", "xterm").env("NO_COLOR", no_color);
        run.command.stderr(terminal.slave.try_clone().unwrap());
        run.exits(3);
        let mut screen = [0; 4096];
        let length = nix::unistd::read(&terminal.master, &mut screen).unwrap();
        screen[..length].contains(&0x1b)
    };
    assert!(coloured("") && !coloured("1"));
    assert!(!rocattach("--pid 2147483647").exits(3).stderr.contains('\x1b'));
}
