//! rocprofv3's options: the variables that they become, and the values that are refused.

use std::collections::BTreeMap;
use std::fs;

use crate::support::{BINARY, Ran, Run, capture, rocattach, start, stop};
use elf_fixtures::{Install, Job, scratch_dir};

const RUNTIME: &str = "HIP_RUNTIME_API HIP_GRAPH HIP_EVENT MARKER_API KERNEL KFD_PAGE_MIGRATION KFD_PAGE_MAPPING \
    KFD_QUEUE KFD_DROPPED_EVENTS MEMORY_COPY MEMORY_ALLOCATION SCRATCH_MEMORY RCCL_API OMPT ROCDECODE_API \
    ROCJPEG_API ROCSHMEM_API HIPFILE_API";
const HSA: &str = "HSA_CORE_API HSA_AMD_EXT_API HSA_IMAGE_EXT_API HSA_FINALIZER_EXT_API";
const SAMPLING: &str = "--pc-sampling-unit time --pc-sampling-method host_trap --pc-sampling-interval 1";

type Variables = BTreeMap<String, String>;

fn dry(job: &Job, options: &str) -> Run {
    capture(job).args("--dry-run --json").args(options)
}

/// The variables of a dry run, without their `ROCPROF_`, less those that every attach sends.
fn sent(ran: &Ran) -> Variables {
    let all: Variables =
        serde_json::from_value(ran.json()["processes"][0]["plan"]["variables"].clone()).unwrap();
    let is_usual = |name: &str, value: &str| {
        name.starts_with("ATTACH_")
            || ["ROCPROFILER_REGISTER_LIBRARY", "OUTPUT_PATH", "TMPDIR"].contains(&name)
            || value == "rocpd"
    };
    let short = all.into_iter().map(|(name, value)| (name.replacen("ROCPROF_", "", 1), value));
    short.filter(|(name, value)| !is_usual(name, value)).collect()
}

fn traces(names: &str) -> Variables {
    names.split_whitespace().map(|name| (format!("{name}_TRACE"), "1".into())).collect()
}

/// `NAME=VALUE` pairs with semicolons between, on top of a kernel trace.
fn with_kernels(pairs: &str) -> Variables {
    let pairs = pairs.split(';').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).chain(traces("KERNEL")).collect()
}

fn job_with_decoder() -> Job {
    let rocm = Install::new();
    elf_fixtures::add_trace_decoder(rocm.lib());
    rocm.job().spawn()
}

#[test]
fn each_trace_option_turns_on_its_variables_and_no_others() {
    let job = Install::new().job().spawn();
    let sys = format!("{RUNTIME} {HSA} HIP_COMPILER_API");
    for (options, expected) in [
        ("--hip-runtime-trace", "HIP_RUNTIME_API HIP_GRAPH HIP_EVENT"),
        ("--hip-compiler-trace", "HIP_COMPILER_API"),
        ("--hip-trace", "HIP_RUNTIME_API HIP_GRAPH HIP_EVENT HIP_COMPILER_API"),
        ("--hsa-trace", HSA),
        ("--hsa-core-trace --hsa-image-trace", "HSA_CORE_API HSA_IMAGE_EXT_API"),
        ("--hsa-amd-trace --hsa-finalizer-trace", "HSA_AMD_EXT_API HSA_FINALIZER_EXT_API"),
        ("--kernel-trace --memory-copy-trace", "KERNEL MEMORY_COPY"),
        ("--memory-allocation-trace --marker-trace", "MEMORY_ALLOCATION MARKER_API"),
        ("--scratch-memory-trace --rccl-trace", "SCRATCH_MEMORY RCCL_API"),
        ("--rocdecode-trace --rocshmem-trace", "ROCDECODE_API ROCSHMEM_API"),
        ("--rocjpeg-trace --hipfile-trace --ompt-trace", "ROCJPEG_API HIPFILE_API OMPT"),
        ("--kfd-trace", "KFD_PAGE_MIGRATION KFD_PAGE_MAPPING KFD_QUEUE KFD_DROPPED_EVENTS"),
        ("-r", RUNTIME),
        ("--sys-trace", &sys),
        (
            "-s --hip-trace=false",
            &sys.replace("HIP_RUNTIME_API HIP_GRAPH HIP_EVENT", "").replace("HIP_COMPILER_API", ""),
        ),
        ("--kernel-trace Off --runtime-trace YES", &RUNTIME.replace("KERNEL", "")),
        ("--kernel-trace=0 --kernel-trace --ompt-trace false", "KERNEL"),
    ] {
        let ran = dry(&job, options).exits(0);
        assert_eq!(sent(&ran), traces(expected), "{options}");
        assert!(!ran.stderr.contains("nothing to collect"), "{options}");
    }
}

