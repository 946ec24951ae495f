//! The target group against live jobs. Whatever it fails, an attach refuses in the same words.

use elf_fixtures::{Bystander, Cc, Image, Install, KillAt, Process, RootFs, wait_until};
use nix::sys::signal::Signal;

use super::machine::{Doctor, DoctorJson, Machine};
use crate::support::{Run, capture, need_root, start};

fn examine(job: &Process, adjust: impl Fn(Run) -> Run) -> DoctorJson {
    let machine = Machine::bare();
    adjust(machine.doctor(&format!("--only target --pid {}", job.pid()))).report()
}

/// Panics unless `id` alone fails, and an attach with the same arguments is refused with its message.
#[track_caller]
fn refused_with(job: &Process, adjust: impl Fn(Run) -> Run, id: &str, parts: &[&str]) {
    let report = examine(job, &adjust);
    let message = report.fails_only(id, parts).get(id)["message"].as_str().unwrap();
    adjust(capture(job)).exits(3).says(&[message]);
}

#[track_caller]
fn refused(job: &Process, id: &str, parts: &[&str]) {
    refused_with(job, |run| run, id, parts);
}

#[test]
#[cfg_attr(target_feature = "crt-static", ignore = "a static binary takes no LD_PRELOAD")]
fn a_job_is_never_traced_or_written_to() {
    let (machine, job, steps) = (Machine::new(), Install::new().job().spawn(), KillAt::step(0));
    let before = job.environ();
    let mut run = machine.doctor(&format!("--pid {}", job.pid()));
    steps.apply(&mut run.command);
    run.report().has("target.output", "pass", &[]);
    assert_eq!((steps.steps(), job.calls(), job.environ()), (vec![], vec![], before));
    job.assert_healthy();
}

#[test]
fn what_is_no_job_is_one_failure_even_on_a_host_without_rocm() {
    let machine = Machine::with_gpu();
    machine.doctor("--pid 2147483647").report().fails_only("target.process", &["no process"]);
    machine.check("driver --pid 2147483647").fails_only("target.process", &[]);
    let zombie = Bystander::zombie();
    refused(&zombie, "target.process", &["zombie"]);
    let job = Install::new().job().spawn();
    let other = Bystander::tracer(job.pid());
    machine
        .doctor(&format!("--pid {}", other.pid()))
        .report()
        .fails_only("target.entry-points", &["does not use ROCm"]);
}

#[test]
fn each_reason_for_not_listening_is_the_true_one() {
    let job = || Install::new().job();
    refused(&job().not_opted_in().spawn(), "target.opt-in", &["ROCP_TOOL_ATTACH is not set"]);
    refused(&job().delay_init().spawn(), "target.listener", &["has not started its GPU runtime"]);
    refused(
        &job().not_opted_in().env("ROCPROFILER_REGISTER_ENABLED", "0").spawn(),
        "target.listener",
        &["disabled"],
    );
    refused(&job().torch().spawn(), "target.listener", &["libtorch_cpu.so exports rocprofiler_configure"]);
    refused(
        &Install::builder().wheel().build().job().spawn(),
        "target.listener",
        &["librocprofiler-sdk-attach.so does not exist"],
    );
}

#[test]
fn a_stopped_or_traced_job_is_named() {
    let job = Install::new().job().spawn();
    job.signal(Signal::SIGSTOP);
    wait_until("the job to stop", || job.threads().iter().all(|thread| thread.state() == Some('T')));
    refused(&job, "target.condition", &["is stopped", "kill -CONT"]);
    job.signal(Signal::SIGCONT);
    let _tracer = Bystander::tracer(job.pid());
    refused(&job, "target.condition", &["traced by tracer"]);
}

#[test]
fn an_open_session_and_frozen_settings_are_seen() {
    let job = Install::new().job().spawn();
    let _started = start(&job).env("ROCPROF_KERNEL_TRACE", "1").exits(0);
    refused(&job, "target.session", &["rocattach stop"]);
    crate::support::stop(&job).exits(0);
    examine(&job, |run| run.args("--only environ")).has("target.settings", "pass", &["--kernel-trace"]).has(
        "environ.tool-libraries",
        "pass",
        &[],
    );
    refused_with(
        &job,
        |run| run.env("ROCPROF_MEMORY_COPY_TRACE", "1"),
        "target.settings",
        &["MEMORY_COPY_TRACE: was unset"],
    );
}

