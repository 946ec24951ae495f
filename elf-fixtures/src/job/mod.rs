//! A running job.

mod builder;
mod events;
mod place;
mod victim;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;
use tempfile::TempDir;

pub use builder::JobBuilder;
pub use events::Event;
pub use victim::{Arrival, Wakeups};

use crate::dialogue::{Dialogue, NoAnswer};
use crate::docker::Container;
use crate::files::{self, OrPanic};
use crate::process::Process;
use crate::wait::wait_until;

/// What a process does with one signal, as the kernel has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disposition {
    /// The handler's address; 0 is the default action, and 1 ignores the signal.
    pub handler: u64,
    /// `sa_flags`, less `SA_RESTORER`.
    pub flags: u64,
    /// `sa_mask`: signal n is bit n - 1.
    pub mask: u64,
}

/// A running job, or a launcher with its workers. It derefs to that [`Process`], and all its
/// processes are killed when it is dropped.
///
/// | Command | Answer |
/// |---|---|
/// | `ping` | `pong`, once the worker thread has advanced |
/// | `check` | `ok`, after `malloc`, `fork`, `dlopen` and a new thread |
/// | `getenv NAME`, `environ` | see [`Job::getenv`] and [`Job::environ`] |
/// | `setenv NAME VALUE`, `unsetenv NAME`, `clearenv` | `ok` |
/// | `seteuid` | `ok`, once every thread has taken glibc's signal for it |
/// | `handle-sigterm` | `ok`; from now on as [`JobBuilder::checkpoints_on_sigterm`] |
/// | `signal N handle`, `ignore` or `default` | `ok`; the handler logs a `handled` event |
/// | `block N` | `ok`; its main thread blocks that signal |
/// | `hold NAME`, `held` | `ok`; whether the string that `getenv` gave then is `intact` |
/// | `load-kernel` | `ok`; needs real ROCr or [`add_kernel_loader`](crate::add_kernel_loader) |
/// | `dispositions`, `child-environ` | see [`Job::dispositions`] and [`Job::child_environ`] |
/// | `child-inherits` | the signal mask, descriptors and dispositions that a new program starts with |
/// | `run PATH [ARGUMENT...]` | `exit N`, `signal N`, or `errno N` from its `exec` |
/// | `start-child`, `child COMMAND` | see [`Job::start_child`]; that child's answer |
/// | `exec` | `ready` from a plain job in its place, or `errno N` |
/// | `start-loop NAME`, `loop NAME` | `ok`; the report of [`JobBuilder::getenv_loop`] and its like |
/// | `event-waits` | `N ended`, for the waits of [`JobBuilder::like_plain_hip`] |
/// | `call NAME` | what the global `int NAME(void)` returns, or `undefined` |
/// | `dlsym NAME` | the address, or `0x0` |
/// | `dlopen PATH` | `ok`, or the loader's message |
/// | `init` | `ready`; see [`Job::init`] |
/// | `gpu` | the name that real ROCr gives the GPU, or `none` |
/// | `register NAME` | the register library's code for an API table of that name |
/// | `attach TOOL [NAME=VALUE...]`, `detach` | its code, from a call on the main thread |
/// | `exit [N]`, `_exit [N]` | `bye`; as in ROCm, `exit` waits for the helper thread |
///
/// A launcher asks every worker and gives their common answer; `rank N COMMAND` asks one.
#[derive(Debug)]
pub struct Job {
    dialogue: Dialogue,
    root: Process,
    workers: Vec<Process>,
    helpers: Vec<Process>,
    log: File,
    cwd: PathBuf,
    /// Dropped before the builder, which keeps the image.
    container: Option<Container>,
    builder: JobBuilder,
    _scratch: TempDir,
}

