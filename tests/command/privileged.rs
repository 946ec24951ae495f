//! Users, namespaces, roots, mounts and freezers, which only root can set up.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Gate, Run, capture, held_in_the_attach, need_root, public_binary, stop};
use elf_fixtures::{Install, Job, Process, RootFs, files_under, scratch_dir, wait_until};

fn capture_as(uid: u32, job: &Process) -> Run {
    let mut command = Command::new(public_binary());
    command.uid(uid).gid(uid);
    Run::of(command, format!("--pid {} --duration 0s", job.pid()))
}

fn capture_under(wrapper: &[&str], job: &Process) -> Run {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(public_binary());
    Run::of(command, format!("--pid {} --duration 0s", job.pid()))
}

#[test]
#[ignore = "needs root"]
fn the_rules_that_deny_tracing_are_told_apart() {
    need_root();
    let rocm = Install::new();
    let job = rocm.job().uid(1234).spawn();
    capture_as(1234, &job).exits(0);
    capture_as(4321, &job).exits(3).says(&["another user, uid 1234", "-u"]);
    capture_under(&["setpriv", "--reuid=1234", "--regid=99", "--clear-groups"], &job)
        .exits(3)
        .says(&["another group, gid 1234"]);
    capture_under(
        &["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups", "unshare", "--map-root-user"],
        &job,
    )
    .exits(3)
    .says(&["user namespace"]);
    capture_as(1234, &rocm.job().uid(1234).non_dumpable().spawn()).exits(3).says(&["not dumpable", "sudo"]);
    capture_under(&["setpriv", "--bounding-set=-all"], &rocm.job().spawn())
        .exits(3)
        .says(&["capabilities that rocattach lacks"]);
    capture(&rocm.job().uid(1234).non_dumpable().spawn()).exits(0);
}

#[test]
#[ignore = "needs root"]
fn ptraces_own_privilege_is_enough() {
    need_root();
    let temporary = scratch_dir();
    let job = Install::new().job().uid(1234).env("TMPDIR", temporary.path()).spawn();
    let only_ptrace = [
        "setpriv",
        "--reuid=4321",
        "--regid=4321",
        "--clear-groups",
        "--inh-caps=+sys_ptrace",
        "--ambient-caps=+sys_ptrace",
    ];
    for _ in 0..2 {
        let ran = capture_under(&only_ptrace, &job).exits(0).says(&["could not be removed"]);
        let [file] = &ran.files()[..] else { panic!("{:?}", ran.files()) };
        assert_eq!(file.metadata().unwrap().uid(), 4321);
    }
}

/// Runs a capture that sees `content` in place of the file at `path`.
fn capture_seeing(path: &str, content: &str, job: &Process) -> Run {
    let script = r#"printf %s "$1" > fake && mount --bind fake "$0" && rm fake && shift && exec "$@""#;
    capture_under(&["unshare", "--mount", "sh", "-c", script, path, content], job)
}

