//! Processes that are no ROCm jobs.

use std::ops::Deref;
use std::process::Command;

use crate::cc::{Cc, c_file};
use crate::dialogue::Dialogue;
use crate::process::Process;
use crate::wait::wait_until;

/// A small process of ours. It derefs to its [`Process`], and is killed and reaped when dropped.
#[derive(Debug)]
pub struct Bystander(Dialogue);

impl Bystander {
    /// A static 32-bit program that only waits. The kernel must be able to run one.
    #[track_caller]
    pub fn thirty_two_bit() -> Self {
        let flags = ["-m32", "-nostdlib", "-static", "-fno-pie", "-no-pie", "-fno-stack-protector"];
        let program = Cc::program("pause32", c_file!("tools/pause32.c")).flags(flags);
        Self::ready(&mut Command::new(program.build()))
    }

    /// A process that has exited and has not been reaped.
    #[track_caller]
    pub fn zombie() -> Self {
        let zombie = Self(Dialogue::start(&mut Command::new("true")));
        wait_until("a zombie", || zombie.state() == Some('Z'));
        zombie
    }

    /// A process named `tracer` that has seized one thread of a fixture, and lets it run.
    #[track_caller]
    pub fn tracer(tid: i32) -> Self {
        let program = Cc::program("tracer", c_file!("tools/tracer.c")).flags(["-pthread"]);
        Self::ready(Command::new(program.build()).arg(tid.to_string()))
    }

    #[track_caller]
    fn ready(command: &mut Command) -> Self {
        let dialogue = Dialogue::start(command);
        dialogue.greeting();
        Self(dialogue)
    }
}

impl Deref for Bystander {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0.process
    }
}
