//! Recognises a number that is not quite the pid that the user wants.

use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::signal::kill;

use super::{Container, rocm_processes};
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{CAP_SYS_PTRACE, Maps, Pid, Process, ProcessError};
use crate::rocm::Job;

/// The pid that a caller means by `number`.
pub fn pid_of(number: u32) -> Result<Pid, Problem> {
    let pid = i32::try_from(number).map(Pid::from_raw);
    pid.map_err(|_| Problem::new(Cause::NotFound, format!("there is no process with pid {number}")))
}

/// The maps of the process that a caller means by `number`.
pub fn maps_of(number: u32) -> Result<Maps, Problem> {
    let process = open_named(pid_of(number)?)?;
    process.check_program()?;
    Maps::read(&process).map_err(|error| process.explain(error))
}

/// Pins the process that a user named.
pub(super) fn open_named(pid: Pid) -> Result<Arc<Process>, Problem> {
    let process = Process::open(pid).map_err(|error| match error {
        // A signal of 0 is not sent, and tells of a process that /proc hides.
        ProcessError::Gone if pid.as_raw() > 0 && kill(pid, None) == Err(Errno::EPERM) => hidden(pid),
        ProcessError::Gone => suggest(
            pid,
            Problem::new(Cause::NotFound, format!("there is no process with pid {pid}")).fix(fix![
                "`",
                Control::List,
                "` shows the ROCm processes."
            ]),
        ),
        ProcessError::Denied => hidden(pid),
        _ => error.into_problem(&format!("pid {pid} cannot be examined")),
    })?;
    let owner = process.status().process;
    if owner != pid.as_raw() {
        return Err(Problem::new(
            Cause::NotFound,
            format!("{pid} is a thread of pid {owner}, not a process"),
        )
        .fix(Fix::from("use ").then(Fix::pid(owner))));
    }
    // Every process descends from pid 1, and many a container's job has that number inside.
    if pid.as_raw() == 1 && !crate::process::Maps::read(&process).is_ok_and(|maps| Job::is_likely(&maps)) {
        let plain = Problem::new(Cause::NotRocm, "pid 1 here is not the job");
        let suggested = suggest(pid, plain.clone());
        if suggested != plain {
            return Err(suggested);
        }
    }
    Ok(process)
}

const AS_ITS_USER: &str = "run rocattach as the job's user, or with sudo.";

fn hidden(pid: Pid) -> Problem {
    Problem::new(Cause::Permission, format!("no permission to look at pid {pid}"))
        .detail("/proc is mounted with hidepid, and it is another user's.")
        .fix(AS_ITS_USER)
}

/// The problem that `/proc` hides other users' processes from us, if it does.
pub fn hidden_processes() -> Option<Problem> {
    // The first process is root's, so only where that is hidden are the mounts worth reading.
    if Process::open(Pid::from_raw(1)).is_ok() {
        return None;
    }
    let us = Process::ours().ok()?;
    let proc = us.mounts().into_iter().rfind(|mount| mount.mount_point.as_os_str() == "/proc")?;
    let mode = proc.super_options.get("hidepid")?.as_ref()?;
    let message = format!("/proc is mounted with hidepid={mode}, which hides other users' processes");
    (!us.status().can(CAP_SYS_PTRACE)).then(|| Problem::new(Cause::Permission, message).fix(AS_ITS_USER))
}

/// Adds to the problem that nothing was found that it may be hidden.
pub(super) fn mind_hidden(problem: Problem) -> Problem {
    problem.details(hidden_processes().map(|hidden| format!("{}; sudo shows them.", hidden.message)))
}

/// Adds to a problem with `pid` the ROCm processes that have that number inside a container.
pub(super) fn suggest(pid: Pid, mut problem: Problem) -> Problem {
    let mut meant = rocm_processes().unwrap_or_default();
    meant.retain(|process| process.inner_pid == pid.as_raw() && process.pid != pid);
    for (n, process) in meant.iter().filter_map(|process| process.open().ok()).take(8).enumerate() {
        let place = Container::of(&process)
            .map_or("a pid namespace".into(), |container| format!("container {container}"));
        problem = problem
            .detail(format!("Pid {pid} inside {place} uses ROCm, and here it is pid {}.", process.pid()));
        if n == 0 {
            problem = problem.fix(Fix::from("use ").then(Fix::pid(process.pid())));
        }
    }
    problem
}
