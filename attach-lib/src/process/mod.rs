//! One pinned process: its state, threads, maps, memory, environment and files.

mod access;
mod cgroup;
pub mod child;
mod code;
mod condition;
mod entry;
mod environment;
mod holders;
mod limits;
mod lock;
mod mapping;
mod maps;
mod memory;
mod monitor;
mod namespace;
mod permission;
mod process_ref;
mod shortage;
mod status;
mod threads;
mod title;
mod view;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::Mode;
pub use nix::unistd::Pid;

pub use access::{Access, Credentials};
pub use code::{Code, Registers, ThreadCopy};
pub use entry::{Entry, path_of};
#[cfg(any(test, feature = "fuzzing"))]
pub use environment::Memory;
pub use environment::{Entries, Environment, LiveEnvironment};
pub use limits::in_force;
pub use lock::{Lock, LockGuard};
pub use mapping::{MappedFile, Mapping, parse_maps};
pub use maps::{Maps, Object};
pub use permission::{CAP_SYS_ADMIN, CAP_SYS_PTRACE};
pub use process_ref::ProcessRef;
pub use shortage::{too_few_descriptors, too_few_threads};
pub use status::{Stat, Status};
pub use threads::is_untimed_futex_wait;
pub use title::without_arguments;
pub use view::{PathError, View};

/// The longest `/proc` file that is read whole. A mount table with 50,000 entries fits.
const LONGEST_FILE: u64 = 16 << 20;
/// How far up a tree of processes is looked.
const MOST_ANCESTORS: usize = 256;
/// The flag in `stat` of a process that has not called `exec` since it was forked.
const PF_FORKNOEXEC: u32 = 0x40;
/// The flag in `stat` of a thread that has begun to exit.
const PF_EXITING: u32 = 0x4;

/// Why a process could not be examined.
#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    /// There is no such process, or no longer.
    #[error("the process has exited")]
    Gone,
    /// The kernel does not let us look.
    #[error("permission denied")]
    Denied,
    /// The process has no readable, or no writable, memory there.
    #[error("its memory at {0:#x} cannot be accessed")]
    Memory(u64),
    /// Something that the kernel or the process wrote makes no sense.
    #[error("its {0} cannot be parsed")]
    Malformed(&'static str),
    /// A size is far above any real job's.
    #[error("it has more than {limit} {what}")]
    TooMany {
        /// What was counted.
        what: &'static str,
        /// The most that is read.
        limit: u64,
    },
    /// We cannot start a thread to work on it.
    #[error("no thread can be started")]
    NoThreads(#[source] io::Error),
    /// Any other failure of a system call.
    #[error(transparent)]
    System(io::Error),
}

impl From<io::Error> for ProcessError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ESRCH) => Self::Gone,
            Some(libc::EACCES | libc::EPERM) => Self::Denied,
            _ => Self::System(error),
        }
    }
}

impl From<Errno> for ProcessError {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

/// Turns the exit of a process into its absence, and no other error.
pub fn unless_gone<T>(result: Result<T, ProcessError>) -> Result<Option<T>, ProcessError> {
    match result {
        Err(ProcessError::Gone) => Ok(None),
        result => result.map(Some),
    }
}

/// A process, held by its `/proc` directory so that a later owner of its pid is never taken for it.
#[derive(Debug)]
pub struct Process {
    pid: Pid,
    directory: OwnedFd,
    /// The thread through which it is read: once the main thread has exited, its entries are empty.
    reader: AtomicI32,
    status: Status,
    /// The id of its container, once that has been asked for.
    container: OnceLock<Option<String>>,
    /// Its start time, likewise.
    start: OnceLock<u64>,
}

impl Process {
    /// Pins the process, or the thread, that has this id now.
    pub fn open(pid: Pid) -> Result<Arc<Self>, ProcessError> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let directory = open(format!("/proc/{pid}").as_str(), flags, Mode::empty())?;
        let mut process = Self {
            pid,
            directory,
            reader: pid.as_raw().into(),
            status: Status::default(),
            container: OnceLock::new(),
            start: OnceLock::new(),
        };
        process.status = Status::parse(&process.read("status")?)?;
        if process.status.is_dead() && process.choose_reader()? {
            process.status = process.thread_status(process.reader())?;
        }
        Ok(Arc::new(process))
    }

    /// Pins this process.
    pub fn ours() -> Result<Arc<Self>, ProcessError> {
        Self::open(Pid::this())
    }

    /// Pins its parent.
    pub fn parent(&self) -> Result<Arc<Self>, ProcessError> {
        Self::open(Pid::from_raw(self.status.parent))
    }

    /// Every process that can be pinned, one at a time.
    pub fn all() -> Result<impl Iterator<Item = Arc<Self>>, ProcessError> {
        Ok(Self::all_pids()?.into_iter().filter_map(|pid| Self::open(pid).ok()))
    }

