//! Each option of the job does what it says.

use std::fs;

use elf_fixtures::{Install, Job, files_under, wait_until};
use nix::sys::signal::Signal;

fn capture(rocm: &Install, job: &Job) {
    let tool = rocm.tool();
    let sync = "ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC=1";
    assert_eq!(job.ask(&format!("attach {} {sync}", tool.display())), "0");
    job.ping();
    assert_eq!(job.ask("detach"), "0");
    assert_eq!(files_under(job.cwd()).len(), job.workers().len());
    job.assert_healthy();
}

fn has_helper_thread(job: &Job) -> bool {
    job.thread_named("rocp-bg-attach").is_some()
}

#[test]
fn the_helper_thread_blocks_signals_and_is_joined_at_exit() {
    let job = Install::new().job().spawn();
    let mask = job.thread_named("rocp-bg-attach").unwrap().status("SigBlk");
    assert!(mask.unwrap().ends_with("fbfeff"));
    assert!(job.finish().success());
}

#[test]
fn some_jobs_have_no_helper_thread() {
    let rocm = Install::new();
    for builder in [
        rocm.job().not_opted_in(),
        rocm.job().torch(),
        rocm.job().env("ROCPROFILER_REGISTER_ENABLED", "0"),
        Install::builder().rocm_7_2().build().job(),
        Install::builder().wheel().build().job(),
    ] {
        assert!(!has_helper_thread(&builder.spawn()), "{builder:?}");
    }
}

#[test]
fn init_starts_rocm() {
    let job = Install::new().job().delay_init().spawn();
    assert!(!has_helper_thread(&job));
    job.init();
    assert!(has_helper_thread(&job));
}

#[test]
fn extra_mappings_and_threads_show() {
    let rocm = Install::new();
    let plain = rocm.job().spawn().footprint();
    assert!(rocm.job().mappings(5000).spawn().footprint().mappings >= plain.mappings + 5000);
    let threads = rocm.job().threads(20).spawn().footprint().threads;
    assert_eq!(threads, plain.threads + 20);
    assert_eq!(rocm.job().idle().no_parked_thread().spawn().threads().len(), 2);
}

#[test]
fn awkward_jobs_can_be_captured() {
    let rocm = Install::new();
    for builder in [
        rocm.job().main_thread_exits(),
        rocm.job().seccomp(),
        rocm.job().non_dumpable(),
        rocm.job().wipes_environ(),
        rocm.job().wrapper(["sh", "-c", "\"$@\"; exit", "sh"]),
        rocm.job().launcher(3),
    ] {
        let job = builder.spawn();
        capture(&rocm, &job);
        assert!(job.finish().success(), "{builder:?}");
    }
}

#[test]
fn a_wiped_environment_lives_on() {
    let job = Install::new().job().wipes_environ().env("A", "1 %\n=é").spawn();
    let initial = fs::read(format!("/proc/{}/environ", job.pid())).unwrap();
    assert!(initial.iter().all(|&byte| byte == 0));
    assert_eq!(job.environ()["A"], "1 %\n=é");
    assert_eq!(job.getenv("A").unwrap(), "1 %\n=é");
    assert_eq!(job.getenv("B"), None);
}

#[test]
fn workers_outlive_their_launcher_but_not_the_handle() {
    let job = Install::new().job().launcher(2).spawn();
    assert!(!String::from_utf8_lossy(&job.maps()).contains("rocprofiler"));
    assert_eq!(job.ask("rank 1 getenv RANK"), "=1");
    let processes = [job.workers(), job.helpers()].concat();
    assert_eq!(processes.len(), 4);

    job.signal(Signal::SIGKILL);
    job.wait();
    assert!(processes.iter().all(|process| process.is_alive()));
    drop(job);
    wait_until("the workers to end", || !processes.iter().any(|process| process.is_alive()));
}

#[test]
#[ignore = "needs musl-gcc"]
fn a_musl_job_can_be_captured() {
    let rocm = Install::builder().musl().build();
    for builder in [rocm.job(), rocm.job().seccomp(), rocm.job().main_thread_exits()] {
        let job = builder.spawn();
        capture(&rocm, &job);
        assert!(job.finish().success(), "{builder:?}");
    }
}

#[test]
#[ignore = "needs ROCATTACH_TEST_AMD_ROOT"]
fn a_job_on_amds_library_can_be_captured() {
    let rocm = Install::builder().amd_register().build();
    for builder in [rocm.job(), rocm.job().seccomp(), rocm.job().launcher(2)] {
        let job = builder.spawn();
        capture(&rocm, &job);
        assert!(job.finish().success(), "{builder:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_runs_as_another_user_or_in_its_own_pid_namespace() {
    let rocm = Install::new();
    let job = rocm.job().uid(65534).spawn();
    assert!(job.status("Uid").unwrap().starts_with("65534"));
    capture(&rocm, &job);

    let job = rocm.job().wrapper(["unshare", "--pid", "--fork"]).spawn();
    assert_eq!(job.inner_pid(), Some(1));
    capture(&rocm, &job);
}