#[test]
fn each_other_option_becomes_rocprofv3s_variable() {
    let job = job_with_decoder();
    for (options, expected) in [
        ("--stats -D -u MSEC", "STATS=1;STATS_SUMMARY_PER_DOMAIN=1;STATS_SUMMARY_UNITS=msec"),
        ("-S", "STATS_SUMMARY=1;STATS_SUMMARY_OUTPUT=stderr"),
        ("--summary --summary-output-file Sum", "STATS_SUMMARY=1;STATS_SUMMARY_OUTPUT=Sum"),
        ("--summary-groups A|B .*_API", "STATS_SUMMARY_GROUPS=A|B##@@##.*_API"),
        ("--pmc A B,C", "COUNTER_COLLECTION=1;COUNTERS=pmc: A B C"),
        ("--ompt-trace parallel Task", "OMPT_TRACE=1;OMPT_TRACE_OPERATIONS=parallel,task"),
        ("-f csv JSON,pftrace -o run", "OUTPUT_FORMAT=csv,json,pftrace;OUTPUT_FILE_NAME=run"),
        ("--output-config --minimum-output-data 2", "OUTPUT_CONFIG_FILE=1;MINIMUM_OUTPUT_BYTES=2048"),
        (
            "--kernel-include-regex a.* --kernel-exclude-regex b",
            "KERNEL_FILTER_INCLUDE_REGEX=a.*;KERNEL_FILTER_EXCLUDE_REGEX=b",
        ),
        ("--kernel-iteration-range 1 [5-8]", "KERNEL_FILTER_RANGE=1, [5-8]"),
        ("-M -T --kernel-rename", "DEMANGLE_KERNELS=0;TRUNCATE_KERNELS=1;KERNEL_RENAME=1"),
        ("-M false --stats=no", ""),
        (
            "--selected-regions --selected-regions-ref-count",
            "SELECTED_REGIONS=1;SELECTED_REGIONS_REF_COUNT=1",
        ),
        ("-A type-relative --group-by-queue", "AGENT_INDEX=type-relative;GROUP_BY_QUEUE=1"),
        ("--log-level Info --attach-sync-output", "LOG_LEVEL=info;ROCPROFILER_LOG_LEVEL=info"),
        ("--perfetto-backend system --disable-signal-handlers", "PERFETTO_BACKEND=system;SIGNAL_HANDLERS=0"),
        (
            &format!("--pc-sampling-beta-enabled {SAMPLING}"),
            "ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1;PC_SAMPLING_UNIT=time;PC_SAMPLING_METHOD=host_trap;PC_SAMPLING_INTERVAL=1",
        ),
        (
            "--att --att-target-cu 0 --att-shader-engine-mask 0xF0",
            "ATT_PARAM_TARGET_CU=0;ATT_PARAM_SHADER_ENGINE_MASK=240",
        ),
        (
            "--att --att-buffer-size 0x6000000 --att-simd-select 0xf",
            "ATT_PARAM_BUFFER_SIZE=100663296;ATT_PARAM_SIMD_SELECT=15",
        ),
        (
            "--advanced-thread-trace --att-buffer-size 96MB --att-gpu-index 0,2",
            "ATT_PARAM_BUFFER_SIZE=100663296;ATT_PARAM_GPU_INDEX=0,2",
        ),
        ("--att --att-serialize-all --att-no-detail", "ATT_PARAM_SERIALIZE_ALL=1;ATT_PARAM_NO_DETAIL=1"),
        (
            "--att --att-resource-mode hsa --att-consecutive-kernels 3",
            "ATT_PARAM_RESOURCE_MODE=hsa;ATT_CONSECUTIVE_KERNELS=3",
        ),
        (
            "--att --att-perfcounters sq_a:0x3,sq_b --att-perfcounter-ctrl 4 --att-perfcounter-target-only",
            "ATT_PARAM_PERFCOUNTERS=SQ_A:0X3,SQ_B;ATT_PARAM_PERFCOUNTER_CTRL=4;ATT_PARAM_TARGET_ONLY=1",
        ),
        ("--att-no-intercept", "ATT_NO_INTERCEPT=1"),
    ] {
        let mut sent = sent(&dry(&job, "--kernel-trace").args(options).exits(0));
        let thread_trace = sent.remove("ADVANCED_THREAD_TRACE").and(sent.remove("ATT_LIBRARY_PATH"));
        assert_eq!(
            (sent, thread_trace.is_some()),
            (with_kernels(expected), expected.contains("ATT_")),
            "{options}"
        );
    }
    let activity = sent(&dry(&job, "--att --att-activity 8").exits(0));
    assert_eq!(activity["ATT_PARAM_PERFCOUNTER_CTRL"], "8");
    assert_eq!(activity["ATT_PARAM_PERFCOUNTERS"].split(' ').count(), 8);
}

