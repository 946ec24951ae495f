//! The options of a job.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[cfg(doc)]
use crate::Job;
use crate::docker::Image;
use crate::install::{Install, InstallBuilder};
use crate::language::Language;
use crate::root_fs::RootFs;
use crate::victim::Victim;

/// A job to be started. It opts in to attaching, and inherits no variable but `PATH`.
#[derive(Clone, Debug)]
#[must_use = "nothing runs before `spawn`"]
pub struct JobBuilder {
    pub(super) place: Place,
    pub(super) victim: Victim,
    pub(super) language: Option<Language>,
    pub(super) options: Vec<OsString>,
    pub(super) environment: BTreeMap<OsString, OsString>,
    pub(super) wrapper: Vec<OsString>,
    pub(super) docker_args: Vec<OsString>,
    pub(super) workers: Option<usize>,
    pub(super) torch: bool,
    pub(super) uid: Option<u32>,
    pub(super) cwd: Option<PathBuf>,
}

impl JobBuilder {
    fn new(place: Place) -> Self {
        Self {
            place,
            victim: Victim::Plain,
            language: None,
            options: Vec::new(),
            environment: BTreeMap::from([("ROCP_TOOL_ATTACH".into(), "1".into())]),
            wrapper: Vec::new(),
            docker_args: Vec::new(),
            workers: None,
            torch: false,
            uid: None,
            cwd: None,
        }
    }

    /// Sets a variable in the start-up environment.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let (name, value) = (name.as_ref().into(), value.as_ref().into());
        self.environment.insert(name, value);
        self
    }

    /// Leaves `ROCP_TOOL_ATTACH` unset.
    pub fn not_opted_in(mut self) -> Self {
        self.environment.remove(OsStr::new("ROCP_TOOL_ATTACH"));
        self
    }

    /// Runs it with this user and group id. Needs root.
    pub fn uid(mut self, uid: u32) -> Self {
        self.uid = Some(uid);
        self
    }

    /// Sets its working directory, as it sees it. The default is writable.
    pub fn cwd(mut self, dir: impl AsRef<Path>) -> Self {
        self.cwd = Some(dir.as_ref().to_owned());
        self
    }

    /// Puts a command such as `unshare --pid --fork` in front. The pids given are still the job's.
    pub fn wrapper(mut self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let words = command.into_iter().map(|word| word.as_ref().to_owned());
        self.wrapper.extend(words);
        self
    }

    /// Adds options of `docker run`, such as `--read-only`, to a job from an image.
    pub fn docker_args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.docker_args.extend(arguments.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Starts a launcher, which is no ROCm process, with this many jobs as its workers. Each has
    /// `RANK` set and a forked helper, and outlives the launcher.
    pub fn launcher(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self.forked_helper()
    }

    /// Chooses what its application thread does.
    pub fn victim(mut self, victim: Victim) -> Self {
        self.victim = victim;
        self
    }

    /// Leaves an exact victim this many KiB of stack below its stack pointer; at least 1.
    pub fn stack_left(self, kib: usize) -> Self {
        self.option(format!("--stack-left={kib}"))
    }

    /// Loads a `libtorch_cpu.so` that exports `rocprofiler_configure` before ROCm starts.
    pub fn torch(mut self) -> Self {
        self.torch = true;
        self
    }

    /// Adds at least this many mappings.
    pub fn mappings(self, count: usize) -> Self {
        self.option(format!("--mappings={count}"))
    }

    /// Adds threads that sit in `pause`.
    pub fn threads(self, count: usize) -> Self {
        self.option(format!("--threads={count}"))
    }

    /// Forks a child once ROCm has started, as a data loader does.
    pub fn forked_helper(self) -> Self {
        self.option("--fork-helper")
    }

    /// Maps the register library, but starts ROCm only on [`Job::init`].
    pub fn delay_init(self) -> Self {
        self.option("--delay-init")
    }

    /// Its main thread exits, and another one answers the commands.
    pub fn main_thread_exits(self) -> Self {
        self.option("--main-exits")
    }

    /// Wipes `/proc/PID/environ` and retitles itself `VLLM::Worker`, as `setproctitle` does.
    pub fn wipes_environ(self) -> Self {
        self.option("--set-title")
    }

    /// Makes itself non-dumpable.
    pub fn non_dumpable(self) -> Self {
        self.option("--non-dumpable")
    }

    /// Changes its root once ROCm has started. Needs root, or a user namespace as the wrapper.
    pub fn chroot(self, dir: impl AsRef<Path>) -> Self {
        self.option(pair("--chroot", dir.as_ref()))
    }

    /// Dies of SIGSYS on any system call but `rt_sigreturn` and those that ordinary captures and
    /// its commands need.
    pub fn seccomp(self) -> Self {
        self.option("--seccomp")
    }

    /// The same, except that it may add further filters.
    pub fn open_seccomp(self) -> Self {
        self.option("--seccomp=open")
    }

    /// Moves the register library's code to anonymous memory, as for huge pages.
    pub fn huge_pages(self) -> Self {
        self.option("--huge-pages")
    }

    /// Its worker makes a thousand times as many calls.
    pub fn flat_out(self) -> Self {
        self.option("--flat-out")
    }

    /// Is a real program, on the host. Of the other options only the variables count.
    pub fn language(mut self, language: Language) -> Self {
        self.language = Some(language);
        self
    }

    /// Has no application thread in an untimed futex wait.
    pub fn no_parked_thread(self) -> Self {
        self.option("--no-parked-thread")
    }

    /// Is like a plain HIP program: no thread is in a futex wait, and two named `app-events` wait in
    /// `ioctl(AMDKFD_IOC_WAIT_EVENTS)`. A detach on one of those never returns. Needs Linux 5.0.
    pub fn like_plain_hip(self) -> Self {
        self.no_parked_thread().option("--event-threads")
    }

    /// Its main thread and its worker spin, and it has no other. It still answers commands.
    pub fn never_sleeps(self) -> Self {
        self.no_parked_thread().option("--never-sleep")
    }

    /// On SIGTERM it logs a `checkpoint` event and exits with 0.
    pub fn checkpoints_on_sigterm(self) -> Self {
        self.option("--checkpoint")
    }

    /// Blocks SIGABRT in every thread.
    pub fn blocks_sigabrt(self) -> Self {
        self.option("--block-sigabrt")
    }

    /// Calls `rocprofiler_force_configure` once ROCm has started, as `torch.profiler` does. With
    /// [`JobBuilder::delay_init`] that comes before ROCm starts, as in JAX.
    pub fn starts_sdk(self) -> Self {
        self.option("--start-sdk")
    }

    /// Adds a thread that calls `getenv` without a pause, for a present and an absent name.
    /// `loop getenv` answers `N wrong`.
    pub fn getenv_loop(self) -> Self {
        self.option("--getenv-loop")
    }

    /// Adds a thread that keeps changing one variable, and adds up to 4,000. `loop setenv` answers
    /// `N lost`. Before glibc 2.41 it endangers every `getenv` in the job, ROCm's too, unless
    /// [`Preload::LastingEnviron`](crate::Preload::LastingEnviron) is loaded.
    pub fn setenv_loop(self) -> Self {
        self.option("--setenv-loop")
    }

    /// Adds a thread that keeps forking children, each of which calls `setenv`. `loop fork` answers
    /// `N hung`.
    pub fn fork_loop(self) -> Self {
        self.option("--fork-loop")
    }

    /// Has no worker thread, so it uses no CPU and makes no calls.
    pub fn idle(self) -> Self {
        self.option("--idle")
    }

    pub(super) fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
    }

    fn option(mut self, option: impl Into<OsString>) -> Self {
        self.options.push(option.into());
        self
    }
}

