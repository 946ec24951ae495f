//! The stand-in register library and AMD's give the same answers, and die in the same ways.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use elf_fixtures::{Cc, Install, InstallBuilder, Job, LONGEST_WAIT, files_under};
use nix::sys::signal::Signal;

/// Runs each case against both libraries.
macro_rules! against_both {
    ($($case:ident),* $(,)?) => {
        mod stand_in {
            $(#[test]
            fn $case() {
                super::$case(super::Install::builder());
            })*
        }
        mod amd {
            $(#[test]
            #[ignore = "needs ROCATTACH_TEST_AMD_ROOT"]
            fn $case() {
                super::$case(super::Install::builder().amd_register());
            })*
        }
    };
}

against_both! {
    keeps_no_state,
    remembers_the_path_as_a_string,
    applies_the_buffer_last,
    reports_a_failed_attach_but_no_failed_detach,
    reports_an_sdk_without_entry_points,
    crashes_without_a_listener,
    listens_only_once_hsa_registers,
    aborts_without_the_sdk,
    aborts_on_a_null_path,
    finds_only_unversioned_names,
    aborts_on_an_empty_boolean,
    sets_its_loggers_variables,
    needs_its_variables_only_for_the_first_attach,
    starts_late_without_kernels,
    starts_late_with_an_sdk_that_cannot_detach,
    loads_nothing_into_a_job_that_started_the_sdk,
}

/// The answer, or the signal that the job died of.
fn outcome(job: &Job, command: &str) -> String {
    job.try_ask(command, LONGEST_WAIT).unwrap_or_else(|_| {
        let signal = job.wait().signal().expect("a fatal signal");
        Signal::try_from(signal).unwrap().to_string()
    })
}

fn attach(rocm: &Install, job: &Job, settings: &str) -> String {
    outcome(job, &format!("attach {} {settings}", rocm.tool().display()))
}

fn start(install: InstallBuilder) -> (Install, Job) {
    let rocm = install.build();
    let job = rocm.job().spawn();
    (rocm, job)
}

fn keeps_no_state(install: InstallBuilder) {
    let (rocm, job) = start(install);
    assert_eq!(job.ask("detach"), "1");
    assert_eq!([attach(&rocm, &job, ""), attach(&rocm, &job, "")], ["0", "0"]);
    assert_eq!([job.ask("detach"), job.ask("detach")], ["0", "0"]);
    assert_eq!(job.calls(), ["attach", "attach", "detach", "detach"]);
}

fn remembers_the_path_as_a_string(install: InstallBuilder) {
    let (rocm, job) = start(install);
    assert_eq!(attach(&rocm, &job, ""), "0");
    assert_eq!(job.ask(&format!("attach {} A=1", rocm.tool_file().display())), "8");
    assert_eq!(job.getenv("A"), None);
}

fn applies_the_buffer_last(install: InstallBuilder) {
    let (rocm, job) = start(install);
    let tool = rocm.tool().display().to_string();
    assert_eq!(job.ask(&format!("attach /absent.so ROCP_TOOL_LIBRARIES={tool}")), "0");
    assert_eq!(job.ask("detach"), "0");
    assert_eq!(job.getenv("ROCP_TOOL_LIBRARIES"), Some(tool));
    assert_eq!(job.getenv("ROCPROFILER_REGISTER_TOOL_ATTACHED").unwrap(), "1");
    assert_eq!(attach(&rocm, &job, ""), "8");
    assert_eq!(job.ask("attach /absent.so"), "0");
    assert_eq!(job.getenv("ROCP_TOOL_LIBRARIES").unwrap(), "/absent.so");
}

fn reports_a_failed_attach_but_no_failed_detach(install: InstallBuilder) {
    let (rocm, job) = start(install);
    assert_eq!(attach(&rocm, &job, "ROCP_STANDIN_ATTACH=fail ROCP_STANDIN_DETACH=fail"), "6");
    assert_eq!(job.ask("attach /other.so"), "8");
    assert_eq!(job.ask("detach"), "0");
}

fn reports_an_sdk_without_entry_points(install: InstallBuilder) {
    for (result, code) in [(0, "1"), (1, "6")] {
        let (rocm, job) = start(install);
        let source = format!("int rocprofiler_set_api_table(void) {{ return {result}; }}");
        fs::copy(Cc::library("sdk.so", &source).build(), rocm.sdk_file()).unwrap();
        assert_eq!(attach(&rocm, &job, ""), code);
        assert_eq!(job.ask("detach"), "1");
    }
}