/// No processor here has a shadow stack, so the kernel's word for it is supplied.
#[test]
#[ignore = "needs root"]
fn a_shadow_stack_is_refused() {
    need_root();
    let job = Install::new().job().spawn();
    let path =
        format!("/proc/{}/task/{}/status", job.pid(), job.thread_named("rocp-bg-attach").unwrap().pid());
    let status = fs::read_to_string(&path).unwrap() + "x86_Thread_features:\tshstk\n";
    capture_seeing(&path, &status, &job).args("--force").exits(3).says(&["shadow stack", "GLIBC_TUNABLES"]);
    assert!(job.calls().is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_tool_is_judged_for_the_jobs_user_and_mounts() {
    need_root();
    let (rocm, temporary) = (Install::new(), scratch_dir());
    let job = rocm.job().uid(1234).env("TMPDIR", temporary.path()).spawn();
    let mode = |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    mode(&rocm.tool_file(), 0o700);
    capture(&job).exits(3).says(&["not readable for the job's user, uid 1234"]);
    mode(&rocm.tool_file(), 0o755);
    mode(rocm.tool_file().parent().unwrap(), 0o700);
    capture(&job).exits(3).says(&["may not enter"]);
    // Now the job can, and rocattach cannot tell.
    let _ = std::os::unix::fs::chown(rocm.tool_file().parent().unwrap(), Some(1234), None);
    capture_under(&["setpriv", "--bounding-set=-dac_override,-dac_read_search"], &job)
        .exits(0)
        .says(&["warning: it is not certain"]);

    let rocm = Install::new();
    let tools = rocm.lib().join("rocprofiler-sdk");
    let script = r#"mount --bind "$0" "$0" && mount -o remount,bind,noexec "$0" && exec "$@""#;
    let job = rocm.job().wrapper(["unshare", "--mount", "sh", "-c", script, tools.to_str().unwrap()]).spawn();
    capture(&job).exits(3).says(&["noexec mount"]);
}

#[test]
#[ignore = "needs root"]
fn paths_are_resolved_inside_the_jobs_root() {
    need_root();
    let (host, root) = (Install::new(), Install::builder().root_fs());
    std::os::unix::fs::symlink(host.tool(), root.outside("/absolute.so")).unwrap();
    std::os::unix::fs::symlink(
        format!("../../../../..{}", host.tool().display()),
        root.outside("/relative.so"),
    )
    .unwrap();
    for place in [root.chrooted_job(), root.unshared_job()] {
        let job = place.spawn();
        for tool in [host.tool(), "/absolute.so".into(), "/relative.so".into()] {
            capture(&job).arg("-t").arg(tool).exits(3).says(&["does not exist in its root", RootFs::LIB]);
        }
        assert_eq!(capture(&job).args(format!("-t {}", RootFs::TOOL)).exits(0).files().len(), 1);
        assert_eq!(capture(&place.spawn()).exits(0).files().len(), 1);
        assert!(files_under(root.outside("/tmp")).is_empty());
    }
}

#[test]
#[ignore = "needs root and ldconfig"]
fn the_jobs_own_loader_cache_counts() {
    need_root();
    let root = Install::builder().root_fs();
    let dependency = elf_fixtures::Cc::library("libdep.so.1", "int dep;")
        .soname("libdep.so.1")
        .build_into(root.outside("/odd"));
    elf_fixtures::Cc::library("libtool.so", "void *rocprofiler_configure(void) { return 0; }")
        .link(dependency)
        .build_into(root.path());
    let job = root.chrooted_job().spawn();
    capture(&job).args("-t /libtool.so").exits(3).says(&["libdep.so.1"]);
    assert!(
        Command::new("/sbin/ldconfig").arg("-r").arg(root.path()).arg("/odd").status().unwrap().success()
    );
    // A new job, because a loader that has once found no cache does not look again.
    capture(&root.chrooted_job().spawn()).args("-t /libtool.so").exits(0);
}

#[test]
#[ignore = "needs root"]
fn a_job_with_nowhere_to_write_is_refused() {
    need_root();
    let root = Install::builder().root_fs();
    for directory in ["/tmp", "/work"] {
        fs::set_permissions(root.outside(directory), PermissionsExt::from_mode(0o755)).unwrap();
    }
    capture(&root.unshared_job().uid(1234).spawn()).exits(3).says(&["nowhere to write", "ROCPROF_TMPDIR"]);
}

#[test]
#[ignore = "needs root"]
fn a_job_in_a_user_namespace_is_reached_by_its_owner_and_by_root() {
    need_root();
    let as_user = [
        "setpriv",
        "--reuid=1234",
        "--regid=1234",
        "--clear-groups",
        "unshare",
        "--map-root-user",
        "--mount",
        "--pid",
        "--fork",
    ];
    let own_tmp = ["sh", "-c", r#"mount -t tmpfs none "$TMPDIR" && exec "$@""#, "sh"];
    let temporary = scratch_dir();
    let job = Install::new().job().env("TMPDIR", temporary.path()).wrapper(as_user).wrapper(own_tmp).spawn();
    // Below the mount point, so that only rocattach sees it.
    for (run, uid) in [(capture_as(1234, &job), 1234), (capture(&job), 0)] {
        let out = temporary.path().join(uid.to_string());
        run.arg("-d").arg(&out).exits(0);
        assert_eq!(files_under(out)[0].metadata().unwrap().uid(), uid);
    }
    assert!(files_under(crate::delivery::outside(&job, &temporary)).is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_reused_pid_is_never_entered() {
    need_root();
    let (program, out) = (Install::new(), scratch_dir());
    // In a pid namespace of our own, the second job gets the first one's pid and thread ids.
    let script = r#"
        until_it() { for _ in $(seq 3000); do "$@" && return; sleep 0.01; done; exit 9; }
        job() { echo 99 > /proc/sys/kernel/ns_last_pid; STANDIN_LOG=$1.log ROCP_TOOL_ATTACH=1 setarch -R "$JOB" --no-stdin > $1.out & until_it grep -q ready $1.out; }
        : > first.log; : > second.log
        job first; test $! = 100 || exit 8
        echo 999 > /proc/sys/kernel/ns_last_pid
        "$ROCATTACH" --pid 100 2> said & attacher=$!
        until_it grep -q Attached said
        kill -STOP $attacher; kill -KILL 100; wait 100
        mkfifo go; { read -r _ < go; until_it grep -q ready second.out; kill -INT $attacher; kill -CONT $attacher; } &
        exec 3> go; echo 99 > /proc/sys/kernel/ns_last_pid
        STANDIN_LOG=second.log ROCP_TOOL_ATTACH=1 setarch -R "$JOB" --no-stdin > second.out &
        test $! = 100 || exit 8
        echo 1999 > /proc/sys/kernel/ns_last_pid; echo >&3
        wait $attacher; code=$?
        cat said >&2; test ! -s second.log && kill -0 100 && exit $code; exit 7"#;
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--fork", "--mount-proc", "--kill-child", "bash", "-c", script])
        .env("JOB", program.job_program())
        .env("ROCATTACH", BINARY);
    let mut run = Run::of(command, "");
    run.command.current_dir(&out);
    run.exits(1).says(&["pid 100 has exited"]);
}

/// A cgroup of our own with one job in it.
struct Freezer {
    directory: PathBuf,
    version: u8,
}

impl Freezer {
    /// One for each version of cgroups that is mounted.
    fn each() -> impl Iterator<Item = Self> {
        let mounts = [
            ("/sys/fs/cgroup/freezer", 1, "tasks"),
            ("/sys/fs/cgroup/unified", 2, "cgroup.controllers"),
            ("/sys/fs/cgroup", 2, "cgroup.controllers"),
        ];
        let mounted: Vec<_> =
            mounts.into_iter().filter(|(mount, _, file)| Path::new(mount).join(file).exists()).collect();
        assert!(!mounted.is_empty(), "no cgroup freezer is mounted");
        mounted.into_iter().map(|(mount, version, _)| Self {
            directory: tempfile::TempDir::with_prefix_in("rocattach-test-", mount).unwrap().keep(),
            version,
        })
    }

    fn take(&self, job: &Job) {
        fs::create_dir(self.directory.join("inner")).unwrap();
        fs::write(self.directory.join("inner/cgroup.procs"), job.pid().to_string()).unwrap();
    }

    fn set(&self, frozen: bool) {
        let (file, values) = if self.version == 1 {
            ("freezer.state", ["THAWED", "FROZEN"])
        } else {
            ("cgroup.freeze", ["0", "1"])
        };
        fs::write(self.directory.join(file), values[usize::from(frozen)]).unwrap();
        wait_until("the freezer", || self.is_frozen() == frozen);
    }

    fn is_frozen(&self) -> bool {
        let state = fs::read_to_string(self.directory.join(if self.version == 1 {
            "freezer.state"
        } else {
            "cgroup.events"
        }))
        .unwrap();
        state.contains("FROZEN") || state.contains("frozen 1")
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        self.set(false);
        let members = fs::read_to_string(self.directory.join("inner/cgroup.procs")).unwrap_or_default();
        let _ =
            members.lines().try_for_each(|pid| fs::write(self.directory.with_file_name("cgroup.procs"), pid));
        let _ = fs::remove_dir(self.directory.join("inner")).and_then(|()| fs::remove_dir(&self.directory));
    }
}

#[test]
#[ignore = "needs root"]
fn a_frozen_job_is_refused_and_one_frozen_during_the_call_is_let_go() {
    need_root();
    for freezer in Freezer::each() {
        let (job, gate) = (Install::new().job().spawn(), Gate::new());
        // Dropped first: a frozen job cannot be reaped.
        let freezer = freezer;
        freezer.take(&job);
        freezer.set(true);
        capture(&job).exits(3).says(&["is frozen", freezer.directory.to_str().unwrap()]);
        assert!(freezer.is_frozen());
        freezer.set(false);

        let running = held_in_the_attach(capture(&job), &job, &gate);
        freezer.set(true);
        let _ran = running.exits(4).says(&["frozen during the attach"]);
        assert!(freezer.is_frozen() && !job.is_traced());
        gate.open();
        freezer.set(false);
        job.wait_for_events("attached", 1);
        stop(&job).exits(0);
        job.assert_healthy();
    }
}
