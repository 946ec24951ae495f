//! A Slurm job with one rank on each node.

use std::os::unix::fs::symlink;

use elf_fixtures::{Install, Job, scratch_dir};
use nix::sys::signal::Signal;

use super::{SCRIPTS, with_scripts};
use crate::delivery::secrets::{assert_clean, plant};
use crate::delivery::{captures, record_of, spool, working};
use crate::support::{Run, rocattach, unique_number};

pub struct Cluster {
    id: String,
    nodes: String,
    pub ranks: Vec<Job>,
}

impl Cluster {
    pub fn new(nodes: &[&str]) -> Self {
        let (id, rocm) = (unique_number().to_string(), Install::new());
        let rank = |(rank, node): (usize, &&str)| {
            let job = rocm.job().env("SLURM_JOB_ID", &id).env("SLURMD_NODENAME", node);
            job.env("SLURM_PROCID", rank.to_string()).spawn()
        };
        Self { ranks: nodes.iter().enumerate().map(rank).collect(), nodes: nodes.join(","), id }
    }

    /// The command on a login node.
    pub fn run(&self, arguments: &str) -> Run {
        let run = rocattach(format!("{arguments} --slurm-job {}", self.id));
        with_scripts(run).env("JOB", &self.id).env("NODES", &self.nodes)
    }
}

#[test]
fn nodes_whose_names_differ_only_in_the_domain_are_two_and_share_each_window() {
    let cluster = Cluster::new(&["n1.rack1", "n1.rack2"]);
    let ran = cluster.run("--duration 0s --cycles 2 --json").exits(0);
    let json = ran.json();
    assert_eq!([0, 1].map(|rank| json["processes"][rank]["host"].clone()), ["n1.rack1", "n1.rack2"]);
    let records: Vec<_> = captures(ran.cwd()).iter().map(record_of).collect();
    assert_eq!(records.len(), 4);
    for (one, other) in records.iter().flat_map(|one| records.iter().map(move |other| (one, other))) {
        assert_eq!(one["window"] == other["window"], one["window_id"] == other["window_id"]);
        assert_eq!(one["expected"]["ranks"], "0-1");
    }
}

#[test]
fn a_missing_scontrol_is_named() {
    let (cluster, bin) = (Cluster::new(&["n1"]), scratch_dir());
    symlink(format!("{SCRIPTS}/squeue"), bin.path().join("squeue")).unwrap();
    cluster.run("--duration 0s").env("PATH", bin.path()).exits(3).says(&["scontrol is not installed"]);
}

#[test]
fn a_worker_that_dies_before_the_stop_is_named_and_its_files_are_fetched() {
    let (cluster, out) = (Cluster::new(&["n1", "n2"]), scratch_dir());
    cluster.run(&format!("start -d {}", out.path().display())).exits(0);
    cluster.ranks[1].finish();
    cluster.run("stop").exits(5).says(&[&format!("pid {} has exited", cluster.ranks[1].pid())]);
    let outcomes: Vec<_> = captures(&out).iter().map(|it| record_of(it)["outcome"].clone()).collect();
    assert_eq!(outcomes, ["whole", "cut"]);
}

#[test]
fn a_rank_that_writes_nothing_on_one_node_fails_the_window() {
    let cluster = Cluster::new(&["n1", "n2"]);
    let running = cluster.run("").spawn().once_it_says("Attached to 2");
    assert_eq!(cluster.ranks[1].ask("setenv ROCP_STANDIN_DETACH fail"), "ok");
    running.signal(Signal::SIGINT);
    running.exits(5).says(&["n2: rank 1", "wrote nothing, while other ranks did"]);
}

#[test]
fn nodes_detach_when_their_lead_is_killed() {
    let cluster = Cluster::new(&["n1", "n2"]);
    let running = cluster.run("").spawn().once_it_says("Attached to 2");
    running.signal(Signal::SIGKILL);
    cluster.ranks.iter().for_each(|rank| rank.wait_for_events("detached", 1));
}

#[test]
fn a_step_of_its_own_watches_after_start_and_each_node_delivers_clean() {
    let (cluster, out) = (Cluster::new(&["n1", "n2"]), scratch_dir());
    let ran = cluster.run(&format!("start --max-size 1MB -d {}", out.path().display())).exits(0);
    assert!(!ran.stderr.contains("warning"), "{ran:?}");
    plant(&working(&cluster.ranks[1]));
    spool(&cluster.ranks[1], 2_000_000);
    cluster.ranks[1].wait_for_events("detached", 1);
    cluster.run("stop").exits(0).says(&["n2: ", "was ended early"]);
    assert_clean(out.path());
}

#[test]
#[ignore = "needs Python with setproctitle"]
fn one_rank_of_a_job_of_vllms_shape_is_captured_in_a_task() {
    let (mut cluster, rocm) = (Cluster::new(&[]), Install::new());
    cluster.nodes = "n1".into();
    let server = crate::launch::server::Server::new(&rocm);
    let _job = server.start(&format!("env SLURM_JOB_ID={} SLURM_PROCID=0 $RUN $PYTHON serve.py", cluster.id));
    crate::launch::vllm::assert_rank_1(&cluster.run("--ranks 1 --duration 0s --json").exits(0));
}

#[test]
fn the_stacks_of_all_nodes_are_compared() {
    let cluster = Cluster::new(&["a", "b", "c"]);
    cluster.ranks.iter().for_each(|rank| assert_eq!(rank.ask("hang read"), "ok"));
    cluster.ranks[1].signal(Signal::SIGKILL);
    cluster.ranks[1].wait();
    let all = cluster.run("stacks --json --ranks 0-2").exits(5).says(&["rank 1"]).json();
    assert_eq!([&all["processes"][0]["host"], &all["processes"][1]["host"]], ["a", "c"]);
    assert_eq!(all["odd"], serde_json::json!([]));
}