#[test]
fn a_rocprofv3_attach_command_works_with_the_one_word_replaced() {
    let job = Install::new().job().env("PMI_RANK", "0").env("PMI_SIZE", "2").spawn();
    let options = "--attach-duration-msec 1 --attach-children=false --attach-sync-output true --hip-trace -f csv -d out -o run";
    let ran = rocattach(format!("--attach {} {options}", job.pid())).exits(0);
    assert!(ran.files()[0].ends_with("run_trace.csv"));
    let has = job.environ();
    for (name, value) in [
        ("HIP_COMPILER_API_TRACE", "1"),
        ("OUTPUT_FORMAT", "csv"),
        ("ATTACH_CHILDREN", "0"),
        ("ATTACH_DURATION", "1"),
        ("ATTACH_OUTPUT_GENERATION_SYNC", "1"),
        ("ATTACH_PID", &job.pid().to_string()),
        ("MPI_RANK_VAR", "PMI_RANK"),
        ("MPI_SIZE_VAR", "PMI_SIZE"),
    ] {
        assert_eq!(has[&format!("ROCPROF_{name}")], value, "{name}");
    }
    job.assert_healthy();
}

#[test]
fn start_takes_the_options_too_and_e_wins_over_them_and_they_over_variables() {
    let job = Install::new().job().spawn();
    let run = start(&job).args("--kernel-trace --hip-runtime-trace=false -o option -f csv -u sec");
    let run = run.env("ROCPROF_OUTPUT_FILE_NAME", "variable").env("ROCPROF_HIP_RUNTIME_API_TRACE", "1");
    let _started = run
        .env("ROCPROF_OUTPUT_FORMAT", "json")
        .args("-e ROCPROF_STATS_SUMMARY_UNITS=USEC -e")
        .arg("MINE=a =b")
        .exits(0);
    let value = |name| job.getenv(name).unwrap_or("unset".into());
    assert_eq!(
        [
            "ROCPROF_OUTPUT_FILE_NAME",
            "ROCPROF_HIP_RUNTIME_API_TRACE",
            "ROCPROF_OUTPUT_FORMAT",
            "ROCPROF_STATS_SUMMARY_UNITS",
            "MINE"
        ]
        .map(value),
        ["option", "unset", "csv", "usec", "a =b"]
    );
    stop(&job).exits(0);
}

