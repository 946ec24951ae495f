//! Jobs under real Slurm, on two nodes. `.ci/with-slurm` starts the cluster around these tests.

use std::fs;
use std::process::{Child, Command, Stdio};

use crate::names::Cgroup;
use crate::support::{Gate, Ran, Run, rocattach};
use elf_fixtures::{Event, Install, Process, files_under, scratch_dir, wait_for, wait_until};
use nix::sys::signal::Signal;

/// A job of four ranks, two on each node.
struct Cluster {
    srun: Child,
    id: String,
    ranks: Vec<Process>,
    directory: tempfile::TempDir,
    _rocm: Install,
}

impl Cluster {
    /// Each rank runs the shell text `prelude` before it starts.
    fn start(prelude: &str) -> Self {
        assert!(std::env::var_os("SLURM_CONF").is_some(), "run this under .ci/with-slurm");
        let (rocm, directory) = (Install::new(), scratch_dir());
        let file = |name: &str| directory.path().join(name);
        fs::write(file("log"), "").unwrap();
        let script =
            format!("echo $SLURM_JOB_ID > id; {prelude}\nexec \"$0\" --no-stdin > rank$SLURM_PROCID");
        let mut srun = Command::new("srun");
        srun.args(["--nodes=2", "--ntasks=4", "--ntasks-per-node=2", "--no-kill", "sh", "-c", &script])
            .arg(rocm.job_program())
            .current_dir(&directory);
        let srun = srun
            .env("ROCP_TOOL_ATTACH", "1")
            .env("STANDIN_LOG", file("log"))
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let pid_of = |rank| {
            let greeting = fs::read_to_string(file(&format!("rank{rank}")))
                .ok()
                .filter(|text| text.contains("ready"))?;
            greeting.split_once("process job ")?.1.lines().next()?.parse().ok().map(Process::new)
        };
        let ranks = (0..4).map(|rank| wait_for("a rank to start", || pid_of(rank))).collect();
        Self {
            srun,
            id: fs::read_to_string(file("id")).unwrap().trim().into(),
            ranks,
            directory,
            _rocm: rocm,
        }
    }

    fn run(&self, arguments: &str) -> Run {
        rocattach(format!("{arguments} --slurm-job {}", self.id))
    }

    fn events(&self, name: &str) -> Vec<Event> {
        let log = fs::read_to_string(self.directory.path().join("log")).unwrap();
        Event::parse_log(&log).into_iter().filter(|event| event.name == name).collect()
    }

    /// The rocattach that a fan-out has started for this job on `node`.
    fn attacher_on(&self, node: &str) -> Process {
        let is_it = |pid: &i32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            let has = |entry: String| environment.split(|b| *b == 0).any(|own| own == entry.as_bytes());
            Process::new(*pid).status("Name").as_deref() == Some("rocattach")
                && has(format!("SLURM_JOB_ID={}", self.id))
                && has(format!("SLURMD_NODENAME={node}"))
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Process::new(pids.into_iter().find(is_it).unwrap())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = Command::new("scancel").args(["--signal=KILL", &self.id]).status();
        let _ = self.srun.wait();
    }
}

fn rows(ran: &Ran) -> Vec<String> {
    let row = |row: &serde_json::Value| {
        format!("{} {} {}", row["rank"], row["host"], row["outcome"]).replace('"', "")
    };
    ran.json()["processes"].as_array().unwrap().iter().map(row).collect()
}

#[test]
#[ignore = "needs Slurm"]
fn one_command_captures_every_rank_of_one_job_in_one_window() {
    let (cluster, bystander) = (Cluster::start(""), Cluster::start(""));
    let ran = cluster.run("--duration 1s --json").exits(0);
    assert_eq!(rows(&ran), ["0 n1 done", "1 n1 done", "2 n2 done", "3 n2 done"]);
    assert_eq!(ran.files().len(), 4);
    assert_eq!(files_under(ran.cwd().join(format!("n2-pid{}-capture1", cluster.ranks[3].pid()))).len(), 1);
    let times = |name| cluster.events(name).into_iter().map(|event| event.time);
    assert!(times("attached").max() < times("detach").min());
    assert!(bystander.events("attach").is_empty());

    let table = rocattach(format!("--slurm-job {}.0 --duration 0s --ranks 1-2", cluster.id)).exits(0).stdout;
    let hosts: Vec<_> = table
        .lines()
        .skip_while(|line| !line.starts_with("HOST"))
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(hosts, ["HOST", "n1", "n2"]);
}

