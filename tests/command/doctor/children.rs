//! The checks that start a process: loading libraries, AMD's programs, Python and the smoke test.

use elf_fixtures::{Cc, Process, wait_for, wait_until};
use nix::sys::signal::Signal;

use super::machine::{Doctor, DoctorJson, Machine, ROCM};

const LOAD: &str = "runtime.load";
const HIP: &str = "opt/rocm-7.2.4/lib/libamdhip64.so.7";
const AVAIL: &str = "opt/rocm-7.2.4/bin/rocprofv3-avail";

fn with_hip(library: Cc) -> Machine {
    let machine = Machine::new();
    machine.library(HIP, library);
    machine
}

fn dependency(soname: &str) -> std::path::PathBuf {
    Cc::library(soname, "int helper(void) { return 1; }").soname(soname).build()
}

#[test]
fn every_missing_dependency_is_named() {
    let source = "int helper(void); int hip(void) { return helper(); }";
    let machine = with_hip(
        Cc::library("libhip.so", source).link(dependency("libone.so.1")).link(dependency("libtwo.so.2")),
    );
    let report = machine.check("runtime");
    report.fails_only(
        LOAD,
        &["libamdhip64.so.7 does not load", "libone.so.1 => not found", "libtwo.so.2", "ldd "],
    );
    assert!(!report.get(LOAD).to_string().contains("undefined"));
    machine.library(HIP, Cc::library("libhip.so", source).link(dependency("libamd_absent.so.3")));
    machine.check("runtime").fails_only(LOAD, &["\"likely\"", "the install is incomplete", "apt install"]);
}

#[test]
fn an_undefined_symbol_is_likely_a_mix_only_when_another_install_is_on_the_path() {
    let machine = with_hip(Cc::library("libhip.so", "int absent(void); int hip(void) { return absent(); }"));
    machine.check(LOAD).fails_only(LOAD, &["undefined symbol: absent", "\"possible\""]);
    machine.write("old/lib/libhsa-runtime64.so.0", "");
    let mixed = machine.doctor("--only runtime").env("LD_LIBRARY_PATH", machine.path("old/lib"));
    mixed.report().fails_only(LOAD, &["\"likely\"", "LD_LIBRARY_PATH mixes in"]);
}

#[test]
fn a_dependency_that_is_too_old_is_traced_to_the_search_path() {
    let versioned = |version: &str| {
        let script = format!("{version} {{ global: helper; }};");
        Cc::library("libdep.so.1", "int helper(void) { return 1; }")
            .soname("libdep.so.1")
            .file("v.map", &script)
            .flags(["-Wl,--version-script=v.map"])
    };
    let machine = with_hip(
        Cc::library("libhip.so", "int helper(void); int hip(void) { return helper(); }")
            .link(versioned("DEP_2").build()),
    );
    machine.library("conda/libdep.so.1", versioned("DEP_1"));
    let run = machine.doctor("--only runtime").env("LD_LIBRARY_PATH", machine.path("conda"));
    run.report().fails_only(LOAD, &["DEP_2", "brings in the older", "out of LD_LIBRARY_PATH"]);
}

#[test]
fn a_corrupt_file_is_named_also_as_a_dependency() {
    let machine = Machine::new();
    let whole = std::fs::read(machine.path(HIP)).unwrap();
    for bytes in [&b"not a library"[..], b"", &whole[..whole.len() / 2]] {
        machine.write(HIP, bytes);
        let report = machine.check("runtime");
        let message = report.fails_only(LOAD, &["libamdhip64.so.7 is c"]).get(LOAD)["message"].to_string();
        assert!(message.contains("corrupt") || message.contains("cut short"));
    }
    machine.library(HIP, Cc::library("libhip.so", "int hip;").link(dependency("libone.so.1")));
    machine.write(&format!("{ROCM}/lib/libone.so.1"), [b'x'; 4096]);
    machine.check("runtime").fails_only(LOAD, &["invalid ELF header", "libone.so.1 is corrupt"]);
}

