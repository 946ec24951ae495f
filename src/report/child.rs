//! The process that parses one file, which it gets as its standard input, with no rights to speak of.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid, setgroups, setresgid, setresuid};
use rusqlite::{Connection, OpenFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::read::{self, Ask, Fault, Format, Task, clean};
use super::wire::{self, Answer};

const NOBODY: u32 = 65534;
const MOST_MEMORY: u64 = 2 << 30;

/// Reads what is asked from standard output, which is a socket, and writes the answer to it.
pub fn serve() {
    let _ = wire::send(&work(), &mut BufWriter::with_capacity(1 << 16, io::stdout().lock()));
}

fn work() -> Answer {
    let mut line = Vec::new();
    BufReader::new(File::from(io::stdout().as_fd().try_clone_to_owned()?)).read_until(b'\n', &mut line)?;
    let ask: Ask = serde_json::from_slice(&line).map_err(Fault::unreadable)?;
    let (task, file) = (ask.task, File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let metadata = file.metadata()?;
    if matches!(task, Task::CleanJson | Task::CleanPerfetto) {
        confine(task, &metadata)?;
        let clean = if task == Task::CleanJson { clean::json::clean } else { clean::perfetto::clean };
        return clean(&file).map(|()| Vec::new());
    }
    let mut head = [0; read::HEAD];
    let length = file.read_at(&mut head, 0)?;
    match Format::of(&head[..length], metadata.len())? {
        Format::Csv | Format::Json if task.writes() => {
            return Err(Fault::Foreign("it is no SQLite database".into()));
        }
        Format::Csv => return confine(task, &metadata).and_then(|()| read::csv::read(file, &ask)),
        Format::Json => return confine(task, &metadata).and_then(|()| read::json::read(file, &ask)),
        // These bytes choose the journal. With a write-ahead log SQLite would need further files.
        Format::Rocpd if task.writes() && head[18..20] != [1, 1] => file.write_all_at(&[1, 1], 18)?,
        Format::Rocpd => {}
    }
    let connection = connect(task, &metadata)?;
    confine(task, &metadata)?;
    if task.writes() {
        return clean::database::clean(&connection, &file, task == Task::Clean).map(|()| Vec::new());
    }
    read::rocpd::read(&connection, &ask)
}

/// Gives SQLite the file on standard input.
///
/// SQLite takes no descriptor, only a path, and that may lead through a directory that only root can
/// enter. So it opens the file before the rights go. It reads just the page size then.
fn connect(task: Task, file: &Metadata) -> Result<Connection, Fault> {
    let path = fs::read_link("/proc/self/fd/0")?;
    let escaped: String =
        path.as_os_str().as_bytes()[1..].iter().map(|byte| format!("%{byte:02x}")).collect();
    // With either parameter SQLite takes no lock. An immutable file has no journal to look for.
    let (parameter, access) = match task.writes() {
        true => ("nolock", OpenFlags::SQLITE_OPEN_READ_WRITE),
        false => ("immutable", OpenFlags::SQLITE_OPEN_READ_ONLY),
    };
    let flags = access
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX
        | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let open = || Connection::open_with_flags(format!("file:/{escaped}?{parameter}=1"), flags);
    // NFS takes root for nobody.
    let as_its_owner = |_| {
        setfsgid(file.gid().into());
        setfsuid(file.uid().into());
        open()
    };
    let connection = open().or_else(as_its_owner).map_err(|_| {
        Fault::unreadable("SQLite cannot open it by its whole path")
            .fix("move it to a path of under 500 bytes, all of whose directories you may enter.")
    })?;
    let mut descriptors = 0;
    for entry in fs::read_dir("/proc/self/fd")? {
        let open = fs::metadata(entry?.path());
        descriptors +=
            usize::from(open.is_ok_and(|open| (open.dev(), open.ino()) == (file.dev(), file.ino())));
    }
    if descriptors < 3 {
        return Err(Fault::unreadable("it was replaced while it was being opened"));
    }
    Ok(connection)
}

/// Gives up every right that parsing does not need.
fn confine(task: Task, file: &Metadata) -> Result<(), Fault> {
    let failed = |error| Fault::unreadable(format!("its reader cannot be confined: {error}"));
    // Root that cannot become another user cannot have captured another user's job either, so a
    // file of root's is its own.
    if geteuid().is_root()
        && let Err(error) = become_nobody()
        && file.uid() != 0
    {
        let why =
            format!("it belongs to user {}, and root cannot give up its rights here ({error})", file.uid());
        return Err(Fault::unreadable(why)
            .fix("run the report as an ordinary user, or give the container CAP_SETUID and CAP_SETGID."));
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .map_err(|error| failed(nix::Error::from_raw(error.raw_os_error())))?;
    prctl::set_no_new_privs().map_err(failed)?;
    prctl::set_dumpable(false).map_err(failed)?;
    // One that changes a file is better left to finish.
    if !task.writes() {
        prctl::set_pdeathsig(Signal::SIGKILL).map_err(failed)?;
    }
    let limits = [
        (Resource::RLIMIT_AS, MOST_MEMORY),
        (Resource::RLIMIT_CPU, wire::cpu_limit(file.len()).as_secs()),
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_NPROC, 0),
        (Resource::RLIMIT_NOFILE, 0),
        (Resource::RLIMIT_FSIZE, if task.writes() { file.len().saturating_add(1 << 20) } else { 0 }),
    ];
    for (resource, wanted) in limits {
        let limit = getrlimit(resource).map_err(failed)?.0.min(wanted);
        setrlimit(resource, limit, limit).map_err(failed)?;
    }
    filter_system_calls()
        .map_err(|error| Fault::unreadable(format!("its reader cannot be confined: {error}")))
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
