//! A thread's `status` file, parsed as bytes: its name need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::ProcessError;

/// The lines of a `status` file that matter here. Ids are as our namespaces see them.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The thread's name.
    pub name: OsString,
    /// Its state letter: `T` is stopped, `Z` a zombie.
    pub state: char,
    /// The id of its process.
    pub process: i32,
    /// The id of its process's parent.
    pub parent: i32,
    /// The id of the thread that traces it, or 0.
    pub tracer: i32,
    /// The id of its process in the innermost pid namespace.
    pub inner_pid: i32,
    /// Whether that namespace lies below ours.
    pub nested: bool,
    /// Real, effective, saved and file-system user id.
    pub uids: [u32; 4],
    /// Real, effective, saved and file-system group id.
    pub gids: [u32; 4],
    /// Its supplementary groups.
    pub groups: Vec<u32>,
    /// Its effective capabilities, as bits.
    pub effective: u64,
    /// Its permitted capabilities, as bits.
    pub permitted: u64,
    /// How many threads its process has.
    pub threads: u32,
    /// The signals that it ignores, as bits.
    pub ignored: u64,
    /// The signals that it has handlers for, as bits.
    pub caught: u64,
    /// The signals that it blocks, as bits.
    pub blocked: u64,
    /// The thread's id in the innermost pid namespace.
    pub inner_tid: i32,
    /// Whether it runs under seccomp.
    pub seccomp: bool,
    /// Whether it runs with a shadow stack.
    pub shadow_stack: bool,
}

impl Status {
    /// Parses the file's contents.
    pub fn parse(text: &[u8]) -> Result<Self, ProcessError> {
        let mut status = Self::default();
        for line in text.split(|b| *b == b'\n') {
            if let Some(name) = line.strip_prefix(b"Name:\t") {
                status.name = OsStr::from_bytes(name).into();
            } else if let Some((key, value)) = str::from_utf8(line).ok().and_then(|line| line.split_once(':'))
            {
                status.take(key, value.trim()).ok_or(ProcessError::Malformed("status file"))?;
            }
        }
        if status.inner_pid == 0 {
            status.inner_pid = status.process;
        }
        Ok(status)
    }

    fn take(&mut self, key: &str, value: &str) -> Option<()> {
        let numbers = || value.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>();
        match key {
            "State" => self.state = value.chars().next()?,
            "Tgid" => self.process = value.parse().ok()?,
            "PPid" => self.parent = value.parse().ok()?,
            "TracerPid" => self.tracer = value.parse().ok()?,
            "NStgid" => {
                let ids = numbers()?;
                (self.inner_pid, self.nested) = (i32::try_from(*ids.last()?).ok()?, ids.len() > 1);
            }
            "Uid" => self.uids = numbers()?.try_into().ok()?,
            "Gid" => self.gids = numbers()?.try_into().ok()?,
            "Groups" => self.groups = numbers()?,
            "CapEff" => self.effective = u64::from_str_radix(value, 16).ok()?,
            "CapPrm" => self.permitted = u64::from_str_radix(value, 16).ok()?,
            "Threads" => self.threads = value.parse().ok()?,
            "SigIgn" => self.ignored = u64::from_str_radix(value, 16).ok()?,
            "SigCgt" => self.caught = u64::from_str_radix(value, 16).ok()?,
            "SigBlk" => self.blocked = u64::from_str_radix(value, 16).ok()?,
            "Pid" | "NSpid" => self.inner_tid = i32::try_from(*numbers()?.last()?).ok()?,
            "Seccomp" => self.seccomp = value != "0",
            "x86_Thread_features" => self.shadow_stack = value.split_whitespace().any(|word| word == "shstk"),
            _ => {}
        }
        Some(())
    }

    /// Whether the thread has exited.
    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// Whether it has the capability with this number in effect.
    pub fn can(&self, capability: u32) -> bool {
        self.effective >> capability & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cut_inside_a_character_is_kept() {
        let status =
            Status::parse(b"Name:\tcaf\xc3\nState:\tS (sleeping)\nTgid:\t40\nNStgid:\t40\t7\n").unwrap();
        assert_eq!(status.name.as_bytes(), b"caf\xc3");
        assert_eq!((status.process, status.inner_pid, status.nested), (40, 7, true));
    }

    #[test]
    fn a_shadow_stack_counts_only_when_it_is_on() {
        let on = |text: &[u8]| Status::parse(text).unwrap().shadow_stack;
        assert!(on(b"x86_Thread_features:\tshstk wrss \n"));
        assert!(!on(b"x86_Thread_features:\t\nx86_Thread_features_locked:\tshstk \n"));
    }
}
