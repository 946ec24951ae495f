//! Object stores, quotas, and NFS that takes root for nobody.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::process::Command;

use elf_fixtures::{Install, Preload, files_under, scratch_dir};

use super::secrets::{assert_clean, plant};
use super::{both_outputs, job_with_tmpdir, record_in, results, working};
use crate::support::{Run, capture, need_root, public_binary};

#[test]
fn an_object_store_takes_one_capture_after_another() {
    let (job, temporary) = job_with_tmpdir();
    for out in both_outputs() {
        for _ in 0..2 {
            capture(&job).arg("-d").arg(out.path()).env("LD_PRELOAD", Preload::ObjectStore.build()).exits(0);
        }
        assert_eq!((results(&out).len(), files_under(&out).len(), files_under(&temporary).len()), (2, 2, 0));
    }
}

#[test]
fn a_quota_is_found_before_the_attach() {
    let (job, temporary) = job_with_tmpdir();
    let run = capture(&job).env("LD_PRELOAD", Preload::ObjectStore.build()).env("QUOTA", "1");
    let ran = run.exits(3).says(&["has no room for a capture", "uota exceeded"]);
    assert!(job.calls().is_empty());
    assert_eq!([ran.cwd().as_path(), temporary.path()].map(|it| fs::read_dir(it).unwrap().count()), [0, 0]);
}

#[test]
#[ignore = "needs root"]
fn under_sudo_a_directory_that_is_closed_to_root_is_written_as_the_user() {
    need_root();
    let (job, home) = (Install::new().job().spawn(), scratch_dir());
    chown(&home, Some(1234), Some(1234)).unwrap();
    fs::set_permissions(&home, fs::Permissions::from_mode(0o700)).unwrap();
    let sudo = |verb: &str| {
        let mut squashed = Command::new("setpriv");
        squashed.arg("--bounding-set=-dac_override,-dac_read_search,-fowner,-chown").arg(public_binary());
        Run::of(squashed, format!("{verb} --pid {}", job.pid()))
            .env("SUDO_UID", "1234")
            .env("SUDO_GID", "1234")
    };
    let out = home.path().join("new/out");
    // The job has capabilities that this root lacks, which CAP_SYS_PTRACE makes up for.
    sudo("start").arg("-d").arg(&out).exits(0);
    plant(&working(&job));
    let ran = sudo("stop").exits(0);
    assert_clean(&out);
    assert!(results(&out).iter().all(|file| file.metadata().unwrap().uid() == 1234), "{ran:?}");
    assert_eq!(record_in(&out)["outcome"], "whole");
}
