//! The stand-in SDK and tool do to a job what AMD's do.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use elf_fixtures::{
    Install, Job, JobBuilder, LONGEST_WAIT, NoAnswer, add_systems_profiler, add_trace_decoder, files_under,
};
use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGTERM, SIGTRAP, SIGXFSZ};
use nix::sys::signal::Signal;

/// A job that attaches to itself, and writes `run*` in its working directory during the detach.
struct Profiled {
    rocm: Install,
    job: Job,
}

impl Profiled {
    fn new() -> Self {
        Self::with(|job| job)
    }

    fn with(options: impl FnOnce(JobBuilder) -> JobBuilder) -> Self {
        let rocm = Install::new();
        let job = rocm.job().env("ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC", "1");
        let job = options(job.env("ROCPROF_OUTPUT_FILE_NAME", "run")).spawn();
        Self { rocm, job }
    }

    fn try_attach(&self, settings: &str) -> Result<String, NoAnswer> {
        self.job.try_ask(&format!("attach {} {settings}", self.rocm.tool().display()), LONGEST_WAIT)
    }

    #[track_caller]
    fn attach(&self, settings: &str) {
        assert_eq!(self.try_attach(settings).as_deref(), Ok("0"), "{settings}: {}", self.job.stderr());
    }

    #[track_caller]
    fn capture(&self, settings: &str) {
        self.attach(settings);
        assert_eq!(self.job.ask("detach"), "0");
    }

    #[track_caller]
    fn dies_in_attach(&self, settings: &str, signal: i32) {
        assert_eq!(self.try_attach(settings), Err(NoAnswer::Ended), "{settings}");
        assert_eq!(self.job.wait().signal(), Some(signal), "{settings}");
    }

    #[track_caller]
    fn aborts_in_detach(&self) {
        assert_eq!(self.job.try_ask("detach", LONGEST_WAIT), Err(NoAnswer::Ended));
        assert_eq!(self.job.wait().signal(), Some(SIGABRT));
    }

    #[track_caller]
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.job.cwd().join(file)).unwrap()
    }

    /// Lets the worker make each of its calls.
    fn work(&self) {
        for _ in 0..8 {
            self.job.ping();
        }
    }
}

fn counting(variable: &str, counters: &str) -> Profiled {
    Profiled::with(|job| job.env("ROCPROF_COUNTER_COLLECTION", "1").env(variable, counters))
}

#[test]
fn the_first_start_takes_seven_signals_for_good() {
    let run = Profiled::with(JobBuilder::checkpoints_on_sigterm);
    let before = run.job.dispositions();
    run.capture("");
    let mut after = run.job.dispositions();
    after.retain(|signal, disposition| before[signal] != *disposition);
    let taken: Vec<_> = after.into_keys().collect();
    assert_eq!(taken, [SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM]);

    run.job.signal(Signal::SIGTERM);
    assert_eq!(run.job.wait().signal(), Some(SIGTERM));
    assert_eq!(run.job.count("checkpoint"), 0);
    assert!(run.job.stderr().contains("signal 15 received"));
}

#[test]
fn a_later_attach_takes_no_signal() {
    let run = Profiled::new();
    run.capture("");
    run.job.ask("handle-sigterm");
    run.capture("");
    run.job.signal(Signal::SIGTERM);
    assert!(run.job.wait().success());
}

#[test]
fn the_systems_profiler_handles_its_sampling_signal() {
    let rocm = Install::new();
    let tool = add_systems_profiler(rocm.lib());
    let job = rocm.job().spawn();
    assert_eq!([job.ask(&format!("attach {}", tool.display())), job.ask("detach")], ["0", "0"]);
    job.signal(Signal::SIGPROF);
    job.wait_for_events("sample", 1);
    job.assert_healthy();
}

