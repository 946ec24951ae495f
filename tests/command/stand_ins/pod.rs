//! A pod with one job.

use std::fs;
use std::path::PathBuf;

use elf_fixtures::{Install, Job, files_under, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

use super::with_scripts;
use crate::delivery::secrets::{assert_clean, plant};
use crate::delivery::{captures, record_in, record_of, spool, working};
use crate::support::{Run, Running, rocattach, unique_number};

pub struct Pod {
    uid: u32,
    pub job: Job,
}

impl Pod {
    pub fn new() -> Self {
        Self { uid: unique_number(), job: Install::new().job().spawn() }
    }

    /// Points a command at it. Its container holds all that runs beside us, so the job is named too.
    pub fn reach(&self, run: Run) -> Run {
        let status = json!({"name": "main", "containerID": "none://absent", "state": {"running": {}}});
        let pod = json!({
            "metadata": {"name": "vllm", "namespace": "default", "uid": self.uid.to_string()},
            "spec": {"containers": [{"name": "main", "securityContext": {"privileged": true}}]},
            "status": {"phase": "Running", "containerStatuses": [status]},
        });
        with_scripts(run).env("POD", pod.to_string()).args("--pod vllm")
    }

    fn run(&self, arguments: &str) -> Run {
        self.reach(rocattach(format!("{arguments} --pid {}", self.job.pid())))
    }

    /// The places in which its results may wait.
    fn outboxes(&self) -> [PathBuf; 3] {
        ["/tmp", "/var/tmp", "/dev/shm"]
            .map(|place| format!("{place}/rocattach-results-{}-main", self.uid).into())
    }

    /// Kills the lead of an open capture, and gives the capture once that waits in the pod.
    pub fn cut_off(&self, lead: Running) -> PathBuf {
        let waiting = || self.outboxes().iter().flat_map(captures).next().unwrap();
        let node = lead.process().tree();
        lead.signal(Signal::SIGKILL);
        wait_until("the node's end", || node.iter().all(|process| !process.is_alive()));
        waiting()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.outboxes().iter().for_each(|outbox| _ = fs::remove_dir_all(outbox));
    }
}

#[test]
fn a_capture_arrives_with_its_record_and_leaves_nothing_in_the_pod() {
    let pod = Pod::new();
    let ran = pod.run("--duration 0s --json").env("ROCP_STANDIN_DETACH", "files:300").exits(0);
    let (record, json) = (record_in(ran.cwd()), ran.json());
    assert_eq!([&record["host"], &record["outcome"]], ["vllm", "whole"]);
    assert_eq!(json["processes"][0]["captures"][0]["files"].as_array().unwrap().len(), 301);
    assert_eq!(ran.files().len(), 301);
    assert!(pod.outboxes().iter().all(|outbox| !outbox.exists()));
}

#[test]
fn what_is_not_kubectls_json_is_shown() {
    let ran = Pod::new().run("--duration 0s").env("BANNER", "Welcome to prod").exits(3);
    ran.says(&["is not its JSON", "Welcome to prod"]);
}

#[test]
fn a_cut_capture_that_waits_in_the_pod_is_fetched_as_cut() {
    let pod = Pod::new();
    let lead = pod.run("").spawn().once_it_says("Attached to");
    fs::write(working(&pod.job).join("cut.csv"), "a,b\n1,").unwrap();
    assert_eq!(record_of(pod.cut_off(lead))["outcome"], "cut");
    let ran = pod.run("stop").exits(1).says(&["are incomplete", "ends in the middle of a line"]);
    assert_eq!((record_in(ran.cwd())["outcome"].as_str(), files_under(ran.cwd()).len()), (Some("cut"), 2));
}

#[test]
fn a_waiting_capture_whose_record_has_no_outcome_is_not_whole() {
    let pod = Pod::new();
    let capture = pod.cut_off(pod.run("").spawn().once_it_says("Attached to"));
    let mut record = record_of(&capture);
    record["outcome"].take();
    fs::write(capture.join(elf_fixtures::CAPTURE_RECORD), record.to_string()).unwrap();
    assert_eq!(pod.run("stop").exits(1).says(&["does not say that it is whole"]).files().len(), 1);
}

#[test]
fn a_fix_names_the_pod() {
    let pod = Pod::new();
    pod.run("stop").exits(3).says(&["`rocattach list --pod default/vllm`"]);
}

#[test]
fn a_watcher_stays_after_start_and_the_files_arrive_clean() {
    let pod = Pod::new();
    assert!(!pod.run("start --max-size 1MB").exits(0).stderr.contains("warning"));
    plant(&working(&pod.job));
    spool(&pod.job, 2_000_000);
    pod.job.wait_for_events("detached", 1);
    assert_clean(&pod.run("stop").exits(0).says(&["was ended early"]).cwd());
}

#[test]
fn flat_results_arrive_in_the_output_directory_itself() {
    let ran = Pod::new().run("--duration 0s --flat -o run").exits(0);
    assert_eq!(ran.files(), [ran.cwd().join("run_trace.csv")]);
}

#[test]
fn a_pods_stacks_are_read() {
    let pod = Pod::new();
    let all = pod.run("stacks --json --samples 1").exits(0).json();
    assert!(all["processes"][0]["threads"][0]["frames"].to_string().contains("\"main\""), "{all}");
}