impl Job {
    #[track_caller]
    fn start(builder: &JobBuilder) -> Self {
        let scratch = files::scratch_dir();
        let mut plan = builder.plan(scratch.path());
        let dialogue = Dialogue::start(&mut plan.command);
        let greeting = dialogue.greeting();

        let top = plan.container.as_ref().map_or(dialogue.process, Container::first_process);
        let tree = top.tree();
        let with_role = |role| announced(&greeting, role, &tree);
        let workers = with_role("job");
        let job = Self {
            root: *with_role("launcher").first().unwrap_or(&workers[0]),
            helpers: with_role("helper"),
            workers,
            log: File::open(&plan.log).or_panic("open", &plan.log),
            cwd: plan.cwd,
            container: plan.container,
            builder: builder.clone(),
            dialogue,
            _scratch: scratch,
        };
        job.settle();
        job
    }

    /// The ROCm processes by rank: a launcher's workers, or else the job alone.
    pub fn workers(&self) -> &[Process] {
        &self.workers
    }

    /// The forked helpers, by rank.
    pub fn helpers(&self) -> &[Process] {
        &self.helpers
    }

    /// The container of a job from an image.
    #[track_caller]
    pub fn container(&self) -> &Container {
        self.container.as_ref().expect("a job from an image")
    }

    /// The directory that it started in, as it sees it.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// Sends a command and gives the answer, or panics with how the job ended and its stderr.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        self.dialogue.ask(command)
    }

    /// Sends a command to a job that may die or hang. A late answer is skipped later.
    pub fn try_ask(&self, command: &str, limit: Duration) -> Result<String, NoAnswer> {
        self.dialogue.try_ask(command, limit)
    }

    /// Panics unless the job answers and its worker thread advances.
    #[track_caller]
    pub fn ping(&self) {
        assert_eq!(self.ask("ping"), "pong");
    }

    /// Panics unless `ping` and `check` pass. The first `check` leaves a cached thread stack mapped.
    #[track_caller]
    pub fn assert_healthy(&self) {
        self.ping();
        assert_eq!(self.ask("check"), "ok");
    }

    /// Starts ROCm in a job made with [`JobBuilder::delay_init`].
    #[track_caller]
    pub fn init(&self) {
        assert_eq!(self.ask("init"), "ready");
        self.settle();
    }

    /// One variable of its live environment.
    #[track_caller]
    pub fn getenv(&self, name: &str) -> Option<String> {
        let answer = self.ask(&format!("getenv {name}"));
        let value = answer.strip_prefix('=').map(unescape);
        assert!(value.is_some() || answer == "unset", "getenv: {answer}");
        value
    }

    /// Its live environment.
    #[track_caller]
    pub fn environ(&self) -> BTreeMap<String, String> {
        self.ask_for_variables("environ")
    }

    /// The environment of a program that it starts now.
    #[track_caller]
    pub fn child_environ(&self) -> BTreeMap<String, String> {
        self.ask_for_variables("child-environ")
    }

    #[track_caller]
    fn ask_for_variables(&self, command: &str) -> BTreeMap<String, String> {
        let answer = self.ask(command);
        assert!(!answer.starts_with("errno "), "{command}: {answer}");
        let pairs = answer.split(' ').filter_map(|entry| entry.split_once('='));
        let pairs = pairs.map(|(name, value)| (unescape(name), unescape(value)));
        pairs.collect()
    }

    /// How it handles each signal, by number.
    #[track_caller]
    pub fn dispositions(&self) -> BTreeMap<i32, Disposition> {
        let mut dispositions = BTreeMap::new();
        for entry in self.ask("dispositions").split_whitespace() {
            let [signal, handler, flags, mask] = victim::numbers(entry, ',');
            dispositions.insert(signal as i32, Disposition { handler, flags, mask });
        }
        dispositions
    }

    /// Has it start a plain job as its child, which dies with it. Not for a job in a pid namespace.
    #[track_caller]
    pub fn start_child(&self) -> Process {
        let answer = self.ask("start-child");
        let Ok(pid) = answer.parse() else {
            panic!("the child did not start: {answer}\n{}", self.stderr());
        };
        let child = Process::new(pid);
        wait_for_parked_threads(&child);
        child
    }

    /// What its own `dlsym` gives for a global symbol, which must exist.
    #[track_caller]
    pub fn dlsym(&self, name: &str) -> u64 {
        let address = parse_address(&self.ask(&format!("dlsym {name}")));
        assert_ne!(address, 0, "the job has no symbol {name}");
        address
    }

    /// All that the stand-in tool has logged, in all the job's processes.
    pub fn events(&self) -> Vec<Event> {
        let mut log = vec![0; self.log.metadata().expect("the log").len() as usize];
        self.log.read_exact_at(&mut log, 0).expect("the log");
        Event::parse_log(&String::from_utf8_lossy(&log))
    }

    /// The calls that have reached the tool, in order: each is `attach` or `detach`.
    pub fn calls(&self) -> Vec<String> {
        let names = self.events().into_iter().map(|event| event.name);
        let calls = names.filter(|name| name == "attach" || name == "detach");
        calls.collect()
    }

    /// How many events have this name.
    pub fn count(&self, name: &str) -> usize {
        let events = self.events();
        events.iter().filter(|event| event.name == name).count()
    }

    /// Waits until at least `count` events have this name.
    #[track_caller]
    pub fn wait_for_events(&self, name: &str, count: usize) {
        wait_until(&format!("{count} `{name}` events"), || self.count(name) >= count);
    }

    /// What it has written to stderr.
    pub fn stderr(&self) -> String {
        self.dialogue.stderr()
    }

    /// Waits for it to end, and gives its status, or its wrapper's.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        self.dialogue.wait()
    }

    /// Closes its stdin, upon which it exits normally, and waits for that.
    #[track_caller]
    pub fn finish(&self) -> ExitStatus {
        self.dialogue.close_stdin();
        self.wait()
    }

    /// Waits until the threads that an attacher could borrow are asleep.
    #[track_caller]
    pub fn settle(&self) {
        for worker in &self.workers {
            if self.builder.has("--main-exits") {
                wait_until("the main thread to exit", || worker.state() == Some('Z'));
            }
            wait_for_parked_threads(worker);
        }
    }
}

