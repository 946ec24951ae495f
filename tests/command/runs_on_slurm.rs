//! Commands and long runs across the nodes of real Slurm. `.ci/with-slurm` starts the cluster around these tests.

use std::fs;
use std::process::{Child, Command, Stdio};

use elf_fixtures::{Event, Install, Process, files_under, scratch_dir, wait_for, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{Run, rocattach};

/// A job with one task on each of two nodes, which starts its worker again when that ends.
struct Supervised {
    srun: Child,
    directory: tempfile::TempDir,
    _rocm: Install,
}

impl Supervised {
    fn start(prelude: &str) -> Self {
        assert!(std::env::var_os("SLURM_CONF").is_some(), "run this under .ci/with-slurm");
        let (rocm, directory) = (Install::new(), scratch_dir());
        fs::write(directory.path().join("log"), "").unwrap();
        let script = format!(
            "echo $SLURM_JOB_ID > id$SLURM_PROCID; {prelude}\n\
             for life in 1 2; do \"$0\" --no-stdin > rank$SLURM_PROCID-$life; done"
        );
        let mut srun = Command::new("srun");
        srun.args(["--nodes=2", "--ntasks=2", "--no-kill", "sh", "-c", &script]).arg(rocm.job_program());
        srun.env("ROCP_TOOL_ATTACH", "1").env("STANDIN_LOG", directory.path().join("log"));
        let srun = srun.current_dir(&directory).stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let this = Self { srun, directory, _rocm: rocm };
        this.worker("rank0-1");
        this.worker("rank1-1");
        this
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }

    fn worker(&self, name: &str) -> Process {
        Process::new(wait_for(name, || {
            let greeting = Some(self.read(name)).filter(|text| text.contains("ready"))?;
            greeting.split_once("process job ")?.1.lines().next()?.parse().ok()
        }))
    }

    fn run(&self, arguments: &str) -> Run {
        rocattach(format!("--slurm-job {} {arguments}", self.read("id0").trim()))
    }

    fn count(&self, name: &str) -> usize {
        Event::parse_log(&self.read("log")).iter().filter(|event| event.name == name).count()
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        let _ = Command::new("scancel").args(["--signal=KILL", self.read("id0").trim()]).status();
        let _ = self.srun.wait();
        // A job that is submitted while a node completes this one can wait a minute for the scheduler.
        let mut squeue = Command::new("squeue");
        squeue.args(["--noheader", "--jobs", self.read("id0").trim()]);
        if !std::thread::panicking() {
            wait_until("the job to complete", || squeue.output().unwrap().stdout.is_empty());
        }
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_command_runs_once_and_here_while_every_node_is_attached() {
    let job = Supervised::start("");
    let script = format!(
        "cat {}/log >> seen; echo ran$SLURMD_NODENAME >> runs; exit 3",
        job.directory.path().display()
    );
    let ran = job.run("-f csv -d out -- sh -c").arg(script).exits(1);
    let ran = ran.says(&["exit code 3", "on n1): ", "on n2): ", "`rocattach report out`"]);
    assert_eq!(fs::read_to_string(ran.cwd().join("runs")).unwrap(), "ran\n");
    let seen = Event::parse_log(&fs::read_to_string(ran.cwd().join("seen")).unwrap());
    let count = |name| seen.iter().filter(|event| event.name == name).count();
    assert_eq!((count("attached"), count("detach"), job.count("detached")), (2, 0, 2));
    job.run("--ranks 1 -- true").exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_node_that_is_refused_keeps_the_command_from_starting() {
    let job = Supervised::start("test $SLURM_PROCID = 0 || unset ROCP_TOOL_ATTACH");
    let ran = job.run("-- touch ran").exits(5).says(&["n2: pid", "not started"]);
    assert!(!ran.cwd().join("ran").exists());
    assert_eq!(job.count("attach"), job.count("detached"));
}

#[test]
#[ignore = "needs Slurm"]
fn each_node_streams_follows_and_keeps_its_own_windows() {
    let job = Supervised::start("");
    let options = "--cycles forever --follow --keep 2 --duration 50ms --interval 200ms --kernel-trace -f csv --json-lines";
    let running = job.run(options).spawn().once_it_says("window on n1").once_it_says("window on n2");
    job.worker("rank1-1").signal(Signal::SIGKILL);
    let again = job.worker("rank1-2").pid();
    let running = running.once_it_says(&format!("rank 1 (pid {again} on n2)"));
    let before = job.count("detached");
    wait_until("more windows", || job.count("detached") > before + 4);
    running.signal(Signal::SIGINT);
    let ran = running.wait();
    let events: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (kind, host) in [("attached", "n1"), ("window", "n2"), ("removed", "n1")] {
        assert!(events.iter().any(|event| event["event"] == kind && event["host"] == host), "{ran:?}");
    }
    let rows = events.last().unwrap()["processes"].as_array().unwrap();
    assert!(rows.iter().any(|row| row["pid"] == again && row["outcome"] == "done"), "{rows:?}");
    let mut traces = files_under(ran.cwd());
    traces.retain(|file| file.to_string_lossy().ends_with("kernel_trace.csv"));
    assert_eq!(traces.len(), 4, "{traces:?}");
}
