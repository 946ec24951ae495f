//! Names the limit behind a lack of descriptors or threads.

use nix::sys::resource::{Resource, getrlimit};

use super::ProcessError;
use crate::parallel::Descriptors;
use crate::problem::{Cause, Control, Fix, Problem, fix};

impl ProcessError {
    /// The problem of a failure that is no fault of any job's. `what` could not be done.
    pub fn into_problem(self, what: &str) -> Problem {
        let errno = match &self {
            Self::System(error) => error.raw_os_error(),
            _ => None,
        };
        let problem = match (&self, errno) {
            (Self::NoThreads(_), _) => too_few_threads(what),
            (_, Some(libc::EMFILE)) => too_few_descriptors(what, None),
            (_, Some(libc::ENFILE)) => Problem::new(Cause::System, format!("{what}: {self}"))
                .fix("have the administrator raise the machine's fs.file-max."),
            _ => Problem::new(Cause::System, format!("{what}: {self}")),
        };
        problem.caused_by(self)
    }
}

/// The problem that `what` could not be done under our limit on descriptors, where `needed` would do.
pub fn too_few_descriptors(what: &str, needed: Option<u64>) -> Problem {
    let limit = Descriptors::now().limit;
    let enough = needed.unwrap_or(limit.saturating_mul(4)).max(256).next_multiple_of(256);
    let hard = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, hard)| hard);
    let how = if enough > hard { ", which takes root or Docker's --ulimit nofile" } else { "" };
    let raise = Fix::from(format!("raise it with `ulimit -n {enough}`{how}"));
    Problem::new(Cause::System, format!("{what}: the limit of {limit} open files (RLIMIT_NOFILE) is too low"))
        .fix(raise.then(fix!["; or take fewer processes at a time with ", Control::Ranks, "."].or(".")))
}

/// The problem that `what` could not be done for want of threads.
pub fn too_few_threads(what: &str) -> Problem {
    let limit = match getrlimit(Resource::RLIMIT_NPROC) {
        Ok((soft, _)) if soft != libc::RLIM_INFINITY && !nix::unistd::getuid().is_root() => {
            format!("the user's limit of {soft} threads (RLIMIT_NPROC), or by ")
        }
        _ => String::new(),
    };
    Problem::new(Cause::System, format!("{what}: too few threads can be started"))
        .detail(format!("They are limited by {limit}the cgroup's pids.max."))
        .fix("raise that limit, with `ulimit -u`, Docker's --pids-limit or systemd's TasksMax.")
}
