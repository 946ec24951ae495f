//! Runs the command and looks at what it did.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use elf_fixtures::{Install, Job, Process, files_under, scratch_dir, wait_for, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_rocattach");

/// A copy of the binary that any user can run, wherever the build directory is.
pub fn public_binary() -> &'static Path {
    static COPY: LazyLock<PathBuf> = LazyLock::new(|| {
        let uid = nix::unistd::geteuid();
        let copy = std::env::temp_dir().join(format!(
            "rocattach-under-test-{uid}-{:x}/rocattach",
            std::hash::BuildHasher::hash_one(
                &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default(),
                BINARY
            )
        ));
        assert!(Command::new("install").args(["-DC", BINARY]).arg(&copy).status().unwrap().success());
        copy
    });
    &COPY
}

/// One run of the command, to be started. It has a fresh working directory and no `ROCP*` variable.
pub struct Run {
    /// The command, for settings that have no method here.
    pub command: Command,
    directory: TempDir,
}

/// The command with these arguments, which are split at spaces.
pub fn rocattach(arguments: impl AsRef<str>) -> Run {
    Run::of(Command::new(BINARY), arguments)
}

/// A capture of `job` that ends at once.
pub fn capture(job: &Process) -> Run {
    rocattach(format!("--pid {} --duration 0s", job.pid()))
}

/// `rocattach start` on `job`.
pub fn start(job: &Process) -> Run {
    rocattach(format!("start --pid {}", job.pid()))
}

/// `rocattach stop` on `job`.
pub fn stop(job: &Process) -> Run {
    rocattach(format!("stop --pid {}", job.pid()))
}

/// The entry of `job` in `rocattach list --json`.
pub fn listed(job: &Process) -> Value {
    let all = rocattach("list --json").exits(0).json();
    all["processes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["pid"] == job.pid())
        .cloned()
        .unwrap_or_default()
}

/// A number that no other test on this machine has, for what is selected by a name or an id.
pub fn unique_number() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    (std::process::id() << 8) + COUNT.fetch_add(1, Ordering::Relaxed)
}

/// Panics unless this is root, for tests that are ignored by default because they need it.
pub fn need_root() {
    assert!(nix::unistd::geteuid().is_root(), "this test needs root");
}

impl Run {
    /// `command`, which ends in the binary or something like it, with these arguments.
    pub fn of(mut command: Command, arguments: impl AsRef<str>) -> Self {
        let directory = scratch_dir();
        for (name, _) in std::env::vars_os() {
            if ["ROCP", "SUDO_", "SLURM_J", "CLICOLOR"]
                .iter()
                .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
            {
                command.env_remove(name);
            }
        }
        command.env("XDG_DATA_HOME", env!("CARGO_TARGET_TMPDIR"));
        let log = |name| File::create(directory.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr"));
        let cwd = directory.path().join("cwd");
        fs::create_dir(&cwd).unwrap();
        fs::set_permissions(&cwd, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        command.args(arguments.as_ref().split_whitespace()).current_dir(cwd);
        Self { command, directory }
    }

    /// Adds one argument as it is.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds arguments, which are split at spaces.
    pub fn args(mut self, arguments: impl AsRef<str>) -> Self {
        self.command.args(arguments.as_ref().split_whitespace());
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Starts it.
    pub fn spawn(mut self) -> Running {
        Running { child: self.command.spawn().unwrap(), directory: Some(self.directory) }
    }

    /// Runs it to its end.
    pub fn run(self) -> Ran {
        self.spawn().wait()
    }

    /// Runs it, and panics unless it exits with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        self.spawn().exits(code)
    }
}

/// The command while it runs. It is killed if the test ends first.
pub struct Running {
    /// The process.
    pub child: Child,
    directory: Option<TempDir>,
}

fn read(directory: &TempDir, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(directory.path().join(name)).unwrap()).into_owned()
}

impl Running {
    /// The process, to look at.
    pub fn process(&self) -> Process {
        Process::new(self.child.id() as i32)
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    /// Presses Ctrl-C until it has ended. One that follows another closely does not count.
    pub fn insist(&self) {
        wait_until("it to let go", || {
            self.signal(Signal::SIGINT);
            !self.process().is_alive()
        });
    }

    /// Waits until it has written `text` to stderr.
    #[track_caller]
    pub fn once_it_says(self, text: &str) -> Self {
        let said = || read(self.directory.as_ref().unwrap(), "stderr");
        wait_until(text, || said().contains(text) || !self.process().is_alive());
        assert!(said().contains(text), "it ended without saying {text:?}:\n{}", said());
        self
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let status = wait_for("rocattach to end", || self.child.try_wait().unwrap());
        let directory = self.directory.take().unwrap();
        Ran {
            code: status.code(),
            stdout: read(&directory, "stdout"),
            stderr: read(&directory, "stderr"),
            directory,
        }
    }

    /// Waits for its end, and panics unless it exits with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        let ran = self.wait();
        assert_eq!(ran.code, Some(code), "stdout:\n{}\nstderr:\n{}", ran.stdout, ran.stderr);
        ran
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What the command did. Its working directory lasts as long as this.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    directory: TempDir,
}

impl Ran {
    /// Panics unless stderr holds each of `parts`.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(self.stderr.contains(part), "{part:?} is not in:\n{}", self.stderr);
        }
        self
    }

    /// Its stdout as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}", self.stdout))
    }

    /// Its working directory.
    pub fn cwd(&self) -> PathBuf {
        self.directory.path().join("cwd")
    }

    /// All that is below its working directory.
    pub fn files(&self) -> Vec<PathBuf> {
        files_under(self.cwd())
    }
}

/// A file for which a stand-in's call waits.
pub struct Gate(TempDir);

impl Gate {
    pub fn new() -> Self {
        Self(scratch_dir())
    }

    /// The value of `ROCP_STANDIN_ATTACH` or `ROCP_STANDIN_DETACH` that waits for it.
    pub fn behaviour(&self) -> String {
        format!("gate:{}", self.path().display())
    }

    /// The file.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("gate")
    }

    /// Lets the call go on.
    pub fn open(&self) {
        fs::write(self.path(), "").unwrap();
    }
}

/// Starts `run`, and waits until its attach is held at the gate.
pub fn held_in_the_attach(run: Run, job: &Job, gate: &Gate) -> Running {
    let running = run.env("ROCP_STANDIN_ATTACH", gate.behaviour()).spawn();
    job.wait_for_events("attach", 1);
    running
}

/// An install without ROCm's helper thread.
pub fn rocm_7_2() -> Install {
    Install::builder().rocm_7_2().build()
}

/// An install with ROCm's helper thread, and one without.
pub fn both_installs() -> [Install; 2] {
    [Install::new(), rocm_7_2()]
}

/// Ends a job with SIGTERM, and panics unless its own handler has run.
#[track_caller]
pub fn assert_checkpoints(job: &Job) {
    job.signal(Signal::SIGTERM);
    let status = job.wait();
    assert!(status.success() && job.count("checkpoint") == 1, "no checkpoint: {status}");
}