#[test]
fn with_nothing_to_collect_the_runtime_trace_is_used_less_what_is_turned_off() {
    let job = Install::new().job().spawn();
    assert_eq!(sent(&dry(&job, "").exits(0).says(&["--runtime-trace is used"])), traces(RUNTIME));
    let without_hip = traces(&RUNTIME.replace("HIP_RUNTIME_API HIP_GRAPH HIP_EVENT", ""));
    assert_eq!(sent(&dry(&job, "--hip-trace=false").exits(0)), without_hip);
    assert_eq!(sent(&dry(&job, "").env("ROCPROF_KERNEL_TRACE", "1").exits(0)), traces("KERNEL"));
    assert_eq!(sent(&dry(&job, "-e ROCPROF_KERNEL_TRACE=0").exits(0))["KERNEL_TRACE"], "0");
    dry(&job, "-r false").exits(3).says(&["name something to collect"]);
}

#[test]
fn bad_values_and_what_an_attach_cannot_do_are_usage_errors() {
    let job = job_with_decoder();
    for (options, reason) in [
        ("--collection-period 1:2:3", "--cycles"),
        ("-P 0:1:1 1:1:1", "cannot be used on an attach"),
        ("--pmc A --pmc B", "several passes"),
        ("--pmc ,", "no counter"),
        ("--pmc A/B", "not a counter's name"),
        ("--hip-trace=maybe", "true or false"),
        ("-f xml", "csv, json"),
        ("-u hours", "msec"),
        ("-A gpu", "absolute"),
        ("--log-level loud", "warning"),
        ("--ompt-trace loops", "for --ompt-trace: the choices are thread"),
        ("--kernel-include-regex *gemm*", "nothing to repeat"),
        ("--kernel-exclude-regex (?i)gemm", "no flags"),
        ("--summary-groups A *._API", "nothing to repeat"),
        ("--kernel-iteration-range 1:4", "1,5-8"),
        ("--kernel-iteration-range 8-5", "backwards"),
        ("--kernel-iteration-range 1-4000000000", "limit"),
        ("--minimum-output-data -1", "whole number"),
        (SAMPLING, "--pc-sampling-beta-enabled"),
        ("--pc-sampling-beta-enabled --pc-sampling-unit time", "a method, a unit and an interval"),
        ("--pc-sampling-interval 0", "from 1 up"),
        ("--att --att-buffer-size 96", "96M"),
        ("--att --att-simd-select 0x10", "0 to 15"),
        ("--att --att-perfcounters SQ_A:Z", "NAME:MASK"),
        ("--att --att-activity 17", "1 to 16"),
        ("--pmc A[0]", "write A, which"),
        ("--att --att-activity 8 --pmc A", "--pmc"),
        ("--att --att-activity 8 --att-perfcounter-ctrl 1", "leave out either"),
        ("--att --att-consecutive-kernels 2 --selected-regions", "exclude each other"),
        ("-i missing.json", "No such file"),
        ("-E /", "directory"),
        ("-e NAME", "NAME=VALUE"),
        ("-e ROCP_TOOL_LIBRARIES=x", "-t"),
        ("--tool nsys", "rocprof-sys"),
    ] {
        capture(&job).args(options).exits(2).says(&[reason]);
    }
    assert!(job.calls().is_empty());
}

