//! Reads and writes a process's memory.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::{Pid, Process, ProcessError};

impl Process {
    /// Fills `buffer` from the process's memory.
    pub fn read_memory(&self, address: u64, buffer: &mut [u8]) -> Result<(), ProcessError> {
        let wanted = buffer.len();
        if self.read_some_memory(address, buffer)? == wanted {
            Ok(())
        } else {
            Err(ProcessError::Memory(address))
        }
    }

    /// Reads as much of `buffer` as is mapped from `address` on, and says how much that was.
    pub fn read_some_memory(&self, address: u64, buffer: &mut [u8]) -> Result<usize, ProcessError> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        self.through_reader(|tid| match process_vm_readv(tid, &mut [IoSliceMut::new(buffer)], &remote) {
            Ok(length) => Ok(length),
            Err(Errno::EFAULT | Errno::EINVAL) => Ok(0),
            // Some seccomp profiles deny this call and allow ptrace.
            Err(Errno::ENOSYS | Errno::EPERM) => {
                Ok(self.memory_file(tid, OFlag::O_RDONLY)?.read_at(buffer, address).unwrap_or(0))
            }
            Err(errno) => Err(errno.into()),
        })
    }

    /// Reads one 64-bit word.
    pub fn read_word(&self, address: u64) -> Result<u64, ProcessError> {
        let mut word = [0; 8];
        self.read_memory(address, &mut word).map(|()| u64::from_le_bytes(word))
    }

    /// The words in so many `bytes` from `address` on, as far as they can be read.
    pub fn readable_words(&self, address: u64, bytes: usize) -> Vec<u64> {
        let mut words = vec![[0; 8]; bytes / 8];
        let length = self.read_some_memory(address & !7, words.as_flattened_mut()).unwrap_or(0);
        words.into_iter().take(length / 8).map(u64::from_le_bytes).collect()
    }

    /// Writes into the memory of a thread that we hold stopped, so that its id cannot be reused.
    ///
    /// The caller has checked that the range lies in one writable mapping: the fallback, unlike
    /// `process_vm_writev`, would write through a guard page.
    pub fn write_memory(&self, stopped: Pid, address: u64, bytes: &[u8]) -> Result<(), ProcessError> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = match process_vm_writev(stopped, &[IoSlice::new(bytes)], &remote) {
            Ok(length) => length,
            Err(Errno::EFAULT) => 0,
            Err(Errno::ENOSYS | Errno::EPERM) => {
                self.memory_file(stopped, OFlag::O_WRONLY)?.write_at(bytes, address).unwrap_or(0)
            }
            Err(errno) => return Err(errno.into()),
        };
        if written == bytes.len() { Ok(()) } else { Err(ProcessError::Memory(address)) }
    }

    /// Writes into memory of ours in a process that runs. The pinned directory rules out another owner of its pid.
    pub fn write_running(&self, address: u64, bytes: &[u8]) -> Result<(), ProcessError> {
        Ok(self.through_reader(|tid| self.memory_file(tid, OFlag::O_WRONLY))?.write_all_at(bytes, address)?)
    }

    fn memory_file(&self, tid: Pid, mode: OFlag) -> Result<File, ProcessError> {
        self.open_at(&format!("task/{tid}/mem"), mode).map(File::from)
    }
}
