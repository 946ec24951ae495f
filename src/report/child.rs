//! The process that parses one file, which it gets as its standard input, with no rights to speak of.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::unistd::{setfsgid, setfsuid};
use rusqlite::{Connection, OpenFlags};

use super::read::{self, Ask, Fault, Format, Task, clean};
use super::wire::{self, Answer};
use crate::confined::{self, Unconfined};

/// Reads what is asked from standard output, which is a socket, and writes the answer to it.
pub fn serve() {
    let _ = wire::send(&work(), &mut BufWriter::with_capacity(1 << 16, io::stdout().lock()));
}

fn work() -> Answer {
    let mut line = Vec::new();
    BufReader::new(confined::parent()?).read_until(b'\n', &mut line)?;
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

fn confine(task: Task, file: &Metadata) -> Result<(), Fault> {
    confined::confine(wire::allowance(task, file.len()), file.uid()).map_err(|why| match why {
        Unconfined::StaysRoot(error) => Fault::unreadable(format!(
            "it belongs to user {}, and root cannot give up its rights here ({error})",
            file.uid()
        ))
        .fix("run the report as an ordinary user, or give the container CAP_SETUID and CAP_SETGID."),
        Unconfined::Failed(error) => Fault::unreadable(format!("its reader cannot be confined: {error}")),
    })
}
