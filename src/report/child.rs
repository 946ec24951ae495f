//! The process that parses one file, which it gets as its standard input, with no rights to speak of.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};
use rusqlite::{Connection, OpenFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::read::{self, Fault, Format, Task};
use super::wire::{self, Answer};

const NOBODY: u32 = 65534;
const MOST_MEMORY: u64 = 2 << 30;

/// Does `task` and writes the answer to standard output.
pub fn serve(task: Task) {
    let _ = wire::send(&work(task), &mut BufWriter::with_capacity(1 << 16, io::stdout().lock()));
}

fn work(task: Task) -> Answer {
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let metadata = file.metadata()?;
    let mut head = [0; read::HEAD];
    let length = file.read_at(&mut head, 0)?;
    if Format::of(&head[..length], metadata.len())? == Format::Csv {
        confine(task, &metadata)?;
        return read::csv::read(file, task);
    }
    drop(file);
    let connection = connect(task, &metadata)?;
    confine(task, &metadata)?;
    if task == Task::Scrub {
        read::rocpd::scrub(&connection)?;
    }
    read::rocpd::read(&connection, task)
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
    let (parameter, access) = match task {
        Task::Scrub => ("nolock", OpenFlags::SQLITE_OPEN_READ_WRITE),
        _ => ("immutable", OpenFlags::SQLITE_OPEN_READ_ONLY),
    };
    let flags = access
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX
        | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection =
        Connection::open_with_flags(format!("file:/{escaped}?{parameter}=1"), flags).map_err(|_| {
            Fault::unreadable("SQLite cannot open it by its whole path")
                .fix("move it to a path of under 500 bytes, all of whose directories you may enter.")
        })?;
    let mut descriptors = 0;
    for entry in fs::read_dir("/proc/self/fd")? {
        let open = fs::metadata(entry?.path());
        descriptors +=
            usize::from(open.is_ok_and(|open| (open.dev(), open.ino()) == (file.dev(), file.ino())));
    }
    if descriptors < 2 {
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
    prctl::set_pdeathsig(Signal::SIGKILL).map_err(failed)?;
    let mut limits = vec![
        (Resource::RLIMIT_AS, MOST_MEMORY),
        (Resource::RLIMIT_CPU, wire::cpu_limit(file.len()).as_secs()),
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_NPROC, 0),
    ];
    // Scrubbing writes the file anew, by way of a temporary one. Reading opens and writes nothing.
    if task == Task::Scrub {
        limits.push((Resource::RLIMIT_FSIZE, file.len().saturating_mul(2).saturating_add(1 << 20)));
    } else {
        limits.extend([(Resource::RLIMIT_NOFILE, 0), (Resource::RLIMIT_FSIZE, 0)]);
    }
    for (resource, wanted) in limits {
        let limit = getrlimit(resource).map_err(failed)?.0.min(wanted);
        setrlimit(resource, limit, limit).map_err(failed)?;
    }
    Ok(())
}

fn become_nobody() -> nix::Result<()> {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    setgroups(&[])?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)
}