#[test]
fn without_a_helper_thread_a_sleeping_one_is_needed() {
    let rocm = Install::builder().rocm_7_2().build();
    examine(&rocm.job().spawn(), |run| run).has("target.thread", "pass", &["a thread of ours"]);
    refused(&rocm.job().never_sleeps().spawn(), "target.thread", &["safe to borrow"]);
}

#[test]
fn the_tool_must_be_visible_and_loadable() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    refused_with(&job, |run| run.args("-t /no/such.so"), "target.tool", &["cannot see"]);
    refused_with(&job, |run| run.args("--rocm-root /no/such"), "target.tool", &["--rocm-root"]);
    examine(&job, |run| run.args("--only install --rocm-root /no/such")).fails_only("install.root", &[]);
    let undetachable = Cc::library("libtool.so", "void *rocprofiler_configure(void) { return 0; }").build();
    assert_eq!(examine(&job, |run| run.arg("-t").arg(&undetachable)).with("warn"), ["target.tool"]);
    std::fs::write(rocm.tool_file(), "damaged").unwrap();
    refused(&job, "target.tool", &["cannot load"]);
}

#[test]
fn an_unwritable_output_is_one_failure() {
    let job = Install::new().job().spawn();
    refused_with(&job, |run| run.args("-d /dev/null/out"), "target.output", &["cannot write results"]);
    examine(&job, |run| run.args("--only filesystem -d /dev/null/out/")).fails_only("target.output", &[]);
    refused_with(&job, |run| run.env("ROCPROF_TMPDIR", "/dev/null"), "target.output", &["temporary"]);
}

#[test]
fn several_workers_are_one_line_that_names_the_one_in_trouble() {
    let job = Install::new().job().launcher(3).spawn();
    let stopped = &job.workers()[1];
    stopped.signal(Signal::SIGSTOP);
    wait_until("the worker to stop", || stopped.threads().iter().all(|thread| thread.state() == Some('T')));
    let report = examine(&job, |run| run);
    let each = &report.fails_only("target.condition", &[]).get("target.condition")["processes"];
    assert_eq!([0, 1, 2].map(|n| each[n]["status"].as_str().unwrap()), ["pass", "fail", "pass"]);
    let machine = Machine::bare();
    let text = machine.doctor(&format!("--only target -p {}", job.pid())).exits(1).stdout;
    assert!(text.contains(&format!("Of 3 processes, this concerns pid {}.", stopped.pid())), "{text}");

    let second = &job.workers()[2];
    second.signal(Signal::SIGSTOP);
    wait_until("the worker to stop", || second.threads().iter().all(|thread| thread.state() == Some('T')));
    let text = machine.doctor(&format!("--only target -p {}", job.pid())).exits(1).stdout;
    assert_eq!(text.matches("is stopped").count(), 1, "{text}");
    second.signal(Signal::SIGCONT);
    stopped.signal(Signal::SIGCONT);
}

fn hip() -> Cc {
    Cc::library("libamdhip64.so.7", "int hip;").soname("libamdhip64.so.7")
}

#[test]
fn a_library_from_another_install_is_named_with_what_put_it_there() {
    const ID: &str = "target.one-install";
    let (rocm, other) = (Install::new(), Machine::bare());
    other.library("lib/libamdhip64.so.7", hip());
    let (lib, file) = (other.text("lib"), other.text("lib/libamdhip64.so.7"));
    let user =
        |flags: &[String]| Cc::library("libuser.so", "int user;").link(hip().build()).flags(flags).build();
    let by = |preload: &std::ffi::OsStr, path: &str| {
        examine(&rocm.job().env("LD_PRELOAD", preload).env("LD_LIBRARY_PATH", path).spawn(), |run| run)
    };

    by(file.as_ref(), "").has(
        ID,
        "warn",
        &[&format!("HIP: {file}, by LD_PRELOAD"), "librocprofiler-register.so.0.6.0, by the RPATH of"],
    );
    by(user(&[]).as_ref(), &lib).has(ID, "warn", &[&format!("HIP: {file}, by LD_LIBRARY_PATH")]);
    for (tags, via) in [("disable", "RPATH"), ("enable", "RUNPATH")] {
        let user = user(&[format!("-Wl,--{tags}-new-dtags,-rpath,{lib}")]);
        by(user.as_ref(), "").has(ID, "warn", &[&format!("HIP: {file}, by the {via} of {}", user.display())]);
    }
}