/// Where a job runs.
#[derive(Clone, Debug)]
pub(super) enum Place {
    Host(Install),
    Root { root: RootFs, namespaces: bool },
    Container(Image),
}

impl Place {
    pub(super) fn options(&self) -> InstallBuilder {
        match self {
            Self::Host(install) => install.options,
            Self::Root { root, .. } => root.options,
            Self::Container(image) => image.root().options,
        }
    }
}

impl Install {
    /// Starts to describe a job on this install.
    pub fn job(&self) -> JobBuilder {
        JobBuilder::new(Place::Host(self.clone()))
    }
}

impl RootFs {
    /// A job with this root, in our namespaces and without `/proc`. Needs `unshare`, and root or
    /// the wrapper `unshare --map-root-user`.
    pub fn chrooted_job(&self) -> JobBuilder {
        JobBuilder::new(Place::Root { root: self.clone(), namespaces: false })
    }

    /// The same, as pid 1 in mount and pid namespaces of its own, with a `/proc`.
    pub fn unshared_job(&self) -> JobBuilder {
        JobBuilder::new(Place::Root { root: self.clone(), namespaces: true })
    }
}

impl Image {
    /// A job in a new container without a network; see [`JobBuilder::docker_args`].
    pub fn job(&self) -> JobBuilder {
        JobBuilder::new(Place::Container(self.clone()))
    }
}

/// `NAME=VALUE`.
pub(super) fn pair(name: impl Into<OsString>, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([name.into(), "=".into(), value.into()])
}
