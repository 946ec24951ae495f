//! Jobs in a root of their own.

use std::process::Command;

use elf_fixtures::{Image, Install, Job, RootFs, files_under, scratch_dir};

fn capture(job: &Job) {
    let settings = "ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC=1 ROCPROF_OUTPUT_PATH=/tmp/out ROCPROF_TMPDIR=/tmp";
    assert_eq!(job.ask(&format!("attach {} {settings}", RootFs::TOOL)), "0");
    assert_eq!(job.ask("detach"), "0");
    assert_eq!(job.count("detached"), job.workers().len());
    assert!(!files_under(format!("/proc/{}/root/tmp/out", job.pid())).is_empty());
    job.assert_healthy();
}

#[test]
#[ignore = "needs root, musl-gcc and ROCATTACH_TEST_AMD_ROOT"]
fn jobs_run_in_a_chroot_and_in_namespaces() {
    let install = Install::builder();
    for install in [install, install.musl(), install.amd_register()] {
        capture(&install.root_fs().chrooted_job().spawn());
        capture(&install.root_fs().chrooted_job().wrapper(["unshare", "--map-root-user"]).spawn());
        let job = install.root_fs().unshared_job().uid(1234).launcher(2).spawn();
        assert_eq!(job.inner_pid(), Some(1));
        assert!(job.workers()[1].status("Uid").unwrap().starts_with("1234"));
        capture(&job);
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_changes_its_root_after_loading() {
    let root = Install::builder().root_fs();
    let rocm = Install::new();
    let job = rocm.job().chroot(root.path()).spawn();
    assert_eq!(job.ask("setenv ROCPROFILER_REGISTER_LIBRARY /opt/rocm/lib/librocprofiler-sdk.so"), "ok");
    capture(&job);

    let empty = scratch_dir();
    rocm.job().chroot(empty.path()).spawn().assert_healthy();
}

#[test]
#[ignore = "needs root, Docker and ROCATTACH_TEST_AMD_ROOT"]
fn jobs_run_in_docker_and_leave_nothing() {
    let root = Install::builder().amd_register().root_fs();
    root.add_program("/bin/sh", "/bin/sh");
    let image = Image::import(&root);

    let job = image.job().wrapper(["/bin/sh", "-c", "exec \"$@\"", "sh"]).spawn();
    assert_eq!(job.inner_pid(), Some(1));
    capture(&job);
    assert!(job.finish().success());

    let locked = ["--read-only", "--tmpfs=/tmp"];
    let launcher = image.job().docker_args(locked).uid(1000).launcher(3).spawn();
    assert_eq!(launcher.helpers().len(), 3);
    capture(&launcher);
    launcher.container().docker("pause");

    let names = [image.name(), job.container().id(), launcher.container().name()].map(str::to_owned);
    drop((image, job, launcher));
    for name in names {
        let found = Command::new("docker").args(["inspect", &name]).output().unwrap();
        assert!(!found.status.success(), "{name} is left");
    }
}
