//! The help, the common messages and the JSON, compared with the files in `snapshots/`.
//!
//! `SNAPSHOTS=overwrite cargo test --test command snapshots::` writes the files anew. Wording may
//! change. A flag, an exit code or a JSON field that leaves a file is a broken promise.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Gate, Ran, Run};
use elf_fixtures::elf::Loader;
use elf_fixtures::{Install, Job, JobBuilder, Libc, Process, add_systems_profiler, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Map, Value};
use snapbox::Data;

fn snapshot_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/snapshots").join(name)
}

#[track_caller]
pub fn assert_snapshot(name: &str, actual: String) {
    let expected = Data::read_from(&snapshot_path(name), Some(snapbox::data::DataFormat::Text));
    snapbox::assert_data_eq!(actual, expected.raw());
}

/// Runs a line as a shell would: `NAME=VALUE` words, one of the binary's names, and arguments.
fn run(line: &str) -> Ran {
    let mut words = line.split_whitespace().peekable();
    let mut variables = Vec::new();
    while let Some(word) = words.next_if(|word| word.contains('=')) {
        variables.extend(word.split_once('='));
    }
    let mut command = Command::new(BINARY);
    command.arg0(words.next().unwrap()).env_remove("COLUMNS").env_remove("SLURMD_NODENAME");
    let mut run = Run::of(command, words.collect::<Vec<_>>().join(" "));
    run.command.envs(variables);
    run.run()
}

/// Replaces what differs between runs and machines by placeholders such as `[PID]`.
#[derive(Default)]
struct Redactions {
    texts: Vec<(String, String)>,
    pids: Vec<(String, String)>,
}

impl Redactions {
    fn new(rocm: &Install) -> Self {
        let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
        let mut redactions = Self::default();
        redactions.path(rocm.prefix(), "[ROCM]");
        redactions.path(&std::fs::canonicalize(BINARY).unwrap(), "[BINARY]");
        // A host's name may be any word, so it is replaced only where one is expected.
        let short_host = host.split('.').next().unwrap();
        redactions.texts.push((format!("{short_host}-pid"), "[HOST]-pid".into()));
        for capture in ["capture1", "capture2"] {
            redactions.texts.push((format!("{capture}/{host}/"), format!("{capture}/[HOST]/")));
        }
        redactions
    }

    fn path(&mut self, path: &Path, placeholder: &str) {
        self.texts.insert(0, (path.to_str().unwrap().into(), placeholder.into()));
    }

    fn pid(&mut self, process: &Process, placeholder: &str) {
        self.pids.insert(0, (process.pid().to_string(), placeholder.into()));
    }

    fn job(&mut self, job: &Job) {
        self.pid(job, "[PID]");
        for (rank, worker) in job.workers().iter().enumerate() {
            if worker.pid() != job.pid() {
                self.pid(worker, &format!("[RANK{rank}]"));
            }
            if let Some(thread) = worker.thread_named("rocp-bg-attach") {
                self.pid(&thread, "[TID]");
            }
        }
    }

    fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (original, placeholder) in &self.texts {
            text = text.replace(original, placeholder);
        }
        let (mut redacted, mut rest) = (String::new(), text.as_str());
        while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
            redacted += &rest[..start];
            let (length, shown) = self.number(&rest[start..]);
            if shown == "[SIZE]" {
                // Sizes are aligned to the right.
                redacted.truncate(redacted.trim_end_matches(' ').len());
                redacted += "  ";
            }
            redacted += shown;
            rest = &rest[start + length..];
        }
        redacted + rest
    }

    /// The length of the number that `text` starts with, and what to show for it.
    fn number<'a>(&'a self, text: &'a str) -> (usize, &'a str) {
        if let Some(digits) = text.strip_prefix("0x") {
            let rest = digits.trim_start_matches(|c: char| c.is_ascii_hexdigit());
            return (text.len() - rest.len(), "[ADDRESS]");
        }
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        for name in [" B", " kB", " MB"] {
            if let Some(rest) = unit.strip_prefix(name) {
                return (text.len() - rest.len(), "[SIZE]");
            }
        }
        // A version such as 7.2.4, or a time such as 500ms, holds no pid.
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '.').unwrap_or(text.len());
        let length = text[..end].trim_end_matches('.').len();
        match self.pids.iter().find(|(pid, _)| *pid == text[..length]) {
            Some((_, placeholder)) => (length, placeholder),
            None => (length, &text[..length]),
        }
    }

    /// A placeholder for a number says that it was one, so that a change of type shows.
    fn json(&self, key: &str, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.json(key, value);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.json(key, item);
                }
            }
            Value::String(text) => {
                *text = if key == "host" {
                    "[HOST]".into()
                } else if text.ends_with('Z') && text.parse::<jiff::Timestamp>().is_ok() {
                    "[TIME]".into()
                } else {
                    self.text(text)
                };
            }
            Value::Number(number) => {
                if ["pid", "pids", "inner_pid", "thread"].contains(&key) {
                    *value = format!("{} as a number", self.text(&number.to_string())).into();
                } else if key == "bytes" && number.is_u64() {
                    *value = "[SIZE] as a number".into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
}

/// Runs commands on jobs of one ROCm, and keeps what they printed.
struct Recorder {
    rocm: Install,
    redactions: Redactions,
    /// Every run, so that the directory of a `start` lasts until its `stop`.
    runs: Vec<Ran>,
    pid: i32,
    transcript: String,
    objects: Map<String, Value>,
}

impl Recorder {
    fn new() -> Self {
        let rocm = Install::new();
        let redactions = Redactions::new(&rocm);
        Self { rocm, redactions, runs: Vec::new(), pid: 0, transcript: String::new(), objects: Map::new() }
    }

    /// Starts a job, for which `[PID]` stands from now on.
    fn job(&mut self, change: impl FnOnce(JobBuilder) -> JobBuilder) -> Job {
        let job = change(self.rocm.job()).spawn();
        self.redactions.job(&job);
        self.pid = job.pid();
        job
    }

    fn run(&mut self, line: &str) -> &Ran {
        let mut line = line.replace("[PID]", &self.pid.to_string());
        for (original, placeholder) in &self.redactions.texts {
            line = line.replace(placeholder, original);
        }
        let ran = run(&line);
        self.redactions.path(&ran.cwd(), "[CWD]");
        self.runs.push(ran);
        self.runs.last().unwrap()
    }

    fn text(&mut self, title: &str, line: &str) {
        let printed = printed(self.run(line));
        self.transcript += &format!("#### {title}\n$ {line}\n{}\n", self.redactions.text(&printed));
    }

    fn stdout(&mut self, title: &str, line: &str) {
        let ran = self.run(line);
        let printed = format!("{}-- exit code {}\n", ran.stdout, ran.code.unwrap());
        self.transcript +=
            &format!("#### {title}\n$ {line} 2>/dev/null\n{}\n", self.redactions.text(&printed));
    }

    /// Records the object that `line` prints, and gives it for trimming.
    fn json(&mut self, title: &str, line: &str) -> &mut Value {
        let ran = self.run(&format!("{line} --json"));
        let mut json = ran.json();
        assert_eq!(json["exit_code"], ran.code.unwrap(), "{line}");
        self.redactions.json("", &mut json);
        self.objects.entry(title).or_insert(json)
    }
}

/// Each stream that is not empty, and the exit code.
fn printed(ran: &Ran) -> String {
    let mut text = String::new();
    for (name, output) in [("stdout", &ran.stdout), ("stderr", &ran.stderr)] {
        if !output.is_empty() {
            text += &format!("-- {name}\n{output}");
        }
    }
    text + &format!("-- exit code {}\n", ran.code.unwrap())
}

/// Removes the fields that `pinned` lacks, since a later release may add any.
fn drop_additions(actual: &mut Value, pinned: &Value) {
    match (actual, pinned) {
        (Value::Object(actual), Value::Object(pinned)) => {
            actual.retain(|key, _| pinned.contains_key(key));
            for (key, value) in actual {
                drop_additions(value, &pinned[key]);
            }
        }
        (Value::Array(actual), Value::Array(pinned)) => {
            for (value, pinned) in actual.iter_mut().zip(pinned) {
                drop_additions(value, pinned);
            }
        }
        _ => {}
    }
}

/// Turns a list of checks into an object by id, so that a new check is an addition.
fn key_by_id(checks: &mut Value) {
    let mut by_id = Map::new();
    for check in checks.as_array().unwrap() {
        let mut fields = check.as_object().unwrap().clone();
        let id = fields.remove("id").unwrap();
        by_id.insert(id.as_str().unwrap().into(), fields.into());
    }
    *checks = by_id.into();
}

#[test]
fn help() {
    let subcommands =
        ["", " start", " stop", " report", " stacks", " list", " doctor", " resolve", " completions"];
    let mut commands = subcommands.map(|name| format!("rocattach{name}")).to_vec();
    commands.extend(["rocprof-attach".into(), "rocprof-sys-attach".into()]);
    let mut transcript = String::new();
    for command in commands {
        for flag in ["-h", "--help"] {
            let line = format!("{command} {flag}");
            transcript += &format!("$ {line}\n{}\n", printed(&run(&line)));
        }
    }
    assert_snapshot("help.txt", transcript);
}

#[test]
fn messages() {
    let capture = "rocattach --pid [PID] --duration 0s";
    let mut recorder = Recorder::new();

    let _job = recorder.job(|job| job);
    recorder.text("a capture", capture);
    recorder.text("a second capture", capture);
    recorder.text("a changed frozen setting", &format!("{capture} --hsa-core-trace"));
    recorder.text("no session", "rocattach stop --pid [PID]");

    let _job = recorder.job(|job| job);
    recorder.text("a missing tool", &format!("{capture} -t /no/such/tool.so"));
    recorder.text("start", "rocattach start --pid [PID] --kernel-trace");
    recorder.text("a session is open", capture);
    recorder.text("stop", "rocattach stop --pid [PID]");

    let _job = recorder.job(JobBuilder::not_opted_in);
    recorder.text("did not opt in", capture);
    recorder.text("no such pid", "rocattach --pid 2147483647");
    recorder.text("a bad duration", "rocattach --pid [PID] --duration 10");

    let job = recorder.job(|job| job);
    job.signal(Signal::SIGSTOP);
    wait_until("every thread to stop", || job.threads().iter().all(|thread| thread.state() == Some('T')));
    recorder.text("a stopped job", capture);

    let _job = recorder.job(|job| job);
    recorder.text("a failed attach", &format!("ROCP_STANDIN_ATTACH=fail {capture} --kernel-trace"));
    let _job = recorder.job(|job| job);
    recorder.text("a crash", &format!("ROCP_STANDIN_ATTACH=segv {capture} --kernel-trace"));
    let (_job, gate) = (recorder.job(|job| job), Gate::new());
    recorder.redactions.path(&gate.path(), "[GATE]");
    let slow = format!("ROCP_STANDIN_ATTACH=gate:[GATE] {capture} --kernel-trace --timeout 500ms");
    recorder.text("a time-out", &slow);

    let other = Loader::spawn(Libc::Glibc);
    recorder.pid = other.pid();
    recorder.redactions.pid(&other, "[PID]");
    recorder.text("not ROCm", capture);

    let _job = recorder.job(|job| job);
    recorder.stdout("rocprof-attach", "rocprof-attach -p [PID] -d 1");
    add_systems_profiler(recorder.rocm.lib());
    let _job = recorder.job(|job| job);
    recorder.stdout("rocprof-sys-attach", "rocprof-sys-attach -p [PID] -d 0.01");

    assert_snapshot("messages.txt", recorder.transcript);
}

#[test]
fn json() {
    let capture = "rocattach --pid [PID] --duration 0s --kernel-trace";
    let mut recorder = Recorder::new();

    let _job = recorder.job(|job| job);
    let dry_run = recorder.json("dry run", &format!("{capture} --dry-run"));
    let variables = dry_run["processes"][0]["plan"]["variables"].as_object_mut().unwrap();
    let stable = ["ROCPROF_KERNEL_TRACE", "ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC"];
    variables.retain(|name, _| stable.contains(&name.as_str()));
    let list = recorder.json("list", "rocattach list");
    list["processes"].as_array_mut().unwrap().retain(|entry| entry["pid"] == "[PID] as a number");
    // They tell of the machine's other processes.
    list["warnings"].as_array_mut().unwrap().clear();
    recorder.json("resolve", "rocattach resolve --pid [PID]");
    key_by_id(&mut recorder.json("doctor's checks", "rocattach doctor --list-checks")["checks"]);
    let doctor = recorder.json("doctor", "rocattach doctor --pid [PID] --only target.opt-in");
    // Its prerequisites describe the machine.
    doctor["checks"].as_array_mut().unwrap().retain(|check| check["id"] == "target.opt-in");
    recorder.json("usage error", "rocattach --pid [PID] --output-format xml");
    recorder.json("capture", capture);

    let _job = recorder.job(|job| job);
    recorder.json("start", "rocattach start --pid [PID] --kernel-trace");
    recorder.json("stop", "rocattach stop --pid [PID]");

    let _job = recorder.job(|job| job.launcher(2));
    recorder.json("capture of two workers", capture);

    let _job = recorder.job(JobBuilder::not_opted_in);
    recorder.json("refusal", capture);
    recorder.json("no such pid", "rocattach --pid 2147483647");

    let (name, mut actual) = ("results.json", Value::Object(recorder.objects));
    if std::env::var("SNAPSHOTS").as_deref() != Ok("overwrite") {
        let pinned: Value = serde_json::from_slice(&std::fs::read(snapshot_path(name)).unwrap()).unwrap();
        for (title, object) in actual.as_object_mut().unwrap() {
            drop_additions(object, &pinned[title]);
        }
    }
    assert_snapshot(name, format!("{actual:#}\n"));
}
