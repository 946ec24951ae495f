//! The stand-in register library and AMD's give the same answers, and die in the same ways.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use elf_fixtures::{Cc, Install, InstallBuilder, Job, LONGEST_WAIT};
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
