//! Finding ROCm, and the checks that only look at its files.

use elf_fixtures::{Cc, Install};

use super::machine::{Doctor, DoctorJson, Machine, ROCM};

const WHEEL: &str = "venv/lib/python3.12/site-packages/_rocm_sdk_core";

fn lib(name: &str) -> String {
    format!("{ROCM}/lib/{name}")
}

/// A tree that is just enough to be found.
fn landmark(machine: &Machine, lib: &str) {
    machine.write(&format!("{lib}/librocprofiler-register.so.0"), "");
}

#[track_caller]
fn assert_found(machine: &Machine, report: DoctorJson, root: &str, kind: &str) {
    assert_eq!(
        (&report.0["rocm"]["root"], &report.0["rocm"]["kind"]),
        (&machine.text(root).into(), &kind.into())
    );
}

#[test]
fn installs_are_found_in_the_promised_order_and_classified() {
    let machine = Machine::bare();
    let mut variables = Vec::new();
    let expect = |variables: &[(&str, &str)], root, kind| {
        let run = variables.iter().fold(machine.doctor("--only install.root"), |run, (name, below)| {
            run.env(name, machine.path(below))
        });
        assert_found(&machine, run.report(), root, kind);
    };
    landmark(&machine, "usr/lib/x86_64-linux-gnu");
    expect(&variables, "usr", "distribution");
    landmark(&machine, "opt/rocm/core-7.9/lib");
    landmark(&machine, "opt/rocm/core-7.13/lib");
    expect(&variables, "opt/rocm/core-7.13", "therock_packages");
    landmark(&machine, "opt/rocm/lib");
    expect(&variables, "opt/rocm", "system_packages");
    landmark(&machine, &format!("{WHEEL}/lib"));
    variables.push(("VIRTUAL_ENV", "venv"));
    expect(&variables, WHEEL, "wheel");
    landmark(&machine, "launched/lib64");
    machine.script("launched/bin/rocprofv3", "");
    machine.link(machine.path("launched/bin/rocprofv3"), "usr/bin/rocprofv3");
    expect(&variables, "launched", "standalone");
    for name in ["ROCM_DIR", "ROCM_HOME", "ROCM_PATH"] {
        landmark(&machine, &format!("{name}/lib"));
        variables.push((name, name));
        expect(&variables, name, "standalone");
    }

    let rocm = Install::new();
    let job = rocm.job().spawn();
    let for_job = || {
        machine
            .doctor(&format!("--only install.root -p {}", job.pid()))
            .env("ROCM_PATH", machine.path("ROCM_PATH"))
    };
    assert_eq!(for_job().report().0["rocm"]["root"], rocm.prefix().to_str().unwrap());
    for typed in ["launched", "launched/", "launched/lib64"] {
        assert_found(
            &machine,
            for_job().args("--rocm-root").arg(machine.path(typed)).report(),
            "launched",
            "standalone",
        );
    }
}

#[test]
fn a_wheel_is_found_by_its_launcher_or_its_python() {
    for program in ["rocprofv3", "python3"] {
        let machine = Machine::bare();
        landmark(&machine, &format!("{WHEEL}/lib"));
        machine.script(&format!("venv/bin/{program}"), "exit 1");
        assert_found(
            &machine,
            machine.doctor("--only install.root").env("PATH", machine.path("venv/bin")).report(),
            WHEEL,
            "wheel",
        );
    }
}

#[test]
#[ignore = "needs AMD's register library"]
fn amd_s_register_library_is_checked_in_a_job() {
    let job = Install::builder().amd_register().build().job().spawn();
    let report = Machine::bare().check(&format!("target,install.tool,runtime.register -p {}", job.pid()));
    assert_eq!(report.with("pass").len(), report.checks().len(), "{:#}", report.0);
}

#[test]
fn a_wrong_root_is_named_and_not_replaced() {
    let machine = Machine::new();
    machine.check("install --rocm-root /no/such").fails_only("install.root", &["/no/such does not exist"]);
    machine
        .check(&format!("install --rocm-root {}", machine.text("dev")))
        .fails_only("install.root", &["has no ROCm library"]);
    Machine::bare()
        .doctor("--only install")
        .env("ROCM_PATH", "/no/such")
        .report()
        .fails_only("install.root", &["ROCM_PATH is /no/such"]);
}

#[test]
fn each_missing_file_has_its_check_and_no_other_fails() {
    for (file, id, status) in [
        ("lib/librocprofiler-sdk.so", "install.sdk", "fail"),
        ("lib/librocprofiler-sdk-attach.so", "install.attach", "fail"),
        ("lib/rocprofiler-sdk/librocprofiler-sdk-tool.so", "install.tool", "fail"),
        ("lib/librocprofiler-sdk-roctx.so", "install.roctx", "warn"),
        ("lib/rocprofiler-sdk/librocprofv3-list-avail.so", "install.avail", "warn"),
        ("lib/rocprofiler-sdk/librocprofiler-sdk-tool-kokkosp.so", "install.kokkos", "warn"),
        ("share/rocprofiler-sdk/config.yaml", "install.counter-definitions", "warn"),
        ("lib/libhsa-runtime64.so", "runtime.hsa", "fail"),
        ("lib/libamdhip64.so", "runtime.hip", "warn"),
        ("lib/librocprofiler-register.so", "runtime.register", "fail"),
        ("lib/librocprof-trace-decoder.so", "runtime.decoder", "warn"),
        ("bin/rocprofv3-avail", "tools.rocprofv3-avail", "warn"),
        ("bin/rocprof-attach", "tools.rocprof-attach", "warn"),
        ("bin/rocpd", "tools.rocpd", "warn"),
    ] {
        let machine = Machine::new();
        machine.remove(&format!("{ROCM}/{file}"));
        let report = machine.check("install,runtime,tools");
        report.has(id, status, &[file.rsplit('/').next().unwrap()]);
        assert_eq!([report.with("fail"), report.with("warn")].concat(), [id]);
    }
}

