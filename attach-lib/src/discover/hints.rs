//! Recognises a number that is not quite the pid that the user wants.

use std::sync::Arc;

use super::{Container, rocm_processes};
use crate::problem::{Cause, Fix, Problem};
use crate::process::{Pid, Process, ProcessError};
use crate::rocm::Job;

/// The pid that a caller means by `number`.
pub fn pid_of(number: u32) -> Result<Pid, Problem> {
    let pid = i32::try_from(number).map(Pid::from_raw);
    pid.map_err(|_| Problem::new(Cause::NotFound, format!("there is no process with pid {number}")))
}

/// Pins the process that a user named.
pub fn open_named(pid: Pid) -> Result<Arc<Process>, Problem> {
    let process = Process::open(pid).map_err(|error| match error {
        ProcessError::Gone => suggest(
            pid,
            Problem::new(Cause::NotFound, format!("there is no process with pid {pid}"))
                .fix("`rocattach list` shows the ROCm processes."),
        ),
        ProcessError::Denied => {
            Problem::new(Cause::Permission, format!("no permission to look at pid {pid}"))
                .detail("/proc is mounted with hidepid, and it is another user's.")
                .fix("run rocattach as the job's user, or with sudo.")
        }
        _ => Problem::new(Cause::System, format!("pid {pid} cannot be examined: {error}")).caused_by(error),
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

/// Adds to a problem with `pid` the ROCm processes that have that number inside a container.
pub(super) fn suggest(pid: Pid, mut problem: Problem) -> Problem {
    let meant = rocm_processes()
        .map(|maps| maps.process().clone())
        .filter(|process| process.status().nested && process.status().inner_pid == pid.as_raw());
    for (n, process) in meant.filter(|process| process.pid() != pid).take(8).enumerate() {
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
