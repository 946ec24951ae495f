//! While Ctrl-Z has us suspended, the job runs free.

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use crate::support::{Gate, Run, Running, capture, held_in_the_attach, rocattach};
use elf_fixtures::{Install, wait_until};
use nix::sys::signal::Signal;

/// The kernel drops SIGTSTP in an orphaned process group, which the test's own may be.
fn suspendable(mut run: Run) -> Run {
    run.command.process_group(0);
    run
}

fn suspend(running: &Running) {
    running.signal(Signal::SIGTSTP);
    wait_until("rocattach to be suspended", || running.process().state() == Some('T'));
}

#[test]
fn we_let_go_before_we_are_suspended_and_carry_on_afterwards() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(suspendable(capture(&job)), &job, &gate);
    suspend(&running);
    assert!(!job.is_traced(), "the thread is still traced");
    assert_eq!(job.ask("seteuid"), "ok");
    gate.open();
    job.wait_for_events("attached", 1);
    running.signal(Signal::SIGCONT);
    assert_eq!(running.exits(0).files().len(), 1);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn the_job_can_exec_and_exit_while_we_are_suspended() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(suspendable(capture(&job)), &job, &gate);
    suspend(&running);
    assert_eq!(job.try_ask("exec", Duration::from_secs(10)).as_deref(), Ok("ready"));
    assert!(job.finish().success());
}

#[test]
fn time_spent_suspended_counts_towards_the_window() {
    let (job, window) = (Install::new().job().spawn(), Duration::from_secs(4));
    let run = rocattach(format!("--pid {} --duration {}s", job.pid(), window.as_secs()));
    let running = suspendable(run).spawn().once_it_says("Attached");
    // What its timer has left, if one is running.
    let timer = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", running.process().pid())).ok()?;
        descriptors.flatten().flat_map(|it| fs::read_to_string(it.path())).find_map(|text| {
            let (seconds, nanoseconds) =
                text.split_once("it_value: (")?.1.split_once(')')?.0.split_once(", ")?;
            Some(Duration::new(seconds.parse().ok()?, nanoseconds.parse().ok()?)).filter(|it| !it.is_zero())
        })
    };
    wait_until("the window to be held", || timer().is_some());
    suspend(&running);
    // The window itself, not a wait for anything.
    std::thread::sleep(window);
    running.signal(Signal::SIGCONT);
    // It may finish a nap that it was about to begin. The rest of the window would take several.
    let mut left = Duration::MAX;
    wait_until("the detach", || {
        let now = timer().unwrap_or(left);
        assert!(now <= left, "the rest of the window is held again");
        left = now;
        job.count("detach") == 1
    });
    running.exits(0);
}
