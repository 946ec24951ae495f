//! Busy programs on real runtimes survive captures with all their data. `ROCATTACH_TEST_RUNS` repeats each.

use crate::support::{both_installs, capture, rocattach};
use elf_fixtures::{Install, LONGEST_WAIT, Language};

fn survives(language: Language) {
    let runs = std::env::var("ROCATTACH_TEST_RUNS").map_or(3, |runs| runs.parse().unwrap());
    let mut failures = Vec::new();
    for (rocm, kind) in both_installs().iter().zip(["with the helper thread", "without it"]) {
        for run in 0..runs {
            let job = rocm.job().language(language).spawn();
            let first = capture(&job).args("-f csv").env("ROCP_STANDIN_ATTACH", "milliseconds:200").run();
            let later = rocattach(format!("--pid {} --duration 10ms --cycles 3", job.pid()));
            let later = later.env("ROCP_STANDIN_ATTACH", "ok").run();
            let answer = job.try_ask("check", LONGEST_WAIT).ok();
            let files = first.files().len() + later.files().len();
            if (first.code, later.code, files, answer.as_deref()) != (Some(0), Some(0), 4, Some("ok")) {
                let said = job.stderr().lines().take(3).collect::<Vec<_>>().join("\n");
                failures
                    .push(format!("run {run} {kind}: {answer:?}\n{}{}{said}", first.stderr, later.stderr));
            }
        }
    }
    assert!(failures.is_empty(), "{} of {} runs failed:\n{}", failures.len(), 2 * runs, failures.join("\n"));
}

#[test]
#[ignore = "needs Go"]
fn a_go_server_survives() {
    survives(Language::Go);
}

#[test]
#[ignore = "needs a JDK"]
fn a_jvm_survives() {
    survives(Language::Java);
}

#[test]
#[ignore = "needs /usr/bin/python3 and setproctitle"]
fn a_python_job_survives() {
    survives(Language::Python);
}

#[test]
#[ignore = "needs /usr/bin/python3 and setproctitle"]
fn a_python_worker_can_retitle_itself_after_a_capture() {
    let job = Install::new().job().language(Language::Python).spawn();
    capture(&job).args("--cycles 2").exits(0);
    assert_eq!(job.ask("title VLLM::Worker"), "VLLM::Worker");
}
