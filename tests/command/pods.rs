//! Jobs in the pods of a real Kubernetes. `.ci/with-kubernetes` starts the cluster around these tests.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use elf_fixtures::{CAPTURE_RECORD, Install, Process, files_under, scratch_dir, wait_for, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::delivery::secrets::{assert_clean, plant};
use crate::launch::{server, vllm};
use crate::support::{BINARY, Ran, Run, Running, rocattach};

const MANUAL: &str = include_str!("../../docs/kubernetes.md");

fn busybox() -> PathBuf {
    std::env::var_os("ROCATTACH_TEST_BUSYBOX").expect("run this under .ci/with-kubernetes").into()
}

#[track_caller]
fn succeed(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The command without its symbols, since it travels. It is there once the images are: `bare`, which has no
/// shell and names its user itself, and `shell`.
static STRIPPED: LazyLock<PathBuf> = LazyLock::new(|| {
    let (tools, root) = (busybox().join("bin"), Install::builder().root_fs());
    succeed(Command::new("import-image").arg("localhost/bare:1").arg(root.path()).arg("1234:4321"), "");
    succeed(Command::new("cp").arg("-a").arg(tools).arg(root.path()), "");
    succeed(Command::new("import-image").arg("localhost/shell:1").arg(root.path()), "");
    // This /var ends with the cluster.
    succeed(Command::new("strip").args(["-o", "/var/tmp/rocattach", BINARY]), "");
    "/var/tmp/rocattach".into()
});

/// A container of root's, with a shell.
fn plain() -> Value {
    json!({
        "name": "main", "image": "localhost/shell:1", "command": ["/usr/bin/job", "--no-stdin"],
        "env": [{"name": "ROCP_TOOL_ATTACH", "value": "1"}, {"name": "STANDIN_LOG", "value": "/dev/shm/log"}],
    })
}

/// One that PodSecurity `restricted` takes, with a read-only root and no shell.
fn restricted() -> Value {
    let context = json!({
        "runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 2000, "readOnlyRootFilesystem": true,
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    with(with(plain(), "image", "localhost/bare:1"), "securityContext", context)
}

fn with(mut object: Value, name: &str, value: impl Into<Value>) -> Value {
    object[name] = value.into();
    object
}

/// A namespace of one test's own.
struct Namespace(&'static str);

impl Namespace {
    fn new(name: &'static str) -> Self {
        LazyLock::force(&STRIPPED);
        let this = Self(name);
        this.kubectl(&format!("create namespace {name}"), "");
        this
    }

    #[track_caller]
    fn kubectl(&self, arguments: &str, input: &str) -> String {
        succeed(Command::new("kubectl").args(["-n", self.0]).args(arguments.split(' ')), input)
    }

    fn enforce(&self, level: &str) {
        self.kubectl(
            &format!("label --overwrite namespace {} pod-security.kubernetes.io/enforce={level}", self.0),
            "",
        );
    }

    fn pod(&self, name: &str, container: Value) -> Job {
        self.pod_of(name, json!({"containers": [container]}))
    }

    /// Starts a pod, and gives the job in its last container.
    fn pod_of(&self, name: &str, spec: Value) -> Job {
        let spec = with(with(spec, "nodeName", "localhost"), "dnsPolicy", "Default");
        let metadata = json!({"name": name, "labels": {"app": "vllm"}});
        self.kubectl(
            "create -f -",
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
        );
        self.kubectl(&format!("wait --for=condition=Ready --timeout=2m pod/{name}"), "");
        let status = &self.get(name)["status"]["containerStatuses"];
        let id = status.as_array().unwrap().last().unwrap()["containerID"]
            .as_str()
            .unwrap()
            .replace("containerd://", "");
        let is_ready = |it: &Process| it.status("Name").as_deref() == Some("job") && it.threads().len() > 1;
        Job { process: wait_for("the job", || in_container(&id).find(is_ready)), id }
    }

    fn get(&self, pod: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get pod {pod} -o json"), "")).unwrap()
    }

    fn helpers(&self, pod: &str) -> Vec<Value> {
        self.get(pod)["spec"]["ephemeralContainers"].as_array().cloned().unwrap_or_default()
    }

    /// The command as the administrator. Further arguments can follow, also a command.
    fn run(&self, arguments: &str) -> Run {
        Run::of(Command::new(&*STRIPPED), format!("{arguments} -n {}", self.0))
    }

    /// Runs the `kubectl` commands of a refusal's fix.
    fn follow(&self, refusal: &Ran) {
        let fix = refusal.stderr.split_once("fix: ").unwrap().1;
        for command in fix.split('`').filter(|words| words.starts_with("kubectl ")) {
            succeed(Command::new("sh").args(["-c", command]), "");
        }
    }
}

fn in_container(id: &str) -> impl Iterator<Item = Process> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    pids.filter(move |pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|it| it.contains(id)))
        .map(Process::new)
}

/// A job, seen from its node.
struct Job {
    process: Process,
    id: String,
}

impl Job {
    fn outside(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.process.pid()).into()
    }

    fn times(&self, event: &str) -> Vec<impl Ord + use<>> {
        let events =
            elf_fixtures::Event::parse_log(&fs::read_to_string(self.outside("/dev/shm/log")).unwrap());
        events.into_iter().filter(|it| it.name == event).map(|it| it.time).collect()
    }

    /// The rocattach in its container.
    fn attacher(&self) -> Option<Process> {
        in_container(&self.id).find(|it| matches!(it.status("Name").as_deref(), Some("loader" | "rocattach")))
    }

    /// The names in a directory of its own that start like this.
    fn names(&self, directory: &str, start: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.outside(directory)).unwrap().flatten();
        entries.filter(|it| it.file_name().to_string_lossy().starts_with(start)).map(|it| it.path()).collect()
    }
}