#[test]
fn the_sdk_adds_variables_and_threads_like_its_caller() {
    let Profiled { job, rocm } = Profiled::with(JobBuilder::blocks_sigabrt);
    let (variables, threads) = (job.environ(), job.threads());
    assert_eq!(job.ask(&format!("attach {}", rocm.tool().display())), "0");

    let added: Vec<_> = job.environ().into_keys().filter(|name| !variables.contains_key(name)).collect();
    assert_eq!(
        added,
        [
            "HSA_TOOLS_ROCPROFILER_V1_TOOLS",
            "ROCPROFILER_REGISTER_LIBRARY",
            "ROCPROFILER_REGISTER_TOOL_ATTACHED",
            "ROCP_TOOL_LIBRARIES"
        ]
    );
    let added: Vec<_> = job.threads().into_iter().filter(|thread| !threads.contains(thread)).collect();
    assert_eq!(added.len(), 3);
    for thread in added {
        assert_eq!(thread.status("Name"), job.status("Name"));
        // A new thread blocks everything until it first runs.
        elf_fixtures::wait_until("its mask", || thread.status("SigBlk").unwrap() == "0000000000000020");
    }
}

#[test]
fn the_constructor_variable_starts_the_tool_inside_dlopen() {
    for (value, started) in [("0", false), ("1", true)] {
        let Profiled { job, rocm } = Profiled::with(|job| job.env("ROCPROFILER_LIBRARY_CTOR", value));
        assert_eq!(job.ask(&format!("dlopen {}", rocm.tool().display())), "ok");
        assert_eq!(job.dispositions()[&SIGTERM].handler != 0, started);
    }
}

#[test]
fn a_first_attach_needs_a_large_stack() {
    let with_stack = |kib: u32| {
        Profiled::with(|job| job.wrapper(["sh", "-c", &format!("ulimit -s {kib} && exec \"$@\""), "sh"]))
    };
    with_stack(200).dies_in_attach("", SIGSEGV);
    with_stack(400).capture("");
}

#[test]
fn settings_are_read_at_each_attach_and_not_at_the_detach() {
    let run = Profiled::new();
    for directory in ["a", "b"] {
        run.attach(&format!("ROCPROF_OUTPUT_PATH={directory}"));
        run.job.ask("clearenv");
        assert_eq!(run.job.ask("detach"), "0");
        run.job.ask("setenv ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC 1");
        run.job.ask("setenv ROCPROF_OUTPUT_FILE_NAME run");
    }
    let expected = ["a/run_trace.csv", "b/run_1_trace.csv"].map(|file| run.job.cwd().join(file));
    assert_eq!(files_under(run.job.cwd()), expected);
    assert_eq!(run.job.count("detached"), 2);
}

#[test]
fn frozen_settings_are_compared_by_name() {
    let run = Profiled::new();
    run.capture("ROCPROF_KERNEL_TRACE=1 ROCPROF_RCCL_API_TRACE=1");
    run.job.ask("unsetenv ROCPROF_KERNEL_TRACE");
    run.capture("ROCPROF_KERNEL_TRACE=true ROCPROF_KERNEL_FILTER_RANGE=");
    run.job.ask("unsetenv ROCPROF_RCCL_API_TRACE");
    run.dies_in_attach("", SIGABRT);
}

#[test]
fn temporary_files_keep_their_first_directory() {
    let run = Profiled::new();
    let (first, second) = (run.job.cwd().join("first"), run.job.cwd().join("second"));
    run.capture("ROCPROF_TMPDIR=first");
    fs::remove_dir(first.join(".rocprofv3")).expect("it is there, and empty");
    run.capture("ROCPROF_TMPDIR=second");
    assert!(first.join(".rocprofv3").is_dir() && !second.exists());

    fs::remove_dir_all(&first).unwrap();
    fs::write(&first, "").unwrap();
    run.attach("");
    run.aborts_in_detach();
}