#[test]
fn a_program_must_be_executable_and_may_have_its_older_name() {
    let machine = Machine::new();
    machine.chmod(&format!("{ROCM}/bin/rocprofv3"), 0o644);
    machine.remove(&format!("{ROCM}/bin/rocprof-attach"));
    machine.script(&format!("{ROCM}/bin/rocprofv3-attach"), "");
    machine.check("tools").has("tools.rocprofv3", "warn", &["chmod +x"]).has(
        "tools.rocprof-attach",
        "pass",
        &[],
    );
}

#[test]
fn the_fix_fits_the_kind_of_install() {
    for (root, fix) in [
        (ROCM, "sudo apt install --reinstall rocprofiler-sdk"),
        ("opt/rocm/core-7.13", "--reinstall amdrocm-core-sdk"),
        (WHEEL, "venv/bin/python3 -m pip install"),
        ("usr", "distribution's package"),
        ("home/rocm", "unpack or build"),
    ] {
        let machine = Machine::bare();
        landmark(&machine, &format!("{root}/lib"));
        machine.write("venv/bin/python3", "");
        let report = machine.check(&format!("install --rocm-root {}", machine.text(root)));
        report.fails_only("install.sdk", &[fix]);
        assert_eq!(report.get("install.sdk").to_string().contains("apt "), root.starts_with("opt"));
    }
    let machine = Machine::bare();
    landmark(&machine, "opt/rocm/lib");
    machine.write("usr/bin/dnf", "");
    machine.check("install").fails_only("install.sdk", &["dnf reinstall rocprofiler-sdk"]);
}

#[test]
fn soversions_and_versions_must_agree() {
    let machine = Machine::new();
    let replace = |name: &str, version: &str| {
        machine.remove(&lib(name));
        machine.write(&lib(&format!("{name}.{version}")), "");
        machine.check("install")
    };
    let tool = "rocprofiler-sdk/librocprofiler-sdk-tool.so";
    replace(tool, "99").fails_only("install.tool", &["soversion 99, and the SDK 1"]).has(
        "install.versions",
        "pass",
        &[],
    );
    replace(tool, "1.3.2").has("install.tool", "pass", &[]).has(
        "install.versions",
        "warn",
        &["1.3.2", "1.1.0"],
    );
    replace(tool, "1").has("install.versions", "pass", &[]);
    machine.library(&lib(tool), Cc::library("libold.so", "int old;").soname("librocprofiler-sdk-tool.so.0"));
    machine.check("install").fails_only("install.tool", &["soversion 0"]);
    replace("librocprofiler-sdk.so", "0.6.0").fails_only("install.sdk", &["too old"]);
}

#[test]
fn another_install_conflicts_and_another_path_to_the_same_does_not() {
    let machine = Machine::new();
    landmark(&machine, "old/lib");
    machine.link(machine.path(lib("librocprofiler-sdk.so.1")), "links/lib/librocprofiler-sdk.so");
    machine.write("hard/lib/readme", "");
    std::fs::hard_link(
        machine.path(lib("librocprofiler-sdk.so.1.1.0")),
        machine.path("hard/lib/librocprofiler-sdk.so.1"),
    )
    .unwrap();
    let with = |name, value: String| {
        machine.doctor("--only install").env("ROCM_PATH", machine.path("opt/rocm")).env(name, value).report()
    };
    let same = ["opt/rocm/lib", "links/lib", "hard/lib/"].map(|below| machine.text(below)).join(":");
    with("LD_LIBRARY_PATH", same).has("install.conflicts", "pass", &[]);
    with("LD_LIBRARY_PATH", format!("/x y:{}", machine.text("old/lib"))).has(
        "install.conflicts",
        "warn",
        &[&machine.text("old"), "export LD_LIBRARY_PATH='/x y'"],
    );
    with("ROCM_HOME", machine.text("old")).has("install.conflicts", "warn", &["export ROCM_HOME="]);
    machine.script("old/bin/rocprofv3", "");
    with("PATH", machine.text("old/bin")).has("install.conflicts", "warn", &["PATH leads to"]);
}

#[test]
fn a_launcher_that_leads_into_another_install_warns() {
    let machine = Machine::new();
    landmark(&machine, "old/lib");
    machine.script("old/bin/rocprofv3", "");
    machine.link(machine.path("old/bin/rocprofv3"), &format!("{ROCM}/bin/rocprofv3"));
    machine.check("install").has(
        "install.launchers",
        "warn",
        &[&format!("leads into {}", machine.text("old"))],
    );
}

#[test]
fn the_metrics_path_is_a_list_that_falls_back_to_the_install() {
    const ID: &str = "install.counter-definitions";
    let machine = Machine::new();
    machine.write("mine/config.yaml", "");
    let with = |list: String| machine.doctor("--only install").env("ROCPROFILER_METRICS_PATH", list).report();
    with(format!("/no/such::{}/", machine.text("mine"))).has(ID, "pass", &["mine/config.yaml"]);
    with("/no/such".into()).has(ID, "warn", &["share/rocprofiler-sdk/config.yaml is used instead"]);
}