#[test]
fn a_bad_variable_is_refused_wherever_it_comes_from() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    for (name, value) in [
        ("ROCPROF_OUTPUT_FORMAT", "xml"),
        ("ROCPROF_KERNEL_TRACE", ""),
        ("ROCPROF_KERNEL_FILTER_INCLUDE_REGEX", "f("),
        ("ROCPROF_KERNEL_FILTER_RANGE", "1-"),
        ("ROCPROF_PC_SAMPLING_METHOD", "often"),
        ("ROCPROF_BENCHMARK_MODE", "fast"),
        ("ROCPROF_EXTRA_COUNTERS_CONTENTS", "a: ["),
        ("ROCPROF_COLLECTION_PERIOD", "1:2:3"),
    ] {
        capture(&job).env(name, value).exits(2).says(&[name]);
        capture(&job).arg("-e").arg(format!("{name}={value}")).exits(2).says(&[name]);
        capture(&rocm.job().env(name, value).spawn()).exits(3).says(&[name, "its own environment"]);
    }
    assert!(job.calls().is_empty());
    capture(&rocm.job().env("ROCPROF_OUTPUT_FORMAT", "xml").spawn()).args("-f csv").exits(0);
}

#[test]
fn options_that_do_nothing_say_so() {
    let ran = dry(&Install::new().job().spawn(), "--kernel-trace --att-target-cu 2 --preload x.so").exits(0);
    assert_eq!(sent(&ran), traces("KERNEL"));
    ran.says(&["--att-target-cu has no effect without --att", "--preload has no effect"]);
}

