//! Mutual exclusion on a process, between attachers that share no file system.
//!
//! Whoever may see a process may open its pid namespace, and gets the same inode on the host as in
//! a container. That file is read-only, so each attacher takes a read lock on the byte at the
//! process's inner pid and then asks whether anyone else holds one.
//!
//! Every user in the namespace can take that lock, so one that stays is disregarded unless its holder
//! could trace the process. A first lock, on the process's memory file, is beyond such users' reach,
//! but binds only attachers that share a mount of `/proc`.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Process, ProcessError, holders};

/// The means to exclude other attachers from one process.
#[derive(Debug)]
pub struct Lock {
    process: Arc<Process>,
    namespace: OwnedFd,
}

/// Keeps other attachers out until it is dropped, or until this process dies.
#[derive(Debug)]
pub struct LockGuard<'a> {
    lock: &'a Lock,
    /// Nothing, if only a capability lets us trace the process, or it has exited.
    memory: Option<OwnedFd>,
}

impl Lock {
    /// Opens the lock without taking it.
    pub fn open(process: &Arc<Process>) -> Result<Self, ProcessError> {
        Ok(Self { process: process.clone(), namespace: process.open_live("ns/pid", OFlag::O_RDONLY)? })
    }

    /// Takes the lock, or gives up once other attachers have held it for `longest`.
    pub fn take(&self, longest: Duration) -> Result<Option<LockGuard<'_>>, ProcessError> {
        let start = Instant::now();
        let guard = LockGuard { lock: self, memory: self.process.open_at("mem", OFlag::O_RDWR).ok() };
        while let Some(memory) = &guard.memory {
            match self.set(memory, libc::F_WRLCK) {
                Err(Errno::EAGAIN | Errno::EACCES) => {}
                _ => break,
            }
            if start.elapsed() >= longest {
                return Ok(None);
            }
            back_off()?;
        }
        loop {
            self.set(&self.namespace, libc::F_RDLCK)?;
            let mut rival = self.range(libc::F_WRLCK);
            fcntl(&self.namespace, FcntlArg::F_OFD_GETLK(&mut rival))?;
            if i32::from(rival.l_type) == libc::F_UNLCK {
                return Ok(Some(guard));
            }
            if start.elapsed() >= longest {
                return Ok(holders::are_strangers(&self.process, &self.namespace)?.then_some(guard));
            }
            self.set(&self.namespace, libc::F_UNLCK)?;
            back_off()?;
        }
    }

    fn set(&self, file: &OwnedFd, kind: i32) -> nix::Result<()> {
        fcntl(file, FcntlArg::F_OFD_SETLK(&self.range(kind))).map(drop)
    }

    fn range(&self, kind: i32) -> libc::flock {
        libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: self.process.status.inner_pid.into(),
            l_len: 1,
            l_pid: 0,
        }
    }
}

/// Two that arrive together both back off; chance decides who returns first.
fn back_off() -> nix::Result<()> {
    std::thread::sleep(Duration::from_micros(200 + crate::sys::random()? % 5000));
    Ok(())
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let _ = self.lock.set(&self.lock.namespace, libc::F_UNLCK);
        // Closing is not enough if our host has forked meanwhile.
        if let Some(memory) = &self.memory {
            let _ = self.lock.set(memory, libc::F_UNLCK);
        }
    }
}
