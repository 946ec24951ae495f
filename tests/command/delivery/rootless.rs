//! A job whose root is a FUSE file system in its own user namespace, as under rootless Podman.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{follow, results};
use crate::support::{BINARY, Run, capture, need_root, public_binary, start, stop};
use elf_fixtures::{Install, Job, RootFs, deny, files_under, scratch_dir};
use tempfile::TempDir;

const USER: u32 = 1234;

/// Runs as root, in a mount namespace of its own. Most systems let every user open `/dev/fuse`.
const OFFER_FUSE: &str = r#"mount -t tmpfs none "$0/dev" && mknod -m 666 "$0/dev/fuse" c 10 229 &&
    mount --bind "$0/dev/fuse" /dev/fuse && exec "$@""#;
/// Runs as the user, as pid 1 of a namespace, with which the file system's server ends.
const MOUNT_ROOT: &str = r#"mount --bind "$ROOT" "$0/lower" &&
    fuse-overlayfs -o "lowerdir=$0/lower,upperdir=$0/upper,workdir=$0/work,squash_to_root" "$ROOT" </dev/null >&2 &&
    mount --bind "$0/lower/var/log" "$ROOT/var/log" && exec "$@""#;

struct Rootless {
    job: Job,
    layers: TempDir,
}

impl Rootless {
    fn new() -> Self {
        need_root();
        let (root, layers): (RootFs, _) = (Install::builder().root_fs(), scratch_dir());
        for name in ["dev", "lower", "upper", "upper/tmp", "upper/work", "work"] {
            fs::create_dir(layers.path().join(name)).unwrap();
            chown(layers.path().join(name), Some(USER), Some(USER)).unwrap();
        }
        let (top, ids) =
            (layers.path().to_str().unwrap(), [format!("--reuid={USER}"), format!("--regid={USER}")]);
        let job = root
            .chrooted_job()
            .env("ROOT", root.path())
            .wrapper(["unshare", "--mount", "sh", "-c", OFFER_FUSE, top])
            .wrapper(["setpriv", &ids[0], &ids[1], "--clear-groups"])
            .wrapper(["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"])
            .wrapper(["sh", "-c", MOUNT_ROOT, top])
            .spawn();
        let outside = fs::read_dir(format!("/proc/{}/root", job.pid())).map(drop);
        assert_eq!(outside.unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);
        Self { job, layers }
    }
}

#[test]
#[ignore = "needs root and fuse-overlayfs"]
fn a_fuse_root_is_reached_through_the_jobs_user_namespace() {
    let Rootless { job, layers } = &Rootless::new();
    let mut as_user = Command::new(public_binary());
    as_user.uid(USER).gid(USER);
    let as_user = Run::of(as_user, format!("--pid {} --duration 0s", job.pid()));
    for (run, uid) in [(as_user, USER), (capture(job), 0)] {
        let ran = run.env("ROCP_STANDIN_DETACH", "bytes:1000000").exits(0);
        let files = ran.files();
        assert_eq!((files.len(), files[0].metadata().unwrap().uid()), (2, uid), "{ran:?}");
        assert!(fs::read(&files[0]).unwrap().into_iter().eq((0..1_000_000).map(|i| (i % 251) as u8)));
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    }
    let started = start(job).exits(0);
    stop(job).exits(0);
    assert_eq!(results(started.cwd()).len(), 2);
    let staged = files_under(layers.path().join("upper/tmp"));
    assert!(staged.iter().all(|file| file.to_string_lossy().contains("/.wh.")), "{staged:?}");
    job.assert_healthy();
}

#[test]
#[ignore = "needs root and fuse-overlayfs"]
fn what_a_rootless_job_wrote_as_it_exited_is_fetched_from_its_layer() {
    let Rootless { job, .. } = &Rootless::new();
    let started = start(job).exits(0);
    job.finish();
    let ran = stop(job).exits(1).says(&["has exited"]);
    assert!(started.files().len() == 1 && ran.stdout.contains("trace.csv"), "{ran:?}");
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs root and fuse-overlayfs"]
fn the_way_out_of_a_delivery_works_in_a_fuse_root() {
    let Rootless { job, .. } = &Rootless::new();
    let deep = format!("-o {}run", "deep/".repeat(40));
    follow(&capture(job).args(deep).exits(1).stderr, "nsenter");
    assert_eq!(capture(job).args("-o run").exits(0).files().len(), 1);
}

#[test]
#[ignore = "needs root and fuse-overlayfs"]
fn no_path_is_sent_to_a_job_whose_root_cannot_be_reached() {
    let Rootless { job, .. } = &Rootless::new();
    let run =
        Run::of(deny(&["setns"], BINARY), format!("--pid {} --duration 0s -t {}", job.pid(), RootFs::TOOL));
    run.exits(3).says(&["no place for the results", "not touched"]);
    assert!(job.calls().is_empty());
    job.assert_healthy();
}
