//! A process that loads and maps files on command.

use std::fs;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use super::layout::{Mapping, Permissions};
use crate::cc::{Cc, Libc, c_file};
use crate::dialogue::Dialogue;
use crate::files::OrPanic;
use crate::job::parse_address;
use crate::process::Process;

/// Where [`Loader::mmap`] puts a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// Wherever the kernel likes.
    Any,
    /// Far below every library, and next to nothing else.
    Low,
    /// Exactly here, which must be free.
    At(u64),
}

/// A library in a [`Loader`].
#[derive(Clone, Copy, Debug)]
pub struct Loaded {
    handle: u64,
    /// Its load bias, as the C library reports it.
    pub bias: u64,
}

/// The running process. It derefs to its [`Process`], and is killed and reaped when dropped.
#[derive(Debug)]
pub struct Loader {
    dialogue: Dialogue,
    next_low_address: AtomicU64,
}

impl Loaded {
    /// `RTLD_DEFAULT`: the program and the libraries that it started with.
    pub const DEFAULT: Self = Self { handle: 0, bias: 0 };
}

impl Loader {
    /// Starts one on this C library.
    #[track_caller]
    pub fn spawn(libc: Libc) -> Self {
        let program =
            Cc::program("loader", c_file!("elf/loader.c")).libc(libc).flags(["-fPIE", "-pie", "-ldl"]);
        let dialogue = Dialogue::start(Command::new(program.build()).env_clear());
        dialogue.greeting();
        Self { dialogue, next_low_address: AtomicU64::new(0x1000_0000) }
    }

    /// Loads a library. Its path may hold any bytes.
    #[track_caller]
    pub fn dlopen(&self, path: impl AsRef<Path>) -> Loaded {
        self.open("dlopen", path.as_ref())
    }

    /// Loads a library, and what it needs, into a new namespace. Only glibc can.
    #[track_caller]
    pub fn dlmopen(&self, path: impl AsRef<Path>) -> Loaded {
        self.open("dlmopen", path.as_ref())
    }

    #[track_caller]
    fn open(&self, verb: &str, path: &Path) -> Loaded {
        let handle = self.address(&format!("{verb} {}", encode(path)));
        Loaded { handle, bias: self.address(&format!("bias {handle}")) }
    }

    /// Changes the directory from which it follows relative paths.
    #[track_caller]
    pub fn chdir(&self, path: impl AsRef<Path>) {
        self.dialogue.ask(&format!("chdir {}", encode(path.as_ref())));
    }

    /// Where its `errno` is, from the thread pointer.
    #[track_caller]
    pub fn errno_offset(&self) -> i64 {
        self.dialogue.ask("errno").parse().expect("a number")
    }

    /// What `dlsym` gives for a name in that library.
    #[track_caller]
    pub fn dlsym(&self, library: Loaded, name: &str) -> Option<u64> {
        Some(self.address(&format!("dlsym {} {name}", library.handle))).filter(|&address| address != 0)
    }

    /// Calls the function at `address`, which returns an `int`.
    #[track_caller]
    pub fn call(&self, address: u64) -> i32 {
        self.dialogue.ask(&format!("call {address}")).parse().expect("a number")
    }

    /// Maps part of any file privately, and gives the address.
    #[track_caller]
    pub fn mmap(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        length: u64,
        permissions: Permissions,
        at: Address,
    ) -> u64 {
        let address = match at {
            Address::Any => 0,
            Address::Low => {
                self.next_low_address.fetch_add(length.next_multiple_of(4096) + 4096, Ordering::Relaxed)
            }
            Address::At(address) => address,
        };
        let Permissions { read, write, execute } = permissions;
        let protection = u8::from(read) | u8::from(write) << 1 | u8::from(execute) << 2;
        self.address(&format!("mmap {} {offset} {length} {protection} {address}", encode(path.as_ref())))
    }

    #[track_caller]
    fn address(&self, command: &str) -> u64 {
        parse_address(&self.dialogue.ask(command))
    }
}

impl Deref for Loader {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.dialogue.process
    }
}

/// A process's mappings of the file that is at `path` now.
pub fn mappings_of(process: &Process, path: impl AsRef<Path>) -> Vec<Mapping> {
    let inode = fs::metadata(&path).or_panic("inspect", &path).ino().to_string();
    let maps = process.maps();
    let maps = String::from_utf8_lossy(&maps);
    let lines = maps.lines().filter(|line| line.split(' ').nth(4) == Some(&inode));
    lines.filter_map(Mapping::parse).collect()
}

fn encode(path: &Path) -> String {
    path.as_os_str().as_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}
