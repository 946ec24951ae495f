//! The environ group, for this login and for a job.

use elf_fixtures::Install;

use super::machine::{Doctor, DoctorJson, Machine};

fn with(variables: &[(&str, &str)]) -> DoctorJson {
    let machine = Machine::bare();
    variables
        .iter()
        .fold(machine.doctor("--only environ"), |run, (name, value)| run.env(name, value))
        .report()
}

#[test]
fn root_on_behalf_of_a_user_gets_a_note() {
    let machine = Machine::bare();
    let sudo = || machine.doctor("--only environ").env("SUDO_USER", "ann").report();
    sudo().has("environ.user", "pass", &[]);
    machine.login(0, 0, &[], 0);
    sudo().has("environ.user", "warn", &["describe root", "sudo -u ann rocattach doctor"]);
    for (login, status) in [("1000", "warn"), ("0", "pass"), ("4294967295", "pass")] {
        machine.write("proc/self/loginuid", login);
        machine.check("environ").has("environ.user", status, &[]);
    }
}

#[test]
fn start_up_tools_warn_and_the_fix_keeps_what_else_is_preloaded() {
    with(&[("LD_PRELOAD", "/no/libjemalloc.so")]).has("environ.preload", "pass", &[]);
    with(&[("LD_PRELOAD", "/no/libjemalloc.so /no/librocprofiler-sdk-tool.so.1")]).has(
        "environ.preload",
        "warn",
        &["export LD_PRELOAD=/no/libjemalloc.so\""],
    );
    with(&[("HSA_TOOLS_LIB", "libx.so")]).has("environ.hsa-tools", "warn", &["unset HSA_TOOLS_LIB"]);
    assert_eq!(with(&[("ROCP_TOOL_LIBRARIES", "libx.so")]).with("warn"), ["environ.tool-libraries"]);
}

#[test]
fn a_beta_feature_needs_its_gate() {
    const GATE: &str = "ROCPROFILER_PC_SAMPLING_BETA_ENABLED";
    let sampling = [
        ("ROCPROF_PC_SAMPLING_METHOD", "host_trap"),
        ("ROCPROF_PC_SAMPLING_UNIT", "time"),
        ("ROCPROF_PC_SAMPLING_INTERVAL", "1"),
    ];
    with(&sampling).fails_only("environ.beta", &[&format!("export {GATE}=1")]);
    with(&[&sampling[..], &[(GATE, "ON")]].concat()).has("environ.beta", "pass", &["PC sampling"]);
}

#[test]
fn settings_are_checked_as_an_attach_checks_them() {
    with(&[("ROCPROF_KERNEL_TRACE", "1")]).has("environ.settings", "pass", &["1 variable"]);
    with(&[("ROCPROF_OUTPUT_FORMAT", "xml")]).fails_only("environ.settings", &["xml"]);
    let job = Install::new().job().spawn();
    let machine = Machine::bare();
    let both = machine
        .doctor(&format!("--only target,environ -p {}", job.pid()))
        .env("ROCPROF_OUTPUT_FORMAT", "xml");
    both.report().fails_only("target.settings", &["xml"]).has("target.tool", "pass", &[]);
    let job = Install::new().job().env("ROCPROF_OUTPUT_FORMAT", "xml").spawn();
    machine
        .check(&format!("target,environ -p {}", job.pid()))
        .fails_only("target.settings", &["its own environment"]);
    with(&[("ROCPROFILER_REGISTER_LIBRARY", "/x")]).has("environ.settings", "warn", &["not forwarded"]);
}

#[test]
fn masks_hide_every_gpu_by_rocm_s_rules() {
    const NAMES: [&str; 3] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    let masks = |values: [Option<&str>; 3]| {
        with(
            &NAMES
                .into_iter()
                .zip(values)
                .filter_map(|(name, value)| Some((name, value?)))
                .collect::<Vec<_>>(),
        )
    };
    for (values, hiding) in [
        ([Some("-1"), None, None], Some(0)),
        ([Some(""), None, None], Some(0)),
        ([Some("-1"), Some("0"), None], Some(0)),
        ([None, Some("-1"), Some("0")], Some(1)),
        ([None, None, Some("-1")], Some(2)),
        ([None, Some(""), Some("-1,0")], Some(2)),
        ([None, Some("0"), Some("-1")], None),
        ([None, Some(""), Some("")], None),
        ([Some("0,-1"), None, None], None),
    ] {
        match hiding {
            Some(n) => masks(values).fails_only("environ.visibility", &[&format!("{} hides", NAMES[n])]),
            None => masks(values).has("environ.visibility", "pass", &[]),
        };
    }
    masks([Some("0"), Some("-1"), Some("")]).has(
        "environ.visibility",
        "fail",
        &[&format!("unset {}", NAMES.join(" "))],
    );
}

#[test]
fn a_job_is_checked_by_its_live_variables_and_its_secrets_stay_its_own() {
    let builder = Install::new().job().env("HIP_VISIBLE_DEVICES", "-1").env("HSA_TOOLS_LIB", "a\x1b[2Jb");
    let job = builder
        .env("HF_TOKEN", "s3cret")
        .env("SUDO_USER", "s3cret")
        .env("PYTHONPATH", "/s3cret")
        .wipes_environ()
        .spawn();
    let machine = Machine::new();
    let arguments = format!("-v --pid {}", job.pid());
    machine.doctor(&arguments).report().has("environ.visibility", "fail", &["start the job again"]);
    for form in ["", "--json"] {
        let ran = machine.doctor(&arguments).args(form).exits(1);
        assert!(ran.stdout.contains("x1b[2Jb") && !ran.stdout.contains('\x1b'), "{}", ran.stdout);
        assert!(!ran.stdout.contains("s3cret") && ran.stderr.is_empty());
    }
}
