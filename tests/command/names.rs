//! Selection by name and by Compose service, titles, and what `list` says of sessions and pods.

use std::process::Command;
use std::time::SystemTime;

use crate::support::{BINARY, Ran, Run, capture, listed, need_root, public_binary, rocattach, start, stop};
use crate::workers::after_some_looks;
use elf_fixtures::{Image, Install, Job, JobBuilder, scratch_dir};

/// A word that no other test has.
pub fn unique() -> String {
    let random = scratch_dir().path().file_name().unwrap().to_str().unwrap().to_lowercase();
    format!("u{}", random.replace(|c: char| !c.is_ascii_alphanumeric(), ""))
}

fn titled(rocm: &Install, title: &str) -> JobBuilder {
    rocm.job().wrapper(["bash", "-c", "exec -a \"$0\" \"$@\"", title])
}

fn pids(ran: &Ran) -> Vec<i32> {
    let rows = ran.json()["processes"].as_array().unwrap().clone();
    let mut pids: Vec<_> = rows.iter().map(|row| row["pid"].as_i64().unwrap() as i32).collect();
    pids.sort();
    pids
}

fn pids_of<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<i32> {
    let mut pids: Vec<_> = jobs.into_iter().flat_map(Job::workers).map(|worker| worker.pid()).collect();
    pids.sort();
    pids
}

#[test]
fn a_name_takes_processes_that_are_nobodys_descendants() {
    let (rocm, word) = (Install::new(), unique());
    let jobs =
        ["Actor.step", "Actor.load", "Other"].map(|end| titled(&rocm, &format!("ray::{word}{end}")).spawn());
    for pattern in [format!("ray::{word}Actor"), format!("RAY::{word}*.????$")] {
        assert_eq!(
            pids(&rocattach(format!("--name {pattern} --duration 0s --json")).exits(0)),
            pids_of(&jobs[..2])
        );
        assert_eq!(pids(&rocattach(format!("list --name {pattern} --json")).exits(0)), pids_of(&jobs[..2]));
    }
    assert!(jobs[2].calls().is_empty());
    assert_eq!(listed(&jobs[0])["title"], format!("ray::{word}Actor.step"));
}

#[test]
fn the_stop_that_start_names_ends_the_same_sessions() {
    let (rocm, word) = (Install::new(), unique());
    let jobs = ["a b", "a c"].map(|end| titled(&rocm, &format!("{word}: {end}")).spawn());
    let _other = start(&jobs[1]).exits(0);
    let started = rocattach("start --name").arg(format!("{word}* b")).exits(0);
    let advice = started.stderr.split("rocattach stop").nth(1).unwrap().split(['`', '\n']).next().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("\"$0\" stop {advice}"), BINARY]);
    Run::of(shell, "").exits(0);
    assert_eq!((started.files().len(), jobs[1].count("detach")), (1, 0));
}

#[test]
fn a_name_narrows_pids_and_ranks_and_need_not_be_under_each_pid() {
    let rocm = Install::new();
    let workers = rocm.job().launcher(2).wipes_environ().env("LOCAL_WORLD_SIZE", "8").spawn();
    let (other, stranger) = (rocm.job().spawn(), rocm.job().wipes_environ().spawn());
    let both = format!("--pid {},{} --name vllm::worker --json", workers.pid(), other.pid());
    assert_eq!(pids(&rocattach(&both).args("--duration 0s").exits(0)), pids_of([&workers]));
    assert_eq!(
        pids(&rocattach(&both).args("--duration 0s --ranks 1").exits(0)),
        [workers.workers()[1].pid()]
    );
    rocattach(&both).args("--ranks 5").exits(3).says(&["rank 5"]);
    assert!(other.calls().is_empty() && stranger.calls().is_empty());
    assert_eq!(listed(&stranger)["title"], "VLLM::Worker");

    capture(&workers).args("--name VLLM.*Worker").exits(3).says(&["There are: VLLM::Worker.", "no regular"]);
    rocattach("--pid 2147483647 --name x").exits(3).says(&["no process with pid"]);
    rocattach("--name").arg(" ").exits(2);
}

#[test]
fn a_worker_that_matches_and_has_not_reached_the_gpu_is_missed() {
    let rocm = Install::new();
    let job = rocm.job().launcher(2).delay_init().spawn();
    job.ask("rank 0 init");
    let by_name = || rocattach("--duration 0s --json --name").arg(rocm.job_program());
    by_name().exits(5);
    let running = after_some_looks(by_name().args("--wait 1m").spawn());
    job.ask("rank 1 init");
    assert_eq!(pids(&running.exits(0)), pids_of([&job]));
}