#[test]
#[ignore = "needs Slurm"]
fn on_a_node_only_that_nodes_processes_are_taken() {
    let cluster = Cluster::start("");
    let on_n2 = |arguments| cluster.run(arguments).env("SLURMD_NODENAME", "n2");
    assert_eq!(
        rows(&on_n2("--duration 0s --json").exits(0).says(&["--all-nodes"])),
        ["2 n2 done", "3 n2 done"]
    );
    assert_eq!(rows(&on_n2("--duration 0s --json --all-nodes").exits(0)).len(), 4);
    assert_eq!(
        rows(&on_n2("--duration 0s --json --this-node --ranks 0,3").env("PATH", "/nowhere").exits(0)),
        ["3 n2 done"]
    );
    rocattach(format!("--slurm-job {}.7 --this-node", cluster.id))
        .exits(3)
        .says(&["no process of Slurm job"]);
    rocattach("--slurm-job 999999").exits(3).says(&["999999"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_rank_that_is_refused_or_absent_is_named() {
    let cluster = Cluster::start("test $SLURM_PROCID != 2 || unset ROCP_TOOL_ATTACH");
    let ran = cluster.run("--duration 0s --json").exits(5).says(&["n2: pid", "did not opt in"]);
    assert_eq!(rows(&ran), ["0 n1 done", "1 n1 done", "2 n2 refused", "3 n2 done"]);
    cluster.run("--duration 0s --ranks 0,7").exits(5).says(&["rank 7"]);
    cluster.run("--duration 0s --ranks 1").exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn ctrl_c_detaches_everywhere_and_a_second_lets_go() {
    let (cluster, gate) = (Cluster::start(""), Gate::new());
    let running = cluster.run("").spawn().once_it_says("Attached to 4 processes");
    running.signal(Signal::SIGINT);
    assert_eq!(running.exits(0).files().len(), 4);

    let running = cluster
        .run("")
        .env("ROCP_STANDIN_DETACH", gate.behaviour())
        .spawn()
        .once_it_says("Attached to 4 processes");
    running.signal(Signal::SIGINT);
    wait_until("the slow detaches", || cluster.events("detach").len() == 8);
    running.insist();
    let ran = running.exits(4);
    gate.open();
    cluster.run("stop").exits(0);
    assert_eq!((ran.files().len(), cluster.events("detach").len()), (4, 8));
}

#[test]
#[ignore = "needs Slurm"]
fn start_and_stop_reach_every_node() {
    let cluster = Cluster::start("");
    assert_eq!(cluster.run("start --dry-run").exits(0).stdout.matches("rocp-bg-attach").count(), 4);
    cluster.run("stop").exits(3).says(&["no session"]);
    let started =
        cluster.run("start -d out").exits(0).says(&[&format!("rocattach stop --slurm-job {}", cluster.id)]);
    cluster.run("start").exits(3).says(&["session open already"]);
    cluster.run("stop").exits(0);
    assert_eq!(started.files().len(), 4);
}

#[test]
#[ignore = "needs Slurm"]
fn after_a_lost_node_stop_cleans_up() {
    let cluster = Cluster::start("");
    let running = cluster.run("--json").spawn().once_it_says("Attached to 4 processes");
    cluster.attacher_on("n2").signal(Signal::SIGKILL);
    running.signal(Signal::SIGINT);
    let ran = running.exits(5).says(&["no result from node n2", "rocattach stop --slurm-job"]);
    assert_eq!(rows(&ran), ["0 n1 done", "1 n1 done"]);
    assert_eq!(rows(&cluster.run("stop --json").exits(0)), ["2 n2 done", "3 n2 done"]);
    assert_eq!((ran.files().len(), cluster.events("detach").len()), (4, 4));
}

#[test]
#[ignore = "needs Slurm"]
fn after_a_killed_srun_or_lead_every_session_ends_exactly_once() {
    let cluster = Cluster::start("");
    for (round, kill_srun) in [(1, true), (2, false)] {
        let running = cluster.run("").spawn().once_it_says("Attached to 4 processes");
        let attachers = ["n1", "n2"].map(|node| cluster.attacher_on(node));
        let srun = fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.child.id())).unwrap();
        assert!(
            fs::read_to_string(format!("/proc/{}/cmdline", srun.trim())).unwrap().contains("--gres=none")
        );
        if kill_srun { Process::new(srun.trim().parse().unwrap()) } else { running.process() }
            .signal(Signal::SIGKILL);
        let ran = running.wait();
        assert_eq!(ran.code, kill_srun.then_some(4), "{ran:?}");
        wait_until("the nodes' attachers to end", || attachers.iter().all(|attacher| !attacher.is_alive()));

        let stopped = cluster.run("stop").run();
        assert!(stopped.code == Some(0) || stopped.stderr.contains("no session"), "{stopped:?}");
        assert_eq!((files_under(ran.cwd()).len(), cluster.events("detach").len()), (4, 4 * round));
        assert!(cluster.ranks.iter().all(Process::is_alive));
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_name_narrows_a_job_on_every_node() {
    let cluster = Cluster::start("");
    assert_eq!(rows(&cluster.run("--duration 0s --json --name no-stdin").exits(0)).len(), 4);
    cluster.run("--duration 0s --name absent").exits(3).says(&["no ROCm process has absent"]);
}

#[test]
#[ignore = "needs Slurm"]
fn an_arrays_id_means_the_one_task_that_has_it() {
    let (rocm, directory) = (Install::new(), scratch_dir());
    let slurm = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let script = format!("ROCP_TOOL_ATTACH=1 srun {} --no-stdin", rocm.job_program().display());
    let id = slurm("sbatch", &["--parsable", "--hold", "--array=0-1", "--output=%a", "--wrap", &script]);
    let id = id.trim();
    let release = |task: usize, node: &str| {
        slurm("scontrol", &["update", &format!("JobId={id}_{task}"), &format!("ReqNodeList={node}")]);
        slurm("scontrol", &["release", &format!("{id}_{task}")]);
        let output = directory.path().join(task.to_string());
        wait_until("a task", || fs::read_to_string(&output).is_ok_and(|text| text.contains("ready")));
    };
    // The last task to be split off keeps the array's id.
    release(0, "n1");
    rocattach(format!("--slurm-job {id}")).exits(3).says(&["not running", "an id of its own"]);
    release(1, "n2");
    for selector in [id.into(), format!("{id}.0")] {
        let ran = rocattach(format!("--slurm-job {selector} --duration 0s --json")).exits(0);
        assert_eq!(rows(&ran), ["0 n2 done"]);
    }
    slurm("scancel", &[id]);
}

#[test]
#[ignore = "needs root, and the cgroups' pids controller"]
fn a_cgroup_that_is_named_by_a_sluid_is_tied_to_its_job_by_the_step_daemon() {
    let id = 4_000_000 + std::process::id();
    let group = Cgroup::new("slurmstepd.scope/sEKNKTV3WPV500/step_3/user/task_0");
    // The daemon takes its title once it has started the job.
    let script = format!("exec 3<&0; \"$@\" <&3 & exec -a 'slurmstepd: [{id}.3]' tail -f --pid $! /dev/null");
    let builder = Install::new().job().env("SLURM_JOB_ID", (id + 1).to_string());
    let job = builder.wrapper(group.wrapper()).wrapper(["bash", "-c", &script, "bash"]).spawn();
    let by = |selector: String| rocattach(format!("--slurm-job {selector} --this-node --duration 0s"));
    by(format!("{id} --wait 1m")).exits(0);
    by(format!("{id}.3")).exits(0);
    by(format!("{id}.0")).exits(3);
    by(format!("{}", id + 1)).exits(3);
    assert_eq!(job.count("attach"), 2);
}

#[test]
#[ignore = "needs Slurm"]
fn a_name_need_not_be_on_every_node() {
    let cluster = Cluster::start("test $SLURM_PROCID != 3 || exec \"$0\" --no-stdin --set-title > rank3");
    assert_eq!(rows(&cluster.run("--duration 0s --json --name VLLM::Worker").exits(0)), ["3 n2 done"]);
}

#[test]
#[ignore = "needs Slurm"]
fn a_refusal_is_told_at_once_and_a_node_that_hangs_is_given_up() {
    let cluster = Cluster::start("test $SLURM_PROCID != 0 || unset ROCP_TOOL_ATTACH");
    let running = cluster.run("--json").spawn().once_it_says("Attached to 3").once_it_says("did not opt in");
    cluster.attacher_on("n2").signal(Signal::SIGSTOP);
    running.signal(Signal::SIGINT);
    let ran = crate::pods::slowly_exits(running, 5).says(&["no result from node n2"]);
    assert_eq!(rows(&ran), ["0 n1 refused", "1 n1 done"]);
}

#[test]
#[ignore = "needs Slurm"]
fn every_command_of_the_manual_works() {
    let (cluster, directory) = (Cluster::start(""), scratch_dir());
    for line in crate::manual::commands_with("--slurm-job") {
        if line.contains(" stop ") {
            cluster.run("start").arg("-d").arg(directory.path()).exits(0);
        }
        crate::manual::assert_works(&line, &[("1234", &cluster.id), ("4-7", "2-3")], directory.path());
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_dry_run_gathers_the_plans_of_every_node() {
    let cluster = Cluster::start("");
    let ran = cluster.run("--pmc A B --dry-run --json").exits(0);
    assert_eq!(rows(&ran), ["0 n1 checked", "1 n1 checked", "2 n2 checked", "3 n2 checked"]);
    for row in ran.json()["processes"].as_array().unwrap() {
        assert_eq!(row["plan"]["variables"]["ROCPROF_COUNTERS"], "pmc: A B");
    }
    assert!(cluster.events("attach").is_empty());
}
