//! One request is one request, and what is said while a call lasts.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::{BINARY, Gate, Run, Running, capture, rocattach};
use elf_fixtures::{Install, Job, Process, wait_until};
use nix::sys::signal::Signal;

/// A capture of `job` that holds, and whose detach waits for `gate`.
fn slow_to_detach(job: &Job, gate: &Gate) -> Run {
    rocattach(format!("--pid {}", job.pid())).env("ROCP_STANDIN_DETACH", gate.behaviour())
}

/// Panics unless it is still in the detach when that is first mentioned, long after it would have let go.
fn sees_the_detach_through(running: Running, gate: &Gate) {
    let running = running.once_it_says("detaching and writing results: ");
    gate.open();
    assert_eq!(running.exits(0).files().len(), 1);
}

#[test]
fn neither_a_closed_pipe_nor_a_hangup_counts_as_an_interrupt() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let mut run = slow_to_detach(&job, &gate);
    run.command.stdout(Stdio::piped());
    let mut running = run.spawn().once_it_says("Attached");
    drop(running.child.stdout.take());
    job.wait_for_events("detach", 1);
    running.signal(Signal::SIGINT);
    let running = running.once_it_says("another Ctrl-C lets go");
    running.signal(Signal::SIGHUP);
    let running = running.once_it_says("results: 15s");
    sees_the_detach_through(running, &gate);
}

#[test]
fn a_ctrl_c_that_timeout_passes_on_counts_once() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let mut command = Command::new("timeout");
    command.args(["1h", BINARY]);
    let run = Run::of(command, format!("--pid {}", job.pid())).env("ROCP_STANDIN_DETACH", gate.behaviour());
    let running = run.spawn().once_it_says("Attached");
    nix::sys::signal::killpg(nix::unistd::Pid::from_raw(running.child.id() as i32), Signal::SIGINT).unwrap();
    sees_the_detach_through(running, &gate);
}

#[test]
fn a_ctrl_c_that_any_wrapper_passes_on_counts_once() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = slow_to_detach(&job, &gate).spawn().once_it_says("Attached");
    running.signal(Signal::SIGINT);
    // Two that are pending together are one already.
    while running.process().status("ShdPnd").is_some_and(|pending| pending.contains('2')) {}
    running.signal(Signal::SIGINT);
    sees_the_detach_through(running, &gate);
}

#[test]
fn ctrl_z_suspends_and_the_capture_goes_on_afterwards() {
    let job = Install::new().job().spawn();
    let mut run = rocattach(format!("--pid {}", job.pid()));
    run.command.process_group(0);
    let running = run.spawn().once_it_says("Attached");
    for signal in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGTSTP] {
        running.signal(signal);
        wait_until("it to stop", || running.process().threads().iter().all(|it| it.state() == Some('T')));
        running.signal(Signal::SIGCONT);
        wait_until("it to sleep", || running.process().threads().iter().all(|it| it.state() == Some('S')));
    }
    assert_eq!(job.calls(), ["attach"]);
    running.signal(Signal::SIGINT);
    running.exits(0);
}

#[test]
fn progress_is_drawn_only_in_the_foreground() {
    let job = Install::new().job().spawn();
    capture(&job).exits(0);
    let screen = |script: &str| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", "bash", "-mc", script, BINARY]);
        let mut run = Run::of(command, format!("--pid {} --duration 1500ms", Process::pid(&job)));
        run.command.stdin(terminal.slave.try_clone().unwrap()).stderr(terminal.slave.try_clone().unwrap());
        run.env("TERM", "xterm").exits(0);
        let mut screen = [0; 4096];
        let length = std::fs::File::from(terminal.master).read(&mut screen).unwrap();
        String::from_utf8_lossy(&screen[..length]).into_owned()
    };
    assert!(screen("\"$0\" \"$@\"; exit").contains("capturing: "));
    let background = screen("\"$0\" \"$@\" & wait $!");
    assert!(background.contains("Attached") && !background.contains("capturing: "), "{background}");
}

#[test]
fn no_signal_that_suspends_leaves_a_thread_traced() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let mut run = capture(&job).env("ROCP_STANDIN_ATTACH", gate.behaviour());
    run.command.process_group(0);
    let running = run.spawn();
    job.wait_for_events("attach", 1);
    for signal in [Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGTSTP] {
        running.signal(signal);
        wait_until("it to stop", || running.process().state() == Some('T'));
        assert!(!job.is_traced(), "{signal}");
        running.signal(Signal::SIGCONT);
    }
    gate.open();
    assert_eq!(running.exits(0).files().len(), 1);
}