#[test]
fn input_files_are_read_in_each_format() {
    let (job, directory) = (Install::new().job().spawn(), scratch_dir());
    let with = |option: &str, name: &str, bytes: &[u8]| {
        fs::write(directory.path().join(name), bytes).unwrap();
        dry(&job, "--kernel-trace").arg(option).arg(directory.path().join(name))
    };
    let single = "COUNTER_COLLECTION=1;COUNTERS=pmc: A B";
    let groups =
        "COUNTER_COLLECTION=1;COUNTER_GROUPS=pmc: A B\npmc: C;COUNTER_GROUPS_INTERVAL=2;TRUNCATE_KERNELS=1";
    let utf16: Vec<_> = "\u{feff}pmc: A B\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes, expected) in [
        ("a.txt", &b"\xef\xbb\xbf# counters\r\n\r\n PMC :\tA, B # two\r\n"[..], single),
        ("a.TXT", &utf16, single),
        ("a.json", br#"{"jobs": [{"pmc": ["A", "B"], "kernel_trace": false, "stats": null}]}"#, single),
        ("a.json", br#"{"jobs": [{"pmc_groups": [["A", "B"], ["C"]], "pmc_group_interval": 2, "truncate_kernels": true}]}"#, groups),
        ("a.yml", b"jobs:\n  - pmc_groups: [[A, B], [C]]\n    pmc_group_interval: 2.0\n    truncate_kernels: yes\n", groups),
    ] {
        assert_eq!(sent(&with("-i", name, bytes).exits(0)), with_kernels(expected), "{name}");
    }
    for (name, bytes, reason) in [
        ("a.txt", &b"pmc: A\npmc: B\n"[..], "several passes"),
        ("a.txt", b"A B\n", "line 1"),
        ("a.txt", b"", "no job"),
        ("a.yaml", b"jobs: [{pmc: [A]}, {pmc: [B]}]", "several passes"),
        ("a.yaml", b"jobs: [{pmc: [[A], [B]]}]", "several passes"),
        ("a.yaml", b"jobs: [{pmc: [A], pmc_groups: [[B]]}]", "exclude each other"),
        ("a.yaml", b"jobs: [{collection_period: ['1:1:1']}]", "cannot be used on an attach"),
        ("a.json", b"{\"jobs\": [", "not JSON"),
        ("a.xml", b"", ".yaml"),
    ] {
        with("-i", name, bytes).exits(2).says(&[reason]);
    }
    with("--input", "a.txt", b"pmc: A").args("--pmc B").exits(2).says(&["several passes"]);
    let ran = with("-i", "a.yaml", b"jobs: [{kernal_trace: true, output_directory: there}]")
        .exits(0)
        .says(&["kernal_trace"]);
    assert!(ran.stdout.contains("cwd/there/"), "{}", ran.stdout);

    let extra = "rocprofiler-sdk:\n  counters: []\n";
    assert_eq!(sent(&with("-E", "extra.yaml", extra.as_bytes()).exits(0))["EXTRA_COUNTERS_CONTENTS"], extra);
    with("-E", "extra.yaml", b"a: [").exits(2).says(&["not YAML"]);
}

#[test]
fn what_other_programs_leave_empty_in_a_file_is_taken() {
    let (job, directory) = (Install::new().job().spawn(), scratch_dir());
    let with = |name: &str, text: &str| {
        fs::write(directory.path().join(name), text).unwrap();
        dry(&job, "--kernel-trace -i").arg(directory.path().join(name))
    };
    for (name, text) in [
        ("a.json", r#"{"jobs": [{"pmc": ["A"], "kernel_exclude_regex": "", "kernel_iteration_range": []}]}"#),
        ("a.yaml", "jobs:\n- pmc: [A]\n  kernel_include_regex: ''\n  kernel_iteration_range: ['']\n"),
        ("a.txt", "pmc: A\n\ngpu:\nrange: \nKernel: # all\n"),
    ] {
        assert_eq!(
            sent(&with(name, text).exits(0)),
            with_kernels("COUNTER_COLLECTION=1;COUNTERS=pmc: A"),
            "{name}"
        );
    }
    for (line, advice, followed) in [
        ("kernel: gemm", "--kernel-include-regex", ("pmc: A", "--kernel-include-regex gemm")),
        ("range: 1:4", "--kernel-iteration-range", ("pmc: A", "--kernel-iteration-range 1-4")),
        ("gpu: 0", "NAME:device=0", ("pmc: A:device=0", "")),
    ] {
        with("a.txt", &format!("pmc: A\n{line}\n")).exits(2).says(&["line 2 would have no effect", advice]);
        with("a.txt", followed.0).args(followed.1).exits(0);
    }
}

#[test]
fn a_file_that_would_grow_without_bound_is_refused_in_little_memory() {
    let directory = scratch_dir();
    let file = directory.path().join("a.yaml");
    for (text, reason) in [
        (format!("a: &a [{}]\njobs: [{}]", "x,".repeat(50_000), "*a,".repeat(50_000)), "aliases"),
        (format!("a: &a {}\njobs: [{{pmc: [{}]}}]", "x".repeat(130_000), "*a,".repeat(40_000)), "aliases"),
        ("- ".repeat(130_000), "nested"),
        (format!("[[{}]]", "a,".repeat(2_000_000)), "marks"),
    ] {
        fs::write(&file, text).unwrap();
        for option in ["-i", "-E"] {
            let mut limited = std::process::Command::new("sh");
            limited.args(["-c", "ulimit -d 100000; exec \"$0\" \"$@\"", BINARY]);
            let run = Run::of(limited, format!("--pid {} --dry-run {option}", std::process::id()));
            run.arg(&file).exits(2).says(&[reason]);
        }
    }
}

/// Settings that end the job: as options, as variables, what the refusal advises, and options that follow it.
const FATAL: [(&str, &str, &str, &str); 11] = [
    (
        "--pmc SQ_WAVES:device=x",
        "COUNTER_COLLECTION=1;COUNTERS=pmc: SQ_WAVES:device=x",
        "SQ_WAVES:device=0",
        "--pmc SQ_WAVES:device=0",
    ),
    ("--log-level debug", "LOG_LEVEL=debug", "info", "--log-level info"),
    ("--log-level debug", "ROCPROFILER_LOG_LEVEL=debug", "info", "--log-level info"),
    ("--stats=", "STATS=", "true or false", "--stats=false"),
    (
        "--att --att-target-cu 16",
        "ADVANCED_THREAD_TRACE=1;ATT_PARAM_TARGET_CU=16",
        "0 to 15",
        "--att --att-target-cu 15",
    ),
    (
        "--att --att-perfcounters SQ_WAVES",
        "ADVANCED_THREAD_TRACE=1;ATT_PARAM_PERFCOUNTERS=SQ_WAVES",
        "set --att-perfcounter-ctrl to 8",
        "--att --att-perfcounters SQ_WAVES --att-perfcounter-ctrl 8",
    ),
    (
        "--att --att-perfcounter-ctrl 2",
        "ADVANCED_THREAD_TRACE=1;ATT_PARAM_PERFCOUNTER_CTRL=2",
        "set --att-perfcounter-ctrl to 0",
        "--att --att-perfcounter-ctrl 0",
    ),
    (
        "--att --att-serialize-all --att-consecutive-kernels 2",
        "ADVANCED_THREAD_TRACE=1;ATT_PARAM_SERIALIZE_ALL=1;ATT_CONSECUTIVE_KERNELS=2",
        "--att-serialize-all=false",
        "--att --att-serialize-all=false",
    ),
    (
        "--att --att-serialize-all --selected-regions",
        "ADVANCED_THREAD_TRACE=1;ATT_PARAM_SERIALIZE_ALL=1;SELECTED_REGIONS=1",
        "--att-serialize-all=false",
        "--att --att-serialize-all=false",
    ),
    (
        "--pc-sampling-beta-enabled --pc-sampling-method host_trap --pc-sampling-unit cycles --pc-sampling-interval 9",
        "ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1;PC_SAMPLING_METHOD=host_trap;PC_SAMPLING_UNIT=cycles;PC_SAMPLING_INTERVAL=9",
        "set --pc-sampling-unit to time",
        "--pc-sampling-beta-enabled --pc-sampling-method host_trap --pc-sampling-unit time --pc-sampling-interval 9",
    ),
    (
        "--pc-sampling-beta-enabled --pc-sampling-method stochastic --pc-sampling-unit cycles --pc-sampling-interval 1000",
        "ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1;PC_SAMPLING_METHOD=stochastic;PC_SAMPLING_UNIT=cycles;PC_SAMPLING_INTERVAL=1000",
        "set --pc-sampling-interval to 1024",
        "--pc-sampling-beta-enabled --pc-sampling-method stochastic --pc-sampling-unit cycles --pc-sampling-interval 1024",
    ),
];

#[test]
fn a_fatal_setting_is_refused_from_every_source_and_its_fix_works() {
    let (rocm, directory) = (Install::new(), scratch_dir());
    elf_fixtures::add_trace_decoder(rocm.lib());
    let (plain, file) = (rocm.job().spawn(), directory.path().join("a.json"));
    for (options, variables, advice, followed) in FATAL {
        let entry = |option: &str| {
            let (name, value) = option.trim().split_once([' ', '=']).unwrap_or((option.trim(), "true"));
            // In a file, an empty value says nothing.
            (name.replace('-', "_"), if value.is_empty() { "?" } else { value }.to_owned())
        };
        let entries: Variables = options.split("--").skip(1).map(entry).collect();
        fs::write(&file, serde_json::json!({"jobs": [entries]}).to_string()).unwrap();
        let (mut forwarded, mut explicit, mut own) = (capture(&plain), capture(&plain), rocm.job());
        for (short, value) in variables.split(';').filter_map(|pair| pair.split_once('=')) {
            let name = if short.starts_with("ROCP") { short.into() } else { format!("ROCPROF_{short}") };
            forwarded = forwarded.env(&name, value);
            explicit = explicit.arg("-e").arg(format!("{name}={value}"));
            own = own.env(name, value);
        }
        for run in [capture(&plain).args(options), capture(&plain).arg("-i").arg(&file), forwarded, explicit]
        {
            run.exits(2).says(&[advice]);
        }
        let own = own.spawn();
        capture(&own).exits(3).says(&[advice, "own environment"]);
        assert!(own.calls().is_empty());
        capture(&own).args(followed).exits(0);
        own.assert_healthy();
    }
    assert!(plain.calls().is_empty());
}

#[test]
fn settings_that_are_fatal_only_beside_the_jobs_own_are_refused() {
    let rocm = Install::new();
    elf_fixtures::add_trace_decoder(rocm.lib());
    let job = rocm.job().env("ROCPROF_ATT_PARAM_SERIALIZE_ALL", "1").spawn();
    capture(&job).args("--att --selected-regions").exits(3).says(&["ROCPROF_ATT_PARAM_SERIALIZE_ALL=1"]);
    capture(&job).args("--att --selected-regions --att-serialize-all=false").exits(0);
    job.assert_healthy();
}

#[test]
fn all_openmp_categories_are_sent_as_no_list() {
    const LIST: &str = "ROCPROF_OMPT_TRACE_OPERATIONS";
    let rocm = Install::new();
    for (own, options, expected) in [
        (None, "--ompt-trace all", None),
        (None, "--ompt-trace task ALL", None),
        (None, "--ompt-trace -e ROCPROF_OMPT_TRACE_OPERATIONS=all", None),
        (Some("all"), "--ompt-trace", Some("")),
        (Some("task"), "--ompt-trace all", Some("")),
    ] {
        let job = own.map_or(rocm.job(), |own| rocm.job().env(LIST, own)).spawn();
        capture(&job).args(options).exits(0);
        assert_eq!(
            (job.getenv(LIST).as_deref(), job.getenv("ROCPROF_OMPT_TRACE").as_deref()),
            (expected, Some("1"))
        );
        job.assert_healthy();
    }
}

#[test]
fn a_switch_set_to_false_turns_off_what_the_job_has_on() {
    let rocm = Install::new();
    let job = rocm.job().env("ROCPROF_TRUNCATE_KERNELS", "1").env("ROCPROF_KERNEL_TRACE", "1").spawn();
    let values = || {
        ["STATS", "DEMANGLE_KERNELS", "TRUNCATE_KERNELS", "KERNEL_TRACE"]
            .map(|name| job.getenv(&format!("ROCPROF_{name}")).unwrap())
    };
    capture(&job)
        .args("--stats -M --kernel-trace=false")
        .exits(0)
        .says(&["--runtime-trace --kernel-trace=false is used"]);
    assert_eq!(values(), ["1", "0", "1", "0"]);
    capture(&job).args("--stats=false -M false -T false --hsa-trace=false").exits(0);
    assert_eq!(values(), ["0", "1", "0", "0"]);
    assert_eq!(job.getenv("ROCPROF_HSA_CORE_API_TRACE"), None);
    capture(&job).args("--hip-trace=false").exits(3).says(&["cannot change what it collects"]);
    job.assert_healthy();
}

#[test]
fn short_help_fits_one_screen_and_long_help_is_grouped() {
    for arguments in ["-h", "start -h"] {
        let help = rocattach(arguments).env("COLUMNS", "80").exits(0).stdout;
        assert!(help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80), "{help}");
        assert!(help.contains("--runtime-trace"));
    }
    let help = rocattach("--help").exits(0).stdout;
    let tuning = rocattach("help tuning").exits(0).stdout;
    assert!(help.contains("--att ") && help.contains("help tuning") && help.lines().count() < 220);
    for option in ["--att-library-path", "--pc-sampling-unit", "--perfetto-backend"] {
        assert!(tuning.contains(option) && !help.contains(option), "{option}");
    }
    assert!(
        ["Which processes", "Traces", "Counters", "Output"]
            .iter()
            .all(|title| help.contains(&format!("\n{title}:\n")))
    );
}