#[test]
fn only_a_databases_write_errors_are_noticed() {
    let on_a_full_disk = |format: &str| {
        let run = Profiled::new();
        std::os::unix::fs::symlink("/dev/full", run.job.cwd().join("run_trace.csv")).unwrap();
        run.attach(&format!("ROCPROF_OUTPUT_FORMAT={format}"));
        run
    };
    let run = on_a_full_disk("csv");
    assert_eq!(run.job.ask("detach"), "0");
    assert!(files_under(run.job.cwd().join(".rocprofv3")).is_empty());
    on_a_full_disk("csv,rocpd").aborts_in_detach();
}

#[test]
fn the_last_trace_is_overwritten_at_exit() {
    let run = Profiled::new();
    run.capture("");
    run.capture("");
    assert!(run.read("run_1_trace.csv").contains("capture_begin"));
    assert!(run.job.finish().success());
    assert!(run.read("run_trace.csv").contains("capture_begin"));
    assert!(!run.read("run_1_trace.csv").contains("capture_begin"));
}

#[test]
fn a_code_object_is_dumped_once() {
    let run = Profiled::new();
    add_trace_decoder(run.rocm.lib());
    let decoder = format!("ROCPROF_ATT_LIBRARY_PATH={}", run.rocm.lib().display());
    run.capture(&format!("ROCPROF_ADVANCED_THREAD_TRACE=1 {decoder}"));
    run.capture("");
    assert_eq!(run.job.count("code-object-missing"), 0);
    fs::remove_file(run.job.cwd().join("run_code_object_id_1.out")).unwrap();
    run.capture("");
    assert_eq!(run.job.count("code-object-missing"), 1);
}

#[test]
fn counters_are_read_once_and_their_temporary_file_grows() {
    let run = counting("ROCPROF_COUNTERS", "pmc: SQ_WAVES:device=0 SQ_WAVEZ FETCH_SIZE");
    let spooled = || fs::read(&files_under(run.job.cwd().join(".rocprofv3"))[0]).unwrap().len();
    run.capture("");
    let after_one = spooled();
    run.capture("ROCPROF_COUNTERS=GRBM_COUNT");
    assert_eq!(run.read("run_1_counter_collection.csv"), "Group,Counter_Name\n0,SQ_WAVES\n0,FETCH_SIZE\n");
    assert!(spooled() > after_one);
}

#[test]
fn other_settings_are_read_once_too() {
    let run = Profiled::new();
    let all = |value: &str| {
        let names = "KFD_QUEUE_TRACE PC_SAMPLING_INTERVAL OMPT_TRACE_OPERATIONS ATT_PARAM_GPU_INDEX \
                     ATT_PARAM_TARGET_ONLY STATS";
        names.split(' ').map(|name| format!("ROCPROF_{name}={value} ")).collect::<String>()
    };
    run.capture(&all("0"));
    run.capture(&(all("1") + "ROCPROF_OUTPUT_CONFIG_FILE=true"));
    let config = run.read("run_1_config.json");
    assert_eq!(config.matches(": \"0\"").count(), 5, "{config}");
    assert!(config.contains("\"ROCPROF_STATS\": \"1\""), "{config}");
}

#[test]
fn counters_that_exceed_one_pass_abort_at_the_next_kernel() {
    for counters in ["pmc: FETCH_SIZE WRITE_SIZE", "pmc: TCC_HIT TCC_MISS TCC_REQ TCC_READ_sum TCC_WRITE"] {
        let idle = Profiled::with(|job| job.idle().env("ROCPROF_COUNTERS", counters));
        idle.capture("ROCPROF_COUNTER_COLLECTION=1");

        let run = counting("ROCPROF_COUNTERS", counters);
        // The kernel may come before the answer does.
        let _ = run.try_attach("");
        assert_eq!(run.job.wait().signal(), Some(SIGABRT), "{counters}");
    }
    let run = counting("ROCPROF_COUNTER_GROUPS", "pmc: FETCH_SIZE\npmc: WRITE_SIZE TCC_HIT TCC_HIT_sum");
    run.attach("");
    run.work();
    assert_eq!(run.job.ask("detach"), "0");
    assert!(run.read("run_counter_collection.csv").contains("0,FETCH_SIZE\n1,WRITE_SIZE\n"));
    assert!(run.read("run_trace.csv").contains("KERNEL_DISPATCH"));
}

