//! Enter, as the end of a hold.

use std::io::{self, IsTerminal};

use nix::errno::Errno;
use nix::unistd::{getpgrp, tcgetpgrp};

/// What there was on stdin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typed {
    /// The end of a line.
    Enter,
    /// Something else.
    Other,
    /// Nothing, and nothing more can come.
    Closed,
}

/// Whether Enter can reach us: stdin is a terminal, and reading it would not stop us.
pub fn enter_works() -> bool {
    io::stdin().is_terminal() && tcgetpgrp(io::stdin()).is_ok_and(|group| group == getpgrp())
}

/// Reads what has been typed. Ctrl-D does not close a terminal.
pub fn read() -> Typed {
    if !enter_works() {
        return Typed::Closed;
    }
    let mut line = [0; 1024];
    match nix::unistd::read(io::stdin(), &mut line) {
        Ok(length) if line[..length].contains(&b'\n') => Typed::Enter,
        Ok(_) | Err(Errno::EINTR) => Typed::Other,
        Err(_) => Typed::Closed,
    }
}
