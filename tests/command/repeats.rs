//! The faults of AMD's tool that only later captures, or only ROCm 7.1 and 7.2, bring out.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::{BINARY, Gate, Run, both_installs, capture, rocattach, rocm_7_2, start, stop};
use elf_fixtures::{Install, Job, add_kernel_loader};

pub fn kernels_load_between_captures(job: &Job) {
    for _ in 0..3 {
        job.ask("load-kernel");
        assert_eq!(capture(job).exits(0).files().len(), 1);
    }
    assert!(job.finish().success(), "{}", job.stderr());
}

#[test]
fn a_kernel_that_loads_between_captures_is_announced() {
    for rocm in both_installs() {
        add_kernel_loader(rocm.lib());
        kernels_load_between_captures(&rocm.job().spawn());
    }
}

#[test]
fn csv_is_the_default_where_the_rocpd_writer_is_frail() {
    let [new, old] = both_installs();
    for (job, more, format) in [
        (old.job(), "", "csv"),
        (old.job().not_opted_in(), "--api-only", "csv"),
        (new.job(), "", "rocpd"),
        (new.job().not_opted_in(), "--api-only", "rocpd"),
    ] {
        let job = job.spawn();
        let ran = capture(&job).args(more).exits(0);
        assert_eq!(ran.stderr.contains("the format is csv, because"), format == "csv", "{}", ran.stderr);
        let _open = start(&job).args(more).exits(0);
        assert_eq!(job.getenv("ROCPROF_OUTPUT_FORMAT").unwrap(), format);
        assert!(job.finish().success());
    }
}

/// The thread and the stack address of each detach.
pub fn places_of_detaches(job: &Job) -> Vec<(i32, String)> {
    job.events().into_iter().filter(|event| event.name == "detach").map(|it| (it.tid, it.detail)).collect()
}

#[test]
fn every_detach_runs_on_one_thread_at_one_stack_address() {
    for rocm in both_installs() {
        let job = rocm.job().idle().spawn();
        capture(&job).args("-f rocpd").exits(0);
        capture(&job).args("-o a-name-of-another-length --stats -e MORE=1").exits(0);
        let _started = start(&job).exits(0);
        job.ask("clearenv");
        stop(&job).exits(0);
        job.ask("block 6");
        let mut amds = Command::new(BINARY);
        amds.arg0("rocprof-attach");
        let _ran =
            Run::of(amds, format!("-p {} -d 1", job.pid())).env("ROCPROF_OUTPUT_PATH", job.cwd()).exits(0);
        attach_lib::Session::attach(
            job.pid() as u32,
            &attach_lib::Options::new().output_directory(job.cwd()),
        )
        .unwrap()
        .detach()
        .unwrap();

        let places = places_of_detaches(&job);
        assert_eq!(places, vec![places[0].clone(); 5]);
        assert_eq!(job.getenv("ROCPROF_OUTPUT_FORMAT").unwrap(), "rocpd");
    }
}

#[test]
fn a_run_ends_before_the_traced_calls_take_a_tenth_of_the_jobs_memory() {
    const LIMIT: u64 = 400 << 20;
    for more in ["", "--follow"] {
        let job = Install::new().job().flat_out().wrapper(["prlimit", &format!("--data={LIMIT}")]).spawn();
        let before = job.bytes("RssAnon").unwrap();
        let run = rocattach(format!(
            "--pid {} --duration 100ms --cycles forever --keep 1 --json {more}",
            job.pid()
        ));
        let ran = run.exits(1);
        assert!(!ran.stderr.contains("not touched"), "{}", ran.stderr);
        assert_eq!(ran.json()["processes"][0]["error"]["cause"], "memory");
        let growth = job.bytes("RssAnon").unwrap() - before;
        assert!((LIMIT / 30..LIMIT / 10).contains(&growth), "{growth} bytes");

        capture(&job).exits(3).says(&["56 bytes of each traced call", "--force"]);
        capture(&job).args("--force").exits(0);
    }
}

#[test]
fn what_a_crashed_detach_holds_open_is_delivered_as_it_is() {
    let job = Install::new().job().spawn();
    let ran =
        capture(&job).env("ROCP_STANDIN_DETACH", "abort-writing").exits(1).says(&["crashed", "half written"]);
    assert!(ran.files().len() == 2 && !ran.stderr.contains("rocattach stop"), "{ran:?}");
}

#[test]
fn a_stalled_detach_is_not_called_harmless_where_it_keeps_the_job_from_exiting() {
    let (job, gate) = (rocm_7_2().job().spawn(), Gate::new());
    let running = capture(&job).env("ROCP_STANDIN_DETACH", gate.behaviour()).spawn();
    let running = running.once_it_says("neither make a queue nor exit");
    gate.open();
    running.exits(0);

    let gate = Gate::new();
    let ran = capture(&job).args("--timeout 500ms").env("ROCP_STANDIN_DETACH", gate.behaviour()).exits(4);
    assert!(ran.stderr.contains("nor exit") && !ran.stderr.contains("harmless"), "{}", ran.stderr);
}

#[test]
fn the_risk_of_counters_is_told_before_the_attach() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let run = capture(&job).args("--pmc SQ_WAVES").env("ROCP_STANDIN_ATTACH", gate.behaviour());
    let running = run.spawn().once_it_says("can stall a busy job");
    gate.open();
    running.exits(0);
}