#[test]
fn fatal_settings_abort_the_attach() {
    for settings in [
        "ROCPROF_KERNEL_TRACE=",
        "ROCPROF_STATS=",
        "ROCPROFILER_LIBRARY_CTOR=",
        "ROCPROFILER_REGISTER_TOOL_ATTACHED=",
        "ROCPROF_COUNTER_COLLECTION=1 ROCPROF_COUNTERS=SQ_WAVES:device=x",
        "ROCPROF_OMPT_TRACE=1 ROCPROF_OMPT_TRACE_OPERATIONS=all",
        "ROCPROF_LOG_LEVEL=debug",
        "ROCPROFILER_LOG_LEVEL=debug",
    ] {
        Profiled::new().dies_in_attach(settings, SIGABRT);
    }
    let tracing = || Profiled::with(|job| job.env("ROCPROF_ADVANCED_THREAD_TRACE", "1"));
    for settings in [
        "ROCPROF_ATT_PARAM_PERFCOUNTERS=SQ_WAVES",
        "ROCPROF_ATT_PARAM_PERFCOUNTER_CTRL=3",
        "ROCPROF_ATT_PARAM_TARGET_CU=16",
        "ROCPROF_ATT_PARAM_SERIALIZE_ALL=1 ROCPROF_ATT_CONSECUTIVE_KERNELS=2",
        "ROCPROF_ATT_PARAM_SERIALIZE_ALL=1 ROCPROF_SELECTED_REGIONS=1",
    ] {
        tracing().dies_in_attach(settings, SIGABRT);
    }
    tracing().attach(
        "ROCPROF_ATT_PARAM_PERFCOUNTERS=SQ_WAVES ROCPROF_ATT_PARAM_PERFCOUNTER_CTRL=3 \
         ROCPROF_ATT_PARAM_TARGET_CU=15 ROCPROF_ATT_PARAM_SERIALIZE_ALL=1 ROCPROF_LOG_LEVEL=info",
    );
}

#[test]
fn pc_sampling_that_the_gpu_lacks_exits() {
    for (method, unit, interval, supported) in [
        ("host_trap", "time", 1u64, true),
        ("stochastic", "cycles", 256, true),
        ("stochastic", "cycles", 1 << 31, true),
        ("host_trap", "cycles", 256, false),
        ("stochastic", "time", 256, false),
        ("stochastic", "cycles", 128, false),
        ("stochastic", "cycles", 1000, false),
        ("stochastic", "cycles", 1 << 32, false),
    ] {
        let run = Profiled::new();
        let settings = format!(
            "ROCPROF_PC_SAMPLING_METHOD={method} ROCPROF_PC_SAMPLING_UNIT={unit} \
             ROCPROF_PC_SAMPLING_INTERVAL={interval}"
        );
        assert_eq!(run.try_attach(&settings).is_ok(), supported, "{settings}");
        assert_eq!(run.job.finish().code(), Some(i32::from(!supported)), "{settings}");
    }
}

#[test]
fn a_call_can_handle_a_trap_of_its_own() {
    let run = Profiled::new();
    run.capture("ROCP_STANDIN_ATTACH=trap-raise ROCP_STANDIN_DETACH=trap-int3");
    assert_eq!(run.job.count("trap-handled"), 2);
}

#[test]
fn a_failed_write_raises_its_signal() {
    for (behaviour, signal) in [("sigpipe", SIGPIPE), ("sigxfsz", SIGXFSZ)] {
        let setting = format!("ROCP_STANDIN_ATTACH={behaviour}");
        Profiled::new().dies_in_attach(&setting, signal);

        let run = Profiled::with(|job| job.wrapper(["sh", "-c", "trap '' PIPE XFSZ; exec \"$@\"", "sh"]));
        run.capture(&setting);
        assert_eq!(run.job.count("write-failed"), 1);
    }
}