fn crashes_without_a_listener(install: InstallBuilder) {
    let rocm = install.build();
    for job in [
        rocm.job().not_opted_in(),
        rocm.job().not_opted_in().env("LD_PRELOAD", rocm.attach_file()),
        rocm.job().env("ROCPROFILER_REGISTER_ENABLED", "0"),
        rocm.job().env("ROCP_TOOL_LIBRARIES", rocm.tool()),
        rocm.job().env("ROCPROFILER_REGISTER_LIBRARY", rocm.sdk_file()),
        rocm.job().env("ROCPROFILER_REGISTER_FORCE_LOAD", "1"),
        rocm.job().torch(),
        rocm.job().torch().env("ROCPROFILER_REGISTER_FORCE_LOAD", "0"),
    ] {
        assert_eq!(attach(&rocm, &job.spawn(), ""), "SIGSEGV", "{job:?}");
        assert_eq!(outcome(&job.spawn(), "detach"), "SIGSEGV", "{job:?}");
    }
}

fn listens_only_once_hsa_registers(install: InstallBuilder) {
    let rocm = install.build();
    let job = rocm.job().delay_init().spawn();
    assert_eq!(job.ask("register hip"), "1");
    assert_eq!(attach(&rocm, &job, ""), "SIGSEGV");

    let job = rocm.job().delay_init().spawn();
    assert_eq!([job.ask("register hip"), job.ask("register hsa")], ["1", "1"]);
    assert_eq!(attach(&rocm, &job, ""), "0");
}

fn aborts_without_the_sdk(install: InstallBuilder) {
    let (rocm, job) = start(install);
    assert_eq!(attach(&rocm, &job, "ROCPROFILER_REGISTER_LIBRARY=/absent.so"), "SIGABRT");
    assert_eq!(attach(&rocm, &rocm.job().spawn(), "ROCPROFILER_REGISTER_FORCE_LOAD=0"), "1");

    fs::copy(Cc::library("sdk.so", "int unrelated;").build(), rocm.sdk_file()).unwrap();
    assert_eq!(attach(&rocm, &rocm.job().spawn(), ""), "SIGABRT");
    fs::remove_file(rocm.sdk_file()).unwrap();
    assert_eq!(attach(&rocm, &rocm.job().spawn(), ""), "SIGABRT");
}

fn aborts_on_a_null_path(install: InstallBuilder) {
    let (rocm, job) = start(install);
    assert_eq!(outcome(&job, "attach NULL"), "SIGABRT");

    let job = rocm.job().spawn();
    assert_eq!(attach(&rocm, &job, ""), "0");
    assert_eq!(outcome(&job, "attach NULL"), "SIGSEGV");
}

fn finds_only_unversioned_names(install: InstallBuilder) {
    let (rocm, job) = start(install.wheel());
    assert_eq!(attach(&rocm, &job, ""), "SIGSEGV");

    rocm.link_unversioned(&rocm.attach_file());
    assert_eq!(attach(&rocm, &rocm.job().spawn(), ""), "SIGABRT");
    let rescue = format!("ROCPROFILER_REGISTER_LIBRARY={}", rocm.sdk_file().display());
    assert_eq!(attach(&rocm, &rocm.job().spawn(), &rescue), "0");
}

fn aborts_on_an_empty_boolean(install: InstallBuilder) {
    let rocm = install.build();
    for (name, expected) in [
        ("ROCP_TOOL_ATTACH", "SIGABRT"),
        ("ROCPROFILER_REGISTER_ENABLED", "SIGABRT"),
        ("ROCPROFILER_REGISTER_FORCE_LOAD", "SIGABRT"),
        ("ROCPROFILER_REGISTER_TOOL_ATTACHED", "ready"),
        ("ROCPROFILER_REGISTER_LIBRARY", "ready"),
        ("ROCP_TOOL_LIBRARIES", "ready"),
    ] {
        assert_eq!(outcome(&rocm.job().delay_init().env(name, "").spawn(), "init"), expected, "{name}");
    }
    assert_eq!(attach(&rocm, &rocm.job().spawn(), "ROCPROFILER_REGISTER_FORCE_LOAD="), "SIGABRT");
}