/// Waits until `is_so`, which takes much of the time that other waits are allowed.
#[track_caller]
fn wait_long(what: &str, is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(150), "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The end of a run that waits for the kubelet, or for a node that does not answer.
#[track_caller]
pub fn slowly_exits(running: Running, code: i32) -> Ran {
    wait_long("rocattach to end", || !running.process().is_alive());
    running.exits(code)
}

fn captures(directory: impl AsRef<Path>) -> Vec<String> {
    let names = fs::read_dir(directory).unwrap().flatten().map(|it| it.file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_manuals_commands_work_on_two_pods_with_the_manuals_rights() {
    let space = Namespace::new("manual");
    let first = space.pod("vllm-0", plain());
    space.enforce("restricted");
    let second = space.pod("vllm-1", restricted());
    space.kubectl("create -f -", MANUAL.split("```yaml").last().unwrap().split("```").next().unwrap());
    space.kubectl("create rolebinding dev --role=rocattach --user=dev", "");
    let as_dev = |arguments: &str| space.run(&format!("{arguments} --context dev"));

    let ran = as_dev("--selector app=vllm --duration 2s --json -f csv --kernel-trace");
    let ran =
        ran.env("ROCP_STANDIN_DETACH", "bytes:3000000").exits(0).says(&["pid 1 on vllm-1: ", " kernels"]);
    assert!(!ran.stderr.contains("warning"), "{ran:?}");
    assert_eq!(captures(ran.cwd()), ["vllm-0-pid1-capture1", "vllm-1-pid1-capture1"]);
    let listed = ran.json()["processes"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|row| row["captures"][0]["files"].as_array().unwrap().clone())
        .collect::<Vec<_>>();
    assert_eq!(
        listed.iter().map(|file| PathBuf::from(file["path"].as_str().unwrap())).collect::<Vec<_>>(),
        ran.files()
    );
    let large: Vec<_> =
        ran.files().into_iter().filter(|path| path.extension() == Some("bin".as_ref())).collect();
    let expected: Vec<_> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
    assert!(large.len() == 2 && large.iter().all(|path| fs::read(path).unwrap() == expected));
    let record: Value = serde_json::from_slice(
        &fs::read(ran.cwd().join("vllm-1-pid1-capture1").join(CAPTURE_RECORD)).unwrap(),
    )
    .unwrap();
    assert_eq!(
        (&record["host"], &record["container"], &record["window"]),
        (&json!("vllm-1"), &json!("main"), &json!(1))
    );
    assert!(
        first.times("attached") < second.times("detach") && second.times("attached") < first.times("detach")
    );

    let lines: Vec<_> = MANUAL
        .lines()
        .filter_map(|line| line.strip_prefix("rocattach "))
        .filter(|it| it.contains(" --"))
        .collect();
    assert!(lines.len() >= 5);
    for line in lines {
        let ran = as_dev(&line.replace("10s", "10ms")).exits(0);
        assert_eq!(ran.files().is_empty(), !line.contains("-d out"), "{line}");
        assert!(!line.starts_with("list") || ran.stdout.matches(" ready ").count() == 2, "{ran:?}");
    }
    assert!(space.helpers("vllm-0").is_empty());
    let [helper] = &space.helpers("vllm-1")[..] else { panic!("one ephemeral container is used again") };
    assert_eq!(
        (&helper["securityContext"]["runAsGroup"], &helper["securityContext"]["capabilities"]),
        (&json!(2000), &json!({"drop": ["ALL"]}))
    );
    assert!(
        first.names("/tmp", "rocattach-program").is_empty()
            && first.names("/tmp", "rocattach-results").is_empty()
    );

    let on_the_node = rocattach(format!("list --json --pid {}", second.process.pid())).exits(0).json();
    assert_eq!(on_the_node["processes"][0]["pod"], "manual/vllm-1");
    rocattach(format!("--container containerd://{} --duration 0s", second.id)).exits(0);
}

#[test]
#[ignore = "needs Kubernetes"]
fn each_refusal_of_the_clusters_has_a_fix_that_works() {
    let space = Namespace::new("refusals");
    // Only the image says whom it runs as, and it is older than the policy.
    let job = space.pod("old", with(plain(), "image", "localhost/bare:1"));
    space.enforce("restricted");
    let capture = || space.run("--selector app=vllm --duration 0s --context dev");
    for cause in [
        "dev list pods",
        "dev create pods/exec",
        "dev get pods",
        "dev patch pods/ephemeralcontainers",
        "PodSecurity `restricted`",
    ] {
        let refusal = capture().exits(3);
        // Which of the first rights kubectl misses first is its own affair.
        assert!(
            refusal.stderr.contains(if cause.starts_with("dev") { "RBAC does not let dev" } else { cause }),
            "{refusal:?}"
        );
        space.follow(&refusal);
    }
    slowly_exits(capture().args("--image localhost:1/absent").spawn(), 3)
        .says(&["cannot pull the image localhost:1/absent", "--image"]);
    assert!(job.times("attach").is_empty());
    assert_eq!(slowly_exits(capture().args("--image busybox").spawn(), 0).files().len(), 1);
    capture().exits(0);
    let users: Vec<_> =
        space.helpers("old").iter().map(|it| it["securityContext"]["runAsUser"].clone()).collect();
    assert_eq!(users, [65534, 65534, 1234]);

    // Root's job passes PodSecurity `baseline`, and so does what can trace it.
    space.pod(
        "root",
        with(with(plain(), "image", "localhost/bare:1"), "securityContext", json!({"runAsUser": 0})),
    );
    assert_eq!(slowly_exits(space.run("--pod root --duration 0s").spawn(), 0).files().len(), 1);
    assert!(space.run("doctor --pod root --only target").exits(0).stdout.starts_with("Pod root\n"));
    assert_eq!(space.helpers("root").len(), 1);

    space.run("--pod absent").exits(3).says(&["not found", "NAMESPACE/NAME"]);
    space.run("--selector app=absent").exits(3).says(&["no running pod"]);
    space.run("--pod old --container absent").exits(3).says(&["--container main"]);
    space.run("--pod other/old").exits(3).says(&["leave one of them out"]);
    space.run("--pod old --duration 0s -d /etc/passwd/out").exits(3).says(&["cannot write results"]);
    space.run("start --pod old -d out").exits(2).says(&["give -d to `rocattach stop`"]);
    space.run("--pod old").env("PATH", "/nowhere").exits(3).says(&["install kubectl"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_request_carries_what_a_pod_lacks() {
    let space = Namespace::new("request");
    let sidecar = json!({"name": "a-proxy", "image": "localhost/shell:1", "command": ["sleep", "9999"]});
    let mut ranked = plain();
    ranked["env"].as_array_mut().unwrap().push(json!({"name": "RANK", "value": "3"}));
    let job = space.pod_of("one", json!({"containers": [sidecar, ranked], "shareProcessNamespace": true}));
    let input = scratch_dir();
    fs::write(input.path().join("in.txt"), "pmc: SQ_WAVES\r\n").unwrap();
    let dry =
        space.run("--pod one --dry-run").arg("-i").arg(input.path().join("in.txt")).env("ROCP_ANY", "it's");
    let plan = dry.exits(0).stdout;
    assert!(plan.contains("on one") && plan.contains("SQ_WAVES") && plan.contains("ROCP_ANY="), "{plan}");
    space
        .run("--pod one --container a-proxy")
        .exits(3)
        .says(&["one: no process of container a-proxy uses ROCm"]);
    let doctor = space.run("doctor --pod one --name job --only target --json").exits(0).json();
    assert_eq!(doctor["pods"][0]["pod"], "one");
    assert!(
        doctor["pods"][0]["report"]["checks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["id"] == "target.process")
    );
    assert!(job.times("attach").is_empty());

    let ran =
        space.run("--pod one --duration 0s --cycles 3 --follow --keep 2 --json-lines --name job").exits(0);
    let events: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let kinds: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(
        kinds,
        ["attached", "window", "attached", "window", "attached", "window", "removed", "result"]
    );
    assert_eq!(events[7]["processes"][0]["totals"]["captures"], 3);
    let pid = job.process.inner_pid().unwrap();
    assert_eq!(captures(ran.cwd()), [2, 3].map(|window| format!("one-pid{pid}-capture{window}")));

    let ran =
        space.run("--pod one --ranks 3").args("-- cp").arg(job.outside("/dev/shm/log")).arg("log").exits(0);
    let seen = elf_fixtures::Event::parse_log(&fs::read_to_string(ran.cwd().join("log")).unwrap());
    assert_eq!(["attached", "detach"].map(|name| seen.iter().filter(|it| it.name == name).count()), [4, 3]);

    // Inside a pod, the fix for another user's job speaks of the pod's spec.
    let other = space.pod("other", with(plain(), "command", json!(["sh", "-c", "echo job:x:77:78::/:/ >>/etc/passwd; exec start-stop-daemon -S -c job -x /usr/bin/job -- --no-stdin"])));
    succeed(Command::new("cp").arg(&*STRIPPED).arg(other.outside("/tmp/r")), "");
    let libraries = succeed(Command::new("ldd").arg(&*STRIPPED), "");
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    succeed(Command::new("cp").arg("-n").args(libraries).arg(other.outside("/usr/lib")), "");
    Run::of(Command::new("kubectl"), "-n request exec other -- /tmp/r --pid 1")
        .exits(3)
        .says(&["`runAsUser: 77` and `runAsGroup: 78`"]);
    assert_eq!(space.run("--pod other --duration 0s").exits(0).files().len(), 1);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_lost_connection_detaches_and_stop_fetches_what_is_left() {
    let space = Namespace::new("lost");
    let job = space.pod("one", plain());
    let running = space.run("--pod one").spawn().once_it_says("Attached to 1 process");
    // Nothing is closed, and nothing arrives.
    running.signal(Signal::SIGSTOP);
    wait_long("the pod to detach", || job.times("detach").len() == 1);
    wait_until("its attacher to end", || job.attacher().is_none());
    running.signal(Signal::SIGCONT);
    assert!(running.exits(4).says(&["no result from pod one", "rocattach stop"]).files().is_empty());

    // Results that do not fit stay too.
    let small = scratch_dir();
    let script = r#"mount -t tmpfs -o size=5m none "$0" && "$@" -d "$0"; code=$?; ls -A "$0"; exit $code"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(small.path()).arg(&*STRIPPED);
    let full =
        Run::of(command, "--pod lost/one --duration 0s").env("ROCP_STANDIN_DETACH", "bytes:6000000").exits(1);
    assert_eq!(
        full.says(&[
            "have not arrived",
            "has no room",
            "an earlier capture wait",
            "`rocattach stop --pod lost/one -d DIR`"
        ])
        .stdout,
        ""
    );

    let stopped = space.run("stop --pod one").exits(0);
    assert_eq!(
        (captures(stopped.cwd()), stopped.files().len()),
        (vec!["one-pid1-capture1".into(), "one-pid1-capture2".into()], 3)
    );
    assert!(job.names("/tmp", "rocattach-results").is_empty());
    space.run("stop --pod one").exits(3).says(&["no session"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_refusal_is_told_at_once_and_a_pod_that_hangs_holds_up_no_other() {
    let space = Namespace::new("hang");
    let mut deaf = plain();
    deaf["env"].as_array_mut().unwrap().remove(0);
    let (_, _, hanging) =
        (space.pod("deaf", deaf), space.pod("good", plain()), space.pod("hanging", plain()));
    let running =
        space.run("--selector app=vllm --longest-silence 6s").spawn().once_it_says("Attached to 2 processes");
    let running = running.once_it_says("deaf: pid 1 did not opt in");
    let attacher = hanging.attacher().unwrap();
    attacher.signal(Signal::SIGSTOP);
    running.signal(Signal::SIGINT);
    let ran = slowly_exits(running, 5).says(&["no result from pod hanging"]);
    assert_eq!(captures(ran.cwd()), ["good-pid1-capture1"]);
    attacher.signal(Signal::SIGKILL);
    assert_eq!(captures(space.run("stop --selector app=vllm").exits(0).cwd()), ["hanging-pid1-capture1"]);
    assert_eq!(space.run("--pod deaf --api-only --duration 0s").exits(0).files().len(), 1);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_capture_ends_before_it_passes_a_limit_of_the_pods() {
    let space = Namespace::new("limits");
    let volumes = json!([
        {"name": "tmp", "emptyDir": {"sizeLimit": "160Mi"}},
        {"name": "shm", "emptyDir": {"sizeLimit": "100Mi", "medium": "Memory"}},
    ]);
    let (tmp, shm) =
        (json!({"name": "tmp", "mountPath": "/tmp"}), json!({"name": "shm", "mountPath": "/dev/shm"}));
    let limited = |container, limits| with(container, "resources", json!({"limits": limits}));
    for (name, container, place, megabytes) in [
        (
            "volume",
            with(with(restricted(), "image", "localhost/shell:1"), "volumeMounts", json!([tmp, shm])),
            "/tmp",
            40,
        ),
        (
            "storage",
            limited(with(plain(), "volumeMounts", json!([shm])), json!({"ephemeral-storage": "250Mi"})),
            "/tmp",
            40,
        ),
        (
            "memory",
            limited(with(restricted(), "volumeMounts", json!([shm])), json!({"memory": "1Gi"})),
            "/dev/shm",
            16,
        ),
    ] {
        let job = space.pod_of(name, json!({"containers": [container], "volumes": volumes}));
        let running = space.run(&format!("--pod {name}")).spawn().once_it_says("Attached to 1 process");
        assert!(job.names("/tmp", "rocattach-program").len() == usize::from(name != "memory"), "{name}");
        let buffers = job.names(place, "rocattach-tmp-")[0].join(".rocprofv3");
        fs::create_dir_all(&buffers).unwrap();
        fs::set_permissions(&buffers, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        fs::write(buffers.join("new"), vec![1; megabytes << 20]).unwrap();
        fs::rename(buffers.join("new"), buffers.join("0-1-counter_values.dat")).unwrap();
        let ran = running.exits(1).says(&["ended early"]);
        assert_eq!(files_under(ran.cwd()).len(), 1, "{name}: {ran:?}");
        assert!(job.process.is_alive() && space.get(name)["status"]["phase"] == "Running");
        fs::remove_file(buffers.join("0-1-counter_values.dat")).unwrap();

        // After `start`, its watcher does the same.
        space.run(&format!("start --pod {name}")).exits(0);
        fs::write(buffers.join("new"), vec![1; megabytes << 20]).unwrap();
        fs::rename(buffers.join("new"), buffers.join("0-1-counter_values.dat")).unwrap();
        wait_until("the watcher's detach", || job.times("detached").len() == 2);
        assert_eq!(space.run(&format!("stop --pod {name}")).exits(1).says(&["ended early"]).files().len(), 1);
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn no_secret_leaves_a_pod() {
    let space = Namespace::new("secrets");
    let job = space.pod("vllm", plain());
    let running = space.run("--pod vllm").spawn().once_it_says("Attached");
    let outbox = job.names("/tmp", "rocattach-results-").remove(0);
    let is_working = |name: &str| name.starts_with(".rocattach-") && name != ".rocattach-windows";
    let working =
        fs::read_dir(outbox).unwrap().flatten().find(|it| is_working(it.file_name().to_str().unwrap()));
    plant(&working.unwrap().path());
    running.signal(Signal::SIGINT);
    assert_clean(&running.exits(0).cwd());
}

#[test]
#[ignore = "needs Kubernetes and AMD's register library"]
fn one_rank_of_a_job_of_vllms_shape_is_captured_by_the_manuals_recipe() {
    let (space, root) = (Namespace::new("vllm"), server::image());
    succeed(Command::new("import-image").arg("localhost/vllm:1").arg(root.path()), "");
    let container = json!({
        "name": "main", "image": "localhost/vllm:1",
        "command": ["/usr/bin/rocattach", "run", "--", "/usr/bin/python3", "/serve.py"],
        "env": [{"name": "LIBTORCH", "value": "/torch/libtorch_cpu.so"}],
    });
    let spec = json!({"containers": [container], "nodeName": "localhost", "dnsPolicy": "Default"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "vllm"}, "spec": spec});
    space.kubectl("create -f -", &pod.to_string());
    space.kubectl("wait --for=condition=Ready --timeout=2m pod/vllm", "");
    vllm::assert_rank_1(&slowly_exits(
        space.run("--pod vllm --ranks 1 --wait 1m --duration 0s --json").spawn(),
        0,
    ));
}
