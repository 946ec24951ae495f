//! What an earlier attach leaves in a job: that it is known, and which settings stay.

use std::fs;

use crate::support::{capture, start, stop};
use elf_fixtures::{Install, Job};

const FORGETTING: [&str; 4] = [
    "clearenv",
    "unsetenv ROCPROFILER_REGISTER_TOOL_ATTACHED",
    "unsetenv ROCP_TOOL_LIBRARIES",
    "unsetenv ROCPROF_KERNEL_TRACE",
];

#[test]
fn we_detach_what_we_attached_whatever_the_job_unsets() {
    for forget in FORGETTING {
        let job = Install::new().job().spawn();
        let started = start(&job).args("--kernel-trace").exits(0);
        job.ask(forget);
        stop(&job).exits(0);
        assert_eq!(job.calls(), ["attach", "detach"], "{forget}");
        assert_eq!(started.files().len(), 1, "{forget}");
    }
}

#[test]
fn the_first_settings_are_known_whatever_the_job_unsets() {
    for forget in FORGETTING {
        let job = Install::new().job().spawn();
        capture(&job).args("--kernel-trace").exits(0);
        job.ask(forget);
        capture(&job).args("--hip-trace").exits(3);
        assert_eq!(capture(&job).args("--kernel-trace").exits(0).files().len(), 1, "{forget}");
        job.assert_healthy();
    }
}

#[test]
fn a_loaded_sdk_is_a_sign_of_an_earlier_attach() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    assert_eq!(job.ask(&format!("attach {} ROCPROF_KERNEL_TRACE=1", rocm.tool().display())), "0");
    assert_eq!(job.ask("detach"), "0");
    job.ask("clearenv");
    capture(&job).args("--hip-trace").exits(3);
    assert_eq!(job.calls(), ["attach", "detach"]);
    job.assert_healthy();
}

/// The settings that the tool had in a capture with these options.
#[track_caller]
fn settings_in_force(job: &Job, options: &str) -> serde_json::Value {
    let ran = capture(job).args("--output-config").args(options).exits(0);
    let config = ran.files().into_iter().find(|file| file.to_string_lossy().ends_with("_config.json"));
    serde_json::from_str(&fs::read_to_string(config.unwrap()).unwrap()).unwrap()
}

#[test]
fn a_setting_stays_until_an_option_changes_it() {
    let job = Install::new().job().env("ROCPROF_OUTPUT_FORMAT", "json").spawn();
    assert_eq!(settings_in_force(&job, "--stats -f csv")["ROCPROF_OUTPUT_FORMAT"], "csv");
    assert_eq!(settings_in_force(&job, "")["ROCPROF_STATS"], "1");
    assert_ne!(settings_in_force(&job, "--stats=false")["ROCPROF_STATS"], "1");
}

#[test]
fn what_an_attach_inherits_is_said_in_the_words_of_the_options() {
    let job = Install::new().job().env("ROCPROF_TRUNCATE_KERNELS", "1").spawn();
    let first = "--kernel-trace --stats -f csv -o run --minimum-output-data 1 --log-level info";
    capture(&job).args(first).exits(0).says(&[
        "stays for the life of the job: --kernel-trace\n",
        "from the job's own variables: --truncate-kernels\n",
    ]);
    let inherited =
        ["--truncate-kernels", "--stats", "-f csv", "-o run", "--minimum-output-data 1", "--log-level info"];
    let plan = capture(&job).args("--dry-run --json").exits(0).json()["processes"][0]["plan"].clone();
    assert_eq!(plan["inherited"], serde_json::json!(inherited));
    capture(&job).exits(0).says(&[&format!("from an earlier attach: {}\n", inherited.join(" "))]);
    capture(&job)
        .args("--stats=false -f csv")
        .exits(0)
        .says(&["attach: --truncate-kernels -o run --minimum"]);
    assert!(!capture(&job).exits(0).stderr.contains("--stats"));
}
