//! Jobs in containers of the real Podman. `.ci/with-engines` installs it around these tests.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::names::unique;
use crate::support::{Ran, Run, listed, public_binary, rocattach};
use elf_fixtures::{Install, Job, scratch_dir};

/// Someone for whom `.ci/with-engines` has set the engines up.
#[derive(Clone, Copy)]
pub struct User {
    uid: u32,
    /// Whether Podman's storage is on fuse-overlayfs.
    fuse: bool,
}

pub const ROOT: User = User { uid: 0, fuse: false };
const ROOT_ON_FUSE: User = User { uid: 0, fuse: true };
pub const ROOTLESS: User = User { uid: 4100, fuse: false };
pub const ROOTLESS_ON_FUSE: User = User { uid: 4101, fuse: true };

impl User {
    /// The words that make the program after them run as this user.
    pub fn login(self) -> Vec<String> {
        assert!(std::env::var_os("ROCATTACH_TEST_ENGINES").is_some(), "run this under .ci/with-engines");
        let words = match self {
            Self { uid: 0, fuse: false } => "env".into(),
            Self { uid: 0, fuse: true } => "env CONTAINERS_STORAGE_CONF=/etc/containers/fuse.conf".into(),
            Self { uid, .. } => format!(
                "setpriv --reuid={uid} --regid={uid} --clear-groups env HOME=/var/lib/user{uid} \
                 XDG_RUNTIME_DIR=/run/user/{uid}"
            ),
        };
        words.split(' ').map(String::from).collect()
    }

    /// A program as this user.
    pub fn runs(self, program: impl AsRef<OsStr>, arguments: impl AsRef<str>) -> Run {
        let login = self.login();
        let mut command = Command::new(&login[0]);
        command.args(&login[1..]).arg(program);
        Run::of(command, arguments)
    }

    /// The command as this user.
    pub fn rocattach(self, arguments: impl AsRef<str>) -> Run {
        self.runs(public_binary(), arguments)
    }

    /// The job that a shell command of this user's starts in place of the host's.
    pub fn job(self, script: &str) -> Job {
        // As a subreaper, catatonit stays an ancestor of what an engine detaches from itself.
        let builder = Install::new().job().wrapper(["catatonit", "--"]).wrapper(self.login());
        builder.wrapper(["sh", "-c", &format!("exec {script}")]).spawn()
    }

    /// The command as root, as this user's `sudo` starts it.
    pub fn sudo(self, arguments: impl AsRef<str>) -> Run {
        rocattach(arguments).env("SUDO_UID", self.uid.to_string()).env("SUDO_GID", self.uid.to_string())
    }

    /// Panics unless a run has delivered one trace, which this user owns.
    #[track_caller]
    pub fn has_got_a_trace(self, ran: &Ran) {
        let traces: Vec<_> =
            ran.files().into_iter().filter(|file| file.extension() == Some("csv".as_ref())).collect();
        let [trace] = &traces[..] else { panic!("{ran:?}") };
        assert!(trace.metadata().unwrap().len() > 0 && !ran.stderr.contains("warning"), "{ran:?}");
        assert_eq!(trace.metadata().unwrap().uid(), self.uid);
    }

    fn container(self, name: &str) -> Job {
        let (root, scratch) = (Install::builder().root_fs(), scratch_dir());
        let archive = scratch.path().join("root.tar");
        ROOT.runs("tar", "-cf").arg(&archive).arg("-C").arg(root.path()).arg(".").exits(0);
        self.runs("podman", "import").arg(&archive).arg(name).exits(0);
        let job = self.job(&format!(
            "podman run --interactive --name {name} --workdir /work --env ROCP_TOOL_ATTACH=1 \
             --volume $STANDIN_LOG:/var/log/standin --env STANDIN_LOG=/var/log/standin {name} /usr/bin/job"
        ));
        let mounts = std::fs::read_to_string(format!("/proc/{}/mounts", job.pid())).unwrap();
        assert_eq!(mounts.contains(" / fuse.fuse-overlayfs "), self.fuse, "{mounts}");
        job
    }
}

/// Captures a container of `user`'s by name and by id, with the command as `run` starts it.
fn is_captured(user: User, run: fn(User, String) -> Run) {
    let name = unique();
    let job = user.container(&name);
    let id = user.runs("podman", format!("inspect --format {{{{.Id}}}} {name}")).exits(0).stdout;
    assert_eq!(listed(&job)["container"], name);
    run(user, format!("--container {name}x")).exits(3).says(&[&format!("did you mean {name}")]);
    for selector in [&name, &id[..12]] {
        user.has_got_a_trace(&run(user, format!("--container {selector} --duration 0s")).exits(0));
    }
    let started = run(user, format!("start --container {name} --pid 1")).exits(0);
    run(user, format!("stop --container {name}")).exits(0);
    user.has_got_a_trace(&started);
    assert_eq!(job.count("detached"), 3);
    job.assert_healthy();
}

#[test]
#[ignore = "needs Podman"]
fn roots_container() {
    is_captured(ROOT, User::rocattach);
}

#[test]
#[ignore = "needs Podman"]
fn roots_container_on_fuse_overlayfs() {
    is_captured(ROOT_ON_FUSE, User::rocattach);
}

#[test]
#[ignore = "needs Podman"]
fn a_rootless_container() {
    is_captured(ROOTLESS, User::rocattach);
}

#[test]
#[ignore = "needs Podman"]
fn a_rootless_container_under_sudo() {
    is_captured(ROOTLESS, User::sudo);
}

#[test]
#[ignore = "needs Podman"]
fn a_rootless_container_on_fuse_overlayfs() {
    is_captured(ROOTLESS_ON_FUSE, User::rocattach);
}

#[test]
#[ignore = "needs Podman"]
fn a_rootless_container_on_fuse_overlayfs_under_sudo() {
    is_captured(ROOTLESS_ON_FUSE, User::sudo);
}

#[test]
#[ignore = "needs Podman"]
fn a_paused_container_is_told_podmans_command() {
    let name = unique();
    let _job = ROOT.container(&name);
    ROOT.runs("podman", format!("pause {name}")).exits(0);
    let capture = || rocattach(format!("--container {name} --duration 0s"));
    let said = capture().exits(3).says(&["paused"]).stderr;
    ROOT.runs("podman", said.split("`podman ").nth(1).unwrap().split('`').next().unwrap()).exits(0);
    capture().exits(0);
}

#[test]
#[ignore = "needs Podman"]
fn under_sudo_two_users_containers_of_one_name_are_told_apart() {
    let name = unique();
    let jobs = [ROOTLESS, ROOTLESS_ON_FUSE].map(|user| user.container(&name));
    let owner = format!("uid 4100 begins with pid {}.", jobs[0].pid());
    rocattach(format!("--container {name}")).exits(3).says(&["2 containers", &owner]);
    ROOTLESS.rocattach(format!("--container {name} --duration 0s")).exits(0);
    assert_eq!(jobs.each_ref().map(|job| job.count("attach")), [1, 0]);
}
