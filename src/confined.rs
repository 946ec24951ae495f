//! Children of this program that parse what a job has made, with no rights to speak of.
//!
//! A child shares a socket with its parent, which is its standard output.

use std::io::{self, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use attach_lib::internal::in_parallel_on;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::timed::Timed;
use crate::{console, ourselves};

const MOST_CHILDREN: usize = 16;
const NOBODY: u32 = 65534;
const MOST_MEMORY: u64 = 2 << 30;

/// What a child may do.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub cpu_time: Duration,
    /// Up to which size it may change its file, if it may.
    pub file_size: Option<u64>,
}

/// Why a child did not give up its rights.
pub enum Unconfined {
    /// It is root, cannot become another user, and the input is not root's.
    StaysRoot(nix::Error),
    Failed(Box<dyn std::error::Error>),
}

/// The result of `work` on each item, in their order, with a thread for each core.
pub fn on_all_cores<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = Vec::from_iter(items);
    // Counting the cores reads several files.
    let cores = if items.len() > 1 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    in_parallel_on(cores.min(MOST_CHILDREN), items, work)
}

/// Starts `rocattach COMMAND --child`, sends it a request, and receives its answer. An error says what became of it.
pub fn ask<T>(
    (command, stdin): (&str, Stdio),
    (allowance, deadline): (Allowance, Instant),
    send: impl FnOnce(&mut UnixStream) -> io::Result<()>,
    receive: impl FnOnce(&mut BufReader<Timed<UnixStream>>) -> io::Result<T>,
) -> Result<T, String> {
    let too_slow = || "was stopped, since it took too long".to_owned();
    let left = deadline.checked_duration_since(Instant::now()).ok_or_else(too_slow)?;
    let start = || {
        let (socket, its_end) = UnixStream::pair()?;
        socket.set_write_timeout(Some(left))?;
        // The link holds even if our file is replaced, but in a pod it may lead to the loader that came with us.
        let words = if console::is_node() { ourselves::words()? } else { Vec::new() };
        let mut child = Command::new("/proc/self/exe");
        child.arg0("rocattach").args(words.iter().skip(1)).args([command, "--child"]);
        child.env_clear().stdin(stdin).stdout(OwnedFd::from(its_end)).stderr(Stdio::null());
        child.envs(std::env::var_os("LD_LIBRARY_PATH").map(|value| ("LD_LIBRARY_PATH", value)));
        if allowance.file_size.is_some() {
            // Ctrl-C must not end it in the middle.
            child.process_group(0);
        }
        io::Result::Ok((child.spawn()?, socket))
    };
    let (mut child, mut socket) = start().map_err(|error| format!("cannot be started: {error}"))?;
    let answer = send(&mut socket)
        .and_then(|()| receive(&mut BufReader::with_capacity(1 << 16, Timed { pipe: socket, deadline })));
    let _ = child.kill();
    let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
    answer.map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => too_slow(),
        _ => format!(
            "ended with {status}; it may use 2 GB of memory and {} s of CPU time",
            allowance.cpu_time.as_secs()
        ),
    })
}

/// A child's end of the socket.
pub fn parent() -> io::Result<UnixStream> {
    io::stdout().as_fd().try_clone_to_owned().map(UnixStream::from)
}

/// Gives up every right that parsing does not need. `owner` is the user whose input it is.
pub fn confine(allowance: Allowance, owner: u32) -> Result<(), Unconfined> {
    // Root that cannot become another user cannot have captured another user's job either.
    if geteuid().is_root()
        && let Err(error) = become_nobody()
        && owner != 0
    {
        return Err(Unconfined::StaysRoot(error));
    }
    limit(allowance).map_err(Unconfined::Failed)
}

fn limit(allowance: Allowance) -> Result<(), Box<dyn std::error::Error>> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    prctl::set_no_new_privs()?;
    prctl::set_dumpable(false)?;
    // One that changes a file is better left to finish.
    if allowance.file_size.is_none() {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
    }
    let limits = [
        // Files that are mapped for reading do not count.
        (Resource::RLIMIT_DATA, MOST_MEMORY),
        (Resource::RLIMIT_CPU, allowance.cpu_time.as_secs()),
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_NPROC, 0),
        (Resource::RLIMIT_NOFILE, 0),
        (Resource::RLIMIT_FSIZE, allowance.file_size.unwrap_or(0)),
    ];
    for (resource, wanted) in limits {
        let limit = getrlimit(resource)?.0.min(wanted);
        setrlimit(resource, limit, limit)?;
    }
    Ok(filter_system_calls()?)
}

/// Leaves this thread the files that it has open, and its memory. Every other system call fails.
fn filter_system_calls() -> Result<(), seccompiler::Error> {
    use nix::libc::*;
    #[rustfmt::skip]
    let allowed = [
        SYS_read, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek, SYS_ftruncate, SYS_close,
        SYS_fstat, SYS_stat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_access,
        SYS_brk, SYS_mmap, SYS_mremap, SYS_mprotect, SYS_munmap, SYS_madvise, SYS_futex,
        SYS_getpid, SYS_getrandom, SYS_clock_gettime, SYS_gettimeofday,
        SYS_sigaltstack, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_exit, SYS_exit_group,
    ];
    let (rules, refusal) =
        (allowed.map(|call| (call, Vec::new())).into(), SeccompAction::Errno(EPERM as u32));
    let filter = SeccompFilter::new(rules, refusal, SeccompAction::Allow, TargetArch::x86_64)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

fn become_nobody() -> nix::Result<()> {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    setgroups(&[])?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use nix::unistd::Pid;

    use super::*;

    #[test]
    fn a_reader_cannot_remove_rename_open_or_signal() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (path, other) = (file.path(), file.path().with_extension("other"));
        let confined = || {
            filter_system_calls().unwrap();
            let signal = nix::sys::signal::kill(Pid::this(), None).map_err(io::Error::from);
            [fs::remove_file(path), fs::rename(path, &other), File::open(path).map(drop), signal]
        };
        for result in std::thread::scope(|scope| scope.spawn(confined).join().unwrap()) {
            assert_eq!(result.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        }
    }
}
