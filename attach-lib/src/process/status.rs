//! A thread's `status` and `stat` files, parsed as bytes: its name need not be UTF-8.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::ProcessError;

/// The fields of a `stat` file that matter here.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    /// The thread's state letter.
    pub state: char,
    /// The kernel's flags of it.
    pub flags: u32,
    /// How long it has run.
    pub processor_time: Duration,
    /// How much of that was outside the kernel.
    pub user_time: Duration,
    /// When it started, in hundredths of a second since boot.
    pub starttime: u64,
    /// The address at which the main thread's stack begins.
    pub startstack: u64,
}

impl Stat {
    /// Parses the file's contents.
    pub fn parse(text: &[u8]) -> Option<Self> {
        // The name, in brackets, may hold anything.
        let mut fields =
            str::from_utf8(&text[memchr::memrchr(b')', text)? + 1..]).ok()?.split_ascii_whitespace();
        let (state, flags) = (fields.next()?.chars().next()?, fields.nth(5)?.parse().ok()?);
        let time = |ticks: &str| Some(Duration::from_millis(10 * ticks.parse::<u64>().ok()?));
        let user_time = time(fields.nth(4)?)?;
        Some(Self {
            state,
            flags,
            processor_time: user_time + time(fields.next()?)?,
            user_time,
            starttime: fields.nth(6)?.parse().ok()?,
            startstack: fields.nth(5)?.parse().ok()?,
        })
    }
}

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
    /// How many seccomp filters it has. Before Linux 5.9, any number shows as one.
    pub filters: u32,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    /// Whether it runs with a shadow stack.
    pub shadow_stack: bool,
}

impl Status {
    /// Parses the file's contents.
    pub fn parse(text: &[u8]) -> Result<Self, ProcessError> {
        let mut status = Self::default();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
            let line = &text[start..end];
            start = end + 1;
            if let Some(name) = line.strip_prefix(b"Name:\t") {
                status.name = OsStr::from_bytes(name).into();
            } else if let Some(colon) = line.iter().position(|b| *b == b':') {
                status
                    .take(&line[..colon], &line[colon + 1..])
                    .ok_or(ProcessError::Malformed("status file"))?;
            }
        }
        if status.inner_pid == 0 {
            status.inner_pid = status.process;
        }
        Ok(status)
    }

    fn take(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let text = || str::from_utf8(value.trim_ascii()).ok();
        let numbers =
            || text()?.split_ascii_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>();
        let bits = || u64::from_str_radix(text()?, 16).ok();
        match key {
            b"State" => self.state = text()?.chars().next()?,
            b"Tgid" => self.process = text()?.parse().ok()?,
            b"PPid" => self.parent = text()?.parse().ok()?,
            b"TracerPid" => self.tracer = text()?.parse().ok()?,
            b"NStgid" => {
                let ids = numbers()?;
                (self.inner_pid, self.nested) = (i32::try_from(*ids.last()?).ok()?, ids.len() > 1);
            }
            b"Uid" => self.uids = numbers()?.try_into().ok()?,
            b"Gid" => self.gids = numbers()?.try_into().ok()?,
            b"Groups" => self.groups = numbers()?,
            b"CapEff" => self.effective = bits()?,
            b"CapPrm" => self.permitted = bits()?,
            b"Threads" => self.threads = text()?.parse().ok()?,
            b"SigIgn" => self.ignored = bits()?,
            b"SigCgt" => self.caught = bits()?,
            b"SigBlk" => self.blocked = bits()?,
            b"Pid" | b"NSpid" => self.inner_tid = i32::try_from(*numbers()?.last()?).ok()?,
            b"voluntary_ctxt_switches" => self.sleeps = text()?.parse().ok()?,
            b"Seccomp" => self.filters = u32::from(text()? != "0"),
            b"Seccomp_filters" => self.filters = self.filters.max(text()?.parse().ok()?),
            b"x86_Thread_features" => {
                self.shadow_stack = text()?.split_ascii_whitespace().any(|word| word == "shstk")
            }
            _ => {}
        }
        Some(())
    }

    /// Whether the thread has exited.
    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// Whether it has a group, for the use of files.
    pub fn has_group(&self, gid: u32) -> bool {
        self.gids[3] == gid || self.groups.contains(&gid)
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