#[test]
fn wait_lasts_until_a_process_has_the_name() {
    let word = unique();
    let running = after_some_looks(rocattach(format!("--name {word} --wait 1m --duration 0s")).spawn());
    let _job = titled(&Install::new(), &word).spawn();
    assert_eq!(running.exits(0).files().len(), 1);
}

#[test]
fn neither_we_nor_what_started_us_match() {
    let (job, word, out) = (Install::new().job().spawn(), unique(), scratch_dir());
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" \"$@\"; exit", BINARY]);
    let ran = Run::of(shell, format!("--name {word}")).exits(3).says(&["no ROCm process has"]);
    assert!(!ran.stderr.contains("matches"), "{}", ran.stderr);

    let own = format!("run {BINARY} --duration 0s -d {} --pid {}", out.path().display(), job.pid());
    assert_eq!(job.ask(&format!("{own} --name job")), "exit 3");
}

#[test]
fn a_launcher_that_matches_is_pointed_out() {
    let (rocm, word) = (Install::new(), unique());
    let job = titled(&rocm, &word).launcher(1).spawn();
    rocattach(format!("--name {word}")).exits(3).says(&[&format!("with --pid {} alone", job.pid())]);
}

#[test]
fn a_title_has_no_arguments_and_cannot_act_on_a_terminal() {
    let rocm = Install::new();
    let job = rocm.job().threads(1).spawn();
    assert_eq!(listed(&job)["title"], rocm.job_program().file_name().unwrap().to_str().unwrap());

    let word = unique();
    let job = titled(&rocm, &format!("{word}::\x1b[2J{}", "é".repeat(3000))).spawn();
    assert_eq!(listed(&job)["title"].as_str().unwrap().chars().count(), 128);
    let ran = capture(&job).args("--name absent").exits(3).says(&[&word]);
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn list_takes_every_selector() {
    let job = Install::new().job().launcher(3).env("SLURM_JOB_ID", std::process::id().to_string()).spawn();
    for selector in [format!("--pid {}", job.pid()), format!("--slurm-job {}", std::process::id())] {
        let mut expected = vec![job.workers()[1].pid(), job.helpers()[1].pid()];
        expected.sort();
        assert_eq!(pids(&rocattach(format!("list {selector} --ranks 1 --json")).exits(0)), expected);
    }
    rocattach(format!("list --name {}", unique())).exits(0).says(&["No ROCm process"]);
    rocattach("list --pid 2147483647").exits(3).says(&["no process"]);
}

#[test]
fn list_shows_since_when_a_session_is_open_and_where_its_results_will_go() {
    let job = Install::new().job().launcher(2).spawn();
    let (worker, before) = (&job.workers()[0], SystemTime::now());
    let started = start(&job).args("-d out").exits(0);
    let entry = listed(worker);
    let (time, directory) = (entry["attached_at"].as_str().unwrap(), entry["directory"].as_str().unwrap());
    assert!((before..SystemTime::now()).contains(&humantime::parse_rfc3339(time).unwrap()));

    let list = |pid| rocattach(format!("list --pid {pid}")).env("TZ", "UTC").exits(0);
    let text = list(worker.pid()).says(&[&format!("pid {} will go to {directory}\n", worker.pid())]).stdout;
    assert!(text.contains("SINCE") && text.contains(&time[11..16]), "{text}");
    list(job.pid()).says(&[&format!("and 1 more will go to {}\n", started.cwd().join("out").display())]);

    stop(&job).exits(0);
    assert!(started.files().iter().any(|file| file.starts_with(directory)));
    assert!(listed(worker)["attached_at"].is_null() && listed(worker)["directory"].is_null());
}

#[test]
#[ignore = "needs Docker"]
fn a_compose_service_is_all_of_its_replicas() {
    need_root();
    let (image, service) = (Image::import(&Install::builder().root_fs()), unique());
    let run = |project: &str, labels: &[&str]| {
        let own = [format!("project={project}"), format!("service={service}")];
        let labels = own.iter().map(String::as_str).chain(labels.iter().copied());
        image.job().docker_args(labels.map(|label| format!("--label=com.docker.compose.{label}"))).spawn()
    };
    let replicas = ["container-number=1", "container-number=2"].map(|it| run("a", &[it, "oneoff=False"]));
    let _no_replicas = (run("a", &["container-number=1", "oneoff=True"]), run("a", &[]));
    let by = |name: &str| rocattach(format!("--container {name} --duration 0s --json"));
    assert_eq!(pids(&by(&service).exits(0)), pids_of(&replicas));
    assert_eq!(pids(&by(&service).args("--pid 1 --name job").exits(0)), pids_of(&replicas));
    assert_eq!(pids(&rocattach(format!("list --container {service} --json")).exits(0)), pids_of(&replicas));

    by(&format!("{service}x")).exits(3).says(&[&format!("did you mean {service}")]);
    let name = replicas[0].container().name();
    by(&name.to_uppercase()).exits(3).says(&[&format!("did you mean {name}")]);

    let other = run("b", &["container-number=1"]);
    by(&service).exits(3).says(&["2 Compose projects", &format!("a/{service} or b/{service}")]);
    assert_eq!(pids(&by(&format!("b/{service}")).exits(0)), [other.pid()]);
}

/// A new cgroup, in which a job can be started. Dropping it, after the job, removes it.
pub struct Cgroup {
    top: String,
    path: String,
}

impl Cgroup {
    pub fn new(path: &str) -> Self {
        need_root();
        let controller = if std::path::Path::new("/sys/fs/cgroup/pids").exists() { "pids" } else { "." };
        let top = format!("/sys/fs/cgroup/{controller}/rocattach-test-{}", unique());
        let path = format!("{top}/{path}");
        std::fs::create_dir_all(&path).unwrap();
        Self { top, path }
    }

    /// A wrapper that enters it.
    pub fn wrapper(&self) -> [&str; 4] {
        ["sh", "-c", "echo $$ >$0/cgroup.procs && exec \"$@\"", &self.path]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let mut find = Command::new("find");
        find.args([&self.top, "-depth", "-type", "d", "-delete"]);
        elf_fixtures::wait_until("the cgroup to be empty", || find.output().unwrap().status.success());
    }
}

#[test]
#[ignore = "needs root, and the cgroups' pids controller"]
fn on_a_kubernetes_node_list_names_the_pod() {
    let id = format!("{:064x}", std::process::id());
    let group = Cgroup::new(&format!("kubepods.slice/kubepods-pod5d1a_9f3e.slice/cri-containerd-{id}.scope"));
    let job = Install::new().job().wrapper(group.wrapper()).spawn();
    let on_the_node = |options: &str| {
        let script = format!(
            "mount -t tmpfs none /var/log && mkdir /var/log/containers && cd /var/log/containers && \
             ln -s /var/log/pods/0.log vllm-7d9f-x2_team-a_model-server-{id}.log && touch junk && exec \"$@\""
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", &script, "sh", BINARY]);
        Run::of(command, format!("list --container containerd://{id} {options}")).exits(0)
    };
    assert!(on_the_node("").stdout.contains(" team-a/vllm-7d9f-x2 "));
    assert_eq!(on_the_node("--json").json()["processes"][0]["pod"], "team-a/vllm-7d9f-x2");
    assert!(listed(&job)["pod"].is_null());
}

#[test]
#[ignore = "needs root"]
fn inside_a_pod_a_fix_speaks_of_its_security_context() {
    need_root();
    let rocm = Install::new();
    let in_a_pod = |job: &Job, uid: u32, gid: u32| {
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={uid}"), format!("--regid={gid}"), "--clear-groups".into()]);
        command.arg(public_binary());
        Run::of(command, format!("--pid {} --duration 0s", job.pid()))
            .env("KUBERNETES_SERVICE_HOST", "localhost")
    };
    let (job, closed) = (rocm.job().uid(4321).spawn(), rocm.job().uid(4321).non_dumpable().spawn());
    let refusals = [(1234, 1234), (4321, 0)].map(|(uid, gid)| {
        in_a_pod(&job, uid, gid).exits(3).says(&["`runAsUser: 4321` and `runAsGroup: 4321`"])
    });
    for ran in refusals.into_iter().chain([in_a_pod(&closed, 4321, 4321).exits(3)]) {
        let said = ran.says(&["SYS_PTRACE"]).stderr;
        assert!(!said.contains("sudo") && !said.contains("docker"), "{said}");
    }
    in_a_pod(&job, 4321, 4321).exits(0);
}

#[test]
fn stop_by_name_delivers_what_a_process_wrote_as_it_exited() {
    let word = unique();
    let job = titled(&Install::new(), &word).spawn();
    let started = start(&job).exits(0);
    job.ask("exit");
    job.wait();
    rocattach(format!("stop --name {word}")).exits(1).says(&["exited"]);
    assert!(started.files().iter().any(|file| file.extension() == Some("csv".as_ref())));
}
