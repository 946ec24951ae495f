//! Looking at a process through `/proc`, and signalling it without hitting a reused pid.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::files::OrPanic;

/// What an attach could leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// Lines in its maps.
    pub mappings: usize,
    /// Threads.
    pub threads: usize,
    /// Open descriptors.
    pub descriptors: usize,
}

/// One process or thread that a fixture started. Dropping it does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pid: i32,
    started: Option<u64>,
}

impl Process {
    /// The process or thread that has this id now.
    pub fn new(pid: i32) -> Self {
        let started = stat(pid).map(|stat| stat.started);
        Self { pid, started }
    }

    /// Its id, as we see it.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Its id in its own pid namespace.
    pub fn inner_pid(&self) -> Option<i32> {
        let pids = self.status("NSpid")?;
        pids.split_whitespace().last()?.parse().ok()
    }

    /// Its state letter, such as `S`, `T`, `t` or `Z`; `None` once it has been reaped.
    pub fn state(&self) -> Option<char> {
        let stat = stat(self.pid)?;
        (Some(stat.started) == self.started).then_some(stat.state)
    }

    /// Whether any of its threads has not exited.
    pub fn is_alive(&self) -> bool {
        self.state().is_some() && self.live_thread().is_some()
    }

    /// One field of its `status` file, such as `SigBlk`.
    pub fn status(&self, field: &str) -> Option<String> {
        let status = read(self.pid, "status")?;
        let mut values = status.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = values.find(|(name, _)| *name == field)?;
        Some(value.trim().to_owned())
    }

    /// One size from its `status` file, such as `VmData`, in bytes.
    pub fn bytes(&self, field: &str) -> Option<u64> {
        let kilobytes: u64 = self.status(field)?.strip_suffix(" kB")?.parse().ok()?;
        Some(kilobytes << 10)
    }

    /// Whether any of its threads has a tracer.
    pub fn is_traced(&self) -> bool {
        let traced = |thread: &Process| thread.status("TracerPid").is_some_and(|pid| pid != "0");
        self.threads().iter().any(traced)
    }

    /// Its threads.
    pub fn threads(&self) -> Vec<Process> {
        let ids = numbered_entries(&format!("/proc/{}/task", self.pid));
        ids.into_iter().map(Process::new).collect()
    }

    /// Its first thread with this name.
    pub fn thread_named(&self, name: &str) -> Option<Process> {
        let mut threads = self.threads().into_iter();
        threads.find(|thread| thread.status("Name").as_deref() == Some(name))
    }

    /// The bytes of its maps, also after its main thread has exited.
    pub fn maps(&self) -> Vec<u8> {
        let path = self.live_entry("maps");
        fs::read(&path).or_panic("read", &path)
    }

    /// Counts its mappings, threads and descriptors.
    pub fn footprint(&self) -> Footprint {
        let descriptors = self.live_entry("fd");
        let descriptors = fs::read_dir(&descriptors).or_panic("list", &descriptors);
        Footprint {
            descriptors: descriptors.count(),
            mappings: self.maps().iter().filter(|&&byte| byte == b'\n').count(),
            threads: self.threads().len(),
        }
    }

    /// Sends a signal, unless the process has gone.
    pub fn signal(&self, signal: Signal) {
        if self.state().is_some() {
            // It can still end between the look and the signal.
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }

    /// This process and all that descend from it, parents first.
    pub fn tree(&self) -> Vec<Process> {
        let pids = numbered_entries("/proc").into_iter();
        let all: Vec<_> = pids.filter_map(|pid| Some((pid, stat(pid)?))).collect();
        let mut tree = vec![*self];
        let mut next = 0;
        while let Some(&parent) = tree.get(next) {
            let children = all.iter().filter(|(_, stat)| stat.parent == parent.pid);
            tree.extend(children.map(|(pid, stat)| Process { pid: *pid, started: Some(stat.started) }));
            next += 1;
        }
        tree
    }

    pub(crate) fn live_entry(&self, name: &str) -> String {
        let Some(thread) = self.live_thread() else {
            panic!("process {} has ended", self.pid);
        };
        format!("/proc/{}/task/{}/{name}", self.pid, thread.pid)
    }

    fn live_thread(&self) -> Option<Process> {
        let mut threads = self.threads().into_iter();
        threads.find(|thread| !matches!(thread.state(), None | Some('Z' | 'X')))
    }
}

struct Stat {
    state: char,
    parent: i32,
    started: u64,
}

fn stat(pid: i32) -> Option<Stat> {
    let text = read(pid, "stat")?;
    let fields: Vec<_> = text.rsplit_once(')')?.1.split_whitespace().collect();
    Some(Stat {
        state: fields.first()?.chars().next()?,
        parent: fields.get(1)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
    })
}

fn read(pid: i32, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn numbered_entries(dir: &str) -> Vec<i32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.collect()
}