fn sets_its_loggers_variables(install: InstallBuilder) {
    let job = install.build().job().delay_init().spawn();
    let before = job.environ();
    job.init();
    let added: Vec<_> = job.environ().into_keys().filter(|name| !before.contains_key(name)).collect();
    assert_eq!(
        added,
        ["GLOG_alsologtostderr", "GLOG_logtostderr", "GLOG_minloglevel", "GLOG_stderrthreshold"]
    );
}

fn needs_its_variables_only_for_the_first_attach(install: InstallBuilder) {
    let (rocm, job) = start(install);
    for _ in 0..2 {
        assert_eq!(attach(&rocm, &job, ""), "0");
        job.ask("setenv ROCP_TOOL_LIBRARIES ");
        job.ask("setenv ROCPROFILER_REGISTER_LIBRARY ");
        job.ask("setenv ROCPROFILER_REGISTER_TOOL_ATTACHED 0");
        assert_eq!(job.ask("detach"), "0");
    }
    assert_eq!(job.calls(), ["attach", "detach"].repeat(2));
}

const INVOKE_ALL: &str = "call rocprofiler_register_invoke_all_registrations";

fn start_late(install: InstallBuilder) -> Job {
    let rocm = install.build();
    let job = rocm.job().not_opted_in().env("ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC", "1").spawn();
    assert_eq!(job.ask(INVOKE_ALL), "0");
    assert_eq!(job.ask("dlsym rocprofiler_set_api_table"), "0x0", "no tool is named yet");
    job.ask(&format!("setenv ROCP_TOOL_LIBRARIES {}", rocm.tool().display()));
    assert_eq!(job.ask(INVOKE_ALL), "0");
    job
}

fn starts_late_without_kernels(install: InstallBuilder) {
    let job = start_late(install);
    for _ in 0..2 {
        assert_eq!(job.ask("call rocprofiler_attach"), "0");
        for _ in 0..8 {
            job.ping();
        }
        assert_eq!(job.ask("call rocprofiler_detach"), "0");
    }
    let files = files_under(job.cwd());
    assert_eq!(files.len(), 2);
    for file in files {
        let trace = fs::read_to_string(file).unwrap();
        assert!(trace.contains("hipLaunchKernel") && !trace.contains("KERNEL_DISPATCH"), "{trace}");
    }
    assert_eq!(job.count("table-again"), 0);
    assert_eq!(job.ask(INVOKE_ALL), "0");
    assert_eq!(job.count("table-again"), 1);
    assert_eq!(outcome(&job, "detach"), "SIGSEGV");
}

fn starts_late_with_an_sdk_that_cannot_detach(install: InstallBuilder) {
    let job = start_late(install.sdk_without_attach());
    assert_eq!([job.ask("call rocprofiler_attach"), job.ask("call rocprofiler_detach")], ["undefined"; 2]);
    assert!(job.finish().success());
    assert_eq!(files_under(job.cwd()).len(), 1, "it recorded until the exit");
}

fn loads_nothing_into_a_job_that_started_the_sdk(install: InstallBuilder) {
    let rocm = install.build();
    let job = rocm.job().starts_sdk().spawn();
    assert_eq!(job.getenv("ROCPROFILER_REGISTER_FORCE_LOAD").unwrap(), "1");
    assert!(job.getenv("ROCPROFILER_REGISTER_LIBRARY").unwrap().contains("librocprofiler-sdk.so"));
    assert_eq!([attach(&rocm, &job, ""), job.ask("detach")], ["0", "0"]);
    assert!(job.calls().is_empty());
    assert!(!String::from_utf8_lossy(&job.maps()).contains("sdk-tool"));

    let job = rocm.job().starts_sdk().delay_init().spawn();
    job.init();
    assert_eq!(attach(&rocm, &job, ""), "SIGSEGV", "it does not listen");
}

/// AMD reports this of its own builds. Debian's 7.2.4 adds no such mappings.
#[test]
fn the_stand_in_maps_itself_again_once() {
    let (rocm, job) = start(Install::builder());
    let own_lines = || {
        let maps = String::from_utf8(job.maps()).unwrap();
        let lines = maps.lines().filter(|line| line.contains("librocprofiler-register"));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let before = own_lines();
    attach(&rocm, &job, "");
    let after = own_lines();
    assert!(after.len() > before.len() && after.ends_with(&before), "{before:#?} {after:#?}");
    assert!(!after[0].contains(" 00000000 "), "{after:#?}");

    job.ask("detach");
    attach(&rocm, &job, "");
    assert_eq!(own_lines(), after);
}