#[test]
fn a_hip_runtime_without_registration_warns() {
    let rocm = Install::new();
    let with =
        |hip: Cc| examine(&rocm.job().env("LD_PRELOAD", hip.build_into(rocm.lib())).spawn(), |run| run);
    with(hip()).has("target.registration", "warn", &["HIP runtime", "by LD_PRELOAD"]).has(
        "target.one-install",
        "pass",
        &[],
    );
    with(hip().link(rocm.register_file())).has(
        "target.registration",
        "pass",
        &["links the register library"],
    );
}

#[test]
#[ignore = "needs root"]
fn another_user_s_job_is_checked_as_that_user_and_its_code_is_not_run() {
    need_root();
    let (machine, rocm) = (Machine::with_gpu(), Install::new());
    machine.chmod("dev/kfd", 0o660);
    let job = rocm.job().uid(4242).spawn();
    let report = machine.doctor(&format!("--pid {}", job.pid())).report();
    report.has("driver.access", "fail", &["the job may not"]).has(
        "runtime.load",
        "skip",
        &["none of it is run"],
    );
    machine
        .unprivileged(&format!("--only target,install --pid {}", job.pid()))
        .report()
        .fails_only("target.process", &["another user"]);
}

fn assert_checked_from_inside(report: &DoctorJson) {
    assert_eq!(
        (&report.0["rocm"]["root"], &report.0["rocm"]["kind"]),
        (&"/opt/rocm-7.2.4".into(), &"system_packages".into())
    );
    report.has("target.output", "pass", &[]).has("install.tool", "pass", &[RootFs::LIB]);
    report.has("runtime.load", "skip", &["none of it is run"]).has(
        "driver.device",
        "fail",
        &["the job's view"],
    );
}

#[test]
#[ignore = "needs root"]
fn a_job_with_its_own_root_needs_no_rocm_on_the_host() {
    need_root();
    let job = Install::builder().root_fs().unshared_job().spawn();
    assert_checked_from_inside(&crate::support::rocattach(format!("doctor --pid {}", job.pid())).report());
}

#[test]
#[ignore = "needs Docker"]
fn a_container_is_checked_by_name_and_a_paused_one_is_frozen() {
    let job = Image::import(&Install::builder().root_fs()).job().spawn();
    let examine =
        || crate::support::rocattach(format!("doctor --container {}", job.container().name())).report();
    assert_checked_from_inside(examine().has("container.detected", "pass", &["Docker"]));
    job.container().docker("pause");
    let report = examine();
    job.container().docker("unpause");
    report.has("target.condition", "fail", &["frozen", "docker unpause"]);
}

#[test]
fn the_report_leads_with_the_verdict_and_folds_what_a_capture_does_not_need() {
    let (rocm, machine) = (Install::new(), Machine::with_gpu());
    let text = |job: &elf_fixtures::Job, options: &str| {
        let ran = machine.doctor(&format!("-p {} {options}", job.pid())).run();
        ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let job = rocm.job().spawn();
    let usual = text(&job, "");
    assert!(usual.starts_with(&format!("Job pid {} can be attached to.", job.pid())), "{usual}");
    assert!(usual.contains("parts that a capture does not need: "), "{usual}");
    for id in ["install.kokkos", "tools.rocpd"] {
        assert!(!usual.contains(id) && text(&job, "-v").contains(id), "{usual}");
    }
    assert!(text(&job, "--only tools").contains("tools.rocpd"));
    assert!(!text(&job, "--only target.opt-in").contains("can be attached"));

    let job = rocm.job().not_opted_in().spawn();
    let verdict = format!("Job pid {0} cannot be attached to: pid {0} did not opt in", job.pid());
    assert!(text(&job, "").starts_with(&verdict), "{}", text(&job, ""));
}
