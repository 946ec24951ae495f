//! The C library, from a C program that is built against its headers, and through Python's ctypes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use elf_fixtures::{Install, add_systems_profiler, files_under, scratch_dir, wait_until};
use nix::sys::signal::Signal;
use tempfile::TempDir;

const SONAME: &str = "librocprofiler-sdk-rocattach.so.1";
const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The library, which `cargo test` does not build by itself.
fn library() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--lib", "--message-format=json"]).current_dir(PACKAGE);
        // What Cargo tells a test about its package would make build scripts look outdated.
        let is_about_us = |name: &str| {
            ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
        };
        std::env::vars_os()
            .filter(|(name, _)| name.to_str().is_some_and(is_about_us))
            .for_each(|(name, _)| _ = cargo.env_remove(name));
        let output = cargo.stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "the library does not build");
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        let files =
            messages.flatten().filter_map(|message| message["filenames"][0].as_str().map(PathBuf::from));
        files.filter(|file| file.ends_with("librocprofiler_sdk_rocattach.so")).last().unwrap()
    });
    &BUILT
}

/// `host.c`, running. It finds the library under its SONAME alone.
struct Host {
    child: Child,
    answers: BufReader<ChildStdout>,
    directory: TempDir,
}

impl Host {
    fn with(variables: &[(&str, &OsStr)]) -> Self {
        let directory = scratch_dir();
        let at = |name| directory.path().join(name);
        let mut cc = Command::new("cc");
        cc.args([
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-pedantic",
            "-Werror",
            "-pthread",
            "-Iinclude",
            "tests/host.c",
        ]);
        assert!(cc.arg(library()).arg("-o").arg(at("host")).current_dir(PACKAGE).status().unwrap().success());
        std::os::unix::fs::symlink(library(), at(SONAME)).unwrap();
        let mut host = Command::new(at("host"));
        host.env_clear().env("LD_LIBRARY_PATH", directory.path()).envs(variables.iter().copied());
        host.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(at("stderr")).unwrap());
        let mut child = host.spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child, directory }
    }

    fn ask(&mut self, command: &str, number: i32) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command} {number}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim_end().into()
    }

    #[track_caller]
    fn gives(&mut self, command: &str, number: i32, expected: i32) {
        assert_eq!(self.ask(command, number), expected.to_string(), "{}", self.stderr());
    }

    fn stderr(&self) -> String {
        fs::read_to_string(self.directory.path().join("stderr")).unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_program_linked_with_it_asks_for_amds_soname() {
    let host = Host::with(&[]);
    let program = fs::read(host.directory.path().join("host")).unwrap();
    assert!(program.split(|b| *b == 0).any(|text| text == SONAME.as_bytes()));
}

#[test]
fn statuses_and_versions_are_amds() {
    let mut host = Host::with(&[]);
    let answers: Vec<_> = (-1..=7).map(|status| host.ask("status", status)).collect();
    assert_eq!(
        answers,
        [
            "NULL: NULL",
            "ROCATTACH_STATUS_SUCCESS: Success",
            "ROCATTACH_STATUS_ERROR: General error",
            "ROCATTACH_STATUS_ERROR_INVALID_ARGUMENT: Invalid function argument",
            "ROCATTACH_STATUS_ERROR_NOT_SUPPORTED: Attachment not supported on this platform",
            "ROCATTACH_STATUS_ERROR_PTRACE_ERROR: General ptrace error",
            "ROCATTACH_STATUS_ERROR_PTRACE_OPERATION_NOT_PERMITTED: ptrace returned EPERM, operation not permitted",
            "ROCATTACH_STATUS_ERROR_PTRACE_PROCESS_NOT_FOUND: ptrace returned ESRCH, no such process",
            "NULL: NULL",
        ]
    );
    assert_eq!(host.ask("versions", 0), "0 1.4.2 1.4.2 1.4.2 10402 10000 2");
}

#[test]
fn with_no_tool_named_the_jobs_own_is_used_and_results_stay_where_amds_would() {
    let (rocm, out) = (Install::new(), scratch_dir());
    let job = rocm.job().spawn();
    let mut host = Host::with(&[
        ("ROCPROF_OUTPUT_PATH", out.path().as_ref()),
        ("ROCPROF_OUTPUT_FILE_NAME", "run".as_ref()),
    ]);
    host.gives("detach", job.pid(), 2);
    host.gives("attach", job.pid(), 0);
    assert!(!job.is_traced());
    host.gives("attach", job.pid(), 2);
    host.gives("detach_tree", job.pid(), 2);
    host.gives("detach", job.pid(), 0);
    assert_eq!(files_under(out.path()), [out.path().join("run_trace.csv")]);
    assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").as_deref(), rocm.tool().to_str());
    assert_eq!(job.getenv("ROCP_TOOL_LIBRARIES").as_deref(), Some(""));
    host.gives("detach", job.pid(), 2);
    assert_eq!(job.calls(), ["attach", "detach"]);
    job.assert_healthy();
}

#[test]
fn a_tool_named_as_amds_front_ends_name_it_is_used_without_a_warning() {
    let rocm = Install::new();
    let (job, tool) = (rocm.job().spawn(), add_systems_profiler(rocm.lib()));
    let mut host =
        Host::with(&[("ROCPROF_ATTACH_TOOL_LIBRARY", tool.as_ref()), ("ROCP_TOOL_LIBRARIES", tool.as_ref())]);
    host.gives("attach", job.pid(), 0);
    host.gives("detach", job.pid(), 0);
    assert_eq!(files_under(job.cwd())[0].extension().unwrap(), "proto");
    assert_eq!(host.stderr(), "");
}

#[test]
fn what_would_harm_the_job_is_refused_with_amds_status_and_a_reason() {
    let rocm = Install::new();
    let (job, deaf) = (rocm.job().spawn(), rocm.job().not_opted_in().spawn());
    for (name, value, reason) in [
        ("ROCPROF_ATTACH_TOOL_LIBRARY", "", "empty"),
        ("ROCPROF_ATTACH_TOOL_LIBRARY", "/no/such.so", "does not exist"),
        ("ROCPROF_ATTACH_TOOL_LIBRARY", "/usr", "/usr"),
        ("ROCPROF_KERNEL_FILTER_INCLUDE_REGEX", "*", "regular expression"),
        ("ROCPROF_ADVANCED_THREAD_TRACE", "1", "trace decoder"),
    ] {
        let mut host = Host::with(&[(name, value.as_ref())]);
        host.gives("attach", job.pid(), 2);
        assert!(host.stderr().contains(reason), "{}", host.stderr());
    }
    let mut host = Host::with(&[]);
    for command in ["attach", "attach_tree"] {
        [deaf.pid(), i32::MAX, 0, -1].into_iter().for_each(|pid| host.gives(command, pid, 1));
    }
    assert!(host.stderr().contains("ROCP_TOOL_ATTACH=1"), "{}", host.stderr());
    assert!(job.calls().is_empty());
    deaf.assert_healthy();
}

#[test]
fn a_tree_needs_no_root_of_its_own_to_attach_or_to_detach() {
    let job = Install::new().job().launcher(2).spawn();
    let mut host = Host::with(&[]);
    host.gives("attach", job.pid(), 1);
    host.gives("attach", job.workers()[0].pid(), 0);
    host.gives("attach_tree", job.pid(), 0);
    assert_eq!(job.count("attach"), 2);
    job.signal(Signal::SIGKILL);
    wait_until("the launcher to die", || !job.is_alive());
    host.gives("detach_tree", job.pid(), 0);
    assert_eq!(job.count("detach"), 1);
    host.gives("detach_tree", job.pid(), 2);
    host.gives("detach", 0, 0);
    assert_eq!(job.count("detach"), 2);
}

#[test]
fn a_detach_that_fails_says_so_and_can_be_tried_again() {
    let rocm = Install::new();
    let (job, leaving) = (rocm.job().spawn(), rocm.job().spawn());
    let mut host = Host::with(&[]);
    host.gives("attach", job.pid(), 0);
    host.gives("attach", leaving.pid(), 0);
    job.signal(Signal::SIGSTOP);
    wait_until("the job to stop", || job.threads().iter().all(|thread| thread.state() == Some('T')));
    host.gives("detach", job.pid(), 4);
    job.signal(Signal::SIGCONT);
    job.ping();
    host.gives("detach", job.pid(), 0);
    leaving.finish();
    host.gives("detach", leaving.pid(), 6);
}

#[test]
fn of_threads_that_attach_at_once_one_wins_and_another_thread_detaches() {
    let job = Install::new().job().spawn();
    let mut host = Host::with(&[]);
    host.gives("race", job.pid(), 1);
    host.gives("detach", job.pid(), 0);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
fn the_host_keeps_its_signals_and_its_children() {
    let job = Install::new().job().spawn();
    let mut host = Host::with(&[]);
    host.gives("zombie", 42, 0);
    host.gives("attach_tree", job.pid(), 0);
    host.gives("handlers", 0, 0);
    host.gives("detach_tree", job.pid(), 0);
    host.gives("handlers", 0, 0);
    host.gives("reap", 0, 42);
}

#[test]
fn the_log_level_decides_what_is_printed() {
    let rocm = Install::new();
    for (level, expected) in
        [("INFO", "info note error"), ("", "note error"), ("error", "error"), ("fatal", "")]
    {
        let job = rocm.job().spawn();
        let mut host = Host::with(&[("ROCATTACH_LOG_LEVEL", level.as_ref())]);
        host.gives("attach", job.pid(), 0);
        host.gives("attach", job.pid(), 2);
        let seen = ["info", "note", "error"]
            .into_iter()
            .filter(|label| host.stderr().contains(&format!("rocattach: {label}:")));
        assert_eq!(seen.collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
#[ignore = "needs python3"]
fn python_loads_it_with_ctypes_as_amds_front_end_does() {
    const SCRIPT: &str = "
import ctypes, os
library, pid = ctypes.CDLL(os.environ['ROCPROF_ATTACH_LIBRARY']), int(os.environ['ROCPROF_ATTACH_PID'])
os.environ['ROCPROF_KERNEL_TRACE'] = '1'
for name in ('attach', 'detach', 'attach_tree', 'detach_tree'):
    function = getattr(library, 'rocattach_' + name)
    function.restype, function.argtypes = ctypes.c_int, [ctypes.c_int]
    assert function(pid) == 0, name
";
    let job = Install::new().job().spawn();
    let mut python = Command::new("python3");
    python
        .args(["-c", SCRIPT])
        .env("ROCPROF_ATTACH_LIBRARY", library())
        .env("ROCPROF_ATTACH_PID", job.pid().to_string());
    assert!(python.status().unwrap().success());
    assert_eq!(job.calls(), ["attach", "detach", "attach", "detach"]);
    assert_eq!(
        (job.getenv("ROCPROF_KERNEL_TRACE"), job.getenv("ROCPROF_RCCL_API_TRACE")),
        (Some("1".into()), None)
    );
}

#[test]
fn a_fix_names_variables_and_no_flag() {
    let rocm = Install::new();
    let (starting, forked) = (rocm.job().delay_init().spawn(), rocm.job().forked_helper().spawn());
    let mut host = Host::with(&[("ROCPROF_ATTACH_TOOL_LIBRARY", "/no/such.so".as_ref())]);
    host.gives("attach", starting.pid(), 1);
    host.gives("attach", forked.helpers()[0].pid(), 1);
    host.gives("attach", forked.pid(), 2);
    let said = host.stderr();
    assert!(said.contains("leave out ROCPROF_ATTACH_TOOL_LIBRARY") && !said.contains(" -"), "{said}");
}

impl Host {
    /// Lowers its soft limit on descriptors, or raises it again.
    fn limit_descriptors(&self, limit: u32) {
        let arguments = [format!("--pid={}", self.child.id()), format!("--nofile={limit}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    }
}

#[test]
fn under_the_hosts_limit_on_descriptors_all_are_attached_to_or_none() {
    let output = scratch_dir();
    let job = Install::new().job().launcher(12).idle().spawn();
    let mut host = Host::with(&[("ROCPROF_OUTPUT_PATH", output.path().as_os_str())]);
    // Its loader needs descriptors too, and has finished once it answers.
    host.gives("detach", 0, 0);
    let mut successes = 0;
    for limit in (3..40).chain((40..260).step_by(11)) {
        host.limit_descriptors(limit);
        let said = host.stderr().len();
        if host.ask("attach_tree", job.pid()) == "0" {
            host.gives("detach_tree", job.pid(), 0);
            successes += 1;
        } else {
            let said = &host.stderr()[said..];
            assert!(said.contains(&format!("limit of {limit} open files")), "{said}");
        }
        assert_eq!((job.count("attach"), job.count("detached")), (12 * successes, 12 * successes), "{limit}");
        let limits = fs::read_to_string(format!("/proc/{}/limits", host.child.id())).unwrap();
        let files = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
        assert_eq!(files.split_whitespace().nth(3).unwrap(), limit.to_string());
    }
    assert!(successes > 0);
}

#[test]
fn a_detach_without_descriptors_calls_no_worker_exited_and_can_be_repeated() {
    let output = scratch_dir();
    let job = Install::new().job().launcher(3).spawn();
    let mut host = Host::with(&[("ROCPROF_OUTPUT_PATH", output.path().as_os_str())]);
    host.gives("attach_tree", job.pid(), 0);
    host.limit_descriptors(3);
    host.gives("detach_tree", job.pid(), 1);
    assert!(
        host.stderr().contains("RLIMIT_NOFILE") && !host.stderr().contains("exited"),
        "{}",
        host.stderr()
    );
    host.limit_descriptors(256);
    host.gives("detach_tree", job.pid(), 0);
    assert_eq!(job.count("detached"), 3);
}