#[test]
#[cfg_attr(target_feature = "crt-static", ignore = "a static binary cannot dlopen")]
fn a_constructor_that_crashes_or_hangs_costs_one_check() {
    let constructor = |body| {
        Cc::library(
            "libhip.so",
            &format!(
                "#include <stdlib.h>\n#include <unistd.h>\n__attribute__((constructor)) static void start(void) {{ {body} }}"
            ),
        )
    };
    with_hip(constructor("abort();"))
        .check("runtime")
        .fails_only(LOAD, &["libamdhip64.so.7 was ended by SIGABRT"]);
    with_hip(constructor("for (;;) pause();"))
        .check("runtime --timeout 2s")
        .fails_only(LOAD, &["did not end within 2s"]);
}

/// The process whose pid a script writes to `below`.
fn announced(machine: &Machine, below: &str) -> Process {
    let read = || std::fs::read_to_string(machine.path(below)).ok()?.strip_suffix('\n')?.parse().ok();
    Process::new(wait_for("the script's pid", read))
}

#[test]
fn a_time_out_ends_the_whole_tree_and_caps_the_output() {
    let machine = Machine::new();
    let escapee = r#"#include <stdio.h>
        #include <unistd.h>
        int main(int count, char **words) {
            setsid();
            FILE *file = fopen(words[1], "w");
            fprintf(file, "%d\n", getpid());
            fclose(file);
            for (;;) puts("and on");
        }"#;
    machine.script(
        AVAIL,
        &format!("{} {} &\nwait", Cc::program("escapee", escapee).build().display(), machine.text("pid")),
    );
    let report = machine.check("tools --timeout 2s");
    report.has("tools.avail-runs", "warn", &["did not end within", "--timeout"]);
    assert!(report.0.to_string().len() < 10_000);
    let escapee = announced(&machine, "pid");
    wait_until("the grandchild to end", || !escapee.is_alive());
}

#[test]
fn a_child_does_not_outlive_the_doctor() {
    let machine = Machine::new();
    machine.script(AVAIL, &format!("echo $$ > {}\nexec /bin/sleep 600", machine.text("pid")));
    let running = machine.doctor("--only tools --timeout 10m").spawn();
    let child = announced(&machine, "pid");
    running.signal(Signal::SIGTERM);
    wait_until("the child to end", || !child.is_alive());
}

/// Makes `rocprofv3-avail` print its help, and fail at all else with `message`.
fn failing(machine: &Machine, message: &str) {
    machine.script(AVAIL, &format!("[ $1 = --help ] && exit\necho \"{message}\" >&2\nexit 1"));
}

#[track_caller]
fn assert_diagnosed(report: &DoctorJson, id: &str, confidence: &str, cause: &str) {
    let diagnosis = &report.get(id)["diagnoses"][0];
    assert_eq!(diagnosis["confidence"], confidence, "{:#}", report.get(id));
    assert!(diagnosis["cause"].as_str().unwrap().contains(cause), "{diagnosis:#}");
}

