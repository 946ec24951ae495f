//! Choosing checks, the forms of the report, and the exit codes.

use std::fs;

use elf_fixtures::{Install, files_under};

use super::machine::{Doctor, Machine, ROCM};
use crate::support::rocattach;

#[test]
fn every_check_passes_on_a_sound_machine_with_a_sound_job() {
    let machine = Machine::new();
    let report = machine.doctor("--run-smoke-test").report();
    // How full this machine's disk is, is not the test's to say.
    let is_excused = |id: &str| id.starts_with("target.") || id == "filesystem.space";
    for check in report.checks().iter().filter(|check| !is_excused(check["id"].as_str().unwrap())) {
        assert_eq!(check["status"], "pass", "{check:#}");
    }
    assert_eq!(report.checks().len(), rocattach("doctor --list-checks").report().checks().len());

    let job = Install::new().job().spawn();
    let report = machine.check(&format!("target --pid {}", job.pid()));
    assert_eq!(report.with("pass").len(), report.checks().len(), "{:#}", report.0);
}

#[test]
fn no_gpu_and_no_rocm_are_two_red_lines_and_nothing_else() {
    let machine = Machine::bare();
    let report = machine.doctor("--skip filesystem.space").report();
    assert_eq!((report.with("fail"), report.with("warn")), (vec!["install.root", "driver.device"], vec![]));
    report.has("install.tool", "skip", &["needs install.root"]).has(
        "driver.topology",
        "skip",
        &["needs driver.device"],
    );

    let text = machine.doctor("").exits(1).stdout;
    assert_eq!(text.matches("FAIL").count(), 2, "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(text.contains("\nFixes\n") && text.contains("\n    sudo modprobe amdgpu\n"), "{text}");
}

#[test]
fn the_json_has_its_promised_fields_under_each_spelling() {
    let machine = Machine::new();
    for spelling in ["--json", "--format json", "--format=JSON"] {
        let json = machine.doctor(&format!("--only install.sdk {spelling}")).exits(0).json();
        assert_eq!((&json["schema_version"], &json["rocm"]["kind"]), (&1.into(), &"system_packages".into()));
        let check = &json["checks"][1];
        assert_eq!(
            (&check["id"], &check["status"], &check["probe"]),
            (&"install.sdk".into(), &"pass".into(), &"passive".into())
        );
        assert_eq!(check["prerequisites"][0], "install.root");
    }
    assert_eq!(rocattach("--doctor --only container.detected --json").exits(0).json()["command"], "doctor");
}

#[test]
fn only_brings_in_prerequisites_and_skip_wins() {
    let machine = Machine::new();
    assert_eq!(
        machine.check("driver.topology").with("pass"),
        ["driver.device", "driver.amdgpu", "driver.topology"]
    );
    let report = machine.check("driver.topology --skip driver.amdgpu");
    report.has("driver.amdgpu", "skip", &["--skip"]).has("driver.topology", "skip", &["needs driver.amdgpu"]);
    assert!(machine.doctor("").report().checks().iter().all(|check| check["group"] != "smoke"));
}

#[test]
fn patterns_work_as_people_type_them() {
    let machine = Machine::bare();
    for typed in ["ptrace.yama,environ.hsa-tools", " PTRACE.Yama, environ.hsa_tools ", "*.y?ma e*hsa*"] {
        assert_eq!(
            machine.doctor("--only").arg(typed).report().with("pass"),
            ["ptrace.yama", "environ.hsa-tools"]
        );
    }
    assert_eq!(machine.check("ptrace. --only container/").checks().len(), 8);
}

#[test]
fn a_pattern_that_matches_nothing_is_an_error() {
    rocattach("doctor --only driver,drivr")
        .exits(2)
        .says(&["--only 'drivr' matches no check", "ptrace, target"]);
    rocattach("doctor --skip x*").exits(2).says(&["--skip 'x*'"]);
    rocattach("doctor --only").arg("").exits(2).says(&["matches no check"]);
    assert_eq!(rocattach("doctor --json --only x").exits(2).json()["exit_code"], 2);
}

#[test]
fn the_list_shows_each_probe_class_and_runs_nothing() {
    let text = rocattach("doctor --list-checks -v").exits(0).stdout;
    let line = |id: &str| text.lines().find(|line| line.starts_with(id)).unwrap();
    assert!(line("driver.device").contains("passive") && line("runtime.load").contains("process"));
    assert!(line("smoke.gpu").contains(" gpu ") && text.contains("needs install.root"));
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
}

#[test]
fn text_is_quiet_where_all_is_well() {
    let machine = Machine::new();
    let text = |arguments| machine.doctor(arguments).exits(0).stdout;
    assert_eq!(text("--only driver"), "pass  driver: all 8 checks\n\n8 passed.\n");
    assert_eq!(text("--only driver -q"), "");
    assert!(text("--only driver -v").contains("pass  driver.topology: 1 GPU: gfx942\n"));
    machine.remove(&format!("{ROCM}/bin/rocpd"));
    assert!(text("--only tools -q").starts_with("warn  tools.rocpd: rocpd is missing\n"));
}

#[test]
fn the_copy_in_a_file_and_no_color_have_no_colour() {
    let machine = Machine::bare();
    let coloured = |arguments| machine.doctor(arguments).env("CLICOLOR_FORCE", "1").exits(1);
    let ran = coloured("--only driver --output report.txt");
    assert!(ran.stdout.contains('\x1b'));
    let plain = coloured("--only driver --no-color").stdout;
    assert!(!plain.contains('\x1b'));
    assert_eq!(fs::read_to_string(ran.cwd().join("report.txt")).unwrap(), plain);
    machine.doctor("--only ptrace --output no/such/file").exits(2).says(&["cannot write the report"]);
}

#[test]
fn a_run_leaves_no_file_behind() {
    let machine = Machine::new();
    let before = files_under(machine.path(""));
    let ran = machine.doctor("--run-smoke-test -d a/b").env("TMPDIR", machine.path("dev")).exits(0);
    assert_eq!(fs::read_dir(ran.cwd()).unwrap().count(), 0);
    assert_eq!(files_under(machine.path("")), before);
    assert_eq!(fs::read_dir(machine.path("dev")).unwrap().count(), 2);
}

#[test]
fn a_directory_that_cannot_be_written_is_named() {
    let machine = Machine::bare();
    machine.write("closed/file", "");
    machine.chmod("closed", 0o555);
    let closed = machine.text("closed");
    let run = |arguments: &str| machine.unprivileged(&format!("--only filesystem {arguments}"));
    run(&format!("-d {closed}/new/"))
        .report()
        .fails_only("filesystem.output", &[&closed, "Permission denied"]);
    run(&format!("-d {closed}/file")).report().fails_only("filesystem.output", &["Not a directory"]);
    run("").env("ROCPROF_OUTPUT_PATH", &closed).report().fails_only("filesystem.output", &[]);
    run("").env("ROCPROF_TMPDIR", &closed).report().fails_only("filesystem.temporary", &["ROCPROF_TMPDIR"]);
    run("").env("TMPDIR", "/no/such").report().has("filesystem.temporary", "warn", &["/no/such"]);
    run("-d new/%hostname%").report().has("filesystem.output", "pass", &["/new can be created"]);
    machine.chmod("closed", 0o755);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_fails() {
    crate::support::need_root();
    let machine = Machine::bare();
    let mut command = std::process::Command::new("/usr/bin/unshare");
    let script = r#"mkdir small && mount -t tmpfs -o size=1m none small && exec "$@""#;
    command.args(["--mount", "/bin/sh", "-c", script, "sh", crate::support::BINARY]);
    let run = machine.through(command, "--only filesystem -d small").env("PATH", "/usr/bin:/bin");
    run.report().fails_only("filesystem.space", &["only 1 MB"]);
}
