//! rocprofv3's options, each with the variable that it sets and the values that the tool survives.

use super::Syntax::{self, *};
use crate::problem::{Control, Fix, fix};

/// One of rocprofv3's options.
#[derive(Debug)]
pub struct Definition {
    /// Its long name. An input file spells it with underscores.
    pub name: &'static str,
    /// Its letter.
    pub short: Option<char>,
    /// Another long name.
    pub alias: Option<&'static str>,
    /// The values that it takes.
    pub takes: Takes,
    /// Its line of help. One without is not listed.
    pub help: &'static str,
    pub(super) effect: Effect,
    /// The switches that it turns on, unless they are given themselves. They come later in the table.
    pub(super) implies: &'static str,
}

/// The values of an option, and their name in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Takes {
    /// None, or one that says true or false.
    Switch,
    /// One.
    One(&'static str),
    /// One or more.
    Many(&'static str),
    /// Any number.
    Any(&'static str),
    /// It is no option: it comes only from an input file, or as its variable.
    NoOption,
}

/// What an option does. Variables are named without their `ROCPROF_`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    /// Sets the variable to 1 when true.
    On(&'static str),
    /// Sets the variable to 0 when true.
    Off(&'static str),
    /// Sets the variable to its values.
    Sets(&'static str, Syntax),
    /// Sets no variable of its own.
    Other,
    /// Matters only when rocprofv3 starts a program.
    Ignored,
    /// Cannot work on an attach. It holds the fix.
    Refused(fn() -> Fix),
}

const fn row(name: &'static str, takes: Takes, effect: Effect, help: &'static str) -> Definition {
    Definition { name, short: None, alias: None, takes, help, effect, implies: "" }
}

const fn switch(name: &'static str, variable: &'static str, help: &'static str) -> Definition {
    row(name, Switch, On(variable), help)
}

const fn set(name: &'static str, members: &'static str, help: &'static str) -> Definition {
    row(name, Switch, Other, help).implies(members)
}

impl Definition {
    const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    const fn implies(self, implies: &'static str) -> Self {
        Self { implies, ..self }
    }

    /// The switches that it turns on.
    pub(super) fn members(&self) -> impl Iterator<Item = &'static str> {
        self.implies.split_ascii_whitespace()
    }

    /// Whether it is a parameter of thread trace, which does nothing by itself.
    pub(super) fn needs_att(&self) -> bool {
        self.name.starts_with("att-") && self.implies.is_empty()
    }
}

use Effect::*;
use Takes::*;

/// What `--runtime-trace` and `--sys-trace` share, after the switches given.
macro_rules! with_runtime {
    ($first:literal) => {
        concat!(
            $first,
            " marker-trace kernel-trace kfd-trace memory-copy-trace memory-allocation-trace",
            " scratch-memory-trace rccl-trace ompt-trace rocdecode-trace rocjpeg-trace rocshmem-trace",
            " hipfile-trace"
        )
    };
}

const INT: u64 = i32::MAX as u64;
const OMPT: &[&str] = &["thread", "parallel", "task", "sync", "mutex", "target", "device", "error", "all"];
const FORMATS: &[&str] = &["csv", "json", "pftrace", "otf2", "rocpd"];
const BENCHMARKS: &[&str] = &[
    "disabled-sdk-contexts",
    "sdk-buffer-overhead",
    "sdk-callback-overhead",
    "tool-runtime-overhead",
    "execution-profile",
];

/// What to do in place of `--collection-period`.
pub(super) fn use_cycles() -> Fix {
    fix!["time the captures with ", Control::Cycles, "."].or("attach and detach once for each period.")
}

/// The counters that `--att-activity` stands for.
pub(super) const ACTIVITY: &str = "SQ_BUSY_CU_CYCLES SQ_VALU_MFMA_BUSY_CYCLES SQ_ACTIVE_INST_VALU \
    SQ_ACTIVE_INST_LDS SQ_ACTIVE_INST_VMEM SQ_ACTIVE_INST_FLAT SQ_ACTIVE_INST_SCA SQ_ACTIVE_INST_MISC";

/// Every option, under its heading in the help.
#[rustfmt::skip]
pub(super) static TABLE: [(&str, &[Definition]); 8] = [
    ("Traces", &[
        set("sys-trace", with_runtime!("hip-trace hsa-trace"), "--runtime-trace, HIP compiler calls and HSA").short('s'),
        set("runtime-trace", with_runtime!("hip-runtime-trace"), "HIP, kernels, memory and more (the default)").short('r'),
        set("hip-trace", "hip-runtime-trace hip-compiler-trace", "HIP runtime and compiler calls"),
        set("hsa-trace", "hsa-core-trace hsa-amd-trace hsa-image-trace hsa-finalizer-trace", "All four kinds of HSA call"),
        set("kfd-trace", "kfd-page-migration-trace kfd-page-mapping-trace kfd-queue-trace kfd-dropped-events-trace", "All four kinds of driver event"),
        set("kokkos-trace", "marker-trace kernel-rename", "--marker-trace and --kernel-rename"),
        switch("kernel-trace", "KERNEL_TRACE", "Kernel dispatches"),
        switch("memory-copy-trace", "MEMORY_COPY_TRACE", "Memory copies"),
        switch("memory-allocation-trace", "MEMORY_ALLOCATION_TRACE", "Memory allocations"),
        switch("scratch-memory-trace", "SCRATCH_MEMORY_TRACE", "Scratch memory"),
        switch("marker-trace", "MARKER_API_TRACE", "ROCTx marks and ranges"),
        switch("rccl-trace", "RCCL_API_TRACE", "RCCL calls"),
        switch("rocdecode-trace", "ROCDECODE_API_TRACE", "rocDecode calls"),
        switch("rocjpeg-trace", "ROCJPEG_API_TRACE", "rocJPEG calls"),
        switch("rocshmem-trace", "ROCSHMEM_API_TRACE", "rocSHMEM calls"),
        switch("hipfile-trace", "HIPFILE_API_TRACE", "hipFile calls"),
        row("ompt-trace", Any("CATEGORY"), On("OMPT_TRACE"), "OpenMP: all, or thread, parallel, task, sync, mutex, target, device, error"),
        row("ompt-trace-operations", NoOption, Sets("OMPT_TRACE_OPERATIONS", Categories(OMPT)), ""),
        switch("hip-runtime-trace", "HIP_RUNTIME_API_TRACE", "HIP runtime calls, graphs and events").implies("hip-graph-trace hip-event-trace"),
        switch("hip-graph-trace", "HIP_GRAPH_TRACE", "HIP graph launches"),
        switch("hip-event-trace", "HIP_EVENT_TRACE", "HIP events"),
        switch("hip-compiler-trace", "HIP_COMPILER_API_TRACE", "HIP calls that the compiler generates"),
        switch("hsa-core-trace", "HSA_CORE_API_TRACE", "HSA core calls"),
        switch("hsa-amd-trace", "HSA_AMD_EXT_API_TRACE", "HSA calls of AMD's extension"),
        switch("hsa-image-trace", "HSA_IMAGE_EXT_API_TRACE", "HSA image calls"),
        switch("hsa-finalizer-trace", "HSA_FINALIZER_EXT_API_TRACE", "HSA finalizer calls"),
        switch("kfd-page-migration-trace", "KFD_PAGE_MIGRATION_TRACE", "Page migrations"),
        switch("kfd-page-mapping-trace", "KFD_PAGE_MAPPING_TRACE", "Page faults and mappings"),
        switch("kfd-queue-trace", "KFD_QUEUE_TRACE", "Queue evictions"),
        switch("kfd-dropped-events-trace", "KFD_DROPPED_EVENTS_TRACE", "Events that the driver dropped"),
    ]),
    ("Counters", &[
        row("pmc", Many("COUNTER"), Sets("COUNTERS", Counters), "Hardware counters; too many take turns").implies("counter-collection"),
        row("input", One("FILE"), Other, "Options or counter groups from a .json, .yaml or .txt file").short('i'),
        row("extra-counters", One("FILE"), Sets("EXTRA_COUNTERS_CONTENTS", CounterFile), "A YAML file that defines further counters").short('E'),
        row("pmc-groups", NoOption, Sets("COUNTER_GROUPS", CounterGroups), "").implies("counter-collection"),
        row("pmc-group-interval", NoOption, Sets("COUNTER_GROUPS_INTERVAL", Number(1, INT)), ""),
        row("counter-collection", NoOption, On("COUNTER_COLLECTION"), ""),
    ]),
    ("Thread trace", &[
        switch("att-no-intercept", "ATT_NO_INTERCEPT", "Thread trace without intercepting dispatches (MI3xx, gfx12)").implies("att"),
        switch("att", "ADVANCED_THREAD_TRACE", "Thread trace; the job needs the trace decoder").alias("advanced-thread-trace"),
        row("att-library-path", Many("DIR"), Other, "Where the job has the trace decoder [default: its own install]"),
        row("att-target-cu", One("N"), Sets("ATT_PARAM_TARGET_CU", Number(0, 15)), "The compute unit that is traced in detail"),
        row("att-shader-engine-mask", One("MASK"), Sets("ATT_PARAM_SHADER_ENGINE_MASK", Number(1, u64::MAX)), "The shader engines, as in 0x1"),
        row("att-simd-select", One("MASK"), Sets("ATT_PARAM_SIMD_SELECT", Number(0, 0xf)), "The SIMDs: a mask on gfx9, later a number"),
        row("att-buffer-size", One("BYTES"), Sets("ATT_PARAM_BUFFER_SIZE", Size), "The trace buffer, as in 0x6000000 or 96M"),
        row("att-gpu-index", One("LIST"), Sets("ATT_PARAM_GPU_INDEX", Numbers), "The GPUs, as in 0,2"),
        row("att-consecutive-kernels", One("N"), Sets("ATT_CONSECUTIVE_KERNELS", Number(0, INT)), "Put this many dispatches in one trace"),
        row("att-resource-mode", One("MODE"), Sets("ATT_PARAM_RESOURCE_MODE", Word(&["default", "hsa", "code-object"])), "When resources are allocated: default, hsa or code-object"),
        row("att-perfcounters", One("LIST"), Sets("ATT_PARAM_PERFCOUNTERS", MaskedCounters), "Counters to stream, each NAME or NAME:MASK (gfx9)"),
        row("att-perfcounter-ctrl", One("N"), Sets("ATT_PARAM_PERFCOUNTER_CTRL", Number(0, 32)), "Their period, up to 32 (gfx9)"),
        switch("att-perfcounter-target-only", "ATT_PARAM_TARGET_ONLY", "Stream them from the target compute unit only (gfx9)"),
        row("att-activity", One("N"), Other, "Stream the activity counters with this period, up to 16 (gfx9)"),
        switch("att-serialize-all", "ATT_PARAM_SERIALIZE_ALL", "Also serialize the kernels that are not traced"),
        switch("att-no-detail", "ATT_PARAM_NO_DETAIL", "Occupancy only, without instructions"),
    ]),
    ("PC sampling", &[
        switch("pc-sampling-beta-enabled", "ROCPROFILER_PC_SAMPLING_BETA_ENABLED", "Allow PC sampling, which needs a method, a unit and an interval"),
        row("pc-sampling-method", One("METHOD"), Sets("PC_SAMPLING_METHOD", Word(&["stochastic", "host_trap"])), "stochastic or host_trap"),
        row("pc-sampling-unit", One("UNIT"), Sets("PC_SAMPLING_UNIT", Word(&["instructions", "cycles", "time"])), "instructions, cycles or time"),
        row("pc-sampling-interval", One("N"), Sets("PC_SAMPLING_INTERVAL", Number(1, u64::MAX)), "Units between two samples"),
    ]),
    ("Kernels and regions", &[
        row("kernel-include-regex", One("REGEX"), Sets("KERNEL_FILTER_INCLUDE_REGEX", Regex), "Counters and thread trace for these kernels only"),
        row("kernel-exclude-regex", One("REGEX"), Sets("KERNEL_FILTER_EXCLUDE_REGEX", Regex), "And not for these"),
        row("kernel-iteration-range", Many("RANGE"), Sets("KERNEL_FILTER_RANGE", Ranges), "And for these launches of each, as in 1 5-8"),
        switch("selected-regions", "SELECTED_REGIONS", "Collect only between roctxProfilerResume and Pause"),
        switch("selected-regions-ref-count", "SELECTED_REGIONS_REF_COUNT", "Count nested pairs of those"),
        row("mangled-kernels", Switch, Off("DEMANGLE_KERNELS"), "Leave kernel names mangled").short('M'),
        switch("truncate-kernels", "TRUNCATE_KERNELS", "Shorten kernel names").short('T'),
        switch("kernel-rename", "KERNEL_RENAME", "Name kernels after the ROCTx range around them"),
    ]),
    ("Statistics", &[
        switch("stats", "STATS", "Statistics for each trace"),
        switch("summary", "STATS_SUMMARY", "One summary, on the job's stderr").short('S'),
        switch("summary-per-domain", "STATS_SUMMARY_PER_DOMAIN", "A summary for each domain").short('D'),
        row("summary-groups", Many("REGEX"), Sets("STATS_SUMMARY_GROUPS", Regexes), "A summary for each set of domains"),
        row("summary-output-file", One("NAME"), Sets("STATS_SUMMARY_OUTPUT", Stream), "A file for the summaries, or the job's stdout or stderr"),
        row("summary-units", One("UNIT"), Sets("STATS_SUMMARY_UNITS", Word(&["sec", "msec", "usec", "nsec"])), "sec, msec, usec or nsec").short('u'),
    ]),
    ("Output", &[
        row("output-format", Many("FORMAT"), Sets("OUTPUT_FORMAT", Words(FORMATS)), "rocpd (default), csv, json, pftrace, otf2").short('f'),
        row("output-file", One("NAME"), Sets("OUTPUT_FILE_NAME", Text), "The start of the files' names [default: %hostname%/%pid%]").short('o'),
        row("output-directory", NoOption, Sets("OUTPUT_PATH", Text), ""),
        switch("output-config", "OUTPUT_CONFIG_FILE", "Also write the settings, as JSON"),
        row("minimum-output-data", One("KB"), Sets("MINIMUM_OUTPUT_BYTES", Number(0, u64::MAX)), "Write no files for less data than this"),
        row("agent-index", One("KIND"), Sets("AGENT_INDEX", Word(&["absolute", "relative", "type-relative"])), "How GPUs are numbered: absolute, relative or type-relative").short('A'),
        switch("group-by-queue", "GROUP_BY_QUEUE", "Group by HSA queue instead of HIP stream"),
        row("perfetto-backend", One("KIND"), Sets("PERFETTO_BACKEND", Word(&["inprocess", "system"])), "inprocess or system"),
        row("perfetto-buffer-size", One("KB"), Sets("PERFETTO_BUFFER_SIZE_KB", Number(1, INT)), "Perfetto's buffer"),
        row("perfetto-buffer-fill-policy", One("KIND"), Sets("PERFETTO_BUFFER_FILL_POLICY", Word(&["discard", "ring_buffer"])), "discard or ring_buffer"),
        row("perfetto-shmem-size-hint", One("KB"), Sets("PERFETTO_SHMEM_SIZE_HINT_KB", Number(0, INT)), "Perfetto's shared memory"),
    ]),
    ("More of rocprofv3", &[
        row("rocm-root", One("DIR"), Other, "Take the tool from this install, as the job sees it"),
        row("log-level", One("LEVEL"), Other, "What the profiler logs in the job: fatal, error, warning, info or trace"),
        switch("attach-sync-output", "ATTACH_OUTPUT_GENERATION_SYNC", "Write the results before the detach returns; always on"),
        row("disable-signal-handlers", Switch, Off("SIGNAL_HANDLERS"), "Leave signals to the job's own handlers"),
        switch("process-sync", "PROCESS_SYNC", "At exit, wait until sibling processes have written their results"),
        row("mpi-world-rank-variable", One("NAME"), Sets("MPI_RANK_VAR", Text), "The job's variable that holds its rank"),
        row("mpi-world-size-variable", One("NAME"), Sets("MPI_SIZE_VAR", Text), "The job's variable that holds the number of ranks"),
        row("benchmark-mode", One("MODE"), Sets("BENCHMARK_MODE", Word(BENCHMARKS)), ""),
        row("spm-sample-interval-unit", NoOption, Sets("SPM_SAMPLE_INTERVAL_UNIT", Word(&["sclk_cycles", "refclk_cycles"])), ""),
        row("collection-period", Any("PERIOD"), Refused(use_cycles), "").short('P'),
        row("list-avail", Switch, Refused(|| "`rocattach counters` lists the counters of a job's GPU.".into()), "").short('L'),
        row("profile-mpi-ranks", One("LIST"), Refused(|| fix!["choose the ranks with ", Control::Ranks, "."].or("attach only to the ranks that you want.")), ""),
        row("collection-period-unit", One("UNIT"), Ignored, ""),
        row("preload", Any("LIBRARY"), Ignored, ""),
        row("suppress-marker-preload", Switch, Ignored, ""),
        row("sdk-soversion", One("N"), Ignored, ""),
        row("sdk-version", One("VERSION"), Ignored, ""),
    ]),
];
