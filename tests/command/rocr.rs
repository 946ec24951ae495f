//! Captures of a job that runs on AMD's real ROCr, with a modelled GPU.

use std::fs;

use crate::support::{rocattach, start, stop};
use elf_fixtures::Install;

/// What the job's worker calls for each packet, in order.
const SUBMISSION: [&str; 4] = [
    "hsa_signal_store_relaxed",
    "hsa_queue_add_write_index_relaxed",
    "hsa_signal_store_screlease",
    "hsa_signal_wait_scacquire",
];

fn hsa_calls(trace: &str) -> Vec<&str> {
    let rows = trace.lines().filter_map(|row| row.strip_prefix("HSA_CORE_API,"));
    rows.map(|row| row.split(',').next().unwrap()).collect()
}

#[test]
#[ignore = "needs AMD's ROCr and register library"]
fn a_hundred_captures_on_real_rocr_hold_the_calls_that_the_job_made() {
    let job = Install::builder().real_rocr().build().job().spawn();
    let maps = String::from_utf8(job.maps()).unwrap();
    assert!(maps.contains("libhsa-runtime64.so.1."), "{maps}");

    for cycle in 0..100 {
        let started = start(&job).args("--hsa-trace").exits(0);
        // The job asks ROCr for the name each time, so the traces differ in a known way.
        for _ in 0..cycle % 3 {
            assert_eq!(job.ask("gpu"), "gfx942");
        }
        // Between two answers the worker begins a packet, and by the third it has completed it.
        for _ in 0..3 {
            job.ping();
        }
        stop(&job).exits(0);

        let files = started.files();
        assert_eq!(files.len(), 1, "cycle {cycle}: {files:?}");
        let trace = fs::read_to_string(&files[0]).unwrap();
        let (questions, work): (Vec<_>, Vec<_>) =
            hsa_calls(&trace).into_iter().partition(|call| *call == "hsa_agent_get_info");
        assert_eq!(questions.len(), cycle % 3, "cycle {cycle}:\n{trace}");
        assert!(work.windows(4).any(|calls| calls == SUBMISSION), "cycle {cycle}:\n{trace}");
    }

    assert_eq!(job.calls(), ["attach", "detach"].repeat(100));
    job.assert_healthy();
    assert!(job.finish().success(), "{}", job.stderr());
}

#[test]
#[ignore = "needs AMD's ROCr and register library"]
fn a_job_on_real_rocr_without_a_helper_thread_is_captured() {
    let job = Install::builder().real_rocr().rocm_7_2().build().job().spawn();
    let ran = rocattach(format!("--pid {} --hsa-trace --duration 0s --cycles 3", job.pid())).exits(0);
    assert_eq!(ran.files().len(), 3);
    job.assert_healthy();
}

#[test]
#[ignore = "needs AMD's ROCr and register library"]
fn the_job_on_real_rocr_leaves_the_machine_its_memory() {
    let job = Install::builder().real_rocr().build().job().spawn();
    let data = job.bytes("VmData").unwrap();
    assert!(data < 256 << 20, "{data} bytes");
}

#[test]
#[ignore = "needs AMD's ROCr and register library"]
fn a_kernel_that_real_rocr_loads_between_captures_is_announced() {
    crate::repeats::kernels_load_between_captures(&Install::builder().real_rocr().build().job().spawn());
}
