//! A process that changes its environment on command.

use std::ops::Deref;
use std::process::Command;

use crate::cc::{Cc, Libc, c_file};
use crate::dialogue::Dialogue;
use crate::process::Process;

/// Takes every command for `setenv NAME VALUE`.
const PYTHON: &str = "
import os, sys
print('ready', flush=True)
for line in sys.stdin:
    os.putenv(*line.rstrip('\\n').split(' ', 2)[1:])
    print('ok', flush=True)
";

/// The running process, which starts with `FIRST=1` and `SECOND=2`. It derefs to its [`Process`],
/// and is killed and reaped when dropped.
#[derive(Debug)]
pub struct Environ(Dialogue);

impl Environ {
    /// A program that leaves the `environ` variable in its C library.
    #[track_caller]
    pub fn spawn(libc: Libc) -> Self {
        Self::compiled(libc, &["-fPIE", "-pie"])
    }

    /// A program at a fixed address that has its own copy of the variable.
    #[track_caller]
    pub fn with_copy_relocation(libc: Libc) -> Self {
        Self::compiled(libc, &["-DUSES_ENVIRON", "-fno-pie", "-no-pie"])
    }

    /// `python3`, which knows only the `setenv` command.
    #[track_caller]
    pub fn python() -> Self {
        let path = std::env::var_os("PATH").unwrap_or_default();
        Self::start(Command::new("python3").args(["-c", PYTHON]).env_clear().env("PATH", path))
    }

    /// Sends one of the commands in `c/elf/environ.c`, and gives the answer.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        self.0.ask(command)
    }

    #[track_caller]
    fn compiled(libc: Libc, flags: &[&str]) -> Self {
        let program =
            Cc::program("environ", c_file!("elf/environ.c")).libc(libc).flags(flags).flags(["-ldl"]);
        Self::start(Command::new(program.build()).env_clear())
    }

    #[track_caller]
    fn start(command: &mut Command) -> Self {
        let dialogue = Dialogue::start(command.env("FIRST", "1").env("SECOND", "2"));
        dialogue.greeting();
        Self(dialogue)
    }
}

impl Deref for Environ {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0.process
    }
}
