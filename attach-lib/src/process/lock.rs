//! Mutual exclusion on a process, between attachers that share no file system.
//!
//! Whoever may see a process may open its pid namespace, and gets the same inode on the host as in
//! a container. That file is read-only, so each attacher takes a read lock on the byte at the
//! process's inner pid and then asks whether anyone else holds one.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Process, ProcessError};

/// The means to exclude other attachers from one process.
#[derive(Debug)]
pub struct Lock {
    namespace: OwnedFd,
    offset: i64,
}

/// Keeps other attachers out until it is dropped, or until this process dies.
#[derive(Debug)]
pub struct LockGuard<'a>(&'a Lock);

impl Lock {
    /// Opens the lock without taking it.
    pub fn open(process: &Process) -> Result<Self, ProcessError> {
        Ok(Self {
            namespace: process.open_live("ns/pid", OFlag::O_RDONLY)?,
            offset: process.status.inner_pid.into(),
        })
    }

    /// Takes the lock, or gives up once others have held it for `longest`.
    pub fn take(&self, longest: Duration) -> Result<Option<LockGuard<'_>>, ProcessError> {
        let start = Instant::now();
        loop {
            fcntl(&self.namespace, FcntlArg::F_OFD_SETLK(&self.range(libc::F_RDLCK)))?;
            let guard = LockGuard(self);
            let mut rival = self.range(libc::F_WRLCK);
            fcntl(&self.namespace, FcntlArg::F_OFD_GETLK(&mut rival))?;
            if i32::from(rival.l_type) == libc::F_UNLCK {
                return Ok(Some(guard));
            }
            drop(guard);
            if start.elapsed() >= longest {
                return Ok(None);
            }
            // Two that arrive together both back off; chance decides who returns first.
            std::thread::sleep(Duration::from_micros(200 + crate::sys::random()? % 5000));
        }
    }

    fn range(&self, kind: i32) -> libc::flock {
        libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: self.offset,
            l_len: 1,
            l_pid: 0,
        }
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let _ = fcntl(&self.0.namespace, FcntlArg::F_OFD_SETLK(&self.0.range(libc::F_UNLCK)));
    }
}