#[test]
fn out_of_resources_is_likely_the_device_only_when_that_is_closed() {
    const ID: &str = "tools.avail-runs";
    let machine = Machine::new();
    machine.script(AVAIL, "echo 'hsa_init: HSA_STATUS_ERROR_OUT_OF_RESOURCES' >&2; exit 1");
    let text = || {
        machine.unprivileged("--only tools").exits(0).stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_diagnosed(&machine.unprivileged("--only tools").report(), ID, "possible", "out of memory");
    assert!(
        text().contains("Seen: hsa_init: HSA_STATUS_ERROR_OUT_OF_RESOURCES Possible cause")
            && text().contains("would decide")
    );
    machine.chmod("dev/kfd", 0o000);
    assert_diagnosed(&machine.unprivileged("--only tools").report(), ID, "likely", "may not open /dev/kfd");
    assert!(text().contains("Likely cause"));
}

#[test]
fn known_messages_of_hip_the_sdk_and_python_are_weighed() {
    const ID: &str = "counters.enumeration";
    let machine = Machine::new();
    failing(&machine, "no ROCm-capable device is detected");
    assert_diagnosed(&machine.check(ID), ID, "possible", "no GPU");
    assert_diagnosed(
        &machine.doctor("--only counters").env("HIP_VISIBLE_DEVICES", "-1").report(),
        ID,
        "likely",
        "HIP_VISIBLE_DEVICES",
    );
    failing(&machine, "Device 1 could not be locked for profiling due to lack of permissions");
    assert_diagnosed(&machine.check(ID), ID, "possible", "CAP_PERFMON");
    machine.login(1000, 1000, &[], 0);
    assert_diagnosed(&machine.check(ID), ID, "likely", "lacks CAP_PERFMON");
    failing(&machine, "ModuleNotFoundError: No module named 'rocprofv3'");
    assert_diagnosed(&machine.check(ID), ID, "likely", "lacks its rocprofv3 package");
    failing(&machine, "something new");
    machine.check(ID).has(ID, "warn", &["exited with 1", "Its last line: something new"]);
}

#[test]
fn an_empty_listing_is_no_success() {
    let machine = Machine::new();
    machine.script(AVAIL, "echo 'no GPU: here'");
    machine
        .check("counters,smoke.gpu")
        .has("counters.enumeration", "warn", &["no counter"])
        .fails_only("smoke.gpu", &["no GPU"]);
}

#[test]
fn rocprofv3_runs_a_program_with_none_of_our_settings() {
    let machine = Machine::new();
    let rocprofv3 = format!("{ROCM}/bin/rocprofv3");
    machine.script(
        &rocprofv3,
        r#"[ -z "$ROCPROF_STATS$HSA_TOOLS_LIB" ] && : > "$3/results.db" && shift 4 && exec "$@""#,
    );
    let run = machine.doctor("--only smoke.rocprofv3").env("ROCPROF_STATS", "1").env("HSA_TOOLS_LIB", "x");
    run.report().has("smoke.rocprofv3", "pass", &[]);
    machine.script(&rocprofv3, "exit 3");
    machine.check("smoke.rocprofv3").fails_only("smoke.rocprofv3", &["exited with 3"]);
}

#[test]
fn the_remote_call_is_real() {
    let machine = Machine::bare();
    machine.check("smoke.call").has("smoke.call", "pass", &["getpid ran"]);
    // The machine's own status file hides the filter, so that the call itself runs into it.
    let hindered =
        machine.through(elf_fixtures::deny(&["ptrace"], crate::support::BINARY), "--only smoke.call");
    hindered.report().fails_only("smoke.call", &["no permission to trace"]);
}

#[test]
fn python_only_ever_warns() {
    let machine = Machine::new();
    for module in ["sqlite3", "ctypes", "yaml", "pandas", "otf2", "rocprofv3"] {
        machine.script(
            "usr/bin/python3",
            &format!(r#"[ "$3" != {module} ] || {{ echo "No module named '$3'" >&2; exit 1; }}"#),
        );
        assert_eq!(machine.check("python").with("warn"), [format!("python.{module}")]);
    }
    machine.script("usr/bin/python3", "exit 1");
    assert_eq!(machine.check("python").with("warn"), ["python.interpreter"]);
    machine.remove("usr/bin/python3");
    machine.check("python").has("python.interpreter", "warn", &["no python3"]).has(
        "python.yaml",
        "skip",
        &["python.interpreter"],
    );
}

#[test]
fn nothing_is_run_from_the_working_directory() {
    let machine = Machine::new();
    machine.script("usr/bin/python3", r#"[ "$(pwd)$PYTHONPATH" = //kept ]"#);
    machine.script("here/python3", "exit 1");
    let mut run = machine
        .doctor("--only python")
        .env("PATH", format!(".::{}", machine.text("usr/bin")))
        .env("PYTHONPATH", ".:/kept:");
    run.command.current_dir(machine.path("here"));
    assert_eq!(run.report().with("pass").len(), 7);
}

#[test]
#[ignore = "needs python3"]
fn a_real_python_imports_from_the_install_and_not_from_the_working_directory() {
    let machine = Machine::new();
    machine.write(&format!("{ROCM}/lib/python3/site-packages/rocprofv3/__init__.py"), "");
    machine.write("here/sqlite3.py", "raise SystemExit(1)");
    machine.write("broken/otf2.py", "import no_such_dependency");
    let before = elf_fixtures::files_under(machine.path(""));
    let mut run = machine.doctor("--only python").env("PATH", std::env::var_os("PATH").unwrap());
    run.command.current_dir(machine.path("here")).env("PYTHONPATH", format!(":{}", machine.text("broken")));
    let report = run.args("--rocm-root").arg(machine.path(ROCM)).report();
    report.has("python.sqlite3", "pass", &[]).has("python.rocprofv3", "pass", &[]).has(
        "python.otf2",
        "warn",
        &["no_such_dependency"],
    );
    assert_eq!(elf_fixtures::files_under(machine.path("")), before);
}