#[track_caller]
fn wait_for_parked_threads(process: &Process) {
    for thread in process.threads() {
        let name = thread.status("Name").unwrap_or_default();
        if ["rocp-bg-attach", "app-thread", "app-events"].contains(&name.as_str()) {
            wait_until("a thread to park", || matches!(thread.state(), Some('S') | None));
        }
    }
}

impl Deref for Job {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.root
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for process in self.helpers.iter().chain(&self.workers).chain([&self.root]) {
            process.signal(Signal::SIGKILL);
        }
    }
}

/// Finds in `tree` the processes that announced themselves as `process ROLE INNER_PID`.
fn announced(greeting: &[String], role: &str, tree: &[Process]) -> Vec<Process> {
    let prefix = format!("process {role} ");
    let pids = greeting.iter().filter_map(|line| line.strip_prefix(&prefix));
    let find = |pid: &str| {
        let mut deepest_first = tree.iter().rev();
        let found = deepest_first.find(|process| process.inner_pid() == pid.parse().ok());
        *found.unwrap_or_else(|| panic!("the {role} {pid} does not descend from its wrapper"))
    };
    pids.map(find).collect()
}

#[track_caller]
pub(crate) fn parse_address(answer: &str) -> u64 {
    let digits = answer.strip_prefix("0x");
    match digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        Some(address) => address,
        None => panic!("expected an address, got: {answer}"),
    }
}

/// Undoes the job's `%XX` escapes.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at(2);
        bytes.push(u8::from_str_radix(digits, 16).expect("an escape"));
        bytes.extend(rest.bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

impl JobBuilder {
    /// Starts the job and waits until it is ready, with its idle threads parked.
    #[track_caller]
    pub fn spawn(&self) -> Job {
        Job::start(self)
    }
}