    /// The id of every process that can be seen, in ascending order.
    pub fn all_pids() -> Result<Vec<Pid>, ProcessError> {
        let mut pids = Vec::new();
        for entry in std::fs::read_dir("/proc").map_err(ProcessError::System)? {
            let name = entry.map_err(ProcessError::System)?.file_name();
            pids.extend(name.to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw));
        }
        pids.sort_unstable();
        Ok(pids)
    }

    /// Its id in our pid namespace.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Its status when it was pinned.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Its `stat` line now.
    pub fn stat(&self) -> Result<Stat, ProcessError> {
        self.parse_stat("stat")
    }

    /// When it started, in hundredths of a second since boot.
    pub fn start(&self) -> Result<u64, ProcessError> {
        match self.start.get() {
            Some(start) => Ok(*start),
            None => self.stat().map(|stat| *self.start.get_or_init(|| stat.starttime)),
        }
    }

    fn parse_stat(&self, name: &str) -> Result<Stat, ProcessError> {
        Stat::parse(&self.read(name)?).ok_or(ProcessError::Malformed("stat file"))
    }

    /// Whether it has not called `exec` since it was forked.
    pub fn is_fork(&self) -> bool {
        self.stat().is_ok_and(|stat| stat.flags & PF_FORKNOEXEC != 0)
    }

    /// Whether any of its threads still runs. One that cannot be looked at counts as running.
    pub fn is_alive(&self) -> bool {
        self.thread_is_alive(self.reader()) || self.choose_reader().unwrap_or(true)
    }

    /// A descriptor that becomes readable when it exits, on kernels that have them.
    pub fn exit_descriptor(&self) -> Option<OwnedFd> {
        // Alive afterwards means that the pid was still its own when the descriptor was made.
        let descriptor = crate::sys::pidfd_open(self.pid).ok()?;
        self.is_alive().then_some(descriptor)
    }

    /// The words at the start of its command line that are not empty.
    fn arguments(&self) -> Result<Vec<Vec<u8>>, ProcessError> {
        let mut bytes = Vec::new();
        File::from(self.open_live("cmdline", OFlag::O_RDONLY)?).take(4096).read_to_end(&mut bytes)?;
        Ok(bytes.split(|b| *b == 0).filter(|word| !word.is_empty()).map(Vec::from).collect())
    }

    /// The start of its command line, with spaces between the words.
    pub fn command(&self) -> Result<OsString, ProcessError> {
        let words = self.arguments()?;
        Ok(if words.is_empty() { self.status.name.clone() } else { OsString::from_vec(words.join(&b' ')) })
    }

    /// The nearest of its ancestors of which `pick` makes something, among those that `/proc` shows us.
    pub fn find_ancestor<T>(
        &self,
        mut pick: impl FnMut(&Self) -> Result<Option<T>, ProcessError>,
    ) -> Result<Option<T>, ProcessError> {
        let mut parent = self.status.parent;
        for _ in 0..MOST_ANCESTORS {
            let step = Self::open(Pid::from_raw(parent)).and_then(|it| Ok((pick(&it)?, it.status.parent)));
            match step {
                Ok((None, next)) => parent = next,
                Ok((found, _)) => return Ok(found),
                Err(ProcessError::Gone | ProcessError::Denied) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether it runs a 32-bit program.
    pub fn is_32_bit(&self) -> bool {
        let mut start = [0; 5];
        let program = self.open_live("exe", OFlag::O_RDONLY).map(File::from);
        program.is_ok_and(|mut file| file.read_exact(&mut start).is_ok() && start == *b"\x7fELF\x01")
    }

    /// Where one of its links, such as `exe` or `ns/mnt`, points.
    pub fn link(&self, name: &str) -> Result<PathBuf, ProcessError> {
        self.through_reader(|tid| {
            Ok(readlinkat(&self.directory, format!("task/{tid}/{name}").as_str())?.into())
        })
    }

    /// The contents of one of its files, such as `mountinfo`, read through a live thread.
    pub fn read_live(&self, name: &str) -> Result<Vec<u8>, ProcessError> {
        read_whole(self.open_live(name, OFlag::O_RDONLY)?)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, ProcessError> {
        read_whole(self.open_at(name, OFlag::O_RDONLY)?)
    }

    fn open_at(&self, name: &str, flags: OFlag) -> Result<OwnedFd, ProcessError> {
        Ok(openat(&self.directory, name, flags | OFlag::O_CLOEXEC, Mode::empty())?)
    }

    fn open_live(&self, name: &str, flags: OFlag) -> Result<OwnedFd, ProcessError> {
        self.through_reader(|tid| self.open_at(&format!("task/{tid}/{name}"), flags))
    }

    fn reader(&self) -> Pid {
        Pid::from_raw(self.reader.load(Ordering::Relaxed))
    }

    /// Runs `read` on the reading thread, and again on another if that one has exited meanwhile.
    fn through_reader<T>(
        &self,
        mut read: impl FnMut(Pid) -> Result<T, ProcessError>,
    ) -> Result<T, ProcessError> {
        match read(self.reader()) {
            Err(ProcessError::Gone) if self.choose_reader()? => read(self.reader()),
            result => result,
        }
    }

    /// Whether `tid` is a thread of this process that has not begun to exit.
    pub fn thread_is_alive(&self, tid: Pid) -> bool {
        match self.thread_stat(tid) {
            Ok(stat) => stat.flags & PF_EXITING == 0,
            Err(ProcessError::Gone) => false,
            // Reading a link takes no descriptor, and a thread that has exited has no root.
            Err(_) => !matches!(
                readlinkat(&self.directory, format!("task/{tid}/root").as_str()),
                Err(Errno::ENOENT | Errno::ESRCH)
            ),
        }
    }

    /// Reads through a live thread from now on, and says whether there is one.
    fn choose_reader(&self) -> Result<bool, ProcessError> {
        let threads = unless_gone(self.threads())?.unwrap_or_default();
        let live = threads.into_iter().find(|tid| self.thread_is_alive(*tid));
        Ok(live.inspect(|tid| self.reader.store(tid.as_raw(), Ordering::Relaxed)).is_some())
    }
}

fn read_whole(file: OwnedFd) -> Result<Vec<u8>, ProcessError> {
    let mut bytes = Vec::with_capacity(2048);
    if File::from(file).take(LONGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LONGEST_FILE {
        return Err(ProcessError::TooMany { what: "bytes in one /proc file", limit: LONGEST_FILE });
    }
    Ok(bytes)
}
