//! Attach and detach through AMD's real register library, which `.ci/fetch-amd-register` fetches.

use crate::support::{capture, need_root, rocattach};
use elf_fixtures::Install;

#[test]
#[ignore = "needs AMD's register library"]
fn a_thousand_cycles_leave_the_job_as_the_first_did() {
    let job = Install::builder().amd_register().build().job().spawn();
    capture(&job).exits(0);
    let footprint = job.footprint();
    for _ in 0..10 {
        assert_eq!(capture(&job).args("--cycles 100").exits(0).files().len(), 100);
    }
    assert_eq!(job.footprint(), footprint);
    assert_eq!(job.calls(), ["attach", "detach"].repeat(1001));
    job.assert_healthy();
}

#[test]
#[ignore = "needs AMD's register library"]
fn the_entry_points_are_where_dlsym_says() {
    let job = Install::builder().amd_register().rocm_7_2().build().job().spawn();
    capture(&job).exits(0);
    let resolved = rocattach(format!("resolve --pid {}", job.pid())).exits(0).stdout;
    for name in ["rocprofiler_register_attach", "rocprofiler_register_detach"] {
        assert!(resolved.contains(&format!("{:#x} {name} ", job.dlsym(name))), "{resolved}");
    }
}

#[test]
#[ignore = "needs root and AMD's register library"]
fn a_job_in_its_own_mount_and_pid_namespaces_is_captured() {
    need_root();
    let job = Install::builder().amd_register().root_fs().unshared_job().spawn();
    let ran = capture(&job).args("--cycles 2 --json").exits(0);
    assert_eq!((ran.files().len(), &ran.json()["processes"][0]["inner_pid"]), (2, &1.into()));
    job.assert_healthy();
}

#[test]
#[ignore = "needs AMD's register library"]
fn its_crash_without_a_listener_is_refused_and_if_forced_survived() {
    let rocm = Install::builder().amd_register().build();
    capture(&rocm.job().not_opted_in().spawn()).exits(3).says(&["ROCP_TOOL_ATTACH=1"]);
    let job = rocm.job().not_opted_in().env("LD_PRELOAD", rocm.attach_file()).spawn();
    capture(&job).exits(3);
    capture(&job).args("--force").exits(1).says(&["SIGSEGV"]);
    job.assert_healthy();
}

#[test]
#[ignore = "needs AMD's register library"]
fn its_statuses_are_reported_and_a_wheels_sdk_is_found() {
    let rocm = Install::builder().amd_register().wheel().build();
    rocm.link_unversioned(&rocm.attach_file());
    let job = rocm.job().spawn();
    capture(&job).env("ROCP_STANDIN_ATTACH", "fail").exits(1).says(&["status 6"]);
    assert_eq!(capture(&job).env("ROCP_STANDIN_ATTACH", "ok").exits(0).files().len(), 1);
    job.ask("setenv ROCPROF_ATTACH_TOOL_LIBRARY /another.so");
    capture(&job).exits(0);

    // What ROCm remembers of another attacher's path can be hidden from us, and its own check then speaks.
    let job = rocm.job().spawn();
    let tool = rocm.tool_file();
    let attach =
        format!("attach {} ROCPROFILER_REGISTER_LIBRARY={}", tool.display(), rocm.sdk_file().display());
    assert_eq!([job.ask(&attach), job.ask("detach")], ["0", "0"]);
    job.ask("setenv ROCPROF_ATTACH_TOOL_LIBRARY /another.so");
    capture(&job).exits(1).says(&["status 8 (INVALID_ARGUMENT)"]);
    job.assert_healthy();
}
